"""An agent with careless handlers, and callers who misbehave on raw sockets."""

import json
import socket
import threading

from flask import Flask, current_app, request

from a2a_flask import Agent
from tests.support import fragile
from tests.support.raw import message

UNRULY = "tests.runtime.unruly:create_app()"


def knot():
    value = {}
    value["left"] = value["right"] = value
    return value


def act(turn):
    match turn.text.split():
        case ["knot", "returned"]:
            return knot()
        case ["knot", "yielded"]:
            return iter([knot()])
        case ["knot", "remembered"]:
            turn.memory.update(knot())
            return turn.checkpoint()
        case ["say", size]:
            return "x" * int(size)
        case ["hang"]:
            fragile.Stage(current_app.config["STAGE"]).note_run(turn)
            return threading.Event().wait()
    return fragile.act(turn)


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    agent = Agent("Unruly", "Takes no care.")
    agent.handler(act)
    app.register_blueprint(agent.blueprint)

    @app.before_request
    def read_signed_body():
        if "X-Signed" in request.headers:
            request.get_data()

    return app


def send_body(text, *parts, wait=True):
    said = message(parts=[{"text": text}, *parts])
    return json.dumps({"message": said, "configuration": {"returnImmediately": not wait}}).encode()


def raw_send(server, body, *, promised=None, headers=b""):
    """The socket of a send, which takes in as little as it can until it is read."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(
        b"POST /message:send HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"%bContent-Length: %d\r\n\r\n%b" % (headers, promised or len(body), body)
    )
    return connection
