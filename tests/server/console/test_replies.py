"""The console names the question that it answers."""

import pytest
from playwright.sync_api import expect

from a2a_flask import Client
from tests.server.console.actions import answer_as_json, say, selected_task
from tests.server.operations.test_replies import ASKERS, agent_of


@pytest.mark.parametrize("asker", ["ask", "wordless"])
def test_a_reply_that_was_overtaken_is_refused_and_its_draft_kept(page, console_of, stack, asker):
    elsewhere = stack.enter_context(Client(url := console_of(agent_of(ASKERS[asker]))))
    say(page, "go", until="input required")
    task_id = selected_task(page)

    def overtake(route):
        if route.request.post_data_json["method"] == "SendStreamingMessage":
            elsewhere.send("yes", task=task_id)
        route.continue_()

    page.route(f"{url}/", overtake)
    say(page, "yes please", until=None)
    expect(page.locator("#problem")).to_contain_text("is closed")
    expect(page.locator("#text")).to_have_value("yes please")
    page.unroute_all(behavior="wait")
    expect(page.locator(".bubble.mine")).to_have_text(["go", "yes"])

    say(page, "no")
    assert answer_as_json(page) == ["yes", "no"]
