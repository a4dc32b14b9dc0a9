"""One SQL database: its dialect, its pools, its transactions, and the check of its format."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from ..address import Address
from ..base import FormatError
from ..records import is_task_id
from . import migrations
from .connection import Builder, Connection, Values
from .dialects import Dialect, MissedError, Statement
from .groups import Groups
from .mysql import MySql
from .pool import Pool
from .postgres import Postgres
from .sqlite import Memory, Sqlite

T = TypeVar("T")
_Query = tuple[Builder, Values, tuple[object, ...]]

_DIALECTS: Final[dict[str, type[Dialect]]] = {
    "sqlite": Sqlite,
    "memory": Memory,
    "mysql": MySql,
    "postgres": Postgres,
}


class Database:
    """Runs statements, once the stored format is known to be this version's."""

    def __init__(self, address: Address, lease: float, *, migrate: bool) -> None:
        self.dialect = dialect = _DIALECTS[address.kind](address, lease)
        # Two pools, so that a flood of reads cannot hold up a commit or a heartbeat.
        self._writers = Pool(dialect, dialect.writers)
        self._readers = Pool(dialect, dialect.readers) if dialect.readers else self._writers
        self._queries = Groups(self._run_together, dialect.readers, repeatable=True)
        self._may_migrate = migrate or address.kind == "memory"
        self._checked = False

    def migrate(self) -> int:
        version = self._writers.use(lambda c: migrations.migrate(c, self.dialect))
        self._checked = True
        return version

    def close(self) -> None:
        self._readers.close()
        self._writers.close()
        self.dialect.close()

    def _check_format(self) -> None:
        if self._checked:
            return
        if self._may_migrate:
            self.migrate()
        elif self._readers.use(migrations.stored_version) < len(migrations.STEPS):
            raise FormatError("The database's schema is out of date. Run: flask a2a migrate")
        self._checked = True

    def read(self, work: Callable[[Connection], T]) -> T:
        self._check_format()
        return self._readers.use(work)

    def rows(self, builder: Builder, values: Values, *shape: object) -> Sequence[Any]:
        if self.dialect.is_remote:
            return self._queries.ask((builder, values, shape))
        return self.read(lambda c: c.rows(builder, values, *shape))

    def _run_together(self, queries: list[_Query]) -> list[Sequence[Any]]:
        def work(connection: Connection) -> list[Sequence[Any]]:
            sent = [connection.run(builder, values, *shape) for builder, values, shape in queries]
            return list(map(connection.found, sent))

        return self.read(work)

    def rows_of_task(self, builder: Builder, values: Values, *shape: object) -> Sequence[Any]:
        """No rows if the value ``id`` cannot be a task's."""
        return self.rows(builder, values, *shape) if is_task_id(str(values["id"])) else ()

    def write(self, builder: Builder, values: Values, *shape: object) -> int:
        return self.transact(lambda c: c.run(builder, values, *shape)).rowcount or 0

    def transact(self, work: Callable[[Connection], T], *, repeatable: bool = True) -> T:
        """Work that is not repeatable is run again only if its BEGIN got no answer.

        If it has read no outcome, its COMMIT went with that, and may have been carried out.
        """
        opening: Statement | None = None

        def in_transaction(connection: Connection) -> T:
            nonlocal opening
            opening = connection.begin()
            try:
                result = work(connection)
                connection.end("COMMIT")
            except MissedError:
                connection.roll_back()
                raise
            return result

        self._check_format()
        return self._writers.use(
            in_transaction, lambda: repeatable or opening is None or opening.rowcount is None
        )
