"""Compacting the logs of ended tasks, and deleting old tasks."""

import itertools
import json
import logging
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Final

from ..hosting.concurrency import in_background
from ..log import lineage, notes, notices
from ..log.log import Log
from ..log.snapshots import compaction
from ..log.writer import Write
from ..protocol.errors import TaskNotFoundError
from ..settings import Settings
from ..store.base import PAGE, Store, StoreError, StoreRefusedError, counter_name
from ..store.records import OPEN_PHASES, OWING_PHASES, Phase, TaskRow, now
from ..turn.file_store import FileStore, FileStoreError
from ..webhooks.configs import erase_spent_secrets
from .lease import Lease
from .tasks import Tasks

logger = logging.getLogger("a2a_flask")

DAY: Final = 86_400
_BATCH_BYTES: Final = 1024 * 1024
_POSTPONE_SECONDS: Final = 3600
_COMPACTOR: Final = "compactor"


class Housekeeper:
    """Keeps the store small, for all of the app's agents."""

    def __init__(
        self,
        log: Log,
        files: FileStore,
        settings: Settings,
        agents: Collection[str],
        tasks: Tasks,
        lease: Lease,
    ) -> None:
        self._log = log
        self._store = log.store
        self._files = files
        self._drain = log.drain
        self._settings = settings
        self._agents = agents
        self._tasks = tasks
        self._lease = lease
        self._deleting: Future[bool] | None = None
        #: Tasks whose snapshot the store did not take, and when to try each again.
        self._postponed: dict[str, float] = {}

    def tidy(self) -> None:
        """Do one round."""
        if (days := self._settings.retention_days) is not None:
            self._delete_old(now() - days * DAY * 1000)
        self._cancel_unanswered()
        began = time.monotonic()
        self._postponed = {task: until for task, until in self._postponed.items() if until > began}
        # After all deletions: a full store refuses to compact.
        for agent in self._agents:
            self._compact(agent)

    def _delete_old(self, cutoff: float) -> None:
        store = self._store

        def old() -> Iterator[TaskRow]:
            phases = (Phase.ANSWERED, Phase.COMPACTED, Phase.ENDED)
            for agent, phase in itertools.product(self._agents, phases):
                yield from over_by(store, store.each_in_phase(agent, phase), cutoff)

        def delete_all() -> bool:
            try:
                delete(store, self._files, old())
            except FileStoreError as error:
                logger.error("Old tasks with files stay until those can be deleted. %s", error)
                return False
            return True

        # Aside, since a silent file system may keep a call for any length of time.
        if self._deleting and not self._deleting.done():
            logger.warning("The last round is still deleting old tasks and their files.")
        else:
            self._deleting = in_background(delete_all, "retention")
            with suppress(TimeoutError):
                if self._deleting.result(self._lease.seconds / 6):
                    return
        for batch in _batches(row for row in old() if not _may_have_files(store, row)):
            store.delete(batch)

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

    def _is_compactor(self, agent: str) -> bool:
        """Of the living processes that have asked this for an agent, the first does the work."""
        counters, ours = self._store.counters, counter_name(_COMPACTOR, agent, self._lease.worker)
        self._lease.ensure()
        # In this order: whoever has asked had a lease before that.
        stored = counters.read()
        leases = self._store.leases.seconds_left() | {self._lease.worker: 1}
        asked = {
            name: at for name, at in stored.items() if json.loads(name)[:2] == [_COMPACTOR, agent]
        }
        changes = {name: 0 for name in asked if leases.get(json.loads(name)[2], 0) <= 0}
        if ours not in asked:
            changes[ours] = max(asked.values(), default=0) + 1
        if changes:
            counters.update({}, changes)
        return min((at, name) for name, at in (asked | changes).items() if at)[1] == ours

    def _compact(self, agent: str) -> None:
        batch: list[Write] = []
        rows = older_than(self._store, agent, Phase.ENDED, self._settings.resume_seconds)
        for count, row in enumerate(rows):
            # Again and again, since two that first ask at one moment do not see each other.
            if self._drain.begun or (count % PAGE == 0 and not self._is_compactor(agent)):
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
    """Delete tasks with their files. Returns the count."""
    count = 0
    for batch in _batches(rows):
        # The files first: once a task is gone, nothing would lead to them.
        files.delete(batch)
        store.delete(batch)
        count += len(batch)
    return count


def _batches(rows: Iterable[TaskRow]) -> Iterator[list[str]]:
    """Yield the ids for one transaction after another, so that no writer waits long."""
    task_ids = (row.id for row in rows)
    while batch := list(itertools.islice(task_ids, PAGE)):
        yield batch
        time.sleep(0.005)


def _may_have_files(store: Store, row: TaskRow) -> bool:
    # Reading SQLite never blocks, so requests get their turn only if this yields.
    time.sleep(0)
    # A row with no handler is of stored format 2, whose compaction kept no sign of files.
    return not row.handler or notes.tell_of_files(store.notes(row.id, bulky=False))
