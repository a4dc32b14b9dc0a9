"""One frame's part of the journal: which record is a call's own, and if the run has strayed."""

import threading
import time
from collections.abc import Callable, Sized
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Final, NamedTuple

from ...hosting.branches import Branch
from ...hosting.calls import Pausing
from ...hosting.concurrency import brief_lock
from ...log import notes
from ...log.notes import Record
from .frames import Frame, MisuseError
from .identity import Inputs, Unclaimed, changed_by_steps
from .order import SLACK_SECONDS, Order, Patience, Place

#: Gives the record for a slot that an earlier stored format filled in its own way.
Older = Callable[[int], Record | None]

#: Threads that end together need this much between them to keep their order.
_SHORTEST_GAP: Final = 0.005
_TICK_SECONDS: Final = 0.01
_CALM_TICKS: Final = 3
_SLACK_TICKS: Final = SLACK_SECONDS / _TICK_SECONDS


@dataclass(eq=False)
class Call:
    """One call in this run, and its record."""

    frame: Frame
    branch: Branch
    key: str
    #: Which of the frame's records of its name it has, from 1.
    slot: int
    record: Record
    #: The number of the last record that had ended when it began.
    since: int
    place: Place | None


class _Setback(NamedTuple):
    key: str
    branch: str
    at: float


class Ledger:
    """The records of the handler's own calls, or of one step's. Each try reads them afresh."""

    def __init__(
        self,
        within: str,
        records: dict[str, Record],
        keys: list[str],
        check: Callable[[], None],
    ) -> None:
        """Take all of a task's records, and the keys of those that are ``within`` this frame."""
        self.within = within
        #: The calls whose work has begun and is not yet saved.
        self.running: set[Call] = set()
        self.lock = brief_lock()
        self._records = records
        self.patience = Patience(check)
        self.order = Order(self.patience)
        self._namesakes: dict[tuple[str, str], Unclaimed] = {}
        #: The setbacks that were handed back, and that no later call has followed from yet.
        self._setbacks: list[_Setback] = []
        own = {key: records[key] for key in keys}
        #: The paths of the branches that have made calls: in this run, and to their end before it.
        self.branches: set[str] = set()
        self.earlier_branches = {record.branch for record in own.values() if record.ended}
        #: The unclaimed records of steps that were run while an exception was being handled.
        self._reactions = {k: r for k, r in own.items() if r.in_except and r.ended and _counts(r)}
        numbered = sorted((n, key) for key, r in own.items() for n in (r.reached, r.number) if n)
        self._places = {n: self.order.add(own[key]) for n, key in numbered if not own[key].void}
        self._last_number = numbered[-1][0] if numbered else 0
        self._last_ended, self._last_thread = 0.0, 0

    def unclaimed(self, kind: str, name: str, older: Older | None = None) -> Unclaimed:
        """Return the records of a name that no call has taken."""
        with self.lock:
            found = self._namesakes.get((kind, name))
            if found is None:
                found = self._namesakes[kind, name] = Unclaimed(kind, name, self._do_steps_change)
            if found.slots == found.looked_after:
                return found
            while record := (
                self._records.get(self._key(found, found.slots + 1))
                or (older and older(found.slots + 1))
            ):
                found.add(record)
            found.looked_after = found.slots
            return found

    def find(self, among: Unclaimed, inputs: Inputs, path: str, acts: bool) -> Pausing[int | None]:
        """Return the slot of a call's record, or None if the call is a new one.

        :param acts: Whether its work acts on the world, and so needs a run that has not strayed.
        """
        while True:
            with self.lock:
                fits = among.fits(inputs, path)
                record = among.records[fits[0].slot] if fits else None
                if record is None or not path or among.is_sure(fits[0], inputs):
                    break
            # It may be another branch's, which has yet to come for it.
            is_taken = partial(among.has_given, fits[0].slot)
            if among.is_impatient or not (yield from self.patience.until(is_taken, record.lag)):
                among.is_impatient = True
                if fits[1:] and fits[0][:-1] == fits[1][:-1] and fits[0].differing_hints:
                    raise _changed(among, inputs)
                break
        if acts and not (record and record.ended):
            yield from self._refuse_if_strayed(among, inputs, path, is_new=record is None)
        return fits[0].slot if fits else None

    def claim(self, frame: Frame, branch: Branch, among: Unclaimed, slot: int | None) -> Call:
        """Take the record in a slot, or a new one. The caller holds the lock."""
        record = among.take(slot) if slot else Record(among.name)
        slot = slot or among.new_slot()
        key = self._key(among, slot)
        self.patience.activity += 1
        self.branches.add(branch.path)
        self._reactions.pop(key, None)
        parking, place = (self._places.pop(n, None) for n in (record.reached, record.number))
        for each in filter(None, (parking, place)):
            each.is_claimed = True
        if parking:
            parking.leave()
        if self._setbacks:
            if not record.ended:
                met = [each.key for each in self._setbacks if _follows(branch, each)]
                record.after = list(dict.fromkeys(record.after + met))
            self._setbacks = [each for each in self._setbacks if each.key not in record.after]
        return Call(frame, branch, key, slot, record, self._last_number, place)

    def next_place(self, call: Call) -> tuple[int, Place]:
        """Return the next number in the order, and its place."""
        with self.lock:
            now = time.monotonic()
            gap = min(max(now - self._last_ended, _SHORTEST_GAP), 1)
            # A thread that started late is a rival too: in a replay it may start on time.
            thread = threading.get_ident()
            is_late = call.record.branch and thread != self._last_thread
            call.record.gap = round(gap, 3) if is_late or self._last_number > call.since else None
            self._last_thread = thread
            self._last_number, self._last_ended = self._last_number + 1, now
            place = self.order.add(call.record)
            place.is_claimed = True
            return self._last_number, place

    def leave(self, call: Call) -> None:
        """Note that the handler has the outcome of a call, or has gone on without it."""
        call.branch.idle_since = now = time.monotonic()
        self.patience.activity += 1
        if call.record.setback:
            with self.lock:
                self._setbacks.append(_Setback(call.key, call.record.branch, now))
        if call.place:
            call.place.leave()

    def await_calm(
        self,
        is_judge: Callable[[], bool],
        is_alone: Callable[[], bool],
        reads: Sized,
        ended: "Future[None]",
    ) -> Pausing[None]:
        """Return once no call is under way and none has come for a moment, or the run ends.

        :param is_alone: Whether no branch is left that may yet make one, which cuts it short.
        """
        calm = 0
        while not (ended.done() or calm >= _SLACK_TICKS or (calm >= _CALM_TICKS and is_alone())):
            seen, judges = self.patience.activity, is_judge()
            if (yield _TICK_SECONDS if judges else 10 * _TICK_SECONDS, ended):
                return  # the other branches are on the loop that this holds up
            if not ended.done():
                self.patience.check()
            is_busy = self.running or self.patience.held or len(reads)
            is_calm = seen == self.patience.activity and not is_busy
            calm = calm + 1 if judges and is_calm else 0

    def _key(self, among: Unclaimed, slot: int) -> str:
        return notes.record(among.kind, self.within, among.name, slot)

    def _do_steps_change(self, input_name: str) -> bool:
        return input_name in self._changed_by_steps

    @cached_property
    def _changed_by_steps(self) -> set[str]:
        return changed_by_steps(list(self._records.values()))

    def _refuse_if_strayed(
        self, among: Unclaimed, inputs: Inputs, path: str, is_new: bool
    ) -> Pausing[None]:
        """Raise if this run leaves out a call that an earlier one made in this call's place."""

        def is_caught_up() -> bool:
            return not (self._reactions or (is_new and among.required))

        if is_caught_up():
            return
        with self.lock:
            left_out = [*self._reactions.values(), *(among.records.values() if is_new else ())]
        if path or any(each.branch for each in left_out):
            lag = max((each.lag for each in left_out), default=0)
            # The branch that is to come may be queued behind a running step.
            yield from self.patience.until(is_caught_up, lag, busy=self.running)
        with self.lock:
            if is_new and among.required:
                raise _changed(among, inputs)
            for reaction in self._reactions.values():
                raise MisuseError(
                    f"An earlier run met an exception, and so ran the step {reaction.name!r}. This "
                    f"run would go on to {among.name!r} as if that had not happened. Put whatever "
                    "may raise in a step, so that every run meets the same exception."
                )


def _counts(record: Record) -> bool:
    """Whether every run must come to it."""
    return not (record.void or record.may_be_outdated)


def _changed(among: Unclaimed, inputs: Inputs) -> MisuseError:
    return MisuseError(
        f"{among.name!r} is called with other inputs than in an earlier run: "
        f"{among.difference(inputs)!r} differs. Going on could do its work twice. Put whatever "
        "varies in a step, and sort a set before looping over it. If a deploy meant to change the "
        "call, rename the step."
    )


def _follows(branch: Branch, setback: _Setback) -> bool:
    """Whether a call on this branch may have been made because of the setback."""
    theirs = f"{setback.branch.rstrip('/')}/"
    # Up to the branch that was started from the setback's own, or from one that it came from.
    while branch.parent and not theirs.startswith(f"{branch.parent.path}/"):
        branch = branch.parent
    return theirs.startswith(f"{branch.path.rstrip('/')}/") or branch.forked >= setback.at
