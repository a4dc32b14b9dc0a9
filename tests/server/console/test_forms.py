"""Forms for skills and questions, and tasks that wait."""

import json
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from a2a_flask import Agent, Client, delegate
from a2a_flask.protocol.forms import HINTS_EXTENSION as HINTS
from a2a_flask.protocol.forms import INPUT_EXTENSION as INPUT
from a2a_flask.protocol.forms import SCHEMAS_EXTENSION as SCHEMAS
from a2a_flask.protocol.messages import WAITING
from tests.server.console.actions import answer_as_json, expect_state, say, selected_task
from tests.server.console.clerk import CLERK, MARKUP, REMOTE


@pytest.fixture
def console(page, url):
    page.goto(f"{url}/clerk/console")
    return page


def field(page, label):
    return page.locator(".form").get_by_label(label)


def press(page, name):
    page.get_by_role("button", name=name).press("Enter")


def test_a_pydantic_models_form_sends_what_the_model_takes(console):
    press(console, "Fill in trip")
    expect(field(console, "City")).to_be_focused()
    expect(field(console, "City")).to_have_accessible_description("Where to go.")
    for label, text in {"City": "Tromsø", "Day": "2030-01-31", "Budget": " 0.10 "}.items():
        field(console, label).fill(text)
    console.keyboard.press("Enter")
    expect(field(console, "Name")).to_be_focused()
    console.keyboard.type("Ann")
    press(console, "+ Add guardian")
    field(console, "Name").last.fill("Bob")
    for _ in range(2):
        press(console, "+ Add to People")
    console.keyboard.type("Cy")
    console.get_by_label("Remove this item of People").nth(1).press("Enter")
    field(console, "Seat").select_option("2")
    field(console, "Insured").press("Space")
    field(console, "Lands").fill("2030-01-31T12:00")
    field(console, "Extras").fill('{"bags": 1}')
    press(console, "Send")

    trip = {
        "city": "Tromsø",
        "day": "2030-01-31",
        "nights": 2,
        "cabin": "economy",
        "seat": 2,
        "budget": "0.10",
        "code": None,
        "insured": True,
        "lands": "2030-01-31T11:00:00.000Z",
        "people": [{"name": "Ann", "guardian": {"name": "Bob"}}, {"name": "Cy"}],
        "extras": {"bags": 1},
    }
    assert answer_as_json(console) == {
        "parts": [{"data": trip, "mediaType": "application/vnd.clerk.trip.input.v1+json"}],
        "metadata": {"skillId": "trip"},
        "accepts": ["application/vnd.clerk.trip.output.v1+json", "application/json"],
        "extensions": [SCHEMAS, INPUT, HINTS],
    }
    expect(console.locator(".form")).to_have_count(0)


def test_an_example_fills_the_form_a_refusal_marks_its_field_and_json_shows_the_same(console):
    console.locator(".example").press("Enter")
    expect(console.locator(".form")).to_contain_text(MARKUP)
    expect(field(console, "id")).to_have_count(0)
    console.keyboard.press("Enter")
    expect(field(console, "zip")).to_have_accessible_description("is unknown")
    expect(field(console, "zip")).to_be_focused()

    field(console, "count").fill(str(2**70 + 1))
    field(console, "size").select_option("")
    press(console, "JSON")
    order = {"count": 2**70 + 1, "size": None, "address": {"zip": "none"}}
    assert json.loads(field(console, "JSON").input_value()) == order
    field(console, "JSON").fill("{oops")
    press(console, "JSON")
    expect(field(console, "JSON")).to_have_value("{oops")
    order |= {"address": {"zip": "0150"}, "tags": [], "raw": [None], "unlisted": 1}
    field(console, "JSON").fill(json.dumps(order))
    press(console, "JSON")
    expect(field(console, "zip")).to_have_value("0150")
    press(console, "Send")

    assert answer_as_json(console)["parts"][0]["data"] == order


def test_what_has_no_fields_is_json_and_a_skill_with_no_schema_is_only_named(console):
    press(console, "Fill in endless")
    expect(console.locator(".form textarea")).to_have_attribute("placeholder", "JSON")
    press(console, "Fill in remote")
    console.keyboard.type("[1]")
    press(console, "Send")
    assert answer_as_json(console)["parts"] == [{"data": [1], "mediaType": REMOTE}]

    press(console, "Use chat")
    say(console, "hello")
    assert answer_as_json(console)["metadata"] == {"skillId": "chat"}


def deadline(page):
    """When the selected task's wait ends, as the agent says, in the browser's zone and words."""
    with Client(page.url.partition("/console")[0]) as client:
        until = client.get_task(selected_task(page)).status.message.metadata[WAITING]["until"]
    local = datetime.fromisoformat(until).astimezone(ZoneInfo("Europe/Oslo"))
    return f"{local.day} {local:%b}.? {local:%Y, %H:%M:%S}"


def test_a_questions_form_comes_back_with_its_values_and_errors_until_it_fits(console):
    say(console, "order", until="input required")
    waits = re.compile(f"^Waits for an answer until {deadline(console)}$")
    expect(console.locator(".selected .wait")).to_have_text(waits)
    say(console, "what?", until="input required")
    expect(console.locator(".theirs")).to_have_count(2)
    expect(field(console, "count")).to_be_focused()
    console.keyboard.type("7")
    field(console, "zip").fill("none")
    console.keyboard.press("Enter")
    expect(field(console, "zip")).to_have_accessible_description("is unknown")

    console.reload()
    expect(field(console, "zip")).to_have_accessible_description("is unknown")
    field(console, "zip").fill("0150")
    console.keyboard.press("Enter")

    assert answer_as_json(console) == {"count": 7, "size": "S", "address": {"zip": "0150"}}


def test_a_relayed_form_says_who_asks_and_is_answered_as_a_person(page, console_of, url, stack):
    desk, behind = Agent("Desk", "Passes things on."), stack.enter_context(Client(f"{url}/clerk"))
    desk.handler(lambda turn: delegate(turn, behind))
    address = console_of(desk)
    say(page, "order", until="input required")
    expect(page.locator("#target")).to_contain_text("The agent says that Clerk is asking")
    field(page, "count").fill("7")
    field(page, "zip").fill("0150")
    page.keyboard.press("Enter")

    assert answer_as_json(page)["count"] == 7
    with Client(address) as client:
        _, question, reply = client.get_task(selected_task(page)).history
    form_id = question.parts[1].metadata[INPUT]["id"]
    tag = {"type": "structured_input", "id": form_id, "answered_by": "person"}
    assert reply.parts[0].metadata == {INPUT: tag}


def test_a_parked_task_says_what_it_waits_for_and_holds_up_no_other(console, app):
    say(console, "park", until="working")
    expect(console.locator(".selected .note")).to_have_text("Asking a manager")
    parked, approval = selected_task(console), f"^Waits for approval until {deadline(console)}$"
    expect(console.locator(".selected .wait")).to_have_text(re.compile(approval))
    say(console, "log in", until="auth required")
    say(console, "hello")
    expect(console.locator(".task .wait")).to_have_text(["Waits for login", re.compile(approval)])

    with app.app_context():
        CLERK.tasks.wake(parked, "approval", "Approved")
    expect(console.locator(".exchange").first).to_contain_text("Approved")
    expect(console.locator(".exchange .wait")).to_have_text(["Waits for login"])
    console.locator(".task", has_text="log in").press("Enter")
    press(console, "Cancel “log in”")
    expect_state(console, "canceled")
    expect(console.locator(".wait")).to_have_count(0)
