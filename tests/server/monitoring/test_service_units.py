"""The manual's systemd units drain, when they are started and signaled as systemd would."""

import configparser
import os
import re
import shlex
import signal
import socket
import subprocess

import psutil
import pytest

from a2a_flask.settings import Settings
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.servers import ROOT
from tests.support.waiting import eventually

MANUAL = (ROOT / "docs/hosting.md").read_text()


class Unit:
    def __init__(self, program):
        (text,) = (t for t in re.findall(r"```ini\n(.*?)```", MANUAL, re.DOTALL) if program in t)
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(text)
        self.service = parser["Service"]
        self.command = shlex.split(self.service["ExecStart"])

    def stop(self, process):
        whole_group = self.service.get("KillMode", "control-group") == "control-group"
        number = signal.Signals[self.service.get("KillSignal", "SIGTERM")]
        (os.killpg if whole_group else os.kill)(process.process.pid, number)

    def reload(self, process):
        subprocess.run(
            shlex.split(self.service["ExecReload"].replace("$MAINPID", str(process.process.pid))),
            check=True,
        )


@pytest.fixture
def web_unit():
    return Unit("bin/gunicorn")


@pytest.fixture
def web(start, web_unit):
    """The unit's options, on the test's own address and app."""
    options = web_unit.command[1:-1]
    del options[options.index("-b") : options.index("-b") + 2]
    return lambda **config: start(arguments=options, **config)


def test_the_web_unit_tells_systemd_that_it_is_up(web, stack, monkeypatch):
    systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"\0a2a-test-{os.getpid()}")
    systemd.settimeout(30)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@a2a-test-{os.getpid()}")
    web()
    assert b"READY=1" in systemd.recv(1000)


def test_the_web_unit_finishes_its_turns_on_reload_and_on_stop(web, web_unit, client_of, stage):
    server = web()
    old = client_of(server).send("hold one", wait=False)
    old_worker = stage.pid_running(old)
    eventually(lambda: len(server.children()) == 2)
    old_workers = set(server.children())
    web_unit.reload(server)
    eventually(lambda: set(server.children()) & old_workers == {old_worker})
    eventually(lambda: old_worker not in server.listeners())
    new = client_of(server).send("hold two", wait=False)
    new_worker = stage.pid_running(new)
    stage.mark("one")
    assert client_of(server).wait(old).text == "attempt 1"

    web_unit.stop(server)
    eventually(lambda: server.children() == [new_worker])
    stage.mark("two")
    assert server.wait() == 0
    assert client_of(web()).wait(new).text == "attempt 1"


def test_the_web_unit_waits_longer_than_gunicorn_does(web_unit):
    grace = web_unit.command[web_unit.command.index("--graceful-timeout") + 1]
    assert Settings.drain_seconds < int(grace) < int(web_unit.service["TimeoutStopSec"])


def test_the_celery_unit_finishes_its_turns_and_their_children(
    start, client_of, stack, stage, shared_config
):
    unit, broker = Unit("bin/celery"), stack.enter_context(Broker(stage.folder)).ready()
    config = {**celery_config(broker.url), "FACTORY": "tests.support.forking_app:create_app"}
    options = unit.command[unit.command.index("worker") + 1 :]
    worker = stack.enter_context(CeleryWorker(stage.folder, shared_config | config, 1, options))
    client = client_of(f"{start(app=CELERY_APP, **config).url}/forks")
    task = client.send("process", wait=False)
    stage.reached("forked")
    everyone = psutil.Process(worker.process.pid).children(recursive=True)

    unit.stop(worker)
    eventually(lambda: "Warm shutdown" in worker.log)
    stage.mark("leave")
    assert worker.wait() == 0
    assert client.wait(task).text == "0"
    assert not any(process.is_running() for process in everyone)
    assert int(unit.service["TimeoutStopSec"]) > Settings.turn_timeout + Settings.lease_seconds
