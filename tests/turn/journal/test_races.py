"""A race with another step or with the clock ends alike in a replay, where steps take no time."""

import asyncio
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait
from functools import partial

import pytest

from a2a_flask import TaskState
from tests.turn.mishaps import retried

SHORT = 0.05


def by_result(pool, work):
    return pool.submit(work).result(SHORT)


def by_map(pool, work):
    return next(pool.map(lambda _: work(), [1], timeout=SHORT))


def by_wait(pool, work):
    done, _ = wait([pool.submit(work)], SHORT)
    if not done:
        raise TimeoutError
    return done.pop().result()


def by_as_completed(pool, work):
    return next(as_completed([pool.submit(work)], SHORT)).result()


def by_join(pool, work):
    thread = threading.Thread(target=work)
    thread.start()
    pool.submit(thread.join)
    thread.join(SHORT)
    if thread.is_alive():
        raise TimeoutError
    return "in time"


def answers_of(agent):
    return agent.client.send("yes", task=agent.client.send("go")).text


@pytest.mark.parametrize("race", [by_result, by_map, by_wait, by_as_completed, by_join])
def test_threads(rig, race):
    began, gave_up, answers = threading.Event(), threading.Event(), []

    def slow():
        began.set()
        return gave_up.wait(30) and "in time"

    def handler(turn):
        turn.step("open", int)
        with ThreadPoolExecutor() as pool:
            try:
                answers.append(race(pool, partial(turn.step, "slow", slow)))
            except TimeoutError:
                answers.append("late")
            assert began.wait(30)
            gave_up.set()
        turn.ask("Go on?")
        return " ".join(answers)

    assert answers_of(rig(handler)) == "late late"


@pytest.mark.parametrize(
    ("lead_in", "options"),
    [
        (lambda quick: quick, {"timeout": SHORT}),
        (lambda quick: asyncio.sleep(0.3), {"return_when": asyncio.FIRST_COMPLETED}),
    ],
    ids=["timeout", "late to a race"],
)
def test_asyncio_wait_has_the_same_tasks_done(rig, lead_in, options):
    answers = []

    async def handler(turn):
        gave_up = asyncio.Event()
        quick = asyncio.create_task(turn.astep("quick", asyncio.sleep, 0), name="quick")
        slow = asyncio.create_task(turn.astep("slow", gave_up.wait), name="slow")
        await lead_in(quick)
        done, _ = await asyncio.wait([quick, slow], **options)
        answers.extend(each.get_name() for each in done)
        gave_up.set()
        await slow
        turn.ask("Go on?")
        return " ".join(answers)

    assert answers_of(rig(handler)) == "quick quick"


def test_a_loop_of_timeouts_runs_out_as_often(rig):
    enough, counts = threading.Event(), []

    def handler(turn):
        turn.step("open", int)
        with ThreadPoolExecutor() as pool:
            future, count = pool.submit(turn.step, "slow", enough.wait, 30), 0
            while count < 5 and not wait([future], SHORT).done:
                count += 1
            enough.set()
        counts.append(str(count))
        turn.ask("Go on?")
        return " ".join(counts)

    assert answers_of(rig(handler)) == "5 5"


@pytest.mark.parametrize(
    "firsts",
    [
        lambda futures: wait(futures, return_when=FIRST_COMPLETED).done,
        lambda futures: [next(as_completed(futures))],
    ],
    ids=["wait", "as_completed"],
)
def test_a_handler_that_comes_late_to_a_race_sees_the_same_winner(rig, firsts):
    began, is_known, winners = threading.Event(), threading.Event(), []

    def slow(name):
        began.set()
        return is_known.wait(30) and name

    def handler(turn):
        with ThreadPoolExecutor(6) as pool:
            futures = [pool.submit(turn.step, name, slow, name) for name in "bcdef"]
            futures.append(pool.submit(turn.step, "a", str, "a"))
            assert began.wait(30)
            time.sleep(0.3)
            winners.extend(each.result() for each in firsts(futures))
            is_known.set()
        turn.ask("Go on?")
        return "".join(winners)

    assert answers_of(rig(handler)) == "aa"


def impatient(turn, gave_up):
    turn.step("open", int)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(turn.step, "slow", lambda: gave_up.wait(30) and "done")
        try:
            return future.result(30 if gave_up.is_set() else SHORT)
        finally:
            gave_up.set()


def test_a_retry_takes_the_result_that_came_too_late(rig):
    agent = rig(partial(impatient, gave_up=threading.Event()))
    failed = agent.start()
    assert failed.state is TaskState.FAILED
    assert retried(agent, failed).text == "done"


def test_so_does_the_next_try_of_a_step(rig):
    gave_up = threading.Event()
    agent = rig(lambda turn: turn.step("outer", lambda: impatient(turn, gave_up), retries=1))
    assert agent.start().text == "done"
