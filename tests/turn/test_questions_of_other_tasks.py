"""Another task's question is shown for as long as it needs an answer, and no longer."""

import pytest

from a2a_flask import AuthRequired, Client, TaskState, delegate
from tests.client.conftest import Peer
from tests.client.wire import snapshot

WAYS = {
    "child": lambda turn, _: turn.join([turn.spawn("other")])[0].text,
    "far child": lambda turn, far: turn.join([turn.spawn("other", to=far)])[0].text,
    "delegate": delegate,
}


@pytest.fixture(params=WAYS)
def pair(request, rig):
    """Return the agent that waits, and the one that runs ``other`` for it."""

    def make(other):
        far, way = rig(other), WAYS[request.param]
        near = rig(lambda turn: other(turn) if turn.text == "other" else way(turn, far.client))
        return near, near if request.param == "child" else far

    return make


def log_in(turn):
    return turn.wait_for("token", status=AuthRequired("Log in."))


def ask_briefly(turn):
    try:
        return turn.ask("Which day?", timeout=60).text
    except TimeoutError:
        return "any day"


def other_than(task, agent):
    with agent.app.app_context():
        return next(each for each in agent.tasks.list() if each.id != task.id)


@pytest.mark.parametrize("replies", [False, True], ids=["silent", "an early reply"])
def test_an_authorization_is_shown_and_needs_no_reply(pair, replies):
    near, far = pair(log_in)
    task = near.client.send("go")
    if replies:
        task = near.client.send("Done", task=task)
    assert (task.state, task.status.message.text) == (TaskState.AUTH_REQUIRED, "Log in.")
    with far.app.app_context():
        far.tasks.wake(other_than(task, far).id, "token", "welcome")
    far.pass_time(0)
    near.pass_time(30)
    assert near.client.get_task(task).text == "welcome"


def test_a_question_is_withdrawn_when_its_time_is_up(pair):
    near, far = pair(ask_briefly)
    task = near.client.send("go")
    assert task.state is TaskState.INPUT_REQUIRED
    far.pass_time(65)
    near.pass_time(65)
    assert near.client.get_task(task).text == "any day"


def test_a_question_with_a_timeout_is_answered_before_that(pair):
    near, _ = pair(ask_briefly)
    assert near.client.send("Friday", task=near.client.send("go")).text == "Friday"


def test_a_join_ends_when_its_asking_child_is_canceled(rig):
    def handler(turn):
        if turn.text == "other":
            return turn.ask("Which day?").text
        return turn.join([turn.spawn("other")])[0].state.name

    agent = rig(handler)
    task = agent.start()
    agent.tasks.cancel(other_than(task, agent).id)
    agent.pass_time(0)
    assert agent.client.get_task(task).text == "CANCELED"


def test_a_child_whose_question_has_a_new_id_at_each_read_gets_its_answer(rig, serve, stack):
    peer, answers = Peer(), []

    def respond(environ, start_response):
        answers[:] = [each for each in peer.requests[1:] if each.json["method"] == "SendMessage"]
        task = snapshot("COMPLETED", "Booked") if answers else snapshot("INPUT_REQUIRED")
        said = {"messageId": str(len(peer.requests)), "parts": [{"text": "Which day?"}]}
        task["task"]["status"]["message"] = {**said, "role": "ROLE_AGENT"}
        peer.result(task if peer.methods[-1] == "SendMessage" else task["task"])
        return peer.replies.pop()(environ, start_response)

    peer.replies = [respond] * 20
    far = stack.enter_context(Client(serve(peer)))
    near = rig(lambda turn: WAYS["far child"](turn, far))
    task = near.client.send("go")
    assert task.status.message.text == "Which day?"
    assert near.client.send("Friday", task=task).text == "Booked"
    assert [each.json["params"]["message"]["parts"] for each in answers] == [[{"text": "Friday"}]]
