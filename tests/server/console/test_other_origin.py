"""The manual's page streams from the manual's agent, across two origins."""

import re
import threading
from pathlib import Path

import pytest
from flask import Flask
from playwright.sync_api import Error

from a2a_flask.testing import shutdown

MANUAL = (Path(__file__).parents[3] / "docs/hosting.md").read_text()
SECTION = MANUAL.partition("## A web page on another origin")[2]
CODE = dict(re.findall(r"^```(python|js)\n(.*?)^```", SECTION, re.MULTILINE | re.DOTALL))
READ = """async ([url, token]) => {
  const events = [];
  for await (const event of ask(url, token, "blå bær")) {
    events.push(event);
    if (event.artifactUpdate) await fetch("/heard");
  }
  return events;
}"""


def test_only_the_named_origin_streams_and_reads_refusals(page, serve, stack, monkeypatch):
    shop, heard = Flask("shop"), threading.Event()
    shop.add_url_rule("/", "page", lambda: f"<script>{CODE['js']}</script>")
    shop.add_url_rule("/heard", "heard", lambda: heard.set() or "")
    named, stranger = serve(shop), serve(shop)
    monkeypatch.setenv("FLASK_A2A_DATABASE_URL", "memory://")
    names = {"__name__": "agent"}
    exec(CODE["python"].replace("https://shop.example.com", named), names)
    app = names["app"]
    stack.callback(shutdown, app)

    def until_heard(chunks):
        """A stream that the page got only at its end would never end."""
        for chunk in chunks:
            yield chunk
            assert b"artifactUpdate" not in chunk or heard.wait(30)

    @app.after_request
    def hold_the_stream(response):
        response.response = until_heard(response.response)
        return response

    url = f"{serve(app)}/a2a"
    page.goto(named)
    events = page.evaluate(READ, [url, "a-users-token"])
    chunks = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    assert "".join(part["text"] for chunk in chunks for part in chunk["parts"]) == "blå bær "
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    with pytest.raises(Error, match="credential"):
        page.evaluate(READ, [url, "wrong"])

    page.goto(stranger)
    with pytest.raises(Error, match="Failed to fetch"):
        page.evaluate(READ, [url, "a-users-token"])
