"""MySQL and MariaDB, through PyMySQL."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Final

import peewee

from ..address import Address
from ..base import CONNECT_SECONDS, StoreError, StoreRefusedError, require_version
from ..records import digest
from .dialects import LOCK_SECONDS, Dialect, MissedError, Statement

LOWEST_VERSIONS: Final = {"MySQL": (5, 7), "MariaDB": (10, 3)}
#: The errors with which Percona's cluster, and some versions of MariaDB's, refuse ``GET_LOCK``.
_NO_LOCKS: Final = (1105, 1235)
#: The errors for bad SQL, and for an unknown character set, variable, value or collation.
_BAD_SETTINGS: Final = (1064, 1115, 1193, 1231, 1273)
#: The error when another process has just made the index.
_DUPLICATE_INDEX: Final = 1061
#: Fails if the statement before it touched no row, with the error for a subquery of two rows.
_INSIST: Final = "SELECT (SELECT 1 UNION ALL SELECT 2 FROM DUAL WHERE ROW_COUNT() = 0)"
_MISSED: Final = 1242
_PACKET_CHARACTERS: Final = 1024 * 1024


class MySql(Dialect):
    """MySQL or MariaDB: a single server, or one node of a Galera cluster."""

    driver_name = "pymysql"
    now = "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)"
    field_types: ClassVar = {
        "KEY": "VARCHAR(40) CHARACTER SET ascii COLLATE ascii_bin",
        "BYTES": "LONGBLOB",
    }
    table_settings = ("ENGINE=InnoDB",)
    names_conflict = False

    def __init__(self, address: Address, lease: float) -> None:
        super().__init__(address, lease)
        self.reuse_seconds = self.idle_seconds / 2

    def _database(self, **common: Any) -> Any:
        address, flags = self.address, self.driver.constants.CLIENT
        options: dict[str, Any] = {
            "host": address.host,
            "port": address.port or 3306,
            "user": address.user,
            # PyMySQL would encode a str as Latin-1.
            "password": (address.password or "").encode(),
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": self.query_seconds,
            "write_timeout": self.query_seconds,
            **address.options,
            # The first counts the rows that match, not only those that change.
            "client_flag": flags.FOUND_ROWS | flags.MULTI_STATEMENTS,
        }
        mode = options.pop("ssl_mode", "required" if address.tls else "preferred")
        if mode == "disabled":
            options["ssl_disabled"] = True
        elif mode == "required":
            options["ssl"] = {"check_hostname": False}
        elif mode != "preferred":
            options.update(ssl_verify_cert=True, ssl_verify_identity=mode == "verify_identity")
        # Left to itself, PyMySQL checks nothing against the authority that it is given.
        if options.get("ssl_ca") and options.setdefault("ssl_verify_cert", True):
            options.setdefault("ssl_verify_identity", True)
        if options.get("ssl_verify_identity"):
            options["ssl_verify_cert"] = True
        return _database_class(self.driver)(address.database, **common, **options)

    def _blames_url(self, error: Exception) -> bool:
        return super()._blames_url(error) or any(code in _BAD_SETTINGS for code in error.args[:1])

    def _prepare(self, connection: Any) -> None:
        cursor = connection.cursor()
        cursor.execute("SELECT VERSION(), @@max_allowed_packet, @@auto_increment_increment")
        version, connection.packet_bytes, self.id_step = cursor.fetchone()
        product = "MariaDB" if "MariaDB" in version else "MySQL"
        require_version(product, version.removeprefix("5.5.5-"), LOWEST_VERSIONS[product])
        # Gap locks deadlock at any stricter level.
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        cursor.execute(
            "SET SESSION time_zone = '+00:00', wait_timeout = %s, innodb_lock_wait_timeout = %s",
            (self.idle_seconds, LOCK_SECONDS),
        )
        connection.be_patient()

    def exchange(self, cursor: Any, statements: list[Statement]) -> None:
        most = min(_PACKET_CHARACTERS, cursor.connection.packet_bytes - 2)
        packet: list[tuple[Statement | None, str]] = []
        size = 0
        for statement in statements:
            for text in _texts_of(cursor, statement, most):
                if packet and size + len(text) + len(_INSIST) + 2 > most:
                    self._send(cursor, packet)
                    packet, size = [], 0
                pieces = [(statement, text), *[(None, _INSIST)] * statement.is_presumed]
                packet += pieces
                size += sum(len(each) + 1 for _, each in pieces)
        self._send(cursor, packet)

    def _send(self, cursor: Any, packet: list[tuple[Statement | None, str]]) -> None:
        try:
            cursor.execute(";".join(text for _, text in packet))
            for statement, _ in packet:
                if statement and not statement.is_presumed:
                    statement.rows, statement.rowcount = cursor.fetchall(), cursor.rowcount
                cursor.nextset()
        except self.driver.Error as error:
            if error.args[:1] == (_MISSED,):
                raise MissedError from None
            raise

    @contextmanager
    def migration_lock(self, cursor: Any) -> Iterator[None]:
        # Locks are the whole server's, and their names are short.
        name = f"'a2a_flask.{digest(self.address.database)}'"
        try:
            cursor.execute(f"SELECT GET_LOCK({name}, {self.query_seconds // 2})")
        except self.driver.Error as error:
            if error.args[0] not in _NO_LOCKS:
                raise
            locked = False
        else:
            locked = True
            if not cursor.fetchone()[0]:
                raise StoreError("Another process is still migrating the database.")
        # A cluster that has no such lock puts all DDL in one order, and a step may be run twice.
        yield
        if locked:
            cursor.execute(f"SELECT RELEASE_LOCK({name})")

    def indexed(self, column: Any) -> Any:
        return peewee.SQL(f"`{column.name}`(255)")

    def add_index(self, database: Any, index: Any) -> None:
        """InnoDB builds it while others write, which may take longer than a query may."""
        whole = index.clone()
        whole._where = None  # there are no partial indexes
        connection = database.connection()
        connection._read_timeout = None
        try:
            super().add_index(database, whole)
        except peewee.OperationalError as error:
            if error.args[0] != _DUPLICATE_INDEX:
                raise
        connection.be_patient()


def _texts_of(cursor: Any, statement: Statement, most: int) -> Iterator[str]:
    """Yield a statement with its values filled in. Many rows take several, of ``most`` at most."""
    if not statement.is_many:
        yield cursor.mogrify(statement.sql, statement.values or None)
        return
    head, _, template = statement.sql.partition(" VALUES ")
    rows: list[str] = []
    size = empty = len(head) + len(" VALUES ")
    for row in (cursor.mogrify(template, values) for values in statement.values):
        if rows and size + len(row) > most:
            yield f"{head} VALUES {','.join(rows)}"
            rows, size = [], empty
        rows.append(row)
        size += len(row) + 1
    yield f"{head} VALUES {','.join(rows)}"


@cache
def _database_class(driver: Any) -> Any:
    """peewee's class, on a connection of our own. The driver is an extra, so it is passed in."""

    class Connection(driver.Connection):  # type: ignore[misc]
        """PyMySQL's connection, strict about TLS, the size of a packet and the time to log in."""

        packet_bytes = 2**30
        _unverified: Any = None
        _needs_tls = False

        def connect(self, sock: Any = None) -> None:
            # PyMySQL's connect_timeout ends once the server has accepted.
            self._patience: float = self._read_timeout
            self._read_timeout: float = min(self._patience, self.connect_timeout)
            super().connect(sock)

        def be_patient(self) -> None:
            self._read_timeout = self._patience

        def query(self, sql: Any, unbuffered: bool = False) -> Any:
            # The server would hang up, which looks like an outage.
            if len(sql) + 2 > self.packet_bytes:
                raise StoreRefusedError(
                    f"A statement of {len(sql):,} bytes is too large for MySQL's "
                    f"max_allowed_packet of {self.packet_bytes:,} bytes."
                )
            return super().query(sql, unbuffered)

        def _read_query_result(self, unbuffered: bool = False) -> Any:
            try:
                return super()._read_query_result(unbuffered)
            except (AssertionError, IndexError, struct.error):
                # Galera may abort a query in mid-reply, which PyMySQL does not expect.
                raise driver.OperationalError(0, "The server's reply broke off") from None

        def _create_ssl_ctx(self, options: Any) -> Any:
            if not options:
                # Shared: loading the system's certificates takes 40 ms in which no greenlet runs.
                Connection._unverified = Connection._unverified or super()._create_ssl_ctx(options)
                return Connection._unverified
            context = super()._create_ssl_ctx(options)
            # PyMySQL drops this check if the authorities are the system's.
            context.check_hostname |= bool(options.get("check_hostname"))
            self._needs_tls = True
            return context

        def _request_authentication(self) -> None:
            # PyMySQL 1.1 would go on in the clear.
            if self._needs_tls and not self.server_capabilities & driver.constants.CLIENT.SSL:
                raise StoreError("The URL asks for TLS, and the server does not offer it.")
            super()._request_authentication()

    class Database(peewee.MySQLDatabase):
        def _connect(self) -> Any:
            return Connection(database=self.database, autocommit=True, **self.connect_params)

    return Database
