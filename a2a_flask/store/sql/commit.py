"""The transactions that write tasks: a group of changes, or a deletion."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Final

from ..records import Change, digest
from . import events, feed, notes, tasks, webhooks
from .models import BELONGINGS, Events, Notes, Receipts, Tasks, Timers
from .pool import Connection
from .slots import any_of, assign, in_values, insert_row, slot
from .tasks import TallyShard

_MUTABLE: Final = (
    *("state", "phase", "updated", "fence", "owner", "turn", "attempt", "due"),
    *("lane", "weight"),
)


def apply(connection: Connection, changes: Sequence[Change], tally: TallyShard) -> list[int | None]:
    heads: dict[str, int | None] = {}
    # One locking order for all processes, so that two groups cannot deadlock.
    if limited := {key for change in changes if change.limits for key in change.counted_under}:
        tally.lock(connection, limited)
    by_id = {change.row.id: change for change in changes}
    parents = {change.row.parent for change in changes if change.rings}
    for task_id in sorted(by_id.keys() | parents):
        if task_id in by_id:
            heads[task_id] = _apply_to_row(connection, by_id[task_id])
        if task_id in parents:
            tasks.lock(connection, [task_id])
    applied = [(change, head) for change in changes if (head := heads[change.row.id]) is not None]
    for change, _ in applied:
        if not change.keeps_row:
            _apply_to_belongings(connection, change)
    if noted := [change for change, _ in applied if change.notes]:
        notes.write(connection, noted)
    for change, _ in applied:
        if change.timer:  # after the notes, one of which it may await
            notes.set_timer(connection, change.row, change.timer)
    if parents:
        notes.ring_parents(connection, [change for change, _ in applied if change.rings])
    if any(change.entries for change, _ in applied):
        events.append(connection, applied)
    created = (change.row for change, _ in applied if change.expect is None)
    tally.add(connection, Counter(row.listed_under[0] for row in created))
    grown = {
        change.row.id: (head, change.row.fence)
        for change, head in applied
        if change.expect is not None and change.entries and not change.compacts
    }
    if grown:
        webhooks.wake(connection, grown)
        feed.publish(connection, grown)
    return [heads[change.row.id] for change in changes]


def _apply_to_row(connection: Connection, change: Change) -> int | None:
    if change.keeps_row:
        return _extend_log(connection, change)
    for quota, most in change.limits:
        if tasks.quota_used(connection, change.row, quota) >= most:
            return None
    if change.receipt is None:
        return _write_row(connection, change)
    receipt = {**change.receipt._asdict(), "id": change.receipt.key}
    if not connection.run(_insert_receipt, receipt).rowcount:
        return None
    head = _write_row(connection, change)
    if head is None:
        connection.run(_delete_receipt, receipt)
    return head


def _insert_receipt() -> Any:
    return insert_row(Receipts).on_conflict_ignore()


def _delete_receipt() -> Any:
    return Receipts.delete().where(Receipts.id == slot("id"))


def _extend_log(connection: Connection, change: Change) -> int | None:
    head = (change.after or 0) + len(change.entries)
    values = {"id": change.row.id, "expect": change.expect, "after": change.after, "head": head}
    return head if connection.run(_update_seq, values).rowcount else None


def _update_seq() -> Any:
    held = (Tasks.id == slot("id")) & (Tasks.fence == slot("expect"))
    return Tasks.update({Tasks.seq: slot("head")}).where(held & (Tasks.seq == slot("after")))


def _write_row(connection: Connection, change: Change) -> int | None:
    row, added = change.row, len(change.entries)
    values: dict[str, Any] = row._asdict()
    values.update(state=int(row.state), phase=int(row.phase), lane=row.lane)
    if change.expect is None:
        scope = row.scope
        values["scope_key"], values["context_key"] = row.listed_under
        head = (change.after or 0) + added
        values.update(seq=head, agent_key=digest(scope.agent))
        for name in ("agent", "tenant", "caller"):
            values[name] = getattr(scope, name).encode(errors="surrogatepass")
        values["context_id"] = row.context_id.encode(errors="surrogatepass")
        return head if connection.run(_insert_task, values).rowcount else None
    if change.webhook:
        tasks.lock(connection, [row.id])
        if not webhooks.has_room_for(connection, change.webhook, change.most_webhooks):
            return None
    values.update(expect=change.expect, after=change.after, added=added)
    if not connection.run(_update_task, values, change.after is not None).rowcount:
        return None
    if change.after is not None:
        return change.after + added
    return tasks.last_seq(connection, row.id)


def _insert_task() -> Any:
    return insert_row(Tasks).on_conflict_ignore()


def _update_task(exact: bool) -> Any:
    condition = (Tasks.id == slot("id")) & (Tasks.fence == slot("expect"))
    if exact:
        condition &= Tasks.seq == slot("after")
    grown = {Tasks.seq: Tasks.seq + slot("added")}
    return Tasks.update({**assign(Tasks, _MUTABLE), **grown}).where(condition)


def _apply_to_belongings(connection: Connection, change: Change) -> None:
    task_id = change.row.id
    if change.compacts:
        values, size = in_values([task_id])
        for table in (Events, Notes):
            connection.run(_delete_belongings, values, table, size)
    if change.drops_timer:
        values, size = in_values([task_id])
        connection.run(_delete_belongings, values, Timers, size)
    for webhook in change.webhooks:
        webhooks.save(connection, webhook)


def delete(connection: Connection, task_ids: Collection[str], tally: TallyShard) -> None:
    values, size = in_values(task_ids)
    # Locked first, or two processes that delete one task would both count it.
    tasks.lock(connection, task_ids)
    removed: Counter[str] = Counter()
    removed.subtract(key for (key,) in connection.rows(_select_scope_keys, values, size))
    connection.run(_delete_tasks, values, size)
    for table in BELONGINGS:
        connection.run(_delete_belongings, values, table, size)
    tally.add(connection, removed)


def _select_scope_keys(size: int) -> Any:
    return Tasks.select(Tasks.scope_key).where(any_of(Tasks.id, size))


def _delete_tasks(size: int) -> Any:
    return Tasks.delete().where(any_of(Tasks.id, size))


def _delete_belongings(table: Any, size: int) -> Any:
    return table.delete().where(any_of(table.task_id, size))
