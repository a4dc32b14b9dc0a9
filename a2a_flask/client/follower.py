"""Following a task over however many connections it takes."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, Final, Self

from ..protocol import operations as op
from ..protocol.card import RESUME_EXTENSION
from ..protocol.errors import (
    A2AError,
    DeadlineError,
    MethodNotFoundError,
    TransportError,
    UnsupportedOperationError,
)
from ..protocol.fold import fold, state_after
from ..protocol.messages import Event, Message, Task, TaskStatusUpdateEvent
from ..protocol.operations import Operation
from ..protocol.requests import GetTaskRequest, SubscribeToTaskRequest
from ..protocol.states import AT_REST, TaskState
from .connection import Connection
from .retry import Backoff, is_passing

_FIRST_POLL: Final = 0.1
_MAX_POLL: Final = 2
#: A connection that lasted this long worked, even if it carried no event.
_SOUND_SECONDS: Final = 2

_Events = Generator[tuple[str | None, Event], None, None]


class Follower:
    """An iterator of events that ends only at one of the ``until`` states, or when closed."""

    def __init__(
        self, connection: Connection, until: frozenset[TaskState], reply: Message | None = None
    ) -> None:
        self.message: Message | None = None
        self._connection = connection
        self._until = until
        self._reply = reply
        self._task: Task | None = None
        self._task_id = ""
        self._state = TaskState.UNSPECIFIED
        self._unfolded: list[Event] = []
        self._count = 0
        self._opened_stale = False
        self._heard_at = 0.0
        self._last_id: str | None = None
        self.finished = False
        self._failure: A2AError | None = None
        self.closed = threading.Event()
        self._reading = threading.Lock()
        self._source: _Events | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._first: list[Event] = []
        self._events = self._follow()
        #: For a reply, the task as its earlier turns left it.
        self.before: Task | None = None

    @property
    def task(self) -> Task | None:
        if self._unfolded:
            self._task, self._unfolded = fold(self._task, self._unfolded), []
        return self._task

    def result(self) -> Task | Message:
        for _ in self:
            pass
        answer = self.task or self.message
        if answer is None or not self.finished:
            raise TransportError("The stream was closed before the task came to rest.")
        return answer

    def close(self) -> None:
        """Safe from any thread: whoever is reading does the disconnecting."""
        self.closed.set()
        if self._reading.acquire(blocking=False):
            try:
                self._disconnect()
            finally:
                self._reading.release()
        else:
            self._interrupt()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        with self._reading:
            if self.closed.is_set():
                self._disconnect()
                raise StopIteration
            # A generator that has raised would look finished the next time.
            if self._failure:
                raise self._failure
            try:
                return next(self._events)
            except A2AError as error:
                self._failure = error
                raise

    def open(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> None:
        """Connect and read the first event, so that a refusal is raised by the opening call."""
        first = next(self._connect(operation, request, headers), None)
        if first is None:
            raise TransportError("The agent closed the stream before its first event.")
        self.begin(*first)

    def recall(self, task: Task) -> None:
        """Note the task that the reply is about to be sent to."""
        self.before = None if task.state.ended else task

    def begin(self, event_id: str | None, event: Event) -> None:
        if self._reply and isinstance(event, Task):
            if self.before is None:
                self.recall(event)
            # Some servers open a reply's stream with the task as it was, still paused.
            self._opened_stale = self._source is not None and not event.state.ended
        elif self._reply and (task := self.before) and not isinstance(event, Message):
            # Others open it with an update, and leave out all that came earlier.
            question = TaskStatusUpdateEvent(task_id=task.id, status=task.status)
            self._task = fold(task, [question, self._reply])
        self._first.append(self._note(event_id, event))
        if self._opened_stale:
            self.finished = False

    def _connect(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> _Events:
        self._disconnect()
        self._source, source = self._connection.open(operation, request, headers)
        self._interrupt = source.interrupt
        if source.accepted:
            self._heard_at = time.monotonic()
        if self.closed.is_set():
            source.interrupt()
        return self._source

    def _disconnect(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def _note(self, event_id: str | None, event: Event) -> Event:
        self._last_id, self._heard_at = event_id, time.monotonic()
        if isinstance(event, Message) and not self._task_id:
            self.message, self.finished = event, True
            return event
        if not self._task_id:
            self._task_id = event.id if isinstance(event, Task) else event.task_id
        if state := state_after(event):
            self._state, self.finished = state, state in self._until
        self._unfolded.append(event)
        self._count += 1
        # Folding copies the text so far, so it is done ever more rarely.
        if len(self._unfolded) > 1000 + self._count // 4:
            _ = self.task
        return event

    def _follow(self) -> Iterator[Event]:
        yield from self._first
        card, interface, _ = self._connection.link
        resumable = card.supports(RESUME_EXTENSION)
        outlasts_pause = resumable and op.minor_version(interface.protocol_version) == op.VERSION
        can_stream = bool(card.capabilities.streaming)
        backoff = Backoff(self._connection.options.retry_for, self.closed)
        while not self.finished and not self.closed.is_set():
            started, count = time.monotonic(), self._count
            try:
                if self._source is None and can_stream:
                    self._resubscribe(resumable)
                yield from self._read(self._source or self._poll())
                # A server that closes a stream at a pause means it.
                meant = self._state in AT_REST and (
                    not outlasts_pause or self._state in self._until
                )
                # The task as it was before a reply says nothing of the reply's turn.
                meant = meant and not (self._opened_stale and self._count == 1)
                self.finished = self.finished or (meant and not self.closed.is_set())
                error: A2AError = TransportError("The stream was cut, and could not be resumed.")
            except (UnsupportedOperationError, MethodNotFoundError):
                if not can_stream:
                    raise
                can_stream = False  # most likely, the task has ended meanwhile
                continue
            except A2AError as raised:
                # An agent that can resume also sends keep-alives, so silence is the line's fault.
                passing = is_passing(raised) or (resumable and isinstance(raised, DeadlineError))
                if not passing and not self.closed.is_set():
                    raise
                error = raised
            finally:
                self._disconnect()
            lasted = time.monotonic() - started > _SOUND_SECONDS and self._heard_at > started
            if self._count > count or lasted:
                backoff = Backoff(self._connection.options.retry_for, self.closed)
            if not (self.finished or backoff.wait(error.retry_after) or self.closed.is_set()):
                raise error
        self._disconnect()

    def _resubscribe(self, resumable: bool) -> None:
        headers = {op.RESUME_HEADER: self._last_id} if resumable and self._last_id else {}
        self._connect(op.SUBSCRIBE, SubscribeToTaskRequest(id=self._task_id), headers)

    def _read(self, source: _Events) -> Iterator[Event]:
        for event_id, event in source:
            if isinstance(event, Task) and event == self.task:
                self._last_id, self.finished = event_id, event.state in self._until
                self._heard_at = time.monotonic()
            else:
                yield self._note(event_id, event)
            if self.finished:
                return

    def _poll(self) -> _Events:
        pause = _FIRST_POLL
        while True:
            request = GetTaskRequest(id=self._task_id)
            yield None, self._connection.call_once(op.GET_TASK, request, {})
            if self.closed.wait(pause):
                return
            pause = min(pause * 1.5, _MAX_POLL)
