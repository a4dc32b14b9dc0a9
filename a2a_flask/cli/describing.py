"""Cards and task lists, for people."""

from collections.abc import Iterator
from datetime import UTC

from ..protocol.card import AgentCard
from ..protocol.forms import Typed, skill_types
from ..protocol.messages import Role, Task
from ..protocol.security import (
    APIKeySecurityScheme,
    HTTPAuthSecurityScheme,
    MutualTlsSecurityScheme,
    OAuth2SecurityScheme,
    Scheme,
)
from .answer import state_name
from .forms import field_lines
from .terminal import one_line

_SUBJECT_LENGTH = 50


def card_lines(card: AgentCard) -> Iterator[str]:
    yield one_line(f"{card.name} {card.version}")
    yield one_line(card.description)
    yield ""
    for label, values in _card_facts(card).items():
        for index, value in enumerate(filter(None, values)):
            yield f"{'' if index else label:<12}{one_line(value)}"
    for skill in card.skills:
        tags = f" [{', '.join(skill.tags)}]" if skill.tags else ""
        yield ""
        yield f"{'Skill':<12}{one_line(f'{skill.name} ({skill.id}){tags}')}"
        for line in filter(None, (skill.description, *(f"> {each}" for each in skill.examples))):
            yield f"{'':<12}{one_line(line)}"
        takes, gives = skill_types(card, skill)
        yield from _typed_lines("  takes", takes, skill.input_modes)
        yield from _typed_lines("  gives", gives, skill.output_modes)


def _typed_lines(label: str, typed: Typed | None, modes: list[str]) -> Iterator[str]:
    lines = [", ".join(modes)] if modes else []
    if typed and typed.schema is not None:
        lines = field_lines(typed.schema)
    elif typed:
        lines = [f"{typed.media_type}, as described at {typed.url}"]
    for index, line in enumerate(lines):
        yield f"{'' if index else label:<12}{one_line(line)}"


def _card_facts(card: AgentCard) -> dict[str, list[str]]:
    able = card.capabilities
    features = {
        "streaming": able.streaming,
        "webhooks": able.push_notifications,
        "extended card": able.extended_agent_card,
    }
    return {
        "Provider": [f"{card.provider.organization} {card.provider.url}"] if card.provider else [],
        "Manual": [card.documentation_url or ""],
        "Interfaces": [
            f"{each.protocol_binding} {each.protocol_version} at {each.url}"
            + (f" for tenant {each.tenant}" if each.tenant else "")
            for each in card.supported_interfaces
        ],
        "Features": [", ".join(name for name, has in features.items() if has)],
        "Credentials": [_scheme(each.scheme) for each in card.security_schemes.values()],
        "Extensions": [each.uri + " (required)" * each.required for each in able.extensions],
        "Takes": [", ".join(card.default_input_modes)],
        "Gives": [", ".join(card.default_output_modes)],
    }


def _scheme(scheme: Scheme) -> str:
    if isinstance(scheme, APIKeySecurityScheme):
        return f"API key in the {scheme.location} {scheme.name}"
    if isinstance(scheme, HTTPAuthSecurityScheme):
        return f"HTTP {scheme.scheme}"
    if isinstance(scheme, MutualTlsSecurityScheme):
        return "TLS client certificate"
    return "OAuth 2.0 token" if isinstance(scheme, OAuth2SecurityScheme) else "OpenID Connect token"


def task_row(task: Task) -> str:
    stamp = task.status.timestamp
    updated = stamp.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if stamp else "-"
    subject = one_line(next((m.text for m in task.history if m.role is Role.USER), ""))
    if len(subject) > _SUBJECT_LENGTH:
        subject = f"{subject[: _SUBJECT_LENGTH - 3]}..."
    return f"{one_line(task.id)}  {state_name(task.state):<14}  {updated}  {subject}".rstrip()
