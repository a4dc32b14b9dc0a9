"""Anonymous callers are kept apart only by their ids."""

import uuid

import pytest

from a2a_flask import InvalidParamsError
from a2a_flask.testing import connect

PROXIED = {"X-Forwarded-For": "203.0.113.7"}
CALLS = {
    "contextId": lambda client, name: client.send("hi", context_id=name),
    "Idempotency-Key": lambda client, name: client.send("hi", idempotency_key=name),
    "contextId must": lambda client, name: list(client.list_tasks(context_id=name)),
}


def coming_from(app, address):
    respond = app.wsgi_app
    app.wsgi_app = lambda environ, start: respond({**environ, "REMOTE_ADDR": address}, start)
    return app


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("address", "headers"), [("203.0.113.7", {}), ("127.0.0.1", PROXIED), ("", {})]
)
def test_an_id_that_could_be_anyones_is_refused_from_afar(make_app, call, address, headers):
    client = connect(coming_from(make_app(), address), headers=headers)
    with pytest.raises(InvalidParamsError, match=f"{call}.*A2A_OPEN_TASK_LIST"):
        CALLS[call](client, "default")
    assert CALLS[call](client, str(uuid.uuid4())) is not None


@pytest.mark.parametrize("call", CALLS)
def test_it_is_taken_from_this_machine_a_known_caller_or_where_sharing_is_meant(make_app, call):
    for client in (
        connect(coming_from(make_app(), "::ffff:127.0.0.1")),
        connect(make_app(), caller="alice", headers=PROXIED),
        connect(make_app(A2A_OPEN_TASK_LIST=True), headers=PROXIED),
    ):
        assert CALLS[call](client, "1") is not None


def test_a_message_id_counts_where_it_is_the_key(make_app):
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    headers = {**PROXIED, "A2A-Version": "1.0"}
    for dedupes, status in (True, 400), (False, 200):
        http = make_app(A2A_DEDUPE_MESSAGES=dedupes).test_client()
        reply = http.post("/message:send", json={"message": message}, headers=headers)
        assert reply.status_code == status
