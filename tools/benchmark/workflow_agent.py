"""An agent with steps, waits and children. A wait's answer is when its last run began."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from flask import Flask

from a2a_flask import Agent

NAME = "Flows"
agent = Agent(NAME, "Works in steps, and waits.")
#: By task, how often this process has run a parent.
runs = Counter()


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
        case ["chat", form]:
            chat(turn, in_chunks=form == "chunks")
        case ["steps", steps]:
            return str(count(turn, int(steps)))
        case ["ten", word]:
            return f"{count(turn, 10)} {word}"
        case ["parent", size]:
            runs[turn.task.id] += 1
            children = [turn.spawn(str(number), skill="child") for number in range(int(size))]
            total = sum(int(task.text) for task in turn.join(children))
            return f"{total} {runs.pop(turn.task.id)}"
    return turn.message.parts


@agent.skill(public=False)
def child(turn):
    return turn.text


def chat(turn, in_chunks):
    while True:
        answer = turn.step("think", answer_to, turn.ask("And then?").text)
        if in_chunks:
            with turn.open_artifact() as artifact:
                for word in answer.splitlines(keepends=True):
                    artifact.write(word)
        else:
            turn.artifact(answer)


def answer_to(text):
    return f"{text}\n" * 20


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
