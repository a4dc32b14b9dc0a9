"""The handler that a seed stands for."""

import itertools
import random
from collections import Counter

from .nodes import (
    FORMS,
    Ask,
    Children,
    Delegate,
    Loop,
    Pages,
    Parallel,
    Publish,
    Race,
    Recall,
    Remember,
    Step,
    Timer,
    Wake,
    Waver,
)

#: Few, so that most steps share theirs with others.
NAMES = ("fetch", "charge")


class Program:
    """A random tree. An unsound one has a ``Waver`` or a shuffled ``Loop`` near its start."""

    def __init__(self, seed, sound=True):
        self.sound = sound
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
            weights |= {"ask": 3, "wake": 3, "timer": 1, "consult": 1, "children": 4}
            # A cleanup replays the handler, so an unsound one may never come to its undos.
            weights |= {"undoable": 8 * self.sound}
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
            case "undoable":
                step = self._step(label)
                step.undo = pick.choice(["works", "works", "raises", "crashes"])
                return step
            case "children":
                errands = pick.choices(
                    ["do", "fail", "ask", "wait"], [3, 1, 1, 3], k=pick.randint(1, 3)
                )
                place = {"depth": depth + 1, "in_step": False, "caught": caught}
                meanwhile = self._block(0, 2 * (self._room > 0), lane, known, **place)
                (hears_by,) = pick.choices(["join", "wait_any", None], [3, 3, 1])
                return Children(label, pick.choice(NAMES), errands, meanwhile, hears_by)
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
