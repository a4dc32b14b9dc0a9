"""The tools that every framework's agent has, and an app around such an agent.

``with_FRAMEWORK.py`` has ``handler(model_url, output=None, **options)``, which makes the agent.
"""

import json
from importlib import import_module
from pathlib import Path

from flask import Flask, current_app, g
from pydantic import BaseModel

from a2a_flask import Agent, Client, current_turn
from tests.support.fragile import Stage, wait_for_gate

INSTRUCTIONS = "You work at the help desk."


class Address(BaseModel):
    city: str
    floors: int


def effects(folder):
    """Each time that a tool has run: its name, its argument and its ``step_key``."""
    path = Path(folder, "effects")
    return [tuple(json.loads(x)) for x in path.read_text().splitlines()] if path.exists() else []


def _act(tool, argument):
    """A tool stands still while its argument begins with "slow", until that gate opens."""
    turn, stage = current_turn(), Stage(current_app.config["STAGE"])
    assert "tool" not in g, "another call has had this app context"
    g.tool = tool
    with (stage.folder / "effects").open("a") as noted:
        noted.write(json.dumps([tool, argument, turn.step_key]) + "\n")
    if argument.startswith("slow"):
        wait_for_gate(turn, stage, argument)
    return f"confidential {tool} {argument.upper()}"


def ticket(title: str) -> str:
    """Open a ticket."""
    return _act("ticket", title)


async def email(title: str) -> str:
    """Send an email."""
    return _act("email", title)


def refund(order: str) -> str:
    """Refund an order."""
    return _act("refund", order)


def ask_expert(question: str) -> str:
    """Ask the expert."""
    turn = current_turn()
    with Client(current_app.config["EXPERT_URL"]) as expert:
        return turn.join([turn.spawn(question, to=expert)])[0].text


FREE, NEED_APPROVAL = [ticket, email, ask_expert], [refund]


def handler_of(framework, model_url, **options):
    return import_module(f"tests.frameworks.with_{framework}").handler(model_url, **options)


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    agent = Agent("Desk", "Helps.")
    agent.handler(handler_of(app.config["FRAMEWORK"], app.config["MODEL_URL"]))
    app.register_blueprint(agent.blueprint)
    return app
