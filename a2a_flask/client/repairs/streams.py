"""Repairs that go by what else a stream has carried, and so are not of one document."""

from dataclasses import replace
from typing import Any, Final

from ...protocol.codec import dump_raw, load
from ...protocol.messages import (
    THOUGHT,
    Artifact,
    Event,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
)
from ...protocol.states import AT_REST, PAUSED, TaskState
from .applying import as_object, log_repair
from .questions import question_in
from .replies import WRAPPERS, wrapper_for

#: How long an agent that seems to have finished is given to show that it has not.
GRACE_SECONDS: Final = 3

_ANSWERED: Final = PAUSED | {TaskState.COMPLETED}


def is_foreign_event(name: str, text: str, document: Any) -> bool:
    """Servers and gateways that put pings in a stream, or end it as OpenAI's API does."""
    if name in ("message", "error"):
        foreign = text.strip() == "[DONE]"
    else:
        data = as_object(document)
        wrapped = any(isinstance(data.get(key), dict) for key in ("result", "error", *WRAPPERS))
        foreign = not (wrapped or wrapper_for(data))
    if foreign:
        log_repair("foreign_event")
    return foreign


def says_final(response: Any) -> bool:
    """Whether a status update has the flag by which 0.3 ends a stream, whatever the state."""
    return as_object(as_object(response).get("statusUpdate")).get("final") is True


def answer_in_several_messages(messages: list[Message]) -> Message:
    """Servers that stream each piece of their answer as a Message of its own."""
    if len(messages) == 1:
        return messages[0]
    log_repair("answer_in_several_messages")
    text = "".join(message.text for message in messages)
    others = [p for message in messages for p in message.parts if not p.text or _is_thought(p)]
    return replace(messages[0], parts=[Part(text=text), *others] if text else others)


class LastWords:
    """For servers that give the answer in a working update or a Message, and end with nothing.

    What such an agent said last is its answer, unless the task has an artifact. Then it was a
    progress note.
    """

    def __init__(self) -> None:
        self._has_artifact = False
        self._pieces: list[Message] = []
        self._in_pieces = False
        self._last_artifact: Artifact | None = None

    @property
    def answered(self) -> bool:
        return self._has_artifact or bool(self._pieces)

    def hear(self, event: Event, *, final: bool) -> Event:
        """The event; or, if it ends a turn without the answer, a copy that has it."""
        if isinstance(event, TaskArtifactUpdateEvent):
            self._has_artifact = self._has_artifact or _says_something(event.artifact)
            self._last_artifact = event.artifact
            return event
        if isinstance(event, Message):
            self._keep(event, is_piece=True)
            return event
        if isinstance(event, Task):
            self._has_artifact = any(map(_says_something, event.artifacts))
        state, said = event.status.state, event.status.message
        if state not in AT_REST and said:
            self._keep(said, is_piece=False)
        elif (
            state not in AT_REST and isinstance(event, Task) and event.history and not self._pieces
        ):
            self._keep(event.history[-1], is_piece=False)
        if state in _ANSWERED or (final and state not in AT_REST):
            status = self._completed(event.status)
            event = event if status is event.status else replace(event, status=status)
        if state in AT_REST:
            self._pieces, self._last_artifact = [], None
        return event

    def forget(self) -> None:
        """For an answer that is too large to be kept, and so to be given again at the end."""
        self._has_artifact, self._pieces = True, []

    def _completed(self, status: TaskStatus) -> TaskStatus:
        """The status, with the answer or the question as its message if it needs that."""
        is_mute = status.state is TaskState.INPUT_REQUIRED and not status.message
        if (
            is_mute
            and self._last_artifact
            and (asked := question_in(dump_raw(self._last_artifact)))
        ):
            log_repair("question_as_artifact")
            return replace(status, message=load(Message, asked))
        if self._has_artifact or not self._pieces or _says_something(status.message):
            return status
        log_repair("answer_in_working_update")
        return replace(status, message=answer_in_several_messages(self._pieces))

    def _keep(self, message: Message, *, is_piece: bool) -> None:
        if message.role is not Role.AGENT:
            self._pieces = []
        elif _says_something(message):
            if not (is_piece and self._in_pieces):
                self._pieces = []
            self._pieces.append(message)
            self._in_pieces = is_piece


def _is_thought(part: Part) -> bool:
    return THOUGHT in (part.metadata or ())


def _says_something(holder: Message | Artifact | None) -> bool:
    return holder is not None and any(p.text != "" and not _is_thought(p) for p in holder.parts)
