"""A send that is repeated, on any process."""

import pytest

from a2a_flask import Agent
from a2a_flask.protocol.errors import InvalidParamsError, UnsupportedOperationError
from a2a_flask.protocol.messages import new_id
from a2a_flask.testing import connect
from tests.support import wire


@pytest.mark.whole_matrix
def test_racing_sends_with_one_key_are_one_send_across_processes(
    start, client_of, bystander, stage, in_thread, shared_database
):
    config = {"A2A_DATABASE_URL": shared_database}
    clients = [client_of(start(**config)), bystander(**config)] * 4

    def race(text, **options):
        sends = [in_thread(client.send, text, **options) for client in clients]
        first, *others = [send.result() for send in sends]
        assert others == [first] * 7
        return first

    paused = race("ask", idempotency_key="question")
    done = race("Friday", task=paused, idempotency_key="answer")
    assert done.text == "answered Friday"
    assert stage.tasks_run() == {paused.id}
    assert stage.attempts(paused) == [1, 1]

    assert race("ask", idempotency_key="question") == paused
    with pytest.raises(InvalidParamsError, match="Idempotency-Key"):
        clients[0].send("something else", idempotency_key="question")


def test_of_racing_replies_with_different_keys_one_is_taken(
    start, client_of, bystander, stage, in_thread
):
    clients = [client_of(start()), bystander()] * 4
    paused = clients[0].send("ask")
    replies = [in_thread(client.send, "Friday", task=paused) for client in clients]
    errors = [reply.exception() for reply in replies]
    assert sum(isinstance(error, UnsupportedOperationError) for error in errors) == 7
    assert errors.count(None) == 1
    assert stage.attempts(paused) == [1, 1]


def test_a_repeated_stream_replays_the_first_ones_events(bystander, stage):
    with bystander().stream("halves", idempotency_key="key") as first:
        with bystander().stream("halves", idempotency_key="key") as repeat:
            stage.mark("go")
            assert list(repeat) == list(first)
        assert repeat.task.text == "first second"


def test_two_callers_may_use_the_same_key(local_app):
    app = local_app()
    with connect(app, caller="one") as one, connect(app, caller="other") as other:
        assert one.send("mine", idempotency_key="key").text == "mine"
        assert other.send("yours", idempotency_key="key").text == "yours"


def test_a_repeat_gets_the_same_direct_message(make_app):
    agent = Agent("Oracle", "Never says the same twice.")
    agent.before_task(lambda incoming: new_id())
    with connect(make_app(agent)) as one, connect(make_app(agent)) as other:
        assert one.send("?", idempotency_key="key") == other.send("?", idempotency_key="key")
        assert one.send("?").text != other.send("?").text


@pytest.mark.parametrize(("dedupe", "tasks"), [(True, 3), (False, 4)])
def test_an_equal_message_is_one_send_only_with_dedupe(local_app, serve, stage, dedupe, tasks):
    one, other = (serve(local_app(A2A_DEDUPE_MESSAGES=dedupe)) for _ in range(2))
    for url, text, message_id in [
        (one, "hello", "m1"),
        (other, "hello", "m1"),
        (other, "hello", "m2"),
        (other, "goodbye", "m1"),
    ]:
        task = wire.send(url, text, message_id=message_id).json()["task"]
        assert task["artifacts"][0]["parts"][0]["text"] == text
    assert len(stage.tasks_run()) == tasks
