"""PostgreSQL, through psycopg."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, ClassVar, Final

import peewee

from ..base import CONNECT_SECONDS, StoreError, require_version
from .dialects import LOCK_SECONDS, Dialect, Statement

LOWEST_VERSION: Final = (10,)
#: What libpq, the server and PgBouncer say of a bad option. A failed login has no SQLSTATE.
_BAD_OPTION: Final = re.compile(
    "invalid (connection option|command-line argument|value for parameter|\\w+ value)"
    "|unrecognized configuration parameter|unsupported startup parameter|definition of service"
    "|weak sslmode|could not (match|parse network address)"
)
_TRY_LOCK: Final = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    "SET LOCAL idle_in_transaction_session_timeout = 0;"
    "SELECT pg_try_advisory_xact_lock(hashtext('a2a_flask'))"
)


class Postgres(Dialect):
    """PostgreSQL, directly or through a pooler.

    A pooler may give each transaction another session, which the app uses too. So a connection
    that is ``pooled`` leaves nothing in its session: no setting and no prepared statement.
    """

    driver_name = "psycopg"
    now = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
    field_types: ClassVar = {"KEY": 'VARCHAR(40) COLLATE "C"', "BYTES": "BYTEA"}

    def _database(self, **common: Any) -> Any:
        address = self.address
        options: dict[str, Any] = {
            "host": address.host,
            "port": address.port,
            "user": address.user,
            "password": address.password,
            "connect_timeout": CONNECT_SECONDS,
            # Notice a server that has vanished without closing the connection.
            "tcp_user_timeout": 20_000,
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            **address.options,
        }
        options.pop("pgbouncer", None)
        if "," in f"{options['host']}{options.get('hostaddr')}":
            # libpq would take the first that answers, even a standby.
            options.setdefault("target_session_attrs", "read-write")
        # In libpq's default mode, a wrong certificate only makes it go on in the clear.
        if "sslrootcert" in options:
            options.setdefault("sslmode", "verify-full")
        if address.tls:
            options.setdefault("sslmode", "require")
        return peewee.PostgresqlDatabase(
            address.database, prefer_psycopg3=True, **common, **options
        )

    def _blames_url(self, error: Exception) -> bool:
        return super()._blames_url(error) or bool(_BAD_OPTION.search(str(error)))

    def _prepare(self, connection: Any) -> None:
        version = connection.info.parameter_status("server_version")
        require_version("PostgreSQL", version, LOWEST_VERSION)
        # A proxy that has lost its server still logs us in and answers keep-alives, and libpq
        # would wait for ever.
        wait = connection.wait
        connection.wait = partial(wait, timeout=CONNECT_SECONDS)
        # A pooler makes up the process id that it gives at login.
        (pid,) = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
        connection.pooled = (
            self.address.options.get("pgbouncer") or pid != connection.info.backend_pid
        )
        if connection.pooled:
            connection.prepare_threshold = None
        else:
            connection.execute(
                f"{self._limits('SESSION')}SET default_transaction_isolation = 'read committed'"
            )
        connection.wait = partial(wait, timeout=self.query_seconds)
        from .pipeline import Pipeline  # it imports the driver, which is an extra

        connection.our_pipeline = Pipeline(connection, prepares=not connection.pooled)

    def opening(self, cursor: Any) -> Sequence[str]:
        if not cursor.connection.pooled:
            return super().opening(cursor)
        return ["BEGIN ISOLATION LEVEL READ COMMITTED", *self._limits("LOCAL").split(";")[:-1]]

    def exchange(self, cursor: Any, statements: list[Statement]) -> None:
        cursor.connection.our_pipeline.exchange(statements)

    @contextmanager
    def migration_lock(self, cursor: Any) -> Iterator[None]:
        """A transaction's lock, on a second connection: CONCURRENTLY runs in no transaction."""
        deadline = time.monotonic() + self.query_seconds / 2
        with closing(self.connect()) as database:
            holder = database.cursor()
            # By polling: a statement that waited for the lock would hold up the index being built.
            while not holder.execute(_TRY_LOCK, prepare=False).set_result(-1).fetchone()[0]:
                holder.execute("ROLLBACK")
                if time.monotonic() > deadline:
                    raise StoreError("Another process is still migrating the database.")
                time.sleep(0.02)
            yield
            holder.execute("COMMIT")

    @staticmethod
    def comparable(text: Any) -> Any:
        """An index takes no entry beyond 2,700 bytes."""
        return peewee.fn.sha256(text)

    def add_index(self, database: Any, index: Any) -> None:
        """CONCURRENTLY if the table has rows, since a plain build stops all writes to it."""
        connection, name = database.connection(), index._name
        found = connection.execute(
            "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(%s)", [name]
        ).fetchone()
        if found and found[0]:
            return
        with self._without_limits(connection):
            if found:  # left by a build that was cut short
                database.execute_sql(f'DROP INDEX CONCURRENTLY "{name}"')
            sql, values = database.get_sql_context().sql(index).query()
            if connection.execute(f'SELECT 1 FROM "{index._table.__name__}" LIMIT 1').fetchone():
                sql = sql.replace("INDEX", "INDEX CONCURRENTLY", 1)
            database.execute_sql(sql, values)

    @contextmanager
    def _without_limits(self, connection: Any) -> Iterator[None]:
        """After an error the connection is closed, so nothing need be put back."""
        limited = connection.wait
        if not connection.pooled:
            connection.execute("SET lock_timeout = 0; SET statement_timeout = 0")
        connection.wait = limited.func
        yield
        connection.wait = limited
        if not connection.pooled:
            connection.execute(self._limits("SESSION"))

    def _limits(self, scope: str) -> str:
        return (
            f"SET {scope} idle_in_transaction_session_timeout = '{self.idle_seconds}s';"
            f"SET {scope} lock_timeout = '{LOCK_SECONDS}s';"
            f"SET {scope} statement_timeout = '{self.query_seconds}s';"
        )
