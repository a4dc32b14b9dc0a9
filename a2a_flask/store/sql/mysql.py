"""MySQL and MariaDB, through PyMySQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Final

import peewee

from ..address import Address
from ..base import CONNECT_SECONDS, StoreError, StoreRefusedError, require_version
from ..records import digest
from .dialects import LOCK_SECONDS, Dialect

LOWEST_VERSIONS: Final = {"MySQL": (5, 7), "MariaDB": (10, 3)}
#: The errors with which Percona's cluster, and some versions of MariaDB's, refuse ``GET_LOCK``.
_NO_LOCKS: Final = (1105, 1235)
#: The errors for bad SQL, and for an unknown character set, variable, value or collation.
_BAD_SETTINGS: Final = (1064, 1115, 1193, 1231, 1273)
#: The error when another process has just made the index.
_DUPLICATE_INDEX: Final = 1061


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
        address = self.address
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
            # Count the rows that match, not only those that change.
            "client_flag": self.driver.constants.CLIENT.FOUND_ROWS,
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

    def insert_all(self, cursor: Any, sql: str, rows: Iterable[Sequence[object]]) -> None:
        # PyMySQL joins rows into statements of up to this length.
        cursor.max_stmt_length = min(cursor.max_stmt_length, cursor.connection.packet_bytes - 2)
        cursor.executemany(sql, rows)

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
            try:
                return super().query(sql, unbuffered)
            except AssertionError:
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
