"""The tasks' logs, whose entries are stored in pieces."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from ..base import PAGE, PAGE_BYTES
from ..records import Change, Entry
from .connection import Connection
from .database import Database
from .models import Events
from .slots import insert_row, slot
from .tasks import STATES

#: Bodies are cut into rows of this size, which bounds both a page and a packet to MySQL.
PIECE_BYTES: Final = PAGE_BYTES // PAGE


def entries(database: Database, task_id: str, after: int, *, artifacts: bool = True) -> list[Entry]:
    values = {"id": task_id, "after": after, "limit": PAGE}
    page, pieces = [], []
    rows = database.rows_of_task(_select_events, values, artifacts)
    for seq, piece, state, body in rows:
        pieces.append(body)
        if piece == 0:
            page.append(Entry(seq, STATES[state], b"".join(pieces)))
            pieces = []
    if page or not pieces:
        return page
    # One entry fills more than the page.
    seq, piece, state, _ = rows[-1]
    rest = database.rows(_select_pieces, {"id": task_id, "seq": seq, "piece": piece})
    if not rest:  # compacted or deleted between the two reads
        return entries(database, task_id, seq, artifacts=artifacts)
    return [Entry(seq, STATES[state], b"".join(pieces + [body for (body,) in rest]))]


def _select_events(artifacts: bool) -> Any:
    query = Events.select(Events.seq, Events.piece, Events.state, Events.body)
    query = query.where((Events.task_id == slot("id")) & (Events.seq > slot("after")))
    if not artifacts:
        query = query.where(Events.state != 0)
    return query.order_by(Events.seq, Events.piece).limit(slot("limit"))


def _select_pieces() -> Any:
    whole = (Events.task_id == slot("id")) & (Events.seq == slot("seq"))
    query = Events.select(Events.body).where(whole & (Events.piece > slot("piece")))
    return query.order_by(Events.piece)


def append(connection: Connection, applied: list[tuple[Change, int]]) -> None:
    """Store the entries of these changes, each given with the new end of its log."""
    connection.insert_all(_insert_event, _event_rows(applied))


def _insert_event() -> Any:
    return insert_row(Events)


def _event_rows(applied: list[tuple[Change, int]]) -> Iterator[tuple[object, ...]]:
    for change, head in applied:
        task_id, entries = change.row.id, change.entries
        for seq, entry in enumerate(entries, head - len(entries) + 1):
            for piece, body in in_pieces(entry.body):
                yield task_id, seq, piece, int(entry.state), body


def in_pieces(body: bytes) -> Iterable[tuple[int, bytes]]:
    """Numbered upwards to 0, so that a reader knows the last piece when it sees it."""
    if len(body) <= PIECE_BYTES:
        return ((0, body),)
    starts = range(0, len(body), PIECE_BYTES)
    return enumerate((body[start : start + PIECE_BYTES] for start in starts), 1 - len(starts))
