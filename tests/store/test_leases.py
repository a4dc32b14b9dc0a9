"""Leases, when the store's clock is set."""

import os
import signal
import time

import pytest
import redis

from a2a_flask import Client, TaskState
from a2a_flask.store.leases import new_worker_id
from tests.support.databases import run_sql, split_redis_url
from tests.support.waiting import eventually

HOUR = 3_600_000


def set_clock(url, milliseconds):
    """To the leases, a clock that is set forward is the same as their being moved back."""
    if not url.startswith("redis"):
        run_sql(url, f"UPDATE a2a_workers SET expires = expires - ({milliseconds})")
        return
    server, prefix = split_redis_url(url)
    with redis.Redis.from_url(server, decode_responses=True) as client:
        for worker, lease in client.hgetall(key := f"{prefix}:1:workers").items():
            expires, suspect = lease.split()
            client.hset(key, worker, f"{int(expires) - milliseconds} {suspect}")


@pytest.fixture(params=["sqlite", "redis"])
def url(request, new_database):
    return new_database(request.param)


@pytest.mark.parametrize("in_grace", [False, True])
def test_a_clock_set_back_keeps_no_dead_process_alive(open_at, url, in_grace):
    store = open_at(url)
    store.leases.renew(dead := new_worker_id(0.2), -1 if in_grace else 0.2)
    assert store.leases.living(0.1) == {dead}
    set_clock(url, -HOUR)
    newcomer = open_at(url)
    eventually(lambda: not newcomer.leases.living(0.1))


def test_a_killed_workers_task_is_recovered_though_the_clock_was_set_back(gunicorn, tmp_path):
    server = gunicorn(A2A_DATABASE_URL=(url := f"sqlite:///{tmp_path}/a2a.db"), A2A_LEASE_SECONDS=1)
    with Client(server.url) as client:
        task = client.send("sleep 600", wait=False)
        eventually(lambda: client.get_task(task).state is TaskState.WORKING)
        server.signal(signal.SIGSTOP)  # so that the next worker sees only the new time
        os.kill(server.children()[0], signal.SIGKILL)
        set_clock(url, -HOUR)
        server.signal(signal.SIGCONT)
        eventually(lambda: client.get_task(task).state is TaskState.FAILED)


def test_a_clock_set_forward_cuts_no_lease_short(open_at, url):
    store = open_at(url)
    store.leases.living(0)
    store.leases.renew(worker := new_worker_id(600), 600)
    set_clock(url, HOUR)
    assert [store.leases.living(-1) for _ in range(3)] == [{worker}] * 3


def test_a_process_that_starts_after_the_clock_was_set_forward_gives_the_grace(open_at, url):
    open_at(url).leases.renew(worker := new_worker_id(600), 600)
    set_clock(url, HOUR)
    newcomer = open_at(url)
    assert [newcomer.leases.living(200) for _ in range(3)] == [{worker}] * 3


def test_a_lease_longer_than_our_own_is_honoured(open_at, url):
    store = open_at(url, lease=0.001)
    store.leases.renew(worker := new_worker_id(600), 600)
    for _ in range(4):
        assert store.leases.living(0) == {worker}
        time.sleep(0.005)


def test_a_stored_lease_that_states_no_length_runs_out(open_at, url):
    store = open_at(url)
    store.leases.renew("of-format-1", 600)
    eventually(lambda: not store.leases.living(0))


def test_processes_that_each_live_for_one_sweep_bury_the_dead_between_them(open_at, url):
    open_at(url).leases.renew(new_worker_id(600), -1)
    assert open_at(url).leases.living(0.01)
    eventually(lambda: not open_at(url).leases.living(0.01))
