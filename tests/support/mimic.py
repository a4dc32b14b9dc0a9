"""Agents that give the command line and the console every kind of answer."""

import json
import threading
from collections import defaultdict

from flask import Flask

from a2a_flask import Agent, Completed, Failed, InputRequired, InvalidParamsError, Part
from a2a_flask.protocol import dump, load
from tests.support.scripted import act

#: A handler that is told to "hold NAME" waits for the test to set GATES[NAME].
GATES = defaultdict(threading.Event)


def mimic(name="Mimic", description="Says what it is told to.", **options):
    agent = Agent(name, description, **options)
    agent.before_task(answer_directly)
    agent.handler(obey)
    return agent


def answer_directly(incoming):
    command, _, rest = incoming.text.partition(" ")
    if command == "refuse":
        raise InvalidParamsError(rest)
    return rest if command == "direct" else None


def obey(turn):
    command, _, rest = (turn.message.parts[0].text or "").partition(" ")
    match command:
        case "parts":
            return [load(Part, part) for part in json.loads(rest)]
        case "chunks":
            return iter(json.loads(rest))
        case "hold":
            return hold(turn, rest)
        case "download":
            with turn.open_artifact("big.bin") as writer:
                for chunk in (b"a", b"b", b"c"):
                    writer.write(chunk)
            return None
        case "draft":
            turn.artifact("A draft")
            turn.artifact({"draft": 1})
            return InputRequired("Good?")
        case "sign":
            turn.artifact("The work")
            return Completed("All done")
        case "everywhere":
            turn.progress(rest)
            turn.artifact([Part(text=rest), Part(data=[rest]), Part(url=rest)], name=rest)
            turn.artifact(Part(raw=b"x", filename=rest, media_type=rest))
            return Failed(rest)
        case "inspect":
            return {
                "parts": [dump(part) for part in turn.message.parts[1:]],
                "caller": turn.caller,
                "tenant": turn.tenant,
                "extensions": list(turn.extensions),
                "metadata": turn.metadata,
                "accepts": turn.accepted_output_modes,
                "earlier": [message.text for message in turn.conversation()],
            }
    return act(turn)


def hold(turn, gate):
    turn.progress("Thinking")
    yield "before "
    while not GATES[gate].is_set():
        turn.sleep(0.02)
    yield "after"


def create_retrying_app():
    """For a process that the test kills. A second attempt says the message's text."""
    agent = Agent("Retrier", "Needs two attempts.")

    @agent.handler(retries=1)
    def answer(turn):
        if turn.attempt == 1:
            yield Part(raw=b"stale", filename="stale.bin")
            yield "first try"
            turn.sleep(600)
        yield turn.text

    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    return app
