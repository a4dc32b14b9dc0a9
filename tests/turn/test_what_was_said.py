"""``conversation()`` gives what was really said, once."""

import threading

import pytest

from a2a_flask import Completed, Failed, InputRequired, InvalidParamsError, TaskState
from tests.server.commands.test_show_and_retry import retried
from tests.support.clocks import shift_clock


def recalling(act):
    def handler(turn):
        return [m.text for m in turn.conversation()] if turn.text == "recall" else act(turn)

    return handler


def recall(agent):
    return agent.client.send("recall", context_id="c").data


def test_a_retried_task_is_told_once_and_not_to_its_own_retry(rig, any_database):
    seen = []

    def answer(turn):
        if turn.text == "hello":
            return "Hi"
        seen.append([message.text for message in turn.conversation()])
        assert len(seen) == 3
        return "Answer"

    agent = rig(recalling(answer), A2A_DATABASE_URL=any_database)
    agent.start("hello", context_id="c")
    retried(agent, retried(agent, agent.start("request", context_id="c")))
    assert seen == [["hello", "Hi"]] * 3
    assert recall(agent) == ["hello", "Hi", "request", "Answer"]


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("chunks", [1, 40], ids=["short", "with a snapshot"])
def test_half_an_answer_and_an_internal_error_are_left_out(rig, any_database, compacted, chunks):
    def stumble(turn):
        turn.artifact("whole")
        with turn.open_artifact() as streamed:
            streamed.write("streamed")
        yield from ["half"] * chunks
        raise ConnectionError

    agent = rig(recalling(stumble), A2A_DATABASE_URL=any_database, A2A_RESUME_SECONDS=0)
    assert len(agent.start("request", context_id="c").artifacts) == 3
    if compacted:
        agent.runtime.tidy()
    assert recall(agent) == ["request", "whole", "streamed"]


def test_the_handlers_own_last_words_are_kept(rig):
    def decline(turn):
        if turn.text == "raise":
            raise InvalidParamsError("No such city")
        return (Failed if turn.text.startswith("The") else Completed)(turn.text)

    agent = rig(recalling(decline))
    texts = [
        "The task got no answer in the forum.",
        "Another task in this conversation is still in progress.",
    ]
    for text in ("raise", *texts):
        agent.start(text, context_id="c")
    assert recall(agent) == ["raise", "No such city", texts[0], texts[0], texts[1], texts[1]]


@pytest.mark.parametrize(
    "stored",
    [
        "The agent ran into an internal error (reference 0a1b2c3d4e5f).",
        "The agent's process stopped before the task was done.",
        "The task ran longer than its limit of 1e+06 seconds.",
        "The agent made a result that its store cannot hold, such as one too large.",
        "A newer task in this conversation took the place of this one.",
        "Another task in this conversation is still in progress.",
        "The task got no answer in 1 day.",
        "The task got no answer in 0.5 days.",
    ],
)
def test_every_notice_that_a_release_has_stored_is_left_out(rig, stored):
    agent = rig(recalling(lambda turn: Failed(stored)))
    agent.start("request", context_id="c")
    assert recall(agent) == ["request"]


@pytest.mark.parametrize("overlap", ["reject", "cancel"])
def test_the_notices_of_an_overlap_and_of_a_lost_process_are_left_out(rig, overlap):
    begun = {"first": threading.Event(), "second": threading.Event()}

    def hold(turn):
        begun[turn.text].set()
        turn.sleep(600)

    agent, tasks = rig(recalling(hold), overlap=overlap), []
    for text in begun:
        tasks.append(task := agent.client.send(text, context_id="c", wait=False))
        assert task.state is TaskState.REJECTED or begun[text].wait(30)
    agent.lose_turn()
    assert all(agent.client.wait(task, timeout=30).status.message for task in tasks)
    assert recall(agent) == ["first", "second"]


def test_the_notice_of_an_unanswered_question_is_left_out(rig, monkeypatch):
    agent = rig(recalling(lambda turn: InputRequired("When?")), A2A_PAUSE_DAYS=1)
    task = agent.start("request", context_id="c")
    shift_clock(monkeypatch, 2 * 86_400)
    agent.runtime.tidy()
    assert agent.client.get_task(task).state is TaskState.CANCELED
    assert recall(agent) == ["request", "When?"]
