"""A task's events as they happen, resumed when the connection breaks."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from types import TracebackType
from typing import Any, Final, Self

from ..protocol import operations as op
from ..protocol.card import RESUME_EXTENSION
from ..protocol.errors import (
    A2AError,
    DeadlineError,
    MethodNotFoundError,
    TextReplacedError,
    TransportError,
    UnsupportedOperationError,
)
from ..protocol.fold import fold, state_after
from ..protocol.messages import Event, Message, Task
from ..protocol.operations import Operation
from ..protocol.requests import GetTaskRequest, SubscribeToTaskRequest
from ..protocol.states import AT_REST, TaskState
from .connection import Connection
from .retry import Backoff, is_passing
from .text import TextCursor

_FIRST_POLL: Final = 0.1
_MAX_POLL: Final = 2
#: A connection that lasted this long worked, even if it carried no event.
_SOUND_SECONDS: Final = 2

_Events = Generator[tuple[str | None, Event], None, None]


class Stream:
    """Iterate it for typed events: a ``Task`` or ``Message`` first, then updates.

    It ends only once the task has paused or ended, or after ``close()``. A broken connection is
    resumed or else raises. Where the agent cannot resume or stream, whole tasks stand in for the
    updates.
    """

    def __init__(
        self, connection: Connection, until: frozenset[TaskState], *, is_reply: bool = False
    ) -> None:
        #: The agent's answer, if it came as a direct message rather than a task.
        self.message: Message | None = None
        self._connection = connection
        self._until = until
        self._is_reply = is_reply
        self._task: Task | None = None
        self._task_id = ""
        self._state = TaskState.UNSPECIFIED
        self._unfolded: list[Event] = []
        self._count = 0
        self._heard_at = 0.0
        self._last_id: str | None = None
        self._finished = False
        self._failure: A2AError | None = None
        self._closed = threading.Event()
        self._reading = threading.Lock()
        self._source: _Events | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._first: list[Event] = []
        self._events = self._follow()
        self._text = TextCursor()

    @property
    def task(self) -> Task | None:
        """The task so far. None if the answer is a direct message."""
        if self._unfolded:
            self._task, self._unfolded = fold(self._task, self._unfolded), []
        return self._task

    def result(self) -> Task | Message:
        """Read to the end, and return what ``send`` would have."""
        for _ in self:
            pass
        answer = self.task or self.message
        if answer is None or not self._finished:
            raise TransportError("The stream was closed before the task came to rest.")
        return answer

    def iter_text(self, on_replace: Callable[[], object] | None = None) -> Iterator[str]:
        """The answer's text, piece by piece; or the agent's question, if that is all it says.

        Text that a retried turn says again is not repeated. If the retry says something else,
        ``on_replace`` is called and the text starts over. Without one, ``TextReplacedError`` is
        raised, and calling this again starts over.
        """
        so_far = self.task or self.message
        pieces = self._text.advance(so_far) if so_far else []
        while True:
            if pieces is None:
                self._text.restart()
                if on_replace is None:
                    raise TextReplacedError(
                        "The agent replaced text that was already delivered. Pass on_replace, "
                        "or call iter_text() again for the new text from its start."
                    )
                on_replace()
                pieces = self._text.advance(self.task) if self.task else []
            yield from pieces or ()
            if (event := next(self, None)) is not None:
                pieces = self._text.advance(event)
            elif (pieces := self._text.finish(self.task) if self._finished else []) is not None:
                yield from pieces
                return

    def close(self) -> None:
        """Stop listening, from any thread. The task goes on."""
        self._closed.set()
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
            if self._closed.is_set():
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

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _open(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> None:
        """Connect and read the first event, so that a refusal is raised by the opening call."""
        first = next(self._connect(operation, request, headers), None)
        if first is None:
            raise TransportError("The agent closed the stream before its first event.")
        self._begin(*first)

    def _begin(self, event_id: str | None, event: Event) -> None:
        stale = self._is_reply and isinstance(event, Task) and not event.state.ended
        if stale and isinstance(event, Task):
            self._text.skip(event)
        self._first.append(self._note(event_id, event))
        # Some servers open a reply's stream with the task as it was, still paused.
        if stale and self._source is not None:
            self._finished = False

    def _connect(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> _Events:
        self._disconnect()
        self._source, source = self._connection.open(operation, request, headers)
        self._interrupt = source.interrupt
        if source.accepted:
            self._heard_at = time.monotonic()
        if self._closed.is_set():
            source.interrupt()
        return self._source

    def _disconnect(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def _note(self, event_id: str | None, event: Event) -> Event:
        self._last_id, self._heard_at = event_id, time.monotonic()
        if isinstance(event, Message) and not self._task_id:
            self.message, self._finished = event, True
            return event
        if not self._task_id:
            self._task_id = event.id if isinstance(event, Task) else event.task_id
        if state := state_after(event):
            self._state, self._finished = state, state in self._until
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
        backoff = Backoff(self._connection.options.retry_for, self._closed)
        while not self._finished and not self._closed.is_set():
            started, count = time.monotonic(), self._count
            try:
                if self._source is None and can_stream:
                    self._resubscribe(resumable)
                yield from self._read(self._source or self._poll())
                # A server that closes a stream at a pause means it.
                meant = self._state in AT_REST and (
                    not outlasts_pause or self._state in self._until
                )
                self._finished = self._finished or (meant and not self._closed.is_set())
                error: A2AError = TransportError("The stream was cut, and could not be resumed.")
            except (UnsupportedOperationError, MethodNotFoundError):
                if not can_stream:
                    raise
                can_stream = False  # most likely, the task has ended meanwhile
                continue
            except A2AError as raised:
                # An agent that can resume also sends keep-alives, so silence is the line's fault.
                passing = is_passing(raised) or (resumable and isinstance(raised, DeadlineError))
                if not passing and not self._closed.is_set():
                    raise
                error = raised
            finally:
                self._disconnect()
            lasted = time.monotonic() - started > _SOUND_SECONDS and self._heard_at > started
            if self._count > count or lasted:
                backoff = Backoff(self._connection.options.retry_for, self._closed)
            if not (self._finished or backoff.wait(error.retry_after) or self._closed.is_set()):
                raise error
        self._disconnect()

    def _resubscribe(self, resumable: bool) -> None:
        headers = {op.RESUME_HEADER: self._last_id} if resumable and self._last_id else {}
        self._connect(op.SUBSCRIBE, SubscribeToTaskRequest(id=self._task_id), headers)

    def _read(self, source: _Events) -> Iterator[Event]:
        for event_id, event in source:
            if isinstance(event, Task) and event == self.task:
                self._last_id, self._finished = event_id, event.state in self._until
                self._heard_at = time.monotonic()
            else:
                yield self._note(event_id, event)
            if self._finished:
                return

    def _poll(self) -> _Events:
        pause = _FIRST_POLL
        while True:
            request = GetTaskRequest(id=self._task_id)
            yield None, self._connection.call_once(op.GET_TASK, request, {})
            if self._closed.wait(pause):
                return
            pause = min(pause * 1.5, _MAX_POLL)
