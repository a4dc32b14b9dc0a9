"""Workers that are told to leave, with no gunicorn config file, and other ways to start."""

import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from a2a_flask import TaskState
from a2a_flask.testing import connect, shutdown
from tests.support import wire
from tests.support.fragile import FRAGILE, fragile_agent
from tests.support.scripted import counted
from tests.support.servers import ROOT, Process, flask_environment
from tests.support.waiting import eventually

GEVENT = {"worker_class": "gevent"}
GTHREAD = {"worker_class": "gthread", "arguments": ["--threads", "8"]}
both_worker_classes = pytest.mark.parametrize("kind", [GEVENT, GTHREAD], ids=["gevent", "gthread"])
#: Longer than a test may take: whatever happens sooner did not wait for a lease to run out.
LONG_LEASE = {"A2A_LEASE_SECONDS": 600}


def idle_subscription(server, client):
    """Its events end when the worker starts to drain."""
    events = wire.events(wire.subscribe(server.url, client.send("ask").id))
    next(events)
    return events


@both_worker_classes
def test_on_term_idle_subscriptions_close_and_running_turns_finish(
    start, client_of, bystander, stage, kind
):
    server = start(cold=True, **kind)
    client = client_of(server)
    idle = idle_subscription(server, client)
    streamed = wire.events(wire.send(server.url, "halves", verb="stream"))
    next(streamed)
    background = client.send("hold later", wait=False)

    server.signal(signal.SIGTERM)
    assert list(idle) == []
    stage.mark("go")
    assert wire.states(streamed) == ["WORKING", "COMPLETED"]

    # gunicorn has no request left to wait for.
    client.close()
    with pytest.raises(subprocess.TimeoutExpired):
        server.wait(1.5)
    stage.mark("later")
    assert server.wait() == 0
    assert bystander().get_task(background).text == "attempt 1"
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("number", "kind"),
    [(signal.SIGTERM, GEVENT), (signal.SIGTERM, GTHREAD), (signal.SIGINT, GEVENT)],
    ids=["term-gevent", "term-gthread", "int-gevent"],
)
def test_a_turn_that_outlasts_the_drain_is_released_at_once(
    start, client_of, bystander, make_app, shared_config, stage, number, kind
):
    server = start(RETRIES=1, A2A_DRAIN_SECONDS=0.3, **LONG_LEASE, **kind)
    with_retries = client_of(server).send("hold", wait=False)
    without = client_of(f"{server.url}/heavy").send("hold", wait=False)
    for task in (with_retries, without):
        stage.pid_running(task)

    server.signal(number)
    assert server.wait() == 0
    stage.mark("go")
    assert bystander(retries=1, **LONG_LEASE).wait(with_retries).text == "attempt 2"
    heavy = make_app(fragile_agent("Heavy"), **shared_config, **LONG_LEASE)
    with connect(heavy) as client:
        assert client.get_task(without).state is TaskState.FAILED


def test_the_drain_is_cut_to_fit_a_short_graceful_timeout(start, client_of, local_app, stage):
    server = start(arguments=["--graceful-timeout", "4"], **LONG_LEASE)
    task = client_of(server).send("nap", wait=False)
    stage.pid_running(task)
    server.signal(signal.SIGTERM)
    server.wait()
    with connect(local_app(**LONG_LEASE)) as client:
        assert client.get_task(task).state is TaskState.FAILED


def test_on_hup_old_turns_finish_while_a_new_worker_takes_new_ones(start, client_of, stage):
    server = start()
    client = client_of(server)
    idle = idle_subscription(server, client)
    with client.stream("halves") as old, client.subscribe(client.send("ask")) as paused:
        old_worker = stage.pid_running(old.task)
        server.signal(signal.SIGHUP)
        assert list(idle) == []

        new = client.send("hello", wait=False)
        assert stage.pid_running(new) != old_worker
        client.send("Friday", task=paused.task)
        assert paused.result().text == "answered Friday"

        stage.mark("go")
        assert old.result().text == "first second"
    assert stage.attempts(old.task) == [1]
    eventually(lambda: old_worker not in server.children())


def test_a_stream_goes_on_in_the_new_worker_when_its_turn_is_released(start, client_of, stage):
    server = start(RETRIES=1, A2A_DRAIN_SECONDS=0, **LONG_LEASE)
    with client_of(server).stream("recite abc abcdef") as stream:
        text = stream.iter_text()
        before = [next(text) for _ in range(3)]
        server.signal(signal.SIGHUP)
        assert [*before, *text] == list("abcdef")


@both_worker_classes
@pytest.mark.slow
def test_a_lone_worker_with_max_requests_hands_over_and_loses_nothing(
    start, client_of, stage, kind
):
    arguments = [*kind.get("arguments", []), "--max-requests", "7"]
    client = client_of(start(**{**kind, "arguments": arguments}, **LONG_LEASE))
    tasks = []
    while len({run.pid for task in tasks for run in stage.runs(task)}) < 3:
        tasks.append(client.send("count 5 0.05", wait=len(tasks) % 2 == 0))

    for task in tasks:
        assert client.wait(task).text == counted(5)
        assert stage.attempts(task) == [1]


def test_a_draining_worker_leaves_new_turns_unless_their_callers_wait_in_vain(local_app):
    app = local_app()
    with connect(app) as client:
        client.send("hello")
        app.extensions["a2a_flask"].runtime.begin_draining(600)
        left = client.send("hello", wait=False)
        assert client.send("still here").text == "still here"
        assert client.get_task(left).state is TaskState.SUBMITTED
    with connect(local_app()) as successor:
        assert successor.wait(left).text == "hello"


def test_a_turn_that_is_claimed_as_its_process_stops_uses_up_no_attempt(
    local_app, stage, monkeypatch
):
    app = local_app(**LONG_LEASE)
    runtime = app.extensions["a2a_flask"].runtime
    run, stopped = runtime.supervisor.run, threading.Event()
    monkeypatch.setattr(runtime.supervisor, "run", lambda turn: stopped.wait(60) and run(turn))
    with connect(app) as client:
        task = client.send("hello", wait=False)
    shutdown(app)
    stopped.set()

    with connect(local_app()) as successor:
        assert successor.wait(task).text == "hello"
    assert stage.attempts(task) == [1]


@pytest.mark.parametrize(
    "options",
    [
        {"app": "tests.runtime.patched:app", "arguments": ["--preload"]},
        {"worker_class": "gthread", "arguments": ["--preload", "--threads", "4"]},
    ],
    ids=["gevent", "gthread"],
)
def test_a_preloaded_app_replaces_dead_workers_serves_and_drains(
    start, client_of, bystander, stage, options
):
    server = start(workers=2, **options)
    first = eventually(lambda: len(workers := server.children()) == 2 and workers)
    for pid in first:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(set(server.children()) - set(first)) == 2, 60, "new workers")
    client = client_of(server)
    assert client.send("count 100").text == counted(100)
    idle = idle_subscription(server, client)
    task = client.send("hold", wait=False)
    assert stage.pid_running(task) in server.children()

    server.signal(signal.SIGTERM)
    assert list(idle) == []
    stage.mark("go")
    assert server.wait() == 0
    assert bystander().get_task(task).text == "attempt 1"
    assert "Traceback" not in server.log


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()"])
def test_preloading_with_no_patch_or_a_whole_one_is_refused_with_the_fix(start, tmp_path, patch):
    (tmp_path / "preloaded.py").write_text(f"{patch}\nfrom tests.support.fragile import *")
    arguments = ["--preload", "--pythonpath", str(tmp_path)]
    server = start(ready=False, app="preloaded:create_app()", arguments=arguments)
    assert server.wait() != 0
    assert "Drop --preload" in server.log
    assert "monkey.patch_all(os=False, signal=False)" in server.log


def test_memory_is_refused_for_several_workers_and_serves_one(start, client_of):
    several = start(ready=False, workers=2, A2A_DATABASE_URL="memory://")
    assert several.wait() != 0
    assert "workers cannot share memory://" in several.log
    assert client_of(start(A2A_DATABASE_URL="memory://")).send("hello").text == "hello"


def test_with_automatic_migrations_off_a_worker_starts_only_after_the_command(
    start, local_app, client_of
):
    early = start(ready=False, A2A_AUTO_MIGRATE=False)
    assert early.wait() != 0
    assert "flask a2a migrate" in early.log

    app = local_app(A2A_AUTO_MIGRATE=False)
    assert app.test_cli_runner().invoke(args="a2a migrate").exit_code == 0
    assert client_of(start(A2A_AUTO_MIGRATE=False)).send("hello").text == "hello"


FLASK = [sys.executable, "-m", "flask", "--app", FRAGILE]


def test_flask_run_streams_and_releases_its_turns_on_ctrl_c(
    stack, client_of, bystander, stage, shared_config
):
    environment = flask_environment({**shared_config, **LONG_LEASE, "RETRIES": 1})
    server = stack.enter_context(
        Process(
            [*FLASK, "run", "--port", "0"],
            stage.folder / "flask.log",
            environment,
            # A shell has its background jobs ignore Ctrl-C, and their children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    )
    client = client_of(eventually(lambda: re.search(r"http://127.0.0.1:\d+", server.log), 60)[0])
    with client.stream("count 100") as stream:
        assert "".join(stream.iter_text()) == counted(100)
    task = client.send("hold", wait=False)
    stage.pid_running(task)

    server.signal(signal.SIGINT)
    assert server.wait() == 0
    stage.mark("go")
    assert bystander(retries=1, **LONG_LEASE).wait(task).text == "attempt 2"
    assert "Traceback" not in server.log


def test_flask_shell_and_commands_claim_no_work(local_app, stage, shared_config):
    app = local_app(A2A_MAX_RUNNING=1)
    with connect(app) as client:
        client.send("hold", wait=False)
        waiting = client.send("hello", wait=False)
    shutdown(app)

    def flask(*arguments, typed=""):
        return subprocess.check_output(
            [*FLASK, *arguments],
            input=typed,
            text=True,
            cwd=ROOT,
            env=flask_environment(shared_config),
        )

    typed = (
        "import time; print(app.test_cli_runner().invoke(args='a2a tasks').output); time.sleep(1)"
    )
    assert waiting.id in flask("shell", typed=f"{typed}\n")
    assert re.search(f"{waiting.id} +SUBMITTED", flask("a2a", "tasks"), re.IGNORECASE)
    assert stage.runs(waiting) == []

    with connect(local_app()) as client:
        assert client.wait(waiting).text == "hello"
    assert stage.pid_running(waiting) == os.getpid()
