"""More turns, streams and output than a process has room for."""

import threading

import pytest
import requests

from a2a_flask import TaskState
from a2a_flask.hosting.branches import follow_branches
from a2a_flask.protocol import TaskPushNotificationConfig
from a2a_flask.protocol.errors import UnavailableError
from a2a_flask.runtime.jobs import Job
from tests.support import wire
from tests.support.receivers import TOKEN, Receiver
from tests.support.waiting import eventually


def test_turns_beyond_the_limit_wait_in_order_and_beyond_the_backlog_get_503(
    local_app, serve, client_of, stage
):
    url = serve(local_app(A2A_MAX_RUNNING=1, A2A_MAX_BACKLOG=2))
    client = client_of(url)
    tasks = [client.send(f"hold {number}", wait=False) for number in range(3)]
    refused = wire.send(url, "hello")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert "maybeAccepted" not in refused.text

    for number, task in enumerate(tasks):
        stage.pid_running(task)
        assert all(client.get_task(t).state is TaskState.SUBMITTED for t in tasks[number + 1 :])
        stage.mark(number)
        assert client.wait(task).text == "attempt 1"
    assert stage.tasks_run() == {task.id for task in tasks}


def test_a_new_turn_leaves_the_place_that_a_waiting_one_is_taking(bystander, stage, monkeypatch):
    client, load = bystander(A2A_MAX_RUNNING=1), Job.load
    client.send("hold first", wait=False)
    waiting = client.send("hold", wait=False)

    def slow_load(*arguments):
        stage.mark("loading")
        stage.reached("loaded")
        return load(*arguments)

    monkeypatch.setattr(Job, "load", slow_load)
    stage.mark("first")
    stage.reached("loading")
    new = client.send("hello", wait=False)
    stage.mark("loaded")

    stage.pid_running(waiting)
    assert client.get_task(new).state is TaskState.SUBMITTED
    stage.mark("go")
    assert client.wait(new).text == "hello"


def test_a_burst_overfills_neither_the_turns_nor_the_backlog(start, client_of, stage, in_thread):
    server = start(A2A_MAX_RUNNING=3, A2A_MAX_BACKLOG=5)
    sends = [in_thread(wire.send, server.url, "hold", wait=False) for _ in range(30)]
    responses = [send.result() for send in sends]
    accepted = [response.json()["task"]["id"] for response in responses if response.ok]
    assert {response.status_code for response in responses} == {200, 503}
    assert 3 < len(accepted) <= 8
    eventually(lambda: len(stage.tasks_run()) == 3)

    stage.mark("go")
    client = client_of(server)
    assert {client.wait(task).text for task in accepted} == {"attempt 1"}
    assert stage.tasks_run() == set(accepted)


def test_our_client_waits_for_room(local_app, serve, client_of, stage, in_thread):
    app, statuses = local_app(A2A_MAX_RUNNING=1, A2A_MAX_BACKLOG=0), []
    app.after_request(lambda response: statuses.append(response.status_code) or response)
    client = client_of(serve(app))
    client.send("hold", wait=False)
    answer = in_thread(client.send, "hello")
    eventually(lambda: 503 in statuses)
    stage.mark("go")
    assert answer.result().text == "hello"


def test_a_reply_that_finds_no_room_leaves_its_task_paused(bystander, local_app, serve, client_of):
    client = client_of(serve(local_app(A2A_MAX_RUNNING=1, A2A_MAX_BACKLOG=0)), retry_for=0)
    paused = bystander().send("ask")
    client.send("hold", wait=False)
    with pytest.raises(UnavailableError):
        client.send("Friday", task=paused)
    assert client.get_task(paused) == paused


def test_another_process_takes_up_a_full_ones_backlog(start, client_of, bystander, stage):
    full = bystander(A2A_MAX_RUNNING=1)
    full.send("hold", wait=False)
    with full.stream("hello") as stream:
        idle = start()
        assert stream.result().text == "hello"
    assert stage.pid_running(stream.task) in idle.children()


def test_a_canceled_turn_leaves_the_backlog_without_running(bystander, stage):
    client = bystander(A2A_MAX_RUNNING=1, A2A_MAX_BACKLOG=1)
    client.send("hold", wait=False)
    canceled = client.cancel(client.send("hello", wait=False))
    following = client.send("hello", wait=False)
    stage.mark("go")
    assert client.wait(following).text == "hello"
    assert stage.runs(canceled) == []


def can_subscribe(server, task):
    with wire.subscribe(server.url, task.id) as response:
        return response.ok


def test_streams_beyond_the_limit_get_503_until_a_reader_leaves(start, client_of, stage):
    server = start(A2A_MAX_STREAMS=1, A2A_KEEPALIVE_SECONDS=0.1)
    client = client_of(server)
    paused = client.send("ask")
    with client.subscribe(paused):
        refused = wire.send(server.url, "hello", verb="stream")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert stage.tasks_run() == {paused.id}
        assert client.send("hello").text == "hello"
    eventually(lambda: can_subscribe(server, paused))


@pytest.mark.parametrize(
    "kind",
    [{}, {"worker_class": "gthread", "arguments": ["--threads", "4"]}],
    ids=["gevent", "gthread"],
)
def test_a_stalled_reader_is_dropped_and_holds_up_no_task(start, client_of, stage, kind):
    server = start(A2A_MAX_STREAMS=1, A2A_LEASE_SECONDS=1, **kind)
    client = client_of(server)
    paused = client.send("ask")
    task = client.send("flood 128 65536", wait=False)
    with wire.subscribe(server.url, task.id) as stalled:
        assert stalled.ok
        assert not can_subscribe(server, paused)
        stage.mark("go")
        eventually(lambda: can_subscribe(server, paused), 60)

        assert len(client.wait(task).text) == 128 * 65536
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            list(stalled.iter_content(None))


@pytest.mark.parametrize("work", ["send", "resumed turn", "webhook"])
def test_work_that_got_no_thread_is_done_once_there_are_some(rig, serve, monkeypatch, work):
    agent = rig(lambda turn: turn.wait_for("go"), A2A_LEASE_SECONDS=1, A2A_PUSH_ALLOW="127.0.0.1")
    receiver = Receiver()
    webhook = TaskPushNotificationConfig(url=serve(receiver), token=TOKEN)
    refusals = []

    def start_unless_refused(thread):
        if thread.name in refusals:
            refusals.clear()
            raise RuntimeError("can't start new thread")
        start(thread)

    follow_branches()  # first, since that wraps the same method for good
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", start_unless_refused)
    refusals += {"send": ["a2a-turn"], "webhook": ["a2a-webhook"]}.get(work, [])
    task = agent.start(webhook=webhook)
    refusals += ["a2a-turn"] * (work == "resumed turn")
    assert agent.wake(task, "go", "done").text == "done"
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == "done"
    assert not refusals
