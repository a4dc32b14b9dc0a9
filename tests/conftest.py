import gc
import os
import signal
from contextlib import ExitStack

import pytest
from flask import Flask

from a2a_flask.testing import shutdown
from tests.support.databases import ALL_KINDS, SHARED_KINDS, fresh_database
from tests.support.scripted import scripted_agent
from tests.support.servers import Gunicorn, serving

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("deployments", "handlers", "lazy_routes", "matrix", "quick")
]


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and every process that a test starts would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Otherwise each process that a test starts compiles all that it imports, again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Modules and test items are never garbage, so no time goes on searching them, now or later.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def stack():
    """Whatever is entered on it is left when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_database(request, stack, tmp_path):
    def new(kind="sqlite"):
        # The tests of earlier releases take URLs as those did, without accept_loss.
        if kind == "redis" and request.path.name.startswith(("test_format_", "test_upgrade")):
            from tests.support.own_servers import redis_server  # imports the optional drivers

            return f"{stack.enter_context(redis_server())}?prefix=a2a_test"
        return stack.enter_context(fresh_database(kind, tmp_path))

    return new


@pytest.fixture(params=ALL_KINDS)
def any_database(request, new_database):
    return new_database(request.param)


@pytest.fixture(params=SHARED_KINDS)
def shared_database(request, new_database):
    return new_database(request.param)


@pytest.fixture
def make_app(stack, tmp_path):
    """An app with one agent, by default the scripted one, on SQLite. Keywords are its config."""

    def make(agent=None, url_prefix=None, **config):
        app = Flask("test", instance_path=str(tmp_path / "instance"))
        app.config.update(config)
        app.register_blueprint((agent or scripted_agent()).blueprint, url_prefix=url_prefix)
        stack.callback(shutdown, app)
        return app

    return make


@pytest.fixture
def serve(stack):
    """Serve a WSGI app from a thread, and return its URL."""
    return lambda app, **options: stack.enter_context(serving(app, **options))


@pytest.fixture
def gunicorn(stack, tmp_path):
    """Start gunicorn and wait for it. Keywords in capitals are config; others are Gunicorn's."""

    def start(ready=True, **keywords):
        config = {key: keywords.pop(key) for key in list(keywords) if key.isupper()}
        config.setdefault("A2A_DATABASE_URL", f"sqlite:///{tmp_path}/a2a.db")
        server = stack.enter_context(Gunicorn(tmp_path, config, **keywords))
        return server.ready() if ready else server

    return start
