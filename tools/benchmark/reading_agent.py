"""An agent that makes long tasks, and a bare Flask view that answers GetTask from no store."""

import json
import time
import zlib

from flask import Flask, Response, request

from a2a_flask import Agent, InputRequired

from . import script


def act(turn):
    match turn.text.split():
        case ["count", chunks]:
            return map(script.chunk, range(int(chunks)))
        case ["whole", chunks]:
            return script.counted(int(chunks))
        case ["report", notes]:
            for number in range(int(notes)):
                turn.progress(f"Step {number}")
            return "done"
        case ["turn", number]:
            return InputRequired(f"And after {number}?")
        case ["recall", limit]:
            started = time.perf_counter()
            messages = turn.conversation()
            seconds = time.perf_counter() - started
            answers = [zlib.crc32(message.text.encode()) for message in messages[1::2]]
            return {"seconds": seconds, "answers": answers[: int(limit)]}


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    agent = Agent("Bench", "Does as it is told.")
    agent.handler(act)
    app.register_blueprint(agent.blueprint)
    return app


def create_floor():
    """It checks nothing and reads nothing, but puts the ids into a reply of the right shape."""
    app = Flask(__name__)
    app.config.from_prefixed_env()
    task = app.config["TASK"]
    reply = json.dumps({"jsonrpc": "2.0", "id": "<id>", "result": task}, separators=(",", ":"))

    @app.post("/")
    def get_task():
        asked = request.get_json()
        body = reply.replace("<id>", asked["id"]).replace(task["id"], asked["params"]["id"])
        return Response(body, content_type="application/json")

    return app
