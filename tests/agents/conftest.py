import pytest

from a2a_flask import Agent
from a2a_flask.testing import connect


@pytest.fixture
def run(make_app, stack):
    """Make a function an agent's handler, and return a client of that agent."""

    def start(function, caller=None, **config):
        agent = Agent("Test", "Under test.")
        agent.handler(function)
        return stack.enter_context(connect(make_app(agent, **config), caller=caller))

    return start
