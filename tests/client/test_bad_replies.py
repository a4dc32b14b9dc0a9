"""Whatever an agent sends, the client returns a result or raises an error of its own tree."""

import copy
import json
import random
from contextlib import suppress

import pytest
import requests
from werkzeug import Response

from a2a_flask import A2AError, Client
from a2a_flask import protocol as p
from a2a_flask.protocol import legacy
from a2a_flask.protocol import operations as op
from tests.support.matrix import few_or_many

from .wire import chunk, snapshot, status, task

ODD = [None, True, 0, -1, 1.5, 10**30, "", "x", "\x00\n", "é😀", [], [[]], [None], {}, {"a": {}}]
ODD += ["http://", "http://[", "http://127.0.0.1:99999", "//", "0.3", "GRPC", "file:///x"]
MESSAGE = {
    "messageId": "m",
    "role": "ROLE_AGENT",
    "parts": [{"text": "a"}, {"raw": "YQ=="}, {"data": {}}],
}
TASK = task("COMPLETED", "a", contextId="c", history=[MESSAGE])
ERROR = {
    "code": 400,
    "message": "No",
    "details": p.InvalidParamsError(violations={"a": "b"}).details,
}
DIALECTS = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")]


def mutated(document, rng):
    document = copy.deepcopy(document)
    places = []

    def visit(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                visit(holder[key])

    visit(document)
    holder, key = rng.choice(places)
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD)
    return document if rng.random() < 0.97 else rng.choice(ODD)


@few_or_many(100, 250)
@pytest.mark.parametrize(("binding", "version"), DIALECTS)
def test_mutated_replies_and_streams(peer, binding, version, count):
    rng = random.Random(binding + version)
    peer.card["supportedInterfaces"] = [
        {"url": peer.url, "protocolBinding": binding, "protocolVersion": version}
    ]
    client = Client(peer.url, retry_for=0)

    def wrapped(operation, result):
        if (binding, version) == ("JSONRPC", "0.3"):
            result = legacy.downgrade_result(operation, result)
        return {"id": 1, "result": result} if binding == "JSONRPC" else result

    hook = {"taskId": "t", "id": "h", "url": "http://a.test", "authentication": {"scheme": "B"}}
    events = [snapshot("WORKING", "a"), chunk("b"), {"message": MESSAGE}, status("COMPLETED")]
    calls = [
        (lambda: client.send("x").text, [wrapped(op.SEND, {"task": TASK})]),
        (lambda: client.send("x").text, [{"error": {**ERROR, "data": ERROR["details"]}}]),
        (lambda: client.get_task("t").text, [wrapped(op.GET_TASK, TASK)]),
        (lambda: client.list_webhooks("t"), [wrapped(op.LIST_WEBHOOKS, {"configs": [hook]})]),
        (lambda: list(client.stream("x").iter_text()), [wrapped(op.SEND, e) for e in events]),
    ]
    outcomes = set()
    for _ in range(count):
        call, documents = rng.choice(calls)
        chosen = rng.randrange(len(documents))
        texts = [json.dumps(mutated(d, rng) if i == chosen else d) for i, d in enumerate(documents)]
        if len(texts) > 1:
            reply = Response(
                "".join(f"data: {t}\n\n" for t in texts), content_type="text/event-stream"
            )
        else:
            reply = Response(texts[0], rng.choice([200, 200, 200, 400, 500]))
        peer.replies[:] = [reply]
        try:
            call()
            outcomes.add("result")
        except A2AError as error:
            outcomes.add(type(error))
    assert {"result", p.InvalidAgentResponseError} < outcomes


class Refusing(requests.adapters.HTTPAdapter):
    def send(self, request, **options):
        raise requests.ConnectionError


@few_or_many(120, 300)
@pytest.mark.parametrize("old", [False, True])
def test_mutated_cards(peer, old, count):
    rng = random.Random(2)
    schemes = {"k": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}}
    schemes["h"] = {"httpAuthSecurityScheme": {"scheme": "Token"}}
    card = {
        "name": "Peer",
        "supportedInterfaces": [
            {"url": peer.url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}
        ],
        "capabilities": {"extensions": [{"uri": "u"}]},
        "securitySchemes": schemes,
        "securityRequirements": [{"schemes": {"k": {}}}],
        "skills": [{"id": "s", "security": [{"k": []}]}],
    }
    if old:
        card = {**legacy.card_for_both(card), "supportedInterfaces": None}
    session = requests.Session()
    # A mutated address must lead nowhere.
    for prefix in ("http://", "https://"):
        session.mount(prefix, Refusing())
    session.mount(f"{peer.url}/", requests.adapters.HTTPAdapter())
    done = 0
    for _ in range(count):
        peer.replies.clear()
        peer.replies.append(Response(json.dumps(mutated(card, rng))))
        peer.result({"kind": "task", **task("COMPLETED")})
        with suppress(A2AError):
            options = {"token": rng.choice([None, "t"]), "binding": "JSONRPC", "retry_for": 0}
            done += bool(Client(f"{peer.url}/card.json", session=session, **options).send("x"))
    assert count / 6 < done < count * 29 / 30


@pytest.mark.parametrize(
    "body", [b"<html>", b"", b"\xff\xfe\xfd", b"[" * 100_000, b'{"result": NaN}']
)
def test_a_body_that_is_not_a_reply_is_named_as_such(peer, client, body):
    peer.replies.append(Response(body))
    with pytest.raises(p.InvalidAgentResponseError):
        client.send("x")


def test_a_login_page_is_named_as_such(peer, client):
    peer.replies.append(Response("<form>", content_type="text/html"))
    with pytest.raises(p.InvalidAgentResponseError, match="HTML page"):
        client.send("x")


def test_pages_that_never_end_are_refused(peer, client):
    for _ in range(3):
        peer.result({"nextPageToken": "again"})
    with pytest.raises(p.InvalidAgentResponseError, match="circle"):
        list(client.list_tasks())
