"""One bad caller, handler or receiver costs only its own task."""

import http.client
import json
import socket
import time
from contextlib import closing, suppress

import psutil
import pytest
import requests

from a2a_flask import TaskState
from tests.runtime.unruly import UNRULY, raw_send, send_body
from tests.support import wire
from tests.support.raw import message
from tests.support.receivers import TOKEN, Receiver
from tests.support.waiting import eventually

JSON = {"Content-Type": "application/json"}
ONE_THREAD = {"worker_class": "gthread", "arguments": ["--threads", "1"]}
ONE_GREENLET = {"arguments": ["--worker-connections", "1"]}
with_one_place = pytest.mark.parametrize(
    "kind", [ONE_GREENLET, ONE_THREAD], ids=["gevent", "gthread"]
)


@pytest.fixture
def start(start):
    return lambda **keywords: start(app=UNRULY, **keywords)


def post(server, body, timeout=60, headers=JSON):
    return requests.post(f"{server.url}/message:send", body, headers=headers, timeout=timeout)


def is_served(server, timeout=20):
    with suppress(requests.Timeout):
        return "TASK_STATE_COMPLETED" in post(server, send_body("hello"), timeout).text
    return False


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


@pytest.mark.parametrize("how", ["returned", "yielded", "remembered"])
def test_a_dict_that_contains_itself_fails_its_task_and_the_log_says_why(start, how):
    server = start()
    worker = psutil.Process(server.children()[0])
    worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + 2**29,) * 2)
    assert "TASK_STATE_FAILED" in post(server, send_body(f"knot {how}")).text
    assert "contains itself" in server.log
    assert is_served(server)


def test_heavy_bodies_wait_for_the_turns_of_earlier_ones_and_light_ones_do_not(
    start, stage, in_thread
):
    server = start(A2A_MAX_BODY_BYTES=1_500_000)
    pairs = [[1, 2]] * 170_000
    first = post(server, send_body("hold", {"data": pairs}, wait=False)).json()["task"]["id"]
    heavy = send_body("hello", {"data": pairs})
    others = [
        in_thread(post, server, heavy),
        in_thread(post, server, iter([heavy])),
        in_thread(post, server, heavy, headers={**JSON, "X-Signed": "yes"}),
    ]
    light = [post(server, send_body("hello", {"text": "x" * 10**6})).json() for _ in range(10)]
    assert stage.tasks_run() == {first, *(reply["task"]["id"] for reply in light)}

    stage.mark("go")
    for other in others:
        assert other.result().json()["task"]["artifacts"][0]["parts"][1] == {"data": pairs}


def test_a_heavy_body_that_is_refused_gives_its_memory_back(start):
    server = start(A2A_MAX_BODY_BYTES=1_500_000)
    for path in "/", "/message:send", "/":
        reply = requests.post(server.url + path, json=[[1, 2]] * 170_000, timeout=20)
        assert "error" in reply.json()


def test_callers_who_hang_up_free_their_places_and_their_tasks_go_on(start, stage, client_of):
    server = start(A2A_MAX_STREAMS=1)
    callers = [raw_send(server, send_body("hold")) for _ in range(51)]
    eventually(lambda: len(stage.tasks_run()) == 51)
    abandoned = stage.tasks_run()
    assert post(server, send_body("hello")).status_code == 503
    for caller in callers:
        caller.close()
    eventually(lambda: is_served(server), 20)

    stage.mark("go")
    client = client_of(server)
    assert {client.wait(task).text for task in abandoned} == {"attempt 1"}


def test_a_caller_who_closes_only_its_sending_half_is_answered(start):
    with raw_send(start(), send_body("sleep 2.5")) as caller:
        caller.shutdown(socket.SHUT_WR)
        assert json.load(reply_on(caller))["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


@with_one_place
@pytest.mark.parametrize("headers", [b"", b"X-Signed: yes\r\n"], ids=["ours", "a hook's"])
def test_a_stalled_upload_gets_408_after_a_lease(start, kind, headers):
    server = start(A2A_LEASE_SECONDS=1, **kind)
    with raw_send(server, b"{", promised=1000, headers=headers) as stalled:
        stalled.settimeout(20)
        assert reply_on(stalled).status == 408
        assert is_served(server)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_the_client_sends_again_if_its_upload_has_stalled(start, client_of, monkeypatch, binding):
    client = client_of(start(A2A_LEASE_SECONDS=1), binding=binding)
    send, bodies = http.client.HTTPConnection.send, []

    def lose_the_first_body(connection, data):
        if data.startswith(b"{"):
            bodies.append(data)
        if bodies != [data]:
            send(connection, data)

    monkeypatch.setattr(http.client.HTTPConnection, "send", lose_the_first_body)
    assert client.send("hello").text == "hello"
    assert sum(b"hello" in body for body in bodies) == 2


def test_an_upload_that_drips_is_cut_off_and_one_that_is_only_slow_is_not(start):
    server, body = start(A2A_LEASE_SECONDS=1.5), send_body("hello", {"text": "x" * 1_200_000})
    with (
        raw_send(server, b"", promised=len(body)) as slow,
        raw_send(server, b"", promised=len(body)) as dripping,
    ):
        for start in range(0, len(body), 50_000):
            slow.sendall(body[start : start + 50_000])
            with suppress(OSError):
                dripping.sendall(b" ")
            time.sleep(0.1)
        assert reply_on(slow).status == 200
        dripping.settimeout(20)
        assert reply_on(dripping).status == 408


@with_one_place
def test_a_reply_that_nobody_reads_is_dropped_after_a_lease(start, kind):
    server = start(A2A_LEASE_SECONDS=1, **kind)
    with raw_send(server, send_body("say 8000000")) as deaf:
        reply = reply_on(deaf)
        assert is_served(server)
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


def test_stalled_callers_beyond_their_share_get_only_seconds(start, stack):
    arguments = ["--worker-connections", "60"]
    server = start(A2A_LEASE_SECONDS=600, A2A_MAX_STREAMS=10, arguments=arguments)
    body = send_body("hello")
    stalled = [stack.enter_context(raw_send(server, b"", promised=len(body))) for _ in range(60)]
    assert is_served(server)
    stalled[-1].sendall(body)
    assert [reply_on(each).status for each in (stalled[0], stalled[-1])] == [408, 200]


def test_a_canceled_handler_that_never_returns_gives_up_its_place(start, stage, client_of):
    server = start(A2A_MAX_RUNNING=1, A2A_LEASE_SECONDS=3)
    client = client_of(server)
    task = client.send("hang", wait=False)
    stage.pid_running(task)
    client.cancel(task)
    assert is_served(server)
    assert f"Task {task.id}: its handler has not returned" in server.log


@pytest.mark.slow
def test_webhooks_to_many_hanging_origins_delay_no_other(start, serve, stack, client_of):
    server = start(A2A_PUSH_ALLOW=["127.0.0.1"], A2A_LEASE_SECONDS=120)
    listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(25)]
    hanging = iter([f"http://127.0.0.1:{each.getsockname()[1]}/" for each in listeners] * 32)
    client = client_of(server)
    tasks = [client.send("ask") for _ in range(80)]
    with closing(requests.Session()) as session:
        for task in tasks:
            for _ in range(10):
                url = f"{server.url}/tasks/{task.id}/pushNotificationConfigs"
                assert session.post(url, json={"url": next(hanging)}, headers=wire.VERSION).ok
    for task in tasks:
        client.cancel(task)

    receiver = Receiver()
    webhook = {"taskPushNotificationConfig": {"url": serve(receiver), "token": TOKEN}}
    assert post(server, json.dumps({"message": message(), "configuration": webhook})).ok
    eventually(lambda: receiver.reached(TaskState.COMPLETED), 20)
