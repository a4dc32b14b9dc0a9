"""A caller's arguments as the request of a send, marked for a skill or a form as the card asks."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from ..protocol import forms
from ..protocol import operations as op
from ..protocol import requests as r
from ..protocol.card import AgentCard
from ..protocol.content import Content, as_parts, checked
from ..protocol.messages import Message, Task, new_id
from ..protocol.requests import SendMessageRequest


class MessageOptions(TypedDict, total=False):
    """The keywords of a send but for ``skill``, which a registry also chooses agents by."""

    task: Task | Message | str | None
    context_id: str | None
    references: Iterable[Task | Message | str]
    metadata: dict[str, Any] | None
    accepted_output_modes: Iterable[str]
    history_length: int | None
    webhook: r.TaskPushNotificationConfig | str | None
    idempotency_key: str | None
    headers: Mapping[str, str]


class SendOptions(MessageOptions, total=False):
    """The keywords that ``Client.send`` describes, for annotating a function that wraps it."""

    skill: str | None


def send_request(
    content: Content | Message, options: SendOptions, wait: bool
) -> tuple[r.SendMessageRequest, dict[str, str]]:
    if unknown := set(options) - set(SendOptions.__annotations__):
        raise TypeError(f"Unexpected keyword {sorted(unknown)[0]!r}.")
    message = checked(content) if isinstance(content, Message) else Message(parts=as_parts(content))
    task = options.get("task")
    if isinstance(task, Message):
        message.task_id, message.context_id = task.task_id, task.context_id
    elif isinstance(task, Task):
        message.task_id, message.context_id = task.id, task.context_id
        answer_form(message, task)
    elif task:
        message.task_id = task
    message.context_id = options.get("context_id") or message.context_id
    references = [
        *message.reference_task_ids,
        *map(task_id_of, as_list(options.get("references", ()))),
    ]
    message.reference_task_ids = list(dict.fromkeys(references))
    webhook = options.get("webhook")
    configuration = r.SendMessageConfiguration(
        accepted_output_modes=as_list(options.get("accepted_output_modes", ())),
        task_push_notification_config=as_config(webhook) if webhook else None,
        history_length=options.get("history_length"),
        return_immediately=not wait,
    )
    request = r.SendMessageRequest(
        message=message, configuration=configuration, metadata=options.get("metadata")
    )
    key = options.get("idempotency_key") or new_id()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("An idempotency key must be printable ASCII.")
    return request, {**options.get("headers", {}), op.IDEMPOTENCY_HEADER: key}


def task_id_of(task: Task | Message | str) -> str:
    if isinstance(task, Message) or not task:
        raise ValueError("Expected a task or its id. A direct message has no task.")
    return task.id if isinstance(task, Task) else task


def as_list(items: Iterable[Any] | str) -> list[Any]:
    return [items] if isinstance(items, str) else list(items)


def as_config(webhook: r.TaskPushNotificationConfig | str) -> r.TaskPushNotificationConfig:
    return r.TaskPushNotificationConfig(url=webhook) if isinstance(webhook, str) else webhook


def address_to_skill(request: SendMessageRequest, skill_id: str, card: AgentCard) -> None:
    """Name the skill in both ways: by its id, and by the media type of the message's data.

    An id that the card lacks is left for the agent to judge, since an extended card may have it.
    """
    message = request.message
    message.metadata = {**(message.metadata or {}), forms.SKILL_ID: skill_id}
    skill = next((each for each in card.skills if each.id == skill_id), None)
    takes, gives = forms.skill_types(card, skill) if skill else (None, None)
    data = next((part for part in message.parts if part.data is not None), None)
    if data and takes and forms.is_json(takes.media_type) and data.media_type in ("", forms.JSON):
        data.media_type = takes.media_type
    if skill and gives and (wishes := request.configuration) and not wishes.accepted_output_modes:
        wishes.accepted_output_modes = list(dict.fromkeys([gives.media_type, *skill.output_modes]))


def answer_form(message: Message, task: Task) -> None:
    """If the task shows a form and the message has one data part, mark that as the answer to it."""
    form = forms.form_in(task.status.message)
    places = [at for at, part in enumerate(message.parts) if part.data is not None]
    if form and len(places) == 1 and not forms.tag_of(answer := message.parts[places[0]]):
        form_id = forms.tag_of(form).get("id")
        message.parts[places[0]] = forms.tagged(answer, forms.ANSWER, id=form_id)


def extensions_used(message: Message) -> list[str]:
    """Return the URIs of those of the extensions that a message makes use of."""
    names_skill = forms.SKILL_ID in (message.metadata or ())
    uses = {
        forms.SCHEMAS_EXTENSION: names_skill,
        forms.HINTS_EXTENSION: names_skill,
        forms.INPUT_EXTENSION: any(map(forms.tag_of, message.parts)),
    }
    return [uri for uri, used in uses.items() if used]
