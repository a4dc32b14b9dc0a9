"""Delegation among steps and waits."""

import pytest

from a2a_flask import Agent, Bearer, Client, InputRequired, TaskState, delegate
from tests.support.waiting import eventually


@pytest.fixture
def remote(make_app, serve):
    """An agent that asks one question. ``turns`` lists the texts that it was given."""
    agent, turns = Agent("Remote", "Asks."), []
    agent.authenticate(Bearer(), optional=True)(lambda token: token)

    @agent.handler
    def book(turn):
        turns.append(turn.text)
        turn.progress("booking")
        yield f"[{turn.text}]"
        return InputRequired("Which day?") if turn.text == "book" else None

    app = make_app(agent, A2A_DATABASE_URL="memory://")

    def states():
        with app.app_context():
            return [task.state for task in agent.tasks.list()]

    return serve(app), turns, states


def test_a_delegation_is_done_once_and_its_question_is_asked_on(rig, stack, remote):
    url, turns, states = remote
    client = stack.enter_context(Client(url))

    def handler(turn):
        outcome = delegate(turn, client)
        turn.wait_for("go")
        delegate(turn, client, "Friday")
        return outcome

    agent = rig(handler)
    task = agent.client.send("book")
    assert task.status.message.text == "Which day?"
    task = agent.wake(agent.start("Friday", task=task), "go")
    assert (task.state, turns) == (TaskState.COMPLETED, ["book", "Friday", "Friday"])
    assert states() == [TaskState.COMPLETED] * 2
    assert [artifact.text for artifact in task.artifacts] == ["[book]", "[Friday]", "[Friday]"]
    assert agent.chunks(task) == ["[book]", "+", "[Friday]", "+", "[Friday]", "+"]
    assert agent.progress(task) == ["booking"] * 3


@pytest.mark.parametrize("token", [None, "secret"])
def test_canceling_a_paused_task_cancels_the_remote_one(rig, stack, remote, token):
    url, _, states = remote
    lasting = stack.enter_context(Client(url, token=token)) if token else None

    def handler(turn):
        with Client(url) as passing:
            return delegate(turn, lasting or passing)

    client = rig(handler).client
    task = client.send("book")
    assert states() == [TaskState.INPUT_REQUIRED]
    client.cancel(task)
    eventually(lambda: states() == [TaskState.CANCELED])
