"""A message as the agent's functions see it, with the conversation around it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from ..protocol.errors import TaskNotFoundError
from ..protocol.messages import Message, Task
from ..store.records import Scope, Search, TaskRow
from .conversation import matching_rows, read_exchanges
from .log import read_task

if TYPE_CHECKING:
    from .runtime import Runtime

T = TypeVar("T")
SourceT = TypeVar("SourceT")


@dataclass
class Envelope:
    """What came with a message. It is stored, since the turn may run in another process."""

    metadata: dict[str, Any] = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    accepted_output_modes: list[str] = field(default_factory=list)
    trace: dict[str, str] = field(default_factory=dict)


class Incoming:
    """What a ``before_task`` function is given, and the base of ``Turn``."""

    def __init__(
        self, runtime: "Runtime", scope: Scope, message: Message, envelope: Envelope
    ) -> None:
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
        self._runtime = runtime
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
        store, search = self._runtime.store, Search(self._scope, self.message.context_id)
        rows = self._patiently(lambda: list(matching_rows(store, search)))
        for row in sorted(filter(self._came_earlier, rows), key=lambda row: row.id, reverse=True):
            if limit is not None and len(messages) >= limit:
                break
            messages[:0] = self._read(read_exchanges, self._runtime, row) or []
            # Reading SQLite never blocks, so other greenlets run only if this yields.
            time.sleep(0)
        return messages if limit is None else messages[max(len(messages) - limit, 0) :]

    def referenced_tasks(self) -> list[Task]:
        """The tasks that the message refers to, leaving out any that are not this caller's."""
        store, task_ids = self._runtime.store, dict.fromkeys(self.message.reference_task_ids)
        rows = self._patiently(lambda: [store.task(each, self._scope) for each in task_ids])
        return [task for row in rows if row and (task := self._read(read_task, store, row))]

    def _read(
        self, read: Callable[[SourceT, TaskRow], T], source: SourceT, row: TaskRow
    ) -> T | None:
        try:
            return self._patiently(lambda: read(source, row))
        except TaskNotFoundError:  # purged since its row was read
            return None

    def _patiently(self, read: Callable[[], T]) -> T:
        """A request cannot wait out an outage, and answers 503. A turn can."""
        return read()

    def _earlier_in_this_task(self) -> list[Message]:
        return []

    def _came_earlier(self, row: TaskRow) -> bool:
        return True
