"""Which function a message goes to, and what the card says of them."""

import json
import re

import pytest
from marshmallow import Schema, fields, pre_load

from a2a_flask import Agent, ForbiddenError, InputRequired, InvalidParamsError, Message, Part
from a2a_flask.protocol import ContentTypeNotSupportedError, dump
from a2a_flask.protocol.forms import HINTS_EXTENSION, INPUT_EXTENSION, SCHEMAS_EXTENSION
from a2a_flask.runtime import roster
from a2a_flask.testing import connect, shutdown
from tests.skills.agents import MARSHMALLOW, PARCEL, media_type, post_office

SUM = {"a": 5, "b": 2}


def typed(skill, data=SUM):
    return Part(data=data, media_type=media_type(skill))


def with_handler(**options):
    agent = post_office(**options)
    agent.handler(lambda turn: f"general {turn.skill}")
    return agent


def refusal(client, *arguments, **options):
    with pytest.raises(InvalidParamsError) as caught:
        client.send(*arguments, **options)
    assert list(client.list_tasks()) == []
    return caught.value


def test_the_card_has_each_skill_and_its_schemas(client_of, schemas):
    card = dump(client_of(post_office(schemas)).card)
    extensions = {each["uri"]: each for each in card["capabilities"]["extensions"]}
    params = extensions[SCHEMAS_EXTENSION]["params"]

    assert [skill["id"] for skill in card["skills"]] == ["add", "subtract", "ship", "register"]
    assert card["skills"][0] == {
        "id": "add",
        "name": "add",
        "description": "Add two numbers.",
        "tags": ["add"],
        "examples": ['{"a": 1}', "One and one"],
        "inputModes": [media_type("add"), "application/json"],
        "outputModes": [media_type("add", "output"), "application/json"],
    }
    assert list(params) == ["schemas"]
    assert extensions[HINTS_EXTENSION]["params"]["skills"][1:] == [
        {
            "skillId": "subtract",
            "canonicalInputMode": media_type("subtract"),
            "canonicalOutputMode": media_type("subtract", "output"),
        },
        {"skillId": "ship", "canonicalInputMode": media_type("ship")},
    ]
    required = {each["mediaType"]: each["schema"]["required"] for each in params["schemas"]}
    assert len(required) == len(params["schemas"]) == 5
    assert (required[media_type("add")], required[media_type("add", "output")]) == (
        ["a"],
        ["total"],
    )
    assert extensions[INPUT_EXTENSION]["params"] == {"jsonschema_draft": "2020-12"}
    assert not any(each.get("required") for each in extensions.values())


def test_any_names_give_valid_media_types_that_differ(client_of):
    agent, ids = (
        Agent("Bjørn's 店", "Sells.", version="beta"),
        ["buy", "Buy", "買う", "売る", "b" * 200],
    )
    for skill_id in ids:
        agent.skill(id=skill_id, input=MARSHMALLOW.sum)(lambda turn, request: turn.skill)
    client = client_of(agent)

    modes = [skill.input_modes[0] for skill in client.card.skills]
    assert all(re.fullmatch(r"application/[a-z0-9][a-z0-9_.+-]{,126}", mode) for mode in modes)
    assert [client.send(Part(data=SUM, media_type=mode)).text for mode in modes] == ids


def test_a_name_wins_over_a_media_type_and_that_over_the_fit(client_of, schemas):
    client = client_of(with_handler(schemas=schemas))
    loud = Part(data=SUM, media_type=f"{media_type('add').upper()}; charset=utf-8")

    assert client.send([Part(data={"note": 1}), loud]).data == {"total": 7}
    assert client.send(typed("add"), skill="subtract").data == {"total": 3}
    assert client.send(SUM, metadata={"skillId": "subtract"}).data == {"total": 3}
    assert client.send([Part(text="Please"), Part(data=PARCEL)]).text == "Shipped in January"


@pytest.mark.parametrize(
    "content", ["Hello", "{oops", SUM, {"c": 1}, [typed("add"), typed("subtract")]]
)
def test_other_messages_go_to_the_handler_or_are_refused_with_the_list(client_of, content):
    assert client_of(with_handler()).send(content).text == "general None"
    assert refusal(client_of(post_office()), content).violations == {
        "message.metadata.skillId": "must be one of: add, subtract, ship, register"
    }


def test_a_refusal_says_whether_the_data_was_tried(client_of):
    client = client_of(post_office())
    assert "its data fits none" in refusal(client, {"c": 1}).message
    assert "its data" not in refusal(client, "Hello").message


def test_a_typed_part_that_does_not_fit_is_refused_though_there_is_a_handler(client_of, schemas):
    error = refusal(
        client_of(with_handler(schemas=schemas)), [Part(text="Hi"), typed("ship", {"to": {}})]
    )
    assert set(error.violations) == {"message.parts[1].data/to/zip", "message.parts[1].data/day"}


def test_the_only_skill_gets_every_message(client_of, schemas):
    agent = Agent("Adder", "Adds.")
    agent.skill(id="add", input=schemas.sum)(lambda turn, request: dict(request))
    client = client_of(agent)

    assert list(refusal(client, '{"a": "x"}').violations) == ["message.parts[0].text/a"]
    as_file = Part(raw=json.dumps(SUM).encode("utf-8-sig"), media_type="application/json")
    unlabelled = [Part(text="Here"), Part(raw=json.dumps(SUM).encode("utf-16"))]
    for content in (SUM, f"\ufeff {json.dumps(SUM)}\r\n", as_file, unlabelled):
        assert client.send(content).data == SUM


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('\n{"days": 90 "dry_run": true}', "line 2 column 13"),
        ('{"days": 90, "dry_run": true,}', "line 1 column"),
        ('```json\n{"days": 90}\n```', "begins '```json"),
        ("what can you do?", "begins 'what can you do?'"),
        (" ", "empty"),
    ],
)
@pytest.mark.parametrize("required", [False, True])
def test_what_is_not_json_is_refused_as_that(client_of, text, cause, required):
    agent = Agent("Janitor", "Purges.")
    takes = Schema.from_dict({"days": fields.Integer(required=required)})
    agent.skill(id="purge", input=takes)(lambda turn, request: "Purged")
    client = client_of(agent)

    files = [
        Part(raw=text.encode(), media_type=kind) for kind in ("application/json", "text/plain")
    ]
    for part in (Part(text=text), *files):
        [(place, why)] = refusal(client, part).violations.items()
        assert place == f"message.parts[0].{'raw' if part.raw else 'text'}"
        assert why.startswith("Not JSON")
        assert cause in why


def test_no_other_part_stands_in_for_input_that_cannot_be_read(client_of):
    client = client_of(post_office())
    broken = Part(raw=b'{"a": 1,', media_type=media_type("add"))
    link = Part(url="https://files.test/sum.json", media_type=media_type("add"))
    assert list(refusal(client, [Part(data=SUM), broken]).violations) == ["message.parts[1].raw"]
    assert "not fetched" in refusal(client, link).message
    assert "message.parts[0].text: Not JSON" in refusal(client, '{"a": 1,').message


@pytest.mark.parametrize("named", ["ad", ["add"], {"id": 1}, 7])
def test_an_unknown_skill_is_refused_but_a_listed_one_is_the_handlers(client_of, named):
    client = client_of(with_handler(skills=[{"id": "chat"}]))
    error = refusal(client, Message(parts=[Part(data=SUM)], metadata={"skillId": named}))
    assert error.message.endswith("add, subtract, ship, register, chat")
    assert client.send(PARCEL, skill="chat").text == "general None"


def test_an_agent_with_no_skill_functions_ignores_the_name(client_of):
    assert client_of(None).send("hello", skill="anything").text == "hello"


def test_one_skills_hook_cannot_break_the_routing_of_anothers_data(client_of):
    class Shout(Schema):
        word = fields.String()

        @pre_load
        def upper(self, data, **_):
            return {"word": data["word"].upper()}

    agent = post_office()
    agent.skill(id="shout", input=Shout)(lambda turn, request: request["word"])
    client = client_of(agent)
    assert [client.send(d).text for d in (PARCEL, {"word": "a"})] == ["Shipped in January", "A"]


def test_enforced_input_modes_let_skills_and_forms_through(client_of):
    client = client_of(post_office(input_modes=["text/plain"]))
    assert client.send(SUM, skill="add").data == {"total": 7}
    with pytest.raises(ContentTypeNotSupportedError):
        client.send(Part(data=SUM, media_type="application/vnd.other+json"))

    agent = Agent("Asker", "Asks.", input_modes=["text/plain"])
    agent.handler(lambda turn: [turn.ask("Why?").text, turn.ask("Sum?", schema=MARSHMALLOW.sum)])
    client = client_of(agent)
    task = client.send("Hello")
    with pytest.raises(ContentTypeNotSupportedError):
        client.send(SUM, task=task)
    assert client.send(SUM, task=client.send("So", task=task).id).data == ["So", SUM]


def test_hooks_see_the_skill_and_come_before_its_checks(client_of):
    agent, seen = post_office(), []

    @agent.before_message
    def guard(incoming):
        seen.append(incoming.skill)
        if incoming.skill == "ship":
            raise ForbiddenError

    agent.before_task(lambda incoming: "Hi" if incoming.text == "Hello" else None)
    client = client_of(agent)

    assert client.send("Hello").text == "Hi"
    for content in (PARCEL, typed("ship", {})):
        with pytest.raises(ForbiddenError):
            client.send(content)
    client.send(PARCEL, task=client.send("Go", skill="register"), skill="add")
    assert seen == [None, "ship", "ship", "register", "register"]


def test_a_task_keeps_its_skill_and_its_input_in_every_turn(client_of, schemas):
    agent, seen = with_handler(schemas=schemas), []

    @agent.skill(input=schemas.parcel)
    def confirm(turn, request):
        seen.append(request)
        return InputRequired("Sure?") if len(seen) < 3 else f"{turn.skill} {turn.data}"

    client = client_of(agent)
    task = client.send("Yes", task=client.send(PARCEL, skill="confirm"))
    assert client.send(SUM, task=task, skill="add").text == f"confirm {SUM}"
    assert seen == [seen[0]] * 3


def test_a_deploy_that_drops_or_narrows_a_skill_fails_its_tasks_with_the_reason(
    make_app, monkeypatch
):
    def version(**inputs):
        agent = Agent("Shop", "Sells.")
        for skill_id, schema in inputs.items():
            agent.skill(id=skill_id, input=schema)(lambda turn, request: InputRequired("Sure?"))
        return make_app(agent, A2A_LEASE_SECONDS=1)

    monkeypatch.setattr(roster, "_LEASES_UNTIL_DROPPED", 1)
    with connect(old := version(old=MARSHMALLOW.sum, kept=MARSHMALLOW.sum)) as client:
        dropped, narrowed = (client.send(SUM, skill=name) for name in ("old", "kept"))
    shutdown(old)
    with connect(version(kept=MARSHMALLOW.total)) as client:
        assert "has dropped the skill 'old'" in client.send("Yes", task=dropped).text
        assert "total: Missing data" in client.send("Yes", task=narrowed).text


def test_the_apps_own_submit_routes_and_checks_too(make_app):
    agent = post_office()
    app = make_app(agent)
    with connect(app) as client, app.app_context():
        with pytest.raises(InvalidParamsError, match="a: Not a valid integer"):
            agent.tasks.submit({"a": "x"}, skill="add")
        with pytest.raises(InvalidParamsError, match="must be one of"):
            agent.tasks.submit(SUM)
        assert agent.tasks.list() == []
        assert client.wait(agent.tasks.submit(SUM, skill="subtract")).data == {"total": 3}
        assert client.wait(agent.tasks.submit(PARCEL)).text == "Shipped in January"


@pytest.mark.parametrize(
    ("options", "function", "complaint"),
    [
        ({"id": "add"}, lambda turn: 1, "already has a skill 'add'"),
        ({"id": "chat"}, lambda turn: 1, "already has a skill 'chat'"),
        ({}, lambda turn: 1, "Give one with id="),
        ({"id": "x"}, lambda turn, request: 1, r"must take \(turn\)"),
        ({"id": "x", "input": MARSHMALLOW.sum}, lambda turn: 1, r"must take \(turn, request\)"),
        ({"id": "x", "output": dict}, lambda turn: 1, "marshmallow schema or a pydantic"),
        ({"id": "x", "retries": -1}, lambda turn: 1, "retries must be"),
    ],
)
def test_a_wrong_declaration_is_explained_and_leaves_no_trace(
    client_of, options, function, complaint
):
    agent = post_office(skills=[{"id": "chat"}])
    with pytest.raises((TypeError, ValueError), match=complaint):
        agent.skill(**options)(function)
    assert client_of(agent).card == client_of(post_office(skills=[{"id": "chat"}])).card
