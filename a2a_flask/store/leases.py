"""Telling living processes from dead ones, whatever happens to the clocks.

A lease is stored as the time at which it ends, by the store's clock. That clock can be set, so the
time left is read only once for each renewal, and then runs out on this process's monotonic clock.
"""

import math
import secrets
import time
from collections.abc import Callable
from typing import NamedTuple


class LeaseRow(NamedTuple):
    """A process's last sign of life. Times are Unix milliseconds by the store's clock."""

    worker: str
    expires: int
    #: It has run out, and ``expires`` is the end of its grace.
    suspect: bool


def new_worker_id(lease: float) -> str:
    """A name for this process. It ends in its lease's length, which may differ from the others'."""
    return f"{secrets.token_hex(12)}+{round(lease * 1000)}"


class RollCall:
    """Finds the processes that are alive, by watching their leases from one call to the next."""

    def __init__(
        self,
        read: Callable[[], list[tuple[LeaseRow, float]]],
        lapse: Callable[[LeaseRow, float], bool],
    ) -> None:
        self._read = read
        self._lapse = lapse
        self._deadlines: dict[LeaseRow, float] = {}
        self._last_call = -math.inf

    def take(self, grace: float) -> set[str]:
        began = time.monotonic()
        leases = self._read()
        now = time.monotonic()
        deadlines = {
            lease: self._deadlines.get(lease) or self._deadline(lease, now, left, grace)
            for lease, left in leases
        }
        self._deadlines, self._last_call = deadlines, began
        living = set()
        for lease, deadline in deadlines.items():
            lapsed = deadline < now and self._lapse(lease, grace)
            if not (lapsed and lease.suspect):
                living.add(lease.worker)
        return living

    def _deadline(self, lease: LeaseRow, now: float, left: float, grace: float) -> float:
        """When a lease that is new to us runs out. It began between the last call and now."""
        # A stored name that states no length is that of a process which an upgrade has stopped.
        length = grace if lease.suspect else int(lease.worker.partition("+")[2] or 0) / 1000
        return min(max(now + left, self._last_call + length), now + length)
