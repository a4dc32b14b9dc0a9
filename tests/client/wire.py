"""Small protocol documents for a scripted peer."""

import socket
import threading

from werkzeug import Response


def task(state, text=None, **more):
    artifacts = [] if text is None else [{"artifactId": "a", "parts": [{"text": text}]}]
    return {"id": "t", "status": {"state": f"TASK_STATE_{state}"}, "artifacts": artifacts, **more}


def snapshot(state, text=None):
    return {"task": task(state, text)}


def status(state, **more):
    return {"statusUpdate": {"taskId": "t", "status": {"state": f"TASK_STATE_{state}"}, **more}}


def chunk(text, append=True):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    return {"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": append}}


def closed_port(stack):
    """A URL at which connections are refused, and which nothing else can take meanwhile."""
    bound = stack.enter_context(socket.socket())
    bound.bind(("127.0.0.1", 0))
    return f"http://127.0.0.1:{bound.getsockname()[1]}"


def stalled(stack):
    """A WSGI app that answers nothing until the test is over."""
    over = threading.Event()
    stack.callback(over.set)
    return lambda *arguments: over.wait() and Response(status=503)(*arguments)
