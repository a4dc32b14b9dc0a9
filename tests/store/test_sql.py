"""The traps of the SQL databases and their drivers."""

import json
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from a2a_flask.store.address import Address
from a2a_flask.store.base import StoreError, StoreRefusedError
from a2a_flask.store.records import Change, Head, Scope
from a2a_flask.store.sql.pool import Pool
from a2a_flask.store.sql.sqlite import Memory
from a2a_flask.testing import connect
from tests.store.samples import (
    append,
    bodies,
    chunk,
    create,
    fence,
    stalling_entry,
    status,
    webhook_for,
)
from tests.support.databases import SQL_KINDS, raw_connection, run_sql
from tests.support.servers import ROOT
from tests.support.waiting import eventually

on_servers = pytest.mark.parametrize("kind", ["mysql", "postgres"])
on_all = pytest.mark.parametrize("kind", SQL_KINDS)


def announce(connection, task_id):
    heads = json.dumps({task_id: [2, "fence"]})
    connection.cursor().execute(f"INSERT INTO a2a_changes (heads) VALUES ('{heads}')")


@on_servers
def test_the_feed_brings_a_commit_that_a_later_one_overtook(open_at, new_database, kind):
    store = open_at(url := new_database(kind))
    row = create(store)
    with closing(store.feed()) as feed, closing(raw_connection(url)) as slow:
        slow.cursor().execute("BEGIN")
        announce(slow, "slow")
        append(store, row, chunk())
        assert list(feed.poll(0)) == [row.id]
        slow.cursor().execute("COMMIT")
        assert feed.poll(0) == {"slow": Head(2, "fence")}
        assert feed.poll(0) == {}


@on_servers
def test_the_feed_gives_up_on_the_gap_of_a_rollback(open_at, new_database, kind, monkeypatch):
    monkeypatch.setattr("a2a_flask.store.sql.feed._GAP_SECONDS", -1)
    store = open_at(url := new_database(kind))
    row = create(store)
    with closing(store.feed()) as feed, closing(raw_connection(url)) as failing:
        failing.cursor().execute("BEGIN")
        announce(failing, "never")
        failing.cursor().execute("ROLLBACK")
        append(store, row, chunk())
        assert (list(feed.poll(0)), feed.poll(0)) == ([row.id], {})
        assert [(feed._cursor,)] == run_sql(url, "SELECT MAX(id) FROM a2a_changes")


@on_all
def test_the_feeds_table_shrinks_to_one_row_when_all_is_quiet(open_at, new_database, kind):
    store = open_at(url := new_database(kind))
    row = create(store)
    for _ in range(5):
        row = append(store, row, chunk())
    for left in (5, 1):
        store.prune_feed()
        assert run_sql(url, "SELECT COUNT(*) FROM a2a_changes") == [(left,)]


def test_a_serving_process_prunes_the_feed(make_app, new_database):
    with connect(make_app(A2A_DATABASE_URL=(url := new_database()), A2A_LEASE_SECONDS=1)) as client:
        for _ in range(3):
            client.send("hello")
        eventually(lambda: run_sql(url, "SELECT COUNT(*) FROM a2a_changes") == [(1,)])


@on_servers
def test_a_process_frozen_in_a_commit_loses_its_locks(open_at, new_database, kind):
    url = new_database(kind)
    freezing, healthy = open_at(url, lease=1), open_at(url)
    row = create(healthy)
    frozen, thawed = threading.Event(), threading.Event()
    entries = [chunk(), chunk(), stalling_entry(lambda: (frozen.set(), thawed.wait()))]

    def take_over():
        with suppress(StoreError):
            return append(healthy, row, status(), fence=fence())

    with ThreadPoolExecutor() as pool:
        late = pool.submit(freezing.commit, [Change(row, row.fence, 1, entries)])
        try:
            assert frozen.wait(30)
            eventually(take_over, 20)
        finally:
            thawed.set()
        assert isinstance(late.exception(), StoreError)
    assert bodies(healthy, row.id) == [b"first", b"status"]


@pytest.mark.parametrize("kind", ["memory", *SQL_KINDS])
def test_a_commit_that_is_interrupted_is_undone(open_at, new_database, kind):
    def interrupt():
        raise KeyboardInterrupt

    store = open_at(new_database(kind))
    row = create(store)
    with pytest.raises(KeyboardInterrupt):
        store.commit([Change(row, row.fence, 1, [chunk(), stalling_entry(interrupt)])])
    append(store, row, status())
    assert bodies(store, row.id) == [b"first", b"status"]


@on_all
def test_a_commit_that_the_database_refuses_keeps_no_lock(open_at, new_database, kind):
    store = open_at(url := new_database(kind))
    row = create(store)
    run_sql(url, f"INSERT INTO a2a_events VALUES ('{row.id}', 2, 0, 0, 'in the way')")
    with pytest.raises(StoreRefusedError) as kept_with_its_traceback:
        append(store, row, chunk(b"hunter2"))
    assert "hunter2" not in str(kept_with_its_traceback.value)
    assert append(open_at(url), row, due=1) == store.task(row.id)


@on_all
def test_the_tables_live_beside_the_apps_own(open_at, new_database, kind):
    url = new_database(kind)
    for table in ("tasks", "events", "notes", "workers"):
        run_sql(url, f"CREATE TABLE {table} (id INTEGER)")
        run_sql(url, f"INSERT INTO {table} VALUES (7)")
    store = open_at(url)
    store.delete([append(store, create(store), chunk(), notes={"saved": b"x"}).id])
    assert run_sql(url, "SELECT * FROM tasks, events, notes, workers") == [(7, 7, 7, 7)]


def test_postgres_may_keep_the_tables_in_a_schema_of_their_own(open_at, new_database):
    url = new_database("postgres")
    outside = create(open_at(url))
    run_sql(url, "CREATE SCHEMA agents")
    one, other = (open_at(f"{url}?options=-csearch_path%3Dagents") for _ in range(2))
    row = create(one)
    assert (other.task(row.id), other.task(outside.id)) == (row, None)


def test_a_latin1_database_holds_any_text(open_at, new_database):
    run_sql(url := new_database("mysql"), "ALTER DATABASE CHARACTER SET latin1")
    store = open_at(url)
    row = create(store, scope=Scope("agent", "東京", "😀"), context_id="😀")
    assert store.task(row.id) == row


@on_all
def test_debug_logs_hold_nothing_that_is_stored(open_at, new_database, kind, caplog):
    caplog.set_level(logging.DEBUG)
    store = open_at(new_database(kind))
    row = append(store, create(store), chunk(b"hunter2"))
    store.webhooks.put(webhook_for(row, config=b"hunter2"))
    assert caplog.text
    assert "hunter2" not in caplog.text


def test_a_connection_goes_to_whoever_has_waited_longest():
    pool = Pool(Memory(Address("memory"), 30), 1)
    order = []

    def hold(connection):
        waiter.start()
        eventually(lambda: pool._places.waiting)

    waiter = threading.Thread(target=pool.use, args=[lambda c: order.append("waiter")])
    pool.use(hold)
    pool.use(lambda c: order.append("latecomer"))
    waiter.join()
    pool.close()
    assert order == ["waiter", "latecomer"]


GREENLETS = """
import peewee  # before the patch, as an app that uses it may
from gevent import monkey; monkey.patch_all()
import sys, gevent
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.testing import connect
from tests.store.samples import append, bodies, chunk, create
from tests.support.databases import raw_connection

store = open_store(Address.parse(sys.argv[1]), 30)
row = create(store)
holder = raw_connection(sys.argv[1])
holder.cursor().execute("BEGIN")
holder.cursor().execute("UPDATE a2a_tasks SET due = 0")
blocked = gevent.spawn(append, store, row, chunk())
gevent.sleep(0.05)
assert store.task(row.id) == row and not blocked.ready()
holder.cursor().execute("COMMIT")
blocked.get()

def work(body):
    return bodies(store, append(store, create(store), chunk(body)).id)[1] == body

assert all(g.get() for g in [gevent.spawn(work, b"%d" % n) for n in range(50)])
"""


@on_all
def test_a_greenlet_that_waits_for_a_lock_holds_up_no_other(new_database, kind):
    script = GREENLETS if kind == "sqlite" else GREENLETS.replace("import peewee", "")
    command = [sys.executable, "-c", script, new_database(kind)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
