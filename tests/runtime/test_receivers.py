"""No code of the app's can end a background loop, or strand a task."""

import threading

import gevent
import pytest

from a2a_flask import TaskState, task_ended, task_paused, task_submitted, turn_started
from a2a_flask.background import Loop
from a2a_flask.log import lifecycle
from a2a_flask.store.records import Change
from a2a_flask.testing import connect
from tests.support.waiting import eventually


def time_out(app, **_):
    raise gevent.Timeout


@pytest.mark.parametrize("signal", [task_submitted, turn_started, task_paused, task_ended])
def test_a_receiver_that_raises_a_base_exception_strands_no_task(local_app, signal, caplog):
    app = local_app()
    with signal.connected_to(time_out, app), connect(app) as client:
        assert client.send("Friday", task=client.send("ask")).text == "answered Friday"
        eventually(lambda: f"a receiver of {signal.name} raised" in caplog.text)


@pytest.mark.parametrize("hangs", [False, True])
def test_recovery_outlives_a_receiver(local_app, hangs):
    app, test_over = local_app(A2A_LEASE_SECONDS=0.6), threading.Event()
    store = app.extensions["a2a_flask"].runtime.store

    def orphan(task):
        row = store.task(task.id)
        replied = lifecycle.REPLY.apply(row, TaskState.SUBMITTED)
        running = lifecycle.CLAIM.apply(replied, TaskState.WORKING, worker="dead")
        store.commit([Change(running, row.fence, row.seq)])

    receiver = (lambda app, **_: test_over.wait(60)) if hangs else time_out
    with task_ended.connected_to(receiver, app), connect(app) as client:
        for task in [client.send("ask"), client.send("ask")]:
            orphan(task)
            eventually(lambda task=task: client.get_task(task).state is TaskState.FAILED)
    test_over.set()


def test_a_loop_goes_on_whatever_its_step_raises(caplog):
    errors, went_on = [gevent.Timeout(), SystemExit(), KeyboardInterrupt()], threading.Event()

    def step():
        loop.poke()
        if errors:
            raise errors.pop()
        went_on.set()
        loop.stop()

    loop = Loop("test", step, 60)
    loop.start()
    assert went_on.wait(60)
    assert caplog.messages == ["The test loop raised, and goes on"] * 3
