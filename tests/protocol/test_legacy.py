"""Translation to and from protocol 0.3. tests/interop/legacy holds it to that version's SDK."""

from contextlib import suppress
from random import Random

import pytest

from a2a_flask import protocol as p
from a2a_flask.protocol import legacy
from a2a_flask.protocol import operations as op
from tests.support.samples import mutated, random_message

OLD_CARD = {
    "name": "Old",
    "description": "Speaks 0.3.",
    "url": "https://old.example/rpc",
    "protocolVersion": "0.3.0",
    "additionalInterfaces": [{"url": "old.example:443", "transport": "GRPC"}],
    "supportsAuthenticatedExtendedCard": True,
    "capabilities": {"streaming": True},
    "securitySchemes": {
        "key": {"type": "apiKey", "in": "query", "name": "k"},
        "oauth": {
            "type": "oauth2",
            "flows": {
                "implicit": None,
                "password": {"tokenUrl": "p", "scopes": {}},
                "clientCredentials": {"tokenUrl": "c", "scopes": {}},
            },
        },
    },
    "security": [{"key": []}, {"oauth": ["read"]}],
    "skills": [{"id": "s", "security": [{"oauth": ["write"]}]}],
}


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ({"text": "a", "metadata": {"k": 1}}, {"kind": "text", "text": "a", "metadata": {"k": 1}}),
        (
            {"raw": "YQ==", "filename": "a", "mediaType": "a/b"},
            {"kind": "file", "file": {"bytes": "YQ==", "name": "a", "mimeType": "a/b"}},
        ),
        ({"url": "u"}, {"kind": "file", "file": {"uri": "u"}}),
        ({"data": {"role": "user"}}, {"kind": "data", "data": {"role": "user"}}),
        (
            {"data": None},
            {"kind": "data", "data": {"value": None}, "metadata": {"data_part_compat": True}},
        ),
    ],
)
def test_a_part_has_exactly_this_older_form(new, old):
    current = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [new]}}
    older = {"kind": "message", "messageId": "m", "role": "agent", "parts": [old]}
    assert legacy.downgrade_event(current) == older
    assert p.dump(p.load(p.StreamResponse, legacy.upgrade_event(older))) == current


@pytest.mark.parametrize(
    ("new", "old"),
    [("INPUT_REQUIRED", "input-required"), ("CANCELED", "canceled"), ("UNSPECIFIED", "unknown")],
)
def test_a_status_update_has_exactly_this_older_form(new, old):
    ids = {"taskId": "t", "contextId": "c"}
    current = {"statusUpdate": {**ids, "status": {"state": f"TASK_STATE_{new}"}}}
    older = {"kind": "status-update", **ids, "status": {"state": old}, "final": True}
    assert legacy.downgrade_event(current, final=True) == older
    assert p.dump(p.load(p.StreamResponse, legacy.upgrade_event(older))) == current


@pytest.mark.parametrize(("blocking", "at_once"), [(True, False), (False, True), (None, False)])
def test_a_send_blocks_unless_it_says_otherwise(blocking, at_once):
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "a"}]}
    params = {"message": message, "configuration": {"blocking": blocking}}
    request = p.load(p.SendMessageRequest, legacy.upgrade_params(op.SEND, params))
    assert request.configuration.return_immediately is at_once


def test_an_older_card_reads_as_a_current_one():
    card = p.load(p.AgentCard, legacy.upgrade_card(OLD_CARD))
    assert [(i.url, i.protocol_binding, i.protocol_version) for i in card.supported_interfaces] == [
        ("https://old.example/rpc", "JSONRPC", "0.3"),
        ("old.example:443", "GRPC", "0.3"),
    ]
    assert card.capabilities == p.AgentCapabilities(streaming=True, extended_agent_card=True)
    assert card.security_schemes["key"].scheme == p.APIKeySecurityScheme(location="query", name="k")
    # Of several flows, the one that is not deprecated.
    assert card.security_schemes["oauth"].scheme.flows.client_credentials.token_url == "c"
    assert card.security_requirements[1].schemes["oauth"].list == ["read"]
    assert card.skills[0].security_requirements[0].schemes["oauth"].list == ["write"]


def test_a_card_for_both_versions_reads_as_the_card_it_was_made_of():
    random = Random(2)
    for _ in range(100):
        card = random_message(random, p.AgentCard)
        card.supported_interfaces.append(
            p.AgentInterface(url="u", protocol_binding="JSONRPC", protocol_version="0.3")
        )
        assert p.load(p.AgentCard, legacy.upgrade_card(legacy.card_for_both(p.dump(card)))) == card


@pytest.mark.parametrize("operation", op.BY_LEGACY_NAME.values(), ids=lambda each: each.name)
def test_whatever_a_peer_answers_is_read_or_refused_by_the_schemas(operation):
    random, read = Random(operation.name), 0
    for _ in range(150):
        current = p.dump(random_message(random, operation.response))
        if operation is op.EXTENDED_CARD:
            older = OLD_CARD
        elif operation.streams:
            older = legacy.downgrade_event(current)
        else:
            older = legacy.downgrade_result(operation, current)
        with suppress(p.InvalidParamsError):
            p.load(operation.response, legacy.upgrade_result(operation, mutated(random, older)))
            read += 1
    assert 0 < read < 150
