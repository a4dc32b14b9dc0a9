"""SQLite, in a file that processes share or in one process's memory."""

import importlib
import os
import random
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Final

import peewee

from ...hosting.concurrency import brief_lock, under_gevent
from ..address import Address
from ..base import CONNECT_SECONDS, StoreError, require_version
from .dialects import Dialect, Statement

LOWEST_VERSION: Final = (3, 24)
#: SQLite's own waiting would freeze every greenlet, so it gets next to none.
_BUSY_SECONDS: Final = 0.002
#: A longer write-ahead log is copied into the database, and then cut back to this.
_WAL_BYTES: Final = 8 * 1024 * 1024


class _InProcess(Dialect):
    """What SQLite is, with a file or without."""

    driver_name = "sqlite3"
    now = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
    field_types: ClassVar = {"KEY": "TEXT", "BYTES": "BLOB"}
    has_rowids = True
    is_remote = False
    writers = 1

    def exchange(self, cursor: Any, statements: list[Statement]) -> None:
        for each in statements:
            if each.is_many:
                cursor.executemany(each.sql, each.values)
            elif each.values:
                each.rows = cursor.execute(each.sql, each.values).fetchall()
            else:
                each.rows = self._execute(cursor, each.sql)
            each.rowcount = cursor.rowcount

    def _execute(self, cursor: Any, sql: str) -> Sequence[Any]:
        """Run a statement with no values, such as one that begins or ends a transaction."""
        rows: Sequence[Any] = cursor.execute(sql).fetchall()
        return rows

    @contextmanager
    def migration_lock(self, cursor: Any) -> Iterator[None]:
        self._execute(cursor, "BEGIN")
        yield
        self._execute(cursor, "COMMIT")


class Memory(_InProcess):
    """SQLite without a file. Its one connection is the database, for readers too."""

    readers = 0

    def _database(self, **common: Any) -> Any:
        return peewee.SqliteDatabase(":memory:", check_same_thread=False, **common)

    def _prepare(self, connection: Any) -> None:
        require_version("SQLite", sqlite3.sqlite_version, LOWEST_VERSION)


class Sqlite(_InProcess):
    """SQLite in a file, in WAL mode, with no waiting that would hold up other greenlets."""

    def __init__(self, address: Address, lease: float) -> None:
        super().__init__(address, lease)
        self._files = _Files(Path(address.database).absolute())
        self._sync_thread: Any = None

    def _database(self, **common: Any) -> Any:
        require_version("SQLite", sqlite3.sqlite_version, LOWEST_VERSION)
        self._files.hold()
        return peewee.SqliteDatabase(
            str(self._files.path), timeout=_BUSY_SECONDS, check_same_thread=False, **common
        )

    def _prepare(self, connection: Any) -> None:
        limit = f"journal_size_limit = {_WAL_BYTES}"
        for pragma in ("synchronous = FULL", "wal_autocheckpoint = 0", limit):
            _when_free(connection.execute, f"PRAGMA {pragma}")

    def check_in_place(self) -> None:
        self._files.check()

    def _execute(self, cursor: Any, sql: str) -> Sequence[Any]:
        if sql == "BEGIN":
            _when_free(cursor.execute, "BEGIN IMMEDIATE")
        elif sql == "COMMIT":
            self._wait_for_disk(partial(cursor.execute, sql))
            if self._files.check() > _WAL_BYTES:
                self._wait_for_disk(partial(self._files.checkpoint, cursor))
        else:
            return super()._execute(cursor, sql)
        return ()

    def _wait_for_disk(self, work: Callable[[], object]) -> None:
        """Under gevent that is done in a real thread: its own, as slow DNS can fill the hub's pool.

        The thread waits for the GIL after every system call, so it is given as few as can be.
        """
        if not under_gevent():
            work()
            return
        if self._sync_thread is None:
            self._sync_thread = importlib.import_module("gevent.threadpool").ThreadPool(1)
        if error := self._sync_thread.apply(_error_of, (work,)):
            raise error

    def close(self) -> None:
        if self._sync_thread is not None:
            self._sync_thread.kill()
        self._files.release()


class _Files:
    """Watches over the database's three files, and moves its write-ahead log into it.

    It has a connection of its own. While that is open SQLite removes none of the files, so any
    that is gone from its path was deleted or replaced by someone else.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = brief_lock()
        self._connection: sqlite3.Connection | None = None
        self._held: dict[str, os.stat_result] = {}
        self._wal = ""
        self._released = False

    def hold(self) -> None:
        """Open the database, creating it at need."""
        if self._connection or self._released:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Tasks are private. SQLite gives its side files the mode of this one.
        if not self.path.exists():
            self.path.touch(mode=0o600)
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, check_same_thread=False)
        try:
            # The side files come into being at the first read.
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "schema_version"):
                _when_free(connection.execute, f"PRAGMA {pragma}")
            real = self.path.resolve()
            held = {name: os.stat(name) for name in (str(self.path), f"{real}-wal", f"{real}-shm")}
            with self._lock:
                if not (self._connection or self._released):
                    self._wal, self._held, self._connection = f"{real}-wal", held, connection
        finally:
            if self._connection is not connection:
                connection.close()

    def check(self) -> int:
        """Raise unless the files at the path are the open ones. Returns the size of the WAL."""
        wal_bytes = 0
        for name, held in self._held.items():
            found = _stat(name)
            if not (found and os.path.samestat(found, held)):
                self._empty_wal()
                raise StoreError(
                    f"{name} was deleted or replaced while it was in use. Stop every process "
                    "that uses the database, and then start them again."
                )
            if name == self._wal:
                wal_bytes = found.st_size
        return wal_bytes

    def checkpoint(self, writer: Any) -> None:
        """Copy the WAL into the database, while the cursor ``writer`` keeps all writers out.

        SQLite's own checkpoints run beside other processes' commits. Before 3.51.3, a commit that
        resets the WAL just as one starts can corrupt the database. A checkpoint in FULL mode is no
        cure: it goes on without the write lock if that is taken.
        """
        # If another process has the lock, or this fails, the next commit tries again.
        with suppress(sqlite3.Error), self._lock:
            writer.execute("BEGIN IMMEDIATE")
            try:
                if self._connection:
                    self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            finally:
                writer.execute("ROLLBACK")

    def _empty_wal(self) -> None:
        """Put our last commits in the file that they belong to, wherever it is.

        Left in the WAL, they would be applied to a replacement, and corrupt it.
        """
        with suppress(sqlite3.Error), self._lock:
            if self._connection:
                found = _stat(self._wal)
                # Another WAL means that another process uses the replacement already.
                if not found or (found.st_size and os.path.samestat(found, self._held[self._wal])):
                    self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def release(self) -> None:
        with self._lock:
            self._held, self._released = {}, True
            if self._connection:
                self._connection.close()
            self._connection = None


def _error_of(work: Callable[[], object]) -> sqlite3.Error | None:
    # gevent prints whatever a pool's thread raises.
    try:
        work()
    except sqlite3.Error as error:
        return error
    return None


def _stat(name: str) -> os.stat_result | None:
    try:
        return os.stat(name)
    except OSError:
        return None


def _when_free(execute: Callable[[str], object], sql: str) -> None:
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            execute(sql)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise StoreError("The database is locked by another connection.")
        time.sleep(random.uniform(0.0005, 0.002))
