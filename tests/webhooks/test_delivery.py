"""In order, at least once, with backoff, and at nobody else's cost."""

import itertools
import json
import socket
import ssl
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
import trustme
from werkzeug.utils import redirect

from a2a_flask import Client, TaskState, read_webhook
from a2a_flask import protocol as p
from a2a_flask.testing import connect, shutdown
from a2a_flask.webhooks import delivery
from tests.support.clocks import shift_clock
from tests.support.receivers import TOKEN, Receiver
from tests.support.scripted import counted
from tests.support.waiting import eventually
from tests.turn.files.agent import filing_agent

LOOPBACK = {"A2A_PUSH_ALLOW": ["127.0.0.1"]}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(delivery, "_FIRST_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(delivery, "_MAX_BACKOFF_SECONDS", 0.2)


def hook(url):
    return p.TaskPushNotificationConfig(url=url, token=TOKEN)


def test_failed_deliveries_are_repeated_unchanged_and_in_order(make_app, serve, any_database):
    statuses = itertools.cycle([503, 204])
    receiver = Receiver(lambda: next(statuses))
    with connect(make_app(A2A_DATABASE_URL=any_database, **LOOPBACK)) as client:
        task = client.send("count 150 0.005", webhook=hook(serve(receiver)))
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)) == task
    tries = [(headers["X-A2A-Delivery-Id"], body) for headers, body in receiver.tries]
    assert tries[0::2] == tries[1::2]
    assert len(receiver.accepted) < 150, "a backlog of chunks is merged"


def test_a_webhook_that_is_made_again_in_mid_stream_gets_each_chunk_once(make_app, serve):
    receiver = Receiver()
    config = replace(hook(serve(receiver)), id="mine")
    with connect(make_app(**LOOPBACK)) as client:
        task = client.send("count 600 0.002", wait=False, webhook=config)
        while not client.get_task(task).state.ended:
            client.create_webhook(task, config)
            time.sleep(0.03)
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == counted(600)


def test_merged_chunks_fit_a_receivers_usual_limit(run, serve):
    receiver = Receiver()
    run(lambda turn: iter(["x" * 2000] * 150), **LOOPBACK).send("go", webhook=hook(serve(receiver)))
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == "x" * 300_000
    assert max(len(body) for _, body in receiver.tries) <= 64 * 1024


def test_a_reply_with_a_malformed_header_puts_no_url_in_any_log(make_app, stack, caplog):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    with connect(make_app(**LOOPBACK)) as client:
        client.send("x", webhook=hook(f"http://127.0.0.1:{server.getsockname()[1]}/?sig=hunter2"))
    for _ in range(2):  # the second post shows that the first reply was read
        connection = stack.enter_context(server.accept()[0])
        connection.sendall(b"HTTP/1.1 200 OK\r\nX-Powered-By : thing\r\n\r\n")
    assert "hunter2" not in caplog.text


def test_a_key_is_not_for_the_same_message_with_another_webhook(make_app, serve):
    one, other = (hook(serve(Receiver())) for _ in range(2))
    with connect(make_app(**LOOPBACK)) as client:
        task = client.send("x", webhook=one, idempotency_key="key")
        assert client.send("x", webhook=one, idempotency_key="key") == task
        with pytest.raises(p.InvalidParamsError, match="Idempotency-Key"):
            client.send("x", webhook=other, idempotency_key="key")


def test_a_hanging_receiver_delays_neither_tasks_nor_other_receivers(make_app, serve, stack):
    release = threading.Event()
    stack.callback(release.set)
    hanging, sound = Receiver(lambda: release.wait(100) and 204), Receiver()
    hanging_url, sound_url = serve(hanging), serve(sound)
    with connect(make_app(A2A_LEASE_SECONDS=300, **LOOPBACK)) as client:
        for _ in range(delivery._AT_ONCE + 20):
            assert client.send("x", webhook=hook(hanging_url)).state is TaskState.COMPLETED
        client.send("x", webhook=hook(sound_url))
    assert eventually(lambda: sound.reached(TaskState.COMPLETED))
    assert len(hanging.tries) <= delivery._AT_ONCE_FOR_AN_ORIGIN
    assert not hanging.accepted


def test_a_receiver_that_drips_its_answer_is_cut_off(make_app, stack, caplog):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    with connect(make_app(A2A_LEASE_SECONDS=1, **LOOPBACK)) as client:
        client.send("x", webhook=hook(f"http://127.0.0.1:{server.getsockname()[1]}/"))
    connection = stack.enter_context(server.accept()[0])
    connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")

    def cut_off():
        try:
            connection.sendall(b"x")
        except OSError:
            return True
        return False

    assert eventually(cut_off)
    assert eventually(lambda: "no answer in 0.5 seconds" in caplog.text)


def test_a_redirect_is_a_failure(make_app, serve):
    elsewhere = Receiver()
    target = serve(elsewhere)
    redirecting = Receiver(lambda: redirect(target, 307))
    with connect(make_app(**LOOPBACK)) as client:
        client.send("x", webhook=hook(serve(redirecting)))
    eventually(lambda: len(redirecting.tries) > 2)
    assert not elsewhere.tries


def test_giving_up_is_logged_and_listed_without_secrets(make_app, serve, monkeypatch, caplog):
    monkeypatch.setattr(delivery, "_GIVE_UP_SECONDS", 0.1)
    app = make_app(**LOOPBACK)
    with connect(app) as client:
        task = client.send("x", webhook=hook(serve(Receiver(lambda: 500)) + "/path-secret"))
    eventually(lambda: "giving up" in caplog.text)
    listing = app.test_cli_runner().invoke(args=["a2a", "webhooks"]).output
    assert task.id in listing
    assert "gave up" in listing
    ours = [record.getMessage() for record in caplog.records if record.name == "a2a_flask"]
    assert not any(secret in text for secret in (TOKEN, "path-secret") for text in [*ours, listing])


def test_nothing_is_delivered_after_a_deletion(make_app, serve):
    deleted, kept = Receiver(), Receiver()
    with connect(make_app(**LOOPBACK)) as client:
        task = client.send("ask", webhook=hook(serve(kept)))
        config = client.create_webhook(task, hook(serve(deleted)))
        eventually(lambda: deleted.reached(TaskState.INPUT_REQUIRED))
        client.delete_webhook(task, config.id)
        client.send("Friday", task=task)
    eventually(lambda: kept.reached(TaskState.COMPLETED))
    assert len(deleted.tries) == 1


def test_delivery_goes_on_after_a_kill_and_tells_of_the_recovery(gunicorn, serve):
    receiver = Receiver(lambda: 503)
    config = {"A2A_LEASE_SECONDS": 2, **LOOPBACK}
    first, url = gunicorn(**config), serve(receiver)
    with Client(first.url) as client:
        client.send("sleep 600", wait=False, webhook=hook(url))
    eventually(lambda: receiver.tries)
    first.kill()
    receiver.answer = lambda: 204
    gunicorn(**config)
    task = eventually(lambda: receiver.reached(TaskState.FAILED))
    assert task.history[0].text == "sleep 600"


def test_credentials_are_encrypted_and_keys_can_rotate(make_app, serve, tmp_path):
    old, new = "o" * 32, "n" * 32
    receiver = Receiver(lambda: 503)
    app = make_app(A2A_PUSH_KEYS=old, A2A_LEASE_SECONDS=3, **LOOPBACK)
    with connect(app) as client:
        client.send("count 3", webhook=hook(serve(receiver)))
    shutdown(app)
    stored = b"".join(path.read_bytes() for path in Path(tmp_path, "instance").iterdir())
    assert b"count 3" in stored
    assert TOKEN.encode() not in stored

    receiver.answer = lambda: 204
    with connect(make_app(A2A_PUSH_KEYS=[new, old], **LOOPBACK)) as client:
        assert client.card
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == counted(3)


def holds_token(app, task):
    (webhook,) = app.extensions["a2a_flask"].runtime.store.webhooks.of_task(task.id)
    return TOKEN.encode() in webhook.config


def test_a_token_is_erased_after_its_last_use(make_app, serve, any_database):
    receiver = Receiver(lambda: 503)
    app = make_app(A2A_DATABASE_URL=any_database, **LOOPBACK)
    with connect(app) as client:
        task = client.send("x", webhook=hook(url := serve(receiver)))
        eventually(lambda: len(receiver.tries) > 1)
        assert holds_token(app, task)
        receiver.answer = lambda: 204
        eventually(lambda: not holds_token(app, task))
        assert receiver.reached(TaskState.COMPLETED) == task
        assert [config.url for config in client.list_webhooks(task)] == [url]


def test_a_token_that_was_given_up_is_erased_after_its_tasks_end(
    make_app, serve, monkeypatch, caplog
):
    monkeypatch.setattr(delivery, "_GIVE_UP_SECONDS", 0)
    app = make_app(filing_agent(), **LOOPBACK)
    runtime = app.extensions["a2a_flask"].runtime
    with connect(app) as client:
        task = client.send("ask 1", webhook=hook(serve(Receiver(lambda: 503))))
        eventually(lambda: "giving up" in caplog.text and not runtime.deliveries.busy)
        client.cancel(task)
    shift_clock(monkeypatch, 86_400)
    runtime.tidy()
    assert not holds_token(app, task)


def test_a_failed_task_hands_its_token_to_its_retry(make_app, serve, monkeypatch, any_database):
    receiver = Receiver()
    app = make_app(filing_agent(lambda turn: 1 / 0), A2A_DATABASE_URL=any_database, **LOOPBACK)
    runtime = app.extensions["a2a_flask"].runtime

    def is_idle():
        return (
            runtime.store.webhooks.of_task(task.id)[0].due is None and not runtime.deliveries.busy
        )

    task = connect(app).send("x", webhook=hook(serve(receiver)))
    eventually(is_idle)
    shift_clock(monkeypatch, 86_400)
    runtime.tidy()
    assert holds_token(app, task)
    heard = len(receiver.tries)

    app.test_cli_runner().invoke(args=["a2a", "retry", task.id])

    assert not holds_token(app, task)
    eventually(lambda: len(receiver.tries) > heard and is_idle())
    for headers, _ in receiver.tries[heard:]:
        assert headers["X-A2A-Notification-Token"] == TOKEN
        assert task.id not in headers["X-A2A-Delivery-Id"]


def test_a_name_is_judged_by_its_address_at_each_connect(make_app, serve, monkeypatch, caplog):
    allowed = Receiver()
    port = int(serve(allowed).rpartition(":")[2])
    addresses, real = ["127.0.0.2"], socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *rest, **more: real(
            addresses[0] if host == "hook.test" else host, *rest, **more
        ),
    )
    with connect(make_app(**LOOPBACK)) as client:
        client.send("x", webhook=hook(f"http://hook.test:{port}/"))
    eventually(lambda: "A2A_PUSH_ALLOW allows none" in caplog.text)
    addresses[0] = "127.0.0.1"
    eventually(lambda: allowed.reached(TaskState.COMPLETED))
    assert allowed.tries[0][0]["Host"] == f"hook.test:{port}"


def test_https_needs_a_certificate_that_is_trusted(make_app, serve, monkeypatch, caplog):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trusted = ssl.create_default_context()
    monkeypatch.setattr("a2a_flask.webhooks.post._tls", lambda: trusted)
    receiver = Receiver()
    with connect(make_app(**LOOPBACK)) as client:
        client.send("x", webhook=hook(serve(receiver, ssl_context=context)))
    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
    assert not receiver.tries
    authority.configure_trust(trusted)
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED))


def test_a_receiver_refuses_a_wrong_token_before_it_parses():
    body = json.dumps({"statusUpdate": {"taskId": "t", "status": {"state": 3}}}).encode()
    assert read_webhook({"x-a2a-notification-token": "a"}, body, token="a").task_id == "t"
    for headers in ({}, {"X-A2A-Notification-Token": "é"}):
        with pytest.raises(p.UnauthenticatedError):
            read_webhook(headers, b"not json", token="a")
    with pytest.raises(ValueError, match="token"):
        read_webhook({}, body, token="")
