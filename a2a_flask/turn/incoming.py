"""A message as the agent's functions see it, with the conversation around it."""

import heapq
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, Final, TypeVar

from ..log import notes, snapshots
from ..log.entries import as_datetime, event_in
from ..log.lineage import retried_as
from ..log.notes import Envelope
from ..log.notices import ends_with_notice
from ..log.snapshots import Origin, Origins, read_task
from ..protocol.errors import TaskNotFoundError
from ..protocol.messages import Artifact, Message, Role, Task, time_of
from ..protocol.states import TaskState
from ..store.base import PAGE, Store, paged
from ..store.records import Entry, Phase, Scope, Search, TaskRow

T = TypeVar("T")

_ID: Final = attrgetter("id")
_FIRST_LOOK: Final = 25


class Conversations:
    """Reads a caller's other tasks for a handler. One that is purged meanwhile is left out."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def newest(self, search: Search, most: int) -> tuple[list[TaskRow], bool]:
        """Return the rows that are surely the last to be made, by id, and whether that is all.

        The store lists by the last update, and a task is never updated before it is made. So all
        that lies beyond the ``most`` that are read was made no later than their oldest update.
        """
        read = list(islice(paged(partial(self._store.search, search), min(most, PAGE)), most))
        rows = sorted(read, key=_ID, reverse=True)
        if len(read) < most:
            return rows, True
        horizon = as_datetime(read[-1].updated)
        return [row for row in rows if time_of(row.id) > horizon], False

    def task(self, scope: Scope, task_id: str) -> Task | None:
        row = self._store.task(task_id, scope)
        try:
            return read_task(self._store, row) if row else None
        except TaskNotFoundError:
            return None

    def exchanges(self, row: TaskRow) -> list[Message]:
        """Return a task as messages. One that was retried has none: its retry has them."""
        if retried_as(self._store, row):
            return []
        if row.phase is Phase.ANSWERED:
            asked = self._store.note(row.id, notes.QUESTION)
            entries = [Entry(0, row.state, asked), *self._store.log(row)] if asked else []
            return [each for each in map(event_in, entries) if isinstance(each, Message)]
        try:
            snapshot = snapshots.read(self._store, row)
            return exchanges(snapshot.recall(self._store, row), snapshot.origins)
        except TaskNotFoundError:
            return []


def exchanges(task: Task, origins: Origins) -> list[Message]:
    """A task's history, with each turn's artifacts after the message that began the turn.

    The server's own notice is left out, and so is what a failure cut short.
    """
    made_in: dict[int, list[Artifact]] = {}
    for artifact in task.artifacts:
        origin = origins.get(artifact.artifact_id, Origin(seq=1, turn=1))
        if not (origin.unfinished and task.state is TaskState.FAILED):
            made_in.setdefault(origin.turn, []).append(artifact)
    messages, turn = [], 0
    for message in task.history[:-1] if ends_with_notice(task) else task.history:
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


class Incoming:
    """What ``before_message`` and ``before_task`` functions are given, and the base of ``Turn``."""

    def __init__(self, store: Store, scope: Scope, message: Message, envelope: Envelope) -> None:
        #: The caller's message.
        self.message = message
        #: The id that ``authenticate`` returned; None if the agent has no authentication.
        self.caller = scope.caller or None
        #: The tenant that the request named, if any. It is the caller's claim, not a proof.
        self.tenant = scope.tenant or None
        #: The id of the ``@agent.skill`` that the message's task is for, if any.
        self.skill = envelope.skill or None
        #: The request's metadata. The message has its own.
        self.metadata = envelope.metadata
        #: JSON that a hook sets for the handler, such as the caller's role. No caller can write it.
        self.carried = envelope.carried
        #: The URIs of the extensions that the caller asked for and the agent declares.
        self.extensions = list(envelope.extensions)
        #: The media types that the caller can take; empty if it did not say.
        self.accepted_output_modes = envelope.accepted_output_modes
        #: Strings that a hook sets for the handler, such as the caller's token. They are never
        #: stored, so only a run that the request itself starts, in its own process, has them.
        self.secrets: dict[str, str] = envelope.secrets
        self._conversations = Conversations(store)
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
        present message is not included. Nor is a failed task that was retried, an artifact that a
        failure cut short, or a notice of the server's own, such as that of an internal error.
        """
        messages = self._earlier_in_this_task()
        rows = self._earlier_rows()
        while (limit is None or len(messages) < limit) and (row := next(rows, None)):
            messages[:0] = self._patiently(partial(self._conversations.exchanges, row))
            # Reading SQLite never blocks, so other greenlets run only if this yields.
            time.sleep(0)
        return messages if limit is None else messages[max(len(messages) - limit, 0) :]

    def referenced_tasks(self) -> list[Task]:
        """The tasks that the message refers to, leaving out any that are not this caller's."""
        task_ids = dict.fromkeys(self.message.reference_task_ids)
        reads = (partial(self._conversations.task, self._scope, each) for each in task_ids)
        return [task for read in reads if (task := self._patiently(read))]

    def _earlier_rows(self) -> Iterator[TaskRow]:
        """Yield the rows of the conversation's earlier tasks and answers, the latest first."""
        scope, context_id = self._scope, self.message.context_id
        both = (self._by_id(Search(scope, context_id, answers=each)) for each in (False, True))
        return filter(self._came_earlier, heapq.merge(*both, key=_ID, reverse=True))

    def _by_id(self, search: Search) -> Iterator[TaskRow]:
        """Each look starts from the top, since a task that is updated meanwhile moves there."""
        last, most, is_all = "~", _FIRST_LOOK, False
        while not is_all:
            rows, is_all = self._patiently(partial(self._conversations.newest, search, most))
            for row in rows:
                if row.id < last:
                    last = row.id
                    yield row
            most *= 8

    def _patiently(self, read: Callable[[], T]) -> T:
        """A request cannot wait out an outage, and answers 503. A turn can."""
        return read()

    def _earlier_in_this_task(self) -> list[Message]:
        return []

    def _came_earlier(self, row: TaskRow) -> bool:
        return True
