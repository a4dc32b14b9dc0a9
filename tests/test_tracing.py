"""Traces: their spans, and the attributes of OpenTelemetry's draft conventions for A2A."""

from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import requests
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from a2a_flask import Agent, Client, StepFailed, TaskState, delegate
from a2a_flask.runtime.celery_runner import TASK_NAME
from a2a_flask.testing import connect
from tests.support import wire
from tests.support.celery_app import Broker, celery_config
from tests.support.celery_factory import add_celery
from tests.support.waiting import eventually


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # set_tracer_provider cannot be undone.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def test_one_trace_has_a_span_for_each_request_and_turn_across_agents(make_app, serve, spans):
    inner = Client(serve(make_app()))
    agent = Agent("Outer", "Passes it on.")
    agent.handler(lambda turn: delegate(turn, inner))
    outer = connect(make_app(agent))
    with trace.get_tracer("test").start_as_current_span("script"):
        task = outer.send("count 50")
    eventually(lambda: len(spans()) >= 6)
    by_parent = {span.parent and span.parent.span_id: span for span in spans()}
    chain = [by_parent[None]]
    while child := by_parent.get(chain[-1].context.span_id):
        chain.append(child)
    names = ["script", "SendMessage", "a2a.turn", "a2a.step", "SendStreamingMessage", "a2a.turn"]
    assert [span.name for span in chain] == names
    assert len(spans()) == len(names)
    assert chain[1].attributes["a2a.task.id"] == chain[2].attributes["a2a.task.id"] == task.id


def test_a_failed_turns_span_names_only_the_errors_type(make_app, spans):
    connect(make_app()).send("raise")
    (span,) = eventually(lambda: [span for span in spans() if span.name == "a2a.turn"])
    assert (span.status.is_ok, span.attributes["error.type"]) == (False, "RuntimeError")
    assert "hunter2" not in span.to_json()


def only(spans, name):
    (span,) = eventually(lambda: [span for span in spans() if span.name == name])
    return span


def first_event(client, task):
    with client.subscribe(task) as stream:
        return next(iter(stream))


def post(url, **fields):
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "hello"}], **fields}
    return requests.post(f"{url}/message:send", json={"message": message}, headers=wire.VERSION)


def test_a_sends_span_tells_of_its_agent_message_and_task(make_app, serve, spans):
    url = serve(make_app())
    card = Client(url).card
    task = post(f"{url}/acme", contextId="c1", referenceTaskIds=["t0"]).json()["task"]
    assert dict(only(spans, "SendMessage").attributes) == {
        "a2a.agent": card.name,
        "rpc.method": "SendMessage",
        "a2a.method.name": "SendMessage",
        "a2a.protocol.version": "1.0",
        "a2a.tenant": "acme",
        "a2a.message.id": "m1",
        "a2a.message.reference_task_ids": ("t0",),
        "a2a.task.id": task["id"],
        "a2a.task.state": "TASK_STATE_COMPLETED",
        "gen_ai.conversation.id": "c1",
        "gen_ai.agent.name": card.name,
        "gen_ai.agent.description": card.description,
        "gen_ai.agent.version": card.version,
        "server.address": "127.0.0.1",
        "server.port": urlsplit(url).port,
        "client.address": "127.0.0.1",
    }
    turn = only(spans, "a2a.turn").attributes
    assert (turn["gen_ai.conversation.id"], turn["a2a.task.state"]) == ("c1", "COMPLETED")


@pytest.mark.parametrize(
    ("method", "call", "state"),
    [
        ("GetTask", Client.get_task, "TASK_STATE_INPUT_REQUIRED"),
        ("CancelTask", Client.cancel, "TASK_STATE_CANCELED"),
        ("SubscribeToTask", first_event, "TASK_STATE_INPUT_REQUIRED"),
    ],
)
def test_a_call_about_a_task_names_it_and_its_state(make_app, serve, spans, method, call, state):
    client = Client(serve(make_app()))
    task = client.send("ask")
    call(client, task)
    found = only(spans, method).attributes
    told = [found[name] for name in ("a2a.task.id", "gen_ai.conversation.id", "a2a.task.state")]
    assert told == [task.id, task.context_id, state]


def test_a_refused_request_has_an_error_type_and_no_endless_id(make_app, serve, spans):
    assert post(serve(make_app()), taskId="x" * 100_000).status_code == 400
    span = only(spans, "SendMessage")
    assert span.attributes["error.type"] == "InvalidParamsError"
    assert len(span.to_json()) < 3000


def workflow(turn):
    tries = iter([0, 1])
    turn.step("flaky", lambda: 1 / next(tries), retries=1)
    turn.wait_for("approval")
    turn.ask("Which day?")
    with suppress(StepFailed):
        turn.step("doomed", lambda: {}["hunter2"])
    return turn.step("last", traced_work)


async def async_workflow(turn):
    tries = iter([0, 1])
    await turn.astep("flaky", lambda: 1 / next(tries), retries=1)
    turn.wait_for("approval")
    turn.ask("Which day?")
    with suppress(StepFailed):
        await turn.astep("doomed", lambda: {}["hunter2"])
    return await turn.astep("last", traced_work)


def traced_work():
    with trace.get_tracer("test").start_as_current_span("work"):
        return "done"


@pytest.mark.parametrize("handler", [workflow, async_workflow])
@pytest.mark.parametrize("begun_by", ["a request", "a script"])
def test_each_step_is_a_span_and_the_trace_holds_across_waits(make_app, spans, handler, begun_by):
    agent = Agent("Flow", "Waits twice.")
    agent.handler(handler)
    app = make_app(agent)
    client = connect(app)
    assert client.card.name
    with app.app_context():
        task = client.send("x", wait=False) if begun_by == "a request" else agent.tasks.submit("x")
        only(spans, "a2a.turn")
        agent.tasks.wake(task.id, "approval")
    eventually(lambda: client.get_task(task).state is TaskState.INPUT_REQUIRED)
    assert client.send("Friday", task=task).text == "done"

    def named(name):
        return [span for span in spans() if span.name == name]

    eventually(lambda: len(named("a2a.turn")) == 3)
    turns, steps = sorted(named("a2a.turn"), key=lambda span: span.start_time), named("a2a.step")
    assert len({span.context.trace_id for span in turns + steps}) == 1
    assert all(turn.status.is_ok for turn in turns)
    keys = ("a2a.step.name", "a2a.step.tries", "error.type")
    told = [tuple(map(step.attributes.get, keys)) for step in steps]
    assert told == [("flaky", 2, None), ("doomed", 1, "KeyError"), ("last", 1, None)]
    assert [s.parent.span_id for s in steps] == [turns[n].context.span_id for n in (0, 2, 2)]
    assert only(spans, "work").parent.span_id == steps[-1].context.span_id
    assert "hunter2" not in steps[1].to_json()


def test_a_turn_on_celery_joins_its_tasks_trace_and_not_its_wake_ups(make_app, spans, tmp_path):
    with Broker(tmp_path) as broker:
        app = add_celery(make_app(**celery_config(broker.ready().url)))
        task = connect(app).send("hello", wait=False)
        with trace.get_tracer("test").start_as_current_span("Celery's instrumentation"):
            app.extensions["celery"].tasks[TASK_NAME](task.id)
    assert only(spans, "a2a.turn").parent.span_id == only(spans, "SendMessage").context.span_id
