"""The fragile agent, and beside it at ``/forks`` one whose handler forks in several ways."""

import asyncio
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool

from flask import current_app

from a2a_flask import Agent
from tests.support import fragile
from tests.support.waiting import eventually

FORKING = "tests.support.forking_app:create_app()"
FORK = multiprocessing.get_context("fork")


def linger(stage):
    stage.mark("forked")
    stage.reached("leave")


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def in_child(work):
    """The child leaves through the handler, and not by ``os._exit``."""
    if pid := os.fork():
        return status_of(pid)
    return work()


def fork(turn, stage):
    return in_child(lambda: linger(stage))


def process(turn, stage):
    child = FORK.Process(target=linger, args=[stage])
    child.start()
    child.join()
    return child.exitcode


def executor(turn, stage):
    with ProcessPoolExecutor(2, FORK) as pool:
        pool.submit(linger, stage).result()
        return sum(pool.map(abs, [0, 0]))


async def awaited(turn, stage):
    with ProcessPoolExecutor(1, FORK) as pool:
        await asyncio.get_running_loop().run_in_executor(pool, linger, stage)
    return "0"


def pool(turn, stage):
    with FORK.Pool(2) as workers:
        return sum(workers.map(abs, [-1, -2]))


def thread_pool(turn, stage):
    with ThreadPool(2) as workers:
        return sum(workers.map(abs, [-1, -2]))


def queue(turn, stage):
    """The child answers only once another greenlet of its parent has run."""
    results = FORK.Queue()
    FORK.Process(target=lambda: (stage.reached("ran"), results.put(3))).start()
    threading.Timer(0.1, stage.mark, ["ran"]).start()
    return results.get(timeout=20)


def exits(turn, stage):
    return in_child(lambda: sys.exit(7))


def raises(turn, stage):
    return in_child(lambda: 1 / 0)


def writes(turn, stage):
    return in_child(turn.checkpoint)


def terminated(turn, stage):
    child = FORK.Process(target=time.sleep, args=[fragile.FOR_EVER])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode


def works(turn, stage):
    """The child uses a socket from before the fork, a program, asyncio and a name lookup."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        eventually(lambda: stage.is_marked("listening"))
        ours.sendall(b"hello")
        return f"{ours.recv(100).decode()} {status_of(pid)}"
    ours.close()
    stage.mark("listening")
    echoed = subprocess.check_output(["echo", "-n", theirs.recv(100)])
    socket.getaddrinfo("localhost", 80)
    theirs.sendall(asyncio.run(asyncio.sleep(0.01, echoed)))
    theirs.close()
    return None


WAYS = {
    way.__name__: way
    for way in (
        fork,
        process,
        executor,
        awaited,
        pool,
        thread_pool,
        queue,
        exits,
        raises,
        writes,
        terminated,
        works,
    )
}


def create_app():
    agent = Agent("Forks", "Has children.")

    @agent.handler
    def act(turn):
        result = WAYS[turn.text](turn, fragile.Stage(current_app.config["STAGE"]))
        return str(result) if isinstance(result, int) else result

    app = fragile.create_app()
    app.register_blueprint(agent.blueprint, url_prefix="/forks")
    return app
