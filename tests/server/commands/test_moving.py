"""A move to another kind of database, as an operator makes it."""

import os
import signal
import subprocess
import sys

import pytest
from flask import Flask

from a2a_flask import Agent, Client, TaskState
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from tests.support.receivers import TOKEN, Receiver
from tests.support.scripted import act, counted
from tests.support.servers import ROOT, flask_environment
from tests.support.waiting import eventually

APP = f"{__name__}:create_app()"
CONFIG = {"A2A_PUSH_ALLOW": ["127.0.0.1"], "A2A_LEASE_SECONDS": 3}


def create_app():
    agent = Agent("Mover", "Outlives its database.")

    @agent.handler(retries=1)
    def answer(turn):
        if turn.text == "parked":
            return f"{turn.step('pid', os.getpid)} {turn.wait_for('approval', timeout=600)}"
        if turn.text != "until-retried":
            return act(turn)
        turn.sleep(600 if turn.attempt == 1 else 0)
        return f"attempt {turn.attempt}"

    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    return app


def admin(database, *arguments):
    command = [sys.executable, "-m", "flask", "--app", APP, "a2a", *arguments]
    environment = flask_environment({**CONFIG, "A2A_DATABASE_URL": database})
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("origin", "goal", "stop"),
    [
        ("sqlite", "postgres", "drain"),
        ("mysql", "redis", "kill"),
        pytest.param("postgres", "mysql", "drain", marks=pytest.mark.slow),
        pytest.param("redis", "sqlite", "kill", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_open_tasks_go_on_in_the_new_database(gunicorn, new_database, serve, origin, goal, stop):
    source, target = new_database(origin), new_database(goal)
    receiver = Receiver()
    webhook = TaskPushNotificationConfig(url=serve(receiver), token=TOKEN)
    old = gunicorn(
        app=APP, A2A_DATABASE_URL=source, arguments=["--graceful-timeout", "3"], **CONFIG
    )
    with Client(old.url) as client:
        ended = client.send("count 3", idempotency_key="once")
        paused = client.send("ask", webhook=webhook)
        running = client.send("until-retried", wait=False)
        parked = client.send("parked", wait=False)
        eventually(lambda: client.get_task(parked).status.message)
        (old_worker,) = old.children()
        eventually(lambda: receiver.reached(TaskState.INPUT_REQUIRED))
        eventually(lambda: client.get_task(running).state is TaskState.WORKING)
    assert "Workers are alive on the source" in admin(source, "copy", target).stderr

    if stop == "drain":
        old.signal(signal.SIGTERM)
        old.wait()
    else:
        old.kill()
    eventually(lambda: "hold the same: 4 tasks" in admin(source, "copy", target).stdout)

    with Client(gunicorn(app=APP, A2A_DATABASE_URL=target, **CONFIG).url) as client:
        assert client.get_task(ended).text == counted(3)
        assert client.send("count 3", idempotency_key="once").id == ended.id
        assert client.send("Friday", task=paused).text == "answered Friday"
        eventually(lambda: client.get_task(running).text == "attempt 2")
        assert admin(target, "wake", parked.id, "approval", '"yes"').returncode == 0
        assert client.wait(parked, timeout=30).text == f"{old_worker} yes"
        assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == "answered Friday"
    deliveries = [notification.delivery_id for notification in receiver.notifications]
    assert len(set(deliveries)) == len(deliveries), "the cursor moved with the webhook"
