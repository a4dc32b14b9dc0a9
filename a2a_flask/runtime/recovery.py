"""Leases, and what happens to the turns of a process whose lease runs out."""

import logging
import threading
import time
from typing import TYPE_CHECKING

from ..protocol.messages import new_id
from ..store.base import Store
from ..store.records import Change, Phase, TaskRow
from . import signals
from .claim import interrupted
from .loop import Loop
from .writer import Write

if TYPE_CHECKING:
    from .runtime import Runtime

logger = logging.getLogger("a2a_flask")


class Leases:
    """This process's heartbeat. One lease covers all its turns."""

    def __init__(self, store: Store, seconds: float) -> None:
        self.worker = new_id()
        self._store = store
        self._seconds = seconds
        self._lock = threading.Lock()
        self._good_until = 0.0
        self.loop = Loop("heartbeat", self._renew, seconds / 6)

    def ensure(self) -> None:
        """Before a claim: a turn owned by a process with no lease would be taken for dead."""
        if time.monotonic() > self._good_until:
            # Not held while waiting long: in an outage, each request must fail in its own time.
            locked = self._lock.acquire(timeout=1)
            try:
                if time.monotonic() > self._good_until:
                    self._renew()
            finally:
                if locked:
                    self._lock.release()

    def resign(self) -> None:
        if self._good_until:
            self._store.resign(self.worker)

    def _renew(self) -> None:
        started = time.monotonic()
        self._store.renew(self.worker, self._seconds)
        self._good_until = started + self._seconds


def recover(runtime: "Runtime") -> None:
    """Fail, or queue again, each running turn that no living process is running.

    That takes at most a lease, a third of one in grace, and two sweeps a sixth apart.
    """
    store, turns = runtime.store, runtime.turns
    # In this order: a process that appears between the two reads owns none of these rows.
    running = [row for a in list(runtime.handlers) for row in store.each_in_phase(a, Phase.RUNNING)]
    living = store.living(runtime.settings.lease_seconds / 3)

    def orphaned(row: TaskRow) -> bool:
        if row.owner == runtime.leases.worker:
            return row.fence not in turns.claims
        return row.owner not in living

    writes = []
    for row in filter(orphaned, running):
        attempts = row.attempt - (row.fence in turns.never_ran)
        retries = runtime.handlers[row.scope.agent].retries
        after, entries = interrupted(row._replace(attempt=attempts), retries)
        writes.append(runtime.writer.enqueue(Write(Change(after, row.fence, row.seq, entries))))
    for write in writes:
        row = write.change.row
        if write.result() is not None:
            fate = "it has failed" if row.state.ended else "it will run again"
            logger.warning(
                "Task %s: its turn was lost; %s", row.id, fate, extra={"task_id": row.id}
            )
            signals.announce_rest(runtime.app, row)
            runtime.runner.loop.poke()
