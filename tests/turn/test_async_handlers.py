"""What an async handler returns, yields or raises, and what its task then is."""

import asyncio
import contextvars
import sys
from contextlib import closing

import anyio
import pytest
from flask import current_app

from a2a_flask import A2AError, Artifact, InputRequired, Part, TaskState


async def words(turn):
    for word in ("a", None, "b"):
        await asyncio.sleep(0)
        yield word


async def returns_text(turn):
    await asyncio.sleep(0)
    return "ab"


async def returns_async_iterator(turn):
    return words(turn)


async def returns_iterator(turn):
    return iter("ab")


class Callable:
    async def __call__(self, turn):
        return "ab"


@pytest.mark.parametrize(
    "handler",
    [
        words,
        returns_text,
        returns_async_iterator,
        returns_iterator,
        Callable(),
        lambda turn: words(turn),
        lambda turn: returns_text(turn),
    ],
)
def test_each_shape_of_async_handler_answers(run, handler):
    task = run(handler).send("x")
    assert (task.state, task.text, len(task.artifacts)) == (TaskState.COMPLETED, "ab", 1)


def test_an_async_generator_ends_with_the_outcome_that_it_yields_last(run):
    async def handler(turn):
        turn.memory["turns"] = turn.memory.get("turns", 0) + 1
        yield Artifact(name="count", parts=[Part(text=str(turn.memory["turns"]))])
        if turn.text == "first":
            yield InputRequired("More?")

    client = run(handler)
    paused = client.send("first")
    assert (paused.state, paused.status.message.text) == (TaskState.INPUT_REQUIRED, "More?")
    done = client.send("second", task=paused)
    assert done.state is TaskState.COMPLETED
    assert [artifact.parts[0].text for artifact in done.artifacts] == ["1", "2"]


def test_an_item_after_the_outcome_fails_the_task_and_the_log_says_why(run, caplog):
    async def handler(turn):
        yield InputRequired("More?")
        yield "late"

    assert run(handler).send("x").state is TaskState.FAILED
    assert "Yield InputRequired(...) last" in caplog.text


def test_a_coroutine_and_its_subtasks_and_threads_have_the_callers_context(run):
    variable = contextvars.ContextVar("variable")

    def look():
        return current_app.config["COLOUR"] + variable.get()

    async def subtask():
        return look()

    async def coroutine():
        return " ".join([look(), *await asyncio.gather(subtask(), asyncio.to_thread(look))])

    def handler(turn):
        variable.set("!")
        return coroutine()

    assert run(handler, COLOUR="red").send("x").text == "red! red! red!"


class Ending(BaseException):
    pass


async def raising(error):
    await asyncio.sleep(0)
    raise error


async def directly(error):
    await raising(error)


async def under_gather(error):
    await asyncio.gather(asyncio.sleep(0), raising(error))


async def in_a_task_group(error):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.sleep(60))
        group.create_task(raising(error))


async def in_nested_anyio_groups(error):
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.sleep, 60)
        group.start_soon(in_a_task_group, error)


async def in_a_thread(error):
    def work():
        raise error

    await asyncio.to_thread(work)


PLACES = [directly, under_gather, in_a_task_group, in_nested_anyio_groups, in_a_thread]


@pytest.mark.parametrize("place", PLACES)
def test_a_public_error_reaches_the_caller_from_anywhere(run, place):
    task = run(lambda turn: place(A2AError("Out of ink"))).send("x")
    assert (task.state, task.text) == (TaskState.FAILED, "Out of ink")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", [Ending, SystemExit, KeyboardInterrupt])
def test_a_base_exception_comes_out_as_itself_and_the_loop_lives_on(run, caplog, place, kind):
    client = run(lambda turn: place(kind("secret")) if turn.text == "raise" else words(turn))
    task = client.send("raise")
    assert task.state is TaskState.FAILED
    assert "secret" not in task.text
    assert [r.exc_info[0] for r in caplog.records if r.name == "a2a_flask"] == [kind]
    assert client.send("again").text == "ab"


async def stops_the_loop(turn):
    asyncio.get_running_loop().stop()
    await asyncio.sleep(0.01)
    sys.exit()


async def cancels_itself(turn):
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


@pytest.mark.parametrize("vandal", [stops_the_loop, cancels_itself])
def test_a_handler_that_meddles_with_the_loop_fails_alone(run, vandal):
    client = run(lambda turn: vandal(turn) if turn.text == "meddle" else words(turn))
    assert client.send("meddle").state is TaskState.FAILED
    assert client.send("again").text == "ab"


def test_the_log_names_the_fix_for_a_client_that_several_loops_share(run, caplog):
    pool = {}

    async def call():
        # As a client keeps its connection.
        connection = pool.setdefault("open", asyncio.get_running_loop())
        try:
            connection.call_soon(print)
        except RuntimeError as error:
            raise ConnectionError("The library's own words") from error

    client = run(lambda turn: asyncio.run(call()))
    assert [client.send("x").state for _ in "12"] == [TaskState.COMPLETED, TaskState.FAILED]
    assert "Write the handler as 'async def'" in caplog.text


def test_the_log_names_the_fix_for_a_loop_started_in_an_async_handler(run, caplog):
    async def handler(turn):
        with closing(asyncio.sleep(0)) as nap:
            asyncio.run(nap)

    assert run(handler).send("x").state is TaskState.FAILED
    assert "Await the async form" in caplog.text
