"""What holds of each database as a whole, seen from behind the store's back."""

import os
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import pytest
import redis

from a2a_flask.store.base import StoreError, UnfitError
from a2a_flask.store.records import Phase, Scope, Search
from tests.store.samples import (
    append,
    bodies,
    chunk,
    create,
    creation,
    new_row,
    race,
    receipt_for,
    status,
    webhook_for,
)
from tests.support.databases import run_sql, split_redis_url
from tests.support.proxy import through

SERVERS = ["mysql", "postgres", "redis"]


def contents(url):
    """Every row or key that belongs to a task."""
    if url.startswith("redis"):
        server, prefix = split_redis_url(url)
        with redis.Redis.from_url(server) as client:
            return {key: client.dump(key) for key in client.scan_iter(f"{prefix}:*", 10_000)}
    tables = ("tasks", "events", "notes", "receipts", "webhooks")
    return {table: run_sql(url, f"SELECT * FROM a2a_{table}") for table in tables}


def test_delete_leaves_nothing_behind(open_at, shared_database):
    store = open_at(shared_database)
    store.migrate()
    empty = contents(shared_database)
    rows = [new_row(), new_row(), new_row(phase=Phase.ANSWERED)]
    for row in rows:
        store.commit([creation(row, receipt=receipt_for(row, row.id), webhook=webhook_for(row))])
        store.webhooks.put(webhook_for(row, "idle", due=None))
    for row in rows[:2]:
        append(store, row, chunk(), status(), notes={"saved": b"x"}, phase=Phase.ENDED, updated=9)

    store.delete([])
    store.delete([rows[1].id, rows[2].id, "unknown"])
    assert bodies(store, rows[0].id) == [b"first", b"chunk", b"status"]
    assert store.receipt(receipt_for(rows[0], rows[0].id).key)
    assert contents(shared_database) != empty
    store.delete([rows[0].id])
    assert contents(shared_database) == empty


def test_racing_first_tasks_of_a_caller_are_all_taken_and_counted(open_at, shared_database):
    store = open_at(shared_database)
    store.migrate()
    for caller in map(str, range(60)):
        scope = Scope("agent", "", caller)
        race(*[partial(create, store, scope=scope)] * 3)
        assert store.count(Search(scope)) == 3


def test_two_stores_in_one_process_keep_to_their_own_databases(open_at, any_database, new_database):
    kind = (
        urlsplit(any_database).scheme.replace("postgresql", "postgres").replace("mariadb", "mysql")
    )
    one, other = open_at(any_database), open_at(new_database(kind))
    rows = race(*(lambda store=store: create(store) for store in (one, other)))
    assert [one.task(row.id) for row in rows] == [rows[0], None]
    assert [other.task(row.id) for row in rows] == [None, rows[1]]


@pytest.mark.parametrize("kind", SERVERS)
def test_connections_dropped_while_idle_cost_no_operation(open_at, new_database, stack, kind):
    proxy, url = through(stack, new_database(kind))
    store = open_at(url)
    store.migrate()
    rows = race(*[lambda: create(store)] * 6)
    for row in rows:
        assert store.task(row.id) == row
        proxy.cut()
        append(store, row, chunk())


@pytest.mark.parametrize("kind", SERVERS)
def test_a_store_raises_its_own_error_in_an_outage_and_recovers(open_at, new_database, stack, kind):
    proxy, url = through(stack, new_database(kind))
    store = open_at(url)
    row = create(store)
    with closing(store.feed()) as feed:
        proxy.down()
        # More often than there are connections, so that a slot that leaks would show.
        for _ in range(20):
            for call in (lambda: store.task(row.id), lambda: create(store), store.feed):
                with pytest.raises(StoreError) as raised:
                    call()
                assert "busy" not in str(raised.value)
        with pytest.raises(StoreError):
            feed.poll(0)
    proxy.up()
    assert store.task(row.id) == row
    append(store, row, chunk())


@pytest.mark.parametrize("kind", SERVERS)
def test_a_failed_login_does_not_repeat_the_password(open_at, new_database, kind):
    parts = urlsplit(new_database(kind))
    netloc = f"a2a_nobody:hunter2%40%C3%A9%F0%9F%98%80@{parts.netloc.rpartition('@')[2]}"
    with pytest.raises(StoreError) as raised:
        open_at(parts._replace(netloc=netloc).geturl()).migrate()
    assert "hunter2" not in str(raised.value)
    assert raised.value.__suppress_context__


@pytest.mark.parametrize("kind", SERVERS)
def test_options_in_the_url_reach_the_driver(open_at, new_database, kind):
    url = new_database(kind)
    url += "&" if "?" in url else "?"
    create(open_at(url + ("socket_timeout=20" if kind == "redis" else "connect_timeout=20")))


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        *(("mysql", f"{name}=x") for name in ("charset", "collation", "sql_mode", "init_command")),
        *(("postgres", f"{name}=x") for name in ("service", "client_encoding", "options")),
        ("postgres", "options=-cx%3D1"),
        ("postgres", "port=1,2"),
        ("redis", "db=99999"),
        ("redis", "client_name=a+b"),
    ],
)
def test_a_value_that_fails_only_at_login_is_no_outage(open_at, new_database, kind, option):
    url = new_database(kind)
    with pytest.raises(UnfitError, match=rf"URL \(.*{option.partition('=')[0]}"):
        open_at(f"{url}{'&' if '?' in url else '?'}{option}").migrate()


def test_a_sqlite_file_is_made_with_its_folder_for_its_owner_alone(open_at, tmp_path):
    create(open_at(f"sqlite:///{tmp_path}/new folder/a2a.db"))
    modes = {path.name: os.stat(path).st_mode & 0o777 for path in tmp_path.glob("new folder/*")}
    assert modes == dict.fromkeys(["a2a.db", "a2a.db-wal", "a2a.db-shm"], 0o600)


def test_a_file_that_is_no_database_is_the_stores_error(open_at, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    for path in ("notes.txt", "notes.txt/a2a.db", "."):
        with pytest.raises(StoreError):
            open_at(f"sqlite:///{tmp_path}/{path}").migrate()


def test_postgresql_tables_may_live_in_the_apps_own_schema(open_at, new_database):
    run_sql(url := new_database("postgres"), "CREATE SCHEMA own")
    url += "?options=-csearch_path%3Down"
    row = create(open_at(url))
    assert open_at(url).task(row.id) == row


def test_a_redis_url_that_asks_for_text_serves_too(open_at, new_database):
    store = open_at(new_database("redis") + "&decode_responses=True")
    row = create(store)
    assert store.task(row.id, row.scope) == row
