"""What a stream has said so far, in bounded memory."""

from dataclasses import replace
from typing import Final

from ..protocol import jsontext
from ..protocol.codec import dump_raw
from ..protocol.errors import InvalidAgentResponseError
from ..protocol.fold import fold, state_after
from ..protocol.messages import Artifact, Event, Message, Task
from ..protocol.states import TaskState
from .repairs.streams import answer_in_several_messages

MAX_KEPT_BYTES: Final = 64 * 1024 * 1024
#: About what an event, an artifact, a message or a part takes in memory, beside its content.
_OBJECT_BYTES: Final = 200


class Transcript:
    """Takes events, and folds them into the task only now and then, or when that is asked for."""

    def __init__(self) -> None:
        #: Empty until an event has named a task.
        self.task_id = ""
        self.state = TaskState.UNSPECIFIED
        self.count = 0
        #: False once the answer has passed the limit. Then only the task's status can be trusted.
        self.is_whole = True
        self._messages: list[Message] = []
        self._task: Task | None = None
        self._unfolded: list[Event] = []
        #: The bytes that were kept when that was last measured, and those of the events since.
        self._kept = self._added = 0

    @property
    def task(self) -> Task | None:
        if self._unfolded:
            self._task, self._unfolded = fold(self._task, self._unfolded), []
        return self._task

    @property
    def message(self) -> Message | None:
        if self.task_id or not self._messages:
            return None
        self.require_whole()
        return answer_in_several_messages(self._messages)

    def require_whole(self) -> None:
        if not self.is_whole:
            raise InvalidAgentResponseError(
                f"The answer has passed the {MAX_KEPT_BYTES:,} bytes that a stream keeps. "
                "Take it from the events or from iter_text() as it comes."
            )

    def start_from(self, task: Task | None) -> None:
        """Take a task as known, though no event has shown it."""
        self._task = task

    def add(self, event: Event) -> None:
        self.count += 1
        self._added += (size := _size_of(event))
        if not self.task_id:
            if isinstance(event, Message):
                self.is_whole = self._added <= MAX_KEPT_BYTES or not self._messages
                if self.is_whole:
                    self._messages.append(event)
                return
            self.task_id = event.id if isinstance(event, Task) else event.task_id
        self.state = state_after(event) or self.state
        if isinstance(event, Task):
            self.is_whole, self._unfolded, self._task = True, [], None
            self._kept, self._added = size, 0
        self._unfolded.append(event)
        # Folding copies the text so far, so it is done ever more rarely.
        if self._added > MAX_KEPT_BYTES // 64 + self._kept // 4 and (task := self.task):
            self._kept, self._added = _size_of(task), 0
            if self._kept > MAX_KEPT_BYTES or not self.is_whole:
                self.is_whole, self._kept = False, 0
                self._task = replace(task, artifacts=[], history=[])


def _size_of(event: Event) -> int:
    holders: list[Artifact | Message] = (
        [*event.artifacts, *event.history] if isinstance(event, Task) else []
    )
    objects = 1 + sum(1 + len(holder.parts) for holder in holders)
    return objects * _OBJECT_BYTES + len(jsontext.encode_checked(dump_raw(event)))
