"""Handlers as people write them: with dicts, rows, ``as_completed``, anyio and ``asyncio.run``."""

import asyncio
import threading
from itertools import count
from types import SimpleNamespace

import anyio
import pytest

from a2a_flask import TaskState, current_turn


def after_a_reply(agent):
    return agent.client.send("yes", task=agent.client.send("go"))


def test_equal_calls_under_as_completed_keep_their_results(rig):
    numbers, runs = count(), []

    async def handler(turn):
        async def one(letter):
            return letter, await turn.astep("number", next, numbers)

        runs.append(dict([await each for each in asyncio.as_completed(map(one, "abcdef"))]))
        turn.ask("Fine?")

    assert after_a_reply(rig(handler)).state is TaskState.COMPLETED
    assert runs[0] == runs[1]


CHARGES = {
    "a dict in a lambda": lambda turn, pay, n: (
        lambda order: turn.step("charge", lambda: pay(order["number"]))
    )({"number": n}),
    "a row with an id": lambda turn, pay, n: turn.step(
        "charge", lambda row: pay(row.id), SimpleNamespace(id=n)
    ),
    "a plain object": lambda turn, pay, n: turn.step(
        "charge", lambda order: pay(order.number), SimpleNamespace(number=n)
    ),
}


@pytest.mark.parametrize("given", CHARGES)
def test_an_order_does_not_get_the_receipt_of_another(rig, given):
    unpaid = [1, 2]

    def handler(turn):
        for number in list(unpaid):
            CHARGES[given](turn, unpaid.remove, number)
            turn.ask("Go on?")

    assert (after_a_reply(rig(handler)).state, unpaid) == (TaskState.FAILED, [2])


def test_a_row_whose_columns_change_and_the_turns_own_objects_are_the_same_arguments(rig):
    states, calls = iter(["new", "paid"]), []

    def handler(turn):
        row = SimpleNamespace(id=7, state=next(states))
        turn.step("audit", lambda *_: calls.append(1), row, turn.task, turn.message)
        turn.ask("Fine?")

    assert (after_a_reply(rig(handler)).state, calls) == (TaskState.COMPLETED, [1])


def test_each_change_to_memory_is_made_once_whoever_makes_it(rig):
    async def handler(turn):
        memory, read, counted = turn.memory, asyncio.Event(), asyncio.Event()

        async def note(key):
            memory[key] = True

        async def look():
            read.set()
            turn.memory.get("count")
            await counted.wait()

        await asyncio.gather(*(turn.astep("note", note, key) for key in "ab"))
        looking = asyncio.create_task(turn.astep("look", look))
        await asyncio.wait(
            [looking, asyncio.create_task(read.wait())], return_when="FIRST_COMPLETED"
        )
        turn.memory["count"] = turn.memory.get("count", 0) + 1
        counted.set()
        await looking
        turn.ask("Fine?")
        return memory

    assert after_a_reply(rig(handler)).data == {"a": True, "b": True, "count": 1}


def test_the_timeout_that_cut_a_step_is_the_one_that_a_later_run_meets(rig):
    async def handler(turn):
        quote = "the list price"
        async with asyncio.timeout(600):
            with anyio.move_on_after(0.05):
                quote = await turn.astep("quote", asyncio.sleep, 600)
        turn.ask("Fine?")
        return quote

    assert after_a_reply(rig(handler)).text == "the list price"


def test_branches_on_a_loop_of_the_handlers_own_may_ask(rig):
    def handler(turn):
        async def one(number):
            await turn.astep("work", asyncio.sleep, 0, number)
            return turn.ask(f"{number}?").text

        async def both():
            return await asyncio.gather(one(1), one(2))

        return asyncio.run(both())

    client = rig(handler).client
    task = client.send("go")
    for _ in range(2):
        task = client.send(f"to {task.text}", task=task)
    assert task.data == ["to 1?", "to 2?"]


def test_a_bare_thread_is_given_no_turn_since_it_may_serve_others(rig):
    def handler(turn):
        def look():
            with pytest.raises(RuntimeError, match="bare thread"):
                current_turn()
            turn.artifact("refused")

        (thread := threading.Thread(target=look)).start()
        thread.join()

    assert rig(handler).client.send("go").text == "refused"
