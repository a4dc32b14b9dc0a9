"""A child that a handler forks does its own work, and nothing of the server's."""

import os
import signal
import socket
from contextlib import suppress

import pytest

from a2a_flask import TaskState
from tests.support.forking_app import FORKING
from tests.support.waiting import eventually

SERVERS = pytest.mark.parametrize("worker_class", ["gevent", "gthread"])


@pytest.mark.parametrize("way", ["fork", "process", "executor", "awaited"])
def test_a_child_runs_no_other_callers_turn(start, client_of, stage, way):
    server = start(app=FORKING)
    client, forks = client_of(server), client_of(f"{server.url}/forks")
    others = [client.send("effect", wait=False) for _ in range(20)]
    (worker,) = {stage.pid_running(task) for task in others}
    forking = forks.send(way, wait=False)
    stage.reached("forked")

    stage.mark("go")
    others += [client_of(server).send("effect", wait=False) for _ in range(10)]
    assert {client.wait(task, timeout=20).text for task in others} == {"done"}
    stage.mark("leave")
    assert forks.wait(forking, timeout=20).text == "0"
    assert (stage.folder / "effects").read_text().split() == [str(worker)] * len(others)


@SERVERS
def test_a_child_works_and_ends_as_it_would_anywhere(start, client_of, worker_class):
    server = start(app=FORKING, worker_class=worker_class)
    forks = client_of(f"{server.url}/forks")
    wanted = {"exits": "7", "raises": "1", "terminated": "-15", "works": "hello 0", "writes": "1"}
    if worker_class != "gevent":
        wanted["pool"] = "3"
    assert {
        way: forks.wait(forks.send(way, wait=False), timeout=20).text for way in wanted
    } == wanted
    assert "ZeroDivisionError" in server.log
    assert "forked child" in server.log


def test_a_pool_that_would_hang_a_gevent_worker_fails_only_its_task(start, client_of):
    server = start(app=FORKING)
    forks = client_of(f"{server.url}/forks")
    assert forks.wait(forks.send("pool", wait=False), timeout=20).state is TaskState.FAILED
    assert "Use concurrent.futures.ProcessPoolExecutor" in server.log
    assert forks.send("thread_pool").text == forks.send("queue").text == "3"


@SERVERS
def test_a_child_keeps_neither_a_callers_connection_nor_the_port(
    start, client_of, stage, stack, worker_class
):
    server = start(app=FORKING, worker_class=worker_class, arguments=["--keep-alive", "60"])
    address = ("127.0.0.1", server.port)
    caller = stack.enter_context(socket.create_connection(address, timeout=10))
    caller.sendall(b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert caller.recv(10_000)
    client_of(f"{server.url}/forks").send("process", wait=False)
    stage.reached("forked")

    (worker,) = server.children()
    server.process.send_signal(signal.SIGKILL)
    server.wait()
    os.kill(worker, signal.SIGKILL)
    while caller.recv(10_000):
        pass
    eventually(lambda: is_free(address))


def is_free(address):
    with suppress(OSError), socket.create_server(address):
        return True
