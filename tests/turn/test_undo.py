"""An ended task undoes its finished steps: each once, and the last first."""

import json
import threading
from datetime import timedelta

import pytest

from a2a_flask import TaskState
from a2a_flask.store.records import Phase
from a2a_flask.testing import crash_after_each_step
from tests.support.waiting import eventually


class Trip:
    def __init__(self):
        self.done, self.keys = [], []
        self.refusals = 0

    def book(self, turn, what):
        self.done.append(f"book {what}")
        self.keys.append(turn.step_key)
        return f"{what} 1"

    def release(self, booking):
        if booking == "flight 1" and self.refusals:
            self.refusals -= 1
            raise ConnectionError("The airline is down.")
        self.done.append(f"release {booking}")

    def handler(self, turn):
        for what in "flight", "hotel":
            turn.step(what, lambda what=what: self.book(turn, what), undo=self.release)
        yield "Booked."
        divisor = turn.wait_for("paid")
        turn.step("confirm", lambda: 1 / (divisor + len(self.keys) - 2))


BOOKED = ["book flight", "book hotel"]
UNDONE = [*BOOKED, "release hotel 1", "release flight 1"]


@pytest.fixture
def trip():
    return Trip()


@pytest.mark.parametrize("end", ["cancel", "fail"])
def test_steps_are_undone_with_no_output(rig, trip, any_database, end):
    agent = rig(trip.handler, A2A_DATABASE_URL=any_database)
    with crash_after_each_step(agent.app):
        task = agent.start()
        agent.client.cancel(task) if end == "cancel" else agent.wake(task, "paid", 0)
        agent.pass_time(0)
    assert trip.done == UNDONE
    assert agent.events(task)[-1].status.state.ended
    assert agent.runtime.store.task(task.id).phase is Phase.ENDED


def test_a_completed_task_undoes_nothing(rig, trip):
    agent = rig(trip.handler)
    assert agent.wake(agent.start(), "paid", 1).state is TaskState.COMPLETED
    assert trip.done == BOOKED


def test_an_undo_that_fails_is_shown_and_tried_again(rig, trip):
    agent, trip.refusals = rig(trip.handler, A2A_METRICS_PATH="/metrics"), 1000

    def owed():
        lines = agent.app.test_client().get("/metrics").text.splitlines()
        return [float(each.split()[-1]) for each in lines if each.startswith("a2a_cleanups_owed")]

    task = agent.start()
    assert agent.client.cancel(task).state is TaskState.CANCELED
    agent.pass_time(0)
    shown = agent.app.test_cli_runner().invoke(args=["a2a", "show", task.id, "--json"])
    cleanup = json.loads(shown.output)["cleanup"]
    assert (cleanup["step"], cleanup["exception"]) == ("flight", "ConnectionError")
    eventually(lambda: owed() == [1])
    trip.refusals = 2
    agent.pass_time(600)
    assert trip.done == UNDONE
    eventually(lambda: owed() == [0])


@pytest.mark.parametrize("waits", [False, True], ids=["first", "after a wait"])
def test_a_step_that_finishes_after_the_cancel_is_undone(rig, waits):
    began, release, undone = threading.Event(), threading.Event(), []

    def book():
        began.set()
        release.wait(30)
        return "seat"

    def handler(turn):
        if waits:
            turn.wait_until(timedelta(milliseconds=50))
        turn.step("book", book, undo=undone.append)

    agent = rig(handler)
    task = agent.client.send("go", wait=False)
    assert began.wait(30)
    agent.client.cancel(task)
    release.set()
    eventually(lambda: undone)
    agent.pass_time(600)
    assert undone == ["seat"]


def test_a_task_that_fails_with_its_process_is_undone(rig):
    began, undone = threading.Event(), []

    def handler(turn):
        turn.step("book", lambda: "seat", undo=undone.append)
        turn.step("hang", lambda: began.set() or turn.sleep(60))

    agent = rig(handler)
    task = agent.client.send("go", wait=False)
    assert began.wait(30)
    agent.lose_turn()
    agent.pass_time(0)
    assert (agent.client.get_task(task).state, undone) == (TaskState.FAILED, ["seat"])


def test_async_steps_are_undone(rig):
    undone = []

    async def book():
        return "seat"

    async def release(seat):
        undone.append(seat)

    async def handler(turn):
        await turn.astep("book", book, undo=release)
        raise ValueError

    assert (rig(handler).start().state, undone) == (TaskState.FAILED, ["seat"])


def test_a_retry_does_undone_steps_anew_under_new_keys(rig, trip):
    agent = rig(trip.handler)
    failed = agent.wake(agent.start(), "paid", 0)
    again = agent.runtime.intake.retry(agent.runtime.store.task(failed.id))
    agent.pass_time(0)
    assert agent.tasks.get(again.id).state is TaskState.COMPLETED
    assert (trip.done, len(set(trip.keys))) == (UNDONE + BOOKED, 4)


@pytest.mark.parametrize("is_async", [False, True])
def test_steps_are_undone_after_a_deploy_has_put_a_step_before_them(rig, is_async):
    did, added = [], []

    def handler(turn):
        for name in ("flight", "hotel"):
            for each in added:
                turn.step(each, did.append, each, undo=did.append)
            turn.step(name, str, name, undo=did.append)
        turn.wait_for("paid")

    async def async_handler(turn):
        for name in ("flight", "hotel"):
            for each in added:
                await turn.astep(each, did.append, each, undo=did.append)
            await turn.astep(name, str, name, undo=did.append)
        turn.wait_for("paid")

    agent = rig(async_handler if is_async else handler)
    task = agent.start()
    added.append("audit")
    agent.client.cancel(task)
    agent.pass_time(0)
    assert did == ["hotel", "flight"]


@pytest.mark.parametrize("use", [bool, "{}".format, lambda rate: rate["EUR"], lambda r: r == 1])
def test_no_undo_acts_on_the_result_of_a_step_that_never_ran(rig, use, caplog):
    undone, is_new = [], [False]

    def handler(turn):
        rate = turn.step("rate", dict) if is_new[0] else None
        turn.step("pay", int, undo=lambda _: undone.append(use(rate) if is_new[0] else "old"))
        turn.wait_for("shipped")

    agent = rig(handler)
    task = agent.start()
    is_new[0] = True
    agent.client.cancel(task)
    agent.pass_time(0)
    assert not undone
    assert "needs the result of step 'rate'" in caplog.text
    is_new[0] = False
    agent.pass_time(5)
    assert undone == ["old"]


@pytest.mark.parametrize("change", ["renamed", "removed"])
def test_a_cleanup_that_misses_its_step_runs_no_code_that_the_task_never_came_to(
    rig, change, caplog
):
    did, is_deployed, began = [], [], threading.Event()

    def handler(turn):
        if not (is_deployed and change == "removed"):
            turn.step("reserve" if is_deployed else "book", str, "seat", undo=did.append)
        if change == "removed":
            turn.step("price", int)
        turn.step("hang", lambda: began.set() or turn.sleep(60))
        did.append("confirmation")

    agent = rig(handler)
    task = agent.client.send("go", wait=False)
    assert began.wait(30)
    is_deployed.append(True)
    agent.client.cancel(task)
    eventually(lambda: "replay did not come to it" in caplog.text)
    assert did == []
    is_deployed.clear()
    eventually(lambda: agent.pass_time(5) or did)
    assert did == ["seat"]
