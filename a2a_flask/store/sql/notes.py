"""The tasks' notes, and the timers that wait for a note or a time."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from peewee import SQL, Select

from ..base import BULKY, PAGE
from ..records import BELL, NEVER, Change, TaskRow, Timer, digest
from .database import Database
from .events import in_pieces
from .models import IS_OPEN, Notes, Tasks, Timers
from .pool import Connection
from .slots import any_of, in_values, insert_row, slot


def read(
    database: Database, task_id: str, names: Sequence[str] | None, bulky: bool
) -> dict[str, bytes]:
    if names is None:
        return _whole_notes(database.rows_of_task(_select_notes, {"id": task_id}, bulky))
    rows: list[Any] = []
    for start in range(0, len(names), PAGE):
        values, size = in_values(names[start : start + PAGE])
        rows += database.rows_of_task(_select_named_notes, {**values, "id": task_id}, size)
    return _whole_notes(rows)


def _select_notes(bulky: bool = True) -> Any:
    query = Notes.select(Notes.name, Notes.body).where(Notes.task_id == slot("id"))
    if not bulky:
        query = query.where(Notes.name < BULKY)
    return query.order_by(Notes.name, Notes.piece)


def _select_note() -> Any:
    return _select_notes().where(Notes.name == slot("name"))


def _select_named_notes(size: int) -> Any:
    return _select_notes().where(any_of(Notes.name, size))


def _whole_notes(rows: Sequence[Any]) -> dict[str, bytes]:
    pieces: dict[str, list[bytes]] = {}
    for name, body in rows:
        pieces.setdefault(name, []).append(body)
    return {name: b"".join(bodies) for name, bodies in pieces.items()}


def write(connection: Connection, changes: list[Change]) -> None:
    rows: list[tuple[object, ...]] = []
    for change in changes:
        for name, body in change.notes.items():
            if change.expect is not None:
                connection.run(_delete_note, {"id": change.row.id, "name": name})
            rows += _note_rows(change.row.id, name, body)
    connection.insert_all(_insert_note, rows)


def _note_rows(task_id: str, name: str, body: bytes) -> list[tuple[object, ...]]:
    return [(task_id, name, *piece) for piece in in_pieces(body)]


def _insert_note() -> Any:
    return insert_row(Notes)


def _delete_note() -> Any:
    return Notes.delete().where((Notes.task_id == slot("id")) & (Notes.name == slot("name")))


def settle(connection: Connection, task_id: str, name: str, body: bytes) -> bool:
    values = {"id": task_id, "name": name}
    # The lock waits out a commit that is parking the task, and has not seen this note.
    if not connection.run(_lock_open_task, values).rowcount:
        return False
    if connection.rows(_select_note, values):
        return False
    connection.insert_all(_insert_note, _note_rows(task_id, name, body))
    connection.run(_ring_timer, values)
    _ring(connection, task_id, 1)
    return True


def ring_parents(connection: Connection, changes: list[Change]) -> None:
    rings: Counter[str] = Counter()
    for change in changes:
        rings[change.row.parent] += change.rings
    for parent, count in rings.items():
        if connection.run(_lock_open_task, {"id": parent}).rowcount:
            _ring(connection, parent, count)


def _ring(connection: Connection, task_id: str, count: int) -> None:
    """The task's row must be locked."""
    bell, values = _bell(connection, task_id) + count, {"id": task_id, "name": BELL}
    connection.run(_delete_note, values)
    connection.insert_all(_insert_note, _note_rows(task_id, BELL, b"%d" % bell))
    for (awaits,) in connection.rows(_select_awaits, values):
        if bell >= _rings_awaited(awaits):
            connection.run(_ring_timer, {"id": task_id, "name": awaits})


def _bell(connection: Connection, task_id: str) -> int:
    rows = connection.rows(_select_note, {"id": task_id, "name": BELL})
    return int(_whole_notes(rows).get(BELL, 0))


def _rings_awaited(awaits: str) -> int:
    return int(awaits.partition(f"{BELL}>")[2] or NEVER)


def _select_awaits() -> Any:
    return Timers.select(Timers.awaits).where(Timers.task_id == slot("id"))


def _lock_open_task() -> Any:
    return Tasks.update({Tasks.seq: Tasks.seq}).where(Tasks.id == slot("id"), IS_OPEN)


def _ring_timer() -> Any:
    awaiting = (Timers.task_id == slot("id")) & (Timers.awaits == slot("name"))
    return Timers.update({Timers.due: 0}).where(awaiting)


def set_timer(connection: Connection, row: TaskRow, timer: Timer) -> None:
    if (rings := _rings_awaited(timer.awaits)) < NEVER:
        is_due = _bell(connection, row.id) >= rings
    else:
        is_due = bool(connection.rows(_select_note, {"id": row.id, "name": timer.awaits}))
    values = (row.id, digest(row.scope.agent), 0 if is_due else timer.due, timer.awaits)
    connection.insert_all(_insert_timer, [values])


def _insert_timer() -> Any:
    return insert_row(Timers)


def clock(database: Database) -> int:
    return int(database.rows(_select_clock, {}, database.dialect.now)[0][0])


def _select_clock(now: str) -> Any:
    return Select(columns=[SQL(now)])
