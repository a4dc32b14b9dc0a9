"""The wire of typed skills and of forms, as three draft extensions of the protocol define it.

Media Type Schemas gives the schemas of media types, and Skill Invocation Hints the types that each
skill takes and gives. Structured Input lets a question carry the schema of its answer.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Final, NamedTuple

from .card import AgentCard, AgentSkill
from .fields import rfc_3339
from .json_schema import member
from .messages import Message, Part, TaskStatus

SCHEMAS_EXTENSION: Final = "https://a2a-protocol.org/extensions/media-type-schemas/v1"
HINTS_EXTENSION: Final = "https://a2a-protocol.org/extensions/skill-invocation-hints/v1"
INPUT_EXTENSION: Final = (
    "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1"
)
#: In a message's metadata: the id of the skill that it is for.
SKILL_ID: Final = "skillId"
JSON: Final = "application/json"

#: The roles that a data part can have in a form.
SCHEMA: Final = "input_schema"
ERRORS: Final = "validation_error"
ANSWER: Final = "structured_input"


def essence(media_type: str) -> str:
    """Return a media type in lower case, without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


class Typed(NamedTuple):
    """A media type that a card describes."""

    media_type: str
    #: None if the card gives only the ``url`` at which it is.
    schema: Any
    url: str


def skill_types(card: AgentCard, skill: AgentSkill) -> tuple[Typed | None, Typed | None]:
    """Return what a skill takes and what it gives, each if the card has a schema for it."""
    declared = {each.uri: each.params for each in card.capabilities.extensions}
    params = declared.get(SCHEMAS_EXTENSION)
    # An earlier draft, under the same URI, listed the skills beside the schemas.
    entries = member(declared.get(HINTS_EXTENSION), "skills", list) + member(params, "skills", list)
    canonical = next((each for each in entries if member(each, SKILL_ID, str) == skill.id), None)

    def described(modes: Iterable[str]) -> Typed | None:
        for mode in filter(None, modes):
            for entry in member(params, "schemas", list):
                if essence(member(entry, "mediaType", str)) == essence(mode):
                    return Typed(mode, entry.get("schema"), member(entry, "url", str))
        return None

    return (
        described([member(canonical, "canonicalInputMode", str), *skill.input_modes]),
        described([member(canonical, "canonicalOutputMode", str), *skill.output_modes]),
    )


def tag_of(part: Part) -> dict[str, Any]:
    """Return what a part says of its role in a form. It is empty for any other part."""
    return {} if part.data is None else member(part.metadata, INPUT_EXTENSION, dict)


def tagged(part: Part, role: str, **details: object) -> Part:
    """Return the part with a role in a form. Details that are None are left as they were."""
    tag = {**tag_of(part), "type": role, **{k: v for k, v in details.items() if v is not None}}
    return replace(part, metadata={**(part.metadata or {}), INPUT_EXTENSION: tag})


def parts_in_role(message: Message | None, role: str) -> list[Part]:
    return [part for part in (message.parts if message else ()) if tag_of(part).get("type") == role]


def form_in(question: Message | None) -> Part | None:
    """Return the part that holds the schema of a question's answer, if it has one."""
    return next(iter(parts_in_role(question, SCHEMA)), None)


def relayed_form(part: Part, task_id: str, asker: str) -> Part:
    """Return a part of another agent's question as we pass it on.

    A form's id is unique only in the task that asks, so ours begins with that task's.
    """
    tag = tag_of(part)
    if tag.get("type") != SCHEMA:
        return part
    form_id = f"{task_id}/{tag['id']}" if "id" in tag else None
    return tagged(part, SCHEMA, id=form_id, asked_by=tag.get("asked_by", asker))


def relayed_answer(part: Part, task_id: str) -> Part:
    """Return a part of our caller's reply as we pass it back to the task that asked."""
    tag = tag_of(part)
    if tag.get("type") != ANSWER or not isinstance(tag.get("id"), str):
        return part
    return tagged(part, ANSWER, id=tag["id"].removeprefix(f"{task_id}/"))


#: In a reply's metadata: the ``question_id`` of the status that it answers.
ANSWERS: Final = "urn:a2a-flask:answers:v1"


def question_id(status: TaskStatus) -> str | None:
    """Return what names a paused task's question. A form that is repeated keeps its name."""
    if not status.state.paused:
        return None
    if status.message is None:
        return rfc_3339(status.timestamp) if status.timestamp else None
    form = form_in(status.message)
    return (form and member(tag_of(form), "id", str)) or status.message.message_id
