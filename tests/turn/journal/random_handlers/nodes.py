"""What random handlers are made of.

A handler is a tree of nodes. Each node is given a ``carry``, the digest of all that came before it
in its branch, and returns the next. So one wrong value changes the result, and every later effect.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from a2a_flask import StepFailed
from tests.turn.styles import PLAIN

FORMS = ("arguments", "lambda", "defaults", "partial", "dict")
DAY = timedelta(days=1)


def mix(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def answer_to(question):
    return f"yes to {question}"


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
    #: If it has an undo, what the first try of that does: "works", "raises" or "crashes".
    undo: str | None = None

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
        undo = partial(run.undo, label) if self.undo else None
        return await run.step(label, self.name, *call, retries=int(self.flaky), undo=undo)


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
class Children:
    """Starts some, does other work, and then does a step for each end that it hears of."""

    label: str
    name: str
    #: What each does: "do", "fail", "ask" or "wait".
    errands: list
    meanwhile: list
    #: "join" or "wait_any". With None it leaves them, to be canceled when it ends.
    hears_by: str | None

    async def perform(self, run, carry):
        turn, labels = run.turn, {}
        for number, errand in enumerate(self.errands):
            label = f"{self.label}.{number}"
            labels[turn.spawn(f"{errand} {label} {carry}", skill="child")] = label
            await run.moment()
        carry = await run.block(self.meanwhile, carry)
        values = {}
        for child, task in self._ends(turn, list(labels)):
            label = labels[child]
            values[label] = await run.step(label, self.name, run.work, label, task.text)
            run.heard[self.label].append(label)
            await run.moment()
        return mix(carry, sorted(values.items()))

    def _ends(self, turn, children):
        if self.hears_by == "join":
            yield from zip(children, turn.join(children), strict=True)
        while self.hears_by == "wait_any" and children:
            child, task = turn.wait_any(children)
            children.remove(child)
            yield child, task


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
