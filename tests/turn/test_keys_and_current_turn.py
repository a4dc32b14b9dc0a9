"""``turn.step_key``, ``turn.task.id`` and ``current_turn()``: who is doing which work."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask import InputRequired, TaskState, current_turn
from tests.turn.mishaps import Crash, retried
from tests.turn.styles import every_style, parallel_styles


def key(*_):
    return current_turn().step_key


@every_style
def test_a_steps_key_is_the_same_in_every_try_run_and_retry(rig, style):
    keys, crash, cards = [], Crash(), []

    async def handler(turn):
        def charge():
            keys.append(turn.step_key)
            crash.here(turn)
            return cards.pop()

        return await style.step(turn, "charge", charge, retries=1)

    agent = rig(style.handler(handler), retries=1)
    task = crash.suffered_by(agent)
    assert task.state is TaskState.FAILED
    cards.append("paid")
    assert retried(agent, task).text == "paid"
    assert keys == [keys[0]] * 4


@every_style
def test_every_other_step_turn_and_task_has_another_key(rig, style):
    keys = []

    async def handler(turn):
        def outer():
            return [key(), turn.step("charge", key), key()]

        keys.extend([await style.step(turn, "charge", key) for _ in range(2)])
        keys.append(await style.step(turn, "refund", key))
        keys.extend(await style.each(lambda n: style.step(turn, "charge", key, n), [1, 2, 2]))
        before, inner, after = await style.step(turn, "outer", outer)
        assert before == after
        keys.extend([before, inner])
        return InputRequired("Again?")

    client = rig(style.handler(handler)).client
    client.send("go", task=client.send("go"))
    client.send("go")
    assert len(set(keys)) == len(keys) == 24
    assert all(isinstance(each, str) for each in keys)


@parallel_styles
def test_parallel_steps_in_flight_keep_their_keys_in_any_order(rig, style):
    orders, calls, crash = [["b", "a"], ["a", "b"]], [], Crash()

    async def handler(turn):
        order, begun = orders.pop(), []

        @style.function
        async def charge(card):
            calls.append((card, turn.step_key))
            begun.append(card)
            if card == order[1]:
                crash.here(turn)
            await style.until(lambda: turn.canceled or not orders)

        async def branch(card):
            await style.until(lambda: card == order[0] or begun)
            await style.step(turn, "charge", charge, card)

        await style.each(branch, ["a", "b"])

    assert crash.suffered_by(rig(style.handler(handler), retries=1)).state is TaskState.COMPLETED
    assert calls[:2] == calls[:1:-1]


@every_style
def test_there_is_no_key_outside_a_step(rig, style):
    async def handler(turn):
        await style.step(turn, "charge", key)
        with pytest.raises(RuntimeError, match="step"):
            _ = turn.step_key

    assert rig(style.handler(handler)).client.send("go").state is TaskState.COMPLETED


@every_style
def test_the_task_keeps_its_first_id_through_retries(rig, style):
    ids, cards = [], []

    async def handler(turn):
        await style.step(turn, "charge", lambda: ids.append(turn.task.id) or cards.pop())
        return turn.task.id

    agent = rig(style.handler(handler))
    first = agent.start()
    second = retried(agent, first)
    cards.append("valid")
    third = retried(agent, second)
    assert len({first.id, second.id, third.id}) == 3
    assert (ids, third.text) == ([first.id] * 3, first.id)


def test_a_handler_with_no_steps_keeps_its_tasks_id_in_a_retry(rig):
    cards = []
    agent = rig(lambda turn: [cards.pop(), turn.task.id])
    first = agent.start()
    cards.append("valid")
    assert retried(agent, first).data == ["valid", first.id]


@every_style
def test_the_current_turn_is_found_in_steps_and_threads(rig, style):
    async def handler(turn):
        def is_mine():
            return current_turn() is turn

        with ThreadPoolExecutor() as pool:
            return [
                is_mine(),
                pool.submit(is_mine).result(),
                await style.step(turn, "directly", is_mine),
                await style.step(turn, "in a thread", lambda: pool.submit(is_mine).result()),
            ]

    assert rig(style.handler(handler)).client.send("go").data == [True] * 4


def test_the_current_turn_is_found_in_sub_tasks_and_executors(rig):
    async def handler(turn):
        async def sub_task():
            return current_turn()

        found = await asyncio.gather(
            sub_task(),
            asyncio.to_thread(current_turn),
            asyncio.get_running_loop().run_in_executor(None, current_turn),
        )
        return [each is turn for each in found]

    assert rig(handler).client.send("go").data == [True] * 3


def test_a_pool_that_outlives_turns_serves_each_as_its_own_and_then_none(rig, stack):
    pool = stack.enter_context(ThreadPoolExecutor(1))
    client = rig(lambda _: pool.submit(lambda: current_turn().text).result()).client
    assert [client.send(text).text for text in ("one", "two")] == ["one", "two"]
    with pytest.raises(RuntimeError):
        pool.submit(current_turn).result()


def test_there_is_no_current_turn_outside_a_handler(rig):
    assert rig(lambda _: current_turn().text).client.send("go").text == "go"
    with pytest.raises(RuntimeError, match="handler"):
        current_turn()
