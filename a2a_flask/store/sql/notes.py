"""The tasks' notes, and the timers that wait for a note or a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from peewee import SQL, Select, fn

from ..base import BULKY, PAGE, SMALL_WAKE_BYTES, WAKE
from ..records import BELL, NEVER, Change, TaskRow, Timer, digest
from .connection import Connection
from .database import Database
from .events import in_pieces
from .models import IS_OPEN, Notes, Tasks, Timers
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
        large = _select_wakes().where(fn.LENGTH(Notes.body) > SMALL_WAKE_BYTES)
        query = query.where(Notes.name < BULKY, Notes.name.not_in(large))
    return query.order_by(Notes.name, Notes.piece)


def _select_wakes() -> Any:
    is_wake = Notes.name.between(f"{WAKE}-", f"{WAKE}-{BULKY}")
    return Notes.select(Notes.name).where(Notes.task_id == slot("id"), is_wake)


def wake_sizes(database: Database, task_id: str) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for name, size in database.rows_of_task(_select_wake_sizes, {"id": task_id}):
        sizes[name] += size
    return dict(sizes)


def _select_wake_sizes() -> Any:
    return _select_wakes().select_extend(fn.LENGTH(Notes.body))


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


def settle(connection: Connection, notes: list[tuple[str, str, bytes]]) -> list[bool]:
    """Set each task's note of a name, unless it has one."""
    # A lock waits out a commit that is parking its task, and has not seen the note.
    bells = _Bells(connection, {task_id for task_id, _, _ in notes})
    there = [connection.run(_select_note, {"id": task, "name": name}) for task, name, _ in notes]
    new: dict[tuple[str, str], bytes] = {}
    settled = []
    for (task_id, name, body), found in zip(notes, there, strict=True):
        is_new = not (connection.found(found) or (task_id, name) in new)
        settled.append(is_new and bells.is_open(task_id))
        if settled[-1]:
            new[task_id, name] = body
            connection.run(_ring_timer, {"id": task_id, "name": name})
    rows = (row for (task_id, name), body in new.items() for row in _note_rows(task_id, name, body))
    connection.insert_all(_insert_note, rows)
    bells.ring(Counter(task_id for task_id, _ in new))
    return settled


def ring_parents(connection: Connection, changes: list[Change]) -> None:
    rings: Counter[str] = Counter()
    for change in changes:
        rings[change.row.parent] += change.rings
    _Bells(connection, rings).ring(rings)


class _Bells:
    """Locks some tasks, and reads their bells and what their timers await, in one round trip."""

    def __init__(self, connection: Connection, task_ids: Iterable[str]) -> None:
        self._connection = connection
        reads = (_lock_open_task, _select_note, _select_awaits)
        self._read = {
            task_id: [connection.run(read, {"id": task_id, "name": BELL}) for read in reads]
            for task_id in sorted(task_ids)
        }

    def is_open(self, task_id: str) -> bool:
        return bool(self._connection.count(self._read[task_id][0]))

    def ring(self, rings: Counter[str]) -> None:
        connection, rows = self._connection, []
        for task_id in filter(self.is_open, rings):
            rung, awaited = map(connection.found, self._read[task_id][1:])
            bell = _bell_in(rung) + rings[task_id]
            connection.run(_delete_note, {"id": task_id, "name": BELL})
            rows += _note_rows(task_id, BELL, b"%d" % bell)
            for (awaits,) in awaited:
                if bell >= _rings_awaited(awaits):
                    connection.run(_ring_timer, {"id": task_id, "name": awaits})
        connection.insert_all(_insert_note, rows)


def _bell_in(rows: Sequence[Any]) -> int:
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


def set_timers(connection: Connection, timers: list[tuple[TaskRow, Timer]]) -> None:
    """One whose note is there already, or whose bell has rung enough, is due at once."""
    names = [BELL if _rings_awaited(timer.awaits) < NEVER else timer.awaits for _, timer in timers]
    reads = [
        connection.run(_select_note, {"id": row.id, "name": name})
        for (row, _), name in zip(timers, names, strict=True)
    ]
    rows = []
    for (row, timer), read in zip(timers, reads, strict=True):
        found, rings = connection.found(read), _rings_awaited(timer.awaits)
        is_due = _bell_in(found) >= rings if rings < NEVER else bool(found)
        rows.append((row.id, digest(row.scope.agent), 0 if is_due else timer.due, timer.awaits))
    connection.insert_all(_insert_timer, rows)


def _insert_timer() -> Any:
    return insert_row(Timers)


def clock(database: Database) -> int:
    return int(database.rows(_select_clock, {}, database.dialect.now)[0][0])


def _select_clock(now: str) -> Any:
    return Select(columns=[SQL(now)])
