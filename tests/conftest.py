import signal
from contextlib import ExitStack

import pytest
from flask import Flask

from a2a_flask.testing import shutdown
from tests.support.databases import ALL_KINDS, SHARED_KINDS, fresh_database
from tests.support.scripted import scripted_agent
from tests.support.servers import Gunicorn, serving


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and every process that a test starts would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def stack():
    """Whatever is entered on it is left when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_database(stack, tmp_path):
    return lambda kind="sqlite": stack.enter_context(fresh_database(kind, tmp_path))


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
