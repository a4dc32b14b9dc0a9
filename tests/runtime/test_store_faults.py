"""A store that is down, full, slow, or that takes a write and does not say so."""

import os
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from a2a_flask import Agent, TaskState, task_ended
from a2a_flask.protocol.errors import TaskNotFoundError, UnavailableError
from a2a_flask.store.base import StoreError
from a2a_flask.testing import connect
from tests.support import wire
from tests.support.databases import SERVER_VARIABLES, raw_connection, run_sql
from tests.support.proxy import through
from tests.support.scripted import counted
from tests.support.waiting import eventually


def store_of(app):
    return app.extensions["a2a_flask"].runtime.store


@pytest.fixture(params=SERVER_VARIABLES)
def server_database(request, new_database):
    return new_database(request.param)


def assert_unavailable(response):
    assert response.status_code == 503, response.text
    assert response.headers["Retry-After"] == "1"


def test_an_outage_gives_503_and_then_service_returns(
    start, client_of, stage, stack, server_database
):
    proxy, url = through(stack, server_database)
    server = start(A2A_DATABASE_URL=url)
    client, impatient = client_of(server), client_of(server, retry_for=0)
    workers = server.children()
    with client.stream("halves") as stream:
        text = stream.iter_text()
        assert next(text) == "first "

        proxy.down()
        stage.mark("go")
        assert_unavailable(wire.send(server.url, "hello"))
        assert_unavailable(wire.send(server.url, "hello", verb="stream"))
        for call in (impatient.get_task, impatient.cancel):
            with pytest.raises(UnavailableError):
                call(stream.task)

        proxy.up()
        assert list(text) == ["second"]
    assert stream.task.state is TaskState.COMPLETED
    assert stage.tasks_run() == {stream.task.id}
    assert client.send("hello").text == "hello"
    assert server.children() == workers
    assert "Traceback" not in server.log


def test_connections_that_fall_silent_are_replaced(
    local_app, bystander, stack, monkeypatch, server_database
):
    store_of(local_app(A2A_DATABASE_URL=server_database)).migrate()
    monkeypatch.setattr("a2a_flask.store.sql.dialects._QUERY_SECONDS", 1)
    proxy, url = through(stack, server_database)
    if url.startswith("redis"):
        url += "&socket_timeout=1"
    client = bystander(A2A_DATABASE_URL=url)
    task = client.send("ask")

    proxy.silence()
    assert client.send("hello").text == "hello"
    assert client.send("Friday", task=task).text == "answered Friday"


def test_a_worker_that_starts_in_an_outage_serves_once_it_ends(
    start, client_of, stack, server_database
):
    proxy, url = through(stack, server_database)
    proxy.down()
    server = start(A2A_DATABASE_URL=url)
    assert_unavailable(wire.send(server.url, "hello"))
    proxy.up()
    assert client_of(server).send("hello").text == "hello"


def test_an_outage_longer_than_a_lease_is_no_death(
    start, client_of, bystander, stage, stack, caplog, server_database
):
    worker_line, worker_url = through(stack, server_database)
    judge_line, judge_url = through(stack, server_database)
    server = start(A2A_DATABASE_URL=worker_url, A2A_LEASE_SECONDS=1)
    task = client_of(server).send("hold", wait=False)
    judge = bystander(A2A_DATABASE_URL=judge_url, A2A_LEASE_SECONDS=12)

    judge_line.down()
    worker_line.down()
    time.sleep(1.5)  # at least the worker's lease
    eventually(lambda: "failing (recovery)" in caplog.text)
    judge_line.up()
    eventually(lambda: "back (recovery)" in caplog.text)
    worker_line.up()

    stage.mark("go")
    assert judge.wait(task).text == "attempt 1"


def test_a_stream_is_whole_though_the_databases_connections_keep_breaking(
    bystander, stack, server_database
):
    proxy, url = through(stack, server_database)
    with bystander(A2A_DATABASE_URL=url).stream("count 60 0.01") as stream:
        pieces = []
        for number, piece in enumerate(stream.iter_text()):
            pieces.append(piece)
            if number % 6 == 0:
                proxy.cut()
    assert "".join(pieces) == counted(60)


def test_a_full_disk_gives_503_and_no_false_success(start, client_of, stage, tmp_path):
    server = start()
    client = client_of(server)
    task = client.send("hold", wait=False)
    worker = psutil.Process(stage.pid_running(task))
    usual = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (Path(tmp_path, "a2a.db-wal").stat().st_size, usual[1]))

    stage.mark("go")
    eventually(lambda: "failing (retries)" in server.log)
    assert_unavailable(wire.send(server.url, "hello"))
    assert client.get_task(task).state is TaskState.WORKING

    worker.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert client.wait(task).text == "attempt 1"
    assert stage.tasks_run() == {task.id}
    assert client.send("hello").text == "hello"
    assert server.children() == [worker.pid]


def test_a_caller_is_not_left_waiting_for_a_turn_that_cannot_be_saved(
    local_app, serve, stage, monkeypatch
):
    monkeypatch.setattr("a2a_flask.log.writer._STUCK_SECONDS", 0.2)
    app = local_app(A2A_KEEPALIVE_SECONDS=0.1)
    events = wire.events(wire.send(serve(app), "hold", verb="stream"))
    _, first = next(events)

    def fail(changes):
        raise StoreError("down")

    monkeypatch.setattr(store_of(app), "commit", fail)
    stage.mark("go")
    *seen, (_, last) = events
    assert wire.states(seen) == ["WORKING"]
    assert last["error"]["code"] == 503
    assert first["task"]["id"] in last["error"]["message"]


@pytest.mark.whole_matrix
def test_commits_whose_acknowledgements_are_lost_count_once(
    local_app, stage, monkeypatch, any_database
):
    app = local_app(A2A_DATABASE_URL=any_database)
    commit, tried = store_of(app).commit, []

    def commit_and_fail(changes):
        heads = commit(changes)
        if any(change is earlier for change in changes for earlier in tried):
            return heads
        tried.extend(changes)
        raise StoreError("The connection broke.")

    monkeypatch.setattr(store_of(app), "commit", commit_and_fail)
    with connect(app) as client:
        with client.stream("count 30 0.001") as stream:
            assert "".join(stream.iter_text()) == counted(30)
        assert client.get_task(stream.task).text == counted(30)

        task = client.send("Friday", task=client.send("ask"))
        assert (task.text, len(task.history)) == ("answered Friday", 3)
        assert stage.attempts(task) == [1, 1]

        assert client.cancel(client.send("ask")).state is TaskState.CANCELED
    assert len(tried) > 6


def test_a_turn_that_was_stored_but_not_acknowledged_is_run_once(local_app, stage, monkeypatch):
    app = local_app(A2A_LEASE_SECONDS=1)
    commit, failures = store_of(app).commit, [StoreError("broke"), StoreError("still broken")]

    def commit_and_fail_twice(changes):
        heads = commit(changes)
        if failures:
            raise failures.pop()
        return heads

    monkeypatch.setattr(store_of(app), "commit", commit_and_fail_twice)
    with connect(app) as client:
        with pytest.raises(UnavailableError):
            client.send("hello", idempotency_key="key")
        task = client.send("hello", idempotency_key="key")
    assert task.text == "hello"
    assert stage.attempts(task) == [1]
    assert stage.tasks_run() == {task.id}


def fail_writes_of(word, database, failure):
    run_sql(
        database,
        "CREATE TRIGGER spoil BEFORE INSERT ON a2a_events "
        f"WHEN instr(CAST(NEW.body AS TEXT), '{word}') BEGIN SELECT {failure}; END",
    )


REFUSAL = "RAISE(ABORT, 'never')"
#: An integer overflow, which looks like any passing failure of the database.
BREAKDOWN = "abs(-9223372036854775807 - 1)"


@pytest.mark.parametrize("failure", [REFUSAL, BREAKDOWN], ids=["refusal", "breakdown"])
def test_one_tasks_failed_write_spoils_no_others(local_app, stage, shared_config, failure):
    database = shared_config["A2A_DATABASE_URL"]
    with connect(local_app()) as client:
        tasks = [client.send(text, wait=False) for text in ["hold"] * 4 + ["halves"] + ["hold"] * 4]
        spoiled = tasks.pop(4)
        fail_writes_of("second", database, failure)
        with closing(raw_connection(database)) as lock:
            # The writes pile up behind the lock, and so share a commit.
            lock.execute("BEGIN IMMEDIATE")
            stage.mark("go")
            time.sleep(0.2)

        assert [client.wait(task).text for task in tasks] == ["attempt 1"] * 8
        assert "second" not in client.get_task(spoiled).text
        if failure == REFUSAL:
            assert client.wait(spoiled).state is TaskState.FAILED
        else:
            assert client.cancel(spoiled).state is TaskState.CANCELED


@pytest.mark.parametrize("failure", [REFUSAL, BREAKDOWN], ids=["refusal", "breakdown"])
def test_a_task_whose_write_never_succeeds_is_not_stuck(
    local_app, stage, shared_config, monkeypatch, failure
):
    monkeypatch.setattr("a2a_flask.log.writer._STUCK_SECONDS", 0.2)
    with connect(local_app(A2A_LEASE_SECONDS=1, A2A_TURN_TIMEOUT=2, A2A_MAX_RUNNING=1)) as client:
        task = client.send("halves", wait=False)
        fail_writes_of("second", shared_config["A2A_DATABASE_URL"], failure)
        stage.mark("go")

        eventually(lambda: client.get_task(task).state is TaskState.FAILED, what="the failure")
        assert client.send("hello").text == "hello"


def test_a_write_that_the_store_refuses_fails_its_task_with_a_reason_and_no_retry(
    local_app, stage, shared_config
):
    app, ended = local_app(retries=3), []
    with connect(app) as client, task_ended.connected_to(lambda _, **task: ended.append(task), app):
        task = client.send("halves", wait=False)
        fail_writes_of("second", shared_config["A2A_DATABASE_URL"], REFUSAL)
        stage.mark("go")
        assert "its store cannot hold" in client.wait(task).text
        assert eventually(lambda: ended)[0]["state"] is TaskState.FAILED
    assert stage.attempts(task) == [1]


def test_a_turn_and_its_listeners_learn_that_their_task_was_deleted(local_app, stage):
    app = local_app()
    with connect(app) as client, client.stream("nap") as stream:
        assert stage.pid_running(stream.task) == os.getpid()
        store_of(app).delete([stream.task.id])
        stage.reached("woken")
        with pytest.raises(TaskNotFoundError):
            stream.result()


def test_a_handler_gets_only_a_bounded_way_ahead_of_a_slow_store(make_app, monkeypatch):
    chunk, chunks = "x" * 10_000, 400
    committed, leads = [0], []
    agent = Agent("Fast", "Outruns its store.")

    @agent.handler
    def pour(turn):
        for made in range(chunks):
            leads.append((made - committed[0]) * len(chunk))
            yield chunk

    app = make_app(agent)
    commit = store_of(app).commit

    def commit_slowly(changes):
        time.sleep(0.02)
        heads = commit(changes)
        committed[0] += sum(len(change.entries) for change in changes)
        return heads

    monkeypatch.setattr(store_of(app), "commit", commit_slowly)
    with connect(app) as client:
        assert client.send("go").text == chunk * chunks
    assert len(chunk) < max(leads) < 300_000
