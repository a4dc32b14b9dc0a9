"""A run that comes to a wait first lets its other branches come to theirs."""

import asyncio
import gc
import itertools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask import TaskState
from a2a_flask.log import notes
from a2a_flask.turn.journal import ledger
from tests.support.waiting import eventually


async def called(branch, turn):
    return branch(turn)


def in_tasks(*branches):
    async def handler(turn):
        return " ".join(await asyncio.gather(*(called(each, turn) for each in branches)))

    return handler


def in_threads(*branches):
    def handler(turn):
        with ThreadPoolExecutor() as pool:
            return " ".join(pool.map(lambda branch: branch(turn), branches))

    return handler


def in_asyncio_threads(*branches):
    async def handler(turn):
        return " ".join(await asyncio.gather(*(asyncio.to_thread(each, turn) for each in branches)))

    return handler


def in_a_task_and_the_handler(aside, own):
    async def handler(turn):
        task = asyncio.create_task(called(aside, turn))
        second = own(turn)
        return f"{await task} {second}"

    return handler


def in_a_thread_and_the_handler(aside, own):
    def handler(turn):
        with ThreadPoolExecutor() as pool:
            future = pool.submit(aside, turn)
            second = own(turn)
            return f"{future.result()} {second}"

    return handler


in_every_way = pytest.mark.parametrize(
    "at_once",
    [
        in_tasks,
        in_threads,
        in_asyncio_threads,
        in_a_task_and_the_handler,
        in_a_thread_and_the_handler,
    ],
)


def waiting_for(name, timeout=100):
    def branch(turn):
        try:
            return turn.wait_for(name, timeout=timeout)
        except TimeoutError:
            return "late"

    return branch


def asking_after_a_step(turn):
    turn.step("think", time.sleep, 0.1)
    return turn.ask("Sure?").text


def asking_after_a_pause(turn):
    turn.sleep(0.1)
    return turn.ask("Sure?").text


@pytest.mark.parametrize(("names", "delay"), [("abc", 0), ("ab", 0.1), ("abc", 0.1)])
def test_timeouts_run_at_once_however_slow_the_store_is(rig, names, delay):
    def unevenly_slow():
        time.sleep(delay * (next(reads) % 3))
        return clock()

    agent, reads = rig(in_tasks(*map(waiting_for, names))), itertools.count()
    store = agent.runtime.store
    clock, store.clock = store.clock, unevenly_slow
    task = agent.start()
    assert len(notes.read(notes.Workflow, store.note(task.id, "workflow")).deadlines) == len(names)
    agent.wake(task, "b", "b")
    agent.pass_time(101)
    assert agent.client.get_task(task).text == " ".join(["late", "b", "late"][: len(names)])


@pytest.mark.parametrize("asking", [asking_after_a_step, asking_after_a_pause])
@in_every_way
def test_a_later_question_is_shown_while_another_branch_waits(rig, at_once, asking):
    agent = rig(at_once(asking, waiting_for("a")))
    task = agent.start()
    assert (task.state, task.status.message.text) == (TaskState.INPUT_REQUIRED, "Sure?")
    agent.client.send("yes", task=task, wait=False)
    agent.pass_time(0)
    assert agent.wake(task, "a", "a").text == "yes a"


@in_every_way
@pytest.mark.parametrize(("timeout", "ending"), [(100, "woken"), (0.3, "late")])
def test_a_wait_ends_while_another_branch_goes_from_step_to_step(rig, at_once, timeout, ending):
    steps, endings = [], []

    def working(turn):
        while turn.step("work", lambda: (steps.append(0), time.sleep(0.02)) and not endings):
            pass
        return "stopped"

    def stopping(turn):
        came = waiting_for("stop", timeout)(turn)
        turn.step("stop", lambda: endings.append(came))
        return came

    agent = rig(at_once(working, stopping))
    task = agent.client.send("go", wait=False)
    if ending == "woken":
        eventually(lambda: len(steps) > 5)
        assert agent.tasks.wake(task.id, "stop", "woken")
    assert agent.client.wait(task, timeout=30).text == f"stopped {ending}"


def test_a_thread_that_makes_no_call_does_not_keep_the_task_from_parking(rig):
    def handler(turn):
        stop = threading.Event()
        threading.Thread(target=stop.wait).start()
        try:
            return turn.ask("Sure?").text
        finally:
            stop.set()

    assert rig(handler).start().state is TaskState.INPUT_REQUIRED


@in_every_way
def test_a_run_whose_branches_all_wait_does_not_stay_for_more(rig, at_once, monkeypatch):
    monkeypatch.setattr(ledger, "_SLACK_TICKS", math.inf)
    assert rig(at_once(waiting_for("a"), waiting_for("b"))).start().state is TaskState.WORKING


def test_a_branch_that_a_wait_ends_is_not_reported_as_an_error(rig, caplog, monkeypatch):
    async def handler(turn):
        threading.Thread(target=turn.wait_for, args=["a"]).start()
        asyncio.create_task(called(waiting_for("b"), turn))  # noqa: RUF006
        return turn.wait_for("c")

    monkeypatch.setattr(threading, "excepthook", (reported := []).append)
    assert rig(handler).start().state is TaskState.WORKING
    gc.collect()
    assert (reported, [each for each in caplog.records if each.name == "asyncio"]) == ([], [])
