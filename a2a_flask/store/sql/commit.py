"""The transactions that write tasks: a group of changes, or a deletion."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Final

from ..records import Change, Quota, Receipt, digest
from . import events, feed, notes, tasks, webhooks
from .connection import Connection
from .dialects import Statement
from .models import BELONGINGS, Events, Notes, Receipts, Tasks, Timers
from .slots import any_of, assign, in_values, insert_row, slot
from .tasks import TallyShard

_MUTABLE: Final = (
    *("state", "phase", "updated", "fence", "owner", "turn", "attempt", "due"),
    *("lane", "weight"),
)


class Commit:
    """Applies a group of changes, in stages that each look at the database at most once.

    :param presume: Take every condition to hold, so as not to wait and see. The transaction ends
        in ``MissedError`` if one does not.
    """

    def __init__(self, connection: Connection, tally: TallyShard, *, presume: bool) -> None:
        self._connection = connection
        self._tally = tally
        self._write = connection.insist if presume else connection.run

    def apply(self, changes: Sequence[Change]) -> list[int | None]:
        """Tallies, receipts and rows are each locked in order, so that no two groups deadlock."""
        connection = self._connection
        limited = {key for change in changes if change.limits for key in change.counted_under}
        self._tally.lock(connection, limited)
        keyed = sorted((c.receipt, c.row.id) for c in changes if c.receipt)
        receipts = {task_id: self._write(_insert_receipt, _values(each)) for each, task_id in keyed}
        allowed = [
            change
            for change in self._within_limits(changes)
            if not change.receipt or connection.count(receipts[change.row.id])
        ]
        heads = self._write_rows(allowed)
        for receipt, task_id in keyed:
            if task_id not in heads and connection.count(receipts[task_id]):
                connection.run(_delete_receipt, _values(receipt))
        self._write_belongings([(c, heads[c.row.id]) for c in allowed if c.row.id in heads])
        return [heads.get(change.row.id) for change in changes]

    def _within_limits(self, changes: Sequence[Change]) -> list[Change]:
        connection = self._connection
        hooked = {c.row.id: c.webhook for c in changes if c.webhook and c.expect is not None}
        if hooked:
            for task_id in _rows_of(changes):
                tasks.lock(connection, [task_id])
        others = {task: webhooks.count_others(connection, hook) for task, hook in hooked.items()}
        asked = {(q, q.key_of(c.row)): c.row for c in changes for q, _ in c.limits}
        queries = {at: connection.run(*tasks.quota_query(row, at[0])) for at, row in asked.items()}
        later = {
            c.row.id: connection.run(*tasks.later_query(c.row)) for c in changes if c.is_latest
        }
        used = {at: connection.found(query)[0][0] for at, query in queries.items()}
        allowed, last_ids = [], dict[str, str]()
        for change in changes:
            row = change.row
            if row.id in others and connection.found(others[row.id])[0][0] >= change.most_webhooks:
                continue
            if any(used[quota, quota.key_of(row)] >= most for quota, most in change.limits):
                continue
            if change.is_latest:
                context = row.listed_under[1]
                if connection.found(later[row.id]) or last_ids.get(context, "") > row.id:
                    continue
                last_ids[context] = row.id
            allowed.append(change)
            # It may yet be refused. Then one after it was refused for nothing, and is sent again.
            for quota in Quota if used else ():
                if row.phase in quota.value and (at := (quota, quota.key_of(row))) in used:
                    used[at] += change.expect is None or bool(change.limits)
        return allowed

    def _write_rows(self, changes: list[Change]) -> dict[str, int]:
        """Return where the log of each change that is applied will end."""
        connection, by_id = self._connection, {change.row.id: change for change in changes}
        parents = {change.row.parent for change in changes if change.rings}
        written, ends = {}, {}
        for task_id in _rows_of(changes):
            if change := by_id.get(task_id):
                written[task_id] = self._write_row(change)
                if change.expect is not None and change.after is None:
                    ends[task_id] = tasks.read_head(connection, task_id)
            if task_id in parents:
                tasks.lock(connection, [task_id])
        return {
            task_id: connection.found(ends[task_id])[0][1]
            if task_id in ends
            else (change.after or 0) + len(change.entries)
            for task_id, change in by_id.items()
            if connection.count(written[task_id])
        }

    def _write_row(self, change: Change) -> Statement:
        row, added = change.row, len(change.entries)
        head = (change.after or 0) + added
        values: dict[str, Any]
        if change.keeps_row:
            values = {"id": row.id, "expect": change.expect, "after": change.after, "head": head}
            return self._write(_update_seq, values)
        values = row._asdict() | {
            "state": int(row.state),
            "phase": int(row.phase),
            "lane": row.lane,
        }
        if change.expect is not None:
            values.update(expect=change.expect, after=change.after, added=added)
            return self._write(_update_task, values, change.after is not None)
        values["scope_key"], values["context_key"] = row.listed_under
        values.update(seq=head, agent_key=digest(row.scope.agent))
        for name in ("agent", "tenant", "caller"):
            values[name] = getattr(row.scope, name).encode(errors="surrogatepass")
        values["context_id"] = row.context_id.encode(errors="surrogatepass")
        return self._write(_insert_task, values)

    def _write_belongings(self, applied: list[tuple[Change, int]]) -> None:
        connection, changes = self._connection, [change for change, _ in applied]
        for change in changes:
            if not change.keeps_row:
                _apply_to_belongings(connection, change)
        if noted := [change for change in changes if change.notes]:
            notes.write(connection, noted)
        # After the notes, one of which a timer may await.
        if timers := [(change.row, change.timer) for change in changes if change.timer]:
            notes.set_timers(connection, timers)
        if ringing := [change for change in changes if change.rings]:
            notes.ring_parents(connection, ringing)
        events.append(connection, applied)
        created = (change.row for change in changes if change.expect is None)
        self._tally.add(connection, Counter(row.listed_under[0] for row in created))
        grown = {
            change.row.id: (head, change.row.fence)
            for change, head in applied
            if change.expect is not None and change.entries and not change.compacts
        }
        if grown:
            webhooks.wake(connection, grown)
            feed.publish(connection, grown)


def _rows_of(changes: Sequence[Change]) -> list[str]:
    """Return the ids of the tasks that they write, or whose bells they ring, in locking order."""
    return sorted({c.row.id for c in changes} | {c.row.parent for c in changes if c.rings})


def _values(receipt: Receipt) -> dict[str, object]:
    return {**receipt._asdict(), "id": receipt.key}


def _insert_receipt() -> Any:
    return insert_row(Receipts).on_conflict_ignore()


def _delete_receipt() -> Any:
    return Receipts.delete().where(Receipts.id == slot("id"))


def _update_seq() -> Any:
    held = (Tasks.id == slot("id")) & (Tasks.fence == slot("expect"))
    return Tasks.update({Tasks.seq: slot("head")}).where(held & (Tasks.seq == slot("after")))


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


def delete(connection: Connection, task_ids: Collection[str], tally: TallyShard) -> set[str]:
    """Return the keys that the tasks were counted under."""
    values, size = in_values(task_ids)
    # Locked first, or two processes that delete one task would both count it.
    tasks.lock(connection, task_ids)
    removed: Counter[str] = Counter()
    removed.subtract(key for (key,) in connection.rows(_select_scope_keys, values, size))
    connection.run(_delete_tasks, values, size)
    for table in BELONGINGS:
        connection.run(_delete_belongings, values, table, size)
    tally.add(connection, removed)
    return set(removed)


def _select_scope_keys(size: int) -> Any:
    return Tasks.select(Tasks.scope_key).where(any_of(Tasks.id, size))


def _delete_tasks(size: int) -> Any:
    return Tasks.delete().where(any_of(Tasks.id, size))


def _delete_belongings(table: Any, size: int) -> Any:
    return table.delete().where(any_of(table.task_id, size))
