"""Handing work to another agent."""

import os
import signal
import threading

import pytest
from flask import Flask, request

from a2a_flask import Agent, Client, InputRequired, TaskState, delegate
from a2a_flask import protocol as p
from a2a_flask.testing import connect
from tests.client.conftest import Peer
from tests.client.wire import closed_port, note, said, snapshot, status
from tests.support.scripted import counted, scripted_agent
from tests.support.waiting import eventually


@pytest.fixture
def inner(make_app, serve, stack):
    agent = scripted_agent()
    agent.before_task(lambda incoming: "direct" if incoming.text == "ping" else None)
    return stack.enter_context(Client(serve(make_app(agent, A2A_OPEN_TASK_LIST=True))))


@pytest.fixture
def outer(run, inner):
    return run(lambda turn: delegate(turn, inner))


def test_progress_and_chunks_are_relayed_one_by_one(outer):
    with outer.stream("count 3") as stream:
        events = list(stream)
    chunks = [e for e in events if isinstance(e, p.TaskArtifactUpdateEvent)]
    assert [(c.artifact.text, c.last_chunk) for c in chunks] == [
        *(("0 ", False), ("1 ", False), ("2 ", False), ("", True))
    ]
    assert events[2].status.message.text.isdecimal()
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, counted(3))


@pytest.mark.parametrize(
    ("command", "state", "text"),
    [
        ("fail", TaskState.FAILED, "No luck"),
        ("reject", TaskState.REJECTED, "Not for me"),
        ("auth", TaskState.AUTH_REQUIRED, "Log in first"),
        ("ping", TaskState.COMPLETED, "direct"),
    ],
)
def test_the_other_agents_outcome_becomes_ours(outer, command, state, text):
    task = outer.send(command)
    assert (task.state, task.text) == (state, text)


def test_a_question_reaches_our_caller_and_the_answer_returns(outer, inner):
    asked = outer.send("ask", task=outer.send("ask"))
    assert (asked.state, asked.text) == (TaskState.INPUT_REQUIRED, "Which day?")
    assert outer.send("Friday", task=asked).text == "answered Friday"
    assert [task.state for task in inner.list_tasks()] == [TaskState.COMPLETED]


def test_a_cancel_is_passed_on(outer, inner):
    task = outer.send("sleep 600", wait=False)
    eventually(lambda: list(inner.list_tasks(state=TaskState.WORKING)))
    outer.cancel(task)
    assert eventually(lambda: list(inner.list_tasks(state=TaskState.CANCELED)))


def test_it_falls_back_and_the_same_work_can_be_asked_twice(run, inner, stack):
    agents = [Client(closed_port(stack)), inner]
    client = run(lambda turn: [delegate(turn, agents, "hi"), delegate(turn, agents, "hi")][-1])
    assert client.send("x").text == "hi\nhi"
    assert len(list(inner.list_tasks())) == 2


def test_an_unreachable_agents_address_stays_private(run, stack):
    gone = Client(closed_port(stack))
    task = run(lambda turn: delegate(turn, gone)).send("x")
    assert task.state is TaskState.FAILED
    assert "127.0.0.1" not in task.text


def test_trace_headers_are_passed_on(run, make_app, serve):
    agent = Agent("Inner", "Tells its trace.")
    agent.before_task(lambda incoming: request.headers["traceparent"])
    inner = Client(serve(make_app(agent)))
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    assert (
        run(lambda turn: delegate(turn, inner)).send("x", headers={"traceparent": parent}).text
        == parent
    )


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    agent = Agent("Outer", "Delegates.")
    agent.handler(retries=1)(lambda turn: delegate(turn, Client(app.config["INNER"])))
    app.register_blueprint(agent.blueprint)
    return app


def test_a_retried_turn_finds_the_other_agents_task_again(gunicorn, inner):
    server = gunicorn(app=f"{__name__}:create_app()", INNER=inner.url, A2A_LEASE_SECONDS=2)
    with Client(server.url) as client, client.stream("count 100 0.02") as stream:
        pieces = stream.iter_text()
        text = next(pieces)
        os.kill(server.children()[0], signal.SIGKILL)
        assert text + "".join(pieces) == stream.task.text == counted(100)
    assert len(list(inner.list_tasks())) == 1


def test_an_answer_never_falls_back_to_an_agent_that_did_not_ask(run, inner, make_app):
    standby = connect(make_app(scripted_agent("Standby"), A2A_OPEN_TASK_LIST=True))
    available = [inner, standby]
    client = run(lambda turn: delegate(turn, available))
    asked = client.send("auth")
    available.remove(inner)
    assert client.send("hunter2", task=asked).state is TaskState.FAILED
    assert list(standby.list_tasks()) == []


def test_a_question_does_not_stop_other_work_that_has_the_same_standby(run, inner, make_app):
    second, standby = (connect(make_app(scripted_agent(n), f"/{n}")) for n in ("second", "standby"))

    def plan(turn):
        outcome = delegate(turn, [inner, standby])
        delegate(turn, [second, standby], "hotel")
        return outcome

    client = run(plan)
    task = client.send("Friday", task=client.send("ask"))
    assert (task.state, task.text) == (TaskState.COMPLETED, "answered Friday\nhotel")


def test_two_tenants_at_one_address_each_get_their_own_answer(run, make_app):
    app = make_app()
    one, two = connect(app, tenant="one"), connect(app, tenant="two & more")
    client = run(lambda turn: [delegate(turn, one), delegate(turn, two)][0])
    task = client.send("Monday", task=client.send("Friday", task=client.send("ask")))
    assert task.text == "answered Friday\nanswered Monday"


@pytest.mark.parametrize(("keep", "remembered"), [(True, "2"), (False, "0")])
def test_a_context_is_kept_on_request_and_never_shared_between_callers(make_app, keep, remembered):
    back, front = Agent("Back", "Remembers."), Agent("Front", "Passes on.")
    back.handler(lambda turn: str(len(turn.conversation())))
    inner = connect(make_app(back))
    front.handler(lambda turn: delegate(turn, inner, keep_context=keep))
    app = make_app(front)
    said = [connect(app, caller=name).send("x", context_id="c").text for name in "aba"]
    assert said == ["0", "0", remembered]


@pytest.fixture
def polled(run, serve):
    """An agent that cannot stream, and a client of ours that delegates to it."""
    peer = Peer()
    peer.card["capabilities"]["streaming"] = False
    inner = Client(serve(peer))
    return peer, run(lambda turn: delegate(turn, inner))


def test_of_a_polled_answer_only_what_is_new_is_relayed(polled):
    peer, client = polled
    peer.result(snapshot("WORKING", "one"))
    for state, text in ("WORKING", "one two"), ("WORKING", "ONE"), ("COMPLETED", "ONE TWO"):
        peer.result(snapshot(state, text)["task"])
    stream = client.stream("x")
    chunks = [e for e in stream if isinstance(e, p.TaskArtifactUpdateEvent)]
    assert [(c.artifact.text, c.append) for c in chunks] == [
        *(("one", False), (" two", True), ("ONE", False), (" TWO", True))
    ]
    assert stream.task.text == "ONE TWO"


@pytest.mark.parametrize("artifact_id", ["", "same"])
def test_artifacts_that_share_an_id_are_all_relayed(polled, artifact_id):
    peer, client = polled
    answer = snapshot("COMPLETED")
    answer["task"]["artifacts"] = [
        {"artifactId": artifact_id, "parts": [{"text": t}]} for t in "ab"
    ]
    peer.result(answer)
    assert client.send("x").text == "a\nb"


THOUGHT = {"text": "Hmm", "metadata": {"adk_thought": True}}


@pytest.mark.parametrize(
    "events",
    [
        [snapshot("WORKING"), note("Looking"), note("Sunny"), status("COMPLETED")],
        [{"message": said(THOUGHT, "Sun")}, {"message": said("ny")}],
    ],
)
def test_an_odd_agents_answer_becomes_ours(run, serve, events):
    peer = Peer()
    peer.stream(*events)
    inner = Client(serve(peer))
    task = run(lambda turn: delegate(turn, inner)).send("x")
    assert (task.state, task.text) == (TaskState.COMPLETED, "Sunny")
    assert "CancelTask" not in peer.methods


def test_a_task_that_is_still_working_is_not_taken_for_completed(rig, serve):
    peer = Peer()
    peer.stream(snapshot("WORKING"), note("Sunny", final=True))
    inner = Client(serve(peer))
    assert rig(lambda turn: delegate(turn, inner)).start().state is TaskState.WORKING


def test_a_retried_turn_rejoins_a_task_that_its_answer_set_going(gunicorn, make_app, serve, stack):
    agent, answered, go_on = Agent("Inner", "Asks."), threading.Event(), threading.Event()
    stack.callback(go_on.set)

    @agent.handler
    def book(turn):
        if turn.text != "Friday":
            turn.artifact("Draft")
            return InputRequired("Which day?")
        answered.set()
        go_on.wait()
        return "Booked"

    app = make_app(agent)

    @app.before_request
    def finish_once_rejoined():
        if request.method == "POST" and request.json["method"] in ("SubscribeToTask", "GetTask"):
            threading.Timer(0.3, go_on.set).start()

    server = gunicorn(app=f"{__name__}:create_app()", INNER=serve(app), A2A_LEASE_SECONDS=2)
    with Client(server.url) as client:
        task = client.send("Friday", task=client.send("Oslo"), wait=False)
        assert answered.wait(60)
        os.kill(server.children()[0], signal.SIGKILL)
        done = client.wait(task, 60)
    assert (done.state, done.text) == (TaskState.COMPLETED, "Draft\nBooked")
