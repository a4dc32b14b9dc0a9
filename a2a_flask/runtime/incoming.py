"""A message as the agent's functions see it, with the conversation around it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

from ..protocol.errors import TaskNotFoundError
from ..protocol.messages import Artifact, Message, Role, Task
from ..store.base import PAGE, Store
from ..store.records import Position, Scope, Search, TaskRow
from .log import read_task

T = TypeVar("T")

_OWN_ARTIFACT_ID: Final = re.compile(r"turn-([0-9]{1,9})-")


def artifact_id(turn: int, number: int) -> str:
    """The same in every attempt, so that a retry's artifact replaces its forerunner's."""
    return f"turn-{turn}-artifact-{number}"


@dataclass
class Envelope:
    """What came with a message. It is stored, since the turn may run in another process."""

    metadata: dict[str, Any] = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    accepted_output_modes: list[str] = field(default_factory=list)
    trace: dict[str, str] = field(default_factory=dict)


class Incoming:
    """What a ``before_task`` function is given, and the base of ``Turn``."""

    def __init__(self, store: Store, scope: Scope, message: Message, envelope: Envelope) -> None:
        #: The caller's message.
        self.message = message
        #: The id that ``authenticate`` returned; None if the agent has no authentication.
        self.caller = scope.caller or None
        #: The tenant that the request named, if any. It is the caller's claim, not a proof.
        self.tenant = scope.tenant or None
        #: The request's metadata. The message has its own.
        self.metadata = envelope.metadata
        #: The URIs of the extensions that the caller asked for and the agent declares.
        self.extensions = list(envelope.extensions)
        #: The media types that the caller can take; empty if it did not say.
        self.accepted_output_modes = envelope.accepted_output_modes
        self._store = store
        self._scope = scope

    @property
    def text(self) -> str:
        """The message's text."""
        return self.message.text

    @property
    def data(self) -> Any:
        """The value of the message's first data part, or None."""
        return self.message.data

    def conversation(self, limit: int | None = None) -> list[Message]:
        """This caller's earlier exchanges in the context, oldest first, or the last ``limit``.

        They go task by task, this task's last. The agent's artifacts appear as its messages. The
        present message is not included.
        """
        messages = self._earlier_in_this_task()
        rows = self._patiently(lambda: sorted(self._rows_in_context(), key=lambda row: row.id))
        for row in reversed(rows):
            if limit is not None and len(messages) >= limit:
                break
            if row.id != self.message.task_id and (task := self._read(row)):
                messages[:0] = exchanges(task)
        return messages if limit is None else messages[max(len(messages) - limit, 0) :]

    def referenced_tasks(self) -> list[Task]:
        """The tasks that the message refers to, leaving out any that are not this caller's."""
        task_ids = dict.fromkeys(self.message.reference_task_ids)
        rows = self._patiently(lambda: [self._store.task(each, self._scope) for each in task_ids])
        return [task for row in rows if row and (task := self._read(row))]

    def _read(self, row: TaskRow) -> Task | None:
        try:
            return self._patiently(lambda: read_task(self._store, row))
        except TaskNotFoundError:  # purged since its row was read
            return None

    def _patiently(self, read: Callable[[], T]) -> T:
        """A request cannot wait out an outage, and answers 503. A turn can."""
        return read()

    def _earlier_in_this_task(self) -> list[Message]:
        return []

    def _rows_in_context(self) -> Iterator[TaskRow]:
        search, position = Search(self._scope, self.message.context_id), None
        while True:
            page = self._store.search(search, position, PAGE)
            yield from page
            if len(page) < PAGE:
                return
            position = Position(page[-1].updated, page[-1].id)


def exchanges(task: Task) -> list[Message]:
    """A task's history, with each turn's artifacts after the message that began the turn."""
    turns = sum(message.role is Role.USER for message in task.history)
    made_in: dict[int, list[Artifact]] = {}
    for artifact in task.artifacts:
        own = _OWN_ARTIFACT_ID.match(artifact.artifact_id)
        made_in.setdefault(min(int(own[1]), turns) if own else turns, []).append(artifact)
    messages, turn = [], 0
    for message in task.history:
        messages.append(message)
        if message.role is Role.USER:
            turn += 1
            messages += (_as_message(artifact, task) for artifact in made_in.get(turn, ()))
    return messages


def _as_message(artifact: Artifact, task: Task) -> Message:
    return Message(
        message_id=f"{task.id}/{artifact.artifact_id}",
        context_id=task.context_id,
        task_id=task.id,
        role=Role.AGENT,
        parts=artifact.parts,
    )
