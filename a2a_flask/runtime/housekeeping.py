"""Compacting the logs of ended tasks, and deleting old tasks."""

import itertools
import logging
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Final

from ..log import lineage, notices
from ..log.log import Log
from ..log.snapshots import compaction
from ..log.writer import Write
from ..protocol.errors import TaskNotFoundError
from ..settings import Settings
from ..store.base import PAGE, Store, StoreError, StoreRefusedError
from ..store.records import OPEN_PHASES, OWING_PHASES, Phase, TaskRow, now
from ..turn.file_store import FileStore, FileStoreError
from ..webhooks.configs import erase_spent_secrets
from .tasks import Tasks

logger = logging.getLogger("a2a_flask")

DAY: Final = 86_400
_BATCH_BYTES: Final = 1024 * 1024
_POSTPONE_SECONDS: Final = 3600


class Housekeeper:
    """Keeps the store small, for all of the app's agents."""

    def __init__(
        self, log: Log, files: FileStore, settings: Settings, agents: Collection[str], tasks: Tasks
    ) -> None:
        self._log = log
        self._store = log.store
        self._files = files
        self._drain = log.drain
        self._settings = settings
        self._agents = agents
        self._tasks = tasks
        #: Tasks whose snapshot the store did not take, and when to try each again.
        self._postponed: dict[str, float] = {}

    def tidy(self) -> None:
        """Do one round."""
        for agent in self._agents:
            try:
                self._delete_old(agent)
            except FileStoreError as error:
                logger.error("Old tasks stay until their files can be deleted. %s", error)
        self._cancel_unanswered()
        began = time.monotonic()
        self._postponed = {task: until for task, until in self._postponed.items() if until > began}
        # After all deletions: a full store refuses to compact.
        for agent in self._agents:
            self._compact(
                older_than(self._store, agent, Phase.ENDED, self._settings.resume_seconds)
            )

    def _delete_old(self, agent: str) -> None:
        store, days = self._store, self._settings.retention_days
        if days is not None:
            cutoff = now() - days * DAY * 1000
            for phase in (Phase.ANSWERED, Phase.COMPACTED, Phase.ENDED):
                rows = store.each_in_phase(agent, phase)
                delete(store, self._files, over_by(store, rows, cutoff))

    def _cancel_unanswered(self) -> None:
        days = self._settings.pause_days
        if days is None:
            return
        reason = notices.unanswered(days)
        for agent, phase in itertools.product(self._agents, (Phase.PAUSED, Phase.ASKING)):
            for row in older_than(self._store, agent, phase, days * DAY):
                if self._drain.begun:
                    return
                self._tasks.try_to_cancel(row, reason)

    def _compact(self, rows: Iterable[TaskRow]) -> None:
        batch: list[Write] = []
        for row in rows:
            if self._drain.begun:
                break
            if row.id not in self._postponed:
                # For a webhook that was given up before the end, and so was not served again.
                erase_spent_secrets(self._store, row)
                with suppress(TaskNotFoundError):
                    batch.append(self._log.writer.enqueue(compaction(self._store, row)))
            # Reading SQLite never blocks, so requests get their turn only if this yields.
            time.sleep(0)
            if len(batch) >= 50 or sum(write.size for write in batch) >= _BATCH_BYTES:
                self._await(batch)
        self._await(batch)

    def _await(self, batch: list[Write]) -> None:
        while batch:
            write = batch.pop()
            try:
                write.result()
            except StoreError as error:
                # A store with no room for a large snapshot may have room for all the others.
                if write.size < _BATCH_BYTES and not isinstance(error, StoreRefusedError):
                    raise
                task_id = write.change.row.id
                logger.warning("Task %s keeps its whole log for now: %s", task_id, error)
                self._postponed[task_id] = time.monotonic() + _POSTPONE_SECONDS


def older_than(store: Store, agent: str, phase: Phase, seconds: float) -> Iterator[TaskRow]:
    cutoff = now() - seconds * 1000
    return itertools.takewhile(lambda row: row.updated <= cutoff, store.each_in_phase(agent, phase))


def over_by(store: Store, rows: Iterable[TaskRow], cutoff: float) -> Iterator[TaskRow]:
    """Of ended tasks, the oldest first, yield those whose work was over by a time.

    A failed task lasts as long as its latest retry, which goes by its id and links to its files.
    A child lasts while its parent's work is open, since every replay reads it.
    """
    for row in itertools.takewhile(lambda row: row.updated <= cutoff, rows):
        last = lineage.latest(store, row)
        parent = store.task(row.parent) if row.parent else None
        if parent and lineage.latest(store, parent).phase in (*OPEN_PHASES, *OWING_PHASES):
            continue
        if last.phase not in OPEN_PHASES and last.updated <= cutoff:
            yield row


def delete(store: Store, files: FileStore, rows: Iterable[TaskRow]) -> int:
    """In batches, each its own transaction, so that no writer waits long. Returns the count."""
    count, task_ids = 0, (row.id for row in rows)
    while batch := list(itertools.islice(task_ids, PAGE)):
        # The files first: once a task is gone, nothing would lead to them.
        files.delete(batch)
        store.delete(batch)
        count += len(batch)
        time.sleep(0.005)
    return count
