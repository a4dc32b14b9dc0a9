"""Which handlers some process still has. In a rolling deploy, that is more than this one has."""

import logging
from collections.abc import Mapping
from typing import Final

from ..background import Loop
from ..skills.routing import Handler, Router, stored_envelope
from ..store.base import Store, counter_name
from ..store.records import TaskRow, handler_key

logger = logging.getLogger("a2a_flask")

_HANDLER: Final = "handler"
_LEASES_UNTIL_DROPPED: Final = 10


class Roster:
    """Once a lease, each process vouches for its handlers, by adding to a counter for each."""

    def __init__(self, store: Store, routers: Mapping[str, Router], lease_seconds: float) -> None:
        self.loop = Loop("roster", self._vouch, lease_seconds)
        self._store = store
        self._routers = routers
        #: The counters of the handlers that are missing here, and how many leases each has stood.
        self._missing: dict[str, tuple[int, int]] = {}

    def labelled(self, row: TaskRow) -> TaskRow:
        """Return the row with its handler's key, which stored format 2 left out."""
        if row.handler:
            return row
        return row._replace(handler=handler_key(stored_envelope(self._store, row).skill))

    def handler_of(self, row: TaskRow) -> Handler | None:
        """None if the task is to be left to other processes. One that none has is failed."""
        router, key = self._routers[row.scope.agent], self.labelled(row).handler
        if handler := router.by_key.get(key):
            return handler
        name = counter_name(_HANDLER, row.scope.agent, key)
        if name not in self._missing:
            self._missing[name] = 0, 0
            logger.warning(
                "Task %s: this process lacks its handler, and leaves it to one that has it",
                row.id,
                extra={"task_id": row.id},
            )
        if self._missing[name][1] < _LEASES_UNTIL_DROPPED:
            return None
        return router.of_task(stored_envelope(self._store, row).skill)

    def _vouch(self) -> None:
        ours = [
            counter_name(_HANDLER, a, key)
            for a, router in self._routers.items()
            for key in router.by_key
        ]
        self._store.counters.update(dict.fromkeys(ours, 1), {})
        counts = self._store.counters.read() if self._missing else {}
        for name, (before, leases) in list(self._missing.items()):
            count = counts.get(name, 0)
            self._missing[name] = count, leases + 1 if count == before else 0
