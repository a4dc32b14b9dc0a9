"""``turn.step`` and ``turn.astep``."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import pytest

from a2a_flask import A2AError, StepFailed, TaskState
from a2a_flask.turn import steps
from a2a_flask.turn.journal import journal, values


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(steps, "_FIRST_BACKOFF", 0.001)


def flaky(*outcomes):
    """A function that raises or returns each of these in turn."""
    remaining = list(outcomes)

    def call():
        outcome = remaining.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return call


def test_a_step_runs_once_and_every_run_gets_the_same_value(rig, any_database):
    calls, seen = [], []

    def handler(turn):
        seen.append(turn.step("look up", lambda: calls.append(1) or {"pair": (1, 2)}))
        turn.wait_for("go")
        return "done"

    agent = rig(handler, A2A_DATABASE_URL=any_database)
    assert agent.wake(agent.start(), "go").text == "done"
    assert (calls, seen) == ([1], [{"pair": [1, 2]}] * 2)


def test_steps_are_found_by_name_and_a_repeated_name_is_numbered(rig):
    order, calls = ["a", "b", "b"], []

    def handler(turn):
        values = [turn.step(name, lambda: calls.append(1) or len(calls)) for name in order]
        turn.wait_for("go")
        return values

    agent = rig(handler)
    task = agent.start()
    order[:] = ["b", "new", "a", "b", "b"]
    assert agent.wake(task, "go").data == [2, 4, 1, 3, 5]


def test_a_step_inside_another_does_not_shift_the_numbers_outside(rig):
    def handler(turn):
        outer = turn.step("outer", lambda: turn.step("x", lambda: "inner"))
        later = turn.step("x", lambda: "top")
        turn.wait_for("go")
        return [outer, later]

    agent = rig(handler)
    assert agent.wake(agent.start(), "go").data == ["inner", "top"]


@pytest.mark.parametrize(
    ("outcomes", "result"),
    [
        ([ConnectionError(), ConnectionResetError(), "paid"], "paid"),
        ([ConnectionError("1"), ConnectionError("2"), ConnectionError("3")], "ConnectionError 3"),
        ([ValueError("no"), "paid"], "ValueError no"),
    ],
)
def test_a_step_is_retried_as_told_and_its_failure_is_saved(rig, outcomes, result):
    pay, paths = flaky(*outcomes), []

    def handler(turn):
        try:
            paths.append(turn.step("pay", pay, retries=2, retry_on=ConnectionError))
        except StepFailed as failed:
            paths.append(f"{failed.error_type} {failed.message}")
        turn.wait_for("go")

    agent = rig(handler)
    assert agent.wake(agent.start(), "go").state is TaskState.COMPLETED
    assert paths == [result] * 2


def test_retries_back_off_up_to_a_limit(rig, monkeypatch):
    pauses = []
    monkeypatch.setattr(steps, "_FIRST_BACKOFF", 0.2)
    monkeypatch.setattr("a2a_flask.log.claim.Claim.sleep", lambda _, s: pauses.append(s))
    rig(lambda turn: turn.step("x", lambda: 1 / 0, retries=10)).start()
    assert pauses == [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]


@pytest.mark.parametrize(
    ("error", "told"),
    [(A2AError("No such order"), "No such order"), (KeyError("k3y"), "reference")],
)
def test_an_uncaught_failure_fails_the_task_as_its_cause_would(rig, error, told):
    def handler(turn):
        try:
            turn.step("outer", lambda: turn.step("inner", flaky(error)))
        except StepFailed:
            turn.wait_for("go")
            raise

    agent = rig(handler)
    task = agent.wake(agent.start(), "go")
    assert task.state is TaskState.FAILED
    assert told in task.status.message.text
    assert "k3y" not in task.status.message.text


def test_retries_count_the_crashes_since_the_last_finished_step(rig):
    hanging, attempts = threading.Semaphore(0), []

    def handler(turn):
        attempts.append(turn.attempt)
        for number in range(min(len(attempts), 4)):
            turn.step(f"step {number}", lambda: None)
        hanging.release()
        turn.sleep(60)

    agent = rig(handler, retries=1, A2A_LEASE_SECONDS=0.6)
    task = agent.client.send("go", wait=False)
    for _ in range(5):
        assert hanging.acquire(timeout=30)
        agent.lose_turn()
    assert agent.client.wait(task).state is TaskState.FAILED
    assert attempts == [1, 2, 2, 2, 2]


def test_steps_run_at_once_in_threads(rig):
    together = threading.Barrier(3, timeout=30)

    def handler(turn):
        with ThreadPoolExecutor() as pool:
            places = list(pool.map(lambda name: turn.step(name, together.wait), "abc"))
        turn.wait_for("go")
        return sorted(places)

    agent = rig(handler)
    assert agent.wake(agent.start(), "go").data == [0, 1, 2]


@pytest.mark.parametrize("own_loop", [False, True])
def test_async_steps_run_at_once_and_stream(rig, own_loop):
    calls = []

    async def handler(turn):
        together = asyncio.Barrier(2)

        async def tokens():
            calls.append(await together.wait())
            for token in ("one ", "two"):
                yield token

        async def number():
            calls.append(await together.wait())
            return 7

        results = await asyncio.gather(turn.astep("words", tokens), turn.astep("number", number))
        turn.wait_for("go")
        return results

    agent = rig((lambda turn: asyncio.run(handler(turn))) if own_loop else handler)
    task = agent.wake(agent.start(), "go")
    assert (task.data, sorted(calls)) == (["one two", 7], [0, 1])
    assert agent.chunks(task) == ["one ", "+two", "+", ""]


def test_a_plain_step_in_a_coroutine_does_not_stall_the_loop(rig):
    released = threading.Event()

    async def handler(turn):
        asyncio.get_running_loop().call_later(0.01, released.set)
        return [turn.step("block", lambda: released.wait(30))]

    assert rig(handler).client.send("go").data == [True]


def test_a_wait_lets_the_steps_beside_it_finish(rig):
    calls = []

    async def handler(turn):
        async def slow():
            await asyncio.sleep(0.05)
            calls.append("slow")

        async def approval():
            await asyncio.sleep(0.01)
            return turn.wait_for("go")

        return await asyncio.gather(turn.astep("slow", slow), approval())

    agent = rig(handler)
    task = agent.start()
    assert calls == ["slow"]
    assert (agent.wake(task, "go", 5).data, calls) == ([None, 5], ["slow"])


def test_a_wait_whose_exception_is_swallowed_still_parks_the_task(rig):
    paid = []

    def handler(turn):
        amount = "the wrong amount"
        with suppress(BaseException):
            amount = turn.wait_for("go")
        with suppress(BaseException):
            turn.step("pay", paid.append, amount)
        return amount

    agent = rig(handler)
    task = agent.start()
    assert (task.state, task.artifacts, paid) == (TaskState.WORKING, [], [])
    assert (agent.wake(task, "go", "10").text, paid) == ("10", ["10"])


def writing_outward(turn):
    writer = turn.open_artifact()
    turn.step("write", lambda: writer.write("text"))


MISTAKES = {
    "cannot be stored": lambda turn: turn.step("thing", object),
    "Store it elsewhere": lambda turn: turn.step("big", lambda: "x" * values.MAX_RESULT_BYTES),
    "Do more in each step": lambda turn: [turn.step("n", int) for _ in range(11)],
    "End the step before": lambda turn: turn.step("s", lambda: turn.ask("?"), retries=99),
    "write lambda:": lambda turn: turn.step("eager", 5),
    "Open the artifact inside": writing_outward,
    "no time zone": lambda turn: turn.wait_until(datetime(2030, 1, 1)),
    "seconds or a timedelta": lambda turn: turn.wait_for("go", timeout="3 days"),
}


@pytest.mark.parametrize("fix", MISTAKES)
def test_a_mistake_fails_the_task_and_the_log_names_the_fix(rig, caplog, monkeypatch, fix):
    monkeypatch.setattr(journal, "MAX_STEPS", 10)
    assert rig(MISTAKES[fix]).client.send("go").state is TaskState.FAILED
    assert fix in str(caplog.records[-1].exc_info[1])
