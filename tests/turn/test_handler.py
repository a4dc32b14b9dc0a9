"""What a handler returns, yields or raises, and what its task then is."""

import asyncio
import datetime
import functools
import threading

import pytest
from flask import current_app, has_request_context

from a2a_flask import (
    A2AError,
    Agent,
    AgentSkill,
    Artifact,
    AuthRequired,
    Bearer,
    Completed,
    Failed,
    InputRequired,
    Message,
    Part,
    Rejected,
    Role,
    TaskState,
    TransportError,
    TurnCanceled,
)
from a2a_flask import protocol as p
from a2a_flask.testing import connect

JSON = "application/json"


@pytest.mark.parametrize(
    ("returned", "parts"),
    [
        ("text", [Part(text="text")]),
        ("", [Part(text="")]),
        (b"\x00", [Part(raw=b"\x00", media_type="application/octet-stream")]),
        ({"big": 2**70}, [Part(data={"big": 2**70}, media_type=JSON)]),
        (["a", 1], [Part(data=["a", 1], media_type=JSON)]),
        ([], [Part(data=[], media_type=JSON)]),
        (Part(url="https://a.test/"), [Part(url="https://a.test/")]),
        ([Part(text="a"), "b"], [Part(text="a"), Part(text="b")]),
        (Artifact(name="n", parts=[Part(text="a")]), [Part(text="a")]),
    ],
)
def test_returned_content_is_an_artifact(run, returned, parts):
    client = run(lambda turn: returned)
    task = client.send("x")
    assert (task.state, [artifact.parts for artifact in task.artifacts]) == (
        TaskState.COMPLETED,
        [parts],
    )
    assert client.get_task(task) == task


@pytest.mark.parametrize("returned", [None, iter([]), iter([None, ""])])
def test_nothing_completes_with_no_artifact(run, returned):
    task = run(lambda turn: returned).send("x")
    assert (task.state, task.artifacts) == (TaskState.COMPLETED, [])


@pytest.mark.parametrize("outcome", [Completed, Failed, Rejected, InputRequired, AuthRequired])
def test_an_outcome_sets_the_state_and_joins_the_history(run, outcome):
    task = run(lambda turn: outcome("Because")).send("x")
    assert (task.state, task.text, task.artifacts) == (outcome.state, "Because", [])
    assert [(m.role, m.text) for m in task.history] == [(Role.USER, "x"), (Role.AGENT, "Because")]


def test_a_generators_return_value_counts_as_the_handlers(run):
    def handler(turn):
        yield "a"
        yield {"n": 1}
        yield Artifact(name="aside", parts=[Part(text="whole")])
        yield "b"
        return InputRequired("More?")

    task = run(handler).send("x")
    assert task.state is TaskState.INPUT_REQUIRED
    assert [artifact.parts for artifact in task.artifacts] == [
        [Part(text="a"), Part(data={"n": 1}, media_type=JSON), Part(text="b")],
        [Part(text="whole")],
    ]


def test_each_item_is_sent_before_the_next_is_made(run):
    heard = threading.Event()

    def handler(turn):
        yield "first"
        yield " heard" if heard.wait(30) else " unheard"

    pieces = run(handler).stream("x").iter_text()
    assert next(pieces) == "first"
    heard.set()
    assert list(pieces) == [" heard"]


def test_content_is_taken_as_it_was_when_yielded(run):
    def handler(turn):
        value = {"n": 1}
        yield value
        value["n"] = 2
        turn.message.parts[0].text = turn.task.history[0].parts[0].text = "changed"

    client = run(handler)
    task = client.send("x")
    assert (task.artifacts[0].parts[0].data, task.history[0].text) == ({"n": 1}, "x")


@pytest.mark.parametrize(
    ("returned", "logged"),
    [
        (5, "not int"),
        (("a", "b"), "not tuple"),
        ({"x": float("nan")}, "NaN"),
        ({"x": {1, 2}}, "cannot hold a set"),
        ([{"day": datetime.date.max}], "cannot hold a datetime.date, as under 'day'"),
        ("\ud800", "surrogate"),
        (Part(), "exactly one of"),
        (Part(text=5), "text must be a string"),
        (Artifact(), "one or more Parts"),
        (iter([Completed()]), "do not yield it"),
        (Completed(5), "not int"),
        (functools.reduce(lambda inner, _: [inner], range(100), []), "64 levels"),
    ],
)
def test_what_cannot_be_sent_fails_the_task_and_says_why_in_the_log(run, caplog, returned, logged):
    client = run(lambda turn: returned)
    task = client.get_task(client.send("x"))
    assert (task.state, task.artifacts) == (TaskState.FAILED, [])
    assert logged in caplog.text


@pytest.mark.parametrize(
    ("error", "public"),
    [
        (A2AError("Out of ink"), True),
        (A2AError(ValueError("Out of ink")), True),
        (TransportError("Out of ink"), False),
        (SystemExit("Out of ink"), False),
        (TurnCanceled("Out of ink"), False),
    ],
)
def test_only_an_a2a_errors_message_is_public(run, error, public):
    def handler(turn):
        raise error

    task = run(handler).send("x")
    assert task.state is TaskState.FAILED
    assert (task.text == "Out of ink") if public else ("reference" in task.text)


def test_a_turn_has_an_app_context_and_no_request(run):
    client = run(lambda turn: [current_app.config["COLOUR"], has_request_context()], COLOUR="red")
    assert client.send("x").artifacts[0].parts[0].data == ["red", False]


async def coroutine(turn):
    return "x"


async def async_generator(turn):
    yield "x"


@pytest.mark.parametrize("function", [coroutine, async_generator, functools.partial(coroutine)])
def test_only_a_handler_may_be_async(run, function):
    assert run(function).send("x").text == "x"
    with pytest.raises(TypeError, match="write 'def' for 'async def'"):
        Agent("A", "B").before_task(function)


def test_an_async_function_behind_a_plain_wrapper_is_let_through(run):
    wrapper = functools.wraps(coroutine)(lambda turn: asyncio.run(coroutine(turn)))
    assert run(wrapper).send("x").text == "x"


def test_an_agent_may_have_only_before_task(make_app):
    agent = Agent("Direct", "Answers at once.")
    agent.before_task(lambda incoming: None)
    agent.before_task(lambda incoming: Message(parts=[Part(text="hi")]) if incoming.text else None)
    with connect(make_app(agent)) as client:
        first, again = (client.send("x", idempotency_key="k") for _ in range(2))
        assert (first.text, first.role, again) == ("hi", Role.AGENT, first)
        assert list(client.list_tasks(context_id=first.context_id)) == []
        with pytest.raises(p.UnsupportedOperationError):
            client.send("")


def test_a_custom_method_is_behind_authentication(make_app):
    agent = Agent("Custom", "Has a method.")
    agent.authenticate(Bearer())({"t": "alice"}.get)
    agent.method("Greet")(lambda params, caller: f"{params['word']}, {caller}")
    app = make_app(agent)
    assert connect(app, token="t").call("Greet", {"word": "Hello"}) == "Hello, alice"
    with pytest.raises(p.UnauthenticatedError):
        connect(app).call("Greet", {"word": "Hello"})


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda agent: agent.handler(retries=-1), "retries"),
        (lambda agent: [agent.handler(str), agent.handler(str)], "already has a handler"),
        (lambda agent: agent.method("GetTask"), "taken"),
        (lambda agent: agent.authenticate(Bearer), r"Bearer\(\)"),
        (lambda agent: Agent("", "x"), "needs a name"),
        (
            lambda agent: Agent(
                "A",
                "B",
                skills=[AgentSkill(id="s", security_requirements=[p.SecurityRequirement()])],
            ),
            "nothing would enforce",
        ),
    ],
)
def test_a_wrong_declaration_fails_at_once(declare, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        declare(Agent("A", "B"))


def test_a_failed_tasks_text_is_the_reason_and_not_half_an_answer(run):
    def handler(turn):
        yield "half"
        return Failed("Out of ink")

    task = run(handler).send("x")
    assert (task.text, task.artifacts[0].text) == ("Out of ink", "half")


def test_an_open_binary_file_is_one_part(run, tmp_path):
    (tmp_path / "file").write_bytes(b"one\ntwo\n\xff")
    with (tmp_path / "file").open("rb") as file:
        (artifact,) = run(lambda turn: file).send("x").artifacts
        assert file.closed
    assert [part.raw for part in artifact.parts] == [b"one\ntwo\n\xff"]


def test_before_task_is_told_that_it_has_no_task_to_end(make_app, caplog):
    agent = Agent("Screen", "Rejects too early.")
    agent.before_task(lambda incoming: Rejected("No"))
    with pytest.raises(p.InternalError):
        connect(make_app(agent)).send("x")
    assert "raise an A2AError" in caplog.text
