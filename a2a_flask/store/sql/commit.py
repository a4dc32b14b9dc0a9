"""A group of changes as the statements of one transaction."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from ...protocol import jsontext
from ..base import PAGE, PAGE_BYTES
from ..records import MAX_WEBHOOKS, Change, Crowd, TaskRow, Timer, Webhook, digest, now
from . import statements as sql
from .models import Events, Notes, Timers
from .pool import Connection
from .tallies import TallyShard

#: Bodies are cut into rows of this size, which bounds both a page and a packet to MySQL.
PIECE_BYTES: Final = PAGE_BYTES // PAGE


def apply(connection: Connection, changes: Sequence[Change], tally: TallyShard) -> list[int | None]:
    heads: dict[str, int | None] = {}
    # One locking order for all processes, so that two groups cannot deadlock.
    if limited := {change.row.scope.key for change in changes if change.limits}:
        tally.lock(connection, limited)
    for change in sorted(changes, key=lambda change: change.row.id):
        heads[change.row.id] = _apply_to_row(connection, change)
    applied = [(change, head) for change in changes if (head := heads[change.row.id]) is not None]
    for change, _ in applied:
        if not change.keeps_row:
            _apply_to_belongings(connection, change)
    if noted := [change for change, _ in applied if change.notes]:
        _set_notes(connection, noted)
    for change, _ in applied:
        if change.timer:  # after the notes, one of which it may await
            _set_timer(connection, change.row, change.timer)
    if any(change.entries for change, _ in applied):
        connection.insert_all(sql.insert_event, _event_rows(applied))
    created = (change.row for change, _ in applied if change.expect is None)
    tally.add(connection, Counter(row.scope.key for row in created if row.is_listed))
    grown = {
        change.row.id: (head, change.row.fence)
        for change, head in applied
        if change.expect is not None and change.entries and not change.compacts
    }
    if grown:
        values, size = sql.in_values(grown)
        connection.run(sql.wake_webhooks, {**values, "now": now()}, size)
        connection.run(sql.insert_change, {"heads": jsontext.encode_checked(grown)})
    return [heads[change.row.id] for change in changes]


def _apply_to_row(connection: Connection, change: Change) -> int | None:
    if change.keeps_row:
        return _extend_log(connection, change)
    for crowd, most in change.limits:
        if count_crowd(connection, change.row, crowd) >= most:
            return None
    if change.receipt is None:
        return _write_row(connection, change)
    receipt = {**change.receipt._asdict(), "id": change.receipt.key}
    if not connection.run(sql.insert_receipt, receipt).rowcount:
        return None
    head = _write_row(connection, change)
    if head is None:
        connection.run(sql.delete_receipt, receipt)
    return head


def _extend_log(connection: Connection, change: Change) -> int | None:
    head = (change.after or 0) + len(change.entries)
    values = {"id": change.row.id, "expect": change.expect, "after": change.after, "head": head}
    return head if connection.run(sql.extend_log, values).rowcount else None


def _write_row(connection: Connection, change: Change) -> int | None:
    row, added = change.row, len(change.entries)
    values: dict[str, Any] = row._asdict()
    values.update(state=int(row.state), phase=int(row.phase))
    if change.expect is None:
        scope = row.scope
        values["scope_key"], values["context_key"] = row.listed_under
        head = (change.after or 0) + added
        values.update(seq=head, agent_key=digest(scope.agent))
        for name in ("agent", "tenant", "caller"):
            values[name] = getattr(scope, name).encode(errors="surrogatepass")
        values["context_id"] = row.context_id.encode(errors="surrogatepass")
        return head if connection.run(sql.insert_task, values).rowcount else None
    if change.webhook:
        connection.run(sql.lock_tasks, *sql.in_values([row.id]))
        if not has_room_for(connection, change.webhook, change.most_webhooks):
            return None
    values.update(expect=change.expect, after=change.after, added=added)
    if not connection.run(sql.update_task, values, change.after is not None).rowcount:
        return None
    if change.after is not None:
        return change.after + added
    return int(connection.rows(sql.select_heads, *sql.in_values([row.id]))[0][1])


def _apply_to_belongings(connection: Connection, change: Change) -> None:
    task_id = change.row.id
    if change.compacts:
        values, size = sql.in_values([task_id])
        for table in (Events, Notes):
            connection.run(sql.delete_belongings, values, table, size)
    if change.drops_timer:
        values, size = sql.in_values([task_id])
        connection.run(sql.delete_belongings, values, Timers, size)
    for webhook in change.webhooks:
        put_webhook(connection, webhook)


def _set_notes(connection: Connection, changes: list[Change]) -> None:
    rows: list[tuple[object, ...]] = []
    for change in changes:
        for name, body in change.notes.items():
            if change.expect is not None:
                connection.run(sql.delete_note, {"id": change.row.id, "name": name})
            rows += _note_rows(change.row.id, name, body)
    connection.insert_all(sql.insert_note, rows)


def _note_rows(task_id: str, name: str, body: bytes) -> list[tuple[object, ...]]:
    return [(task_id, name, *piece) for piece in _pieces(body)]


def _set_timer(connection: Connection, row: TaskRow, timer: Timer) -> None:
    settled = connection.rows(sql.select_note, {"id": row.id, "name": timer.awaits})
    values = (row.id, digest(row.scope.agent), 0 if settled else timer.due, timer.awaits)
    connection.insert_all(sql.insert_timer, [values])


def settle(connection: Connection, task_id: str, name: str, body: bytes) -> bool:
    values = {"id": task_id, "name": name}
    # The lock waits out a commit that is parking the task, and has not seen this note.
    if not connection.run(sql.lock_open_task, values).rowcount:
        return False
    if connection.rows(sql.select_note, values):
        return False
    connection.insert_all(sql.insert_note, _note_rows(task_id, name, body))
    connection.run(sql.ring_timer, values)
    return True


def crowd_values(row: TaskRow) -> dict[str, str]:
    return dict(zip(("scope_key", "context_key"), row.listed_under, strict=True))


def count_crowd(connection: Connection, row: TaskRow, crowd: Crowd) -> int:
    return int(connection.rows(sql.count_crowd, crowd_values(row), crowd)[0][0])


def webhook_values(webhook: Webhook) -> dict[str, Any]:
    return {**webhook._asdict(), "name": webhook.key}


def has_room_for(connection: Connection, webhook: Webhook, most: int = MAX_WEBHOOKS) -> bool:
    """Whether its task may have this webhook too. The task must be locked."""
    ((others,),) = connection.rows(sql.count_other_webhooks, webhook_values(webhook))
    return bool(others < most)


def put_webhook(connection: Connection, webhook: Webhook) -> None:
    values = webhook_values(webhook)
    if not connection.run(sql.replace_webhook, values).rowcount:
        connection.run(sql.insert_webhook, values)
    elif webhook.sending:
        connection.run(sql.rewind_webhook, values)


def _event_rows(applied: list[tuple[Change, int]]) -> Iterator[tuple[object, ...]]:
    for change, head in applied:
        task_id, entries = change.row.id, change.entries
        for seq, entry in enumerate(entries, head - len(entries) + 1):
            for piece, body in _pieces(entry.body):
                yield task_id, seq, piece, int(entry.state), body


def _pieces(body: bytes) -> Iterable[tuple[int, bytes]]:
    """Numbered upwards to 0, so that a reader knows the last piece when it sees it."""
    if len(body) <= PIECE_BYTES:
        return ((0, body),)
    starts = range(0, len(body), PIECE_BYTES)
    return enumerate((body[start : start + PIECE_BYTES] for start in starts), 1 - len(starts))
