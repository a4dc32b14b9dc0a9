"""The console by keyboard alone, and on a phone."""

from playwright.sync_api import expect

from tests.server.console.actions import expect_state, say
from tests.support.mimic import GATES


def tab_to(page, selector, key="Tab", most=12):
    for _ in range(most):
        page.keyboard.press(key)
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"{most} presses of {key} do not reach {selector}")


def test_the_keyboard_reaches_everything_and_never_loses_its_place(console):
    keys = console.keyboard
    expect(console.locator("#text")).to_be_focused()
    say(console, "count 30")
    keys.type("hold keys")
    tab_to(console, "#send")
    keys.press("Enter")
    expect_state(console, "working")
    expect(console.locator("#send")).to_be_focused()

    expect(console.locator(".task")).to_have_count(2)
    tab_to(console, ".task")
    keys.press("Home")
    GATES["keys"].set()
    expect(console.locator(".task .state")).to_have_text(["completed"] * 2)
    expect(console.locator(".task").first).to_be_focused()
    keys.press("ArrowDown")
    keys.press("Enter")
    expect(console.locator("#events li")).to_have_count(35)
    tab_to(console, "#events summary", most=1)
    keys.press("End")
    keys.press("Enter")
    expect(console.locator("#events .json")).to_contain_text("TASK_STATE_COMPLETED")
    tab_to(console, ".task", "Shift+Tab", most=1)

    keys.press("Escape")
    expect(console.locator("#text")).to_be_focused()
    say(console, "ask", until="input required")
    tab_to(console, "#cancel")
    keys.press("Enter")
    expect_state(console, "canceled")
    expect(console.locator("#text")).to_be_focused()
    tab_to(console, ".id", "Shift+Tab", most=1)
    keys.press("Enter")
    expect(console.locator("#events summary").first).to_be_focused()


def test_a_phone_shows_one_pane_at_a_time_and_nothing_overflows(page, url):
    def expect_alone(pane):
        expect(page.locator(".pane:visible")).to_have_class(f"pane {pane}")
        spilling = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
        boxes = "html, .pane, .scroller, .overflow, .json, .form"
        assert page.eval_on_selector_all(boxes, spilling) == 0

    page.set_viewport_size({"width": 320, "height": 600})
    page.goto(f"{url}/clerk/console")
    say(page, "x" * 300)
    page.click(".id")
    page.locator("#events summary").first.click()
    expect(page.locator("#events .json")).to_be_visible()
    expect_alone("events")

    for name in ("Tasks", "Chat", "Agent"):
        page.locator(".panes").get_by_text(name).click()
        expect_alone(name.lower())
    page.get_by_label("Fill in trip").click()
    expect_alone("chat")
    expect(page.locator("#send")).to_be_in_viewport(ratio=1)
