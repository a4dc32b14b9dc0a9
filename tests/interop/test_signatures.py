"""Card signatures, against the official SDK's in both directions."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest
import rfc8785
from a2a.client.card_resolver import parse_agent_card
from a2a.utils import signing
from google.protobuf.json_format import MessageToDict
from joserfc import jwk, jws
from joserfc.errors import BadSignatureError
from jwt import PyJWK
from marshmallow import Schema, fields, validate

from a2a_flask import Agent, Client
from a2a_flask import protocol as p
from a2a_flask.protocol.protobuf import from_protobuf, to_protobuf
from tests.client.conftest import Peer
from tests.support.guarded import TOKEN, guarded_agent
from tests.support.receivers import Receiver
from tests.support.samples import mutated

KINDS = {"ES256": ("EC", "P-256"), "RS256": ("RSA", 2048), "EdDSA": ("OKP", "Ed25519")}

CARD = p.AgentCard(
    name="Grüße 😀 \u2028",
    description='日本語 "quoted" \x7f',
    version="1",
    supported_interfaces=[
        p.AgentInterface(
            url="https://a.example", protocol_binding="JSONRPC", protocol_version="1.0"
        )
    ],
    capabilities=p.AgentCapabilities(
        streaming=False,
        # UTF-16 and UTF-8 sort these two keys differently.
        extensions=[p.AgentExtension(uri="u", params={"😀": 1, "\ufb33": 1e21, "empty": ""})],
    ),
    security_schemes={"bearer": p.SecurityScheme.of(p.HTTPAuthSecurityScheme(scheme="Bearer"))},
    security_requirements=[
        p.SecurityRequirement(schemes={"bearer": p.StringList()}),
        p.SecurityRequirement(schemes={"bearer": p.StringList(list=["read"])}),
    ],
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[p.AgentSkill(id="s", name="n", description="d", tags=["t"])],
)


def key_pair(kid="one", alg="ES256"):
    key = jwk.generate_key(*KINDS[alg], {"kid": kid, "alg": alg})
    return key.as_dict(private=True), key.as_dict(private=False)


PRIVATE, PUBLIC = key_pair()


def signed_by_the_sdk(card, key, **header):
    return MessageToDict(
        signing.create_agent_card_signer(key, header)(parse_agent_card(p.dump(card)))
    )


def verify_with_the_sdk(document, public):
    verifier = signing.create_signature_verifier(lambda kid, jku: PyJWK(public), [public["alg"]])
    verifier(parse_agent_card(document))


@pytest.mark.parametrize("alg", KINDS)
def test_each_side_verifies_what_the_other_signs(alg):
    private, public = key_pair(alg=alg)
    verify_with_the_sdk(p.dump(p.sign_card(CARD, [private])), public)
    theirs = signed_by_the_sdk(CARD, PyJWK(private), kid="one", alg=alg, typ="JOSE")
    assert replace(p.verify_card(theirs, [public]), signatures=[]) == CARD


@pytest.mark.parametrize("headers", [{}, {"A2A-Version": "1.0"}], ids=["both versions", "1.0"])
def test_the_served_card_verifies_on_both_sides(make_app, headers):
    app = make_app(guarded_agent(), A2A_SIGNING_KEYS=[PRIVATE], A2A_PUBLIC_URL="https://a.example")
    served = app.test_client().get("/.well-known/agent-card.json", headers=headers).json
    assert p.verify_card(served, [PUBLIC]).security_requirements
    assert covers_all_of(served)
    verify_with_the_sdk(served, PUBLIC)  # last, since it takes the fields of 0.3 out of the dict


def test_a_card_with_an_integer_that_no_double_holds_is_signed(make_app):
    agent = Agent("Ledger", "Finds rows.")
    row = Schema.from_dict({"id": fields.Integer(validate=validate.Range(max=2**63 - 1))})
    agent.skill(id="find", input=row)(lambda turn, request: request)
    app = make_app(agent, A2A_SIGNING_KEYS=[PRIVATE], A2A_PUBLIC_URL="https://a.example")
    response = app.test_client().get("/.well-known/agent-card.json")
    assert str(2**63 - 1) in response.text
    dumped = p.dump(p.verify_card(response.json, [PUBLIC]))
    p.verify_card(from_protobuf(p.AgentCard, to_protobuf(p.AgentCard, dumped)), [PUBLIC])
    assert covers_all_of(json.loads(response.text, parse_int=float))  # as JavaScript reads it
    verify_with_the_sdk(response.json, PUBLIC)


def covers_all_of(served):
    """Whether a signature is over the JSON as it stands, which is what the Go SDK checks."""
    payload = rfc8785.dumps({key: value for key, value in served.items() if key != "signatures"})
    for each in served["signatures"]:
        detached = f"{each['protected']}..{each['signature']}"
        with suppress(BadSignatureError):
            return jws.deserialize_compact(detached, jwk.import_key(PUBLIC), payload=payload)
    return False


@pytest.mark.parametrize("method", ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"])
def test_the_extended_card_is_signed_as_it_is_served(make_app, method):
    app = make_app(guarded_agent(), A2A_SIGNING_KEYS=[PRIVATE], A2A_PUBLIC_URL="https://a.example")
    headers = {"Authorization": f"Bearer {TOKEN}", "A2A-Version": "0.3" if "/" in method else "1.0"}
    call = {"jsonrpc": "2.0", "id": 1, "method": method}
    served = app.test_client().post("/", json=call, headers=headers).json["result"]
    assert covers_all_of(served)
    verify_with_the_sdk(served, PUBLIC)


def test_during_a_rotation_either_key_verifies_and_afterwards_only_the_new():
    new_private, new_public = key_pair("two")
    during = p.dump(p.sign_card(CARD, [PRIVATE, new_private]))
    for public in PUBLIC, new_public:
        assert p.verify_card(during, [public]).name == CARD.name
        verify_with_the_sdk(during, public)
    after = p.sign_card(CARD, [new_private])
    assert p.verify_card(after, [PUBLIC, new_public]).name == CARD.name
    with pytest.raises(p.UntrustedAgentError):
        p.verify_card(after, [PUBLIC])


@pytest.mark.parametrize(
    "change",
    [
        {"name": "Grüsse 😀 \u2028"},
        {"supportedInterfaces": [{"url": "https://b.example"}]},
        {"supportedInterfaces": [], "url": "https://b.example"},
        {"securityRequirements": []},
        {"securitySchemes": {"bearer": {"type": "apiKey", "in": "query", "name": "k"}}},
        {"capabilities": {}},
        {"signatures": []},
        {"signatures": [{"protected": "!", "signature": "!"}]},
        {"signatures": [{"protected": "W10", "signature": "AA"}]},
    ],
    ids=lambda change: "+".join(change),
)
def test_a_changed_card_is_refused_by_both_sides(change):
    changed = {**p.dump(p.sign_card(CARD, [PRIVATE])), **change}
    with pytest.raises(p.UntrustedAgentError):
        p.verify_card(changed, [PUBLIC])
    with pytest.raises(signing.SignatureVerificationError):
        verify_with_the_sdk(changed, PUBLIC)


def test_a_signature_cannot_choose_its_algorithm():
    secret = urlsafe_b64decode(PUBLIC["x"] + "==")
    keyed_with_public_bytes = signed_by_the_sdk(CARD, secret, kid="one", alg="HS256")
    header = urlsafe_b64encode(json.dumps({"alg": "none", "kid": "one"}).encode()).decode()
    unsigned = {**p.dump(CARD), "signatures": [{"protected": header, "signature": "AA"}]}
    for forged in keyed_with_public_bytes, unsigned:
        with pytest.raises(p.UntrustedAgentError):
            p.verify_card(forged, [PUBLIC])
    with pytest.raises(p.UntrustedAgentError):
        p.verify_card(keyed_with_public_bytes, [{**PUBLIC, "alg": "HS256"}])


def test_a_signature_cannot_bring_or_point_to_its_own_key(serve):
    key_server, (other_private, other_public) = Receiver(), key_pair()
    header = {"kid": "one", "alg": "ES256", "jku": serve(key_server), "jwk": other_public}
    with pytest.raises(p.UntrustedAgentError):
        p.verify_card(signed_by_the_sdk(CARD, PyJWK(other_private), **header), [PUBLIC])
    assert p.verify_card(signed_by_the_sdk(CARD, PyJWK(PRIVATE), **header), [PUBLIC])
    assert key_server.tries == []


def test_a_client_with_trusted_keys_talks_only_to_an_agent_that_signs(make_app, serve):
    url = serve(make_app())
    with Client(url, trusted_keys=[PUBLIC]) as client, pytest.raises(p.UntrustedAgentError):
        client.send("hello")
    with Client(url) as client:
        signed = p.sign_card(client.card, [PRIVATE])
    with Client(signed, trusted_keys=[PUBLIC]) as client:
        assert client.send("hello").text == "hello"


def signed_over(payload, card):
    """The card with one signature, over these bytes."""
    header = {"alg": "ES256", "kid": "one"}
    protected, _, signature = jws.serialize_compact(header, payload, jwk.import_key(PRIVATE)).split(
        "."
    )
    return {**card, "signatures": [{"protected": protected, "signature": signature}]}


def test_default_values_are_left_out_and_absent_fields_stay_absent():
    card = {"name": "A", "description": "", "capabilities": {"streaming": False, "extensions": []}}
    payload = b'{"capabilities":{"streaming":false},"description":"","name":"A"}'
    assert p.verify_card(signed_over(payload, card), [PUBLIC]).capabilities.streaming is False


@pytest.mark.parametrize(
    "more",
    [
        {"price": {"amount": 1}},
        {"securityRequirements": []},
        {"default_input_modes": ["image/png"]},
        {"url": "https://b.example"},
    ],
    ids=str,
)
def test_a_signature_may_cover_all_that_was_served(more):
    served = {**p.dump(CARD), **more}
    signed = signed_over(rfc8785.dumps(served), served)
    assert p.verify_card(signed, [PUBLIC]).default_input_modes == ["text/plain"]
    with pytest.raises(p.UntrustedAgentError):
        p.verify_card({**signed, next(iter(more)): "changed"}, [PUBLIC])


@pytest.mark.parametrize(
    "added",
    [
        {"url": "https://b.example"},
        {"url": "https://a.example", "additionalInterfaces": [{"url": "https://b.example"}]},
        {"default_input_modes": ["image/png"]},
        {"securitySchemes": {**p.dump(CARD)["securitySchemes"], "k": {"name": "k", "in": "query"}}},
    ],
    ids=lambda added: "+".join(added),
)
def test_what_is_added_beside_a_signed_field_may_not_contradict_it(added):
    signed = p.dump(p.sign_card(CARD, [PRIVATE]))
    assert p.verify_card({**signed, "url": "https://a.example"}, [PUBLIC])
    with pytest.raises(p.UntrustedAgentError):
        p.verify_card({**signed, **added}, [PUBLIC])


def test_any_damage_gives_the_card_or_the_one_error():
    random, signed, refused = Random(1), p.dump(p.sign_card(CARD, [PRIVATE])), 0
    for _ in range(300):
        if isinstance(damaged := mutated(random, signed), dict):
            try:
                assert p.verify_card(damaged, [PUBLIC]).name == CARD.name
            except p.UntrustedAgentError:
                refused += 1
    assert refused > 150


def test_an_extended_card_is_verified_as_it_came(serve):
    peer, plain = Peer(), {"name": "Peer", "price": 1, "securitySchemes": {"a": {"type": "http"}}}
    url = serve(peer)
    plain["supportedInterfaces"] = [{"url": url, "protocolBinding": "JSONRPC"}]
    extended = {**plain, "name": "More"}
    peer.card = signed_over(rfc8785.dumps(plain), plain)
    peer.result(signed_over(rfc8785.dumps(plain), extended))
    peer.result(signed_over(rfc8785.dumps(extended), extended))
    client = Client(url, trusted_keys=[PUBLIC])
    with pytest.raises(p.UntrustedAgentError):
        client.extended_card()
    assert (client.card.name, client.extended_card().name, client.card.name) == (
        *("Peer", "More", "More"),
    )
