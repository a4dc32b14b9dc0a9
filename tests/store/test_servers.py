"""Servers as operators have them: behind TLS, in a cluster, too old, or silent."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from urllib.parse import urlsplit

import pymysql
import pytest
import trustme

from a2a_flask.store.base import StoreError, StoreRefusedError
from a2a_flask.store.records import Phase
from tests.store.samples import append, bodies, chunk, create, race
from tests.support.databases import missing, run_sql
from tests.support.own_servers import (
    AUTHORITY,
    galera_node,
    pgbouncer,
    postgres_with_tls,
    redis_server,
)
from tests.support.waiting import eventually

CA_OPTIONS = {"mysql": "ssl_ca", "postgres": "sslrootcert", "redis": "ssl_ca_certs"}
NO_NAME_CHECK = {
    "mysql": "ssl_verify_identity=0",
    "postgres": "sslmode=verify-ca",
    "redis": "ssl_check_hostname=false",
}


@pytest.fixture(scope="module")
def galera():
    with galera_node() as url:
        yield url


@pytest.fixture
def ca_file(tmp_path):
    def write(authority):
        authority.cert_pem.write_to_path(path := tmp_path / f"{id(authority)}.pem")
        return path

    return write


@pytest.mark.parametrize("kind", CA_OPTIONS)
def test_an_authority_in_the_url_verifies_the_server(open_at, request, stack, ca_file, kind):
    if kind == "mysql":
        url = request.getfixturevalue("galera")
    else:
        url = stack.enter_context(
            postgres_with_tls() if kind == "postgres" else redis_server(tls=True)
        )
    trusting = f"{url}?{CA_OPTIONS[kind]}={ca_file(AUTHORITY)}"
    misnamed = trusting.replace("127.0.0.1", "localhost")
    row = create(open_at(trusting))
    for refused in (f"{url}?{CA_OPTIONS[kind]}={ca_file(trustme.CA())}", misnamed):
        with pytest.raises(StoreError, match="certificate"):
            open_at(refused).task(row.id)
    assert open_at(f"{misnamed}&{NO_NAME_CHECK[kind]}").task(row.id) == row


def test_mysql_takes_the_tls_options_of_its_own_client(open_at, galera, ca_file):
    def encrypted(url):
        def cipher(connection):
            connection.cursor.execute("SHOW STATUS LIKE 'Ssl_cipher'")
            return connection.cursor.fetchone()[1]

        return bool(open_at(url)._database.read(cipher))

    misnamed = f"{galera.replace('127.0.0.1', 'localhost')}?ssl-ca={ca_file(AUTHORITY)}"
    assert encrypted(f"{galera}?ssl-mode=REQUIRED") and encrypted(f"{galera}?ssl=true")
    assert encrypted(f"{misnamed}&ssl-mode=VERIFY_CA")
    assert not encrypted(f"{galera}?ssl-mode=DISABLED")
    for refused in (f"{misnamed}&ssl-mode=VERIFY_IDENTITY", f"{galera}?ssl-mode=VERIFY_CA"):
        with pytest.raises(StoreError, match="certificate"):
            encrypted(refused)


@pytest.mark.parametrize(
    ("kind", "option"),
    [("mysql", "ssl-mode=REQUIRED"), ("mysql", "ssl=true"), ("postgres", "ssl=true")],
)
def test_a_url_that_asks_for_tls_never_goes_in_the_clear(
    open_at, new_database, stack, kind, option
):
    url = new_database(kind)
    if kind == "postgres":
        url = stack.enter_context(pgbouncer(url))
    elif run_sql(url, "SHOW VARIABLES LIKE 'have_ssl'") != [("have_ssl", "DISABLED")]:
        missing("no MySQL server without TLS")
    with pytest.raises(StoreError, match=r"TLS|SSL"):
        open_at(f"{url}?{option}").migrate()


def test_redis_takes_the_tls_options_that_celery_does(open_at, stack, ca_file):
    url = stack.enter_context(redis_server(tls=True))
    checking = f"{url.replace('rediss', 'valkeys')}?ssl_cert_reqs=CERT_REQUIRED"
    row = create(open_at(f"{checking}&ssl_ca_certs={ca_file(AUTHORITY)}"))
    with pytest.raises(StoreError, match="certificate"):
        open_at(checking).task(row.id)
    unchecked = f"{url.replace('rediss', 'redis')}?ssl=true&ssl_cert_reqs=CERT_NONE&protocol=3"
    assert open_at(unchecked).task(row.id) == row


def test_of_several_postgres_hosts_the_one_that_takes_writes_is_used(open_at, new_database, stack):
    row = create(open_at(url := new_database("postgres")))
    parts, other = urlsplit(url), stack.enter_context(postgres_with_tls())
    run_sql(other, f"CREATE DATABASE {parts.path[1:]}")
    run_sql(other, f"ALTER DATABASE {parts.path[1:]} SET default_transaction_read_only = on")
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    first = f"127.0.0.1:{deaf.getsockname()[1]},127.0.0.1:{urlsplit(other).port},"
    assert open_at(url.replace("@", f"@{first}")).task(row.id) == row


def test_mysql_is_verified_by_the_systems_authorities_too(open_at, galera, ca_file, monkeypatch):
    url = f"{galera}?ssl_verify_identity=true"
    with pytest.raises(StoreError, match="certificate"):
        open_at(url).migrate()
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file(AUTHORITY)))
    create(open_at(url))
    with pytest.raises(StoreError, match="certificate"):
        open_at(url.replace("127.0.0.1", "localhost")).migrate()


def test_processes_start_at_once_on_a_cluster_that_refuses_locks(open_at, galera, monkeypatch):
    query = pymysql.Connection.query

    def as_percona(connection, sql, *options):
        if "_LOCK(" in str(sql):
            sql = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1105, MESSAGE_TEXT = 'prohibited'"
        return query(connection, sql, *options)

    monkeypatch.setattr(pymysql.Connection, "query", as_percona)
    run_sql(galera, "CREATE DATABASE fresh")
    stores = [open_at(galera.replace("/test", "/fresh")) for _ in range(4)]

    def migrated(store):
        # A cluster aborts whatever is in the way of another's DDL. A worker then tries again.
        with suppress(StoreError):
            return store.migrate()

    race(*(partial(eventually, partial(migrated, store)) for store in stores))
    for store in stores:
        create(store)
    assert stores[0].count_in_phase("agent", Phase.WAITING) == 4


def instead_of_a_column(packet):
    kind = pymysql.protocol.FieldDescriptorPacket
    read = kind.__init__
    return kind, "__init__", lambda column, _, encoding: read(column, packet, encoding)


@pytest.mark.parametrize(
    "damage",
    [
        (pymysql.protocol.MysqlPacket, "is_eof_packet", lambda _: False),
        instead_of_a_column(b"\xfe\0\0\2\0"),
        instead_of_a_column(b"\0\0\0\2\0\0\0"),
    ],
    ids=["no end of the columns", "an early EOF", "an early OK"],
)
def test_a_reply_that_a_cluster_breaks_off_is_a_passing_failure(
    open_at, galera, monkeypatch, damage
):
    store = open_at(galera)
    row = create(store)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="broke off"):
        patch.setattr(*damage)
        store.task(row.id)
    assert store.task(row.id) == row


def test_the_feed_waits_for_no_id_that_a_cluster_skips(open_at, galera):
    store = open_at(galera)
    row = append(store, create(store), chunk())
    with closing(store.feed()) as feed:
        append(store, append(store, row, chunk()), chunk())
        assert list(feed.poll(0)) == [row.id]
        (last,), (before,) = run_sql(galera, "SELECT id FROM a2a_changes ORDER BY id DESC LIMIT 2")
        assert (feed._cursor, last - before) == (last, 3)


def test_an_event_of_any_size_gets_through_mysqls_packets(open_at, galera):
    store = open_at(galera)
    row = append(store, create(store), chunk(large := b"x" * 1_000_000), notes={"saved": large})
    assert (bodies(store, row.id)[1], store.notes(row.id)) == (large, {"saved": large})


def test_a_row_beyond_mysqls_packet_is_refused_for_good(open_at, galera):
    store = open_at(galera)
    with pytest.raises(StoreRefusedError, match="max_allowed_packet of 262,144 bytes"):
        create(store, context_id="x" * 300_000)
    create(store)


@pytest.mark.parametrize(
    ("kind", "setting", "lowest"),
    [
        ("sqlite", "sql.sqlite.LOWEST_VERSION", (99, 1)),
        ("mysql", "sql.mysql.LOWEST_VERSIONS", {"MySQL": (99, 1), "MariaDB": (99, 1)}),
        ("postgres", "sql.postgres.LOWEST_VERSION", (99, 1)),
        ("redis", "redis.checks.LOWEST_VERSION", (99, 1)),
    ],
)
def test_a_version_that_is_too_old_is_named(
    open_at, new_database, monkeypatch, kind, setting, lowest
):
    monkeypatch.setattr(f"a2a_flask.store.{setting}", lowest)
    with pytest.raises(StoreError, match=r"needs \w+ 99\.1 or later, and this is \d+\.\d+"):
        open_at(new_database(kind)).migrate()


def test_a_server_that_accepts_and_says_nothing_is_given_up_on(open_at, stack):
    """Within the time for connecting, and not that for a query: gunicorn kills a slow starter."""
    pool = stack.enter_context(ThreadPoolExecutor())
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"127.0.0.1:{silent.getsockname()[1]}"
    urls = [
        f"mysql://{address}/a?connect_timeout=1",
        f"postgresql://{address}/a?connect_timeout=2",
        f"redis://{address}/0?socket_connect_timeout=1",
    ]
    for attempt in [pool.submit(open_at(url).leases.renew, "worker", 30) for url in urls]:
        assert isinstance(attempt.exception(timeout=20), StoreError)
