"""A parent with children and undos, which writes what it does to a file and stalls when told."""

import os
import time
from pathlib import Path

from flask import Flask, current_app

from a2a_flask import Agent, Failed, current_turn

agent = Agent("Family", "Fails after its children have ended.")


def do(deed):
    """It stalls while the folder has a file that is named as the deed."""
    folder, turn = Path(current_app.config["FOLDER"]), current_turn()
    with (folder / "deeds").open("a") as file:
        file.write(f"{deed},{turn.step_key},{os.getpid()}\n")
    while (folder / deed).exists():
        time.sleep(0.01)
    return deed


def undo(deed):
    do(f"undo {deed}")


@agent.handler(retries=1)
def parent(turn):
    for deed in "flight", "hotel", "car":
        turn.step("book", do, deed, undo=undo)
    children = [turn.spawn(f"child {number}", skill="child") for number in range(3)]
    return Failed(", ".join(task.text for task in turn.join(children)))


@agent.skill(public=False, retries=1)
def child(turn):
    return turn.step("work", do, turn.text)


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    return app
