"""What a user does in the console, and what they then see."""

import json

from playwright.sync_api import expect


def say(page, text, until="completed"):
    """With ``until=None`` it does not wait for an answer."""
    page.fill("#text", text)
    expect(page.locator("#send")).to_be_enabled()
    page.keyboard.press("Enter")
    if until:
        expect(page.locator("#text")).to_have_value("")
        expect_state(page, until)


def use_token(page, token):
    page.fill("#secret", token)
    page.keyboard.press("Enter")


def expect_state(page, state):
    expect(page.locator(".selected .state")).to_have_text(state)


def expect_bubbles(page, texts):
    expect(page.locator(".bubble")).to_have_text(texts)


def answer_as_json(page):
    expect_state(page, "completed")
    return json.loads(page.locator(".selected .artifact .json").text_content())


def received(page):
    """What the mimic's handler saw."""
    say(page, "inspect")
    return answer_as_json(page)


def selected_task(page):
    return page.locator(".selected .id").get_attribute("title").split()[-1]


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.suggested_filename, download.value.path().read_bytes()
