"""The handler's view of its task."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar, TypeVarTuple, overload

from marshmallow import Schema

from ..hosting.branches import current_branch
from ..hosting.calls import blocking
from ..log.claim import Claim
from ..log.entries import as_datetime, event_in
from ..protocol.codec import clone
from ..protocol.content import Content, as_parts, checked, round_trip
from ..protocol.fold import fold
from ..protocol.messages import Artifact, Message, Part, Role, Task, time_of
from ..skills import schema_of
from ..store.records import TaskRow
from .artifacts import ArtifactWriter
from .attempt import Attempt
from .children import Child, Gathering, spawn
from .files import Source
from .incoming import Incoming, T, exchanges
from .journal.frames import current_frame
from .outcomes import AuthRequired
from .steps import RetryOn, Step
from .waits import Duration

R = TypeVar("R")
Args = TypeVarTuple("Args")


class Turn(Incoming):
    """One run of the handler, for one incoming message."""

    def __init__(self, attempt: Attempt) -> None:
        row = attempt.claim.row
        message = attempt.message_of(attempt.began)
        super().__init__(attempt.log.store, row.scope, message, attempt.envelope)
        #: 1, or more when the turn is run again after its process died. A finished step, or a
        #: wait, starts the count again.
        self.attempt = row.attempt
        self._attempt = attempt
        self._claim = attempt.claim

    @property
    def memory(self) -> dict[str, Any]:
        """A JSON dict private to the task, saved at a pause and at each ``checkpoint()``."""
        return self._attempt.memory.use(self._attempt.journal.frame)

    @memory.setter
    def memory(self, memory: dict[str, Any]) -> None:
        self._attempt.memory.use(self._attempt.journal.frame)
        self._attempt.memory.content = memory

    @cached_property
    def task(self) -> Task:
        """The task as it was when the turn began. In a retry, its id is the first task's."""
        before = self._attempt.whole_task
        task = fold(before, map(event_in, self._attempt.start)) or before
        return clone(replace(task, id=self._attempt.work_id))

    @property
    def step_key(self) -> str:
        """Inside a step, an idempotency key for it.

        It is the same in every try, run and retry of that step, and different for every other.
        """
        frame = self._attempt.journal.frame
        if frame.call is None:
            raise RuntimeError("turn.step_key is for use inside a step's function.")
        return self._attempt.step_key(frame.call)

    @property
    def canceled(self) -> bool:
        """Whether the turn should stop: it was canceled, timed out or lost its task."""
        return self._claim.stopped.is_set()

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise ``TurnCanceled`` as soon as the turn is canceled."""
        self._claim.sleep(seconds)

    def progress(self, content: Content | Message) -> None:
        """Tell listeners how the work is going. The note is not kept in the history."""
        self._attempt.output.progress(self._attempt.journal.frame, self._attempt.say(content))

    def artifact(
        self,
        content: Content | Artifact,
        *,
        name: str = "",
        description: str = "",
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Add a whole artifact to the task."""
        if isinstance(content, Artifact):
            artifact = checked(content)
        else:
            artifact = Artifact(parts=as_parts(content))
        if name or description or metadata:
            labels = round_trip(Artifact(name=name, description=description, metadata=metadata))
            artifact.name = labels.name or artifact.name
            artifact.description = labels.description or artifact.description
            artifact.metadata = labels.metadata or artifact.metadata
        self._attempt.add_artifact(artifact)

    def open_artifact(
        self, name: str = "", *, description: str = "", metadata: dict[str, Any] | None = None
    ) -> ArtifactWriter:
        """Start an artifact that is written in chunks. Several may be open at once."""
        self._claim.check()
        header = Artifact(name=name, description=description, metadata=metadata)
        return ArtifactWriter(self._attempt, round_trip(header))

    def file(
        self, source: Source, *, name: str | None = None, media_type: str | None = None
    ) -> Part:
        """Store a copy of a file of any size, and return a part that links to it.

        The agent serves the link, and deletes the file with its task. A later run that makes the
        same file gets the same part.

        :param source: A path, or a binary file, which is read from its position and left open.
        :param name: By default the source's own.
        :param media_type: By default guessed from the name.
        """
        return blocking(lambda: self._attempt.files.add(source, name, media_type))

    def checkpoint(self) -> None:
        """Commit ``memory`` and the artifacts finished so far. A retry starts from there."""
        self._attempt.checkpoint()

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], Iterator[Any] | AsyncIterator[Any]],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: None = None,
        undo: Callable[[str], object] | None = None,
    ) -> str: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], Awaitable[R]],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: None = None,
        undo: Callable[[R], object] | None = None,
    ) -> R: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], R],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: None = None,
        undo: Callable[[R], object] | None = None,
    ) -> R: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], object],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: type[R],
        undo: Callable[[R], object] | None = None,
    ) -> R: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], object],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: object,
        undo: Callable[[Any], object] | None = None,
    ) -> Any: ...

    def step(
        self,
        name: str,
        function: Callable[[*Args], object],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: object = None,
        undo: Callable[[Any], object] | None = None,
    ) -> Any:
        """Call ``function(*args)``, commit its result and return that. A later run only returns it.

        If the function returns an iterator, the items stream to the caller, and the result is
        their text. If it raises, and has no retries left, this raises ``StepFailed``.

        :param name: What the result is saved under. Calls of one name are told apart by their
            arguments, and by the plain values that a lambda or a partial holds.
        :param retries: How often to call it again, after pauses that grow from 0.2 to 30 seconds.
        :param retry_on: The exceptions that are worth a retry.
        :param returns: The result's type, if that has dataclasses or pydantic models in it and the
            function's return annotation does not say so.
        :param undo: Is called with the result if the task is canceled, fails or is rejected. The
            last step is undone first, and an undo that raises is tried again until it succeeds.
        """
        return Step(self._attempt, name, function, args, retries, retry_on, returns, undo).run()

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[*Args], Iterator[Any] | AsyncIterator[Any]],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: None = None,
        undo: Callable[[str], object] | None = None,
    ) -> str: ...

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[*Args], Awaitable[R]],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: None = None,
        undo: Callable[[R], object] | None = None,
    ) -> R: ...

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[*Args], R],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: None = None,
        undo: Callable[[R], object] | None = None,
    ) -> R: ...

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[*Args], object],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: type[R],
        undo: Callable[[R], object] | None = None,
    ) -> R: ...

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[*Args], object],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: object,
        undo: Callable[[Any], object] | None = None,
    ) -> Any: ...

    async def astep(
        self,
        name: str,
        function: Callable[[*Args], object],
        *args: *Args,
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: object = None,
        undo: Callable[[Any], object] | None = None,
    ) -> Any:
        """The same as ``step``, for a function that returns an awaitable or an async iterator."""
        return await Step(
            self._attempt, name, function, args, retries, retry_on, returns, undo
        ).arun()

    @overload
    def ask(
        self,
        question: Content | Message,
        *,
        schema: None = None,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Message: ...

    @overload
    def ask(
        self,
        question: Content | Message,
        *,
        schema: type[Schema] | Schema,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Any: ...

    @overload
    def ask(
        self,
        question: Content | Message,
        *,
        schema: type[R],
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> R: ...

    def ask(
        self,
        question: Content | Message,
        *,
        schema: type[Any] | Schema | None = None,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Any:
        """Pause as INPUT_REQUIRED, and return the caller's reply.

        Like every wait, this ends the run. When the wait is over, any process runs the handler
        again from the top, and finished steps and waits return at once. A question that reads
        differently by then is a new question, and is asked.

        :param schema: A marshmallow schema or a pydantic model. The question is then repeated,
            with the errors, until a reply's data fits, and the loaded value is returned.
        :param timeout: Seconds or a ``timedelta``, after which this raises ``TimeoutError``.
        :param name: Keeps it apart from other questions that read the same.
        """
        if schema is None:
            return self._attempt.waits.ask(question, timeout, name)
        return self._attempt.waits.ask_form(question, schema_of(schema), timeout, name)

    def wait_for(
        self,
        name: str,
        *,
        timeout: Duration | None = None,
        status: Content | Message | AuthRequired | None = None,
    ) -> Any:
        """Wait until ``agent.tasks.wake`` is called with this name, and return its value.

        :param timeout: Seconds or a ``timedelta``, after which this raises ``TimeoutError``.
        :param status: The note that the WORKING task shows. With ``AuthRequired(...)`` the task
            shows that state until the wake, and takes no message.
        """
        return self._attempt.waits.for_event(name, timeout, status)

    def wait_until(self, when: datetime | Duration, *, name: str | None = None) -> None:
        """Wait until an aware ``datetime``, or for a ``timedelta`` from when this is first reached.

        :param name: Keeps it apart from the handler's other timers.
        """
        self._attempt.waits.until(when, name)

    def spawn(self, content: Content, *, skill: str | None = None, to: object = None) -> Child:
        """Start a task, once, and return a handle for ``join`` and ``wait_any``.

        It is canceled if this task ends first. One in this app acts for the same caller and
        tenant, but that caller cannot list or read it.

        :param skill: The id of the skill that it is for, which need not be public.
        :param to: Another ``Agent`` of this app, or a ``Client``. By default, this agent.
        """
        return spawn(self._attempt, content, skill, to)

    def join(self, children: Iterable[Child], *, timeout: Duration | None = None) -> list[Task]:
        """Wait until all of these children have ended, and return their tasks in order.

        One that failed is returned like any other. A child's question is put to our caller.

        :param timeout: Seconds or a ``timedelta``, after which this raises ``TimeoutError``.
        """
        return Gathering(self._attempt, children, for_all=True).all(timeout)

    def wait_any(
        self,
        things: Iterable[Child | str],
        *,
        timeout: Duration | None = None,
        status: Content | Message | AuthRequired | None = None,
    ) -> tuple[Child | str, Any]:
        """Wait for the first of some children and names of wakes.

        Returns that one, with its ``Task`` or the wake's value, the same in every later run. The
        others stay as they are.

        :param timeout: Seconds or a ``timedelta``, after which this raises ``TimeoutError``.
        :param status: As for ``wait_for``.
        """
        return Gathering(self._attempt, things, for_all=False).first(timeout, status)

    def _patiently(self, read: Callable[[], T]) -> T:
        return self._claim.patiently(read)

    def _earlier_in_this_task(self) -> list[Message]:
        attempt = self._attempt
        # What earlier runs of this very turn wrote has no origin, and did not come before it.
        kept = [each for each in attempt.task.artifacts if each.artifact_id in attempt.origins]
        messages = exchanges(clone(replace(attempt.whole_task, artifacts=kept)), attempt.origins)
        places = [place for place, message in enumerate(messages) if message.role is Role.USER]
        return messages[: places[attempt.began - self._claim.row.turn - 1]]

    def _came_earlier(self, row: TaskRow) -> bool:
        """A caller that does not wait can start more tasks before this turn gets to look."""
        task = self._attempt.task
        if row.id <= task.id or self._attempt.began == 1:
            return row.id < task.id
        return time_of(row.id) <= as_datetime(self._attempt.journal.workflow.since)


def current_turn() -> Turn:
    """Return the ``Turn`` of the running handler, for a tool or a step's function.

    It works in the asyncio tasks that the handler starts too, and in work that it gives to a
    ``ThreadPoolExecutor``. Elsewhere it raises ``RuntimeError``.
    """
    branch = current_branch()
    if branch and branch.may_be_shared:
        raise RuntimeError(
            "current_turn() cannot tell whose work a bare thread or greenlet is doing. Pass it "
            "the turn, or use a ThreadPoolExecutor."
        )
    if turn := _running_turn():
        return turn
    raise RuntimeError("current_turn() was called outside a handler.")


def running_claim() -> Claim | None:
    """Return the claim of the turn that the caller is part of, if any."""
    return turn._claim if (turn := _running_turn()) else None


def _running_turn() -> Turn | None:
    frame = current_frame()
    return list(frame.lineage)[-1].turn if frame else None
