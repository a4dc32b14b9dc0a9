"""A secret that a hook carries to the turn is never stored or logged."""

import logging
import threading
from urllib.parse import urlencode

import pytest
from flask import Flask, request

from a2a_flask import Agent, Client, InputRequired, InvalidParamsError, TaskState
from a2a_flask.protocol import UnavailableError
from a2a_flask.testing import connect, shutdown
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config

SECRET = "s3cret/+value"
WITH_SECRET = {"headers": {"X-Token": SECRET}}


def carrying(handler, **options):
    agent = Agent("Carrier", "Carries.")
    agent.handler(**options)(handler)

    @agent.before_message
    def carry(incoming):
        incoming.metadata["plain"] = "harmless-header"
        if token := request.headers.get("X-Token"):
            incoming.secrets["token"] = token

    return agent


def test_it_reaches_neither_the_database_nor_the_log(make_app, tmp_path, caplog):
    def handler(turn):
        logging.getLogger("app").info("%s %r", turn.secrets, vars(turn))
        turn.checkpoint()
        return InputRequired(str(len(turn.secrets["token"])))

    caplog.set_level(logging.DEBUG)
    app = make_app(carrying(handler))
    assert connect(app).send("hi", **WITH_SECRET).text == str(len(SECRET))
    shutdown(app)

    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("a2a.db*"))
    assert b"harmless-header" in stored
    assert b"s3cret" not in stored
    assert "{'token': '***'}" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("kind", [RuntimeError, InvalidParamsError])
def test_an_error_that_quotes_it_is_masked(make_app, caplog, kind):
    def handler(turn):
        raise kind(f"Refused: {turn.secrets['token']} at /?{urlencode(turn.secrets)}")

    task = connect(make_app(carrying(handler))).send("hi", **WITH_SECRET)

    assert task.state is TaskState.FAILED
    assert "Refused: *** at /?token=***" in task.text + caplog.text
    assert "s3cret" not in task.text + caplog.text


def test_a_full_process_refuses_a_turn_that_would_lose_it_by_waiting(make_app):
    go = threading.Event()

    def handler(turn):
        go.wait(60)
        return str(sorted(turn.secrets))

    client = connect(make_app(carrying(handler), A2A_MAX_RUNNING=1))
    running = client.send("first", wait=False, **WITH_SECRET)
    waiting = client.send("second", wait=False)
    with pytest.raises(UnavailableError) as refusal:
        client.send("third", context_id="c", **WITH_SECRET)
    go.set()

    assert refusal.value.retry_after == 1
    assert list(client.list_tasks(context_id="c")) == []
    assert [client.wait(task).text for task in (running, waiting)] == ["['token']", "[]"]


def test_a_retry_has_the_metadata_but_not_the_secret(make_app):
    begun = threading.Event()

    def handler(turn):
        if turn.attempt == 1:
            begun.set()
            turn.sleep(60)
        return {"secrets": sorted(turn.secrets), "plain": turn.metadata["plain"]}

    first = make_app(carrying(handler, retries=1))
    task = connect(first).send("hi", wait=False, **WITH_SECRET)
    assert begun.wait(60)
    shutdown(first)

    done = connect(make_app(carrying(handler, retries=1))).wait(task)
    assert done.data == {"secrets": [], "plain": "harmless-header"}


def test_a_run_after_a_question_has_the_answers_secret(make_app):
    def handler(turn):
        turn.ask("Sure?")
        return turn.secrets["token"].upper()

    client = connect(make_app(carrying(handler)))
    asked = client.send("hi", **WITH_SECRET)
    assert client.send("yes", task=asked, headers={"X-Token": "fresh"}).text == "FRESH"


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    agent = carrying(lambda turn: {"secrets": sorted(turn.secrets), **turn.metadata})
    app.register_blueprint(agent.blueprint)
    return app


def test_a_celery_worker_has_the_metadata_but_not_the_secret(gunicorn, stack, tmp_path):
    config = {
        "A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db",
        "FACTORY": f"{__name__}:create_app",
        **celery_config(stack.enter_context(Broker(tmp_path)).ready().url),
    }
    stack.enter_context(CeleryWorker(tmp_path, config, concurrency=1))
    with Client(gunicorn(app=CELERY_APP, **config).url) as client:
        assert client.send("hi", **WITH_SECRET).data == {"secrets": [], "plain": "harmless-header"}
