"""JSON-RPC by hand, so that neither library's client colours a server's figure."""

import http.client
import json
import time
import uuid
from contextlib import closing

HEADERS = {"Content-Type": "application/json", "A2A-Version": "1.0"}
COMPLETED = "TASK_STATE_COMPLETED"


class WrongReply(Exception):
    pass


def expect(actual, expected, what):
    if actual != expected:
        raise WrongReply(f"{what}: got {str(actual)[:200]}, expected {str(expected)[:200]}")


def envelope(method, params, request_id=1):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def saying(text, *more_parts, message_id=None):
    parts = [{"text": text}, *more_parts]
    message_id = message_id or str(uuid.uuid4())
    return {"message": {"messageId": message_id, "role": "ROLE_USER", "parts": parts}}


def result_in(body):
    document = json.loads(body)
    expect(document.get("error"), None, "the error")
    return document["result"]


def answer_of(task):
    """The parts of a completed task's artifacts."""
    expect(task["status"]["state"], COMPLETED, "the state")
    return [part for artifact in task["artifacts"] for part in artifact["parts"]]


def events_in(lines):
    return (result_in(line[5:]) for line in lines if line.startswith(b"data:"))


def chunk_in(event):
    """Empty for an event that brings no text."""
    parts = event["artifactUpdate"]["artifact"]["parts"] if "artifactUpdate" in event else []
    return "".join(part["text"] for part in parts)


class Line(closing):
    """One kept-alive connection. ``seconds`` is how long its last exchange took."""

    def __init__(self, server, **headers):
        self._headers = {**HEADERS, **headers}
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
        self._connection.connect()
        super().__init__(self._connection)
        self.seconds = None

    def __enter__(self):
        return self

    def open(self, method, params, caller=None):
        return self.post(envelope(method, params).encode(), caller)

    def post(self, body, caller=None):
        headers = self._headers | ({"Authorization": f"Bearer {caller}"} if caller else {})
        self._started = time.perf_counter()
        self._connection.request("POST", "/", body, headers)
        response = self._connection.getresponse()
        expect(response.status, 200, "the status")
        return response

    def read(self, method, params, caller=None):
        body = self.open(method, params, caller).read()
        self.seconds = time.perf_counter() - self._started
        return body

    def call(self, method, params, caller=None):
        return result_in(self.read(method, params, caller))

    def echo(self, text, caller=None):
        task = self.call("SendMessage", saying(text), caller)["task"]
        expect(answer_of(task), [{"text": text}], "the echo")
        return task
