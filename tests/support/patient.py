"""An agent with steps and waits, as a plain function, a generator and a coroutine.

Run as a module, it is a cron script: it makes one call of ``agent.tasks``, and exits at once.
"""

import json
import os
import sys
import time
from pathlib import Path

from flask import Flask, current_app

from a2a_flask import Agent
from tests.support.fragile import Stage, wait_for_gate

STYLES = ["plain", "generator", "async"]


def effects(folder, task):
    """The name and process of each step that has run for a task, in order."""
    path = Path(folder, f"{task.id}.effects")
    lines = path.read_text().splitlines() if path.exists() else []
    return [(name, int(pid)) for name, pid in map(str.split, lines)]


def effect(turn, name):
    with Path(current_app.config["STAGE"], f"{turn.task.id}.effects").open("a") as file:
        file.write(f"{name} {os.getpid()}\n")
    return name


def stand(turn, gate):
    """Stand still after a step's commit, if the message names the gate."""
    if gate in turn.text.split():
        stage = Stage(current_app.config["STAGE"])
        stage.mark(f"{turn.task.id}-{gate}")
        wait_for_gate(turn, stage, gate)


def plain(turn):
    first = turn.step("first", lambda: effect(turn, "first"))
    stand(turn, "early")
    verdict = turn.wait_for("approval")
    turn.wait_until(0.05)
    second = turn.step("second", lambda: effect(turn, "second"))
    stand(turn, "late")
    return f"{first} {verdict} {second} {turn.ask('Which account?').text}"


def generator(turn):
    yield turn.step("first", lambda: effect(turn, "first"))
    stand(turn, "early")
    yield f" {turn.wait_for('approval')} "
    turn.wait_until(0.05)
    yield turn.step("second", lambda: effect(turn, "second"))
    stand(turn, "late")
    yield f" {turn.ask('Which account?').text}"


async def coroutine(turn):
    async def work(name):
        return effect(turn, name)

    first = await turn.astep("first", lambda: work("first"))
    stand(turn, "early")
    verdict = turn.wait_for("approval")
    turn.wait_until(0.05)
    second = await turn.astep("second", lambda: work("second"))
    stand(turn, "late")
    return f"{first} {verdict} {second} {turn.ask('Which account?').text}"


def short(turn):
    turn.step("first", lambda: effect(turn, "first"))
    yield "before "
    yield turn.wait_for("approval")


def alarm(turn):
    """Returns how many seconds it went without a wake."""
    began = turn.step("clock", time.time)
    try:
        return turn.wait_for("approval", timeout=float(turn.text.split()[1]))
    except TimeoutError:
        return {"waited": time.time() - began}


def count(turn):
    """Returns how many messages of its conversation had been answered."""
    turn.wait_until(0.05)
    return str(sum(message.role.name == "AGENT" for message in turn.conversation()))


COMMANDS = {f.__name__: f for f in (plain, generator, short, alarm, count)} | {"async": coroutine}


def act(turn):
    return COMMANDS[turn.text.split()[0]](turn)


agent = Agent("Patient", "Waits.")
agent.handler(retries=1, overlap="queue")(act)


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    for overlap in ("reject", "cancel"):
        other = Agent(overlap, "Has one task at a time.")
        other.handler(overlap=overlap)(act)
        app.register_blueprint(other.blueprint, url_prefix=f"/{overlap}")

    @app.post("/approve/<task_id>")
    def approve(task_id):
        return {"woken": agent.tasks.wake(task_id, "approval", "yes")}

    return app


if __name__ == "__main__":
    app = create_app()
    if "CELERY" in app.config:
        from tests.support.celery_factory import add_celery

        add_celery(app)
    with app.app_context():
        result = getattr(agent.tasks, sys.argv[1])(*sys.argv[2:])
    print(json.dumps([getattr(result, "id", result), os.getpid()]), flush=True)
    # No exit handler runs, so whatever was acknowledged must be in the store by now.
    os._exit(0)
