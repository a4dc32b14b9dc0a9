"""Copying every task of one store into another, of any kind.

A task is written by ordinary changes, under the fence ``UNFINISHED`` until the last of them. So
the target itself tells how far a copy came, and one that was cut short can be run again.
"""

import hashlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final

from .base import PAGE, PAGE_BYTES, Store, StoreRefusedError
from .leases import new_worker_id
from .records import Attachments, Change, Entry, Phase, TaskRow

UNFINISHED: Final = "being-copied"
#: What is counted in both stores at the end.
KINDS: Final = ("task", "event", "note", "timer", "webhook", "idempotency key")

#: Is told the stage, how many tasks it has done, and how many it has in all.
Progress = Callable[[str, int, int], None]


class CopyError(Exception):
    """The copy cannot be made, or is not true to its source."""


class Copy:
    """Makes the target hold what the source holds. Agents that only the target has are left."""

    def __init__(self, source: Store, target: Store, progress: Progress) -> None:
        self._source = source
        self._target = target
        self._progress = progress

    def run(self, *, overwrite: bool = False) -> Counter[str]:
        """Copy and check, and return the count of each of ``KINDS``.

        :param overwrite: Drop the target's tasks that are not as in the source, and do not refuse.
        """
        self._require_both_idle()
        self._require_two_stores()
        agents = self._source.agents()
        self._clear_the_way(agents, overwrite)
        self._copy_missing(agents)
        return self._check()

    def _require_both_idle(self) -> None:
        require_idle(self._source, "source")
        require_idle(self._target, "target")

    def _require_two_stores(self) -> None:
        """Two URLs may name one database, so this leaves a mark in one and looks in the other."""
        # As a lease that has run out, it holds up nobody if this process dies here.
        self._target.leases.renew(mark := new_worker_id(0), -1)
        same = mark in self._source.leases.seconds_left()
        self._target.leases.resign(mark)
        if same:
            raise CopyError("The target is the source itself.")

    def _clear_the_way(self, agents: list[str], overwrite: bool) -> None:
        """Leave only true copies in the target, so that nothing of its own is lost unasked."""
        source, target = self._source, self._target
        for rows in self._batches("Comparing what the target has", target, agents):
            whole = [row for row in rows if row.fence != UNFINISHED]
            alike = [row for row in whole if source.task(row.id) == row]
            pairs = zip(_describe(source, alike), _describe(target, alike), strict=True)
            true = {
                row.id for row, (ours, theirs) in zip(alike, pairs, strict=True) if ours == theirs
            }
            if not overwrite and (own := [row.id for row in whole if row.id not in true]):
                raise CopyError(
                    f"The target has task {own[0]}, which the source lacks or has in another form. "
                    "Copy to an empty database, or give --overwrite to drop every such task there."
                )
            target.delete([row.id for row in rows if row.id not in true])

    def _copy_missing(self, agents: list[str]) -> None:
        for rows in self._batches("Copying", self._source, agents):
            present = self._target.heads([row.id for row in rows])
            missing = [row for row in rows if row.id not in present]
            attached = self._source.attachments([row.id for row in missing])
            self._write(
                change
                for row in missing
                for change in _changes(self._source, row, attached[row.id])
            )

    def _write(self, changes: Iterable[Change]) -> None:
        """Commit in order, with as many tasks to a transaction as a page's bytes allow."""
        queues: dict[str, list[Change]] = {}
        size = 0
        for change in changes:
            queues.setdefault(change.row.id, []).append(change)
            size += sum(len(entry.body) for entry in change.entries)
            size += sum(map(len, change.notes.values()))
            if size >= PAGE_BYTES:
                self._flush(queues)
                size = 0
        self._flush(queues)

    def _flush(self, queues: dict[str, list[Change]]) -> None:
        for one_of_each in itertools.zip_longest(*queues.values()):
            self._commit(list(filter(None, one_of_each)))
        queues.clear()

    def _commit(self, group: list[Change]) -> None:
        try:
            heads = self._target.commit(group)
        except StoreRefusedError as error:
            if len(group) == 1:
                raise CopyError(f"The target cannot hold task {group[0].row.id}. {error}") from None
            for change in group:  # to find out whose fault it was
                self._commit([change])
            return
        if None in heads:
            raise CopyError(
                f"Task {group[heads.index(None)].row.id} was changed while it was copied. "
                "Stop whatever else writes to either store, and copy again."
            )

    def _check(self) -> Counter[str]:
        agents = self._source.agents()
        found = self._count("Checking the target", self._target, agents)
        expected = self._count("Checking the source", self._source, agents)
        self._require_both_idle()
        if found != expected:
            differences = ", ".join(
                f"{kind}s: {expected[kind]:,} in the source and {found[kind]:,} in the target"
                for kind in KINDS
                if found[kind] != expected[kind]
            )
            raise CopyError(
                f"The stores differ ({differences or 'in content, though not in any count'}). "
                "Stop whatever else writes to either, and copy again with --overwrite."
            )
        return Counter({kind: found[kind] for kind in KINDS})

    def _count(self, stage: str, store: Store, agents: list[str]) -> Counter[str]:
        total: Counter[str] = Counter()
        for rows in self._batches(stage, store, agents):
            for counts in _describe(store, rows):
                total.update(counts)
        return total

    def _batches(self, stage: str, store: Store, agents: list[str]) -> Iterator[list[TaskRow]]:
        def every_row() -> Iterator[TaskRow]:
            for agent, phase in itertools.product(agents, Phase):
                yield from store.each_in_phase(agent, phase)

        done, total, rows = 0, sum(1 for _ in every_row()), every_row()
        while batch := list(itertools.islice(rows, PAGE)):
            self._require_both_idle()
            yield batch
            done += len(batch)
            self._progress(stage, done, total)


def require_idle(store: Store, role: str) -> None:
    """Raise if any process serves from the store."""
    if left := [seconds for seconds in store.leases.seconds_left().values() if seconds > 0]:
        raise CopyError(
            f"Workers are alive on the {role} ({len(left)}). Stop every gunicorn, Celery and gRPC "
            f"process that uses it. One that was killed counts for {math.ceil(max(left))} s more."
        )


def _changes(source: Store, row: TaskRow, attached: Attachments) -> Iterator[Change]:
    """The changes that make a task anew. Webhooks follow the log, whose growth would wake them."""
    unfinished, expect = row._replace(fence=UNFINISHED), None
    for page in _pages(source, row):
        yield Change(unfinished, expect, page[0].seq - 1, page)
        expect = UNFINISHED
    pairs = list(itertools.zip_longest(attached.receipts, attached.webhooks)) or [(None, None)]
    # Version 1.0 let a task have more webhooks than the limit.
    most = len(attached.webhooks)
    *earlier, last = (
        Change(unfinished, UNFINISHED, row.seq, receipt=receipt, webhook=hook, most_webhooks=most)
        for receipt, hook in pairs
    )
    yield from earlier
    last.row, last.notes, last.timer = row, source.notes(row.id), attached.timer
    yield last


def _pages(store: Store, row: TaskRow) -> Iterator[list[Entry]]:
    cursor = 0
    while cursor < row.seq and (page := store.entries(row.id, cursor)):
        cursor = page[-1].seq
        yield page


def _describe(store: Store, rows: Sequence[TaskRow]) -> Iterator[dict[str, int]]:
    """For each task, its count of each of ``KINDS`` and a checksum. Both can be added up."""
    attachments = store.attachments([row.id for row in rows])
    for row in rows:
        attached, notes, events = attachments[row.id], store.notes(row.id), 0
        hashed = hashlib.blake2b(repr((row, attached)).encode(), digest_size=16)
        for name, body in sorted(notes.items()):
            hashed.update(json.dumps([name, len(body)]).encode())
            hashed.update(body)
        for entry in store.log(row):
            events += 1
            hashed.update(b"[%d %d %d]" % (entry.seq, entry.state, len(entry.body)))
            hashed.update(entry.body)
        timers = int(attached.timer is not None)
        counts = (1, events, len(notes), timers, len(attached.webhooks), len(attached.receipts))
        yield {**dict(zip(KINDS, counts, strict=True)), "checksum": int.from_bytes(hashed.digest())}
