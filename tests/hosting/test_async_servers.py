"""Async handlers, and plain ones that start loops, in each kind of process."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from a2a_flask import Client, TaskState
from a2a_flask import protocol as p
from tests.hosting.mixed import CROWD
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.peers import grpc_process
from tests.support.servers import Process, flask_environment
from tests.support.waiting import eventually

MIXED = "tests.hosting.mixed:create_app()"
PRELOADED = "tests.hosting.preloaded:app"
THREADS = ["--threads", "64"]
GUNICORNS = {
    "gevent": {},
    "gthread": {"worker_class": "gthread", "arguments": THREADS},
    "gevent-preload": {"app": PRELOADED, "arguments": ["--preload"], "PATCH": True},
    "gthread-preload": {
        "app": PRELOADED,
        "worker_class": "gthread",
        "arguments": ["--preload", *THREADS],
        "PATCH": False,
    },
}
both_worker_classes = pytest.mark.parametrize("kind", ["gevent", "gthread"])


@pytest.fixture
def config(tmp_path):
    return {"STAGE": str(tmp_path), "A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db"}


@pytest.fixture
def start(gunicorn, config, stack):
    """Start gunicorn, and return it with a client."""

    def begin(kind="gevent", **keywords):
        server = gunicorn(**{"app": MIXED, **config, **GUNICORNS[kind], **keywords})
        return server, stack.enter_context(Client(server.url))

    return begin


def at_once(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def assert_all_kinds_meet(client, url=None):
    """Ten of each kind, none of which ends before all have begun."""
    answers = {"crowd": "met mixed", "own_loop": "met", "run_sync": "met"}
    size = CROWD * (len(answers) + bool(url))
    calls = [lambda name=name: client.send(f"{name} all {size}").text for name in answers]
    expected = list(answers.values())
    if url:
        calls.append(lambda: requests.get(f"{url}/view/all/{size}", timeout=90).text)
        expected.append("met")
    assert at_once(calls * CROWD) == expected * CROWD


def assert_a_cancel_is_cleaned_up(client, stage):
    with client.stream("hold") as stream:
        assert next(stream.iter_text()) == "held "
        assert client.cancel(stream.task).state is TaskState.CANCELED
    eventually((stage / "cleaned").exists)


@pytest.mark.parametrize("kind", GUNICORNS)
def test_under_gunicorn_every_use_of_asyncio_works_at_once(start, kind, tmp_path):
    server, client = start(kind)
    assert_all_kinds_meet(client, server.url)
    assert_a_cancel_is_cleaned_up(client, tmp_path)
    assert "Traceback" not in server.log
    # Last: gevent, once it has patched twice as under --preload, logs a traceback at any fork.
    assert client.send("spawn").text == "echoed 0"


def test_asyncio_may_be_imported_before_gevent_patches(start, tmp_path):
    """As it is by gunicorn's control socket."""
    (tmp_path / "early.py").write_text("import asyncio")
    server, client = start(arguments=["-c", str(tmp_path / "early.py")])
    assert_all_kinds_meet(client, server.url)


ON_UVLOOP = """
from gevent import monkey; monkey.patch_all()
{first}
from tests.hosting.mixed import create_app; create_app()
import asyncio, gevent, uvloop
from fsspec.asyn import get_loop, sync

async def meet():
    other = gevent.spawn(lambda: "met")
    while not other.ready():
        await asyncio.sleep(0.01)
    return other.value

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
print(asyncio.run(meet()), uvloop.run(meet()), sync(get_loop(), meet))
"""


@pytest.mark.parametrize("first", ["", "import uvloop"])
def test_uvloop_does_not_freeze_other_greenlets(first, config):
    command = [sys.executable, "-c", ON_UVLOOP.format(first=first)]
    said = subprocess.check_output(command, env=flask_environment(config), text=True, timeout=30)
    assert said == "met met met\n"


def test_a_loop_that_the_app_started_first_goes_on(start):
    server, client = start(app="tests.hosting.mixed:create_app_beside_a_loop()")
    assert client.send("ask_own_loop").text == "True"
    assert_all_kinds_meet(client, server.url)
    assert client.send("ask_own_loop").text == "True"


def test_an_app_pays_nothing_until_it_uses_asyncio(start):
    # The template hides psycopg, which peewee would import, and which imports asyncio.
    _, client = start()
    assert client.send("costs").artifacts[0].parts[0].data == {"imported": False, "traced": False}
    # No async handler has run: a plain one's own import and loop set it all up.
    assert at_once([lambda: client.send("own_loop first").text] * CROWD) == ["met"] * CROWD
    assert client.send("costs").artifacts[0].parts[0].data == {"imported": True, "traced": True}


@both_worker_classes
def test_the_loops_that_run_sync_leaves_open_do_not_pile_up(start, kind):
    server, client = start(kind)
    worker = psutil.Process(server.children()[0])
    assert client.send("kept_loop").text == "woken"
    before = worker.num_fds()
    for number in range(55):
        assert client.send(f"run_sync {number} 1").text == "met"
    assert worker.num_fds() - before < 60
    assert client.send("kept_loop").text == "woken"


def test_under_flask_run(stack, tmp_path, config):
    command = [sys.executable, "-m", "flask", "--app", MIXED, "run", "--port", "0"]
    server = stack.enter_context(Process(command, tmp_path / "log", flask_environment(config)))
    url = eventually(lambda: re.search(r"http://127.0.0.1:\d+", server.log), 60)[0]
    client = stack.enter_context(Client(url))
    assert_all_kinds_meet(client, url)
    assert_a_cancel_is_cleaned_up(client, tmp_path)


def test_in_the_grpc_process(stack, tmp_path, config):
    server = stack.enter_context(grpc_process(tmp_path, MIXED, config))
    interface = p.AgentInterface(url=f"http://{server.address}", protocol_binding="GRPC")
    card = p.AgentCard(
        name="Mixed",
        supported_interfaces=[interface],
        capabilities=p.AgentCapabilities(streaming=True),
    )
    client = stack.enter_context(Client(card))
    assert_all_kinds_meet(client)
    assert_a_cancel_is_cleaned_up(client, tmp_path)


def test_on_a_celery_worker(start, stack, tmp_path, config):
    broker = stack.enter_context(Broker(tmp_path)).ready()
    config |= {**celery_config(broker.url), "FACTORY": MIXED.removesuffix("()")}
    stack.enter_context(CeleryWorker(tmp_path, config, 1))
    _, client = start(app=CELERY_APP)
    assert client.send("crowd one 1").text == "met mixed"
    assert_a_cancel_is_cleaned_up(client, tmp_path)
    assert client.send("own_loop two 1").text == "met"
    assert client.send("crowd three 1").text == "met mixed"


@both_worker_classes
def test_a_draining_worker_lets_an_async_turn_finish(start, kind, tmp_path):
    server, client = start(kind, cold=True)
    with client.stream("hold") as stream:
        text = stream.iter_text()
        assert next(text) == "held "
        server.signal(signal.SIGTERM)
        eventually(lambda: "Handling signal: term" in server.log)
        (tmp_path / "go").touch()
        assert list(text) == ["attempt 1"]
    assert server.wait() == 0
    assert "Traceback" not in server.log


@pytest.mark.parametrize("ending", ["killed", "out of time to drain"])
def test_a_retry_goes_on_from_the_checkpoint(start, tmp_path, ending):
    server, client = start(A2A_LEASE_SECONDS=2, A2A_DRAIN_SECONDS=0.2, cold=ending != "killed")
    task = client.send("resume", wait=False)
    eventually(lambda: client.get_task(task).text == "held ")
    if ending == "killed":
        server.kill()
    else:
        server.signal(signal.SIGTERM)
        assert server.wait() == 0
        assert "Traceback" not in server.log
    (tmp_path / "go").touch()
    _, client = start(A2A_LEASE_SECONDS=2)
    assert client.wait(task).text == "held attempt 2 of 2"


@both_worker_classes
def test_a_generator_that_never_awaits_shares_the_loop_and_can_be_canceled(start, kind):
    _, client = start(kind)
    flooding = client.send("flood", wait=False)
    assert client.send("crowd beside 1").text == "met mixed"
    assert client.cancel(flooding).state is TaskState.CANCELED


@both_worker_classes
def test_a_handler_that_blocks_the_loop_is_named_once_in_the_log(start, kind):
    server, client = start(kind)
    for name in ("sleep_badly", "compute_badly"):
        task = client.send(name)
        assert task.state is TaskState.COMPLETED
        line = f"Task {task.id}: {name} has blocked the asyncio loop"
        assert eventually(lambda line=line: server.log.count(line)) == 1
    assert "time.sleep(2)" in server.log
