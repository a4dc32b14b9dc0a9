"""The store in SQL. It hands each operation to the module of its table.

The receipts, and the attachments that span several tables, are read here.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Final

from ..address import Address
from ..base import Feed, Store, StoreError
from ..records import (
    Attachments,
    Change,
    Entry,
    Head,
    Label,
    Phase,
    Position,
    Quota,
    Receipt,
    Scope,
    Search,
    TaskRow,
    Timer,
    Webhook,
)
from . import commit, events, notes, tasks
from .connection import Connection
from .counters import SqlCounters
from .database import Database
from .dialects import MissedError
from .feed import Pruner, SqlFeed
from .groups import Groups
from .leases import SqlLeases
from .models import Receipts, Timers, Webhooks
from .slots import any_of, columns_of, in_values, slot
from .webhooks import WEBHOOK_COLUMNS, SqlWebhooks

_RECEIPT_COLUMNS: Final = ("id", *Receipt._fields[1:])


class SqlStore(Store):
    """Keeps tasks in SQLite, MySQL, MariaDB or PostgreSQL."""

    def __init__(self, address: Address, lease: float, *, migrate: bool) -> None:
        self._database = database = Database(address, lease, migrate=migrate)
        self._tally = tasks.TallyShard(database.dialect)
        self._pruner = Pruner(database)
        self._wakes = Groups(self._settle_all, 1, repeatable=False)
        self.webhooks = SqlWebhooks(database)
        self.leases = SqlLeases(database)
        self.counters = SqlCounters(database)

    def migrate(self) -> int:
        return self._database.migrate()

    def close(self) -> None:
        self._database.close()

    def commit(self, changes: Sequence[Change]) -> list[int | None]:
        try:
            if self._database.dialect.is_remote and all(change.is_likely for change in changes):
                with suppress(MissedError):
                    return self._commit(changes, presume=True)
            return self._commit(changes, presume=False)
        except StoreError:
            self._tally.move()
            raise

    def _commit(self, changes: Sequence[Change], *, presume: bool) -> list[int | None]:
        tries = 0

        def work(connection: Connection) -> list[int | None]:
            nonlocal tries
            tries += 1
            return commit.Commit(connection, self._tally, presume=presume).apply(changes)

        try:
            return self._database.transact(work, repeatable=False)
        except MissedError:
            if tries > 1:  # what it has missed may be its own first try
                raise StoreError("The connection broke during a commit.") from None
            raise

    def delete(self, task_ids: Collection[str]) -> None:
        if task_ids:
            keys = self._database.transact(lambda c: commit.delete(c, task_ids, self._tally))
            # Apart, so that no new task waits for a long deletion.
            self._database.transact(lambda c: self._tally.drop_spent(c, keys))

    def task(self, task_id: str, scope: Scope | None = None) -> TaskRow | None:
        return tasks.find(self._database, task_id, scope)

    def heads(self, task_ids: Sequence[str]) -> dict[str, Head]:
        return tasks.heads(self._database, task_ids)

    def entries(self, task_id: str, after: int, *, artifacts: bool = True) -> list[Entry]:
        return events.entries(self._database, task_id, after, artifacts=artifacts)

    def notes(
        self, task_id: str, names: Sequence[str] | None = None, *, bulky: bool = True
    ) -> dict[str, bytes]:
        return notes.read(self._database, task_id, names, bulky)

    def wake_sizes(self, task_id: str) -> dict[str, int]:
        return notes.wake_sizes(self._database, task_id)

    def settle(self, row: TaskRow, name: str, body: bytes) -> bool:
        return self._wakes.ask((row.id, name, body))

    def _settle_all(self, named: list[tuple[str, str, bytes]]) -> list[bool]:
        return self._database.transact(lambda c: notes.settle(c, named), repeatable=False)

    def clock(self) -> int:
        return notes.clock(self._database)

    def due_timers(self, agent: str, limit: int, ahead: int = 0) -> dict[TaskRow, int]:
        return tasks.due_timers(self._database, agent, limit, ahead)

    def waiting(self, agent: str, first_lane: str, end: str, limit: int) -> list[TaskRow]:
        return tasks.waiting(self._database, agent, first_lane, end, limit)

    def count_waiting(self, agent: str, lanes: str) -> int:
        return tasks.count_waiting(self._database, agent, lanes)

    def quota_used(self, row: TaskRow, quota: Quota) -> int:
        return int(self._database.rows(*tasks.quota_query(row, quota))[0][0])

    def first_held(self, row: TaskRow) -> TaskRow | None:
        return tasks.first_held(self._database, row)

    def agents(self) -> list[str]:
        return self._database.read(tasks.agents)

    def search(self, search: Search, before: Position | None, limit: int) -> list[TaskRow]:
        return tasks.search(self._database, search, before, limit)

    def count(self, search: Search) -> int:
        return tasks.count(self._database, search)

    def labelled(
        self, agent: str, label: Label, past: Position | None, limit: int
    ) -> list[TaskRow]:
        return tasks.labelled(self._database, agent, label, past, limit)

    def in_phase(
        self,
        agent: str,
        phase: Phase,
        past: Position | None,
        limit: int,
        newest_first: bool = False,
    ) -> list[TaskRow]:
        return tasks.in_phase(self._database, agent, phase, past, limit, newest_first)

    def count_in_phase(self, agent: str, phase: Phase) -> int:
        return tasks.count_in_phase(self._database, agent, phase)

    def feed(self) -> Feed:
        return SqlFeed(self._database)

    def prune_feed(self) -> None:
        self._pruner.prune()

    def receipt(self, key: str) -> Receipt | None:
        rows = self._database.rows(_select_receipt, {"id": key})
        return Receipt(*rows[0]) if rows else None

    def attachments(self, task_ids: Sequence[str]) -> dict[str, Attachments]:
        return self._database.read(lambda c: _attachments(c, task_ids)) if task_ids else {}


def _select_receipt() -> Any:
    return Receipts.select(*columns_of(Receipts, _RECEIPT_COLUMNS)).where(Receipts.id == slot("id"))


def _attachments(connection: Connection, task_ids: Sequence[str]) -> dict[str, Attachments]:
    found = {task_id: Attachments() for task_id in task_ids}
    values, size = in_values(task_ids)

    def select(table: Any, columns: tuple[str, ...]) -> Sequence[Any]:
        return connection.rows(_select_belongings, values, table, columns, size)

    for receipt in sorted(map(Receipt._make, select(Receipts, _RECEIPT_COLUMNS))):
        found[receipt.task_id].receipts.append(receipt)
    for webhook in sorted(map(Webhook._make, select(Webhooks, WEBHOOK_COLUMNS))):
        found[webhook.task_id].webhooks.append(webhook)
    for task_id, *timer in select(Timers, ("task_id", *Timer._fields)):
        found[task_id].timer = Timer(*timer)
    return found


def _select_belongings(table: Any, columns: tuple[str, ...], size: int) -> Any:
    return table.select(*columns_of(table, columns)).where(any_of(table.task_id, size))
