"""The Agent Card, derived from what the author declared and the app's settings."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Final

from ..protocol import forms, jsontext, legacy
from ..protocol import operations as op
from ..protocol.card import (
    IDEMPOTENCY_EXTENSION,
    RESUME_EXTENSION,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentSkill,
)
from ..protocol.codec import clone, dump
from ..protocol.content import round_trip
from ..protocol.forms import INPUT_EXTENSION
from ..protocol.security import SecurityRequirement, SecurityScheme, StringList
from ..protocol.signing import sign_as_served
from ..skills import schema_of
from ..skills.skill import Side, Skill
from .definition import Definition
from .site import Mount

_OUR_EXTENSIONS: Final = (
    AgentExtension(
        uri=IDEMPOTENCY_EXTENSION,
        description="Sends from one caller with one Idempotency-Key header are one send.",
    ),
    AgentExtension(
        uri=RESUME_EXTENSION,
        description="SubscribeToTask with a Last-Event-ID header sends just the later events.",
    ),
    AgentExtension(
        uri=INPUT_EXTENSION,
        description="A question may carry the JSON Schema of its answer.",
        params={"jsonschema_draft": "2020-12"},
    ),
)


def describe(
    card: AgentCard,
    skills: Iterable[AgentSkill | Mapping[str, Any]],
    extensions: Iterable[AgentExtension],
) -> AgentCard:
    """The author's part of the card, checked, with nothing that the protocol requires empty."""
    if not (card.name and card.description and card.version):
        raise ValueError("An agent needs a name, a description and a version.")
    slug = re.sub(r"\W+", "-", str(card.name).lower()).strip("-") or "agent"
    given = [s if isinstance(s, AgentSkill) else AgentSkill(**s) for s in skills]
    card.skills = [_filled(skill, card) for skill in given or [AgentSkill(id=slug, name=card.name)]]
    card.default_input_modes = card.default_input_modes or ["text/plain"]
    card.default_output_modes = card.default_output_modes or ["text/plain"]
    card.capabilities.extensions = list(extensions)
    card.capabilities.extensions += [e for e in _OUR_EXTENSIONS if not card.supports(e.uri)]
    return _checked(card)


def _filled(skill: AgentSkill, card: AgentCard) -> AgentSkill:
    return replace(
        skill,
        name=skill.name or skill.id,
        description=skill.description or card.description,
        tags=skill.tags or [skill.id],
    )


def _checked(card: AgentCard) -> AgentCard:
    for skill in card.skills:
        if skill.security_requirements:
            raise ValueError(
                f"The skill {skill.id!r} declares security requirements, which nothing would "
                "enforce. Use @agent.authenticate, and @agent.before_message for one skill."
            )
    return round_trip(card)


def public_card(mount: Mount, root_url: str, tenant: str) -> AgentCard:
    agent, settings = mount.agent, mount.site.settings
    url = (settings.public_url or root_url) + mount.prefix
    rpc_url = url if url.count("/") > 2 else f"{url}/"
    addresses = [(rpc_url, op.JSONRPC, op.VERSION)]
    # On REST, the tenant must be one segment of a path, and not one that the routes use.
    if "/" not in tenant and tenant not in (".", "..", "tasks"):
        addresses.append((url, op.REST, op.VERSION))
    if mount.grpc_url:
        addresses.append((mount.grpc_url, op.GRPC, op.VERSION))
    # Protocol 0.3 has no tenants.
    if op.LEGACY_VERSION in settings.versions and not tenant:
        addresses.append((rpc_url, op.JSONRPC, op.LEGACY_VERSION))
    card = clone(agent.card)
    card.supported_interfaces = [
        AgentInterface(url=address, protocol_binding=binding, protocol_version=v, tenant=tenant)
        for address, binding, v in addresses
    ]
    card.capabilities.streaming = True
    card.capabilities.push_notifications = bool(settings.push_allow)
    if agent.extended_card and agent.authenticators:
        card.capabilities.extended_agent_card = True
    card.security_schemes = {
        a.name: SecurityScheme.of(clone(a.scheme)) for a in agent.authenticators
    }
    if not any(each.optional for each in agent.authenticators):
        card.security_requirements = [
            SecurityRequirement(schemes={each.name: StringList(list=each.scopes[:])})
            for each in agent.authenticators
        ]
    return card


def extended_card(mount: Mount, root_url: str, tenant: str, caller: str) -> AgentCard | None:
    """The author's card for a caller. What the server enforces is not the author's to restate."""
    public = public_card(mount, root_url, tenant)
    card = mount.agent.extended_card(clone(public), caller) if mount.agent.extended_card else None
    if card is None:
        return None
    card = replace(
        card,
        supported_interfaces=public.supported_interfaces,
        capabilities=public.capabilities,
        security_schemes=public.security_schemes,
        security_requirements=public.security_requirements,
    )
    return _signed(mount, _checked(card), _serves_both(public))


def served_card(mount: Mount, root_url: str, tenant: str, pure: bool) -> tuple[bytes, str]:
    """The public card's JSON and its ETag, which is the same in every process."""
    card = public_card(mount, root_url, tenant)
    both = not pure and _serves_both(card)
    key_ids = [key["kid"] for key in mount.site.settings.signing_keys]
    etag = hashlib.sha256(jsontext.encode([dump(card), both, key_ids])).hexdigest()[:32]
    document = dump(_signed(mount, card, both))
    return jsontext.encode(legacy.card_for_both(document) if both else document), etag


def _serves_both(card: AgentCard) -> bool:
    return card.supported_interfaces[-1].protocol_version == op.LEGACY_VERSION


def _signed(mount: Mount, card: AgentCard, both: bool) -> AgentCard:
    """With ``both``, a signature also covers the card as it is served with the fields of 0.3."""
    if not (keys := mount.site.settings.signing_keys):
        return card
    return sign_as_served(card, legacy.card_for_both(dump(card)) if both else dump(card), keys)


_LONGEST_WORD: Final = 40
_ABOUT: Final = {
    forms.SCHEMAS_EXTENSION: "The JSON Schemas of what the skills take and give.",
    forms.HINTS_EXTENSION: "The media type by which to call each skill.",
}


def skill_of(
    agent: Definition, function: Callable[..., object], skill_id: str, takes: object, gives: object
) -> Skill:
    """Return the skill for a function, or raise the author's error."""
    skill_id = skill_id or getattr(function, "__name__", "<lambda>")
    if skill_id == "<lambda>":
        raise ValueError("This function has no name to be the skill's id. Give one with id=.")
    if skill_id in {*agent.router.skills, *agent.router.private, *agent.router.listed}:
        raise ValueError(f"The agent {agent.card.name!r} already has a skill {skill_id!r}.")
    arguments = ("turn",) if takes is None else ("turn", "request")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError:
        has = "no" if takes is None else "an"
        raise TypeError(
            f"The skill {skill_id!r} has {has} input schema, so its function must take "
            f"({', '.join(arguments)})."
        ) from None
    major = re.search(r"\d{1,9}", agent.card.version)
    owner, version = _word(agent.id.lower().replace(" ", "-")), major[0] if major else "1"

    def side(declared: object, name: str) -> Side | None:
        if declared is None:
            return None
        schema = schema_of(declared, output=name == "output")
        return Side(schema, f"application/vnd.{owner}.{_word(skill_id)}.{name}.v{version}+json")

    return Skill(skill_id, side(takes, "input"), side(gives, "output"))


def _word(name: str) -> str:
    """Return a name as it can stand in a media type, which has only ASCII and knows no case."""
    word = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:_LONGEST_WORD]
    if word == name:
        return word
    return f"{word}-{hashlib.sha256(name.encode()).hexdigest()[:6]}".lstrip("-")


def as_texts(examples: Iterable[str | Mapping[str, Any]]) -> list[str]:
    listed = [examples] if isinstance(examples, str | Mapping) else examples
    return [
        each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in listed
    ]


def publish(agent: Definition, skill: Skill, entry: AgentSkill) -> None:
    """Put a skill and its schemas on the card, in place of the one that stood for the agent."""
    card = agent.card
    entry = replace(
        _filled(entry, card),
        input_modes=[skill.input.media_type, forms.JSON] if skill.input else [],
        output_modes=[skill.output.media_type, forms.JSON] if skill.output else [],
    )
    declared = {*agent.router.listed, *agent.router.skills}
    card.skills = [*(each for each in card.skills if each.id in declared), round_trip(entry)]
    if agent.enforced_input_modes:
        agent.enforced_input_modes += entry.input_modes
    for side in filter(None, (skill.input, skill.output)):
        described = {"mediaType": side.media_type, "schema": side.schema.json_schema.root}
        _params(card, forms.SCHEMAS_EXTENSION).setdefault("schemas", []).append(described)
    if skill.input:
        modes = {forms.SKILL_ID: skill.id, "canonicalInputMode": skill.input.media_type}
        if skill.output:
            modes["canonicalOutputMode"] = skill.output.media_type
        _params(card, forms.HINTS_EXTENSION).setdefault("skills", []).append(modes)


def _params(card: AgentCard, uri: str) -> dict[str, Any]:
    extensions = card.capabilities.extensions
    if not card.supports(uri):
        extensions.append(AgentExtension(uri=uri, description=_ABOUT[uri]))
    extension = next(each for each in extensions if each.uri == uri)
    extension.params = extension.params or {}
    return extension.params
