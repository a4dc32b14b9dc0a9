"""A random handler at work: in the library, and undisturbed."""

import itertools
import random
import threading
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import NamedTuple

from a2a_flask import Completed, Failed, StepFailed, delegate
from tests.turn.styles import PLAIN, finish

from .nodes import Step, answer_to, mix


class OutageError(Exception):
    """Nothing catches it, so its task fails, and needs a retry."""


class Effect(NamedTuple):
    label: str
    given: object
    run: int
    #: See ``World.edition``.
    edition: str


class Undoing(NamedTuple):
    """One call of an undo."""

    label: str
    given: str
    run: int
    raised: bool


class Finish(NamedTuple):
    """The last time that a step's function returned. ``began`` is by ``World.clock``."""

    value: str
    run: int
    began: int


class World:
    """All that outlives a run: the faults to come, and what the handler has done so far."""

    def __init__(self, program, seed=0, other_agent=None):
        self.program, self.other_agent = program, other_agent
        self.chance = random.Random(seed)
        self.crashes_left = 0
        #: The label of the node that raises ``OutageError``, and whether it has.
        self.outage, self.outage_met = None, False
        #: The label of the node at which the caller cancels.
        self.cancel_at = None
        self.days = 0
        self.clock = itertools.count()
        self.runs = []
        self.effects, self.undoings = [], []
        #: How many of its tasks have failed and been retried.
        self.retries = 0
        #: By edition: a step's keys, the first run that got its outcome, and when that was.
        self.keys = defaultdict(set)
        self.settled, self.settled_at = {}, {}
        self.finishes = {}
        #: By label: the day that a timer was first reached, and each run's winner of a race.
        self.reached = {}
        self.winners = defaultdict(dict)
        self.tried = set()
        self.faults = []
        self.lock = threading.Lock()

    def winner(self, race):
        winners = self.winners[race]
        return winners[max(winners)] if winners else None

    def edition(self, label, retries):
        """A retry does an undone step anew, so from then on that counts as another step."""
        undone_in = {self.runs[each.run].retries for each in self.undoings if each.label == label}
        return label + "'" * sum(earlier < retries for earlier in undone_in)


class Run:
    """One run of a program as a handler. ``lose`` takes its turn away, as a crash does."""

    def __init__(self, world, style, turn, lose=None, cancel=None):
        self.world, self.style, self.turn = world, style, turn
        self._lose, self._cancel = lose, cancel
        self.retries = world.retries
        self.lost = False
        self.held = set()
        #: By the label of their node, the children whose ends it has heard of, in order.
        self.heard = defaultdict(list)
        self.work, self.undo = style.function(self._work), style.function(self._undo)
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
                self._meet_mishap(node.label)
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
        edition = self.world.edition(label, self.retries)
        self.world.settled.setdefault(edition, self.number)
        self.world.settled_at.setdefault(edition, next(self.world.clock))
        return value

    def delegate(self, request):
        outcome = delegate(self.turn, self.world.other_agent, request)
        return type(outcome).__name__, [part.text for part in outcome.message or ()]

    async def _work(self, label, given):
        world = self.world
        step = world.program.steps.get(label) or Step(label, "", "")
        edition, began = world.edition(label, self.retries), next(world.clock)
        world.keys[edition].add(self.turn.step_key)
        await self.style.until(lambda: label not in self.held)
        value = mix(label, await self.block(step.body, given))
        self._meet_mishap(label)
        if step.flaky and label not in world.tried:
            world.tried.add(label)
            raise ConnectionError(label)
        if not step.fallback:
            world.effects.append(Effect(label, given, self.number, edition))
        await self.moment()
        if step.fallback:
            raise ValueError(value)
        world.finishes[edition] = Finish(value, self.number, began)
        return value

    async def _undo(self, label, value):
        world = self.world
        world.keys[f"undo of {world.edition(label, self.retries)}"].add(self.turn.step_key)
        is_first = all(each.label != label for each in world.undoings)
        fate = world.program.steps[label].undo if is_first else "works"
        world.undoings.append(Undoing(label, value, self.number, raised=fate == "raises"))
        if fate == "raises":
            raise ConnectionError(label)
        if fate == "crashes" and not self.lost:
            self.lost = True
            self._lose()

    def _meet_mishap(self, label):
        world = self.world
        if label == world.cancel_at:
            world.cancel_at = None
            self._cancel()
        if label == world.outage:
            world.outage_met = True
            raise OutageError(label)


def run_errand(turn, request):
    """What a child does, and the agent that handlers delegate to."""
    match request.split()[0]:
        case "ask":
            return Completed(f"{request}: {turn.ask(f'{request}?').text}")
        case "wait":
            turn.wait_for("go on")
        case "fail":
            return Failed(f"{request}: failed")
    return Completed(f"{request}: done")


class Undisturbed(Run):
    """A run with no library, in which every wait is over at once. It is its own turn."""

    step_key = None

    def __init__(self, program, winners):
        world = World(program)
        world.winners, world.tried = winners, set(program.steps)
        self.memory, self.artifacts, self.questions, self.requests = {}, [], [], []
        self.children = []
        self._wakes = Counter()
        self.artifact = self.artifacts.append
        super().__init__(world, PLAIN, self)
        self.result = finish(self.main()).message

    async def step(self, label, name, function, *arguments, retries=0, undo=None):
        try:
            return function(*arguments)
        except ValueError as error:
            raise StepFailed(name, "ValueError", str(error)) from error

    def ask(self, question, name=None):
        self.questions.append(question)
        return _reply_to(question)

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
        return "Completed", [run_errand(self, request).message]

    def spawn(self, request, skill):
        self.children.append(request)
        return request

    def join(self, children):
        # Whether a child gets to ask depends on when its parent ends, so that is not compared.
        turn = SimpleNamespace(ask=_reply_to, wait_for=lambda name: None)
        return [SimpleNamespace(text=run_errand(turn, child).message) for child in children]

    def wait_any(self, children):
        return children[0], *self.join(children[:1])


def _reply_to(question):
    return SimpleNamespace(text=answer_to(question))
