"""``turn.ask(schema=)``, and the wire of the Structured Input extension."""

import time
from datetime import date

import pytest
from marshmallow import Schema, ValidationError, fields, validate

from a2a_flask import Agent, Part, TaskState, delegate
from a2a_flask.protocol import UnsupportedOperationError, dump
from a2a_flask.protocol.forms import INPUT_EXTENSION as URI
from a2a_flask.testing import connect
from tests.skills.agents import MARSHMALLOW, PARCEL, post_office
from tests.support.waiting import eventually


def roles(task):
    parts = dump(task.status.message)["parts"]
    return {part["metadata"][URI]["type"]: part for part in parts if "data" in part}


def form_id(task):
    return roles(task)["input_schema"]["metadata"][URI]["id"]


def answer(data, **tag):
    return Part(data=data, metadata={URI: {"type": "structured_input", **tag}})


@pytest.fixture
def asked(client_of, schemas):
    client = client_of(post_office(schemas))
    return client, client.send("Hello", skill="register")


def test_a_question_carries_its_schema_and_a_repeat_the_errors_under_the_same_id(asked):
    client, first = asked
    assert (first.state, first.text) == (TaskState.INPUT_REQUIRED, "Which parcel?")
    (schema,) = roles(first).values()
    assert schema["mediaType"] == "application/schema+json"
    assert sorted(schema["data"]["required"]) == ["day", "to"]

    again = client.send(answer({"to": {"zip": "1"}}, id=form_id(first)), task=first.id)

    assert roles(again)["input_schema"] == schema
    report = roles(again)["validation_error"]["data"]
    assert report["valid"] is False
    assert {(e["keywordLocation"], e["instanceLocation"]) for e in report["errors"]} == {
        ("/properties/to/$ref/properties/zip", "/to/zip"),
        ("/required", ""),
    }
    assert again.text.startswith("Which parcel?\nThat answer does not fit: ")


def test_what_is_no_answer_repeats_the_question_with_no_errors(asked):
    client, first = asked
    for reply in (
        "What parcel?",
        '{"to": {"zip": "0150"}, "day": "2030-01-31"}',
        [Part(data=PARCEL), Part(data=PARCEL)],
        [answer(PARCEL), answer(PARCEL)],
        [answer(PARCEL, id="another"), Part(data=PARCEL)],
    ):
        assert roles(client.send(reply, task=first.id)) == roles(first)


@pytest.mark.parametrize(
    "reply", [PARCEL, answer(PARCEL, later="ignored"), [Part(data={"a": 1}), answer(PARCEL)]]
)
def test_an_answer_may_be_unmarked_and_loads_the_same_in_every_later_run(asked, reply):
    client, first = asked
    second = client.send({"a": "x"}, task=client.send(reply, task=first.id))
    assert form_id(second) != form_id(first)
    assert client.send({"a": 2}, task=second).data == {"month": 1, "a": 2, "same ticket": True}


def test_a_late_answer_is_not_taken_for_the_next_form_with_the_same_schema(client_of):
    agent = Agent("Twice", "Asks twice.")
    agent.handler(lambda turn: [turn.ask("Sum?", schema=MARSHMALLOW.sum)["a"] for _ in range(2)])
    client = client_of(agent)
    first = client.send("Go")
    second = client.send({"a": 1}, task=first)

    with pytest.raises(UnsupportedOperationError, match="is closed"):
        client.send({"a": 1}, task=first)
    # Another client marks only the data.
    late = answer({"a": 1}, id=form_id(first))
    assert "another question" in client.send(late, task=first.id).text
    assert client.send({"a": 2}, task=second).data == [1, 2]


def test_a_refused_answer_stays_refused_though_it_would_fit_later(client_of):
    closed = {"2030-01-01"}

    def is_open(day):
        if str(day) in closed:
            raise ValidationError("Closed.")

    agent = Agent("Booker", "Books.")
    form = Schema.from_dict({"day": fields.Date(validate=is_open)})

    @agent.handler
    async def book(turn):
        day = turn.ask("When?", schema=form)["day"]
        return f"{day} {turn.ask('Who?').text}"

    client = client_of(agent)
    task = client.send({"day": "2030-01-01"}, task=client.send("Go"))
    closed.clear()
    task = client.send({"day": "2030-01-02"}, task=task)
    assert client.send("Ann", task=task).text == f"{date(2030, 1, 2)} Ann"


def test_wrong_answers_do_not_put_off_the_timeout(client_of):
    agent = Agent("Hasty", "Does not wait long.")

    @agent.handler
    def hurry(turn):
        try:
            return turn.ask("Sum?", schema=MARSHMALLOW.sum, timeout=float(turn.text))
        except TimeoutError:
            return "Too late"

    client = client_of(agent)
    first = client.send("600")
    time.sleep(0.01)
    assert client.send({}, task=first).status.message.metadata == first.status.message.metadata
    hasty = client.send("0.1")
    eventually(lambda: client.get_task(hasty).text == "Too late")


def test_a_delegating_agent_relays_a_form_under_an_id_of_its_own(client_of):
    office, agent = client_of(post_office()), Agent("Front Desk", "Passes things on.")
    agent.handler(lambda turn: delegate(turn, office, skill="register"))
    client = client_of(agent)

    first = client.send("Hello")
    (theirs,) = office.list_tasks()
    assert roles(first)["input_schema"]["metadata"][URI]["asked_by"] == "Post Office"
    assert form_id(first) != form_id(theirs)
    again = client.send({}, task=first)
    assert form_id(again) == form_id(first)
    second = client.send(answer(PARCEL, id=form_id(first), answered_by="person"), task=again)
    relayed = office.get_task(theirs).history[-2].parts
    assert relayed == [answer(PARCEL, id=form_id(theirs), answered_by="person")]
    with pytest.raises(UnsupportedOperationError, match="is closed"):
        client.send({"a": 1}, task=first)
    assert client.send({"a": 2}, task=second).data["a"] == 2


def test_a_form_is_not_asked_again_when_its_schema_is_spelled_another_way(make_app):
    def version(pattern, unknown):
        code = Schema.from_dict({"code": fields.String(validate=validate.Regexp(pattern))})
        code.opts.unknown = code.Meta.unknown = unknown
        agent = Agent("Gate", "Asks.")
        agent.handler(lambda turn: turn.ask("Code?", schema=code))
        return connect(make_app(agent))

    with version("[a-z]+", "exclude") as client:
        task = client.send("Hello")
    with version("^[a-z]+", "raise") as client:
        assert client.send({"code": "abc"}, task=task).data == {"code": "abc"}
