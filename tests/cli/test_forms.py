"""Skills and forms on the command line."""

import json

import pytest
from marshmallow import fields

from a2a_flask import Agent, Client, Registry
from a2a_flask.cli.forms import field_lines
from tests.skills.agents import PARCEL, media_type, post_office, schema
from tests.skills.test_shapes import Trip, TripSchema
from tests.support.command import Running, new_task, run


@pytest.fixture
def office(serve, make_app):
    return serve(make_app(post_office(), A2A_DATABASE_URL="memory://"))


@pytest.fixture
def mirror(serve, make_app):
    """An agent whose one skill takes a schema, and answers with the data that it was sent."""

    def start(takes):
        agent = Agent("Mirror", "Mirrors.")
        agent.skill(id="show", input=takes)(lambda turn, request: turn.data)
        return serve(make_app(agent, A2A_DATABASE_URL="memory://"))

    return start


def test_the_card_shows_what_each_skill_takes_and_gives(office):
    shown = run("card", office).stdout
    assert (
        "  takes     a (integer)\n"
        "            b (integer, by default 1)\n"
        "  gives     total (integer)\n"
    ) in shown
    assert "  takes     to (object)\n            to.zip (text)\n            day (date)\n" in shown


def test_send_names_a_skill_and_a_refusal_names_the_field(office):
    task = json.loads(run("send", office, "--skill", "subtract", "-d", '{"a": 5}', "--json").stdout)
    assert task["history"][0]["metadata"] == {"skillId": "subtract"}
    assert task["history"][0]["parts"][0]["mediaType"] == media_type("subtract")
    assert task["artifacts"][0]["parts"][0]["data"] == {"total": 4}

    refused = run("send", office, "--skill", "add", "-d", '{"b": 5}')
    assert refused.exit_code == 4
    assert "a: Missing data for required field" in refused.stderr
    assert "Name one with --skill" in run("send", office, "Hello").stderr


def test_a_registry_names_the_skill_that_it_chose_an_agent_by(office):
    with Registry([office]) as registry:
        assert registry.send({"a": 5}, skill="add").result.data == {"total": 6}
        (answer,) = registry.ask_all({"a": 5}, skill="subtract", timeout=60)
        assert answer.result.data == {"total": 4}


def test_send_shows_a_forms_fields_and_answers_it_with_data(office):
    task = new_task(office, "Hello", "--skill", "register")["id"]
    asked = run("send", office, "--task", task, "-d", json.dumps(PARCEL))

    assert asked.stdout == "Which numbers?\n  a (integer)\n  b (integer, by default 1)\n"
    assert (asked.exit_code, asked.stderr.split()[-2:]) == (3, ["--data", "JSON\x1b[0m"])
    assert (
        json.loads(run("chat", office, "--task", task, stdin="4\n\n").stdout.split("\n")[1])["a"]
        == 4
    )
    with Client(office) as client:
        tags = [dict(*m.parts[0].metadata.values()) for m in client.get_task(task).history[2::2]]
    assert [sorted(tag) for tag in tags] == [["id", "type"]] * 2


@pytest.mark.parametrize("trip", [TripSchema, Trip])
def test_chat_takes_a_line_for_each_field(mirror, trip):
    lines = ["2030-01-31", "", "Business", "y", "0.10", "y", "Ann"]
    lines += ['{"name": "Bob"}', "n", '{"bags": 1}', "veg", "fish", ""]
    chat = run("chat", mirror(trip), stdin="\r\n".join(["/skill show", *lines, ""]))

    assert json.loads(chat.stdout) == {
        "day": "2030-01-31",
        "nights": 2,
        "cabin": "business",
        "is/insured": True,
        "budget": "0.10",
        "people": [{"name": "Ann", "guardian": {"name": "Bob"}}],
        "extras": {"bags": 1},
        "meals": ["veg", "fish"],
    }


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("1,5\n", "n must be a number, such as 1250.5"),
        ("nan\n", "n must be a number"),
        ("\n", "n is required"),
        ("", "ends before the form is full"),
    ],
)
def test_a_script_stops_at_a_line_that_does_not_fit_its_field(mirror, lines, complaint):
    chat = run(
        "chat", mirror(schema(n=fields.Float(required=True))), "--skill", "show", stdin=lines
    )
    assert chat.exit_code == 2
    assert complaint in chat.stderr


def test_a_person_is_asked_again_and_keeps_what_was_right(office):
    def enter(*exchanges):
        for prompt, typed in exchanges:
            chat.expect(prompt)
            chat.type(typed)

    with Running("chat", office, "--skill", "ship", on_terminal=True) as chat:
        enter(
            ("to.zip (text): ", "1\n"), ("day (date): ", "\n"), ("day is required", "2030-05-01\n")
        )
        enter(("optional): ", "\n"), ("Length must be 4", ""), ("to.zip (text) [1]: ", "0150\n"))
        enter(("day (date) [2030-05-01]: ", "\n"), ("optional): ", "\n"), ("Shipped in May", ""))
        enter(("> ", "/skill register\n"), ("> ", "Hello\n"), ("to.zip (text): ", "0150\n"))
        enter(("day (date): ", "soon\n"), ("optional): ", "\n"), ("Not a valid date", ""))
        enter(("[0150]: ", "\n"), ("[soon]: ", "2030-05-01\n"), ("optional): ", "\n"))
        enter(
            ("a (integer): ", "x\n"), ("must be a whole number", ""), ("a (integer): ", "/quit\n")
        )
        assert chat.finish()[0] == 0
    with Client(office) as client:
        answer = client.get_task(chat.seen.split("--task ")[1][:36]).history[2].parts[0]
    assert dict(*answer.metadata.values())["answered_by"] == "person"


@pytest.mark.parametrize(
    "odd",
    [
        True,
        [1],
        {"$ref": "#"},
        {"anyOf": [{"$ref": "#"}] * 50},
        {"type": [{}], "properties": 1, "enum": 2, "description": 3},
        {"type": "array", "items": {"$ref": "#"}},
        {"properties": {"\x1b[2J\nx": {"$ref": "https://schemas.test/x", "description": "\x07"}}},
        {
            "$ref": "#/$defs/0",
            "$defs": {
                str(n): {"properties": {str(k): {"$ref": f"#/$defs/{n + 1}"} for k in range(30)}}
                for n in range(30)
            },
        },
    ],
)
def test_any_schema_is_described_briefly_and_as_plain_text(odd):
    lines = field_lines(odd)
    assert 1 <= len(lines) <= 201
    assert all(line.isprintable() for line in lines)
