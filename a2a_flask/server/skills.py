"""A skill as its author declares it, and as the card shows it."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Final

from ..protocol import forms
from ..protocol.card import AgentCard, AgentExtension, AgentSkill
from ..protocol.content import round_trip
from ..runtime.handler.skill import Side, Skill
from ..runtime.shapes import shape_of
from .definition import Definition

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
    if skill_id in agent.router.skills or skill_id in agent.router.listed:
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
        shape = shape_of(declared, output=name == "output")
        return Side(shape, f"application/vnd.{owner}.{_word(skill_id)}.{name}.v{version}+json")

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
        entry,
        name=entry.name or skill.id,
        description=entry.description or card.description,
        tags=entry.tags or [skill.id],
        input_modes=[skill.input.media_type, forms.JSON] if skill.input else [],
        output_modes=[skill.output.media_type, forms.JSON] if skill.output else [],
    )
    declared = {*agent.router.listed, *agent.router.skills}
    card.skills = [*(each for each in card.skills if each.id in declared), round_trip(entry)]
    if agent.enforced_input_modes:
        agent.enforced_input_modes += entry.input_modes
    for side in filter(None, (skill.input, skill.output)):
        described = {"mediaType": side.media_type, "schema": side.shape.json_schema.root}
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
