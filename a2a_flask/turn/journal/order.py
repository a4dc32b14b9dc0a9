"""Handing results back in the order in which they first came.

Branches that race then have the same winner in every run. Each record is numbered as it ends, and
its call returns only after those with lower numbers have, in the first run too.
"""

import time
from collections.abc import Callable, Sized
from concurrent.futures import Future
from contextlib import suppress
from typing import Final

from ...hosting.calls import Pausing
from ...hosting.concurrency import counted_in
from ...log.notes import Record

#: How long a run may be quiet, beyond what the first run took, before a call is given up on.
SLACK_SECONDS: Final = 1
_TICK_SECONDS: Final = 0.02
_CHECK_SECONDS: Final = 0.25
#: The winner of a race gets as much of its lead as this, the second half as much, and so on.
_LONGEST_LEAD: Final = 0.05


class Patience:
    """Waits for a call that another branch should make, for as long as the run moves on.

    No thread says that it will never come, and a deploy may have removed its step.
    """

    def __init__(self, check: Callable[[], None]) -> None:
        #: Goes up whenever a call is made or returns.
        self.activity = 0
        #: One for each call that is being held back.
        self.held: set[object] = set()
        self.check = check

    def until(
        self,
        condition: Callable[[], object],
        lag: float,
        wake: "Future[None] | None" = None,
        busy: Sized = (),
    ) -> Pausing[bool]:
        """:param lag: For how long the branch was silent before its call, in the first run."""
        # In ticks, so that a process which stands still loses no patience.
        quiet = 0.0
        while not condition():
            if quiet > lag + SLACK_SECONDS:
                return False
            seen = self.activity
            with counted_in(self.held):
                holds_up_a_loop = yield _TICK_SECONDS, wake
            self.check()
            moves = seen != self.activity or (len(busy) and not holds_up_a_loop)
            quiet = 0 if moves else quiet + _TICK_SECONDS
        return True


class Place:
    """A record's place in its frame's order."""

    def __init__(self, record: Record, ahead: "Place | None") -> None:
        self.name, self.lag, self.gap = record.name, record.lag, record.gap
        #: The place that it waits for, and the latest up to this one that was made aside.
        self.ahead = ahead if record.branch or not ahead else ahead.last_aside
        self.last_aside: Place | None = self if record.branch else self.ahead
        self.is_claimed = False
        #: Whether all before it were through when it was left, and when that was.
        self.is_in_order = False
        self.left_at = 0.0
        self._watchers: list[Future[None]] = []

    def watch(self) -> "Future[None]":
        """Return a future that is done once the place is left. Few places are ever waited for."""
        self._watchers.append(left := Future[None]())
        if self.left_at:
            self.leave()
        return left

    def leave(self, head_start: float = 0) -> None:
        self.left_at = self.left_at or time.monotonic() + head_start
        while self._watchers:
            with suppress(IndexError):  # another thread took the last
                self._watchers.pop().set_result(None)


class Order:
    """The places of one frame. The calls of its own line are in order by themselves."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._last: Place | None = None
        self._last_required: Place | None = None
        self._leads = 0
        self._given_up: set[str] = set()

    def add(self, record: Record) -> Place:
        if record.may_be_outdated:  # it may never be claimed, so only its like wait for it
            self._last = Place(record, self._last)
        else:
            self._last = self._last_required = Place(record, self._last_required)
        return self._last

    def wait(self, place: Place) -> Pausing[None]:
        """Return when each place before this one has been left, or will not be claimed."""
        ahead, came = place.ahead, time.monotonic()
        while ahead:
            yield from self._outwait(ahead)
            if ahead.is_in_order:
                break
            ahead = ahead.ahead
        if place.gap is None:
            self._leads = 0
        elif ahead:
            # Its branch must get to act on its result before this one can.
            self._leads += 1
            lead = min(place.gap, _LONGEST_LEAD / self._leads)
            with counted_in(self._patience.held):
                yield max(max(ahead.left_at, came) + lead - time.monotonic(), 0), None
        place.is_in_order = True

    def _outwait(self, ahead: Place) -> Pausing[None]:
        def is_settled() -> bool:
            return ahead.is_claimed or (ahead.name in self._given_up and not ahead.lag)

        left = ahead.watch()
        if not (yield from self._patience.until(is_settled, ahead.lag, left)):
            self._given_up.add(ahead.name)
        while ahead.is_claimed and not ahead.left_at:
            with counted_in(self._patience.held):
                if (yield _CHECK_SECONDS, left):
                    return
            self._patience.check()
