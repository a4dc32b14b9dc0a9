"""Finding a few tasks among many, beside the same among a tenth as many, with no HTTP."""

import time
from contextlib import closing
from functools import partial
from statistics import median

from flask import Flask

from a2a_flask import Agent
from a2a_flask.log.entries import entry_for
from a2a_flask.protocol.messages import Message, Part, Role, Task, TaskStatus, new_id
from a2a_flask.protocol.states import TaskState
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.base import PAGE
from a2a_flask.store.records import Change, Phase, Scope, TaskRow, now
from a2a_flask.testing import connect, shutdown

from .figures import compare, take_turns
from .rig import NAMES
from .wire import expect

CONTEXT = "long"


def timed(calls, function):
    """The median milliseconds of a call, and the last one's result."""
    times = []
    for _ in range(calls):
        started = time.perf_counter()
        result = function()
        times.append((time.perf_counter() - started) * 1000)
    return median(times), result


def ended(scope, context_id, text):
    """The change that stores a compacted task."""
    time.sleep(0.001)  # as the server gives each task of a context a millisecond of its own
    said = Message(role=Role.USER, parts=[Part(text=text)])
    status = TaskStatus(state=TaskState.COMPLETED)
    task = Task(id=new_id(), context_id=context_id, status=status, history=[said])
    row = TaskRow(task.id, scope, context_id, task.state, Phase.COMPACTED, now(), 1, "fence")
    return Change(row, None, 0, [entry_for(task, 1)])


class Archive:
    """One task of Ann's, and then many of Bob's in one context."""

    def __init__(self, rig, kind, count):
        self._count, self._calls = count, rig.sizes.calls
        url = rig.database(kind)
        self._agent = Agent("Bench", "Recalls.", id="bench")
        self._agent.handler(self._recall)
        self._app = Flask(__name__)
        self._app.config.update(A2A_DATABASE_URL=url, TESTING=True)
        self._app.register_blueprint(self._agent.blueprint)
        rig.callback(shutdown, self._app)
        with closing(open_store(Address.parse(url), 30)) as store:
            store.commit([ended(Scope("bench", "acme", "ann"), "short", "hers")])
            for start in range(0, count, PAGE):
                texts = map(str, range(start, min(start + PAGE, count)))
                store.commit([ended(Scope("bench", "", "bob"), CONTEXT, text) for text in texts])

    def _recall(self, turn):
        milliseconds, messages = timed(self._calls, partial(turn.conversation, 4))
        return {"milliseconds": milliseconds, "texts": [message.text for message in messages]}

    def listing(self, **filters):
        with self._app.app_context():
            milliseconds, tasks = timed(self._calls, partial(self._agent.tasks.list, **filters))
        expect([task.history[0].text for task in tasks], ["hers"], "the list")
        return milliseconds

    def conversation(self):
        with connect(self._app, caller="bob") as client:
            task = client.send("recall", context_id=CONTEXT)
        latest = list(map(str, range(self._count - 4, self._count)))
        expect(task.data["texts"], latest, "the conversation")
        return task.data["milliseconds"]


def finding(kind, rig):
    count = rig.sizes.context_tasks
    archives = [Archive(rig, kind, each) for each in (count, count // 10)]
    among, beside = f"among {count:,} tasks on {NAMES[kind]}", f"{count // 10:,} tasks"
    for name, value in (("caller", "ann"), ("context_id", "short")):
        lists = [partial(each.listing, **{name: value}) for each in archives]
        large, small = take_turns(rig.sizes.rounds, *lists)
        yield compare(
            f"`tasks.list({name}=...)`, one {among}", "ms", large, beside, small, ("≤", 2)
        )
    # One round, since its own task joins the conversation.
    large, small = take_turns(1, *(each.conversation for each in archives))
    yield compare(f"`conversation(4)` {among}", "ms", large, beside, small, ("≤", 2))
