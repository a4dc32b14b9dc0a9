"""PostgreSQL behind PgBouncer in transaction mode, whose sessions the app shares."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest

from a2a_flask.store.base import StoreError, UnfitError
from a2a_flask.store.records import Change
from a2a_flask.store.sql import migrations
from a2a_flask.testing import connect
from tests.store.samples import append, bodies, chunk, create, fence, race, stalling_entry, status
from tests.store.test_migrations import BUILDING, IS_VALID, back_to_version_1
from tests.support.databases import raw_connection, run_sql
from tests.support.own_servers import pgbouncer
from tests.support.waiting import eventually

LEFT_IN_SESSION = """
SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|isolation'
UNION SELECT statement FROM pg_prepared_statements
UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def direct(new_database):
    return new_database("postgres")


@pytest.fixture
def pooled(direct, stack):
    return stack.enter_context(pgbouncer(direct))


def test_processes_share_two_sessions_and_leave_nothing_in_them(open_at, pooled, stack):
    def work(store):
        row = create(store)
        for _ in range(8):  # psycopg would prepare a statement at its sixth use
            row = append(store, row, chunk())
            assert store.task(row.id) == row

    race(*(partial(work, open_at(pooled)) for _ in range(4)))
    for _ in range(2):
        app = stack.enter_context(closing(raw_connection(pooled)))
        app.execute("BEGIN")  # keeps this session, so the next connection gets the other
        assert app.execute(LEFT_IN_SESSION).fetchall() == []


def test_an_agent_serves_on_a_hosts_url(make_app, pooled):
    with connect(make_app(A2A_DATABASE_URL=f"{pooled}?pgbouncer=true")) as client:
        assert client.send("hello").text == "hello"


def test_one_process_migrates_at_a_time(open_at, pooled, monkeypatch):
    open_at(pooled).migrate()

    def once_only(database, dialect):
        database.execute_sql("ALTER TABLE a2a_tasks ADD COLUMN later INTEGER")

    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, once_only])
    assert race(*(open_at(pooled).migrate for _ in range(6))) == [len(migrations.STEPS)] * 6


def test_an_index_is_built_beside_writes(open_at, direct, pooled, stack):
    create(older := open_at(direct))
    back_to_version_1(direct)
    pool = stack.enter_context(ThreadPoolExecutor())
    with closing(raw_connection(direct)) as writing, writing.transaction():
        writing.execute("UPDATE a2a_tasks SET due = 0")
        migration = pool.submit(open_at(pooled).migrate)
        eventually(lambda: run_sql(direct, f"SELECT pid {BUILDING}"))
        create(older)
    assert migration.result() == len(migrations.STEPS)
    assert run_sql(direct, IS_VALID) == [(True,)]


def test_a_process_frozen_in_a_commit_loses_its_locks(open_at, pooled):
    freezing, healthy = open_at(pooled, lease=1), open_at(pooled)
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


def test_an_option_that_the_pooler_refuses_is_no_outage(open_at, pooled):
    with pytest.raises(UnfitError, match="unsupported startup parameter: options"):
        open_at(f"{pooled}?options=-cwork_mem%3D1MB").migrate()
