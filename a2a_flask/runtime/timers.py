"""Setting parked tasks going again when their waits are over."""

import random
from collections.abc import Collection
from functools import partial
from typing import Final

from ..background import Loop
from ..hosting.concurrency import spawn
from ..log import lifecycle
from ..log.entries import status_entry
from ..log.log import Log
from ..protocol.errors import TaskNotFoundError, UnavailableError
from ..protocol.states import TaskState
from ..store.base import PAGE, StoreError
from ..store.records import TIMED_PHASES, Change, Phase
from .jobs import Job
from .runner import Runner
from .supervisor import NoRoomError

_POLL_SECONDS: Final = 0.125
#: Few enough that a crowd of timers leaves the process time for its callers.
_AT_ONCE: Final = 25


class Timers:
    """Polls the store for timers that are due, by their time or by a wake."""

    def __init__(self, log: Log, runner: Runner, agents: Collection[str]) -> None:
        #: Whether timers are due that could not be seen to, so that the next poll should be soon.
        self.behind = False
        self.loop = Loop("timers", self._poll, _POLL_SECONDS)
        self._log = log
        self._store = log.store
        self._runner = runner
        self._drain = log.drain
        self._agents = agents
        self._resuming: set[str] = set()

    def _poll(self) -> None:
        behind = False
        for agent in () if self._drain.begun else self._agents:
            due = self._store.due_timers(agent, PAGE, self._log.clock.ahead)
            waiting = list(due.keys() - self._resuming.copy())
            if not waiting:
                continue
            room = min(self._runner.room_to_resume(agent), _AT_ONCE) - len(self._resuming)
            behind |= len(waiting) > room
            # At random, or every process would race for the same ones.
            for task_id in random.sample(waiting, max(min(room, len(waiting)), 0)):
                self._resuming.add(task_id)
                spawn(partial(self._resume, task_id, due[task_id]), "timer")
        self.behind = behind

    def _resume(self, task_id: str, due: int) -> None:
        try:
            job = self._job(task_id, due)
            set_going = self._runner.resume(job) if job else None
        except (StoreError, NoRoomError, UnavailableError, TaskNotFoundError):
            return  # its timer stays due, or it is gone
        finally:
            self._resuming.discard(task_id)
        if set_going:
            set_going()
        if self.behind and not self._resuming:
            self.loop.poke()

    def _job(self, task_id: str, due: int) -> Job | None:
        store = self._store
        row = store.task(task_id)
        if row is None or row.phase not in TIMED_PHASES:
            return None
        if row.phase is Phase.OWING:
            return Job.load(store, row)
        if row.phase is Phase.PARKED:
            change = Change.between(row, lifecycle.RESUME.apply(row))
        else:
            working = lifecycle.UNPAUSE.apply(row, TaskState.WORKING)
            change = Change.between(row, working, status_entry(working))
        job = Job.load(store, row, change)
        # Since the poll, another process may have taken the task on to a later wait.
        return job if job.loaded.workflow.is_due(job.loaded.notes, due) else None
