"""Random handlers, and what each does when nothing disturbs it.

A handler is a tree of nodes. Each node is given a ``carry``, the digest of all that came before it
in its branch, and returns the next. So one wrong value changes the result, and every later effect.
"""

import hashlib
import itertools
import random
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from a2a_flask import Agent, Completed, StepFailed, delegate
from tests.turn.styles import PLAIN, finish

#: Few, so that most steps share theirs with others.
NAMES = ("fetch", "charge")
FORMS = ("arguments", "lambda", "defaults", "partial", "dict")
DAY = timedelta(days=1)


def mix(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def answer_to(question):
    return f"yes to {question}"


class OutageError(Exception):
    """Nothing catches it, so its task fails, and needs a retry."""


@dataclass
class Step:
    label: str
    name: str
    form: str
    body: list = field(default_factory=list)
    #: Its first try raises.
    flaky: bool = False
    #: If it has one it always raises, and this is done instead.
    fallback: "Step | None" = None

    async def perform(self, run, carry):
        try:
            return await self._call(run, carry)
        except StepFailed as failed:
            if not self.fallback:
                raise
            carry = mix(failed.error_type, failed.message)
        return await self.fallback.perform(run, carry)

    async def _call(self, run, carry):
        label, work = self.label, run.work
        order = {"label": label, "carry": carry}
        call = {
            "arguments": (work, label, carry),
            "lambda": (lambda: work(label, carry),),
            "defaults": (lambda label=label, carry=carry: work(label, carry),),
            "partial": (partial(work, label, carry),),
            "dict": (lambda: work(order["label"], order["carry"]),),
        }[self.form]
        return await run.step(label, self.name, *call, retries=int(self.flaky))


@dataclass
class Loop:
    """Steps of one name, whose lambda reads the loop's variable."""

    label: str
    name: str
    length: int
    shuffled: bool = False

    async def perform(self, run, carry):
        items, values, work = [f"{self.label}.{n}" for n in range(self.length)], {}, run.work
        if self.shuffled:
            run.world.chance.shuffle(items)
        for item in items:
            values[item] = await run.step(item, self.name, lambda: work(item, carry))  # noqa: B023
        return mix(sorted(values.items()))


@dataclass
class Pages:
    """A loop that goes on from what its last checkpoint has."""

    label: str
    name: str
    length: int

    async def perform(self, run, carry):
        while len(done := run.turn.memory.get(self.label, [])) < self.length:
            page = f"{self.label}.{len(done)}"
            value = await run.step(page, self.name, run.work, page, carry)
            run.turn.memory[self.label] = [*done, value]
            run.turn.checkpoint()
        return mix(done)


@dataclass
class Parallel:
    label: str
    branches: list

    async def perform(self, run, carry):
        return mix(list(await run.style.each(partial(run.block, carry=carry), self.branches)))


@dataclass
class Race:
    """Goes on with the first of two steps to finish. Each run would have its own winner."""

    label: str
    rivals: list
    then: Step
    #: Whether ``then`` starts while the loser is still running.
    at_once: bool

    async def perform(self, run, carry):
        async def enter(rival):
            await run.moment()
            return rival.label, await rival.perform(run, carry)

        if run.style is PLAIN:
            results = dict([await enter(rival) for rival in self.rivals])
            winner = run.world.winner(self.label) or self.rivals[0].label
            return await self.then.perform(run, mix(winner, results[winner]))

        # It is held until the winner is known, since a dead heat has no right result.
        slow = run.world.chance.choice(self.rivals).label
        run.held.add(slow)

        async def enter_and_let_go(rival):
            try:
                return await enter(rival)
            except BaseException:
                run.held.discard(slow)
                raise

        try:
            async with run.style.race(enter_and_let_go, self.rivals) as first:
                run.held.discard(slow)
                run.world.winners[self.label][run.number] = first[0]
                if self.at_once:
                    return await self.then.perform(run, mix(*first))
        finally:
            run.held.discard(slow)
        return await self.then.perform(run, mix(*first))


@dataclass
class Ask:
    label: str
    name: str | None

    async def perform(self, run, carry):
        return mix(run.turn.ask(f"{self.label} {carry}?", name=self.name).text)


@dataclass
class Wake:
    label: str
    name: str

    async def perform(self, run, carry):
        return mix(carry, run.turn.wait_for(self.name))


@dataclass
class Timer:
    label: str
    #: A wait that times out, and not a ``wait_until``.
    lapses: bool

    async def perform(self, run, carry):
        reached = run.world.reached.setdefault(self.label, run.world.days)
        if self.lapses:
            with suppress(TimeoutError):
                return run.turn.wait_for(f"nobody {self.label}", timeout=DAY)
        else:
            run.turn.wait_until(DAY, name=self.label)
        if run.world.days == reached:
            run.world.faults.append(f"early timer: {self.label}")
        return carry


@dataclass
class Remember:
    label: str
    checkpoints: bool

    async def perform(self, run, carry):
        run.turn.memory[self.label] = carry
        if self.checkpoints:
            run.turn.checkpoint()
        return carry


@dataclass
class Recall:
    label: str
    remembered: str

    async def perform(self, run, carry):
        return mix(carry, run.turn.memory.get(self.remembered))


@dataclass
class Publish:
    label: str

    async def perform(self, run, carry):
        run.turn.artifact(f"{self.label} {carry}")
        return carry


@dataclass
class Delegate:
    label: str
    asks: bool

    async def perform(self, run, carry):
        return mix(run.delegate(f"{'ask' if self.asks else 'do'} {self.label} {carry}"))


@dataclass
class Waver:
    """Pays an amount that it makes up outside any step, which is unsound."""

    label: str
    name: str
    feeds: str

    async def perform(self, run, carry):
        amount = run.world.chance.choice([10, 10, 1000])
        shown = f"Pay {amount} for {self.label}?"
        approval = answer_to(shown)
        if self.feeds == "question":
            approval = run.turn.ask(shown).text
        elif self.feeds == "status":
            approval = run.turn.wait_for(f"approval {self.label}", status=shown)
        if approval != answer_to(shown):
            run.world.faults.append(f"wrong approval: {shown} got {approval}")
        paid = await run.step(self.label, self.name, run.work, self.label, amount)
        if paid != mix(self.label, amount):
            run.world.faults.append(f"wrong record: {self.label}")
        return carry


class Program:
    """A random tree. An unsound one has a ``Waver`` or a shuffled ``Loop`` near its start."""

    def __init__(self, seed, sound=True):
        self._random = random.Random(seed)
        self._labels = (f"n{number}" for number in itertools.count())
        self._room = self._random.randint(5, 14)
        self.steps = {}
        #: The labels of nodes whose failure nothing would catch.
        self.exposed = []
        #: How many wakes of each name it waits for.
        self.wakes = Counter()
        self.wavering = None
        self._checkpoints = self._toss()
        self.body = self._block(4, 7, "vote", [], depth=0, in_step=False, caught=False)
        if not sound:
            self.body.insert(self._random.randint(0, 1), self._unsound())

    def _block(self, least, most, lane, known, **place):
        length = self._random.randint(least, most)
        return [self._node(lane, known, **place) for _ in range(length)]

    def _node(self, lane, known, depth, in_step, caught):
        """``lane`` names the branch's wakes, and ``known`` lists what is surely in memory."""
        pick, label = self._random, next(self._labels)
        self._room -= 1
        weights = {"step": 5, "loop": 1, "remember": 2, "publish": 2, "do": 1}
        weights |= {"pages": 2 * self._checkpoints, "recall": 2 * bool(known)}
        if self._room > 0 and depth < 3:
            weights |= {"nest": 3, "parallel": 4, "race": 2}
        if not in_step:
            weights |= {"ask": 3, "wake": 3, "timer": 1, "consult": 1}
        (kind,) = pick.choices(list(weights), list(weights.values()))
        if not caught:
            self.exposed.append(label)
        match kind:
            case "step" | "nest":
                step = self._step(label)
                step.flaky = pick.random() < 0.08
                if pick.random() < 0.2:
                    step.fallback = self._step()
                    if not caught:
                        self.exposed[-1] = step.fallback.label
                if kind == "nest":
                    inside = {"in_step": True, "caught": caught or bool(step.fallback)}
                    step.body = self._block(1, 3, lane, known, depth=depth + 1, **inside)
                return step
            case "parallel":
                place = {"depth": depth + 1, "in_step": in_step, "caught": caught}
                lanes = {f"{lane} {label}.{n}": list(known) for n in range(pick.randint(2, 3))}
                branches = [self._block(1, 3, *each, **place) for each in lanes.items()]
                known[:] = sorted(set().union(*lanes.values()))
                return Parallel(label, branches)
            case "race":
                return Race(label, [self._step(), self._step()], self._step(), self._toss())
            case "loop":
                return Loop(label, pick.choice(NAMES), pick.randint(2, 3))
            case "pages":
                return Pages(label, pick.choice(NAMES), pick.randint(2, 3))
            case "remember":
                known.append(label)
                return Remember(label, self._checkpoints and self._toss())
            case "recall":
                return Recall(label, pick.choice(known))
            case "publish" if self._checkpoints:
                # A checkpoint keeps the artifacts before it, so they must not be made again.
                step = self._step(label)
                step.body = [Publish(next(self._labels))]
                return step
            case "publish":
                return Publish(label)
            case "do" | "consult":
                return Delegate(label, asks=kind == "consult")
            case "ask":
                return Ask(label, pick.choice([None, None, label]))
            case "wake":
                self.wakes[lane] += 1
                return Wake(label, lane)
            case "timer":
                return Timer(label, self._toss())

    def _step(self, label=None):
        label = label or next(self._labels)
        self.steps[label] = Step(label, self._random.choice(NAMES), self._random.choice(FORMS))
        return self.steps[label]

    def _unsound(self):
        label, name = next(self._labels), self._random.choice(NAMES)
        feeds = self._random.choice(["argument", "question", "status", "order"])
        if feeds == "order":
            return Loop(label, name, 3, shuffled=True)
        self.wavering = label
        return Waver(label, name, feeds)

    def _toss(self):
        return self._random.random() < 0.5


class Effect(NamedTuple):
    label: str
    given: object
    run: int


class World:
    """All that outlives a run: the faults to come, and what the handler has done so far."""

    def __init__(self, program, seed=0, other_agent=None):
        self.program, self.other_agent = program, other_agent
        self.chance = random.Random(seed)
        self.crashes_left = 0
        #: The label of the node that raises ``OutageError``, and whether it has.
        self.outage, self.outage_met = None, False
        self.days = 0
        self.runs = []
        self.effects = []
        #: By label: a step's keys, the first run that got its outcome, the day that a timer was
        #: first reached, and each run's winner of a race.
        self.keys = defaultdict(set)
        self.settled = {}
        self.reached = {}
        self.winners = defaultdict(dict)
        self.tried = set()
        self.faults = []
        self.lock = threading.Lock()

    def winner(self, race):
        winners = self.winners[race]
        return winners[max(winners)] if winners else None

    def meet_outage(self, label):
        if label == self.outage:
            self.outage_met = True
            raise OutageError(label)


class Run:
    """One run of a program as a handler. ``lose`` takes its turn away, as a crash does."""

    def __init__(self, world, style, turn, lose=None):
        self.world, self.style, self.turn, self._lose = world, style, turn, lose
        self.lost = False
        self.held = set()
        self.work = style.function(self._work)
        with world.lock:
            self.number = len(world.runs)
            world.runs.append(self)

    async def main(self):
        carry = await self.block(self.world.program.body, "")
        return Completed({"carry": carry, "memory": dict(self.turn.memory)})

    async def block(self, nodes, carry):
        for node in nodes:
            await self.moment()
            if not isinstance(node, Step):
                self.world.meet_outage(node.label)
            carry = await node.perform(self, carry)
        await self.moment()
        return carry

    async def moment(self):
        """Here the run may fall behind, or be lost."""
        world = self.world
        with world.lock:
            crashes = world.crashes_left and not self.lost and world.chance.random() < 0.06
            if crashes:
                world.crashes_left -= 1
                self.lost = True
        if crashes:
            self._lose()
        if self.style is not PLAIN and world.chance.random() < 0.5:
            await self.style.sleep(world.chance.random() * 0.004)

    async def step(self, label, *call, **options):
        value = await self.style.step(self.turn, *call, **options)
        self.world.settled.setdefault(label, self.number)
        return value

    def delegate(self, request):
        outcome = delegate(self.turn, self.world.other_agent, request)
        return type(outcome).__name__, [part.text for part in outcome.message or ()]

    async def _work(self, label, given):
        world = self.world
        step = world.program.steps.get(label) or Step(label, "", "")
        world.keys[label].add(self.turn.step_key)
        await self.style.until(lambda: label not in self.held)
        value = mix(label, await self.block(step.body, given))
        world.meet_outage(label)
        if step.flaky and label not in world.tried:
            world.tried.add(label)
            raise ConnectionError(label)
        if not step.fallback:
            world.effects.append(Effect(label, given, self.number))
        await self.moment()
        if step.fallback:
            raise ValueError(value)
        return value


def other_agent(requests):
    """The agent that handlers delegate to. ``requests`` gets the ids of each request's tasks."""
    agent = Agent("Other", "May ask.")

    @agent.handler
    def work(turn):
        requests[turn.text].add(turn.task.id)
        return Completed(_other_agents_work(turn, turn.text))

    return agent


def _other_agents_work(turn, request):
    return f"{request}: {turn.ask(f'{request}?').text if request.startswith('ask') else 'done'}"


class Undisturbed(Run):
    """A run with no library, in which every wait is over at once. It is its own turn."""

    step_key = None

    def __init__(self, program, winners):
        world = World(program)
        world.winners, world.tried = winners, set(program.steps)
        self.memory, self.artifacts, self.questions, self.requests = {}, [], [], []
        self._wakes = Counter()
        self.artifact = self.artifacts.append
        super().__init__(world, PLAIN, self)
        self.result = finish(self.main()).message

    async def step(self, label, name, function, *arguments, retries=0):
        try:
            return function(*arguments)
        except ValueError as error:
            raise StepFailed(name, "ValueError", str(error)) from error

    def ask(self, question, name=None):
        self.questions.append(question)
        return SimpleNamespace(text=answer_to(question))

    def wait_for(self, name, timeout=None, status=None):
        if timeout:
            raise TimeoutError
        self._wakes[name] += 1
        return f"{name} #{self._wakes[name]}"

    def wait_until(self, when, name):
        pass

    def checkpoint(self):
        pass

    def delegate(self, request):
        self.requests.append(request)
        return "Completed", [_other_agents_work(self, request)]
