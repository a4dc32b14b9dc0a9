"""``before_message``, and what it carries to the turn."""

import pytest
from flask import request

from a2a_flask import Agent, ForbiddenError, InputRequired, TaskState
from a2a_flask.protocol import InternalError, TaskNotFoundError
from tests.support.raw import stored_tasks
from tests.support.scripted import scripted_agent


def test_a_reply_passes_the_hook_and_a_refused_one_leaves_its_task_paused(reach, make_app):
    agent, seen, new = scripted_agent(), [], []
    agent.before_task(lambda incoming: new.append(incoming.text))

    @agent.before_message
    def screen(incoming):
        seen.append((incoming.text, incoming.message.task_id, incoming.message.context_id))
        if "rude" in incoming.text:
            raise ForbiddenError("Mind your words.")

    client = reach(make_app(agent))()
    with pytest.raises(ForbiddenError, match="Mind your words"):
        client.send("rude")
    task = client.send("ask")
    with pytest.raises(ForbiddenError, match="Mind your words"):
        client.stream("rude", task=task).result()

    assert client.get_task(task) == task
    assert client.send("Friday", task=task.id).text == "answered Friday"
    ids = (task.id, task.context_id)
    assert seen[1:] == [("ask", "", task.context_id), ("rude", *ids), ("Friday", *ids)]
    assert new == ["ask"]


def test_a_quota_counts_neither_a_repeat_nor_a_reply_to_no_task(reach, make_app):
    agent, counted = scripted_agent(), []
    agent.before_message(lambda incoming: counted.append(incoming.text))
    client = reach(make_app(agent))()

    for _ in range(2):
        task = client.send("ask", idempotency_key="first")
    for _ in range(2):
        client.send("Friday", task=task, idempotency_key="second")
    with pytest.raises(TaskNotFoundError):
        client.send("lost", task="no-such-task")

    assert counted == ["ask", "Friday"]


def test_a_hook_that_returns_its_refusal_lets_nothing_through(reach, make_app, caplog):
    agent = scripted_agent()
    agent.before_message(lambda incoming: "Go away")
    app = make_app(agent)

    with pytest.raises(InternalError):
        reach(app)().send("hello")

    assert stored_tasks(app) == []
    assert "Raise an A2AError to refuse" in caplog.text


def test_each_turn_gets_what_was_carried_from_its_own_request(reach, make_app):
    agent, seen = Agent("Carrier", "Carries."), []

    @agent.before_message
    def carry(incoming):
        if locale := request.headers.get("X-Locale"):
            incoming.carried["locale"] = locale
        if token := request.headers.get("X-Token"):
            incoming.secrets["token"] = token

    @agent.handler
    def ask_on(turn):
        seen.append((turn.secrets.get("token"), turn.carried.get("locale")))
        return InputRequired("And then?")

    client = reach(make_app(agent))()
    task = client.send("a", headers={"X-Token": "one", "X-Locale": "nb"})
    task = client.send("b", task=task, headers={"X-Token": "two"}, metadata={"locale": "forged"})
    task = client.send("c", task=task)

    assert task.state is TaskState.INPUT_REQUIRED
    assert seen == [("one", "nb"), ("two", None), (None, None)]
