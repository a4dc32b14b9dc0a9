"""The nginx configuration of the deployment page, before two servers."""

import os
import re
import shutil
import signal
import socket

import pytest

from tests.support import wire
from tests.support.databases import missing
from tests.support.servers import ROOT, Process
from tests.support.waiting import eventually


def documented_configuration(port, upstream_ports):
    page = (ROOT / "docs" / "hosting.md").read_text()
    block = re.search(r"```nginx\n(.*?)```", page, re.DOTALL)[1]
    ports = iter(upstream_ports)
    block = re.sub(r"server 127\.0\.0\.1:\d+", lambda _: f"server 127.0.0.1:{next(ports)}", block)
    block, listens = re.subn(r"listen 80;", f"listen 127.0.0.1:{port};", block)
    assert listens == 1
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    return (
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {folders}\n{block}}}"
    )


@pytest.fixture
def nginx(stack, start, tmp_path):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    program = program or missing("nginx is not installed")
    servers = [start(RETRIES=1, A2A_LEASE_SECONDS=3) for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = tmp_path / "nginx.conf"
    path.write_text(documented_configuration(port, [server.port for server in servers]))
    command = [program, "-p", tmp_path, "-c", path, "-e", "stderr"]
    process = stack.enter_context(Process(command, tmp_path / "nginx.log"))

    def listens():
        assert process.process.poll() is None, process.log
        return (tmp_path / "nginx.pid").exists()

    eventually(listens, 60, "nginx to start")
    return f"http://127.0.0.1:{port}"


def test_streams_are_live_and_resumed_and_large_bodies_pass(nginx, client_of, stage):
    client = client_of(nginx)
    assert client.card.supported_interfaces[0].url.startswith(nginx)

    large = "x" * 3_000_000
    assert client.send(large).text == large
    assert wire.send(nginx, "x" * 10 * 1024 * 1024).status_code == 413

    with client.stream("recite abc abcdef") as stream:
        text = stream.iter_text()
        # The turn now stands still, so a buffering proxy would never pass these on.
        before = [next(text) for _ in range(3)]
        os.kill(stage.pid_running(stream.task), signal.SIGKILL)
        assert [*before, *text] == list("abcdef")
