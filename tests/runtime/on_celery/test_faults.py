"""Celery's brokers, signals and pools at their worst."""

import os
import signal
import threading
from copy import deepcopy

import pytest

from a2a_flask import TaskState
from a2a_flask.store.base import StoreError
from a2a_flask.store.records import Phase
from a2a_flask.store.sql.store import SqlStore
from tests.support import fragile, wire
from tests.support.celery_app import CELERY_APP, Broker, celery_config, rabbitmq
from tests.support.proxy import through
from tests.support.waiting import eventually

#: So long that no repeated wake-up and no recovery comes to a test's aid.
UNAIDED = {"A2A_LEASE_SECONDS": 600}


@pytest.fixture(scope="module")
def rabbitmq_url(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("broker"), consumer_timeout=2) as url:
        yield url


@pytest.fixture(params=["redis", pytest.param("rabbitmq", marks=pytest.mark.slow)])
def broker_url(request, broker):
    return broker.url if request.param == "redis" else request.getfixturevalue("rabbitmq_url")


def impatient(broker_url):
    return {"CELERY": {"broker_url": broker_url, "broker_connection_timeout": 1}}


def test_wake_ups_go_to_whichever_address_of_the_broker_answers(web, worker, stack, broker_url):
    (first, first_url), (second, second_url) = (through(stack, broker_url) for _ in range(2))
    first.down()
    worker(**celery_config(broker_url))
    client = web(**celery_config([first_url, second_url]), **UNAIDED)
    assert client.wait(client.send("one", wait=False), timeout=30).text == "one"

    first.up()
    second.down()
    assert client.wait(client.send("two", wait=False), timeout=30).text == "two"


def test_a_silent_broker_is_noticed_and_loses_no_accepted_task(
    start, client_of, worker, stack, broker_url
):
    proxy, url = through(stack, broker_url)
    worker(**celery_config(broker_url))
    server = start(app=CELERY_APP, A2A_LEASE_SECONDS=2, **impatient(url))
    client = client_of(server)
    assert client.send("hello").text == "hello"
    proxy.mute()
    accepted = wire.send(server.url, "late", wait=False).json()["task"]["id"]

    eventually(lambda: "Cannot reach the Celery broker" in server.log)
    assert wire.send(server.url, "later").status_code == 503

    proxy.up()
    assert client.wait(accepted, timeout=30).text == "late"


def test_a_broker_that_is_silent_from_the_start_hangs_no_send(start, stack, broker_url, in_thread):
    proxy, url = through(stack, broker_url)
    proxy.mute()
    server = start(app=CELERY_APP, **impatient(url))
    sends = [in_thread(wire.send, server.url, "hello") for _ in range(20)]
    assert {send.result(15).status_code for send in sends} == {503}


def test_a_busy_worker_goes_on_after_redis_restarts(web, worker, stage, stack, tmp_path, broker):
    settings = {"worker_prefetch_multiplier": 1, "worker_enable_remote_control": False}
    config = {"CELERY": {"broker_url": broker.url, **settings}, **UNAIDED}
    celery, client = worker(**config), web(**config)
    stage.pid_running(client.send("hold", wait=False))
    prefetched = client.send("hello", wait=False)
    eventually(lambda: celery.log.count("] received") == 2)

    broker.kill()
    stage.mark("go")
    assert client.wait(prefetched, timeout=30).text == "hello"
    stack.enter_context(Broker(tmp_path, broker.port)).ready()
    assert client.wait(client.send("again", wait=False), timeout=20).text == "again"


def test_term_to_the_whole_process_group_lets_the_turns_finish(web, worker, stage):
    celery, client = worker(concurrency=2), web(**UNAIDED)
    task = client.send("hold", wait=False)
    stage.pid_running(task)
    os.killpg(celery.process.pid, signal.SIGTERM)
    eventually(lambda: "Warm shutdown" in celery.log)

    stage.mark("go")
    assert celery.wait() == 0
    assert client.wait(task).text == "attempt 1"


def test_a_handler_that_hangs_on_does_not_keep_its_place_in_the_threads_pool(web, worker, stage):
    limits = {"A2A_TURN_TIMEOUT": 1, "A2A_LEASE_SECONDS": 2}
    celery, client = worker(arguments=["--pool", "threads"], **limits), web(**limits)
    assert client.send("deaf").state is TaskState.FAILED
    assert client.wait(client.send("hello", wait=False), timeout=20).text == "hello"

    celery.signal(signal.SIGTERM)
    assert celery.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize("acks_late", [False, True])
def test_a_turn_may_outlast_rabbitmqs_consumer_timeout(web, worker, stage, rabbitmq_url, acks_late):
    config = {"CELERY": {"broker_url": rabbitmq_url, "task_acks_late": acks_late}, **UNAIDED}
    celery, client = worker(**config), web(**config)
    long = client.send("hold", wait=False)
    stage.pid_running(long)
    prefetched = client.send("hello", wait=False)
    eventually(lambda: "PRECONDITION_FAILED" in celery.log)

    stage.mark("go")
    assert client.wait(long, timeout=30).text == "attempt 1"
    assert client.wait(prefetched, timeout=30).text == "hello"
    assert stage.attempts(long) == stage.attempts(prefetched) == [1]
    assert celery.process.poll() is None


def test_a_handler_in_the_prefork_pool_may_have_children(web, worker, client_of):
    factory = {"FACTORY": "tests.support.forking_app:create_app"}
    worker(**factory)
    forks = client_of(f"{web(**factory).url}/forks")
    for way, result in {"pool": "3", "terminated": "-15", "exits": "7"}.items():
        assert forks.wait(forks.send(way, wait=False), timeout=20).text == result


def test_a_worker_with_a_sqlite_file_of_its_own_exits_and_says_why(web, worker, tmp_path):
    astray, client = worker(A2A_DATABASE_URL=f"sqlite:///{tmp_path}/own.db"), web()
    client.send("hi", wait=False)
    eventually(lambda: astray.process.poll() is not None, 60, "the worker to exit")
    assert astray.process.poll() == 1
    assert "one A2A_DATABASE_URL" in astray.log


def create_app_that_loses_a_claim():
    """The store fails as it commits the first claim, which may even land a little later."""
    app, commit, failures = fragile.create_app(), SqlStore.commit, []

    def commit_unheard(store, changes):
        if len(failures) >= 2 or all(each.row.phase is not Phase.RUNNING for each in changes):
            return commit(store, changes)
        if not failures:
            landing = threading.Timer(app.config["LANDS_AFTER"], commit, (store, deepcopy(changes)))
            landing.start()
            if not landing.interval:
                landing.join()
        failures.append(changes)
        raise StoreError("The connection was lost.")

    SqlStore.commit = commit_unheard
    return app


@pytest.mark.parametrize("lands_after", [0, 0.4])
def test_a_claim_that_a_living_worker_took_for_failed_is_not_stuck(web, worker, lands_after):
    client = web()
    celery = worker(FACTORY=f"{__name__}:create_app_that_loses_a_claim", LANDS_AFTER=lands_after)
    celery.ready()
    task = client.send("hello", wait=False)

    assert client.wait(task, timeout=30).text == "hello"
    assert "left for the next wake-up" in celery.log
