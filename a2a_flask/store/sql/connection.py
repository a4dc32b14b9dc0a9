"""One connection, which sends its statements only when an outcome is needed.

So a transaction costs a round trip for each time that it must look, however much it writes.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, Final

from ..base import PAGE
from .dialects import Dialect, Statement
from .slots import Slot

Builder = Callable[..., Any]
Values = Mapping[str, object]
Compiled = dict[Any, tuple[str, Callable[[Values], Sequence[object]]]]

#: So many bytes of rows are sent without waiting for more, which bounds their copies in memory.
_BATCH_BYTES: Final = 1024 * 1024


class Connection:
    """Runs statements, written as ``slots`` describes.

    Building a peewee query costs ten times running it, so each shape is built just once.
    """

    def __init__(self, dialect: Dialect, compiled: Compiled) -> None:
        self.database = dialect.connect()
        # Straight to the driver: peewee would log the parameters, secrets among them.
        self.cursor = self.database.cursor()
        self.last_used = time.monotonic()
        self._dialect = dialect
        self._compiled = compiled
        self._unsent: list[Statement] = []

    def begin(self) -> Statement:
        """Open a transaction. What it returns is answered once the database has heard of that."""
        opening = list(map(Statement, self._dialect.opening(self.cursor)))
        self._unsent += opening
        return opening[0]

    def end(self, how: str) -> None:
        """COMMIT or ROLLBACK."""
        self._queue(Statement(how))
        self.flush()

    def run(self, builder: Builder, values: Values, *shape: object) -> Statement:
        """Queue ``builder(*shape)``, with its slots filled from ``values``."""
        sql, fill = self._compile(builder, shape)
        return self._queue(Statement(sql, fill(values)))

    def insist(self, builder: Builder, values: Values, *shape: object) -> Statement:
        """The same, for a write that is presumed to touch one row, so that nobody need wait.

        If it touches none, the transaction goes no further, and ends in ``MissedError``.
        """
        statement = self.run(builder, values, *shape)
        statement.is_presumed, statement.rowcount = True, 1
        return statement

    def count(self, statement: Statement) -> int:
        """Return how many rows a write has touched."""
        if statement.rowcount is None:
            self.flush()
        return statement.rowcount or 0

    def found(self, statement: Statement) -> Sequence[Any]:
        """Return the rows of a query."""
        self.count(statement)
        return statement.rows

    def touches(self, builder: Builder, values: Values, *shape: object) -> int:
        return self.count(self.run(builder, values, *shape))

    def rows(self, builder: Builder, values: Values, *shape: object) -> Sequence[Any]:
        return self.found(self.run(builder, values, *shape))

    def insert_all(self, builder: Builder, rows: Iterable[Sequence[Any]]) -> None:
        """Each row holds the values of the statement's columns, in their order. Bytes come last."""
        sql = self._compile(builder, ())[0]
        for batch, is_large in _batches(rows):
            self._queue(Statement(sql, batch, is_many=True))
            if is_large:
                self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent:
            self._dialect.exchange(self.cursor, unsent)

    def roll_back(self) -> None:
        self._unsent = []
        self.end("ROLLBACK")

    def close(self) -> None:
        # The cursor first: SQLite keeps a closed connection's lock while a statement lives on.
        for closable in (self.cursor, self.database):
            with suppress(Exception):
                closable.close()

    def _queue(self, statement: Statement) -> Statement:
        self._unsent.append(statement)
        return statement

    def _compile(
        self, builder: Builder, shape: tuple[object, ...]
    ) -> tuple[str, Callable[[Values], Sequence[object]]]:
        key = (builder, shape)
        if key not in self._compiled:
            sql, parameters = self.database.get_sql_context().sql(builder(*shape)).query()
            self._compiled[key] = sql, _filler(parameters)
        return self._compiled[key]


def _filler(parameters: list[Any]) -> Callable[[Values], Sequence[object]]:
    """Return a function that fills a statement's slots."""
    if len(parameters) > 1 and all(type(p) is Slot for p in parameters):
        return itemgetter(*(p.name for p in parameters))
    return lambda values: [values[p.name] if type(p) is Slot else p for p in parameters]


def _batches(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[list[Sequence[Any]], bool]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[-1])
        if size >= _BATCH_BYTES or len(batch) % (10 * PAGE) == 0:
            yield batch, size >= _BATCH_BYTES
            batch, size = [], size % _BATCH_BYTES
    if batch:
        yield batch, False
