"""A call of a step gets the record of that very call, or else its task fails before it acts."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest

from a2a_flask import TaskState
from tests.support.waiting import eventually
from tests.turn.mishaps import Crash, Interruption, retried
from tests.turn.styles import GATHERED, THREADED, every_style, parallel_styles

CALLS = {
    "arguments": lambda function, item: (function, item),
    "lambda": lambda function, item: (lambda: function(item),),
    "partial": lambda function, item: (partial(function, item),),
    "dict": lambda function, item: (lambda order: (lambda: function(order["n"]),))({"n": item}),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(params=["wait", "crash"])
def interruption(request):
    return Interruption(request.param)


@parallel_styles
@every_call
def test_parallel_steps_of_one_name_may_start_in_another_order(rig, style, call, interruption):
    orders, fetched = [[2, 1], [1, 2]], []

    def fetch(number):
        fetched.append(number)
        return number

    async def handler(turn):
        order, done = orders.pop(), []

        async def branch(number):
            if number != order[0]:
                await style.sleep(0.05)
            done.append(await style.step(turn, "fetch", *call(fetch, number)))
            return done[-1]

        results = await style.each(branch, [1, 2])
        interruption.here(turn)
        return results

    task = interruption.suffered_by(rig(style.handler(handler), retries=1))
    assert (task.data, sorted(fetched)) == ([1, 2], [1, 2])


@every_style
@every_call
def test_a_loop_may_come_to_its_steps_in_another_order(rig, style, call, interruption):
    orders, fetched = [[3, 1, 2], [1, 2, 3]], []

    def fetch(number):
        fetched.append(number)
        return number

    async def handler(turn):
        pairs = [[n, await style.step(turn, "fetch", *call(fetch, n))] for n in orders.pop()]
        interruption.here(turn)
        return pairs

    task = interruption.suffered_by(rig(style.handler(handler), retries=1))
    assert (task.data, fetched) == ([[3, 3], [1, 1], [2, 2]], [1, 2, 3])


@every_style
@every_call
def test_a_loop_with_checkpoints_may_use_one_name(rig, style, call, interruption):
    fetched = []

    def fetch(page):
        fetched.append(page)
        return page

    async def handler(turn):
        pages = turn.memory.setdefault("pages", [])
        while len(pages) < 4:
            if len(pages) == 2:
                interruption.here(turn)
            pages.append(await style.step(turn, "page", *call(fetch, len(pages))))
            turn.checkpoint()
        return pages

    task = interruption.suffered_by(rig(style.handler(handler), retries=1))
    assert task.data == fetched == [0, 1, 2, 3]


@every_style
@pytest.mark.parametrize("form", ["arguments", "lambda", "partial"])
def test_a_step_whose_input_has_changed_fails_the_task(rig, caplog, style, form, interruption):
    amounts, paid = [1000, 10], []

    async def handler(turn):
        await style.step(turn, "pay", *CALLS[form](paid.append, amounts.pop()))
        interruption.here(turn)

    task = interruption.suffered_by(rig(style.handler(handler), retries=1))
    assert (task.state, paid) == (TaskState.FAILED, [10])
    assert "'pay'" in str(caplog.records[-1].exc_info[1])


@pytest.mark.parametrize("other", ["lambda", "partial", "dict"])
def test_a_changed_argument_does_not_take_the_record_of_a_call_in_another_form(rig, other):
    amounts, got = [1000, 10], []

    def pay(amount):
        return amount

    def handler(turn):
        got.append(turn.step("pay", pay, amounts.pop()))
        turn.step("pay", *CALLS[other](pay, 5))
        turn.wait_for("go")

    agent = rig(handler)
    assert (agent.wake(agent.start(), "go").state, got) == (TaskState.FAILED, [10])


@every_call
def test_a_new_call_leaves_its_record_to_a_branch_that_is_late(rig, call):
    lags, crash = [0.1, 0], Crash()

    def fetch(number):
        return number

    def handler(turn):
        def aside():
            time.sleep(lags.pop())
            return turn.step("fetch", *CALLS["dict"](fetch, 1))

        with ThreadPoolExecutor() as pool:
            future = pool.submit(aside)
            if turn.attempt == 1:
                future.result()
                crash.here(turn)
            mine = turn.step("fetch", *call(fetch, 2))
            return [future.result(), mine]

    assert crash.suffered_by(rig(handler, retries=1)).data == [1, 2]


@pytest.mark.parametrize("numbers", [[1, 2], [1, 1]], ids=["different", "equal"])
@parallel_styles
def test_an_object_that_each_run_makes_anew_fails_no_step_of_its_methods(rig, style, numbers):
    sessions = count()

    class Api:
        def __init__(self):
            self.session = next(sessions)

        def fetch(self, number):
            return number

    async def handler(turn):
        api = Api()
        await style.step(turn, "fetch", api.fetch, 0)
        turn.ask("Go on?")
        fetched = await style.each(partial(style.step, turn, "fetch", api.fetch), numbers)
        turn.ask("Really?")
        return fetched

    client = rig(style.handler(handler)).client
    assert client.send("yes", task=client.send("yes", task=client.send("go"))).data == numbers


@pytest.mark.parametrize("style", [THREADED, GATHERED], ids=repr)
@pytest.mark.parametrize("shops", [["north", "south"], ["south", "north"]], ids="-".join)
@pytest.mark.parametrize("asks_at_once", [False, True], ids=["after both", "at once"])
def test_a_race_has_the_first_runs_winner_in_every_run(rig, style, shops, asks_at_once):
    winners = []

    @style.function
    async def quote(shop):
        await style.until(lambda: shop == "south" or winners)
        return shop

    async def handler(turn):
        async with style.race(partial(style.step, turn, "quote", quote), shops) as shop:
            winners.append(shop)
            if asks_at_once:
                turn.ask(f"Buy from {shop}?")
        turn.ask(f"Really buy from {shop}?")
        return f"Bought from {shop}"

    client = rig(style.handler(handler)).client
    task = client.send("go")
    for _ in range(1 + asks_at_once):
        task = client.send("yes", task=task)
    assert (task.text, set(winners)) == ("Bought from south", {"south"})


def test_a_thread_that_began_after_the_race_was_won_loses_in_every_run(rig, monkeypatch):
    monkeypatch.setattr("a2a_flask.turn.journal.order._LONGEST_LEAD", 0.5)
    arrivals = []

    def handler(turn):
        def enter(shop):
            if shop == "north" and not is_replay:
                eventually(lambda: arrivals)
                time.sleep(0.5)
            turn.step("quote", str, shop)
            time.sleep(0.02 * (shop == "south"))
            arrivals.append(shop)

        is_replay = bool(arrivals)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(enter, ["north", "south"]))
        return turn.ask("Buy?").text

    agent = rig(handler)
    agent.client.send("Yes", task=agent.client.send("Quote"))
    assert arrivals == ["south", "north"] * 2


@pytest.mark.parametrize("style", [THREADED, GATHERED], ids=repr)
def test_a_race_keeps_its_winner_in_a_retry_that_does_an_undone_step_anew(rig, style):
    winners, divisors = [], [0, 1]

    @style.function
    async def quote(shop):
        await style.until(lambda: shop == "south" or winners)
        return shop

    async def handler(turn):
        async def enter(shop):
            await style.sleep(0.02 * (shop == "south"))
            return await style.step(turn, "quote", quote, shop)

        turn.step("reserve", str, undo=str)
        async with style.race(enter, ["north", "south"]) as shop:
            winners.append(shop)
        turn.step("divide", lambda: 1 / divisors.pop(0))
        return shop

    agent = rig(style.handler(handler))
    assert retried(agent, agent.start()).text == "south"


@every_style
def test_a_step_nested_through_a_pool_leaves_its_name_to_a_later_one(rig, style, interruption):
    values = ["later", "nested"]

    async def handler(turn):
        def outer():
            with ThreadPoolExecutor() as pool:
                return pool.submit(turn.step, "fetch", values.pop).result()

        nested = await style.step(turn, "outer", outer)
        interruption.here(turn)
        return [nested, await style.step(turn, "fetch", values.pop)]

    task = interruption.suffered_by(rig(style.handler(handler), retries=1))
    assert task.data == ["nested", "later"]


@pytest.mark.parametrize("limit", ["timeout", "wait_for"])
def test_a_step_that_ran_out_of_time_does_so_in_every_run(rig, limit, interruption):
    calls, paths = [], []

    async def slow():
        calls.append("slow")
        await asyncio.sleep(60 if len(calls) == 1 else 0)
        return "slow"

    async def within_limit(turn):
        if limit == "wait_for":
            return await asyncio.wait_for(turn.astep("slow", slow), 0.3)
        async with asyncio.timeout(0.3):
            return await turn.astep("slow", slow)

    async def handler(turn):
        try:
            paths.append(await within_limit(turn))
        except TimeoutError:
            paths.append(await turn.astep("fallback", lambda: "fallback"))
        interruption.here(turn)

    task = interruption.suffered_by(rig(handler, retries=1))
    assert (task.state, calls, paths) == (TaskState.COMPLETED, ["slow"], ["fallback"] * 2)


def test_no_other_branch_gets_the_key_of_a_late_ones_unfinished_step(rig):
    crash, keys = Crash(), []

    def handler(turn):
        def pay(order):
            keys.append((order["n"], turn.step_key))
            crash.here(turn)

        def branch(n):
            order = {"n": n}
            turn.sleep({(1, 2): 60, (2, 1): 1.5}.get((turn.attempt, n), 0))
            turn.step("pay", lambda: pay(order))

        with ThreadPoolExecutor() as pool:
            list(pool.map(branch, [1, 2]))

    task = crash.suffered_by(rig(handler, retries=1))
    assert {n for n, key in keys if key == keys[0][1]} == {1}
    assert task.state is TaskState.FAILED or len(set(keys)) == 2


def test_another_dict_does_not_get_the_key_of_an_unfinished_step(rig):
    crash, paid = Crash(), []

    def handler(turn):
        def pay(order):
            paid.append((order["n"], turn.step_key))
            crash.here(turn)

        order = {"n": turn.attempt}
        turn.step("pay", lambda: pay(order))

    task = crash.suffered_by(rig(handler, retries=1))
    assert (task.state, [n for n, _ in paid]) == (TaskState.FAILED, [1])


def test_an_unfinished_step_keeps_its_key_though_a_skipped_one_changed_its_list(rig):
    crash, keys = Crash(), []

    def handler(turn):
        def pay(trail):
            keys.append(turn.step_key)
            crash.here(turn)

        trail = []
        turn.step("reserve", lambda: trail.append("reserved"))
        turn.step("pay", lambda: pay(trail))

    task = crash.suffered_by(rig(handler, retries=1))
    assert (task.state, keys) == (TaskState.COMPLETED, [keys[0]] * 2)
