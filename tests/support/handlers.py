"""Fixtures that make a function an agent's handler, in the test's own process."""

import pytest

from a2a_flask import Agent
from a2a_flask.log.entries import event_in
from a2a_flask.protocol.messages import WAITING, TaskArtifactUpdateEvent
from a2a_flask.server.site import EXTENSION
from a2a_flask.testing import connect, pass_time
from tests.support.waiting import eventually


class Rig:
    """A handler in an app, with a client, ``agent.tasks`` and a view of the store."""

    def __init__(self, agent, app, client):
        self.agent, self.app, self.client, self.tasks = agent, app, client, agent.tasks

    @property
    def runtime(self):
        return self.app.extensions[EXTENSION].runtime

    def start(self, text="go", **options):
        """Send a message, and return its task once that is parked or at rest."""
        task = self.client.send(text, wait=False, **options)
        self.pass_time(0)
        return self.client.get_task(task)

    def wake(self, task, name, value=None, **key):
        assert self.tasks.wake(task.id, name, value, **key)
        self.pass_time(0)
        return self.client.get_task(task)

    def pass_time(self, duration):
        pass_time(self.app, duration)

    def lose_turn(self):
        """Take the running turn away, as a shutdown or a crash does."""
        supervisor = self.runtime.supervisor
        supervisor.release(eventually(lambda: list(supervisor.claims.values())))

    def events(self, task):
        store = self.runtime.store
        return list(map(event_in, store.log(store.task(task.id))))

    def chunks(self, task):
        """The text of each artifact update that listeners were sent, with + if it appends."""
        updates = (e for e in self.events(task) if isinstance(e, TaskArtifactUpdateEvent))
        return ["+" * update.append + update.artifact.text for update in updates]

    def progress(self, task):
        statuses = (event.status for event in self.events(task) if hasattr(event, "status"))
        notes = (status.message for status in statuses if status.state.name == "WORKING")
        return [note.text for note in notes if note and WAITING not in (note.metadata or {})]


@pytest.fixture
def rig(make_app, stack):
    """Keywords in capitals are config, and the others are the handler's options."""

    def make(function, **options):
        config = {key: options.pop(key) for key in list(options) if key.isupper()}
        config.setdefault("A2A_DATABASE_URL", "memory://")
        agent = Agent("Test", "Under test.")
        agent.handler(**options)(function)
        app = make_app(agent, **config)
        stack.enter_context(app.app_context())
        return Rig(agent, app, stack.enter_context(connect(app, caller="alice")))

    return make


@pytest.fixture
def run(make_app, stack):
    """Make a function an agent's handler, and return a client of that agent."""

    def start(function, caller=None, **config):
        agent = Agent("Test", "Under test.")
        agent.handler(function)
        return stack.enter_context(connect(make_app(agent, **config), caller=caller))

    return start
