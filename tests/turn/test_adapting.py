"""What the frameworks' adapters stand on, with no framework."""

import json
import threading
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
import requests
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from pydantic import BaseModel, ValidationError

from a2a_flask import Agent, TaskState, frameworks
from a2a_flask.frameworks import ToolCall, adapt
from a2a_flask.testing import connect, crash_after_each_step, shutdown


class Busy(Exception):
    def __init__(self, *, seconds):
        super().__init__("busy")
        self.seconds, self._clock = seconds, object()

    def __str__(self):
        return f"{type(self._clock).__name__} is busy"


class Order(BaseModel):
    count: int


def not_found():
    response = requests.Response()
    response.status_code = 404
    response.raise_for_status()


def raising(error):
    raise error


ERRORS = [
    (lambda: raising(Busy(seconds=3)), Busy, lambda error: error.seconds),
    (lambda: {}["key"], KeyError, lambda error: error.args),
    (lambda: json.loads("{"), json.JSONDecodeError, lambda error: error.pos),
    (lambda: open("/no/such/file"), FileNotFoundError, lambda error: error.errno),  # noqa: SIM115
    (not_found, requests.HTTPError, lambda error: error.response.status_code),
    (lambda: Order(count="x"), ValidationError, lambda error: error.errors()[0]["loc"]),
    (
        lambda: raising(ExceptionGroup("all failed", [Busy(seconds=1)])),
        ExceptionGroup,
        lambda error: error.exceptions[0].seconds,
    ),
]


@pytest.mark.parametrize(("fail", "kind", "detail"), ERRORS)
def test_a_replay_meets_the_same_exception(rig, fail, kind, detail):
    met = []

    async def drive(run):
        async def tool():
            fail()

        async def wait():
            return None

        try:
            await run.tool(ToolCall("1", "tool", {}), tool)
        except kind as error:
            met.append((detail(error), kind is ValidationError or str(error)))
        await run.wait(lambda: run.turn.ask("Go on?"))
        return await run.step("last", wait)

    client = rig(adapt("test", drive)).client
    assert client.send("yes", task=client.send("go")).state is TaskState.COMPLETED
    first, replayed = met
    assert replayed == first


@dataclass
class Basket:
    shared: list
    connection: object = field(default_factory=threading.Lock)
    orders: list[Order] = field(default_factory=list)
    total: Decimal = Decimal(0)


def test_a_replay_has_what_tools_wrote_to_their_context_and_leaves_what_is_shared(rig):
    everyones = []

    async def drive(run):
        async def add():
            run.context.orders.append(Order(count=2))
            run.context.total += Decimal("1.50")
            run.context.shared.append("ours")

        for number in "12":
            await run.tool(ToolCall(number, "add", {}), add)
        await run.wait(lambda: run.turn.ask("Pay?"))
        basket = run.context
        return f"{[each.count for each in basket.orders]} {basket.total} {basket.shared}"

    agent = rig(adapt("test", drive, context=lambda turn: Basket(everyones)))
    with crash_after_each_step(agent.app):
        task = agent.client.send("go")
    everyones.append("another's")
    assert agent.client.send("yes", task=task).text == f"[2, 2] 3.00 {everyones}"
    assert everyones == ["ours", "ours", "another's"]


def test_a_decision_to_approve_stands_in_a_replay(rig):
    decisions = iter([True, False, False])

    async def drive(run):
        return await run.refusal(ToolCall("1", "pay", {})) or "approved"

    agent = rig(adapt("test", drive, approve=lambda turn, call: next(decisions)))
    with crash_after_each_step(agent.app):
        assert agent.client.send("go").text == "approved"


def test_each_approval_has_an_id_of_its_own_though_the_model_repeats_one(rig):
    ids = {}

    def approve(turn, call):
        ids[call.id] = None
        return turn.wait_for(call.id)

    async def drive(run):
        calls = [ToolCall("call_0", "pay", {"amount": amount}) for amount in (9, 9, 900)]
        return [await run.refusal(call) is None for call in calls]

    agent = rig(adapt("test", drive, approve=approve))
    for _ in range(2):
        task = agent.start()
        for verdict in (True, False, True):
            task = agent.wake(task, list(ids)[-1], verdict)
        assert task.data == [True, False, True]
    assert len(ids) == 6


@pytest.fixture
def shop(tmp_path, stack):
    """Gives a database, its model, and a function that runs ``drive`` with a row as its context."""
    app, db = Flask(__name__), SQLAlchemy()
    app.config.update(
        A2A_DATABASE_URL="memory://", SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/shop.db"
    )

    class Customer(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        name = db.Column(db.String)

    db.init_app(app)
    with app.app_context():
        db.create_all()
        db.session.add(Customer(name="alice"))
        db.session.commit()
        stack.callback(db.engine.dispose)

    def send(drive):
        agent = Agent("Desk", "Helps.")
        agent.handler(adapt("test", drive, context=lambda turn: db.session.get(Customer, 1)))
        app.register_blueprint(agent.blueprint)
        stack.callback(shutdown, app)
        return stack.enter_context(connect(app)).send("go")

    return db, Customer, send


def test_a_run_holds_no_connection_of_the_apps_while_the_model_answers(shop):
    db, customers, send = shop

    async def drive(run):
        async def model():
            return [run.context.name, db.engine.pool.checkedout()]

        db.session.get(customers, 1)  # as dynamic instructions do
        return await run.model(model)

    assert send(drive).data == ["alice", 0]


def test_a_tools_change_to_a_row_of_its_context_is_not_lost_in_silence(shop, caplog):
    db, _, send = shop

    async def drive(run):
        async def rename():
            run.context.name = "bob"
            db.session.commit()

        return await run.tool(ToolCall("1", "rename", {}), rename)

    assert send(drive).state is TaskState.FAILED
    assert "A tool changed the Customer that context= gave" in caplog.text


def test_an_answer_that_is_no_yes_or_no_fails_the_task(rig, caplog):
    handler = adapt(
        "test",
        lambda run: run.refusal(ToolCall("1", "pay", {})),
        approve=lambda turn, call: {"approved": False},
    )
    assert rig(handler).client.send("go").state is TaskState.FAILED
    assert "approve must give True, False or the words" in caplog.text


def test_it_brings_its_own_defaults_unless_it_is_given_others():
    def declared(function, **options):
        agent = Agent("Test", "Under test.")
        agent.handler(**options)(function)
        handler = agent._definition.router.general
        return handler.retries, handler.overlap

    assert declared(print) == (0, "allow")
    assert declared(adapt("test", print)) == (3, "queue")
    assert declared(adapt("test", print), retries=0, overlap="allow") == (0, "allow")


def test_a_framework_that_is_missing_is_named_with_its_extra():
    with pytest.raises(ImportError, match="'langgraph' extra"):
        frameworks.from_langgraph(None)
