"""What a step has done is saved, whatever goes on beside it, and it harms nothing beside it."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from pydantic import BaseModel

from a2a_flask import Agent, StepFailed, TaskState
from a2a_flask.testing import connect, shutdown
from tests.turn.mishaps import Interruption, retried
from tests.turn.styles import GATHERED, PLAIN, every_style, parallel_styles


class Receipt(BaseModel):
    total: Decimal


@dataclass
class Parcel:
    sent: date


VALUES = [Decimal("9.10"), date(2030, 1, 4), Receipt(total=9), Parcel(date(2030, 1, 4))]


@every_style
@pytest.mark.parametrize("value", [*VALUES, "x" * 2_200_000], ids=lambda v: type(v).__name__)
def test_a_result_that_is_not_small_json_is_charged_for_once(rig, style, value):
    charges, seen = [], []

    def charge() -> type(value):
        charges.append(1)
        return value

    async def handler(turn):
        def order() -> type(value):
            return turn.step("charge", charge)

        seen.append(await style.step(turn, "order", order, retries=3))
        turn.wait_for("go")

    agent = rig(style.handler(handler))
    assert (agent.wake(agent.start(), "go").state, charges) == (TaskState.COMPLETED, [1])
    assert seen == [value] * 2


@every_style
def test_a_result_that_cannot_be_stored_is_neither_caught_nor_retried(rig, style):
    calls = []

    async def handler(turn):
        def order():
            return turn.step("charge", lambda: calls.append("charge") or object(), retries=3)

        try:
            await style.step(turn, "order", order, retries=3)
        except Exception:
            await style.step(turn, "fallback", calls.append, "fallback")

    task = rig(style.handler(handler)).client.send("go")
    assert (task.state, calls) == (TaskState.FAILED, ["charge"])


class Charge:
    """A step that is still running when its sibling ends the run."""

    def __init__(self, style):
        self.style, self.calls, self.sibling_done = style, [], False

    async def beside(self, turn, sibling):
        @self.style.function
        async def charge():
            self.calls.append("begun")
            await self.style.until(lambda: self.sibling_done)
            await self.style.sleep(0.05)
            self.calls.append("charged")
            return "receipt"

        async def branch(name):
            if name == "charge":
                return await self.style.step(turn, "charge", charge)
            await self.style.until(lambda: self.calls)
            try:
                return await sibling()
            finally:
                self.sibling_done = True

        return await self.style.each(branch, ["sibling", "charge"])


@parallel_styles
def test_a_step_beside_a_wait_finishes_and_is_saved(rig, style):
    charge = Charge(style)

    async def handler(turn):
        async def approval():
            charge.sibling_done = True
            return turn.wait_for("go")

        return await charge.beside(turn, approval)

    agent = rig(style.handler(handler))
    task = agent.start()
    assert charge.calls == ["begun", "charged"]
    assert agent.wake(task, "go", "yes").data == ["yes", "receipt"]
    assert charge.calls == ["begun", "charged"]


@parallel_styles
def test_a_step_beside_one_that_fails_finishes_and_is_saved(rig, style):
    charge, stock = Charge(style), []

    async def handler(turn):
        return await charge.beside(turn, lambda: style.step(turn, "reserve", stock.pop))

    agent = rig(style.handler(handler))
    task = agent.start()
    assert (task.state, charge.calls) == (TaskState.FAILED, ["begun", "charged"])
    stock.append("reserved")
    assert retried(agent, task).data == ["reserved", "receipt"]
    assert charge.calls == ["begun", "charged"]


def test_a_cancel_does_not_wait_for_a_step(rig):
    begun, stopped = threading.Event(), threading.Event()

    async def endless():
        begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async def handler(turn):
        async with asyncio.TaskGroup() as group:
            group.create_task(turn.astep("endless", endless))

    client = rig(handler).client
    task = client.send("go", wait=False)
    assert begun.wait(30)
    assert client.cancel(task).state is TaskState.CANCELED
    assert stopped.wait(30)


def test_a_wait_that_gather_returns_as_an_exception_parks_the_task(rig):
    async def handler(turn):
        async def approval():
            return turn.wait_for("go")

        return await asyncio.gather(turn.astep("one", int, 1), approval(), return_exceptions=True)

    agent = rig(handler)
    task = agent.start()
    assert (task.state, task.artifacts) == (TaskState.WORKING, [])
    assert agent.wake(task, "go", 2).data == [1, 2]


@every_style
def test_a_retry_never_ships_what_the_handler_has_released(rig, style):
    calls, cards = [], []

    async def handler(turn):
        await style.step(turn, "reserve", calls.append, "reserve")
        try:
            await style.step(turn, "charge", cards.pop)
        except StepFailed:
            await style.step(turn, "release", calls.append, "release")
            raise
        await style.step(turn, "ship", calls.append, "ship")

    agent = rig(style.handler(handler))
    task = agent.start()
    cards.append("valid")
    assert (retried(agent, task).state, calls) == (TaskState.FAILED, ["reserve", "release"])
    assert cards == ["valid"]


@parallel_styles
@pytest.mark.parametrize("forks", [False, True], ids=["in line", "in a branch of its own"])
def test_a_retry_runs_a_failed_branch_again_though_another_went_on(rig, style, forks):
    calls, cards, failures, begun = [], [], [], []

    async def handler(turn):
        async def book(name):
            return await style.step(turn, name, calls.append, name)

        async def branch(name):
            begun.append(name)
            await style.until(lambda: "hotel" in begun)  # one begun later may be a reaction
            if name == "hotel":
                await style.until(lambda: failures)
                return (await style.each(book, ["book"]))[0] if forks else await book("book")
            try:
                return await style.step(turn, "charge", cards.pop)
            except StepFailed:
                failures.append(1)
                await style.until(lambda: calls)
                raise

        return await style.each(branch, ["card", "hotel"])

    agent = rig(style.handler(handler))
    task = agent.start()
    assert task.state is TaskState.FAILED
    cards.append("valid")
    assert (retried(agent, task).data, calls) == (["valid", None], ["book"])


@every_style
@pytest.mark.parametrize("cause", ["wait", "crash"])
@pytest.mark.parametrize("checkpoints", [False, True])
def test_memory_that_a_step_sets_is_kept(rig, style, cause, checkpoints):
    interruption = Interruption(cause)

    async def handler(turn):
        def book():
            turn.memory["bookings"] = [*turn.memory.get("bookings", []), "B-42"]
            if checkpoints:
                turn.checkpoint()

        await style.step(turn, "book", book)
        interruption.here(turn)
        return dict(turn.memory)

    task = interruption.suffered_by(rig(style.handler(handler), retries=1))
    assert task.data == {"bookings": ["B-42"]}


@pytest.mark.parametrize("style", [PLAIN, GATHERED], ids=repr)
def test_a_step_leaves_open_the_artifact_of_a_thread_beside_it(rig, style):
    async def handler(turn):
        in_step, written, after_step = (threading.Event() for _ in range(3))

        def report():
            assert in_step.wait(30)
            with turn.open_artifact() as writer:
                writer.write("one ")
                written.set()
                assert after_step.wait(30)
                writer.write("two")

        @style.function
        async def work():
            in_step.set()
            await style.until(written.is_set)

        thread = threading.Thread(target=report)
        thread.start()
        await style.step(turn, "work", work)
        after_step.set()
        await style.until(lambda: not thread.is_alive())

    task = rig(style.handler(handler)).client.send("go")
    assert (task.state, task.text) == (TaskState.COMPLETED, "one two")


@parallel_styles
def test_a_step_that_closes_its_session_loses_no_row_of_a_parallel_one(stack, tmp_path, style):
    db, events = SQLAlchemy(), []

    class Row(db.Model):
        name = db.Column(db.String, primary_key=True)

    @style.function
    async def work(name):
        if name == "writer":
            db.session.add(Row(name=name))
            events.append("added")
            await style.until(lambda: "closed" in events)
            db.session.commit()
        else:
            await style.until(lambda: "added" in events)
            db.session.close()
            events.append("closed")

    async def handler(turn):
        await style.each(lambda name: style.step(turn, name, work, name), ["writer", "reader"])

    agent, app = Agent("Test", "Under test."), Flask(__name__)
    agent.handler(style.handler(handler))
    app.config["A2A_DATABASE_URL"] = "memory://"
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/app.db"
    db.init_app(app)
    app.register_blueprint(agent.blueprint)
    stack.callback(shutdown, app)
    stack.enter_context(app.app_context())
    stack.callback(db.engine.dispose)
    db.create_all()

    assert stack.enter_context(connect(app)).send("go").state is TaskState.COMPLETED
    assert [row.name for row in Row.query.all()] == ["writer"]


@pytest.mark.parametrize("style", [PLAIN, GATHERED], ids=repr)
def test_a_step_on_the_handlers_own_thread_or_task_shares_its_app_context(rig, style):
    async def handler(turn):
        g.user = "alice"
        return await style.step(turn, "who", lambda: g.user)

    assert rig(style.handler(handler)).client.send("go").text == "alice"
