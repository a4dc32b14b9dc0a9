"""Logs, signals and traces."""

import logging

import pytest
from flask import current_app
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import a2a_flask
from a2a_flask import Client, TaskState, delegate
from a2a_flask.testing import connect
from tests.support.waiting import eventually

SIGNALS = ["task_submitted", "turn_started", "task_paused", "task_ended"]


def test_signals_tell_a_tasks_life(make_app, stack):
    app, heard = make_app(), []
    for name in SIGNALS:

        def hear(sender, name=name, **told):
            heard.append(
                (name, told["state"].name, told["task_id"], told["caller"], current_app.name)
            )

        stack.enter_context(getattr(a2a_flask, name).connected_to(hear, app))
    with connect(app, caller="alice") as client:
        task = client.send("ask")
        eventually(lambda: len(heard) == 3)
        client.cancel(task)
    states = ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "CANCELED"]
    assert heard == [
        (*pair, task.id, "alice", "test") for pair in zip(SIGNALS, states, strict=True)
    ]


def test_a_receiver_that_raises_harms_no_task(make_app, stack, caplog):
    app = make_app()
    for name in SIGNALS:
        stack.enter_context(getattr(a2a_flask, name).connected_to(lambda *_, **__: 1 / 0, app))
    assert connect(app).send("x").state is TaskState.COMPLETED
    assert "ZeroDivisionError" in caplog.text


def test_log_records_carry_the_task_id_and_none_of_its_text(make_app, caplog):
    caplog.set_level(logging.DEBUG)
    task = connect(make_app()).send("hunter2")
    eventually(lambda: "task ended" in caplog.text)
    assert [r.task_id for r in caplog.records if r.name == "a2a_flask"] == [task.id] * 3
    assert "hunter2" not in caplog.text


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # set_tracer_provider cannot be undone.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def test_one_trace_has_a_span_for_each_request_and_turn_across_agents(run, make_app, serve, spans):
    inner = Client(serve(make_app()))
    outer = run(lambda turn: delegate(turn, inner))
    with trace.get_tracer("test").start_as_current_span("script"):
        task = outer.send("count 50")
    eventually(lambda: len(spans()) >= 5)
    by_parent = {span.parent and span.parent.span_id: span for span in spans()}
    chain = [by_parent[None]]
    while child := by_parent.get(chain[-1].context.span_id):
        chain.append(child)
    names = ["script", "SendMessage", "a2a.turn", "SendStreamingMessage", "a2a.turn"]
    assert [span.name for span in chain] == names
    assert len(spans()) == len(names)
    assert chain[1].attributes["a2a.task.id"] == chain[2].attributes["a2a.task.id"] == task.id


def test_a_failed_turns_span_names_only_the_errors_type(make_app, spans):
    connect(make_app()).send("raise")
    (span,) = eventually(lambda: [span for span in spans() if span.name == "a2a.turn"])
    assert (span.status.is_ok, span.attributes["error.type"]) == (False, "RuntimeError")
    assert "hunter2" not in span.to_json()
