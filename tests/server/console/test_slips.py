"""A slip of the hand does no harm, and nothing happens out of sight."""

import io
import json
import re

import pytest
from flask import Flask
from playwright.sync_api import expect
from pydantic import BaseModel, Field

from a2a_flask import Agent, Bearer
from a2a_flask.testing import shutdown
from tests.server.console.actions import (
    answer_as_json,
    downloaded,
    expect_bubbles,
    expect_state,
    say,
    use_token,
)
from tests.support.mimic import GATES, obey
from tests.support.servers import serving

CALLERS = {"ann": "ann", "new": "ann"}


class Payment(BaseModel):
    amount: int = Field(5, multiple_of=5)
    tip: int = Field(0, multiple_of=5)


class Consent(BaseModel):
    accept: bool = True


def till():
    agent = Agent("Till", "Takes payments.", skills=[{"id": "chat"}])
    agent.authenticate(Bearer())(CALLERS.get)

    @agent.skill(input=Payment)
    def pay(turn, payment):
        return turn.ask("Really pay?", schema=Consent).model_dump()

    @agent.handler
    def serve(turn):
        match turn.text:
            case "story":
                return story(turn)
            case "how much":
                return turn.ask("How much?", schema=Payment).model_dump()
            case "receipt":
                return turn.file(io.BytesIO(b"paid"), name="kvittering å.txt")
        return obey(turn)

    return agent


def story(turn):
    yield "Intro. "
    answer = turn.ask("Who?")
    yield f"Got {answer.text}."


@pytest.fixture(scope="module")
def till_url():
    app = Flask("till")
    app.config.update(
        A2A_DATABASE_URL="memory://",
        A2A_CONSOLE=True,
        A2A_DRAIN_SECONDS=0,
        A2A_FILE_LINK_SECONDS=0,
        A2A_MAX_BODY_BYTES=40_000,
    )
    app.register_blueprint(till().blueprint)
    with serving(app) as address:
        yield address
    shutdown(app)


@pytest.fixture
def console(page, till_url):
    page.goto(f"{till_url}/console")
    use_token(page, "ann")
    return page


def calls(requests_made, method):
    bodies = [request.post_data_json for request in requests_made if request.method == "POST"]
    return [body["params"] for body in bodies if body["method"] == method]


def click_again(page):
    """The second half of a double click, which comes after the page has changed."""
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def attach(page, size):
    file = {"name": "scan.pdf", "mimeType": "application/pdf", "buffer": bytes(size)}
    page.set_input_files("#files", file)


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_a_send_that_is_doubled_does_not_answer_the_question_that_follows(console, by):
    console.get_by_label("Fill in pay").click()
    console.click("#send") if by == "mouse" else console.press("#send", "Enter")
    expect(console.get_by_label("Accept")).to_be_checked()
    click_again(console) if by == "mouse" else console.keyboard.press("Enter")

    console.get_by_label("Accept").uncheck()
    console.click("#send")
    assert answer_as_json(console) == {"accept": False}


def test_words_go_without_an_untouched_form_which_the_button_alone_sends(console, requests_made):
    console.get_by_label("Fill in pay").click()
    console.click("#send")
    expect_state(console, "input required")
    say(console, "No, wait", until="input required")
    assert calls(requests_made, "SendStreamingMessage")[-1]["message"]["parts"] == [
        {"text": "No, wait"}
    ]

    expect(console.locator(".theirs")).to_have_count(2)
    console.click("#send")
    assert answer_as_json(console) == {"accept": True}


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_a_cancel_that_is_doubled_ends_only_the_task_that_it_named(console, by):
    say(console, "ask", until="input required")
    console.get_by_label("Start a new task instead").click()
    say(console, "hold never", until="working")
    console.locator(".id").first.click()
    console.locator(".id").last.click()
    named = console.locator("#cancel").text_content()
    console.click("#cancel") if by == "mouse" else console.press("#cancel", "Enter")
    expect_state(console, "canceled")
    click_again(console) if by == "mouse" else console.keyboard.press("Enter")

    say(console, "Friday")
    expect(console.locator(".exchange .state")).to_have_text(["completed", "canceled"])
    assert named == "Cancel “hold never”"


@pytest.mark.parametrize("form", ["skill", "question"])
def test_an_error_shows_once_at_its_field_until_that_is_changed(console, form):
    if form == "skill":
        console.get_by_label("Fill in pay").click()
    else:
        say(console, "how much", until="input required")
    amount, tip = (console.locator(".form").get_by_label(name) for name in ("Amount", "Tip"))
    amount.fill("7")
    tip.fill("7")
    console.click("#send")
    expect(tip).to_have_accessible_description(re.compile("multiple of 5"))
    assert console.locator(".chat").inner_text().count("multiple of 5") == 2

    amount.fill("10")
    expect(amount).to_have_accessible_description("")
    expect(console.locator(".form [aria-invalid]")).to_have_count(1)


def test_an_answer_that_goes_on_after_a_question_is_shown_after_it(console):
    said = ["story", "Intro.", "Who?", "Bo", "Got Bo."]
    say(console, "story", until="input required")
    say(console, "Bo")
    expect_bubbles(console, said)

    say(console, "hello")
    console.reload()
    use_token(console, "ann")
    expect_bubbles(console, [*said, "hello", "hello"])


def test_with_its_events_gone_that_answer_is_shown_whole_after_the_question(page, serve, make_app):
    app = make_app(till(), A2A_CONSOLE=True, A2A_RESUME_SECONDS=0)
    page.goto(f"{serve(app)}/console")
    use_token(page, "ann")
    say(page, "story", until="input required")
    say(page, "Bo")
    app.extensions["a2a_flask"].runtime.tidy()

    page.reload()
    use_token(page, "ann")
    expect(page.locator("#events code")).to_have_text(["task"])
    expect_bubbles(page, ["story", "Who?", "Bo", "Intro. Got Bo."])


def test_a_file_is_fetched_with_the_credential_which_no_other_link_gets(console, requests_made):
    say(console, "receipt")
    assert downloaded(console, "kvittering å.txt") == ("kvittering å.txt", b"paid")

    other = console.url.partition("/console")[0] + "/other/tasks/-/files/key"
    say(console, f"parts {json.dumps([{'url': other, 'filename': 'other'}])}")
    with console.expect_popup() as opened:
        console.get_by_role("link", name="other").click()
    opened.value.close()
    assert sum("/files/" in request.url for request in requests_made) == 1


def test_a_typed_answer_outlasts_its_callers_token(console, monkeypatch):
    say(console, "ask", until="input required")
    monkeypatch.delitem(CALLERS, "ann")
    say(console, "Friday", until=None)
    expect(console.locator("#problem")).to_contain_text("expired")

    use_token(console, "mistyped")
    expect(console.locator("#refusal")).to_contain_text("refused")
    console.fill("#secret", "new")
    console.click("#send")
    expect_bubbles(console, ["ask", "Which day?", "Friday", "answered Friday"])


def test_an_answer_streams_on_while_an_earlier_task_is_looked_at(console, requests_made):
    say(console, "hello")
    say(console, "hold looked-away", until="working")
    # The list may have fetched its subject before the stream had named the task.
    requests_made.clear()
    console.locator(".id").first.click()
    expect_state(console, "completed")
    assert console.locator("#cancel").is_visible()

    GATES["looked-away"].set()
    expect_bubbles(console, ["hello", "hello", "hold looked-away", "before after"])
    expect(console.locator("#events")).not_to_contain_text("after")
    running = console.locator(".id").last.get_attribute("title").split()[-1]
    assert {"id": running} not in calls(requests_made, "GetTask")


def test_a_send_that_hangs_says_so_and_can_be_given_up(console, till_url):
    def hang(route):
        if route.request.post_data_json["method"] != "SendStreamingMessage":
            route.continue_()

    console.route(f"{till_url}/", hang)
    say(console, "hello", until=None)
    expect(console.locator("#notice")).to_contain_text("has not answered yet")
    console.get_by_role("button", name="Stop waiting").click()

    expect(console.locator("#problem")).to_contain_text("it will not run twice")
    expect(console.locator("#text")).to_have_value("hello")
    expect(console.locator("#notice")).to_be_hidden()


def test_enter_says_that_a_task_runs_for_as_long_as_it_does(console):
    say(console, "hold entered", until="working")
    console.fill("#text", "next")
    console.keyboard.press("Enter")
    expect(console.locator("#notice")).to_contain_text("still running")

    GATES["entered"].set()
    expect(console.locator("#notice")).to_be_hidden()
    expect(console.locator("#text")).to_have_value("next")


def test_the_last_event_opens_in_sight(console):
    say(console, "count 40")
    expect(console.locator("#events li")).to_have_count(45)
    console.locator("#events summary").last.click()
    expect(console.locator("#events .json")).to_be_in_viewport(ratio=0.9)


def test_a_file_that_outgrows_the_limit_on_its_way_is_told_how_large_it_may_be(console):
    attach(console, 36_000)
    console.click("#send")
    expect(console.locator("#problem")).to_contain_text(
        re.compile(r"48\.\d kB as it is sent.* at most 40\.0 kB.* 30\.0 kB of files")
    )


def test_a_new_chat_is_empty(console):
    console.get_by_label("Fill in pay").click()
    console.fill("#text", "half")
    attach(console, 1)
    console.click("#new")

    expect(console.locator(".form, #attachments li")).to_have_count(0)
    expect(console.locator("#text")).to_have_value("")
