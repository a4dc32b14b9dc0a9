"""Creating the schema, and refusing one that this version cannot read."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import peewee
import pytest
import redis

from a2a_flask.protocol.errors import UnavailableError
from a2a_flask.store.base import FormatError, StoreError
from a2a_flask.store.records import Phase
from a2a_flask.store.sql import dialects, migrations, models
from a2a_flask.testing import connect
from tests.store.samples import create, race
from tests.support.databases import (
    SHARED_KINDS,
    SQL_KINDS,
    raw_connection,
    run_sql,
    split_redis_url,
)
from tests.support.servers import ROOT
from tests.support.waiting import eventually

BUILDING = (
    "FROM pg_stat_activity WHERE datname = current_database() "
    "AND query LIKE 'CREATE INDEX%' AND wait_event_type = 'Lock'"
)
IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = 'a2a_tasks_open'::regclass"

# Forked after the imports, and let go together.
EIGHT_AT_ONCE = """
import multiprocessing, sys
import a2a_flask.store.redis.store, a2a_flask.store.sql.store
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from tests.store.samples import create

def start(url):
    store = open_store(Address.parse(url), 30)
    together.wait()
    create(store)

context = multiprocessing.get_context("fork")
together = context.Barrier(8)
with context.Pool(8) as pool:
    for url in sys.argv[1:]:
        pool.map(start, [url] * 8, chunksize=1)
"""


def pretend_newer(url):
    if url.startswith("redis"):
        server, prefix = split_redis_url(url)
        with redis.Redis.from_url(server) as client:
            client.set(f"{prefix}:format", 99)
    else:
        run_sql(url, "INSERT INTO a2a_schema (version) VALUES (99)")


@pytest.mark.parametrize("kind", SHARED_KINDS)
def test_eight_processes_start_at_once_on_an_empty_database(open_at, new_database, kind):
    urls = [new_database(kind) for _ in range(2)]
    command = [sys.executable, "-c", EIGHT_AT_ONCE, *urls]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [open_at(url, migrate=False).count_in_phase("agent", Phase.WAITING) for url in urls] == [
        8,
        8,
    ]


def test_without_automatic_migration_the_command_makes_the_schema(
    make_app, shared_database, caplog
):
    app = make_app(A2A_DATABASE_URL=shared_database, A2A_AUTO_MIGRATE=False)
    with connect(app) as client:
        with pytest.raises(UnavailableError):
            client.send("hello")
        assert "flask a2a migrate" in caplog.text

        elsewhere = make_app(A2A_DATABASE_URL=shared_database, A2A_AUTO_MIGRATE=False)
        for _ in range(2):
            result = elsewhere.test_cli_runner().invoke(args=["a2a", "migrate"])
            assert (result.exit_code, result.stdout) == (0, "The schema is at version 3.\n")
        assert client.send("hello").text == "hello"


def test_a_newer_schema_is_refused(make_app, open_at, shared_database):
    open_at(shared_database).migrate()
    pretend_newer(shared_database)
    for migrate in (True, False):
        with pytest.raises(FormatError, match=r"version 99.*Upgrade a2a-flask"):
            create(open_at(shared_database, migrate=migrate))
    app = make_app(A2A_DATABASE_URL=shared_database)
    result = app.test_cli_runner().invoke(args=["a2a", "migrate"])
    assert result.exit_code == 1
    assert "Upgrade a2a-flask" in result.stderr


def test_gunicorn_stops_at_a_newer_schema(gunicorn, open_at, new_database):
    open_at(url := new_database()).migrate()
    pretend_newer(url)
    server = gunicorn(ready=False, A2A_DATABASE_URL=url)
    assert server.wait() != 0
    assert "Upgrade a2a-flask" in server.log


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_a_later_step_runs_once_and_keeps_the_tasks(open_at, new_database, kind, monkeypatch):
    row = create(open_at(url := new_database(kind)))

    def add_column(database, dialect):
        database.execute_sql("ALTER TABLE a2a_tasks ADD COLUMN later INTEGER")

    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, add_column])
    with pytest.raises(FormatError, match="flask a2a migrate"):
        open_at(url, migrate=False).task(row.id)
    assert race(*(open_at(url).migrate for _ in range(4))) == [len(migrations.STEPS)] * 4
    assert open_at(url, migrate=False).task(row.id) == row


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_a_migration_that_died_before_it_was_recorded_is_run_again(open_at, new_database, kind):
    open_at(url := new_database(kind)).migrate()
    run_sql(url, "DELETE FROM a2a_schema")
    run_sql(url, "DROP TABLE a2a_webhooks")
    store = open_at(url)
    assert store.webhooks.of_task(create(store).id) == []


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_the_steps_make_what_they_made_when_released(open_at, new_database, kind, caplog):
    """``ddl/KIND_N.sql`` holds the statements of step N. A new step adds files, and edits none."""
    caplog.set_level(logging.DEBUG, "peewee")
    version = open_at(new_database(kind)).migrate()
    statements = (record.msg[0] for record in caplog.records if record.name == "peewee")
    made = [f"{sql};" for sql in statements if sql.startswith(("CREATE", "ALTER", "DROP"))]
    files = (Path(__file__).parent / f"ddl/{kind}_{n + 1}.sql" for n in range(version))
    assert made == [line for file in files for line in file.read_text().splitlines()]


def test_every_table_and_index_of_the_models_is_made_by_a_step(open_at, new_database):
    open_at(url := new_database()).migrate()
    declared = {
        part._name if isinstance(part, peewee.Index) else part._meta.table_name
        for part in vars(models).values()
        if isinstance(part, peewee.Index) or models.Table in getattr(part, "__bases__", ())
    }
    made = run_sql(url, "SELECT name FROM sqlite_master WHERE sql IS NOT NULL")
    assert {name for (name,) in made} == declared


def back_to_version_1(url):
    run_sql(url, "DELETE FROM a2a_schema WHERE version > 1")
    run_sql(url, "DROP INDEX a2a_tasks_open" + " ON a2a_tasks" * url.startswith("mysql"))


def test_postgres_takes_writes_while_an_index_is_built(open_at, new_database, stack):
    older = open_at(url := new_database("postgres"))
    create(older)
    back_to_version_1(url)
    pool = stack.enter_context(ThreadPoolExecutor())
    # An open write holds up the build, as a large table would.
    with closing(raw_connection(url)) as writing, writing.transaction():
        writing.execute("UPDATE a2a_tasks SET due = 0")
        migrations_under_way = [pool.submit(open_at(url).migrate) for _ in range(2)]
        eventually(lambda: run_sql(url, f"SELECT pid {BUILDING}"))
        assert older.task(create(older).id)
    assert [each.result() for each in migrations_under_way] == [len(migrations.STEPS)] * 2
    assert run_sql(url, IS_VALID) == [(True,)]


def test_postgres_builds_again_an_index_that_was_cut_short(open_at, new_database, stack):
    create(open_at(url := new_database("postgres")))
    back_to_version_1(url)
    pool = stack.enter_context(ThreadPoolExecutor())
    with closing(raw_connection(url)) as writing, writing.transaction():
        writing.execute("UPDATE a2a_tasks SET due = 0")
        migration = pool.submit(open_at(url).migrate)
        eventually(lambda: run_sql(url, f"SELECT pg_cancel_backend(pid) {BUILDING}"))
        assert isinstance(migration.exception(), StoreError)
    assert run_sql(url, IS_VALID) == [(False,)]
    open_at(url).migrate()
    assert run_sql(url, IS_VALID) == [(True,)]


@pytest.mark.parametrize("kind", ["mysql", "postgres"])
def test_an_index_may_take_longer_than_a_query_may(open_at, new_database, stack, monkeypatch, kind):
    create(open_at(url := new_database(kind)))
    back_to_version_1(url)
    monkeypatch.setattr(dialects, "_QUERY_SECONDS", 1)
    pool = stack.enter_context(ThreadPoolExecutor())
    with closing(raw_connection(url)) as writing:
        writing.cursor().execute("BEGIN")
        writing.cursor().execute("UPDATE a2a_tasks SET due = 1")
        migration = pool.submit(open_at(url).migrate)
        with pytest.raises(TimeoutError):
            migration.result(1.5)
    assert migration.result() == len(migrations.STEPS)
