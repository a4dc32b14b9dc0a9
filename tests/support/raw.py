"""Requests and replies as they are on the wire, with no A2A client in between."""

import json

from a2a_flask.store.records import Phase


def message(text="hello", **fields):
    return {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def legacy_message(text="hello", **fields):
    parts = [{"kind": "text", "text": text}]
    return {"kind": "message", "messageId": "m", "role": "user", "parts": parts, **fields}


def envelope(method, params=None, **fields):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params, **fields}


def rpc(http, method, params=None, path="/", **options):
    """``http`` is a Flask test client."""
    return http.post(path, json=envelope(method, params), **options)


def send(http, text="hello", wait=True, headers=None, **fields):
    """The task that a message makes."""
    params = {"message": message(text, **fields), "configuration": {"returnImmediately": not wait}}
    return rpc(http, "SendMessage", params, headers=headers).json["result"]["task"]


def events(response):
    """The id and data of each server-sent event, as it arrives."""
    assert response.mimetype == "text/event-stream", response.text
    unread, event_id = b"", None
    try:
        for piece in response.response:
            *lines, unread = (unread + piece).split(b"\n")
            for line in lines:
                if line.startswith(b"id: "):
                    event_id = line[4:].decode()
                elif line.startswith(b"data: "):
                    yield event_id, json.loads(line[6:])
    finally:
        response.close()


def details(document):
    """An error's ``google.rpc`` objects by their short names, from either HTTP binding."""
    found = document["error"].get("data") or document["error"]["details"]
    return {
        detail["@type"].removeprefix("type.googleapis.com/google.rpc."): detail for detail in found
    }


def reason(document):
    return details(document)["ErrorInfo"]["reason"]


def bad_fields(document):
    return [each["field"] for each in details(document)["BadRequest"]["fieldViolations"]]


def stored_tasks(app):
    """The rows of every caller."""
    site = app.extensions["a2a_flask"]
    store, agent = site.serving().store, site.main_mount.agent.id
    return [row for phase in Phase for row in store.each_in_phase(agent, phase)]
