"""Fixtures that serve the fragile agent from several processes, on one database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask import Client
from tests.support.fragile import FRAGILE, Stage, fragile_agent


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def shared_config(tmp_path):
    """What all of a test's processes have in common, unless it says otherwise."""
    return {"STAGE": str(tmp_path), "A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db"}


@pytest.fixture
def start(gunicorn, shared_config):
    """gunicorn with the fragile agent."""
    return lambda **keywords: gunicorn(**{"app": FRAGILE, **shared_config, **keywords})


@pytest.fixture
def local_app(make_app, shared_config):
    """The same agent on the same database, in the test's own process."""

    def make(retries=0, **config):
        return make_app(fragile_agent(retries=retries), **{**shared_config, **config})

    return make


@pytest.fixture
def client_of(stack):
    """A client of a server or a URL, with the card fetched."""

    def connect(server, **options):
        client = stack.enter_context(Client(getattr(server, "url", server), **options))
        assert client.card.name
        return client

    return connect


@pytest.fixture
def bystander(local_app, serve, client_of):
    """A client of one more server, which runs in the test's own process."""
    return lambda **keywords: client_of(serve(local_app(**keywords)))


@pytest.fixture
def in_thread():
    """Call a function in the background, and return its future."""
    pool = ThreadPoolExecutor(32)
    yield pool.submit
    pool.shutdown(wait=False, cancel_futures=True)
