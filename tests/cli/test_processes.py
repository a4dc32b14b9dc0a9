"""The installed command in a process of its own: pipes, signals and a terminal."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from a2a_flask import Client, TaskState
from tests.support.command import COMMAND, Running, run
from tests.support.databases import missing
from tests.support.mimic import GATES, mimic
from tests.support.waiting import eventually

CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b2J\x08\x7f\rover\u202e"
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
OUR_COLOURS = re.compile(r"\x1b\[(0|2|31|33)m")


@pytest.fixture
def start(stack):
    return lambda *arguments, **options: stack.enter_context(Running(*arguments, **options))


def state_of_only_task(url, context_id):
    with Client(url) as client:
        [task] = client.list_tasks(context_id=context_id)
    return task.state


def test_the_command_loads_nothing_of_the_server(url):
    script = (
        "import atexit, sys; from a2a_flask.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "send", url, "hi"], text=True)

    answer, *modules = output.split()
    assert (answer, "a2a_flask.client.client" in modules) == ("hi", True)
    assert not {"flask", "peewee", "gevent", "a2a_flask.server", "a2a_flask.store"} & set(modules)


def test_text_reaches_a_pipe_while_the_task_runs(url, start):
    command = start("send", url, "hold pipe")

    command.expect("before ")
    GATES["pipe"].set()

    assert command.finish()[0] == 0
    assert command.seen == "before after\n"


def test_watch_can_go_on_through_a_pause(url, start):
    with Client(url) as client:
        task = client.send("ask")
        command = start("watch", url, task.id, "--until-end", on_terminal=True)
        command.expect("input-required: Which day?")
        client.send("Friday", task=task)

    command.expect("answered Friday")
    assert command.finish()[0] == 0


def test_ctrl_c_is_quiet_and_leaves_the_task_running(url, start):
    command = start("send", url, "hold never", "--context", "interrupted", on_terminal=True)
    command.expect("before ")

    command.type("\x03")

    assert command.finish()[0] == -signal.SIGINT
    assert f"a2a-flask watch {url}" in command.seen
    assert "Traceback" not in command.seen
    assert state_of_only_task(url, "interrupted") is TaskState.WORKING


def test_a_reader_that_leaves_ends_the_command_without_a_word(url, start):
    command = start("send", url, "hold head", "--quiet")
    command.expect("before ")

    command.stop_reading()
    GATES["head"].set()

    assert command.finish() == (141, "")


def test_a_full_disk_is_one_line(url, start):
    if not os.path.exists("/dev/full"):
        missing("There is no /dev/full")
    with open("/dev/full", "wb") as full:
        command = start("send", url, "hi", "--quiet", stdout=full)
    assert command.finish() == (8, "Error: [Errno 28] No space left on device\n")


def test_streams_that_the_shell_closed_leave_the_exit_code_right(url):
    assert subprocess.call(["sh", "-c", '"$0" send "$1" ask <&- >&- 2>&-', COMMAND, url]) == 3


def test_text_that_the_locale_lacks_is_spelled_out(url, start):
    command = start("send", url, 'chunks ["\\u5831"]', env={"PYTHONIOENCODING": "latin-1"})
    assert (command.finish()[0], command.seen) == (0, "\\u5831\n")


def test_a_chats_script_is_utf_8_with_any_line_end_in_any_locale(url, start, tmp_path):
    (tmp_path / "script").write_bytes("Tromsø\rOslo\r\n".encode("utf-8-sig"))
    with (tmp_path / "script").open() as script:
        command = start("chat", url, "--context", "piped", stdin=script, env=ASCII_LOCALE)

    assert command.finish()[0] == 0
    with Client(url) as client:
        said = [task.history[0].text for task in client.list_tasks(context_id="piped")]
    assert said == ["Oslo", "Tromsø"]


def test_at_a_terminal_a_send_with_no_text_does_not_wait_for_input(url, start):
    command = start("send", url, on_terminal=True)
    assert command.finish()[0] == 2
    assert "Give some TEXT" in command.seen


def test_no_control_character_of_an_agents_reaches_the_terminal(serve, make_app, start):
    skill = {"id": CONTROLS, "tags": [CONTROLS], "examples": [CONTROLS]}
    url = serve(make_app(mimic(CONTROLS, CONTROLS, version=CONTROLS, skills=[skill])))
    everywhere = ["send", url, f"everywhere {CONTROLS}", "--context", CONTROLS]
    run(*everywhere)
    commands = [
        ["card", url],
        everywhere,
        [*everywhere, "--json"],
        ["send", url, f"refuse {CONTROLS}"],
        ["list", url, "--context", CONTROLS],
    ]

    for command in [start(*arguments, on_terminal=True) for arguments in commands]:
        command.finish()
        shown = OUR_COLOURS.sub("", command.seen).replace("\r\n", "")
        assert "]0;title" in shown
        assert shown.isprintable(), shown


def test_json_keeps_the_controls_that_it_hides(url):
    printed = run("send", url, f"direct {CONTROLS}", "--json").stdout
    assert printed.strip().isprintable()
    assert json.loads(printed)["parts"] == [{"text": CONTROLS}]


def test_a_chat_at_a_terminal_survives_errors_and_ctrl_c_cancels_only_the_task(url, start):
    chat = start("chat", url, "--context", "chatted", on_terminal=True)

    def say(line, expected):
        chat.expect("> ")
        chat.type(f"{line}\n")
        chat.expect(expected)

    say("/file /no/such/file", "Error: Cannot read")
    say("refuse Too vague", "Error: Too vague")
    say("hold never", "before ")
    chat.type("\x03")
    chat.expect("canceled")
    assert state_of_only_task(url, "chatted") is TaskState.CANCELED
    say("ask", "Which day?")
    say("Friday", "answered Friday")
    chat.expect("> ")
    chat.type("\x04")

    assert chat.finish()[0] == 0
    assert "--context chatted" in chat.seen


def test_a_retry_after_kill_9_is_never_passed_off_as_one_answer(gunicorn, start, tmp_path):
    server = gunicorn(app="tests.support.mimic:create_retrying_app()", A2A_LEASE_SECONDS=3)
    send = ("send", server.url)
    whole = start(*send, "second", "--no-stream", "--context", "whole")
    same = start(*send, "first try, finished")
    piped = start(*send, "second", "--save", tmp_path / "out")
    watched = start(*send, "second", on_terminal=True)
    for command in (same, piped, watched):
        command.expect("first try")
    with Client(server.url) as client:
        eventually(
            lambda: any(
                t.text for t in client.list_tasks(context_id="whole", include_artifacts=True)
            )
        )

    os.kill(server.children()[0], signal.SIGKILL)

    assert (same.finish()[0], same.seen) == (0, "first try, finished\n")
    assert (whole.finish()[0], whole.seen) == (0, "second\n")
    code, errors = piped.finish()
    assert (code, piped.seen) == (7, "first try\nsecond\n")
    assert "a2a-flask get" in errors
    assert list((tmp_path / "out").iterdir()) == []
    watched.expect("starts over")
    watched.expect("second")
    assert watched.finish()[0] == 0
