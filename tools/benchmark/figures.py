"""Measurements taken in turns, and the lines of the table that they make."""

import operator
from dataclasses import dataclass
from statistics import median

COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


@dataclass
class Figure:
    work: str
    ours: str
    #: What ``ours`` is divided by, and how much that was.
    beside: str = ""
    reference: str = ""
    ratio: float | None = None
    #: A sign from ``COMPARISONS`` and a limit for the ratio.
    bar: tuple[str, float] | None = None

    @property
    def met(self):
        return COMPARISONS[self.bar[0]](self.ratio, self.bar[1]) if self.bar else None

    @property
    def cells(self):
        return [
            self.work,
            self.ours,
            ": ".join(filter(None, [self.beside, self.reference])),
            "" if self.ratio is None else rounded(self.ratio),
            f"{self.bar[0]} {self.bar[1]:g}" if self.bar else "",
            {True: "met", False: "**missed**", None: ""}[self.met],
        ]


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def take_turns(rounds, *measures):
    """Each measure's results. The order flips every round, so that drift favours none."""
    results = [[] for _ in measures]
    turns = list(zip(measures, results, strict=True))
    for _ in range(rounds):
        for measure, found in turns:
            found.append(measure())
        turns.reverse()
    return results


def compare(work, unit, ours, beside, theirs, bar=None):
    """The ratio is the median of each round's own, which drift between rounds cannot skew."""
    ratio = median(mine / other for mine, other in zip(ours, theirs, strict=True))
    ours, theirs = (f"{rounded(median(values))} {unit}" for values in (ours, theirs))
    return Figure(work, ours, beside, theirs, ratio, bar)
