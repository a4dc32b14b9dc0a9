"""Cancels, timeouts and the calls that wait, in handlers that share one loop."""

import asyncio
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from a2a_flask import Agent, Client, TaskState, delegate
from a2a_flask.testing import connect
from a2a_flask.turn import awaiting
from tests.support.scripted import counted
from tests.support.waiting import eventually
from tests.test_tracing import spans  # noqa: F401


async def awaits(turn):
    await asyncio.sleep(600)


async def sleeps(turn):
    turn.sleep(600)


async def reports_for_ever(turn):
    while True:
        turn.progress("Busy")


async def saves_for_ever(turn):
    while True:
        turn.checkpoint()


async def waits_for_a_thread(turn):
    await asyncio.to_thread(turn.sleep, 600)


async def directly(work):
    await work


async def under_gather(work):
    await asyncio.gather(work)


async def two_groups_down(work):
    async def inner():
        async with asyncio.TaskGroup() as group:
            group.create_task(work)

    async with asyncio.TaskGroup() as group:
        group.create_task(inner())


async def clean_up(turn, seen):
    await asyncio.sleep(0.15)
    seen.append(("cleaned", turn.canceled))


@pytest.mark.parametrize("place", [directly, under_gather, two_groups_down])
@pytest.mark.parametrize(
    "busy", [awaits, sleeps, reports_for_ever, saves_for_ever, waits_for_a_thread]
)
def test_a_cancel_is_one_cancelled_error_and_the_cleanup_may_await(run, caplog, place, busy):
    seen = []

    async def work(turn):
        try:
            seen.append("begun")
            await busy(turn)
        except BaseException as error:
            seen.append(type(error))
            raise
        finally:
            await clean_up(turn, seen)

    client = run(lambda turn: place(work(turn)))
    task = client.send("x", wait=False)
    eventually(lambda: seen)
    assert client.cancel(task).state is TaskState.CANCELED
    eventually(lambda: len(seen) == 3)
    assert seen == ["begun", asyncio.CancelledError, ("cleaned", True)]
    assert "Traceback" not in caplog.text


async def ignores_two_cancels():
    for _ in range(2):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(600)
    await asyncio.sleep(600)


async def reads_a_backlog():
    async def next_chunk():
        pass

    while True:
        await asyncio.wait_for(next_chunk(), 600)
        if sys.version_info >= (3, 12):  # where that never suspends
            await asyncio.sleep(0)


@pytest.mark.parametrize("deaf", [ignores_two_cancels, reads_a_backlog])
def test_an_inner_task_that_loses_its_cancel_is_ended_and_no_other_task_is(run, monkeypatch, deaf):
    monkeypatch.setattr(awaiting, "_CLEANUP_SECONDS", 0.05)
    monkeypatch.setattr(awaiting, "_INSISTING_SECONDS", 0.05)
    seen, background = [], []

    async def handler(turn):
        inner = asyncio.create_task(deaf())
        background.append(asyncio.create_task(asyncio.sleep(5)))
        try:
            await asyncio.sleep(0)
            seen.append("begun")
            await asyncio.sleep(600)
        finally:
            inner.cancel()
            await asyncio.wait([inner])
            await clean_up(turn, seen)

    client = run(handler)
    task = client.send("x", wait=False)
    eventually(lambda: seen)
    client.cancel(task)
    eventually(lambda: len(seen) == 2, 10)
    assert seen == ["begun", ("cleaned", True)]
    assert not background[0].cancelled()


def test_a_cancel_is_raised_at_the_yield_of_a_generator_that_never_awaits(run):
    seen = []

    async def handler(turn):
        try:
            while True:
                yield "x"
        except asyncio.CancelledError:
            await clean_up(turn, seen)
            raise

    client = run(handler)
    with client.stream("x") as stream:
        next(stream.iter_text())
        client.cancel(stream.task)
    assert eventually(lambda: seen) == [("cleaned", True)]


def test_a_turn_that_is_canceled_before_its_coroutine_begins_never_runs_it(run):
    begun, coroutines = [], []

    async def work():
        begun.append(True)

    def handler(turn):
        coroutines.append(work())
        eventually(lambda: turn.canceled)
        return coroutines[0]

    client = run(handler)
    task = client.send("x", wait=False)
    eventually(lambda: coroutines)
    client.cancel(task)
    eventually(lambda: coroutines[0].cr_frame is None)
    assert not begun


def test_a_turn_out_of_time_is_canceled_the_same_way(run):
    seen = []

    async def handler(turn):
        try:
            await asyncio.sleep(600)
        finally:
            await clean_up(turn, seen)

    task = run(handler, A2A_TURN_TIMEOUT=1).send("x")
    assert task.state is TaskState.FAILED
    assert "longer than its limit" in task.text
    assert eventually(lambda: seen) == [("cleaned", True)]


def test_asyncios_own_timeout_ends_a_plain_call(run):
    async def handler(turn):
        try:
            async with asyncio.timeout(0.01):
                turn.sleep(600)
        except TimeoutError:
            return "gave up"

    assert run(handler).send("x").text == "gave up"


def test_a_task_that_outlives_its_turn_ends_quietly_at_its_next_write(run):
    left = []

    async def handler(turn):
        left.append(asyncio.create_task(reports_for_ever(turn)))
        return "done"

    assert run(handler).send("x").text == "done"
    eventually(left[0].cancelled)


@pytest.fixture
def slow(make_app, stack, monkeypatch):
    """A client of an agent whose store hangs in one method, from ``close()`` to the test's end."""
    gate = threading.Event()

    def start(handler, method):
        agent = Agent("Slow", "Has a slow store.")
        agent.handler(handler)
        app = make_app(agent)
        stack.callback(gate.set)
        store = app.extensions["a2a_flask"].runtime.store
        real, waiting = getattr(store, method), threading.Event()

        def hang(*arguments, **keywords):
            waiting.set()
            gate.wait()
            return real(*arguments, **keywords)

        return SimpleNamespace(
            client=stack.enter_context(connect(app)),
            close=lambda: monkeypatch.setattr(store, method, hang),
            waiting=waiting,
            open=gate.set,
        )

    return start


@pytest.fixture
def assert_the_loop_is_free(run, tmp_path):
    """Another app of this process, with a store of its own, shares the loop."""

    async def handler(turn):
        await asyncio.sleep(0.2)
        return "free"

    def check():
        client = run(handler, A2A_DATABASE_URL=f"sqlite:///{tmp_path}/other.db")
        assert client.wait(client.send("x", wait=False), timeout=30).text == "free"

    return check


@pytest.mark.parametrize("place", [directly, under_gather])
@pytest.mark.parametrize(("call", "method"), [("checkpoint", "commit"), ("conversation", "search")])
def test_a_slow_store_stalls_no_other_turn(slow, assert_the_loop_is_free, place, call, method):
    returned = []

    async def work(turn):
        store.close()
        returned.append(getattr(turn, call)())

    store = slow(lambda turn: place(work(turn)), method)
    task = store.client.send("x", wait=False)
    assert store.waiting.wait(30)
    assert_the_loop_is_free()
    assert not returned
    store.open()
    assert store.client.wait(task).state is TaskState.COMPLETED


def test_a_fast_generator_waits_at_the_bounded_buffer(slow, assert_the_loop_is_free):
    made = []

    async def handler(turn):
        store.close()
        for number in range(1000):
            made.append(number)
            yield "x" * 10_000

    store = slow(handler, "commit")
    task = store.client.send("x", wait=False)
    assert store.waiting.wait(30)
    assert_the_loop_is_free()
    assert len(made) < 30
    store.open()
    assert len(store.client.wait(task).text) == 1000 * 10_000


def test_tasks_share_a_writer_whose_first_chunk_fills_the_buffer(run):
    async def handler(turn):
        async def write(letter):
            writer.write(letter * 200_000)

        with turn.open_artifact() as writer:
            await asyncio.gather(*map(write, "abc"))

    task = run(handler).send("x")
    assert (len(task.artifacts), len(task.text), set(task.text)) == (1, 600_000, set("abc"))


def test_slow_tools_in_threads_hold_up_no_others(run):
    together = threading.Barrier(50)

    async def handler(turn):
        return sorted(
            await asyncio.gather(*(asyncio.to_thread(together.wait, 30) for _ in range(50)))
        )

    assert run(handler).send("x").artifacts[0].parts[0].data == list(range(50))


def test_sqlalchemys_own_greenlets_run_beside_a_plain_call(run):
    async def handler(turn):
        engine = create_async_engine("sqlite+aiosqlite://")
        async with engine.connect() as connection:
            turn.checkpoint()
            answer = await connection.scalar(text("SELECT 6 * 7"))
        await engine.dispose()
        return str(answer)

    assert run(handler).send("x").text == "42"


def test_a_delegation_frees_the_loop_and_passes_on_a_cancel(
    run, serve, make_app, stack, tmp_path, assert_the_loop_is_free
):
    other = make_app(A2A_DATABASE_URL=f"sqlite:///{tmp_path}/inner.db", A2A_OPEN_TASK_LIST=True)
    inner = stack.enter_context(Client(serve(other)))

    async def handler(turn):
        return delegate(turn, inner)

    client = run(handler)
    assert client.send("count 50").text == counted(50)
    task = client.send("sleep 600", wait=False)
    (theirs,) = eventually(lambda: list(inner.list_tasks(state=TaskState.WORKING)))
    assert_the_loop_is_free()
    client.cancel(task)
    assert inner.wait(theirs, timeout=30).state is TaskState.CANCELED


def test_a_coroutines_spans_are_under_its_turns(run, spans):  # noqa: F811
    async def think():
        with trace.get_tracer("test").start_as_current_span("think"):
            await asyncio.sleep(0)

    run(lambda turn: under_gather(think())).send("x")
    eventually(lambda: len(spans()) == 3)
    named = {span.name: span for span in spans()}
    assert named["think"].parent.span_id == named["a2a.turn"].context.span_id
