"""Workers that are killed or frozen in mid-turn, and turns that run out of time."""

import os
import signal
from contextlib import closing

import psutil
import pytest

from a2a_flask import TaskState
from a2a_flask.protocol.errors import TextReplacedError
from tests.support import wire
from tests.support.databases import raw_connection
from tests.support.waiting import eventually

# A process never takes itself for dead, so a lone worker is safe with this on the busiest machine.
LEASE = {"A2A_LEASE_SECONDS": 1}


def test_without_retries_a_killed_workers_task_fails_and_keeps_what_was_seen(
    start, client_of, stage
):
    client = client_of(start(**LEASE))
    with client.stream("halves") as stream:
        assert next(stream.iter_text()) == "first "
        os.kill(stage.pid_running(stream.task), signal.SIGKILL)
        task = stream.result()

    assert task.state is TaskState.FAILED
    assert "process stopped" in task.status.message.text
    assert task.artifacts[0].text == "first "
    assert client.get_task(task) == task
    assert stage.attempts(task) == [1]


def test_a_retry_starts_from_the_last_checkpoint(start, client_of, stage, shared_database):
    client = client_of(start(RETRIES=1, A2A_DATABASE_URL=shared_database, **LEASE))
    with client.stream("build") as stream:
        next(text for text in stream.iter_text() if "begun" in text)
        os.kill(stage.pid_running(stream.task), signal.SIGKILL)
        task = stream.result()

    assert task.state is TaskState.COMPLETED
    assert [(artifact.name, artifact.text) for artifact in task.artifacts] == [
        ("foundation", "laid in attempt 1"),
        ("walls", "1 built in attempt 2"),
        ("roof", "begun in attempt 2 and finished"),
    ]
    assert client.get_task(task) == task


def test_only_what_was_whole_at_the_checkpoint_outlives_two_deaths(start, client_of, stage):
    client = client_of(start(RETRIES=2, **LEASE))
    task = client.send("midway", wait=False)
    for attempt in (1, 2):
        eventually(lambda: f"attempt {attempt}" in client.get_task(task).text)  # noqa: B023
        os.kill(stage.pid_running(task, attempt), signal.SIGKILL)

    assert client.wait(task).text == "whole\nattempt 3"


def test_a_task_fails_once_its_retries_are_used_up(start, client_of, stage):
    client = client_of(start(RETRIES=1, **LEASE))
    task = client.send("hold", wait=False)
    for attempt in (1, 2):
        os.kill(stage.pid_running(task, attempt), signal.SIGKILL)

    assert client.wait(task).state is TaskState.FAILED
    assert stage.attempts(task) == [1, 2]


def test_a_later_turn_has_its_own_retries(start, client_of, stage):
    client = client_of(start(RETRIES=1, **LEASE))
    task = client.send("hold", task=client.send("ask"), wait=False)
    eventually(lambda: stage.attempts(task) == [1, 1])
    os.kill(stage.pid_running(task), signal.SIGKILL)
    stage.mark("go")

    assert client.wait(task).text == "attempt 2"
    assert [message.text for message in client.get_task(task).history] == [
        "ask",
        "Which day?",
        "hold",
    ]


def test_an_accepted_turn_that_never_ran_is_started_even_without_retries(start, client_of, stage):
    client = client_of(start(A2A_MAX_RUNNING=1, **LEASE))
    running = client.send("hold", wait=False)
    waiting = client.send("hello", wait=False)
    assert client.get_task(waiting).state is TaskState.SUBMITTED
    os.kill(stage.pid_running(running), signal.SIGKILL)

    assert client.wait(waiting).text == "hello"
    assert stage.attempts(waiting) == [1]


def test_a_blocking_send_outlives_its_worker_and_makes_one_task(start, client_of, stage, in_thread):
    client = client_of(start(RETRIES=1, **LEASE))
    answer = in_thread(client.send, "hold")
    task = client.get_task(eventually(stage.tasks_run).pop())
    os.kill(stage.pid_running(task), signal.SIGKILL)
    stage.mark("go")

    assert answer.result().text == "attempt 2"
    assert stage.tasks_run() == {task.id}


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_a_stream_rides_through_its_workers_death_with_no_gap_or_repeat(
    start, client_of, stage, binding
):
    server = start(RETRIES=1, **LEASE)
    with client_of(server, binding=binding).stream("recite abc abcdef") as stream:
        text = stream.iter_text()
        before = [next(text) for _ in range(3)]
        os.kill(stage.pid_running(stream.task), signal.SIGKILL)
        assert [*before, *text] == list("abcdef")
    assert stream.task.text == "abcdef"


def test_a_listener_whose_worker_dies_gets_each_event_of_a_turn_elsewhere_once(
    start, client_of, bystander, stage
):
    runner, server = bystander(), start()
    task = runner.send("halves", wait=False)
    eventually(lambda: runner.get_task(task).text == "first ")
    with client_of(server).subscribe(task) as stream:
        os.kill(server.children()[0], signal.SIGKILL)
        eventually(lambda: stage.mark("go") or runner.get_task(task).state.ended)
        snapshot, second, last_chunk, end = stream

    assert (snapshot.text, second.artifact.text) == ("first ", "second")
    assert last_chunk.last_chunk
    assert end.status.state is TaskState.COMPLETED


def test_a_caller_is_told_when_a_retry_replaces_text(start, client_of, stage):
    client = client_of(start(RETRIES=1, **LEASE))
    with client.stream("recite abc axyz") as told, client.stream("recite abc axyz") as strict:
        shown = []
        told_text, strict_text = told.iter_text(on_replace=shown.clear), strict.iter_text()
        for _ in range(3):
            shown.append(next(told_text))
            next(strict_text)
        os.kill(stage.pid_running(told.task), signal.SIGKILL)

        for piece in told_text:
            shown.append(piece)
        assert "".join(shown) == "axyz"
        with pytest.raises(TextReplacedError):
            list(strict_text)
        assert "".join(strict.iter_text()) == "axyz"


def freeze(pid, database):
    """Never inside a write to SQLite: a frozen process would keep the file's one lock."""
    if not database.startswith("sqlite"):
        os.kill(pid, signal.SIGSTOP)
        return
    with closing(raw_connection(database)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        os.kill(pid, signal.SIGSTOP)
        eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


def test_a_worker_frozen_past_its_lease_writes_nothing_when_it_thaws(
    start, client_of, bystander, stage, shared_database
):
    config = {"A2A_DATABASE_URL": shared_database, **LEASE}
    server = start(RETRIES=1, **config)
    task = client_of(server).send("deaf", wait=False)
    frozen = stage.pid_running(task)
    freeze(frozen, shared_database)
    # Its lease is long enough that the thawed worker does not take it for dead in turn.
    other = bystander(retries=1, **{**config, "A2A_LEASE_SECONDS": 4})
    assert stage.pid_running(task, attempt=2) == os.getpid()

    stage.mark("go-1")
    os.kill(frozen, signal.SIGCONT)
    stage.reached("left-1")
    stage.mark("go-2")

    assert [artifact.text for artifact in other.wait(task).artifacts] == ["attempt 2"]
    assert "attempt 1" not in str(wire.whole_log(server.url, task.id))
    assert not stage.is_marked("saved-1")
    assert client_of(server).send("hello").text == "hello"


def test_a_turn_that_runs_out_of_time_fails_is_woken_and_is_not_retried(bystander, stage):
    task = bystander(retries=3, A2A_TURN_TIMEOUT=1).send("nap")

    assert task.state is TaskState.FAILED
    assert "limit of 1 seconds" in task.status.message.text
    stage.reached("woken")
    assert stage.attempts(task) == [1]


def test_a_handler_that_hangs_past_its_time_keeps_no_slot_and_writes_nothing(bystander, stage):
    client = bystander(A2A_TURN_TIMEOUT=2, A2A_MAX_RUNNING=1)
    hung = client.send("deaf", wait=False)
    assert client.send("hello").text == "hello"

    stage.mark("go-1")
    stage.reached("left-1")
    task = client.get_task(hung)
    assert (task.state, task.artifacts) == (TaskState.FAILED, [])


def test_a_cancel_wakes_a_handler_that_sleeps_in_another_process(
    start, client_of, bystander, stage, shared_database
):
    task = client_of(start(A2A_DATABASE_URL=shared_database)).send("nap", wait=False)
    stage.pid_running(task)
    assert bystander(A2A_DATABASE_URL=shared_database).cancel(task).state is TaskState.CANCELED
    stage.reached("woken")
