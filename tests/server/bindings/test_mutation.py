"""Generated and damaged requests, on every binding: no internal error, and no hang."""

import json
import logging
from collections import Counter
from dataclasses import fields, replace
from random import Random
from urllib.parse import quote

import grpc
import pytest

from a2a_flask import Bearer, Role
from a2a_flask import protocol as p
from a2a_flask.protocol import legacy, protobuf
from a2a_flask.protocol import operations as op
from a2a_flask.protocol.schemas import camel_case
from a2a_flask.server.bindings import grpc as grpc_server
from tests.support.matrix import few_or_many
from tests.support.raw import envelope, events, reason, send
from tests.support.receivers import Receiver
from tests.support.samples import ODD_VALUES, mutated, random_message
from tests.support.scripted import scripted_agent

pytestmark = few_or_many(28, 40)

HEADERS = ["A2A-Version", "A2A-Extensions", "Idempotency-Key", "Last-Event-ID", "traceparent"]


class Target:
    """An agent with everything turned on, and a source of requests that reach deep into it."""

    def __init__(self, make_app, receiver_url, seed, count):
        agent = scripted_agent()
        agent.authenticate(Bearer(), optional=True)(lambda token: "everyone")
        agent.extended_card(lambda card, caller: card)
        self.app = make_app(agent, A2A_DATABASE_URL="memory://", A2A_PUSH_ALLOW=["127.0.0.1"])
        self.http = self.app.test_client()
        self.random = Random(seed)
        self._receiver_url, self._count = receiver_url, count

    def documents(self, operation):
        for _ in range(self._count):
            yield p.dump(self._aimed(random_message(self.random, operation.request), operation))

    def _aimed(self, request, operation):
        random, changes = self.random, {}
        task_id = send(self.http, random.choice(["ask", "hello"]))["id"]
        if operation in (op.GET_WEBHOOK, op.LIST_WEBHOOKS, op.DELETE_WEBHOOK):
            webhook = {"id": task_id, "url": self._receiver_url}
            self.http.post(f"/tasks/{task_id}/pushNotificationConfigs", json=webhook)
        if random.random() < 0.8:
            changes = {"tenant": "", "task_id": task_id, "page_token": "", "history_length": 1}
            changes |= {"page_size": 2, "id": task_id}
        changes["url"] = self._receiver_url
        request = replace(
            request, **{f.name: changes[f.name] for f in fields(request) if f.name in changes}
        )
        if isinstance(request, p.SendMessageRequest):
            request.message.role, request.message.task_id = Role.USER, random.choice(["", task_id])
            if request.configuration and request.configuration.task_push_notification_config:
                request.configuration.task_push_notification_config.url = self._receiver_url
        return request

    def maybe_mutated(self, document):
        while self.random.random() < 0.6:
            document = mutated(self.random, document)
        return document

    def headers(self):
        if self.random.random() < 0.7:
            return {}
        return {self.random.choice(HEADERS): json.dumps(self.random.choice(ODD_VALUES))[:400]}

    def maybe_damaged(self, body):
        if not body or self.random.random() < 0.85:
            return body
        place = self.random.randrange(len(body))
        # Cut rather than altered, so that no webhook's address can turn into another.
        return self.random.choice([body[:place], body[place:], body + self.random.randbytes(3)])

    def outcome(self, response):
        if response.status_code == 204:
            return "OK"
        if response.mimetype == "text/event-stream":
            # A subscription to a paused task stays open, and may have nothing to say.
            if "Last-Event-ID" in response.request.headers:
                response.close()
                return "OK"
            document = next(events(response))[1]
        else:
            document = response.json
        return reason(document) if "error" in document else "OK"


@pytest.fixture
def target(make_app, serve, request, caplog, operation, count):
    seed = f"{request.node.originalname}[{operation.name}]"
    yield Target(make_app, serve(Receiver()), seed, count)
    assert [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []


def check(outcomes):
    assert not {"INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"} & set(outcomes)
    assert outcomes["OK"] and len(outcomes) > 1, outcomes


def each_of(operations):
    return pytest.mark.parametrize("operation", operations, ids=lambda operation: operation.name)


def post_rpc(target, method, params):
    document = envelope(method, target.maybe_mutated(params))
    if target.random.random() < 0.2:
        document = mutated(target.random, document)
    body = target.maybe_damaged(json.dumps(document).encode())
    response = target.http.post(
        "/", data=body, content_type="application/json", headers=target.headers()
    )
    return target.outcome(response)


@each_of(op.OPERATIONS)
def test_json_rpc_survives(target, operation):
    check(Counter(post_rpc(target, operation.name, d) for d in target.documents(operation)))


@each_of(op.BY_LEGACY_NAME.values())
def test_protocol_0_3_survives(target, operation):
    older = (legacy.downgrade_params(operation, d) for d in target.documents(operation))
    check(Counter(post_rpc(target, operation.legacy_name, params) for params in older))


@each_of(op.OPERATIONS)
def test_rest_survives(target, operation):
    outcomes = Counter()
    for document in target.documents(operation):
        names = {
            name: quote(document.pop(camel_case(name), "") or "x", safe="")
            for name in ("tenant", "task_id", "id")
            if f"{{{name}}}" in operation.path or name in document.keys() & {"tenant"}
        }
        path = (("/{tenant}" if "tenant" in names else "") + operation.path).format(**names)
        verb, params = target.random.choice(operation.verbs), target.maybe_mutated(document)
        if verb == "POST":
            body = target.maybe_damaged(json.dumps(params).encode())
            options = {"data": body, "content_type": op.A2A_JSON}
        else:
            options = {"query_string": params if isinstance(params, dict) else {"tenant": params}}
        headers = {"A2A-Version": "1.0", **target.headers()}
        outcomes[
            target.outcome(target.http.open(path, method=verb, headers=headers, **options))
        ] += 1
    check(outcomes)


@each_of(op.OPERATIONS)
def test_grpc_survives(target, operation, stack):
    server, port = grpc_server.start(target.app.extensions["a2a_flask"].main_mount, "127.0.0.1:0")
    stack.callback(lambda: server.stop(0).wait())
    channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}"))
    method = channel.unary_stream(protobuf.method_path(operation))
    outcomes = Counter()
    for document in target.documents(operation):
        try:
            data = protobuf.to_protobuf(operation.request, target.maybe_mutated(document))
        except (ValueError, TypeError):
            data = protobuf.to_protobuf(operation.request, document)
        metadata = [(k.lower(), v) for k, v in target.headers().items() if k != "Last-Event-ID"]
        call = method(target.maybe_damaged(data), timeout=60, metadata=metadata)
        try:
            next(call)
            outcomes["OK"] += 1
        except grpc.RpcError as error:
            outcomes[error.code().name] += 1
        call.cancel()
    check(outcomes)
