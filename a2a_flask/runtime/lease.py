"""A process's proof of life."""

import threading
import time

from ..background import Loop
from ..store.base import Store
from ..store.leases import new_worker_id


class Lease:
    """Tells the store, again and again, that this process lives. It covers all its turns."""

    def __init__(self, store: Store, seconds: float) -> None:
        self.worker = new_worker_id(seconds)
        self._store = store
        self.seconds = seconds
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
            self._store.leases.resign(self.worker)

    def _renew(self) -> None:
        started = time.monotonic()
        self._store.leases.renew(self.worker, self.seconds)
        self._good_until = started + self.seconds
