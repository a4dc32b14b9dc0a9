"""News of commits, by polling a short table to which each commit adds a row."""

import time
from typing import Final

import msgspec

from ..base import Feed
from ..records import Head
from . import statements as sql
from .dialects import Dialect
from .pool import Pool

_GAP_SECONDS: Final = 2
_decode_heads: Final = msgspec.json.Decoder(dict[str, Head]).decode


class SqlFeed(Feed):
    """Tells one process of the others' commits, by a cursor on the table of changes.

    Auto-increment ids become visible out of order, so the cursor waits at a missing one. It gives
    up on a gap after a while, since a rollback leaves one for good. The watcher's own periodic
    check finds a commit that was slower still.
    """

    def __init__(self, pool: Pool, dialect: Dialect) -> None:
        self._dialect = dialect
        self._pool = pool
        self._cursor: int = pool.use(lambda c: c.rows(sql.select_last_change, {}))[0][0] or 0
        self._seen_ahead: dict[int, float] = {}

    def poll(self, pause: float) -> dict[str, Head]:
        time.sleep(pause)
        rows = self._pool.use(lambda c: c.rows(sql.select_changes, {"after": self._cursor}))
        now = time.monotonic()
        news: dict[str, Head] = {}
        blocked = False
        for number, heads in rows:
            if number not in self._seen_ahead:
                self._seen_ahead[number] = now
                # One task's commits queue on its row, so their ids are in order.
                news.update(_decode_heads(heads))
            waited = now - self._seen_ahead[number] > _GAP_SECONDS
            blocked = blocked or (number != self._cursor + self._dialect.id_step and not waited)
            if not blocked:
                self._cursor = number
                del self._seen_ahead[number]
        return news

    def close(self) -> None:
        self._seen_ahead.clear()
