"""A message as the agent's functions see it, with the conversation around it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ...protocol.messages import Message, Task
from ...store.records import Scope, TaskRow
from ..eventlog.notes import Envelope
from .conversation import Conversations

T = TypeVar("T")


class Incoming:
    """What ``before_message`` and ``before_task`` functions are given, and the base of ``Turn``."""

    def __init__(
        self, conversations: Conversations, scope: Scope, message: Message, envelope: Envelope
    ) -> None:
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
        self._conversations = conversations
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
        stored, context_id = self._conversations, self.message.context_id
        rows = self._patiently(lambda: stored.rows(self._scope, context_id))
        for row in sorted(filter(self._came_earlier, rows), key=lambda row: row.id, reverse=True):
            if limit is not None and len(messages) >= limit:
                break
            messages[:0] = self._patiently(partial(stored.exchanges, row))
            # Reading SQLite never blocks, so other greenlets run only if this yields.
            time.sleep(0)
        return messages if limit is None else messages[max(len(messages) - limit, 0) :]

    def referenced_tasks(self) -> list[Task]:
        """The tasks that the message refers to, leaving out any that are not this caller's."""
        task_ids = dict.fromkeys(self.message.reference_task_ids)
        reads = (partial(self._conversations.task, self._scope, each) for each in task_ids)
        return [task for read in reads if (task := self._patiently(read))]

    def _patiently(self, read: Callable[[], T]) -> T:
        """A request cannot wait out an outage, and answers 503. A turn can."""
        return read()

    def _earlier_in_this_task(self) -> list[Message]:
        return []

    def _came_earlier(self, row: TaskRow) -> bool:
        return True
