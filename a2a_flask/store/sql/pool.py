"""Connections, lent out for one operation at a time, with their compiled statements."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from operator import itemgetter
from typing import Any, Final, TypeVar

import peewee

from ..base import StoreError, StoreRefusedError
from .dialects import Dialect
from .slots import Slot
from .sqlite import Memory

T = TypeVar("T")
Builder = Callable[..., Any]
Values = Mapping[str, object]
_Compiled = tuple[str, Callable[[Values], Sequence[object]]]

_WAIT_SECONDS: Final = 10
_CLOSING_SECONDS: Final = 1
_REFUSALS: Final = ("DataError", "IntegrityError")


class Connection:
    """Runs statements, written as ``slots`` describes, on one connection.

    Building a peewee query costs ten times running it, so each shape is built just once.
    """

    def __init__(self, dialect: Dialect, compiled: dict[Any, _Compiled]) -> None:
        self.database = dialect.connect()
        # Straight to the driver: peewee would log the parameters, secrets among them.
        self.cursor = self.database.cursor()
        self.last_used = time.monotonic()
        self._dialect = dialect
        self._compiled = compiled

    def run(self, builder: Builder, values: Values, *shape: object) -> Any:
        """Run ``builder(*shape)`` with its slots filled from ``values``; returns the cursor."""
        sql, fill = self._compile(builder, shape)
        self.cursor.execute(sql, fill(values))
        return self.cursor

    def rows(self, builder: Builder, values: Values, *shape: object) -> Sequence[Any]:
        rows: Sequence[Any] = self.run(builder, values, *shape).fetchall()
        return rows

    def insert_all(self, builder: Builder, rows: Iterable[Sequence[object]]) -> None:
        """Each row holds the values of the statement's columns, in their order."""
        self._dialect.insert_all(self.cursor, self._compile(builder, ())[0], rows)

    def close(self) -> None:
        # The cursor first: SQLite keeps a closed connection's lock while a statement lives on.
        for closable in (self.cursor, self.database):
            with suppress(Exception):
                closable.close()

    def _compile(self, builder: Builder, shape: tuple[object, ...]) -> _Compiled:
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


class _Places:
    """Connections, or None for the right to open one, handed over in the order of asking.

    With a queue, a thread that gives one back and asks again could starve all that wait.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        # Last in, first out, so few are ever opened.
        self._free: list[Connection | None] = [None] * size
        self.waiting: deque[Future[Connection | None]] = deque()

    def take(self) -> Connection | None:
        with self._lock:
            if self._free:
                return self._free.pop()
            turn: Future[Connection | None] = Future()
            self.waiting.append(turn)
        try:
            return turn.result(_WAIT_SECONDS)
        except BaseException:
            if not turn.cancel():
                self.give(turn.result())
            raise

    def give(self, connection: Connection | None) -> None:
        with self._lock:
            while self.waiting:
                turn = self.waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(connection)
                    return
            self._free.append(connection)

    @property
    def any_lent(self) -> bool:
        return len(self._free) < self._size

    def close_idle(self) -> None:
        with self._lock:
            idle, self._free = self._free, [None] * len(self._free)
        for connection in filter(None, idle):
            connection.close()


class Pool:
    """Lends out a few connections, and replaces those that fail."""

    def __init__(self, dialect: Dialect, size: int) -> None:
        self._dialect = dialect
        self._compiled: dict[Any, _Compiled] = {}
        self._closed = False
        self._places = _Places(size)

    def use(
        self, work: Callable[[Connection], T], may_repeat: Callable[[], bool] = lambda: True
    ) -> T:
        """Run ``work`` on a connection, and once more if it fails on one that had lain idle."""
        try:
            connection = self._places.take()
        except TimeoutError:
            raise StoreError("All database connections are busy.") from None
        try:
            if self._closed:
                raise StoreError("The store has been closed.")
            self._dialect.check_in_place()
            if connection and time.monotonic() - connection.last_used > self._dialect.reuse_seconds:
                connection = self._discard(connection)
            maybe_dropped = connection is not None
            while True:
                try:
                    connection = connection or Connection(self._dialect, self._compiled)
                    result = work(connection)
                except BaseException as error:
                    connection = self._discard(connection)
                    if not isinstance(
                        error, (self._dialect.driver.Error, peewee.PeeweeException, OSError)
                    ):
                        raise
                    if not (maybe_dropped and may_repeat()):
                        raise _translated(error) from None
                    maybe_dropped = False
                else:
                    connection.last_used = time.monotonic()
                    return result
        finally:
            self._give_back(connection)

    def _give_back(self, connection: Connection | None) -> None:
        if self._closed and connection:
            connection.close()
            connection = None
        self._places.give(connection)

    def _discard(self, connection: Connection | None) -> Connection | None:
        """Closing is the one sure way to end a transaction and its locks after any failure."""
        if connection and isinstance(self._dialect, Memory):
            connection.database.connection().rollback()
            return connection
        if connection:
            connection.close()
        return None

    def close(self) -> None:
        """Wait a little for those that are lent: one open at a fork breaks SQLite in the child."""
        self._closed, deadline = True, time.monotonic() + _CLOSING_SECONDS
        while self._places.any_lent and time.monotonic() < deadline:
            time.sleep(0.001)
        self._places.close_idle()


def _translated(error: BaseException) -> StoreError:
    refused = any(kind.__name__ in _REFUSALS for kind in type(error).__mro__)
    # Later lines of a driver's message may quote the row.
    first_line = str(error).partition("\n")[0][:300]
    return (StoreRefusedError if refused else StoreError)(f"{type(error).__name__}: {first_line}")
