"""The console stays true through reloads, other tabs, other callers and broken connections."""

import re
import shutil
import socket

import pytest
from playwright.sync_api import expect

from a2a_flask import Client, Part
from tests.server.console.actions import (
    expect_bubbles,
    expect_state,
    received,
    say,
    selected_task,
    use_token,
)
from tests.server.test_nginx import documented_configuration
from tests.support.databases import missing
from tests.support.mimic import GATES, mimic
from tests.support.servers import Process
from tests.support.waiting import eventually

QUESTION = ["ask", "Which day?", "Friday", "answered Friday"]


def test_a_wrong_token_is_said_to_be_refused_and_its_draft_is_kept(page, url):
    page.goto(f"{url}/guarded/console")
    say(page, "hello", until=None)
    expect(page.locator("#problem")).to_contain_text("Enter one under Credential")

    use_token(page, "eve")
    expect(page.locator("#refusal")).to_contain_text("refused this credential")
    page.press("#text", "Enter")
    expect(page.locator("#problem")).to_contain_text("refused this credential")

    use_token(page, "Bearer ann")
    page.press("#text", "Enter")
    expect_bubbles(page, ["hello", "hello"])
    expect(page.locator("#refusal")).to_be_empty()


def test_a_conversation_comes_back_for_its_caller_and_another_gets_a_clean_page(page, url):
    page.goto(f"{url}/guarded/console?tenant=callers")
    use_token(page, "ann")
    say(page, "ask", until="input required")
    page.reload()
    use_token(page, "ann")
    expect_bubbles(page, QUESTION[:2])
    page.fill("#text", "half an answer")

    # Leaving the field is enough.
    page.fill("#secret", "bob")
    page.focus("#text")

    expect(page.locator("#tasks-note")).to_have_text("No tasks yet.")
    expect(page.locator(".bubble, .task, #events li, #target *")).to_have_count(0)
    expect(page.locator("#text")).to_have_value("")
    assert "#" not in page.url
    assert received(page)["caller"] == "bob"


def test_a_send_whose_reply_is_cut_runs_once_when_it_is_sent_again(page, url):
    def cut(route):
        if route.request.post_data_json["method"] != "SendStreamingMessage":
            return route.continue_()
        route.fetch()
        return route.abort("connectionreset")

    def say_twice(text, until, listed):
        page.route(f"{url}/guarded/", cut)
        say(page, text, until=None)
        expect(page.locator("#problem")).to_contain_text("it will not run twice")
        page.unroute_all(behavior="wait")
        page.press("#refresh", "Enter")
        expect(page.locator(".task .state")).to_have_text(listed)
        say(page, text, until)

    page.goto(f"{url}/guarded/console?tenant=cut")
    use_token(page, "ann")
    say_twice("ask", "input required", ["input required"])
    say_twice("Friday", "completed", ["completed"])
    expect_bubbles(page, QUESTION)

    # The same words, once the agent has answered them, are a new message.
    say(page, "Friday")
    expect(page.locator(".task .subject")).to_have_text(["Friday", "ask"])


def test_a_reload_shows_the_same_conversation_and_replays_its_selected_task(console, url):
    with Client(url) as stranger:
        stranger.send("not yours")
    say(console, "hello")
    console.fill("#text", "direct Hi")
    console.keyboard.press("Enter")
    expect(console.locator("#text")).to_have_value("")
    say(console, "draft", until="input required")

    console.reload()

    expect(console.locator(".task .subject")).to_have_text(["draft", "hello"])
    kinds = ["task", "statusUpdate", "artifactUpdate", "artifactUpdate", "statusUpdate"]
    expect(console.locator("#events code")).to_have_text(kinds)
    say(console, "Fine")
    draft = ["draft", "A draft", '{ "draft": 1 }', "Good?", "Fine", "Fine"]
    expect_bubbles(console, ["hello", "hello", "direct Hi", "Hi", *draft])
    console.press("#new", "Enter")
    console.reload()
    expect(console.locator(".task")).to_have_count(2)
    expect_bubbles(console, [])


def test_a_long_conversation_is_in_order_with_a_way_to_the_rest(page, console_of):
    with Client(console_of(mimic(), A2A_OPEN_TASK_LIST=True)) as client:
        oldest = client.send("draft")
        for number in range(23):
            client.send(str(number), context_id=oldest.context_id)
        client.send("Fine", task=oldest)
    echoes = [str(number) for number in range(23) for _ in range(2)]
    page.press("#refresh", "Enter")
    expect(page.locator(".task .subject")).to_have_text(["draft", *echoes[:7:-2]])

    page.locator(".task").nth(1).press("Enter")
    expect_bubbles(page, echoes[6:])
    page.get_by_role("button", name="Show 4 earlier tasks").press("Enter")

    expect_bubbles(page, ["draft", "A draft", '{ "draft": 1 }', "Good?", "Fine", "Fine", *echoes])
    expect(page.locator(".id").nth(3)).to_be_focused()
    page.press("#more", "Enter")
    expect(page.locator(".task")).to_have_count(24)
    expect(page.locator(".task").last).to_be_focused()


def test_an_answer_goes_to_the_open_question_whichever_task_is_looked_at(console):
    say(console, "hello")
    say(console, "ask", until="input required")
    console.locator(".id").first.press("Enter")
    expect_state(console, "completed")
    expect(console.locator("#target")).to_contain_text("Answering Which day?")
    say(console, "Friday")
    expect_bubbles(console, ["hello", "hello", *QUESTION])

    say(console, "ask", until="input required")
    console.get_by_label("Start a new task instead").press("Enter")
    say(console, "aside")
    expect(console.locator(".exchange .state")).to_have_text(
        ["completed", "completed", "input required", "completed"]
    )


def test_tasks_that_are_not_selected_show_what_became_of_them(console, url):
    say(console, "hello")
    say(console, "ask", until="input required")
    asking = selected_task(console)
    console.get_by_label("Start a new task instead").press("Enter")
    say(console, "hold unselected", until="working")
    console.locator(".id").first.press("Enter")
    expect(console.locator(".task .state")).to_have_text(["working", "input required", "completed"])

    GATES["unselected"].set()
    with Client(url) as elsewhere:
        elsewhere.send("Friday", task=asking)

    expect(console.locator(".state")).to_have_text(["completed"] * 6)
    expect_bubbles(console, ["hello", "hello", *QUESTION, "hold unselected", "before after"])


def test_the_list_carries_no_content(page, url, requests_made):
    with Client(f"{url}/guarded?tenant=heavy", token="ann") as client:
        client.send("hello")
        heavy = client.send([Part(text="fail"), Part(raw=bytes(1_000_000), filename="big.bin")])
    page.goto(f"{url}/guarded/console?tenant=heavy")
    use_token(page, "ann")
    expect(page.locator(".task .subject")).to_have_text([f"Task …{heavy.id[-8:]}", "hello"])

    requests_made.clear()
    with page.expect_response(lambda r: "ListTasks" in (r.request.post_data or "")) as listing:
        page.press("#refresh", "Enter")

    assert len(listing.value.body()) < 2000
    page.locator(".task").first.press("Enter")
    expect(page.locator(".task .subject")).to_have_text(["fail", "hello"])
    assert sum("GetTask" in (request.post_data or "") for request in requests_made) == 1


def test_a_handler_that_raises_is_traced_to_the_servers_log(console, caplog):
    say(console, "raise", until="failed")

    advice = console.locator(".advice").text_content()
    assert "The traceback is in the server" in advice
    reference = re.search("“(.*)”", advice)[1]
    assert [str(r.exc_info[1]) for r in caplog.records if reference in r.getMessage()] == [
        "hunter2"
    ]


@pytest.fixture
def nginx_before(stack, tmp_path):
    """The documented nginx, serving a port's server under /agents/, which that never hears of."""

    def start(upstream):
        program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        text = documented_configuration(port, [upstream] * 2)
        text = text.replace("location / ", "location /agents/ ").replace("//agent;", "//agent/;")
        (tmp_path / "nginx.conf").write_text(text)
        command = [program or missing("nginx is not installed"), "-p", tmp_path, "-c", "nginx.conf"]
        stack.enter_context(Process([*command, "-e", "stderr"], tmp_path / "nginx.log"))
        eventually((tmp_path / "nginx.pid").exists, 60, "nginx to start")
        return f"http://127.0.0.1:{port}/agents"

    return start


@pytest.mark.slow
def test_behind_nginx_a_killed_server_is_reported_and_its_successor_finishes_the_answer(
    page, gunicorn, nginx_before
):
    app = "tests.support.mimic:create_retrying_app()"
    options = {"app": app, "A2A_LEASE_SECONDS": 3, "A2A_CONSOLE": True}
    server = gunicorn(**options)
    page.goto(f"{nginx_before(server.port)}/console")
    say(page, "second", until="working")
    page.reload()
    expect(page.locator(".artifact")).to_contain_text("first try")
    expect(page.locator("#events")).to_contain_text("first try")

    server.kill()
    expect(page.locator("#outage")).to_be_visible()
    gunicorn(port=server.port, **options)

    expect(page.locator(".state")).to_have_text(["completed"] * 2)
    expect_bubbles(page, ["second", "second"])
    expect(page.locator(".withdrawn")).to_be_visible()
    expect(page.locator("#outage")).to_be_hidden()


def test_after_an_outage_the_new_card_is_shown_and_a_lost_question_takes_no_answer(
    page, serve, make_app
):
    def down(environ, start_response):
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        raise ConnectionResetError

    def app_of(name):
        return make_app(mimic(name), A2A_CONSOLE=True, A2A_DATABASE_URL="memory://")

    apps = [app_of("Old")]
    page.goto(serve(lambda *request: apps[-1](*request)) + "/console")
    say(page, "ask", until="input required")

    apps.append(down)
    expect(page.locator("#outage")).to_be_visible()
    apps.append(app_of("New"))

    expect(page.locator("h1")).to_have_text("New")
    expect_state(page, "gone")
    expect(page.locator("#outage")).to_be_hidden()
    say(page, "hello")
    expect(page.locator(".task .subject")).to_have_text(["hello"])
