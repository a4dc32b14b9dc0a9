"""A reply answers one question, once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask import (
    Agent,
    AuthRequired,
    InputRequired,
    InvalidParamsError,
    Message,
    Part,
    TaskState,
)
from a2a_flask.protocol import UnsupportedOperationError
from a2a_flask.testing import connect
from tests.support.clocks import shift_clock

ANSWERS = "urn:a2a-flask:answers:v1"


def agent_of(handler):
    agent = Agent("Mailer", "Asks twice.")
    agent.handler(handler)
    return agent


def ask_twice(turn):
    return [turn.ask("Send the newsletter?").text, turn.ask("Delete the list?").text]


def pause_twice(pause):
    def handler(turn):
        said = turn.memory["said"] = [*turn.memory.get("said", []), turn.text]
        return pause() if len(said) < 3 else said[1:]

    return handler


def reply(text="yes", **fields):
    return Message(message_id="one", parts=[Part(text=text)], **fields)


ASKERS = {
    "ask": ask_twice,
    "input": pause_twice(lambda: InputRequired("Sure?")),
    "auth": pause_twice(lambda: AuthRequired("Log in")),
    "wordless": pause_twice(InputRequired),
}


@pytest.mark.parametrize("asker", ASKERS)
def test_a_reply_to_a_closed_question_is_refused(reach, make_app, monkeypatch, asker):
    client = reach(make_app(agent_of(ASKERS[asker])))()
    first = client.send("go")
    shift_clock(monkeypatch, 1)  # a question with no words is known by its time
    second = client.send("yes", task=first)
    for send in (client.send, client.stream):
        with pytest.raises(UnsupportedOperationError, match="is closed"):
            send("yes", task=first)
    assert client.get_task(first) == second
    assert client.stream("no", task=second).result().data == ["yes", "no"]


def test_the_questions_name_is_no_part_of_the_message(reach, make_app):
    seen, agent = [], agent_of(ask_twice)
    agent.before_message(lambda incoming: seen.append(incoming.message.metadata))
    client = reach(make_app(agent))()
    second = client.send("yes", task=client.send("go"))
    done = client.send(reply(metadata={"mine": "kept"}), task=second)
    assert seen == [None, None, {"mine": "kept"}]
    assert [message.metadata for message in done.history[::2]] == seen


def test_a_send_under_its_key_is_a_repeat_whichever_question_it_names(reach, make_app):
    client = reach(make_app(agent_of(ASKERS["input"])))()
    first = client.send("go")
    second = client.send("yes", task=first, idempotency_key="once")
    for task in (first, second):
        assert client.send("yes", task=task, idempotency_key="once") == second


def test_an_id_or_a_task_that_was_not_paused_names_no_question(make_app):
    with connect(make_app(agent_of(ask_twice))) as client:
        submitted = client.send("go", wait=False)
        client.send("yes", task=client.wait(submitted).id)
        assert client.send("no", task=submitted).data == ["yes", "no"]


def test_a_name_that_is_no_string_is_refused(make_app):
    with connect(make_app(agent_of(ask_twice))) as client:
        task = client.send("go")
        with pytest.raises(InvalidParamsError, match="must be a string"):
            client.send(reply(metadata={ANSWERS: 7}), task=task.id)


def test_the_same_reply_to_ask_is_a_repeat_for_as_long_as_the_task_is_kept(make_app, any_database):
    app = make_app(agent_of(ask_twice), A2A_DATABASE_URL=any_database, A2A_RESUME_SECONDS=0)
    with connect(app) as client:
        first = client.send("go")
        second = client.send(reply(), task=first.id)
        for task in (first.id, first):
            assert client.send(reply(), task=task) == second
        assert client.stream(reply(), task=first).result() == second
        done = client.send(reply("no"), task=first.id)
        assert done.data == ["yes", "no"]
        assert client.send(reply(), task=first.id) == second
        app.extensions["a2a_flask"].runtime.tidy()
        assert client.send(reply(), task=first.id) == done


@pytest.mark.whole_matrix
def test_twins_that_race_or_find_the_task_running_are_one_reply(make_app, any_database, stack):
    go_on, together = threading.Event(), threading.Barrier(4)

    def handler(turn):
        turn.ask("Send the newsletter?")
        go_on.wait()
        turn.ask("Delete the list?")

    def send(_):
        together.wait()
        return client.send(reply(), task=first.id, wait=False).state

    app = make_app(agent_of(handler), A2A_DATABASE_URL=any_database)
    client, pool = stack.enter_context(connect(app)), stack.enter_context(ThreadPoolExecutor(4))
    stack.callback(go_on.set)
    first = client.send("go")
    for _ in range(2):
        assert set(pool.map(send, range(4))) == {TaskState.SUBMITTED}
    go_on.set()
    said = [message.text for message in client.wait(first).history]
    assert said == ["go", "Send the newsletter?", "yes", "Delete the list?"]


def test_a_handler_that_returns_its_questions_takes_one_message_id_again(make_app):
    with connect(make_app(agent_of(ASKERS["input"]))) as client:
        task = client.send(reply(), task=client.send("go").id)
        assert client.send(reply(), task=task.id).data == ["yes", "yes"]


def test_a_direct_answer_has_an_id_of_its_own(make_app):
    agent = agent_of(ask_twice)
    agent.before_task(lambda incoming: "Hello")
    with connect(make_app(agent)) as client:
        answer = client.send("hi", wait=False)
    assert answer.id == answer.message_id
