import pytest
import redis

from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config


@pytest.fixture
def broker(stack, tmp_path):
    return stack.enter_context(Broker(tmp_path)).ready()


@pytest.fixture
def queue(stack, broker):
    return stack.enter_context(redis.Redis.from_url(broker.url))


@pytest.fixture
def shared_config(shared_config, broker):
    factory = "tests.support.fragile:create_app"
    return {**shared_config, **celery_config(broker.url), "FACTORY": factory}


@pytest.fixture
def web(start, client_of):
    return lambda **config: client_of(start(app=CELERY_APP, **config))


@pytest.fixture
def worker(stack, tmp_path, shared_config):
    def begin(concurrency=1, arguments=(), **config):
        config = {**shared_config, **config}
        return stack.enter_context(CeleryWorker(tmp_path, config, concurrency, arguments))

    return begin
