"""Where turns run. A turn that cannot start at once waits in the store, for any process."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Final

from ..background import Loop
from ..hosting.concurrency import spawn
from ..log import notes
from ..log.log import Log
from ..protocol.errors import TaskNotFoundError, UnavailableError
from ..settings import Settings
from ..store.base import StoreError
from ..store.records import Change, Phase, TaskRow, now
from ..turn.attempt import Attempt
from .jobs import Job
from .supervisor import NoRoomError, Supervisor

_HANDOVER_MILLISECONDS: Final = 1000
_AT_CAPACITY: Final = "The agent is at capacity; try again shortly"


class Runner(ABC):
    """Gets each turn to a process that will run it."""

    def __init__(
        self, log: Log, settings: Settings, supervisor: Supervisor, sweep_seconds: float
    ) -> None:
        #: Whether turns wait for room in this process, so that a sweep is due when one ends.
        self.backlogged = False
        self.loop = Loop("backlog", self.sweep, sweep_seconds)
        self._settings = settings
        self._log = log
        self._store = log.store
        self._supervisor = supervisor
        self._lock = threading.Lock()
        self._being_queued: set[str] = set()

    @abstractmethod
    def submit(self, job: Job) -> Callable[[], object] | None:
        """Store a new turn, and return what sets it going. None if the store refused it."""

    @abstractmethod
    def room_to_resume(self, agent: str) -> int:
        """How many parked tasks may be set going now, while new ones still get their share."""

    @abstractmethod
    def resume(self, job: Job) -> Callable[[], object] | None:
        """As ``submit``, for a task whose wait is over. If this raises, it stays parked."""

    @abstractmethod
    def sweep(self) -> None:
        """See to the turns that are waiting."""

    def _queue(self, change: Change) -> bool:
        row = change.row
        if not change.entries:
            change.notes[notes.QUEUED] = b"%d" % now()
        with self._lock:
            ahead = len(self._being_queued)
            self._being_queued.add(row.fence)
        try:
            # A parent that had to wait for room could keep its children from ever running.
            if not row.parent and (
                self._store.count_in_phase(row.scope.agent, Phase.WAITING) + ahead
                >= self._settings.max_backlog
            ):
                raise UnavailableError(_AT_CAPACITY, retry_after=1)
            return self._log.commit(change) is not None
        finally:
            self._being_queued.discard(row.fence)


class LocalRunner(Runner):
    """Runs each turn in a greenlet or thread of the serving process."""

    def __init__(self, log: Log, settings: Settings, supervisor: Supervisor) -> None:
        super().__init__(log, settings, supervisor, min(0.5, settings.lease_seconds / 6))
        self._drain = log.drain
        self._taking_up: set[str] = set()
        self._resumed: set[Attempt] = set()

    @property
    def _room(self) -> int:
        """The places that are free, and not meant for a turn on its way from the backlog."""
        return self._supervisor.room - len(self._taking_up)

    def submit(self, job: Job) -> Callable[[], None] | None:
        # Secrets are never stored, so a turn that has some must start here and now.
        can_wait = not job.loaded.envelope.secrets
        # Behind a backlog, a new turn waits too, or the old ones would starve.
        is_behind = self.backlogged or self._room <= 0
        is_next = job.is_complete and not (is_behind and can_wait)
        if is_next and self.loop.running and not self._drain.begun:
            try:
                attempt = self._supervisor.claim(job)
            except NoRoomError:
                pass
            else:
                run = self._supervisor.run
                return partial(spawn, partial(run, attempt), "turn") if attempt else None
        if not can_wait:
            raise UnavailableError(_AT_CAPACITY, retry_after=1)
        if not self._queue(job.change):
            return None
        self.backlogged = True
        return self.loop.poke

    def room_to_resume(self, agent: str) -> int:
        share = self._settings.max_running - self._settings.max_running // 10
        return min(self._supervisor.room, share - len(self._resumed))

    def resume(self, job: Job) -> Callable[[], object] | None:
        # With no room it stays parked, and so takes no place in the backlog.
        attempt = self._supervisor.claim(job)
        if attempt is None:
            return None
        self._resumed.add(attempt)
        return partial(spawn, partial(self._run_resumed, attempt), "turn")

    def _run_resumed(self, attempt: Attempt) -> None:
        try:
            self._supervisor.run(attempt)
        finally:
            self._resumed.discard(attempt)

    def sweep(self) -> None:
        room = self._room
        if room <= 0:
            return
        limit = room + len(self._taking_up) + 1
        rows = self._unwanted_elsewhere() if self._drain.begun else self._longest_waiting(limit)
        rows = [row for row in rows if row.id not in self._taking_up]
        taken = rows[:room]
        self._taking_up.update(row.id for row in taken)
        self.backlogged = len(rows) > room
        for row in taken:
            spawn(partial(self._take_up, row), "turn")

    def _longest_waiting(self, limit: int) -> list[TaskRow]:
        agents = self._supervisor.routers
        rows = [row for a in agents for row in self._store.in_phase(a, Phase.WAITING, None, limit)]
        return sorted(rows, key=lambda row: row.updated)

    def _unwanted_elsewhere(self) -> list[TaskRow]:
        """A draining worker runs a turn only if its caller waits here and nobody else takes it.

        gunicorn may not start the next worker until this one has gone.
        """
        rows = map(self._store.task, self._drain.awaited_tasks())
        stale = now() - _HANDOVER_MILLISECONDS
        return [row for row in rows if row and row.phase is Phase.WAITING and row.updated < stale]

    def _take_up(self, row: TaskRow) -> None:
        try:
            attempt = self._supervisor.claim(Job.load(self._store, row))
        except (StoreError, NoRoomError, TaskNotFoundError):
            return  # still waiting, or gone
        finally:
            self._taking_up.discard(row.id)
        # Its place is free again, or was counted twice while the claim was being stored.
        if self.backlogged:
            self.loop.poke()
        if attempt:
            self._supervisor.run(attempt)
