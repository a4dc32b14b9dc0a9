"""Following a task over however many connections it takes."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, Final, Generic, Self, TypeVar

from ..protocol import operations as op
from ..protocol.errors import A2AError, DeadlineError, TransportError
from ..protocol.fold import fold, state_after
from ..protocol.messages import Event, Message, Task, TaskStatusUpdateEvent
from ..protocol.requests import GetTaskRequest
from ..protocol.states import AT_REST, TaskState
from .connection import Connection, Heard
from .polling import Events, Watch
from .repairs.streams import GRACE_SECONDS, LastWords
from .retry import Backoff, is_passing, with_retries
from .transcript import Transcript
from .transports import Source

T = TypeVar("T")


class Resumable(Generic[T]):
    """Runs a generator, and starts another if that one raises.

    A generator that has raised, as on Ctrl-C or a ``gevent.Timeout``, looks finished to whoever
    reads on. ``start`` must therefore keep its state outside the generator.
    """

    def __init__(self, start: Callable[[], Generator[T, None, None]]) -> None:
        self._start = start
        self._running = start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return next(self._running)
        except StopIteration:
            raise
        except BaseException:
            self._running.close()
            self._running = self._start()
            raise

    def close(self) -> None:
        self._running.close()


#: A connection that lasted this long worked, even if it carried no event.
_SOUND_SECONDS: Final = 2
_CUT: Final = "The stream was cut, and could not be resumed."


class Follower:
    """An iterator of events that ends only at one of the ``until`` states, or when closed.

    It also ends if the agent has given its answer and will do no more, whatever state it names.
    """

    def __init__(
        self, connection: Connection, until: frozenset[TaskState], reply: Message | None = None
    ) -> None:
        self.finished = False
        self.closed = threading.Event()
        self.watch = Watch(connection, self.closed, self._on_open)
        #: For a reply, the task as its earlier turns left it.
        self.before: Task | None = None
        self._connection = connection
        self._until = until
        self._reply = reply
        self._ours = connection.is_ours
        self._transcript = Transcript()
        self._last_words = LastWords()
        self._opened_stale = False
        self._said_final = False
        self._heard_at = 0.0
        self._last: Heard | None = None
        self._failure: A2AError | None = None
        self._reading = threading.Lock()
        self._source: Events | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._first: Event | None = None
        self._events = Resumable(self._follow)

    @property
    def task(self) -> Task | None:
        """One that was too large to keep is read from the agent, once the stream is over."""
        transcript, connection = self._transcript, self._connection
        if not transcript.task_id:
            return transcript.task
        if not transcript.is_whole and (self.finished or self.closed.is_set()):
            read = partial(
                connection.call_once, op.GET_TASK, GetTaskRequest(id=transcript.task_id), {}
            )
            transcript.add(with_retries(read, connection.options.retry_for, repeatable=True))
        transcript.require_whole()
        return transcript.task

    @property
    def outline(self) -> Task | None:
        """The task, for its status alone."""
        return self._transcript.task

    @property
    def message(self) -> Message | None:
        return self._transcript.message

    def so_far(self) -> Task | Message | None:
        """What has been heard, for a reader who then wants only the events that add to it."""
        self._first = None
        return self.task or self.message

    def result(self) -> Task | Message:
        for _ in self:
            pass
        answer = self.message or (self.task if self.finished else None)
        if answer is None:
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
            if self._failure:
                raise self._failure
            try:
                return next(self._events)
            except A2AError as error:
                self._failure = error
                raise

    def open(self, request: Any, headers: Mapping[str, str]) -> None:
        """Send a message, and read the first event, so that a refusal is raised by this call."""
        self._start(self._connection.events(op.STREAM, request, headers, self._on_open))

    def join(self, task_id: str) -> None:
        """Begin with a task as it is now."""
        self._start(self.watch.events(task_id, None))

    def recall(self, task: Task) -> None:
        """Note the task that the reply is about to be sent to."""
        self.before = None if task.state.ended else task

    def begin(self, heard: Heard) -> None:
        event = heard.event
        if self._reply and isinstance(event, Task):
            if self.before is None:
                self.recall(event)
            # Some servers open a reply's stream with the task as it was, still paused.
            self._opened_stale = self._source is not None and not event.state.ended
        elif self._reply and (task := self.before) and not isinstance(event, Message):
            # Others open it with an update, and leave out all that came earlier.
            question = TaskStatusUpdateEvent(task_id=task.id, status=task.status)
            self._transcript.start_from(fold(task, [question, self._reply]))
        self._first = self._note(heard)
        if self._opened_stale:
            self.finished = False
        elif self.message:
            self.finished = self._ours or self._source is None

    def _start(self, source: Events) -> None:
        if (first := next(source, None)) is None:
            raise TransportError("The agent closed the stream before its first event.")
        self._source = source
        self.begin(first)

    def _on_open(self, source: Source) -> None:
        self._interrupt = source.interrupt
        if source.accepted:
            self._heard_at = time.monotonic()
        if self.closed.is_set():
            source.interrupt()

    def _disconnect(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def _note(self, heard: Heard) -> Event:
        event, self._heard_at = heard.event, time.monotonic()
        if not self._ours:
            event = self._last_words.hear(event, final=heard.final)
        self._transcript.add(event)
        if not self._transcript.is_whole:
            self._last_words.forget()
        self._last = heard
        if state := state_after(event):
            self.finished = state in self._until
        return event

    def _follow(self) -> Generator[Event, None, None]:
        first, self._first = self._first, None
        if first:
            yield first
        try:
            while not (self.finished or self._transcript.task_id):
                yield from self._next_message()
            yield from self._follow_task()
        finally:
            self._disconnect()

    def _next_message(self) -> Iterator[Event]:
        """Read on after a direct message, which may be the first piece of the answer."""
        if self._source is None:
            raise TransportError(_CUT)
        # By the protocol one message is the whole answer, even if its stream stays open.
        # Of an answer in pieces, only the stream's end says that it is whole.
        in_pieces = self._transcript.count > 1
        silence = threading.Timer(GRACE_SECONDS, self._interrupt)
        silence.daemon = True
        if not in_pieces:
            silence.start()
        try:
            heard = next(self._source, None)
        except TransportError:
            if in_pieces and not self.closed.is_set():
                raise
            heard = None
        finally:
            silence.cancel()
        if heard is None:
            self.finished = True
        else:
            yield self._note(heard)

    def _follow_task(self) -> Iterator[Event]:
        transcript, budget = self._transcript, self._connection.options.retry_for
        backoff = Backoff(budget, self.closed)
        while not self.finished and not self.closed.is_set():
            started, count = time.monotonic(), transcript.count
            try:
                yield from self._read_to_its_end()
                error: A2AError = TransportError(_CUT)
            except A2AError as raised:
                # An agent that can resume also sends keep-alives, so silence is the line's fault.
                passing = is_passing(raised) or (self._ours and isinstance(raised, DeadlineError))
                if not passing and not self.closed.is_set():
                    raise
                error = raised
            finally:
                self._disconnect()
            lasted = time.monotonic() - started > _SOUND_SECONDS and self._heard_at > started
            if transcript.count > count or lasted:
                backoff = Backoff(budget, self.closed)
            if not (self.finished or backoff.wait(error.retry_after) or self.closed.is_set()):
                raise error

    def _read_to_its_end(self) -> Iterator[Event]:
        """Read one connection, and judge whether the agent meant to end it."""
        transcript = self._transcript
        if not self._said_final:
            last_id = self._last.id if self._last else None
            self._source = self._source or self.watch.events(transcript.task_id, last_id)
            yield from self._read(self._source)
            self._said_final = self._has_said_all(at_end=True)
        if self._said_final and not self.finished:
            self._disconnect()
            yield from self._read(self.watch.after_final(transcript.task_id))
            if not self.finished and (task := self.outline) and not self.closed.is_set():
                self.finished = True
                last = TaskStatusUpdateEvent(
                    task_id=task.id, context_id=task.context_id, status=task.status
                )
                if (event := self._last_words.hear(last, final=True)) is not last:
                    transcript.add(event)
                    yield event
        # A server that closes a stream at a pause means it.
        version = self._connection.links[0].interface.protocol_version
        outlasts_pause = self._ours and version == op.VERSION
        meant = transcript.state in (self._until if outlasts_pause else AT_REST)
        # The task as it was before a reply says nothing of the reply's turn.
        meant = meant and not (self._opened_stale and transcript.count == 1)
        self.finished = self.finished or (meant and not self.closed.is_set())

    def _read(self, source: Events) -> Iterator[Event]:
        while not self.finished and (self._said_final or not self._has_said_all(at_end=False)):
            if (heard := next(source, None)) is None:
                return
            if isinstance(heard.event, Task) and heard.event == self.outline:
                self._last, self.finished = heard, heard.event.state in self._until
                self._heard_at = time.monotonic()
            else:
                yield self._note(heard)

    def _has_said_all(self, *, at_end: bool) -> bool:
        """Whether the agent has answered and ended its stream, though its task is not at rest."""
        last = self._last
        ends = last is not None and (last.final or (at_end and isinstance(last.event, Message)))
        return ends and self._last_words.answered and self._transcript.state not in AT_REST
