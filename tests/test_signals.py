"""Logs and signals."""

import logging

from flask import current_app

import a2a_flask
from a2a_flask import TaskState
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
