"""Handlers that call the frameworks by hand, with no adapter, under gunicorn."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from a2a_flask import Client, TaskState
from a2a_flask.protocol import TaskStatusUpdateEvent
from tests.support.servers import Gunicorn
from tests.support.waiting import eventually

AGENTS = ["with_pydantic_ai", "with_openai_agents", "with_langgraph"]
CITIES = [f"City{number}" for number in range(10)]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    app, arguments = "tests.interop.frameworks.model:app", ["--keep-alive", "60"]
    with Gunicorn(tmp_path_factory.mktemp("model"), {}, app, arguments=arguments) as server:
        yield server.ready()


@pytest.fixture(params=["gevent", "gthread"])
def start(request, gunicorn, model, serve, make_app, stack, monkeypatch):
    """Serve a module with gunicorn, and return the server and a client."""
    variables = {
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": "test-key",
        "OPENAI_MODEL": "fake",
        "EXPERT_URL": serve(make_app()),
        "MCP_SCRIPT": str(Path(__file__).with_name("archive.py")),
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def begin(module):
        arguments = ["--timeout", "120"]
        arguments += ["--threads", "64"] * (request.param == "gthread")
        options = {"worker_class": request.param, "arguments": arguments, "cold": True}
        server = gunicorn(app=f"{__package__}.{module}:app", **options)
        return server, stack.enter_context(Client(server.url))

    return begin


def at_once(call, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(call, arguments))


def follow(client, text):
    """Return the task, the notes of progress on the way, and the number of events."""
    with client.stream(text) as stream:
        events = list(stream)
    statuses = [event.status for event in events if isinstance(event, TaskStatusUpdateEvent)]
    notes = [s.message.text for s in statuses if s.message and s.state is TaskState.WORKING]
    return stream.task, notes, len(events) - len(statuses)


@pytest.mark.parametrize("module", AGENTS)
def test_an_agent_streams_uses_its_tools_remembers_and_hangs_up(start, model, module, tmp_path):
    server, client = start(module)

    def converse(city):
        prompt, answer = f"tools {city} 10", f"One moment. {city}. Sunny in {city}. "
        task, notes, events = follow(client, prompt)
        assert (task.state, task.text) == (TaskState.COMPLETED, answer), server.log
        assert notes == [f"Looking up {city}"]
        assert events > 3
        recalled = client.send("recall", context_id=task.context_id).text
        assert recalled == f"user: {prompt}\nassistant: {answer}\n"

    at_once(converse, CITIES)

    with client.stream(f"endless {tmp_path.name}") as stream:
        assert next(stream.iter_text()) == "more "
        client.cancel(stream.task)
    eventually(lambda: tmp_path.name in requests.get(f"{model.url}/hung-up").json())
    assert "Traceback" not in server.log


@pytest.mark.parametrize("start", ["gevent"], indirect=True)
def test_only_the_call_that_the_caller_approved_is_made(start):
    server, client = start("with_approval")
    task, hotels = client.send("book"), []
    for reply in ("yes", "no"):
        assert task.state is TaskState.INPUT_REQUIRED, server.log
        hotels += re.findall(r"H\d+", task.status.message.text)
        task = client.send(reply, task=task)
    assert task.state is TaskState.COMPLETED, server.log
    assert [artifact.text for artifact in task.artifacts] == [
        "One moment. ",
        f"Booked {hotels[0]}. The tool call was denied.. ",
    ]
    assert "Traceback" not in server.log


def test_a_handler_uses_an_mcp_server(start):
    server, client = start("with_mcp")
    for city, (task, notes, _) in zip(
        CITIES, at_once(lambda city: follow(client, city), CITIES), strict=True
    ):
        assert (task.text, notes) == (f"Found {city}", [f"Reading about {city}"]), server.log
    assert client.send("fail").text == "The archive could not be searched."
    assert "Traceback" not in server.log


def test_run_sync_works_in_a_plain_handler(start):
    server, client = start("with_run_sync")
    for _ in range(2):
        assert at_once(lambda c: client.send(f"echo {c} 10").text, CITIES) == CITIES, server.log


def test_loops_of_plain_handlers_run_beside_async_agents_and_mistakes_are_explained(start):
    server, client = start("other_ways")
    ways = ["run_stream", "pydantic_run_sync", "runner_run_sync", "asyncio_run"]
    prompts = [f"{way} echo {city} 40" for way in ways for city in CITIES]
    assert at_once(lambda text: client.send(text).text, prompts) == CITIES * 4, server.log

    # Pydantic AI gives a shared agent new connections when the loop before has stopped.
    for city in CITIES[:3]:
        assert client.send(f"shared_by_run_sync echo {city} 1").text == city

    def advice_after(way, callers):
        before = len(server.log)
        for _ in range(3):
            at_once(client.send, [f"{way} echo x {callers}"] * callers)
        return server.log[before:]

    for way in ("nested_pydantic", "nested_runner"):
        assert "Await the async form" in advice_after(way, 1)
    assert "Write the handler as 'async def'" in advice_after("shared_by_asyncio_run", 1)
