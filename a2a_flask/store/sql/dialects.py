"""What the SQL store needs to know of a database. ``sqlite``, ``mysql`` and ``postgres`` say it."""

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Final

import peewee

from ..address import Address
from ..base import bad_option

#: How long a statement waits for another transaction's row.
LOCK_SECONDS: Final = 2
_QUERY_SECONDS: Final = 60


class MissedError(Exception):
    """A statement that was presumed to touch a row has touched none. Nothing was committed."""


class Statement:
    """Some SQL with its values and, once the database has answered, its outcome."""

    __slots__ = ("is_many", "is_presumed", "rowcount", "rows", "sql", "values")

    def __init__(self, sql: str, values: Sequence[Any] = (), is_many: bool = False) -> None:
        self.sql = sql
        #: For an INSERT that ``is_many``, each of these is a row.
        self.values = values
        self.is_many = is_many
        self.is_presumed = False
        self.rowcount: int | None = None
        self.rows: Sequence[Any] = ()


class Dialect(ABC):
    """How to connect to one kind of database, and where its SQL differs from the others'.

    Each peewee ``Database`` made here is one connection. peewee's own pool keeps connections in a
    thread-local, which greenlets share if peewee was imported before gevent's patch.
    """

    driver_name: ClassVar[str]
    #: SQL for the database's clock, in Unix milliseconds.
    now: ClassVar[str]
    #: The column types of the fields that ``models`` defines.
    field_types: ClassVar[dict[str, str]]
    table_settings: ClassVar[tuple[str, ...]] = ()
    has_rowids: ClassVar[bool] = False
    #: Whether an upsert names the columns on which it may conflict.
    names_conflict: ClassVar[bool] = True
    #: Whether a round trip takes time, so that writes are worth presuming and reads grouping.
    is_remote: ClassVar[bool] = True
    writers: ClassVar[int] = 3
    readers: ClassVar[int] = 5

    def __init__(self, address: Address, lease: float) -> None:
        self.address = address
        self.driver: Any = importlib.import_module(self.driver_name)
        #: The server ends a frozen worker's transaction after this long, freeing its locks.
        self.idle_seconds = max(2, math.ceil(lease))
        #: How long a connection may lie idle and still be used.
        self.reuse_seconds = math.inf
        self.query_seconds = _QUERY_SECONDS
        #: The distance from one auto-increment id to the next.
        self.id_step = 1

    def connect(self) -> Any:
        database = self._database(thread_safe=False, field_types=self.field_types)
        try:
            self._prepare(database.connection())
        except BaseException as error:
            database.close()
            if isinstance(error, Exception) and self._blames_url(error):
                raise bad_option(error, self.address.options) from None
            raise
        return database

    def _blames_url(self, error: Exception) -> bool:
        """Whether a connection failed for the value of an option, so that no retry can help."""
        return isinstance(error, (TypeError, ValueError, AttributeError))

    @abstractmethod
    def _database(self, **common: Any) -> Any:
        """A peewee ``Database`` for the address, with these arguments."""

    @abstractmethod
    def _prepare(self, connection: Any) -> None:
        """Check the server's version, and set up a new connection of the driver's."""

    def check_in_place(self) -> None:  # noqa: B027
        """Raise if the address has ceased to name the database that the connections have open."""

    def opening(self, cursor: Any) -> Sequence[str]:
        """Return the statements that begin a transaction."""
        return ["BEGIN"]

    @abstractmethod
    def exchange(self, cursor: Any, statements: list[Statement]) -> None:
        """Run statements in order, in one round trip, and note each outcome. An error ends that."""

    @abstractmethod
    def migration_lock(self, cursor: Any) -> AbstractContextManager[None]: ...

    @staticmethod
    def comparable(text: Any) -> Any:
        """What to compare of bytes of any length, so that their index is used."""
        return text

    def indexed(self, column: Any) -> Any:
        """What an index holds of a column of bytes."""
        return self.comparable(column)

    def add_index(self, database: Any, index: Any) -> None:
        """Make an index if it is missing. Its table may be large."""
        # Oracle's MySQL has no CREATE INDEX IF NOT EXISTS.
        if index._name not in {found.name for found in database.get_indexes(index._table.__name__)}:
            database.execute(index)

    def add_column(self, database: Any, column: Any) -> None:
        """Add a column if it is missing. With a constant default, no row is rewritten."""
        table, name = column.model._meta.table_name, column.name

        def is_missing() -> bool:
            return name not in {found.name for found in database.get_columns(table)}

        if is_missing():
            kind = self.field_types.get(column.field_type, column.field_type)
            try:
                database.execute_sql(
                    f"ALTER TABLE {table} ADD {name} {kind} NOT NULL DEFAULT {column.default!r}"
                )
            except peewee.OperationalError:
                if is_missing():  # else another node of a cluster was first
                    raise

    def close(self) -> None:  # noqa: B027
        """Let go of whatever is held beside connections."""
