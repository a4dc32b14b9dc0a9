"""The agent on a2a_flask, and a bare Flask view to hold it against."""

import json
import time
from contextlib import closing

from flask import Flask, Response, request

import a2a_flask
from a2a_flask import Agent, Bearer, InputRequired

from . import script


def act(turn):
    match turn.text.split():
        case ["count", chunks]:
            return map(script.chunk, range(int(chunks)))
        case ["yield", chunks]:
            return (script.chunk(number) for number in range(int(chunks)))
        case ["yield-async", chunks]:
            return async_chunks(int(chunks))
        case ["consult", port]:
            return consult(turn, int(port))
        case ["tick", count]:
            return ticks(turn, int(count))
        case ["pace", start, count]:
            return paced(start, count)
        case ["ask"]:
            return InputRequired("Which day?")
        case ["make", kind, size]:
            return script.large(kind, int(size))
        case ["file", path]:
            return turn.file(path)
        case ["read"]:
            return script.checksum(turn.message.parts[1].raw)
    return turn.message.parts


async def async_chunks(count):
    for number in range(count):
        yield script.chunk(number)


async def consult(turn, port):
    # Not at the top: the other rows measure an app without asyncio.
    import asyncio

    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(f"{turn.task.id}\n".encode())
        return (await reader.readline()).decode().strip()


def ticks(turn, count):
    for pause in script.tick_pauses(count):
        turn.sleep(pause)
        yield script.stamp()


def paced(start, count):
    for pause, text in script.beats(start, count):
        time.sleep(pause)
        yield text


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    agent = Agent("Bench", "Does as it is told.")
    agent.handler(act)
    if app.config.get("CALLERS"):
        agent.authenticate(Bearer())(lambda token: token)
    app.register_blueprint(agent.blueprint)
    app.add_url_rule("/package", "package", lambda: a2a_flask.__path__[0])
    return app


def bare_stream():
    """The same events as the agent sends for ``pace``, with nothing checked or stored."""
    _, start, count = request.get_json()["params"]["message"]["parts"][0]["text"].split()

    def events():
        yield ": open\n"
        for number, text in enumerate(paced(start, count)):
            artifact = {"artifactId": "a" * 16, "parts": [{"text": text}]}
            update = {"taskId": "t" * 36, "contextId": "c" * 36, "artifact": artifact}
            result = {"artifactUpdate": {**update, "append": True}}
            data = json.dumps({"jsonrpc": "2.0", "id": 1, "result": result})
            yield f"id: {number}\ndata: {data}\n\n"

    return Response(events(), content_type="text/event-stream")


def create_bare_app():
    app = Flask(__name__)
    app.add_url_rule("/stream", "stream", bare_stream, methods=["POST"])
    app.add_url_rule("/", "echo", lambda: request.get_json(), methods=["POST"])
    return app
