"""Long answers and long conversations are read from a snapshot, and say what their logs say."""

import threading

import pytest

from a2a_flask import Agent, Failed, InputRequired, Role
from a2a_flask.log import notes
from a2a_flask.testing import connect
from tests.skills.agents import MARSHMALLOW, PARCEL
from tests.support.scripted import counted
from tests.support.waiting import eventually


@pytest.fixture
def start(make_app, stack):
    """Return a client of a handler, and the runtime behind it."""

    def start(handler, **config):
        agent = Agent("Test", "Under test.")
        agent.handler(handler)
        app = make_app(agent, **config)
        client = stack.enter_context(connect(app))
        client.list_tasks(context_id="none")
        return client, app.extensions["a2a_flask"].serving()

    return start


def test_a_streamed_answer_is_read_back_whole(run):
    def handler(turn):
        if turn.text == "talk":
            return iter(counted(300))
        return [message.text for message in turn.conversation()]

    client = run(handler)
    talk = client.send("talk", context_id="c")
    assert (client.get_task(talk), talk.text) == (talk, counted(300))
    assert client.send("again", context_id="c").data == ["talk", counted(300)]


def test_a_running_turns_task_is_read_right_from_its_snapshot(start):
    go_on = threading.Event()

    def report(turn):
        for number in range(600):
            turn.progress(str(number))
        go_on.wait(60)

    client, runtime = start(report)
    task = client.send("go", wait=False)
    eventually(lambda: runtime.store.note(task.id, notes.SNAPSHOT))
    eventually(lambda: client.get_task(task).status.message.text == "599")
    assert client.get_task(task).history == task.history
    go_on.set()


def test_a_late_turn_can_see_all_that_was_said(run):
    def handler(turn):
        if turn.text != "recall":
            return InputRequired(f"After {turn.text}?")
        return [[each.text for each in said] for said in (turn.task.history, turn.conversation())]

    client, said, task = run(handler), [], None
    for number in range(60):
        task = client.send(str(number), task=task, history_length=1)
        said += [str(number), f"After {number}?"]
        assert [message.text for message in task.history] == said[-1:]
    assert [message.text for message in client.get_task(task, history_length=50).history] == said[
        -50:
    ]
    task = client.send("recall", task=task)
    assert task.data == [[*said, "recall"], said]
    assert [message.text for message in task.history] == [*said, "recall"]


def test_a_workflow_finds_the_replies_of_many_turns_ago(run):
    client = run(lambda turn: [turn.text, *(turn.ask("And?").text for _ in range(30))])
    task = None
    for number in range(31):
        task = client.send(str(number), task=task, history_length=0)
    assert task.data == list(map(str, range(31)))


def test_a_retry_of_a_failed_task_has_all_of_its_history(start):
    client, runtime = start(lambda turn: Failed("No") if turn.text == "30" else InputRequired("?"))
    task = None
    for number in range(31):
        task = client.send(str(number), task=task)
    retried = client.get_task(runtime.intake.retry(runtime.store.task(task.id)).id)
    asked = [message.text for message in retried.history if message.role is Role.USER]
    assert asked == list(map(str, range(31)))


def test_an_answer_too_large_for_a_note_is_read_from_its_log(start):
    client, runtime = start(lambda turn: iter(["x" * 40_000] * 30))
    task = client.send("go")
    assert runtime.store.note(task.id, notes.SNAPSHOT) is None
    assert client.get_task(task).text == "x" * 1_200_000


def test_a_skill_is_given_its_input_many_turns_later(make_app):
    agent, seen = Agent("Post", "Asks again and again."), []

    @agent.skill(input=MARSHMALLOW.parcel)
    def confirm(turn, request):
        seen.append(request)
        return InputRequired("Sure?")

    with connect(make_app(agent)) as client:
        task = client.send(PARCEL)
        for _ in range(20):
            task = client.send("Yes", task=task)
    assert seen == [seen[0]] * 21
