"""Turns on Celery workers. A Celery message is only a wake-up: the store owns the task."""

import socket
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import Any, Final

from ..background import Loop
from ..hosting.concurrency import spawn
from ..log import lifecycle
from ..log.log import Log
from ..protocol.errors import UnavailableError
from ..settings import Settings
from ..store import records
from ..store.base import StoreError
from ..store.records import Change, Phase, TaskRow
from .celery_broker import Broker
from .roster import Roster

TASK_NAME: Final = "a2a_flask.run_turn"
#: Of a wake-up: the ``whereabouts`` of its sender's store.
STORE_HEADER: Final = "a2a_store"
_MAX_LEASES_BETWEEN_WAKE_UPS: Final = 10
_FRESH_MILLISECONDS: Final = 250


def time_limit(settings: Settings) -> float:
    """Return when a worker gives up on a handler that hangs on. Its task has failed by then."""
    return settings.turn_timeout + settings.lease_seconds


def whereabouts(settings: Settings) -> str:
    address = settings.database_url
    return f"{address} on {socket.gethostname()}" if address.kind == "sqlite" else str(address)


class CeleryRunner:
    """Sends Celery's workers one wake-up for each waiting turn."""

    def __init__(
        self,
        log: Log,
        settings: Settings,
        agents: Collection[str],
        roster: Roster,
        extensions: Mapping[str, Any],
    ) -> None:
        self.loop = Loop("reminders", self._remind, settings.lease_seconds / 6)
        self._log = log
        self._store = log.store
        self._settings = settings
        self._agents = agents
        self._roster = roster
        self._extensions = extensions
        self._lease = round(settings.lease_seconds * 1000)

    def refuse_if_down(self) -> None:
        """While the broker is known to be down, refuse new work rather than let it hang."""
        if not self._broker.is_reachable():
            raise UnavailableError("The agent cannot reach its Celery broker", retry_after=5)

    def queue(self, change: Change) -> Callable[[], object] | None:
        """Store a turn to wait, and return what sends its wake-up. None if the store refused it."""
        row = change.row = lifecycle.REMIND.apply(change.row, due=records.now() + self._lease)
        if self._log.commit(change) is None:
            return None
        wake = partial(self.wake, row)
        # A process that does not serve, such as a script, may exit as soon as this returns.
        return partial(spawn, wake, "wake-up") if self.loop.running else wake

    def is_fresh(self, row: TaskRow) -> bool:
        """Whether a waiting turn's wake-up was sent a moment ago."""
        return 0 <= records.now() - (row.due - self._lease) < _FRESH_MILLISECONDS

    def _remind(self) -> None:
        """Repeat wake-ups that may have been lost, less and less often: the queue may be long."""
        for agent in self._agents:
            for row in self._store.each_in_phase(agent, Phase.WAITING):
                now = records.now()
                if row.due > now or not self._roster.handler_of(row):
                    continue
                if not self.wake(row):
                    return
                pause = min((now - row.updated) // 2, _MAX_LEASES_BETWEEN_WAKE_UPS * self._lease)
                due = now + max(pause if row.due else 0, self._lease)
                self._log.commit(Change(lifecycle.REMIND.apply(row, due=due), row.fence, row.seq))

    @cached_property
    def _broker(self) -> Broker:
        celery = self._extensions.get("celery")
        if celery is None:
            raise RuntimeError(
                "A2A_RUNNER is 'celery', so app.extensions['celery'] must be the Celery instance."
            )
        return Broker(celery)

    def wake(self, row: TaskRow) -> bool:
        """Tell a worker of a waiting turn. Return, in bounded time, whether the broker took it."""
        try:
            handler = self._roster.handler_of(row)
        except StoreError:
            return False
        if handler is None:
            return False
        limit = time_limit(self._settings)
        # Both, or the limits that the app has set for its own tasks would apply.
        options = {"queue": handler.queue, "time_limit": limit, "soft_time_limit": limit}
        headers = {STORE_HEADER: whereabouts(self._settings)}
        return self._broker.is_reachable() and self._broker.send(
            TASK_NAME, (row.id,), ignore_result=True, headers=headers, **options
        )
