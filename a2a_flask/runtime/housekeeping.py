"""Compacting the logs of ended tasks, and deleting old tasks."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from ..protocol.errors import TaskNotFoundError
from ..store.base import PAGE, Store
from ..store.records import Change, Phase, TaskRow
from . import log
from .origins import origins_note, read_with_origins
from .writer import Write

if TYPE_CHECKING:
    from .runtime import Runtime

DAY: Final = 86_400
_BATCH_BYTES: Final = 1024 * 1024


def tidy(runtime: "Runtime") -> None:
    store, settings = runtime.store, runtime.settings
    for agent in list(runtime.agents):
        delete(store, older_than(store, agent, Phase.ANSWERED, DAY))
        if settings.retention_days is not None:
            for phase in (Phase.COMPACTED, Phase.ENDED):
                delete(store, older_than(store, agent, phase, settings.retention_days * DAY))
    # After all deletions: a full store refuses to compact.
    for agent in list(runtime.agents):
        _compact(runtime, older_than(store, agent, Phase.ENDED, settings.resume_seconds))


def older_than(store: Store, agent: str, phase: Phase, seconds: float) -> Iterator[TaskRow]:
    cutoff = log.now() - seconds * 1000
    return itertools.takewhile(lambda row: row.updated <= cutoff, store.each_in_phase(agent, phase))


def delete(store: Store, rows: Iterable[TaskRow]) -> int:
    """In batches, each its own transaction, so that no writer waits long. Returns the count."""
    count, task_ids = 0, (row.id for row in rows)
    while batch := list(itertools.islice(task_ids, PAGE)):
        store.delete(batch)
        count += len(batch)
        time.sleep(0.005)
    return count


def _compact(runtime: "Runtime", rows: Iterable[TaskRow]) -> None:
    batch: list[Write] = []
    for row in rows:
        if runtime.draining:
            break
        with suppress(TaskNotFoundError):
            task, origins = read_with_origins(runtime.store, row)
            snapshot = log.entry_for(task, row.seq + 1)
            after = row._replace(phase=Phase.COMPACTED, seq=snapshot.seq, fence=log.new_fence())
            notes = log.outline_note(task, snapshot) | origins_note(row, origins)
            batch.append(Write(Change(after, row.fence, row.seq, [snapshot], notes, compacts=True)))
        # Reading SQLite never blocks, so requests get their turn only if this yields.
        time.sleep(0)
        if len(batch) >= 50 or sum(write.size for write in batch) >= _BATCH_BYTES:
            _commit(runtime, batch)
    _commit(runtime, batch)


def _commit(runtime: "Runtime", batch: list[Write]) -> None:
    for write in list(map(runtime.writer.enqueue, batch)):
        write.result()
    batch.clear()
