import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.support.servers import ROOT, Process, serving
from tests.support.waiting import eventually

from . import model

HERE = Path(__file__).parent
#: The one that this environment has installed.
PEER = os.environ.get("A2A_TEST_PEER", "").removeprefix("peer-")
collect_ignore_glob = [] if PEER else ["test_*"]
VARIANTS = {
    "adk": ["default", "newer"],
    "strands": ["default", "chunks"],
    "js": ["JSONRPC", "HTTP+JSON", "GRPC"],
}.get(PEER, ["default"])
PROGRAM = (
    ["node", str(HERE / "js_peer.cjs")]
    if PEER == "js"
    else [sys.executable, "-m", f"tests.interop.peers.{PEER}_peer"]
)
NO_TELEMETRY = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(scope="session")
def environment():
    with serving(model.app) as url:
        fake = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
        yield {**os.environ, **NO_TELEMETRY, **fake, "PYTHONPATH": str(ROOT)}


@pytest.fixture(scope="session", params=VARIANTS)
def url(request, environment, tmp_path_factory):
    """Where the peer's agent is."""
    folder = tmp_path_factory.mktemp(PEER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command, url = [*PROGRAM, "serve", port, request.param], f"http://127.0.0.1:{port}"
    if PEER == "langgraph":
        graphs = {"forecast": "tests.interop.peers.langgraph_peer:graph"}
        (folder / "langgraph.json").write_text(
            json.dumps({"dependencies": ["."], "graphs": graphs})
        )
        command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
        command += ["--host", "127.0.0.1", "--port", port]
    with Process(command, folder / "server.log", environment, cwd=folder) as server:

        def listens():
            assert server.process.poll() is None, server.log
            with suppress(requests.ConnectionError):
                return requests.get(url, timeout=60) is not None

        eventually(listens, 100, f"{PEER} to start")
        if PEER == "langgraph":
            (assistant,) = requests.post(f"{url}/assistants/search", json={}, timeout=60).json()
            url += f"/a2a/{assistant['assistant_id']}"
        yield url
