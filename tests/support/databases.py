"""A fresh, empty database of each kind, on the servers that the environment names."""

import os
import secrets
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

SERVER_VARIABLES = {
    "mysql": "A2A_TEST_MYSQL_URL",
    "postgres": "A2A_TEST_POSTGRES_URL",
    "redis": "A2A_TEST_REDIS_URL",
}
SQL_KINDS = ["sqlite", "mysql", "postgres"]
#: The stores that several processes can share.
SHARED_KINDS = [*SQL_KINDS, "redis"]
ALL_KINDS = ["memory", *SHARED_KINDS]


def missing(what):
    """Skip the test, except where everything is required to run."""
    if os.environ.get("A2A_TEST_REQUIRE_ALL"):
        pytest.fail(f"{what}, and A2A_TEST_REQUIRE_ALL is set")
    pytest.skip(what)


def server_url(kind):
    variable = SERVER_VARIABLES[kind]
    return os.environ.get(variable) or missing(f"no {kind} server: {variable} is not set")


def raw_connection(url):
    """A driver's own connection in autocommit mode, for going behind the store's back."""
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        import sqlite3

        return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None, timeout=10)
    if parts.scheme.startswith("postgres"):
        import psycopg

        return psycopg.connect(url, autocommit=True)
    import pymysql

    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        database=parts.path.lstrip("/"),
        autocommit=True,
        # PyMySQL would load the system's certificates for each connection.
        ssl_disabled=True,
    )


def split_redis_url(url):
    """The server's URL as redis-py takes it, and the prefix of the store's keys."""
    server, _, query = url.partition("?")
    return server, parse_qs(query)["prefix"][0]


def run_sql(url, statement):
    with closing(raw_connection(url)) as connection:
        cursor = connection.cursor()
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


@contextmanager
def fresh_database(kind, folder):
    """Yields its URL, and removes it afterwards."""
    name = f"a2a_test_{secrets.token_hex(6)}"
    if kind == "memory":
        yield "memory://"
    elif kind == "sqlite":
        yield f"sqlite:///{folder}/{name}.db"
    elif kind == "redis":
        import redis

        server = server_url(kind)
        try:
            yield f"{server}?prefix={name}&accept_loss=true"
        finally:
            with redis.Redis.from_url(server) as client:
                if keys := list(client.scan_iter(f"{name}:*", count=10_000)):
                    client.unlink(*keys)
    else:
        server = server_url(kind)
        run_sql(server, f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server)._replace(path=f"/{name}").geturl()
        finally:
            run_sql(server, f"DROP DATABASE {name}" + (" WITH (FORCE)" * (kind == "postgres")))
