"""What ``turn.conversation()`` recalls."""

import threading

import pytest

from a2a_flask import Agent, Artifact, Completed, InputRequired, Part, Role
from a2a_flask.store.base import StoreError
from a2a_flask.store.sql.store import SqlStore
from a2a_flask.testing import connect
from tests.support.clocks import shift_clock


def recall(turn):
    return [message.text for message in turn.conversation()]


def test_the_conversation_has_earlier_tasks_turns_and_artifacts_in_order(run):
    def handler(turn):
        if turn.text.startswith("recall"):
            limit = int(turn.text[6:]) if turn.text[6:] else None
            return [[m.role is Role.USER, m.text] for m in turn.conversation(limit)]
        turn.progress("thinking")
        turn.artifact(turn.text.upper())
        return InputRequired("And?") if turn.text in "ac" else Completed("Done")

    client = run(handler)
    client.send("elsewhere")
    client.send("b", task=client.send("a", context_id="c"))
    paused = client.send("c", context_id="c")
    assert client.send("recall", task=paused).artifacts[-1].data == [
        *([True, "a"], [False, "A"], [False, "And?"], [True, "b"], [False, "B"], [False, "Done"]),
        *([True, "c"], [False, "C"], [False, "And?"]),
    ]
    client.send("e", context_id="d")
    assert client.send("recall2", context_id="d").data == [[False, "E"], [False, "Done"]]
    assert client.send("recall0", context_id="d").data == []


def test_the_conversation_waits_out_an_outage(run, monkeypatch):
    failures, search = [], SqlStore.search

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return search(*arguments)

    def recall_in_an_outage(turn):
        failures.extend([StoreError("down")] * 2)
        return recall(turn)

    monkeypatch.setattr(SqlStore, "search", flaky)
    client = run(recall_in_an_outage)
    client.send("first", context_id="c")
    assert (client.send("second", context_id="c").data, failures) == (["first", ""], [])


@pytest.mark.parametrize("compacted", [False, True])
def test_an_artifact_belongs_to_the_turn_that_last_wrote_it(make_app, any_database, compacted):
    agent, seen = Agent("Editor", "Names its own artifacts."), []

    @agent.handler
    def edit(turn):
        seen.append(recall(turn))
        turn.artifact(Artifact(artifact_id=turn.text[0], parts=[Part(text=turn.text.upper())]))
        return InputRequired("And?") if turn.text != "b2" else None

    app = make_app(agent, A2A_DATABASE_URL=any_database, A2A_RESUME_SECONDS=0)
    with connect(app) as client:
        task = client.send("b2", task=client.send("b1", task=client.send("a1", context_id="c")))
        if compacted:
            app.extensions["a2a_flask"].runtime.tidy()
        client.send("next", context_id=task.context_id)
    assert seen[2] == ["a1", "A1", "And?", "b1", "B1", "And?"]
    assert seen[3] == ["a1", "A1", "And?", "b1", "And?", "b2", "B2"]


def test_tasks_that_were_started_later_are_left_out(run):
    all_sent = threading.Event()
    client = run(lambda turn: all_sent.wait(60) and [m for m in recall(turn) if m.startswith("m")])
    tasks = [client.send(text, context_id="c", wait=False) for text in ("m1", "m2", "m3")]
    all_sent.set()
    assert [client.wait(task).data for task in tasks] == [[], ["m1"], ["m1", "m2"]]


def test_a_reply_recalls_a_task_that_came_while_its_own_was_paused(run):
    client = run(
        lambda turn: {"ask": InputRequired("And?"), "aside": None}.get(turn.text, recall(turn))
    )
    paused = client.send("ask", context_id="c")
    client.send("aside", context_id="c")
    assert client.send("reply", task=paused).data == ["aside", "ask", "And?"]


def test_the_order_is_the_stores_though_a_servers_clock_is_behind(
    make_app, any_database, monkeypatch
):
    agent = Agent("Recaller", "Recalls what it was told.")

    @agent.handler
    def tell(turn):
        told = [m.text for m in turn.conversation() if m.role is Role.USER]
        return InputRequired("And?") if turn.text == "ask" else told

    with connect(make_app(agent, A2A_DATABASE_URL=any_database)) as client:

        def send(text, hours_behind, **options):
            with monkeypatch.context() as patch:
                shift_clock(patch, -3600 * hours_behind)
                return client.send(text, context_id="c", **options)

        paused = send("ask", 1)
        send("first", 0)
        assert send("second", 2).data == ["ask", "first"]
        assert send("reply", 3, task=paused).data == ["first", "second", "ask"]
        assert send("last", 0).data == ["ask", "reply", "first", "second"]


def test_a_message_that_was_answered_directly_is_in_it_but_is_no_task(make_app, any_database):
    agent = Agent("Desk", "Answers some at once.")
    agent.before_task(lambda incoming: "Nine to five" if incoming.text == "Hours?" else None)
    agent.handler(lambda turn: [message.text for message in turn.conversation()])
    app = make_app(agent, A2A_DATABASE_URL=any_database)
    alice, bob = (connect(app, caller=name) for name in ("alice", "bob"))
    context_id = alice.send("Hours?").context_id
    assert alice.send("Again", context_id=context_id).data == ["Hours?", "Nine to five"]
    assert bob.send("Again", context_id=context_id).data == []
    assert len(list(alice.list_tasks(context_id=context_id))) == len(list(alice.list_tasks())) == 1
