"""Card signatures: JSON Web Signatures over the card's RFC 8785 form."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, replace
from typing import Any, Final, TypeAlias

from ..extras import require
from .card import AgentCard, AgentCardSignature
from .codec import dump, load
from .errors import InvalidParamsError, UntrustedAgentError
from .legacy import upgrade_card
from .schemas import camel_case
from .walk import Json, rewritten, under_one_name

#: A JSON Web Key as a dict. It must name its ``kid`` and ``alg``.
Jwk: TypeAlias = Mapping[str, Any]

_MAX_SIGNATURES: Final = 32


def sign_card(card: AgentCard, keys: Iterable[Jwk]) -> AgentCard:
    """The card, signed by each private key. Two keys at once carry verifiers through a rotation.

    Implementations disagree on whether empty fields are signed, so a card that has any gets a
    signature of each kind.
    """
    return sign_as_served(card, dump(card), keys)


def sign_as_served(card: AgentCard, served: Json, keys: Iterable[Jwk]) -> AgentCard:
    """Sign a card that is to be served as that JSON, which may have members of its own.

    Some verifiers leave out the members that they do not know, so the card alone is signed too.
    """
    imported = [(jwk, _import_key(jwk)) for jwk in keys]
    from joserfc import jws

    signatures = []
    for jwk, key in imported:
        header = {"alg": jwk["alg"], "typ": "JOSE", "kid": jwk["kid"]}
        for payload in _payloads([served, dump(card), _pruned(dump(card))]):
            compact = jws.serialize_compact(header, payload, key, algorithms=[jwk["alg"]])
            protected, _, signature = compact.split(".")
            signatures.append(AgentCardSignature(protected=protected, signature=signature))
    return replace(card, signatures=signatures)


def verify_card(card: AgentCard | Mapping[str, Any], keys: Iterable[Jwk]) -> AgentCard:
    """The card, if one of the public keys signed it; else ``UntrustedAgentError``.

    Give the JSON as it was served, if you have it: parsing drops what a signature may cover. Each
    key is used with its own ``alg`` alone, and nothing is fetched: a ``jku`` or ``jwk`` in a
    signature's header is ignored.
    """
    if isinstance(card, AgentCard):
        check_signature(dump(card), keys)
        return card
    check_signature(served := dict(card), keys)
    try:
        return load(AgentCard, rewritten(AgentCard, upgrade_card(served), under_one_name))
    except InvalidParamsError as error:
        raise UntrustedAgentError(f"What was signed is not an agent card. {error}") from None


def check_signature(served: Json, keys: Iterable[Jwk]) -> None:
    """Raise ``UntrustedAgentError`` unless one of the keys signed this JSON."""
    trusted = [(jwk, _import_key(jwk)) for jwk in keys]
    from joserfc.errors import JoseError
    from joserfc.jws import JWSRegistry

    signatures = served.get("signatures")
    if not (signatures and isinstance(signatures, list)):
        raise UntrustedAgentError("The agent's card is not signed.")
    try:
        payloads = [urlsafe_b64encode(p).rstrip(b"=") for p in _payloads(_signable_forms(served))]
    except (ValueError, OverflowError, RecursionError) as error:
        raise UntrustedAgentError(f"The agent's card has no canonical form: {error}") from None
    for signature in signatures[:_MAX_SIGNATURES]:
        for jwk, key in trusted:
            try:
                header = json.loads(urlsafe_b64decode(signature["protected"] + "=="))
                if (header["kid"], header["alg"]) != (jwk["kid"], jwk["alg"]) or "crit" in header:
                    continue
                algorithm = JWSRegistry(algorithms=[jwk["alg"]]).get_alg(jwk["alg"])
                algorithm.check_key(key)
                proof = urlsafe_b64decode(signature["signature"] + "==")
                prefix = signature["protected"].encode() + b"."
                if any(algorithm.verify(prefix + payload, proof, key) for payload in payloads):
                    return
            except (JoseError, ValueError, KeyError, TypeError, RecursionError):
                continue
    raise UntrustedAgentError("No trusted key verifies the signature of the agent's card.")


def check_signing_key(jwk: Jwk) -> Jwk:
    """The key, if it can sign."""
    _import_key(jwk)
    from joserfc.errors import JoseError

    try:
        sign_card(AgentCard(name="probe"), [jwk])
    except (JoseError, ValueError):
        raise ValueError(f"The key {jwk['kid']!r} is not a private key for its alg.") from None
    return jwk


def _import_key(jwk: Jwk) -> Any:
    """The joserfc key, or a ``ValueError`` that shows nothing of it."""
    require("signing", "joserfc", "rfc8785")
    from joserfc.errors import JoseError
    from joserfc.jwk import import_key

    if not isinstance(jwk, Mapping) or not jwk.get("kid") or jwk.get("alg") in (None, "none"):
        raise ValueError('A key must be a JSON Web Key, as a dict, with a "kid" and an "alg".')
    try:
        return import_key(dict(jwk))
    except (JoseError, ValueError, KeyError, TypeError):
        raise ValueError(f"The key {jwk['kid']!r} is not a valid JSON Web Key.") from None


def _signable_forms(served: Json) -> list[Json]:
    """Each reading of the specification by which a signer may have gone."""
    forms = [served, rewritten(AgentCard, served, _without_defaults)]
    try:
        parsed = load(AgentCard, upgrade_card({**served, "signatures": None}))
    except InvalidParamsError:
        return forms
    # The official SDKs sign only the fields of 1.0. An address beside those must not be a new one.
    older = upgrade_card({**served, "supportedInterfaces": None})["supportedInterfaces"] or ()
    signed_urls = [interface.url for interface in parsed.supported_interfaces]
    if any(interface["url"] not in signed_urls for interface in older):
        return forms
    return [*forms, dump(parsed), _pruned(dump(parsed))]


def _without_defaults(model: type[Any], message: Json) -> Json:
    """The specification's rule: a default value is left out, unless its field is required."""
    defaults = {
        key: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(model)
        if not field.metadata.get("always")
        for key in (field.name, camel_case(field.name))
    }
    return {
        key: value
        for key, value in message.items()
        if not (key in defaults and type(value) is type(defaults[key]) and value == defaults[key])
    }


def _payloads(forms: list[Json]) -> list[bytes]:
    """The distinct canonical texts."""
    import rfc8785

    unsigned = ({k: v for k, v in form.items() if k != "signatures"} for form in forms)
    return list(dict.fromkeys(rfc8785.dumps(_with_doubles(form)) for form in unsigned))


def _with_doubles(value: Any) -> Any:
    """To RFC 8785 every number is a double. The library refuses an integer that it must round."""
    if isinstance(value, dict):
        return {key: _with_doubles(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_doubles, value))
    return float(value) if isinstance(value, int) and abs(value) >= 2**53 else value


def _pruned(value: Any) -> Any:
    """Without empty strings, arrays and objects, as the Python and JavaScript SDKs sign."""
    empty: tuple[Any, ...] = (None, "", [], {})
    if isinstance(value, dict):
        return {k: kept for k, v in value.items() if (kept := _pruned(v)) not in empty}
    if isinstance(value, list):
        return [kept for item in value if (kept := _pruned(item)) not in empty]
    return value
