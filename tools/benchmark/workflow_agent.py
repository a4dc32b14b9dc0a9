"""An agent with steps and waits. A wait's answer is the time at which its last run began."""

import time
from datetime import UTC, datetime, timedelta

from flask import Flask

from a2a_flask import Agent

agent = Agent("Flows", "Works in steps, and waits.")


@agent.handler
def act(turn):
    began = time.time()
    match turn.text.split():
        case ["park"]:
            turn.wait_for("go", timeout=timedelta(days=3))
            return repr(began)
        case ["alarm", due]:
            turn.wait_until(datetime.fromtimestamp(float(due), UTC))
            return repr(began)
        case ["replay", steps]:
            total = count(turn, int(steps))
            turn.ask("Again from the top?")
            return str(total)
        case ["ten", word]:
            return f"{count(turn, 10)} {word}"
    return turn.message.parts


def count(turn, steps):
    total = 0
    for _ in range(steps):
        total = turn.step("add", lambda before=total: before + 1)
    return total


def create_app(**config):
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(config)
    app.register_blueprint(agent.blueprint)
    return app
