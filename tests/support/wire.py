"""REST requests with no client between, for where its retries and resuming would hide things."""

import json
from contextlib import closing

import requests
from sseclient import SSEClient

from a2a_flask.protocol.messages import new_id

VERSION = {"A2A-Version": "1.0"}


def send(url, text, *, verb="send", wait=True, message_id=None, headers=None):
    message = {"messageId": message_id or new_id(), "role": "ROLE_USER", "parts": [{"text": text}]}
    return requests.post(
        f"{url}/message:{verb}",
        json={"message": message, "configuration": {"returnImmediately": not wait}},
        headers={**VERSION, **(headers or {})},
        stream=verb == "stream",
        timeout=60,
    )


def subscribe(url, task_id, after=None):
    headers = VERSION if after is None else {**VERSION, "Last-Event-ID": str(after)}
    return requests.get(
        f"{url}/tasks/{task_id}:subscribe", headers=headers, stream=True, timeout=60
    )


def events(response):
    """Each event's id and content, until the server ends the stream."""
    assert response.status_code == 200, response.text
    with closing(response):
        for event in SSEClient(response.iter_content(None)).events():
            yield event.id and int(event.id), json.loads(event.data)


def whole_log(url, task_id):
    """Of a task that has ended."""
    return list(events(subscribe(url, task_id, after=0)))


def states(log):
    statuses = (next(iter(event.values())).get("status") for _, event in log)
    return [status["state"].removeprefix("TASK_STATE_") for status in statuses if status]
