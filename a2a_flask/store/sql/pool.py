"""Connections, lent out for one operation at a time."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Final, TypeVar

import peewee

from ..base import StoreError, StoreRefusedError
from .connection import Compiled, Connection
from .dialects import Dialect, MissedError
from .sqlite import Memory

T = TypeVar("T")

_WAIT_SECONDS: Final = 10
_CLOSING_SECONDS: Final = 1
_REFUSALS: Final = ("DataError", "IntegrityError")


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
        self._last_success = 0.0

    def take(self) -> Connection | None:
        with self._lock:
            if self._free:
                return self._free.pop()
            turn: Future[Connection | None] = Future()
            self.waiting.append(turn)
        try:
            while True:
                began = time.monotonic()
                with suppress(TimeoutError):
                    return turn.result(_WAIT_SECONDS)
                # A queue that moves is no outage, however long it is.
                if self._last_success < began:
                    raise TimeoutError
        except BaseException:
            if not turn.cancel():
                self.give(turn.result())
            raise

    def give(self, connection: Connection | None) -> None:
        with self._lock:
            if connection:
                self._last_success = connection.last_used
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
        self._compiled: Compiled = {}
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
                    if not isinstance(error, MissedError):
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
            with suppress(self._dialect.driver.Error):  # no transaction was open
                connection.roll_back()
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
