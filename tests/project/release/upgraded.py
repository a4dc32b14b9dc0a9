"""An app that runs on release 1.0.0 and on this code. Only on this code does it nap."""

import time
from pathlib import Path

from flask import Flask, current_app

from a2a_flask import Agent, Failed, InputRequired, Turn

CODE = "new" if hasattr(Turn, "step") else "old"


def act(turn):
    folder = Path(current_app.config["STAGE"])
    if city := turn.memory.get("city"):
        return f"{turn.text} in {city}"
    command, _, rest = turn.text.partition(" ")
    if command == "ask":
        turn.memory["city"] = rest
        return InputRequired("Which day?")
    if command == "fail":
        return Failed("No luck")
    if command == "spell":
        return iter(rest)
    if command == "hold":
        return hold(turn, folder)
    if command == "nap" and CODE == "new":
        turn.wait_until(0.1)
    return turn.message.parts


def hold(turn, folder):
    if not turn.memory.get("begun"):
        turn.artifact(f"begun on {CODE}")
        turn.memory["begun"] = True
        turn.checkpoint()
    (folder / "holding.mark").touch()
    while not (folder / "go.mark").exists():
        time.sleep(0.02)
    return f"ended on {CODE}"


def create_app():
    agent = Agent("Upgraded", "Outlives its release.")
    agent.handler(retries=1)(act)
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    app.add_url_rule("/code", "code", lambda: CODE)
    return app
