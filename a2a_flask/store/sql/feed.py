"""News of commits, by polling a short table to which each commit adds a row."""

import time
from collections.abc import Mapping
from typing import Any, Final

import msgspec
from peewee import fn

from ...protocol import jsontext
from ..base import Feed
from ..records import Head
from .connection import Connection
from .database import Database
from .models import Changes
from .slots import insert_row, slot

_GAP_SECONDS: Final = 2
_decode_heads: Final = msgspec.json.Decoder(dict[str, Head]).decode


class SqlFeed(Feed):
    """Tells one process of the others' commits, by a cursor on the table of changes.

    Auto-increment ids become visible out of order, so the cursor waits at a missing one. It gives
    up on a gap after a while, since a rollback leaves one for good. The watcher's own periodic
    check finds a commit that was slower still.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cursor: int = _newest(database)
        self._seen_ahead: dict[int, float] = {}

    def poll(self, pause: float) -> dict[str, Head]:
        time.sleep(pause)
        rows = self._database.rows(_select_changes, {"after": self._cursor})
        now = time.monotonic()
        news: dict[str, Head] = {}
        blocked = False
        for number, heads in rows:
            if number not in self._seen_ahead:
                self._seen_ahead[number] = now
                # One task's commits queue on its row, so their ids are in order.
                news.update(_decode_heads(heads))
            waited = now - self._seen_ahead[number] > _GAP_SECONDS
            blocked = blocked or (
                number != self._cursor + self._database.dialect.id_step and not waited
            )
            if not blocked:
                self._cursor = number
                del self._seen_ahead[number]
        return news

    def close(self) -> None:
        self._seen_ahead.clear()


def _select_changes() -> Any:
    query = Changes.select(Changes.id, Changes.heads).where(Changes.id > slot("after"))
    return query.order_by(Changes.id)


def publish(connection: Connection, heads: Mapping[str, tuple[int, str]]) -> None:
    connection.run(_insert_change, {"heads": jsontext.encode_checked(heads)})


def _insert_change() -> Any:
    return insert_row(Changes)


class Pruner:
    """Deletes the news that it saw at its previous call."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._old_news = self._forgotten_news = 0

    def prune(self) -> None:
        newest = _newest(self._database)
        if self._old_news != self._forgotten_news:
            # The newest row stays, or SQLite would give out its id again.
            self._database.write(_delete_changes, {"before": min(self._old_news, newest)})
            self._forgotten_news = self._old_news
        self._old_news = newest


def _delete_changes() -> Any:
    return Changes.delete().where(Changes.id < slot("before"))


def _newest(database: Database) -> int:
    return int(database.rows(_select_last_change, {})[0][0] or 0)


def _select_last_change() -> Any:
    return Changes.select(fn.MAX(Changes.id))
