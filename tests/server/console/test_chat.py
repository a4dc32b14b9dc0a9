"""The card, the chat and the events, and that what an agent says can do no harm."""

import base64
import json

import pytest
from flask import Flask
from playwright.sync_api import expect
from werkzeug.debug import DebuggedApplication
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from a2a_flask import ApiKey, Basic, Bearer, Client
from a2a_flask.protocol import AgentExtension, AgentProvider
from a2a_flask.protocol.forms import INPUT_EXTENSION
from tests.server.console.actions import (
    downloaded,
    expect_bubbles,
    expect_state,
    received,
    say,
    selected_task,
    use_token,
)
from tests.server.console.clerk import MARKUP
from tests.support.mimic import GATES, mimic

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


def test_the_card_is_shown_and_its_example_is_sent_with_enter(page, console_of):
    console_of(mimic(skills=[{"id": "echo", "name": "Echo", "examples": ["direct Hello"]}]))

    expect(page.locator("h1")).to_have_text("Mimic")
    expect(page.locator(".skill h3")).to_have_text("Echo")
    expect(page.locator("#credential")).to_be_hidden()
    page.click(".example")
    page.press("#text", "Enter")

    expect_bubbles(page, ["direct Hello", "Hello"])
    expect(page.locator("#events code")).to_have_text(["message"])


def test_an_answer_and_its_progress_appear_as_they_come(console):
    say(console, "hold console", until="working")

    expect_bubbles(console, ["hold console", "before"])
    expect(console.locator(".note")).to_have_text("Thinking")
    expect(console.locator("#send")).to_be_disabled()
    GATES["console"].set()

    expect_state(console, "completed")
    expect_bubbles(console, ["hold console", "before after"])


def test_a_question_is_answered_in_its_task_and_the_next_message_keeps_the_context(console):
    say(console, "ask", until="input required")
    expect(console.locator("#send")).to_have_text("Answer")
    say(console, "Friday")
    said = ["ask", "Which day?", "Friday", "answered Friday"]

    expect_bubbles(console, said)
    assert received(console)["earlier"] == said
    expect(console.locator(".task .subject")).to_have_text(["inspect", "ask"])
    console.click("#new")
    assert received(console)["earlier"] == []


def test_a_running_or_paused_task_is_canceled(console):
    for text, state in (("hold never", "working"), ("ask", "input required")):
        say(console, text, until=state)
        console.click("#cancel")
        expect_state(console, "canceled")
    expect(console.locator(".task .state")).to_have_text(["canceled"] * 2)


def test_files_and_data_reach_the_agent_exactly(console):
    files = [
        {"name": name, "mimeType": "application/pdf", "buffer": content}
        for name, content in (("å.pdf", b"\xff\x00"), ("empty.pdf", b""), ("unwanted.pdf", b"x"))
    ]
    console.set_input_files("#files", files)
    console.get_by_label("Remove unwanted.pdf").click()
    console.click("#add-data")
    console.fill("#data", f'{{"n": {2**70 + 1}}}')

    assert received(console)["parts"] == [
        {"raw": "/wA=", "filename": "å.pdf", "mediaType": "application/pdf"},
        {"raw": "", "filename": "empty.pdf", "mediaType": "application/pdf"},
        {"data": {"n": 2**70 + 1}, "mediaType": "application/json"},
    ]


def test_an_agents_files_are_shown_and_downloaded(console):
    picture = {"raw": PIXEL, "filename": "dot.gif", "mediaType": "image/gif"}
    table = {"text": "a,ø\r\n", "filename": "table.csv"}
    say(console, f"parts {json.dumps([picture, table, {'data': None}])}")
    say(console, "download")

    expect(console.locator("figure img")).to_have_js_property("naturalWidth", 1)
    expect(console.locator(".theirs > .json")).to_have_text("null")
    assert downloaded(console, "dot.gif") == ("dot.gif", base64.b64decode(PIXEL))
    assert downloaded(console, "table.csv") == ("table.csv", "a,ø\r\n".encode())
    assert downloaded(console, "file")[1] == b"abc"


def test_a_refusal_or_bad_data_is_reported_and_the_draft_is_kept(console):
    say(console, "refuse Too vague", until=None)
    expect(console.locator("#problem")).to_have_text("Too vague")
    console.click("#add-data")
    console.fill("#data", "{oops")
    console.click("#send")

    expect(console.locator("#problem")).to_contain_text("The data is not JSON")
    expect(console.locator("#text")).to_have_value("refuse Too vague")
    expect_bubbles(console, [])


def test_a_compacted_log_is_replayed_as_its_snapshot(page, serve, make_app):
    app = make_app(mimic(), A2A_CONSOLE=True, A2A_RESUME_SECONDS=0)
    page.goto(f"{serve(app)}/console")
    say(page, "sign")
    app.extensions["a2a_flask"].runtime.tidy()

    page.reload()

    expect(page.locator("#events code")).to_have_text(["task"])
    expect_bubbles(page, ["sign", "The work", "All done"])


def test_an_answer_given_elsewhere_appears(console, url):
    say(console, "ask", until="input required")
    with Client(url) as elsewhere:
        elsewhere.send("Friday", task=selected_task(console))

    expect_bubbles(console, ["ask", "Which day?", "Friday", "answered Friday"])
    expect(console.locator("#send")).to_have_text("Send")


def test_a_long_answer_is_whole_though_only_its_latest_events_are_in_the_page(console):
    say(console, "count 1000")

    assert console.locator(".artifact").text_content().split() == [str(n) for n in range(1000)]
    expect(console.locator("#events li")).to_have_count(200)
    console.click("#earlier")
    expect(console.locator("#events li")).to_have_count(1005)


@pytest.mark.parametrize(
    "scheme",
    [Bearer(), Basic(), ApiKey(), ApiKey("k", location="query"), ApiKey("k", location="cookie")],
    ids=["bearer", "basic", "header", "query", "cookie"],
)
def test_the_credential_goes_where_the_card_says_and_is_gone_after_a_reload(
    page, console_of, scheme
):
    agent = mimic()
    agent.authenticate(scheme)(lambda key: getattr(key, "password", None) or key)
    agent.extended_card(lambda card, caller: setattr(card, "name", f"For {caller}") or card)
    console_of(agent)
    caller = "pässword" if scheme == Basic() else "a+b=c&d"

    use_token(page, f"user:{caller}" if scheme == Basic() else caller)

    expect(page.locator("h1")).to_have_text(f"For {caller}")
    assert received(page)["caller"] == caller
    page.reload()
    say(page, "hello", until=None)
    expect(page.locator("#problem")).to_contain_text("A valid credential is required")
    expect(page.locator(".task")).to_have_count(0)


def test_required_extensions_are_always_sent_and_others_when_ticked(page, console_of):
    offered = [AgentExtension(uri="urn:must", required=True), AgentExtension(uri="urn:may")]
    console_of(mimic(extensions=offered))

    assert received(page)["extensions"] == ["urn:must", INPUT_EXTENSION]
    page.get_by_label("urn:may").check()
    assert received(page)["extensions"] == ["urn:must", "urn:may", INPUT_EXTENSION]


def test_whatever_an_agent_says_stays_text(page, console_of):
    script = "javascript:alert(1)"
    skills = [{"id": MARKUP, "examples": [MARKUP]}]
    links = {"documentation_url": script, "provider": AgentProvider(organization="x", url=script)}
    console_of(mimic(MARKUP, MARKUP, skills=skills, **links))
    given = [
        *({"url": url} for url in (script, f" {script}", "data:text/html,x", "https://a.test/")),
        {"raw": "PHN2Zy8+", "filename": "a.svg", "mediaType": "image/svg+xml"},
    ]

    say(page, f"everywhere {MARKUP}", until="failed")
    say(page, f"parts {json.dumps(given)}")
    say(page, f"refuse {MARKUP}", until=None)

    for place in ("#problem", "h1", ".lead", ".artifact h3", ".artifact .text"):
        expect(page.locator(place)).to_have_text(MARKUP)
    assert page.locator("b, img:not(.top img)").count() == 0
    linked = page.eval_on_selector_all("a:not([download])", "links => links.map(a => a.href)")
    assert linked == ["https://a.test/"]
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = '' } catch (error) { return error.message } }"
    )


@pytest.mark.parametrize("path", ["console", "console/"])
def test_it_works_under_a_script_root_a_prefix_and_a_tenant_and_asks_nowhere_else(
    page, serve, make_app, requests_made, path
):
    app = make_app(mimic(), "/a2a", A2A_CONSOLE=True, A2A_PUBLIC_URL="http://127.0.0.1:1/other")
    base = serve(DispatcherMiddleware(Flask("outer"), {"/root": app})) + "/root/a2a/"

    page.goto(f"{base}{path}?tenant=acme")

    assert received(page)["tenant"] == "acme"
    asked = [(request.method, request.url) for request in requests_made]
    assert {pair for pair in asked if not pair[1].startswith(f"{base}console")} == {
        ("GET", f"{base}.well-known/agent-card.json?tenant=acme"),
        ("POST", base),
    }


def test_with_a_slash_it_is_reached_past_werkzeugs_debugger(page, serve, make_app):
    app = make_app(mimic(), DEBUG=True)
    page.goto(serve(DebuggedApplication(app, evalex=True)) + "/console/")
    say(page, "hello")
    expect_bubbles(page, ["hello", "hello"])
