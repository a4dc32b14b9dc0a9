"""Telling living processes from dead ones, whatever happens to the clocks.

A lease is stored as the time at which it ends, by the store's clock. That clock can be set, so the
time left is read only once for each renewal, and then runs out on this process's monotonic clock.
"""

import math
import secrets
import time
from abc import ABC, abstractmethod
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


class LeaseStore(ABC):
    """The leases of all processes. It finds the living by watching them from call to call."""

    def __init__(self) -> None:
        self._deadlines: dict[LeaseRow, float] = {}
        self._last_call = -math.inf

    @abstractmethod
    def renew(self, worker: str, lease: float) -> None:
        """Note that a process is alive for ``lease`` more seconds, by the store's clock."""

    @abstractmethod
    def resign(self, worker: str) -> None: ...

    @abstractmethod
    def _read(self) -> list[tuple[LeaseRow, float]]:
        """Every lease, and the seconds that it has left by the store's clock."""

    @abstractmethod
    def _lapse(self, lease: LeaseRow, grace: float) -> bool:
        """Start a lease's grace, or delete one that has had it. False if it has changed since."""

    def seconds_left(self) -> dict[str, float]:
        """The seconds that each process's lease has left. Unlike ``living``, it ends none."""
        return {lease.worker: left for lease, left in self._read()}

    def living(self, grace: float) -> set[str]:
        """The processes that may still own tasks.

        One whose lease has run out gets ``grace`` seconds more from when that is first noticed.
        After an outage, then, all have time to renew before any is taken for dead.
        """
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
