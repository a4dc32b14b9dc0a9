"""Steps, waits and overlap under gunicorn's gevent workers, with turns there or on Celery."""

import os
import signal
from contextlib import suppress
from functools import partial

import pytest

from a2a_flask import TaskState
from a2a_flask.protocol.messages import TaskArtifactUpdateEvent
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from tests.runtime.waiting.conftest import approve, parked
from tests.store.samples import race
from tests.support.patient import STYLES, effects
from tests.support.receivers import TOKEN, Receiver
from tests.support.waiting import eventually

ANSWER = "first yes second Savings"
slow_on_celery = pytest.mark.parametrize(
    "deploy", ["local", pytest.param("celery", marks=pytest.mark.slow)], indirect=True
)


def finish(client, task):
    asking = client.wait(task, timeout=60)
    assert asking.status.message.text == "Which account?"
    return client.send("Savings", task=asking)


def test_each_kind_of_handler_waits_and_its_listeners_stay(deploy, client_of, serve):
    site = deploy()
    client = client_of(site.start_web())
    for style in STYLES:
        receiver = Receiver()
        webhook = TaskPushNotificationConfig(url=serve(receiver), token=TOKEN)
        task = parked(client, client.send(style, wait=False, webhook=webhook))
        told = partial(lambda r, t: r.task and r.task.status == t.status, receiver, task)
        eventually(told, what="the webhook of the parked task")
        with client.subscribe(task) as subscription:
            assert next(subscription).status == task.status
            assert site.script("wake", task.id, "approval", "yes") is True
            assert finish(client, task).text == ANSWER
            assert subscription.result().text == ANSWER
        assert eventually(partial(receiver.reached, TaskState.COMPLETED)).text == ANSWER
        assert site.steps(task) == ["first", "second"]


@slow_on_celery
def test_a_script_submits_wakes_and_cancels_with_no_server_up(deploy, client_of):
    site = deploy()
    kept, dropped = (site.script("submit", "short") for _ in range(2))
    assert site.script("wake", kept, "approval", "early") is True
    assert site.script("wake", kept, "approval", "late") is False
    site.script("cancel", dropped)
    client = client_of(site.start_web())
    assert site.script("wait", kept) == kept
    assert client.get_task(kept).text == "before early"
    assert client.get_task(dropped).state is TaskState.CANCELED


def test_timeouts_and_overlap_hold_across_processes(deploy, client_of):
    site = deploy()
    servers = [site.start_web(workers=1) for _ in range(2)]
    assert client_of(servers[0]).send("alarm 0.3").data["waited"] >= 0.3

    def at_once(path, text):
        clients = [client_of(server.url + path) for server in servers * 3]
        sends = (partial(client.send, text, context_id="chat", wait=False) for client in clients)
        return clients[0], race(*sends)

    client, queued = at_once("", "count")
    answered = [client.wait(task, timeout=30) for task in queued]
    assert {task.state for task in answered} == {TaskState.COMPLETED}
    assert sorted(task.text for task in answered) == list("012345")
    for overlap, others in (("reject", "REJECTED"), ("cancel", "CANCELED")):
        client, tasks = at_once(f"/{overlap}", "short")
        (survivor,) = [task for task in tasks if client.get_task(task).state.name != others]
        parked(client, survivor)


@slow_on_celery
def test_a_kill_between_steps_repeats_none(deploy, client_of, stage):
    site = deploy(A2A_LEASE_SECONDS=2)
    server = site.start_web()
    client = client_of(server)
    tasks = [client.send(f"{style} early late", wait=False) for style in STYLES]

    def kill_at(gate):
        for task in tasks:
            stage.reached(f"{task.id}-{gate}")
        for pid in {effects(site.folder, task)[-1][1] for task in tasks}:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        stage.mark(gate)

    kill_at("early")
    for task in tasks:
        approve(server, parked(client, task))
    kill_at("late")
    for task in tasks:
        assert finish(client, task).text == ANSWER
        assert site.steps(task) == ["first", "second"]


@slow_on_celery
def test_a_parked_task_and_its_timer_outlive_every_process(deploy, client_of):
    site = deploy()
    server = site.start_web()
    client = client_of(server)
    waiting, timed = (parked(client, client.send(t, wait=False)) for t in ("short", "alarm 1"))
    server.kill()
    if site.on_celery:
        site.celery.kill()
    assert site.script("wake", waiting.id, "approval", "yes") is True
    if site.on_celery:
        site.start_celery()
    client = client_of(site.start_web())
    assert client.wait(waiting, timeout=60).text == "before yes"
    assert client.wait(timed, timeout=60).data["waited"] >= 1
    assert site.steps(waiting) == ["first"]


@slow_on_celery
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["term", "hup"])
def test_callers_of_parked_and_held_tasks_go_on_through_a_deploy(
    deploy, client_of, in_thread, number
):
    # Longer than the test may take, so no worker may wait for its drain to end.
    site = deploy(A2A_DRAIN_SECONDS=600)
    server = site.start_web(arguments=["--graceful-timeout", "600"])
    client = client_of(server)

    def streamed(context_id):
        with client_of(server).stream("short", context_id=context_id) as stream:
            chunks = [e.artifact.text for e in stream if isinstance(e, TaskArtifactUpdateEvent)]
        return "".join(chunks)

    def sent(context_id):
        return client_of(server).send("short", context_id=context_id).text

    # In each context, one caller's task is parked and the other's is held.
    calls = [in_thread(call, call.__name__) for call in (streamed, sent) * 2]
    expected = ["SUBMITTED", "SUBMITTED", "WORKING", "WORKING"]
    eventually(lambda: sorted(task.state.name for task in client.list_tasks()) == expected)
    tasks = list(client.list_tasks())
    for task in tasks:
        if task.state is TaskState.WORKING:
            parked(client, task)

    old = set(eventually(lambda: len(server.children()) == 2 and server.children()))
    server.signal(number)
    if number == signal.SIGTERM:
        assert server.wait() == 0
        server = site.start_web(port=server.port)
    eventually(lambda: not old & set(server.children()), what="the old workers to leave")
    for task in tasks:
        approve(server, task)
    assert [call.result(60) for call in calls] == ["before yes"] * 4
    assert [site.steps(task) for task in client.list_tasks()] == [["first"]] * 4
