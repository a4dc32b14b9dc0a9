"""Turns on Celery workers. A Celery message is only a wake-up: the store owns the task."""

import socket
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Final

from ..hosting.concurrency import spawn
from ..log import lifecycle
from ..log.log import Log
from ..protocol.errors import UnavailableError
from ..settings import Settings
from ..store import records
from ..store.base import StoreError
from ..store.records import Change, Phase, TaskRow, Timer
from .celery_broker import Broker
from .jobs import Job
from .runner import Runner
from .supervisor import Supervisor

TASK_NAME: Final = "a2a_flask.run_turn"
#: Of a wake-up: the ``whereabouts`` of its sender's store.
STORE_HEADER: Final = "a2a_store"
_MAX_LEASES_BETWEEN_WAKE_UPS: Final = 10
#: A new caller's turn queues behind these.
_MAX_RESUMED_IN_QUEUE: Final = 50


def time_limit(settings: Settings) -> float:
    """Return when a worker gives up on a handler that hangs on. Its task has failed by then."""
    return settings.turn_timeout + settings.lease_seconds


def whereabouts(settings: Settings) -> str:
    address = settings.database_url
    return f"{address} on {socket.gethostname()}" if address.kind == "sqlite" else str(address)


class CeleryRunner(Runner):
    """Stores each turn, and sends a Celery worker word of it."""

    def __init__(
        self, log: Log, settings: Settings, supervisor: Supervisor, extensions: Mapping[str, Any]
    ) -> None:
        super().__init__(log, settings, supervisor, settings.lease_seconds / 6)
        self._extensions = extensions
        self._lease = round(settings.lease_seconds * 1000)
        #: By agent, the fences under which this process has queued tasks whose wait was over.
        self._resumed: dict[str, dict[str, str]] = {}

    def submit(self, job: Job) -> Callable[[], object] | None:
        # While the broker is known to be down, refuse new work rather than let it hang.
        if not self._broker.is_reachable():
            raise UnavailableError("The agent cannot reach its Celery broker", retry_after=5)
        change = job.change
        row = change.row = lifecycle.REMIND.apply(change.row, due=records.now() + self._lease)
        if not self._queue(change):
            return None
        wake = partial(self.wake, row)
        # A process that does not serve, such as a script, may exit as soon as this returns.
        return partial(spawn, wake, "wake-up") if self.loop.running else wake

    def room_to_resume(self, agent: str) -> int:
        queued = self._resumed.setdefault(agent, {})
        heads = self._store.heads(task_ids := list(queued))
        for task_id in task_ids:
            if task_id not in heads or heads[task_id].fence != queued[task_id]:
                del queued[task_id]
        return _MAX_RESUMED_IN_QUEUE - len(queued)

    def resume(self, job: Job) -> Callable[[], object] | None:
        if job.change.row.phase is Phase.OWING:
            return self._call_for_cleanup(job.change.row)
        set_going, row = self.submit(job), job.change.row
        if set_going:
            self._resumed[row.scope.agent][row.id] = row.fence
        return set_going

    def _call_for_cleanup(self, row: TaskRow) -> Callable[[], object] | None:
        """Its timer comes due again after a lease, in case the wake-up is lost."""
        change = Change.between(row, lifecycle.DEFER.apply(row))
        change.timer = Timer(self._log.clock.now() + self._lease, "")
        return None if self._log.commit(change) is None else partial(self.wake, change.row)

    def sweep(self) -> None:
        """Repeat wake-ups that may have been lost, less and less often: the queue may be long."""
        for agent in self._supervisor.routers:
            for row in self._store.each_in_phase(agent, Phase.WAITING):
                now = records.now()
                if row.due > now:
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
            queue = self._supervisor.routers[row.scope.agent].of_row(self._store, row).queue
        except StoreError:
            return False
        limit = time_limit(self._settings)
        # Both, or the limits that the app has set for its own tasks would apply.
        options = {"queue": queue, "time_limit": limit, "soft_time_limit": limit}
        headers = {STORE_HEADER: whereabouts(self._settings)}
        return self._broker.is_reachable() and self._broker.send(
            TASK_NAME, (row.id,), ignore_result=True, headers=headers, **options
        )
