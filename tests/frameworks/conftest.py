import os
from importlib.util import find_spec

import pytest

from a2a_flask.testing import crash_after_each_step
from tests.support.servers import serving

from .model import Model

# `tox -e frameworks` has them. There, collecting nothing would be a failure.
collect_ignore_glob = [] if find_spec("pydantic_ai") else ["test_*.py"]
os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


@pytest.fixture(scope="session")
def model():
    fake = Model()
    with serving(fake.app) as url:
        fake.url = f"{url}/v1"
        yield fake
        fake.closed.set()


@pytest.fixture
def replaying(rig, stage, stack):
    """Serves a handler whose every step is followed by a replay."""

    def serve(handler):
        served = rig(handler, STAGE=str(stage.folder))
        stack.enter_context(crash_after_each_step(served.app))
        return served

    return serve


@pytest.fixture(params=["pydantic_ai", "openai_agents", "langgraph"])
def framework(request):
    return request.param


@pytest.fixture
def desk(framework, model, rig, stage):
    """Keywords in capitals are config, and the others are the adapter's options."""
    from .tools import handler_of

    def make(wrap=lambda handler: handler, **options):
        config = {key: options.pop(key) for key in list(options) if key.isupper()}
        handler = wrap(handler_of(framework, model.url, **options))
        return rig(handler, STAGE=str(stage.folder), **config)

    return make
