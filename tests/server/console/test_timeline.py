"""Seeing and steering a workflow, and answers as Markdown."""

import shlex
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from a2a_flask import Agent, Bearer
from a2a_flask.frameworks.approval import ToolCall
from a2a_flask.frameworks.run import adapt
from tests.server.console.actions import expect_state, say, selected_task, use_token
from tests.support.waiting import eventually

ANSWER = (
    "## Booked\n\n**Oslo**, by `train`\n\n3. one\n4. two\n\n| a | b |\n|--|--:|\n| 1 | 2 |\n\n"
    "```\n<i>\n```\n<b>raw</b> ![map](https://a.test/map.png) [x](javascript:alert(1)) "
    "[y](ftp://a.test/) [site](https://b.test/)"
)


@dataclass
class Quote:
    price: Decimal
    days: list[date]


def quote() -> Quote:
    return Quote(Decimal("9.50"), [date(2030, 1, 2)])


@pytest.fixture
def agent():
    agent, charges = Agent("Trips", "Books trips."), []
    agent.authenticate(Bearer())(lambda token: token if token in ("ann", "bob") else None)

    def charge():
        charges.append(1)
        if len(charges) < 3:
            raise ConnectionError("the bank is down")

    @agent.handler
    def book(turn):
        if turn.text == "markdown":
            yield from (ANSWER[at : at + 7] for at in range(0, len(ANSWER), 7))
            return
        turn.step("quote", quote)
        if turn.text == "family":
            turn.join([turn.spawn("vote")])
        elif turn.text == "pay":
            turn.step("charge", charge, retries=1)
        else:
            yield str([turn.wait_for("Ann's vote") for _ in range(2)])

    return agent


@pytest.fixture
def debugged(page, console_of, agent):
    console_of(agent, DEBUG=True)
    use_token(page, "ann")
    return page


def test_a_failure_is_shown_with_its_steps_and_retried_once(debugged):
    say(page := debugged, "pay", until="failed")
    timeline = page.locator("#timeline")
    expect(timeline).to_contain_text("ConnectionError in step charge: the bank is down")
    expect(timeline.locator("summary").last).to_contain_text("2 tries")
    timeline.get_by_text("quote").click()
    expect(timeline.locator(".json:visible")).to_have_text(
        '{ "price": "9.50", "days": [ "2030-01-02" ] }'
    )

    timeline.get_by_role("button", name="Retry").dblclick()

    expect_state(page, "completed")
    expect(page.locator(".exchange .state")).to_have_text(["failed", "completed"])
    expect(timeline).to_contain_text("Retry of")


def test_a_child_is_opened_and_each_of_its_waits_woken_once(debugged):
    say(page := debugged, "family", until="working")
    timeline = page.locator("#timeline")
    timeline.get_by_role("button", name="Child").click()
    value, wake = timeline.get_by_label("Value for"), timeline.get_by_role("button", name="Wake")
    value.fill("yes")
    wake.click()
    expect(timeline.get_by_role("alert")).to_contain_text("not JSON")

    value.fill('"yes"')
    wake.dblclick()
    expect(value).to_have_value("")
    value.fill("2")
    value.press("Enter")

    expect_state(page, "completed")
    expect(timeline.get_by_text("woken by")).to_have_count(2)
    timeline.get_by_role("button", name="Parent").click()
    expect(timeline.get_by_role("button", name="Child")).to_contain_text("completed")


def test_without_debug_mode_it_names_a_command_that_works(page, serve, make_app, agent):
    app = make_app(agent, A2A_CONSOLE=True, A2A_DATABASE_URL="memory://")
    page.goto(f"{serve(app)}/console")
    use_token(page, "ann")
    say(page, "vote", until="working")
    task_id = selected_task(page)

    words = shlex.split(page.locator(".command code", has_text="wake").text_content())

    assert words == ["flask", "a2a", "wake", task_id, "Ann's vote", "null"]
    assert app.test_cli_runner().invoke(args=words[1:]).output == f"Woke {task_id}.\n"
    for name in ("timeline", "wake", "retry"):
        assert post(app, name, {"id": task_id}).status_code == 404


def post(app, name, body, token="ann"):
    headers = {"Authorization": f"Bearer {token}"}
    return app.test_client().post(f"/console/{name}", json=body, headers=headers)


def test_the_calls_are_the_callers_own_and_a_repeat_changes_nothing(make_app, agent):
    app = make_app(agent, DEBUG=True, A2A_DATABASE_URL="memory://")
    with app.app_context():
        task = {"id": agent.tasks.submit("vote", caller="ann").id}

    def awaited():
        return post(app, "timeline", task).json["result"]["wakes"]

    wake = {**task, **eventually(awaited)[0], "value": 1}
    for name, body in {"timeline": task, "wake": wake, "retry": task}.items():
        assert post(app, name, body, "bob").status_code == 404
        assert post(app, name, {**body, "tenant": "acme"}).status_code == 404
        assert post(app, name, body, "nobody").status_code == 401
        assert post(app, name, [body]).status_code == 400
        form = {"data": body, "headers": {"Authorization": "Bearer ann"}}
        assert app.test_client().post(f"/console/{name}", **form).status_code == 415
    assert post(app, "markdown", {"text": "x"}, "nobody").status_code == 401
    assert post(app, "markdown", {"text": "x" * 50_001}).status_code == 400

    assert post(app, "wake", wake).status_code == 200
    assert eventually(awaited) == [{"name": "Ann's vote", "number": 2}]
    assert "that wait is over" in post(app, "wake", wake).json["error"]["message"]
    assert "9.50" in post(app, "timeline", task).text
    shown = app.test_cli_runner().invoke(args=["a2a", "show", task["id"], "--json"]).output
    assert "quote" in shown
    assert "result" not in shown


def test_a_frameworks_calls_have_their_tokens_and_arguments(make_app):
    async def drive(run):
        async def work():
            run.count(7, 3)

        await run.model(work)
        await run.tool(ToolCall("1", "trains", {"to": "Bodø"}), work)

    agent = Agent("Trips", "Books trips.")
    agent.handler(adapt("plain", drive))
    app = make_app(agent, DEBUG=True, A2A_DATABASE_URL="memory://")
    with app.app_context():
        task = {"id": agent.tasks.submit("go").id}
    eventually(lambda: post(app, "timeline", task).json["result"]["state"] == "COMPLETED")

    moments = post(app, "timeline", task).json["result"]["timeline"]

    steps = {each["name"]: each for each in moments if each["event"] == "step"}
    assert steps["model"]["tokens"] == {"input": 7, "output": 3}
    assert steps["tool trains"]["arguments"] == '{\n  "to": "Bodø"\n}'


def test_a_streamed_answer_is_markdown_that_loads_and_runs_nothing(debugged):
    say(page := debugged, "markdown")
    answer = page.locator(".artifact")

    expect(answer.locator("a")).to_have_text(["map", "site"])
    expect(answer.locator("h4, strong, code, ol[start='3'] li, td, pre")).to_have_text(
        ["Booked", "Oslo", "train", "one", "two", "1", "2", "<i>"]
    )
    expect(answer.locator("p").last).to_have_text("<b>raw</b> map [x](javascript:alert(1)) y site")
    assert answer.locator("b, i, img").count() == 0
