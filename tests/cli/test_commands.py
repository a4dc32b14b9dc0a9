"""The commands, in this process, against a real server."""

import json
import re
import socket

import pytest
from click import unstyle
from flask import Flask
from joserfc.jwk import ECKey

from a2a_flask import ApiKey, Basic, Bearer, Client
from a2a_flask.protocol import AgentExtension, AgentProvider
from tests.support.command import new_task, received, run
from tests.support.mimic import mimic

CALLERS = {"s3cret": "alice"}


@pytest.fixture
def guarded(serve, make_app):
    def start(scheme, **config):
        agent = mimic()
        agent.authenticate(scheme)(lambda key: CALLERS.get(getattr(key, "password", key)))
        agent.extended_card(lambda card, caller: setattr(card, "name", f"For {caller}") or card)
        return serve(make_app(agent, **config))

    return start


def test_the_card_is_shown_for_people_or_as_json(serve, make_app):
    agent = mimic(
        skills=[{"id": "echo", "name": "Echo", "tags": ["toy"], "examples": ["Say hi"]}],
        extensions=[AgentExtension(uri="urn:test:units", required=True)],
        provider=AgentProvider(organization="Example", url="https://example.com"),
    )
    agent.authenticate(ApiKey("X-Key"))(lambda key: key)
    url = serve(make_app(agent))

    shown = run("card", url).stdout

    assert shown.startswith("Mimic 1.0.0\nSays what it is told to.\n")
    for fact in (f"JSONRPC 1.0 at {url}/", "header X-Key", "units (required)", "Echo (echo) [toy]"):
        assert fact in shown
    assert json.loads(run("card", url, "--json").stdout)["skills"][0]["examples"] == ["Say hi"]


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
def test_the_answer_goes_to_standard_output_and_progress_to_standard_error(url, binding):
    result = run("send", url, "count", "3", "--binding", binding)

    assert (result.exit_code, result.stdout) == (0, "0 1 2 \n")
    assert re.fullmatch(r"task \S+ in context \S+\nworking: \d+\n", unstyle(result.stderr))


@pytest.mark.parametrize(
    ("text", "code", "stdout", "stderr"),
    [
        ("direct Hello", 0, "Hello\n", ""),
        ("sign", 0, "The work\n", ""),
        ("ask", 3, "Which day?\n", ""),
        ("auth", 3, "Log in first\n", ""),
        ("draft", 3, 'A draft\nGood?\n{"draft": 1}\n', ""),
        ("fail", 1, "", "failed: No luck\n"),
        ("reject", 1, "", "rejected: Not for me\n"),
        ("refuse Too vague", 4, "", "Error: Too vague\n"),
    ],
)
@pytest.mark.parametrize("mode", [[], ["--no-stream"]])
def test_each_outcome_has_its_output_and_exit_code(url, text, code, stdout, stderr, mode):
    result = run("send", url, text, "--quiet", *mode)
    assert (result.exit_code, result.stdout, unstyle(result.stderr)) == (code, stdout, stderr)


def test_the_advice_after_a_question_answers_it_and_earlier_artifacts_are_not_repeated(url):
    advice = unstyle(run("send", url, "draft").stderr).splitlines()[-1]

    result = run(*advice.partition("a2a-flask ")[2].replace("TEXT", "ask").split())

    assert (result.exit_code, result.stdout) == (3, "Which day?\n")


def test_a_context_is_continued(url):
    context = new_task(url, "hello")["contextId"]
    assert received(url, "--context", context)["earlier"] == ["hello", "hello"]


def test_json_is_one_result_and_events_are_one_to_a_line(url):
    task = new_task(url, "count 2")
    lines = run("send", url, "count 2", "--events").stdout.splitlines()

    assert task["artifacts"][0]["parts"] == [{"text": "0 1 "}]
    assert [next(iter(json.loads(line))) for line in lines] == (
        ["task"] + ["statusUpdate"] * 2 + ["artifactUpdate"] * 3 + ["statusUpdate"]
    )
    assert new_task(url, "direct Hi")["parts"] == [{"text": "Hi"}]


def test_a_task_is_started_looked_at_and_canceled_by_its_id(url):
    task_id = run("send", url, "sleep 600", "--no-wait").stdout.strip()

    running = run("get", url, task_id)
    canceled = run("cancel", url, task_id)

    assert running.exit_code == 0
    assert f"a2a-flask watch {url} {task_id}" in running.stderr
    assert (canceled.exit_code, canceled.stdout) == (0, "canceled\n")
    assert [run(name, url, task_id).exit_code for name in ("get", "watch", "cancel")] == [1, 1, 4]


@pytest.mark.parametrize("command", ["get", "watch"])
@pytest.mark.parametrize(("text", "code", "out"), [("hi", 0, "hi\n"), ("ask", 3, "Which day?\n")])
def test_a_task_at_rest_is_printed_as_send_printed_it(url, command, text, code, out):
    result = run(command, url, new_task(url, text)["id"])
    assert (result.exit_code, result.stdout) == (code, out)


def test_an_idempotency_key_makes_two_runs_one_task(url):
    first, second = (new_task(url, "hi", "--idempotency-key", "nightly") for _ in range(2))
    assert first["id"] == second["id"]


def test_tasks_are_listed_and_filtered(url):
    with Client(url) as client:
        ids = [client.send(text, context_id="listed").id for text in ("one\ntwo", "ask", "x" * 99)]

    def listed(*options):
        return run("list", url, "--context", "listed", *options)

    rows = [row.split(maxsplit=3) for row in listed().stdout.splitlines()]

    assert [(row[0], row[1], row[3]) for row in rows] == [
        (ids[2], "completed", "x" * 47 + "..."),
        (ids[1], "input-required", "ask"),
        (ids[0], "completed", "one two"),
    ]
    assert json.loads(listed("--state", "input-required", "--json").stdout)["id"] == ids[1]
    assert listed("--since", "2999-01-01").stdout == ""
    assert listed("--limit", "0", "--since", "2000-01-01T00:00Z").stdout.count("\n") == 3
    assert listed("--limit", "2").stdout.count("\n") == 2
    assert "There are more" in listed("--limit", "2").stderr
    assert listed("--limit", "3").stderr == ""
    assert "--context" in run("list", url).stderr


def test_an_address_without_a_scheme_is_a_usage_error():
    result = run("card", "localhost:8000")
    assert result.exit_code == 2
    assert "http://" in result.stderr


def test_line_ends_and_tabs_pass_even_across_chunks_but_a_lone_return_does_not(url):
    chunks = json.dumps(["a\tb\r", "\nc\r", "d\x1b", "[2J"])
    assert run("send", url, f"chunks {chunks}").stdout_bytes == b"a\tb\r\nc\\rd\\x1b[2J\n"


@pytest.mark.parametrize(
    ("scheme", "arguments", "env"),
    [
        (Bearer(), ["--token", "s3cret"], {}),
        (Bearer(), [], {"A2A_TOKEN": "s3cret\r\n"}),
        (Basic(), ["--token", "alice:s3cret"], {}),
        (ApiKey("key", location="query"), ["--token", "s3cret"], {}),
        (ApiKey(), ["-H", "X-API-Key: s3cret"], {}),
        (ApiKey(), [], {"A2A_HEADERS": "X-Other: a b\nX-API-Key: s3cret\n"}),
    ],
)
def test_a_credential_comes_from_a_flag_or_the_environment(guarded, scheme, arguments, env):
    assert received(guarded(scheme), *arguments, **env)["caller"] == "alice"


def test_a_missing_credential_is_refused_with_advice(guarded):
    url = guarded(Bearer())
    result = run("card", url, "--extended")

    assert result.exit_code == 4
    assert "--token or A2A_TOKEN" in result.stderr
    assert run("card", url, "--extended", A2A_TOKEN="s3cret").stdout.startswith("For alice")


def test_a_credential_follows_a_card_to_another_origin_only_when_allowed(guarded):
    real = guarded(Bearer())
    front = guarded(Bearer(), A2A_PUBLIC_URL=real)

    refused = run("send", front, "hi", A2A_TOKEN="s3cret")

    assert refused.exit_code == 4
    assert f"--trust-origin {real}" in refused.stderr
    assert received(front, "--trust-origin", real, A2A_TOKEN="s3cret")["caller"] == "alice"


def test_trusted_keys_admit_only_a_card_that_they_signed(serve, make_app, tmp_path):
    ours, other = (ECKey.generate_key("P-256", {"kid": "k", "alg": "ES256"}) for _ in range(2))
    config = {"A2A_SIGNING_KEYS": [ours.as_dict(private=True)], "A2A_PUBLIC_URL": "http://a.test"}
    url, keys = serve(make_app(**config)), tmp_path / "keys.json"

    keys.write_text(json.dumps({"keys": [ours.as_dict(private=False)]}))
    assert run("card", url, "--trust-keys", keys).exit_code == 0
    keys.write_text(json.dumps(other.as_dict(private=False)))
    assert run("card", url, "--trust-keys", keys).exit_code == 4


def test_a_required_extension_must_be_asked_for(serve, make_app):
    url = serve(make_app(mimic(extensions=[AgentExtension(uri="urn:test:x", required=True)])))
    refused = run("send", url, "hi")

    assert refused.exit_code == 4
    assert "--extension" in refused.stderr
    assert received(url, "--extension", "urn:test:x")["extensions"] == ["urn:test:x"]


def test_a_tenant_is_named_in_the_url_and_stays_in_the_advice(url):
    assert received(f"{url}?tenant=acme")["tenant"] == "acme"
    assert f"'{url}?tenant=acme'" in run("send", f"{url}?key=s3cret&tenant=acme", "ask").stderr


def test_an_agent_that_cannot_stream_is_polled(url, serve):
    card = json.loads(run("card", url, "--json").stdout)
    card["capabilities"]["streaming"] = False
    front = Flask("front")
    front.add_url_rule("/card.json", "card", lambda: card)
    address = f"{serve(front)}/card.json"

    assert run("send", address, "count 3 0.1").stdout == "0 1 2 \n"
    task_id = new_task(address, "draft")["id"]
    assert run("send", address, "--task", task_id, "ask").stdout == "Which day?\n"


def test_an_unreachable_agent_is_told_from_a_broken_one(serve):
    broken = Flask("broken")
    broken.add_url_rule("/card.json", "card", lambda: "<html>")
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        unreachable = run("send", f"http://127.0.0.1:{unlistening.getsockname()[1]}", "hi")

    assert unreachable.exit_code == 5
    assert "Connection refused" in unreachable.stderr
    assert run("card", f"{serve(broken)}/card.json").exit_code == 6


def test_a_piped_chat_answers_questions_and_keeps_its_context_until_told(url):
    script = "\ufeffask\r\n\r\nFriday\n/data [1]\ninspect\n/new\ninspect\nfail\n/quit\nunsent\n"

    result = run("chat", url, stdin=script)

    question, answer, same, fresh = result.stdout.splitlines()
    assert (question, answer, result.exit_code) == ("Which day?", "answered Friday", 1)
    assert json.loads(same)["earlier"] == ["ask", "Which day?", "Friday", "answered Friday"]
    assert json.loads(same)["parts"][0]["data"] == [1]
    assert (json.loads(fresh)["earlier"], json.loads(fresh)["parts"]) == ([], [])


def test_a_piped_chat_stops_at_an_error(url):
    result = run("chat", url, stdin="refuse No\nhello\n")
    assert (result.exit_code, result.stdout) == (4, "")
    assert "not UTF-8" in run("chat", url, stdin=b"caf\xe9\n").stderr
