"""SQLite's files: taken away under a running store, and kept from the WAL-reset bug."""

import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from a2a_flask.protocol.errors import UnavailableError
from a2a_flask.store.base import StoreError
from a2a_flask.store.records import Change
from a2a_flask.testing import connect
from tests.store.samples import append, bodies, chunk, create, stalling_entry
from tests.support.databases import run_sql

MIB = 1024 * 1024


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data/a2a.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def test_no_send_is_acknowledged_once_the_file_is_deleted(make_app, path, url, caplog):
    with connect(make_app(A2A_DATABASE_URL=url)) as client:
        client.send("hello")
        shutil.rmtree(path.parent)
        with pytest.raises(UnavailableError):
            client.send("hello")
    assert f"{path} was deleted or replaced" in caplog.text
    assert not path.parent.exists()


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_a_commit_fails_if_a_file_goes_while_it_runs(open_at, path, url, suffix):
    store = open_at(url)
    row = create(store)
    entry = stalling_entry(path.with_name(path.name + suffix).unlink)
    for call in (lambda: store.commit([Change(row, row.fence, 1, [entry])]), store.feed):
        with pytest.raises(StoreError, match="deleted or replaced"):
            call()


def test_a_closed_store_has_no_file_open_for_a_fork_to_inherit(open_at, path, url):
    store, begun = open_at(url), threading.Event()
    row = create(store)
    entry = stalling_entry(lambda: (begun.set(), time.sleep(0.05)))
    with ThreadPoolExecutor() as pool:
        under_way = pool.submit(store.commit, [Change(row, row.fence, 1, [entry])])
        assert begun.wait(30)
        store.close()
        assert [file for file in psutil.Process().open_files() if str(path) in file.path] == []
    assert under_way.result() == [2]
    with pytest.raises(StoreError, match="closed"):
        store.task(row.id)


def test_a_file_and_its_replacement_both_stay_whole(open_at, path, url):
    store = open_at(url)
    early = create(store)
    run_sql(url, f"VACUUM INTO '{path.parent}/backup.db'")
    late = create(store)
    path.rename(path.with_name("old.db"))
    path.with_name("backup.db").rename(path)
    with pytest.raises(StoreError, match="deleted or replaced"):
        create(store)
    store.close()
    for name, rows in {"a2a.db": [early, None], "old.db": [early, late]}.items():
        reopened = open_at(each := f"sqlite:///{path.with_name(name)}")
        assert [reopened.task(row.id) for row in (early, late)] == rows
        assert run_sql(each, "PRAGMA integrity_check") == [("ok",)]


def test_a_link_to_the_file_serves(open_at, path, url, tmp_path):
    row = create(open_at(url))
    (tmp_path / "link.db").symlink_to(path)
    append(open_at(f"sqlite:///{tmp_path}/link.db"), row, chunk())


def test_the_wal_stays_short_and_is_copied_only_while_nobody_can_commit(
    open_at, path, url, monkeypatch
):
    """A commit beside a checkpoint is what the WAL-reset bug needs."""
    connect_plainly, could_commit = sqlite3.connect, []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect_plainly(path, timeout=0)) as other:
                try:
                    could_commit.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_commit.append(False)

    def connect_traced(*arguments, **options):
        connection = connect_plainly(*arguments, **options)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_traced)
    store = open_at(url)
    row = create(store)
    for _ in range(30):
        size, checkpoints = path.stat().st_size, len(could_commit)
        row = append(store, row, chunk(b"x" * MIB))
        assert path.stat().st_size == size or len(could_commit) > checkpoints
        assert path.with_name("a2a.db-wal").stat().st_size < 10 * MIB
    assert set(could_commit) == {False}
    assert len(bodies(store, row.id)) == 31
