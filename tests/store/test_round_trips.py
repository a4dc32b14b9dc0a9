"""What a database across the network costs: a few round trips, however many tasks are in them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask.log.writer import Writer
from a2a_flask.protocol.states import TaskState
from a2a_flask.store.base import StoreError
from a2a_flask.store.records import NEVER, Change, Phase, Quota, Timer
from a2a_flask.store.sql.groups import Groups
from tests.store.samples import (
    bodies,
    chunk,
    create,
    creation,
    fence,
    new_row,
    receipt_for,
    status,
    webhook_for,
)
from tests.support.own_servers import pgbouncer
from tests.support.proxy import through
from tests.support.waiting import eventually


@pytest.fixture(params=["mysql", "postgres", "pgbouncer"])
def url(request, new_database, stack):
    if request.param == "pgbouncer":
        return stack.enter_context(pgbouncer(new_database("postgres"), pool_size=8))
    return new_database(request.param)


class Trips:
    """Counts a store's exchanges with its database, and holds them up while it is not ``open``."""

    def __init__(self, store):
        self.count, self.open = 0, threading.Event()
        self.open.set()
        self._exchange = store._database.dialect.exchange
        store._database.dialect.exchange = self

    def __call__(self, *arguments):
        self.count += 1
        assert self.open.wait(60)
        return self._exchange(*arguments)

    def of(self, work, *arguments):
        before = self.count
        return work(*arguments), self.count - before


def owners(row, *entries, **more):
    after = row._replace(seq=row.seq + len(entries))
    return Change(after, row.fence, row.seq, list(entries), by_owner=True, **more)


def test_a_group_of_any_size_takes_a_few_trips(open_at, url):
    trips = Trips(store := open_at(url))
    parent = create(store)
    rows = [new_row(parent=parent.id) for _ in range(30)]
    new = [creation(row, receipt=receipt_for(row, row.id)) for row in rows]
    assert trips.of(store.commit, new) == ([1] * 30, 1)
    assert trips.of(store.commit, [owners(r, notes={"step": b"1"}) for r in rows]) == ([1] * 30, 1)

    def hardest(row):
        paused = row._replace(state=TaskState.INPUT_REQUIRED, phase=Phase.ASKING, fence=fence())
        change = Change(paused, row.fence, None, [status()], timer=Timer(NEVER, "wake"))
        change.webhook, change.limits = webhook_for(row), ((Quota.OPEN, 100),)
        return change

    assert trips.of(store.commit, list(map(hardest, rows))) == ([2] * 30, 5)


def test_a_presumed_write_that_is_refused_takes_no_other_along(open_at, url):
    store = open_at(url)
    kept, taken, twin = create(store), create(store), new_row()
    store.commit([creation(twin, receipt=receipt_for(twin))])
    group = [
        owners(kept, chunk(b"kept")),
        owners(taken._replace(fence=fence()), chunk(b"stale"), notes={"step": b"stale"}),
        creation(second := new_row(), receipt=receipt_for(second)),
    ]
    for _ in range(2):  # the second time by a connection that has met a refusal
        assert store.commit(group[1:]) == [None, None]
    assert store.commit(group) == [2, None, None]
    assert (bodies(store, kept.id), bodies(store, taken.id)) == ([b"first", b"kept"], [b"first"])
    assert (store.notes(taken.id), store.task(second.id)) == ({}, None)


def test_a_commit_whose_answer_was_lost_is_never_reported_as_refused(open_at, url, stack):
    proxy, proxied = through(stack, url)
    store, direct = open_at(proxied), open_at(url)
    row, exchange = create(store), store._database.dialect.exchange

    def carried_out_and_cut(cursor, statements):
        store._database.dialect.exchange = exchange
        assert direct.commit([owners(row, chunk())]) == [2]
        proxy.cut()
        exchange(cursor, statements)

    store._database.dialect.exchange = carried_out_and_cut
    with pytest.raises(StoreError, match="broke during a commit"):
        store.commit([owners(row, chunk())])


def test_reads_and_wakes_that_must_wait_go_together(open_at, url):
    trips = Trips(store := open_at(url))
    rows = [new_row() for _ in range(40)]
    store.commit(list(map(creation, rows)))

    def all_at_once(groups, leaders, call, items):
        trips.open.clear()
        with ThreadPoolExecutor(len(items)) as pool:
            results = pool.map(call, items)
            eventually(lambda: len(groups._waiting) == len(items) - leaders)
            trips.open.set()
            return list(results)

    reads = store._database._queries, 5, store.task, [row.id for row in rows]
    found, count = trips.of(all_at_once, *reads)
    assert found == rows
    assert count <= 10
    wakes = store._wakes, 1, lambda row: store.settle(row, "wake", b"{}"), rows[:20] * 2
    settled, count = trips.of(all_at_once, *wakes)
    assert [settled[n] + settled[n + 20] for n in range(20)] == [1] * 20
    assert count == 4


@pytest.mark.parametrize(("repeatable", "fate"), [(True, type(None)), (False, StoreError)])
def test_a_group_outlives_a_leader_that_is_killed(repeatable, fate):
    entered, go = threading.Semaphore(0), threading.Event()

    def serve(requests):
        entered.release()
        go.wait(60)
        if "killed" in requests:
            raise KeyboardInterrupt
        return requests

    groups = Groups(serve, 1, repeatable=repeatable)
    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(groups.ask, "first")]
        entered.acquire()
        for request in ("killed", "bystander"):
            asked.append(pool.submit(groups.ask, request))
            eventually(lambda: len(groups._waiting) == len(asked) - 1)
        go.set()
    assert [type(each.exception()) for each in asked] == [type(None), KeyboardInterrupt, fate]
    assert groups.ask("later") == "later"


def test_nobody_waits_for_long_behind_a_query_that_hangs(monkeypatch):
    monkeypatch.setattr("a2a_flask.store.sql.groups._WAIT_SECONDS", 0.05)
    entered, go = threading.Event(), threading.Event()
    groups = Groups(lambda asked: (entered.set(), go.wait(60)) and asked, 1, repeatable=True)
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(groups.ask, "first")
        entered.wait(60)
        with pytest.raises(StoreError, match="busy"):
            groups.ask("second")
        go.set()
    assert (hanging.result(), groups.ask("third")) == ("first", "third")


def test_a_long_queue_of_writes_is_no_outage(open_at, monkeypatch):
    monkeypatch.setattr("a2a_flask.log.writer._PATIENCE_SECONDS", 1)
    monkeypatch.setattr("a2a_flask.log.writer._GROUP_WRITES", 1)
    store = open_at("memory://")
    writer = Writer(store, lambda *_: None, on_commit_time=lambda _: time.sleep(0.02))
    writes = [writer.enqueue(creation(new_row())) for _ in range(60)]
    writer.loops[0].start()
    try:
        assert writes[-1].result() == 1
    finally:
        writer.loops[0].stop()
