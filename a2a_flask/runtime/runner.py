"""Where turns run. A turn that cannot start at once waits in the store, for any process."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from ..concurrency import spawn
from ..protocol.errors import TaskNotFoundError, UnavailableError
from ..store.base import StoreError
from ..store.records import Phase, TaskRow
from . import log
from .loop import Loop
from .turns import DueTurn, NoRoomError

if TYPE_CHECKING:
    from .runtime import Runtime

_HANDOVER_MILLISECONDS: Final = 1000


class Runner(ABC):
    def __init__(self, runtime: "Runtime", sweep_seconds: float) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._being_queued: set[str] = set()
        self.loop = Loop("backlog", self.sweep, sweep_seconds)

    @abstractmethod
    def submit(self, due: DueTurn) -> Callable[[], None] | None:
        """Store a new turn, and return what sets it going. None if the store refused it."""

    @abstractmethod
    def sweep(self) -> None:
        """See to the turns that are waiting."""

    def turn_ended(self) -> None:  # noqa: B027
        """A slot of this process has come free."""

    def _queue(self, due: DueTurn) -> bool:
        runtime, row = self._runtime, due.change.row
        with self._lock:
            ahead = len(self._being_queued)
            self._being_queued.add(row.fence)
        try:
            waiting = runtime.store.count_waiting(row.scope.agent)
            if waiting + ahead >= runtime.settings.max_backlog:
                raise UnavailableError("The agent is at capacity; try again shortly", retry_after=1)
            return runtime.writer.commit(due.change) is not None
        finally:
            self._being_queued.discard(row.fence)


class LocalRunner(Runner):
    """Runs each turn in a greenlet or thread of the serving process."""

    def __init__(self, runtime: "Runtime") -> None:
        super().__init__(runtime, min(0.5, runtime.settings.lease_seconds / 6))
        self._backlogged = False
        self._taking_up: set[str] = set()

    def submit(self, due: DueTurn) -> Callable[[], None] | None:
        turns = self._runtime.turns
        # Behind a backlog, a new turn waits too, or the old ones would starve.
        if not self._backlogged and not self._runtime.draining:
            try:
                attempt = turns.claim(due)
            except NoRoomError:
                pass
            else:
                return partial(spawn, partial(turns.run, attempt), "turn") if attempt else None
        if not self._queue(due):
            return None
        self._backlogged = True
        return self.loop.poke

    def turn_ended(self) -> None:
        if self._backlogged:
            self.loop.poke()

    def sweep(self) -> None:
        runtime = self._runtime
        if runtime.closing:
            return
        room = runtime.settings.max_running - len(runtime.turns.claims) - len(self._taking_up)
        if room <= 0:
            return
        limit = room + len(self._taking_up) + 1
        rows = self._unwanted_elsewhere() if runtime.draining else self._longest_waiting(limit)
        rows = [row for row in rows if row.id not in self._taking_up]
        self._backlogged = len(rows) > room
        for row in rows[:room]:
            self._taking_up.add(row.id)
            spawn(partial(self._take_up, row), "turn")

    def _longest_waiting(self, limit: int) -> list[TaskRow]:
        store, agents = self._runtime.store, list(self._runtime.handlers)
        rows = [row for a in agents for row in store.in_phase(a, Phase.WAITING, None, limit)]
        return sorted(rows, key=lambda row: row.updated)

    def _unwanted_elsewhere(self) -> list[TaskRow]:
        """A draining worker runs a turn only if its caller waits here and nobody else takes it.

        gunicorn may not start the next worker until this one has gone.
        """
        rows = map(self._runtime.store.task, set(self._runtime.awaited.copy().values()))
        stale = log.now() - _HANDOVER_MILLISECONDS
        return [row for row in rows if row and row.phase is Phase.WAITING and row.updated < stale]

    def _take_up(self, row: TaskRow) -> None:
        turns = self._runtime.turns
        try:
            attempt = turns.claim(turns.load(row))
        except (StoreError, NoRoomError, TaskNotFoundError):
            return  # still waiting, or gone
        finally:
            self._taking_up.discard(row.id)
        if attempt:
            turns.run(attempt)
        else:
            self.turn_ended()
