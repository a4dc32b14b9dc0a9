"""Seeing a random handler to its end, through its mishaps."""

import random
import threading
from collections import Counter, defaultdict
from contextlib import nullcontext, suppress
from functools import partial
from pprint import pformat
from typing import NamedTuple

from a2a_flask import Agent, Client, TaskState, testing
from a2a_flask.protocol.errors import TaskNotCancelableError
from a2a_flask.protocol.messages import WAITING
from a2a_flask.store.base import PAGE
from a2a_flask.store.records import OWING_PHASES, Search
from tests.support.handlers import Rig
from tests.support.servers import serving
from tests.turn.mishaps import retried
from tests.turn.styles import STYLES

from .nodes import DAY, answer_to
from .runs import Run, World, run_errand

#: Seven of them and four styles, so any 28 seeds in a row have every pair.
MISHAPS = [
    (),
    ("crashes",),
    ("outage",),
    ("cancel",),
    ("crashes", "outage"),
    ("each step",),
    ("crashes", "cancel"),
]


class Ending(NamedTuple):
    """A task of a trial, after its cleanup. A retry makes a second."""

    state: TaskState
    owes: bool
    #: The request and the state of each of its children.
    children: list[tuple[str, TaskState]]


class Trial:
    """One random handler, and the caller, the waker and the operator who see it to its end."""

    def __init__(self, seed, program, other_agent):
        self.seed, self.program = seed, program
        self.style, self.mishaps = STYLES[seed % len(STYLES)], MISHAPS[seed % len(MISHAPS)]
        self.world = world = World(self.program, seed, other_agent)
        self._random = random.Random(seed)
        if "crashes" in self.mishaps:
            world.crashes_left = 4
        if "outage" in self.mishaps:
            world.outage = self._random.choice(self.program.exposed)
        if "cancel" in self.mishaps:  # late, so that there is something to undo
            world.cancel_at = self._random.choice(self.program.exposed[-4:])
        self.questions, self._woken = [], Counter()
        #: By request, the state of each task that it made on the other agent.
        self.requests = {}
        self.endings = []
        self.was_canceled = False

    def __str__(self):
        return f"Seed {self.seed}, {self.style}, {self.mishaps}:\n{pformat(self.program.body)}"

    def handle(self, turn, agent):
        supervisor = agent.runtime.supervisor
        claims = [claim for claim in list(supervisor.claims.values()) if not claim.stopped.is_set()]
        claims = [] if turn.canceled else claims

        def cancel():
            with suppress(TaskNotCancelableError):
                agent.client.cancel(turn.task.id)
                self.was_canceled = True

        lose = partial(_in_a_thread, supervisor.release, claims)
        run = Run(self.world, self.style, turn, lose, partial(_in_a_thread, cancel))
        return self.style.function(run.main)()

    def play(self, agent):
        each_step = "each step" in self.mishaps
        with testing.crash_after_each_step(agent.app) if each_step else nullcontext():
            task = agent.client.send(str(self.seed), wait=False)
            for _ in range(100):
                agent.pass_time(0)
                self.task = task = agent.client.get_task(task)
                if task.state.ended:
                    self.endings.append(self._ending(agent, task))
                if task.state is TaskState.FAILED and self.world.outage and self.world.outage_met:
                    self.world.outage = None
                    self.world.retries += 1
                    task = retried(agent, task)
                elif task.state.ended:
                    return
                else:
                    self._end_wait(agent, task)
        agent.client.cancel(task)

    def _ending(self, agent, task):
        def owes():
            return agent.runtime.store.task(task.id).phase in OWING_PHASES

        if owes():  # a cleanup that raised is tried again after a pause
            agent.pass_time(600)
        children = [agent.tasks.get(row.id) for row in _children_of(agent, task)]
        return Ending(task.state, owes(), [(c.history[0].text, c.state) for c in children])

    def _end_wait(self, agent, task):
        shown = task.status.message
        waiting = (shown.metadata or {}).get(WAITING, {})
        name = waiting.get("name", "nobody")
        if task.state is TaskState.INPUT_REQUIRED:
            self.questions.append(shown.text)
            agent.client.send(answer_to(shown.text), task=task, wait=False)
        elif not waiting:
            self._wake_some_children(agent, task)
        elif name.startswith("nobody"):
            self.world.days += 1
            agent.pass_time(DAY)
        elif name.startswith("approval"):
            agent.tasks.wake(task.id, name, answer_to(shown.text))
        else:
            self._wake_in_a_burst(agent, task, name)

    def _wake_some_children(self, agent, task):
        parked = [row for row in _children_of(agent, task) if row.state is TaskState.WORKING]
        for row in self._random.sample(parked, min(len(parked), self._random.randint(1, 2))):
            agent.tasks.wake(row.id, "go on")

    def _wake_in_a_burst(self, agent, task, name):
        for _ in range(
            min(self._random.randint(1, 3), self.program.wakes[name] - self._woken[name])
        ):
            vote = f"{name} #{self._woken[name] + 1}"
            if not agent.tasks.wake(task.id, name, vote, key=vote):
                return
            self._woken[name] += 1
            if self._random.random() < 0.5 and agent.tasks.wake(task.id, name, vote, key=vote):
                self.world.faults.append(f"wake taken twice: {vote}")


def _in_a_thread(function, *arguments):
    """On the loop, a write would be taken for the coroutine's own."""
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def _children_of(agent, task):
    store = agent.runtime.store
    return store.search(Search(store.task(task.id).scope, parent=task.id), None, PAGE)


class Bench:
    """An app that runs one trial after another."""

    def __init__(self, make_app, stack, database):
        self._trials, self._requests = {}, defaultdict(set)
        other = Agent("Other", "May ask.")
        other.handler(self._take_over)
        other_app = make_app(other, A2A_DATABASE_URL="memory://")
        # A cleanup whose replay strays has no client, and sends its cancel to the agent's address.
        url = stack.enter_context(serving(other_app))
        session = stack.enter_context(testing.connect(other_app, url=url))._session
        self._other_agent = Client(url, session=session, retry_for=0)

        agent = Agent("Test", "Under test.")
        agent.handler(retries=4)(self._handle)

        @agent.skill(public=False, retries=4)
        def child(turn):
            return run_errand(turn, turn.text)

        app = make_app(agent, A2A_DATABASE_URL=database)
        stack.enter_context(app.app_context())
        self._agent = Rig(agent, app, stack.enter_context(testing.connect(app, caller="alice")))

    def _handle(self, turn):
        return self._trials[turn.text].handle(turn, self._agent)

    def _take_over(self, turn):
        self._requests[turn.text].add(turn.task.id)
        return run_errand(turn, turn.text)

    def play(self, seed, program):
        trial = self._trials[str(seed)] = Trial(seed, program, self._other_agent)
        self._requests.clear()
        trial.play(self._agent)
        trial.requests = {
            request: [self._other_agent.get_task(each).state for each in ids]
            for request, ids in self._requests.items()
        }
        return trial
