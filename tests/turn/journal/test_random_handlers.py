"""Random handlers do what an undisturbed run does, through crashes and retries, or fail loudly.

A seed fixes the handler and its mishaps. The order of its threads and tasks is left to chance.
"""

import random
import threading
from collections import Counter, defaultdict
from contextlib import nullcontext
from pprint import pformat

import pytest

from a2a_flask import TaskState, testing
from a2a_flask.protocol.messages import WAITING
from tests.support.databases import ALL_KINDS
from tests.turn.journal.random_handlers import (
    DAY,
    Program,
    Run,
    Undisturbed,
    World,
    answer_to,
    other_agent,
)
from tests.turn.mishaps import retried
from tests.turn.styles import STYLES

#: Five of them and four styles, so any twenty seeds in a row have every pair.
MISHAPS = [(), ("crashes",), ("outage",), ("crashes", "outage"), ("each step",)]


class Trial:
    """One random handler, and the caller, the waker and the operator who see it to its end."""

    def __init__(self, seed, sound, other_agent):
        self.seed, self.sound = seed, sound
        self.style, self.mishaps = STYLES[seed % len(STYLES)], MISHAPS[seed % len(MISHAPS)]
        self.program = Program(seed, sound)
        self.world = world = World(self.program, seed, other_agent)
        self._random = random.Random(seed)
        if "crashes" in self.mishaps:
            world.crashes_left = 4
        if "outage" in self.mishaps:
            world.outage = self._random.choice(self.program.exposed)
        self.questions, self.requests, self._woken = [], {}, Counter()

    def __str__(self):
        return f"Seed {self.seed}, {self.style}, {self.mishaps}:\n{pformat(self.program.body)}"

    def handle(self, turn, supervisor):
        claims = [claim for claim in list(supervisor.claims.values()) if not claim.stopped.is_set()]
        claims = [] if turn.canceled else claims

        def lose():
            # On the loop, a release would be taken for a write of the coroutine's own.
            thread = threading.Thread(target=supervisor.release, args=[claims])
            thread.start()
            thread.join()

        return self.style.function(Run(self.world, self.style, turn, lose).main)()

    def play(self, agent):
        each_step = "each step" in self.mishaps
        with testing.crash_after_each_step(agent.app) if each_step else nullcontext():
            task = agent.client.send(str(self.seed), wait=False)
            for _ in range(100):
                agent.pass_time(0)
                self.task = task = agent.client.get_task(task)
                if task.state is TaskState.FAILED and self.world.outage and self.world.outage_met:
                    self.world.outage = None
                    task = retried(agent, task)
                elif task.state.ended:
                    return
                else:
                    self._end_wait(agent, task)
        agent.client.cancel(task)

    def _end_wait(self, agent, task):
        shown = task.status.message
        name = (shown.metadata or {}).get(WAITING, {}).get("name", "nobody")
        if task.state is TaskState.INPUT_REQUIRED:
            self.questions.append(shown.text)
            agent.client.send(answer_to(shown.text), task=task, wait=False)
        elif name.startswith("nobody"):
            self.world.days += 1
            agent.pass_time(DAY)
        elif name.startswith("approval"):
            agent.tasks.wake(task.id, name, answer_to(shown.text))
        else:
            self._wake_in_a_burst(agent, task, name)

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

    def faults(self):
        """Each way in which the task differs from an undisturbed one."""
        right = Undisturbed(self.program, self.world.winners)
        yield from self.world.faults
        yield from self._faults_of_steps()
        yield from (f"delegated twice: {r}" for r, ids in self.requests.items() if len(ids) > 1)
        done = {
            "question": (_steady(self.questions), _steady(right.questions)),
            "delegation": (list(self.requests), right.requests),
            "effect": (self._effects(self.world), self._effects(right.world)),
        }
        for what, (got, wanted) in done.items():
            yield from (f"wrong {what}: {each}" for each in Counter(got) - Counter(wanted))

        said = self.task.status.message
        if self.task.state is TaskState.COMPLETED:
            for what, (got, wanted) in done.items():
                yield from (f"missing {what}: {each}" for each in Counter(wanted) - Counter(got))
            if said.data != right.result:
                yield f"wrong result: {said.data} for {right.result}"
            artifacts = sorted(artifact.text for artifact in self.task.artifacts)
            if artifacts != sorted(right.artifacts):
                yield f"wrong artifacts: {artifacts} for {sorted(right.artifacts)}"
        elif self.task.state is not TaskState.FAILED:
            yield f"never ends: {said and said.text}"
        elif self.sound:
            yield f"sound, but failed: {said.text}"

    def _effects(self, world):
        return {effect[:2] for effect in world.effects if effect.label != self.program.wavering}

    def _faults_of_steps(self):
        world, runs = self.world, defaultdict(list)
        for effect in list(world.effects):
            runs[effect.label].append(effect.run)
        for label, numbers in runs.items():
            for number in sorted(numbers)[:-1]:
                lost = world.runs[number].lost or "each step" in self.mishaps
                if not lost or number >= world.settled.get(label, len(world.runs)):
                    yield f"repeated, though not in flight: {label} in runs {numbers}"
        keys = {label: set(keys) for label, keys in list(world.keys.items())}
        for label in keys.keys() - {self.program.wavering}:
            if len(keys[label]) > 1:
                yield f"several keys: {label}"
        owners = Counter(key for each in keys.values() for key in each)
        yield from (f"shared key: {key}" for key, count in owners.items() if count > 1)


def _steady(questions):
    return [each for each in questions if not each.startswith("Pay")]


class Bench:
    """An app that runs one trial after another."""

    def __init__(self, rig, make_app, stack, database):
        self._trials, self._requests = {}, defaultdict(set)
        other = make_app(other_agent(self._requests), A2A_DATABASE_URL="memory://")
        self._other_agent = stack.enter_context(testing.connect(other))
        self._agent = rig(self._handle, retries=4, A2A_DATABASE_URL=database)

    def _handle(self, turn):
        return self._trials[turn.text].handle(turn, self._agent.runtime.supervisor)

    def play(self, seed, sound):
        trial = self._trials[str(seed)] = Trial(seed, sound, self._other_agent)
        self._requests.clear()
        trial.play(self._agent)
        trial.requests = dict(self._requests)
        return trial


@pytest.fixture
def trials(rig, make_app, stack, any_database, request):
    """Plays so many seeds in a row. Each store has seeds of its own."""
    bench = Bench(rig, make_app, stack, any_database)
    first = 1010 * ALL_KINDS.index(request.node.callspec.params["any_database"])
    return lambda count, sound: (bench.play(first + n, sound) for n in range(count))


def few_or_many(few, many):
    marks = [pytest.mark.slow, pytest.mark.timeout(600)]
    return pytest.mark.parametrize("count", [few, pytest.param(many, marks=marks)])


@few_or_many(10, 100)
def test_a_sound_handler_does_what_an_undisturbed_run_does(trials, count):
    for trial in trials(count, sound=True):
        assert list(trial.faults()) == [], str(trial)


@few_or_many(5, 40)
def test_an_unsound_handler_is_right_or_fails_and_the_log_names_the_fix(trials, caplog, count):
    for trial in trials(count, sound=False):
        assert list(trial.faults()) == [], str(trial)
        if trial.task.state is TaskState.FAILED:
            ours = (r for r in caplog.records if getattr(r, "task_id", None) == trial.task.id)
            errors = [str(record.exc_info[1]) for record in ours if record.exc_info]
            assert any("in a step" in error for error in errors), str(trial)
