"""``delegate`` puts the other agent's question to our caller, and goes on with the same work."""

from types import SimpleNamespace

import pytest

from a2a_flask import Agent, Completed, InputRequired, TaskState, delegate
from a2a_flask.testing import connect
from tests.turn.styles import every_style, parallel_styles


@pytest.fixture(params=["by a wait", "by returning"])
def kid(request, make_app, stack):
    """An agent that asks one question. ``done`` lists each request with its answer."""
    agent, done = Agent("Kid", "Asks."), []

    @agent.handler
    def work(turn):
        if request.param == "by a wait":
            wanted, answer = turn.text, turn.ask(f"{turn.text}: details?").text
        elif "wanted" in turn.memory:
            wanted, answer = turn.memory["wanted"], turn.text
        else:
            turn.memory["wanted"] = turn.text
            return InputRequired(f"{turn.text}: details?")
        done.append((wanted, answer))
        return f"{wanted} with {answer}"

    app = make_app(agent, A2A_DATABASE_URL="memory://")
    return SimpleNamespace(client=stack.enter_context(connect(app)), done=done)


@every_style
def test_a_step_before_a_delegate_that_asks_is_done_once(rig, kid, style):
    charges = []

    async def handler(turn):
        await style.step(turn, "charge", charges.append, turn.text)
        return delegate(turn, kid.client)

    client = rig(style.handler(handler)).client
    task = client.send("Rome")
    assert (task.state, task.status.message.text) == (TaskState.INPUT_REQUIRED, "Rome: details?")
    task = client.send("3", task=task)
    assert (task.state, task.text, charges) == (TaskState.COMPLETED, "Rome with 3", ["Rome"])


@every_style
def test_the_other_agent_gets_the_callers_answer_and_not_the_request_again(rig, kid, style):
    outcomes = []

    async def handler(turn):
        outcomes.append(type(delegate(turn, kid.client, "Refund 42")))

    client = rig(style.handler(handler)).client
    task = client.send("Savings", task=client.send("go"))
    assert (task.state, kid.done) == (TaskState.COMPLETED, [("Refund 42", "Savings")])
    assert outcomes == [Completed]


@parallel_styles
def test_parallel_delegations_to_one_agent_each_get_their_own_answer(rig, kid, style):
    async def handler(turn):
        async def book(city):
            delegate(turn, kid.client, city)

        await style.each(book, ["Oslo", "Rome"])

    client = rig(style.handler(handler)).client
    task = client.send("go")
    for _ in range(2):
        task = client.send(task.status.message.text[:4].upper(), task=task)
    assert task.state is TaskState.COMPLETED
    assert sorted(kid.done) == [("Oslo", "OSLO"), ("Rome", "ROME")]


@every_style
def test_delegate_sends_metadata(rig, style):
    other = rig(lambda turn: {"got": turn.metadata}).client

    async def handler(turn):
        return delegate(turn, other, "Refund 42", metadata={"language": "nb"})

    task = rig(style.handler(handler)).client.send("go", metadata={"private": 1})
    assert task.data == {"got": {"language": "nb"}}
