"""What every framework's adapter stands on."""

import asyncio
import dataclasses
import inspect
import itertools
from collections.abc import Awaitable, Callable, Container
from functools import cached_property, partial
from typing import Any, Final, Protocol, TypeVar
from weakref import WeakKeyDictionary

from ..hosting import app_database
from ..hosting.branches import Branch, following
from ..log import transcripts
from ..log.lineage import retried_as
from ..log.transcripts import Contribution
from ..protocol import jsontext
from ..protocol.errors import A2AError, ContentTypeNotSupportedError
from ..protocol.messages import Message, Part, Role
from ..skills.routing import DEFAULTS
from ..store.records import Phase, digest
from ..turn.calling import log_error
from ..turn.journal.frames import Frame, MisuseError, RunEnded
from ..turn.journal.identity import digest_of
from ..turn.turn import Turn
from . import errors
from .approval import ToolCall, ask_the_caller, refusal_in
from .calls import FrameworkStep, Work
from .content import IMAGES_AND_PDFS, content_of, name_of
from .context import changes_since, members_of, redo, refuse_unsaved_rows

T = TypeVar("T")

_REFUSED_CONTENT: Final = {400, 413, 415, 422}
_UNWINDING_SECONDS: Final = 1


class FrameworkHandler(Protocol):
    """A handler. A larger one may await it, with a text or a message in place of the caller's."""

    async def __call__(self, turn: Turn, message: object = None, /) -> Any: ...


def adapt(
    name: str,
    drive: Callable[["Run"], Awaitable[object]],
    /,
    *,
    context: Callable[[Turn], object] | None = None,
    approve: Callable[[Turn, ToolCall], object] = ask_the_caller,
    history: int | None = 20,
    **options: Any,
) -> FrameworkHandler:
    """Return a handler that has ``drive(run)`` run a framework's agent, and give its output.

    That is a text, which is not sent again if it was streamed, or JSON, which becomes a data part.

    :param name: The framework's. Its messages are stored under it.
    :param context: Gives the framework's deps, context or config.
    :param approve: Decides on a call that needs approval. True or "yes" approves it, and the model
        is told any other words. By default the caller is asked.
    :param history: How many earlier tasks of the conversation the model sees. None is all.
    :param options: They go to the framework's run call.
    """
    if history is not None and (type(history) is not int or history < 0):
        raise ValueError("history must be a whole number, zero or more, or None.")

    async def handler(turn: Turn, message: object = None, /) -> Any:
        if isinstance(message, str):
            message = Message(role=Role.USER, parts=[Part(text=message)])
        said = message if isinstance(message, Message) else turn.message
        run = Run(turn, said, name, context, approve, history, dict(options))
        run.context = await run._new_context()
        return await run._see_through(drive)

    # A skill would take its id from the one, and its description from the other.
    handler.__name__, handler.__doc__ = name.replace("-", "_"), None
    setattr(handler, DEFAULTS, {"retries": 3, "overlap": "queue"})
    return handler


class Run:
    """One run of a framework's agent. After a crash or a wait, ``drive`` is called anew."""

    def __init__(
        self,
        turn: Turn,
        message: Message,
        name: str,
        context: Callable[[Turn], object] | None,
        approve: Callable[[Turn, ToolCall], object],
        history: int | None,
        options: dict[str, Any],
    ) -> None:
        #: The handler's ``Turn``.
        self.turn = turn
        #: What the author's ``context`` function gave.
        self.context: Any = None
        #: The other keywords, for the framework's run call.
        self.options = options
        self._message = message
        self._label = f"{name} {turn.skill or ''}"
        self._make_context = context
        self._twin: object = None
        self._approve = approve
        self._approvals: set[str] = set()
        self._tasks_seen = history
        self._attempt = attempt = turn._attempt
        self._journal = attempt.journal
        self._frame = frame = attempt.journal.frame
        frame.agent_runs += 1
        self._id = f"{attempt.began} {frame.key} {frame.agent_runs}"
        earlier = self._contributions()
        self._numbers = itertools.count(earlier[-1].number + 1 if earlier else 0)
        self._work: WeakKeyDictionary[Frame, Work] = WeakKeyDictionary()
        #: The files that the model was given, until it has answered once.
        self._files_in_doubt: list[Part] = []
        self._task = asyncio.current_task()
        self._has_ended = False

    @property
    def id(self) -> str:
        """Names this run, alike in every replay."""
        return digest(self._attempt.work_id, self._id)

    @property
    def conversation_id(self) -> str:
        """Names its conversation. Unlike a context's id, no other caller can have the same."""
        return self._attempt.claim.row.scope.key_for("conversation", self.turn.task.context_id)

    def content(self, takes: Container[str] = IMAGES_AND_PDFS) -> list[str | Part]:
        """Return the message as texts, and as files with ``raw``, ``media_type`` and ``filename``.

        A link, or a file that is neither text nor of a type that the model ``takes``, is refused.
        """
        content = content_of(self._message, takes)
        self._files_in_doubt = [each for each in content if isinstance(each, Part)]
        return content

    def history(self, *, whole: bool = False) -> list[list[Any]]:
        """Return what each earlier run of this conversation remembered, the oldest first.

        One that failed or was canceled has only what its finished steps remembered.

        :param whole: Whether to go back further than the model may see, for state of other kinds.
        """
        turn, store, limit = self.turn, self._attempt.log.store, self._tasks_seen
        if limit == 0:
            return []
        own = transcripts.by_run(self._contributions())
        runs = list(itertools.takewhile(lambda each: each.run != self._id, own))
        rows = (row for row in turn._earlier_rows() if row.phase is not Phase.ANSWERED)
        standing = (row for row in rows if not turn._patiently(partial(retried_as, store, row)))
        for row in itertools.islice(standing, None if whole else limit):
            stored = turn._patiently(partial(store.notes, row.id, bulky=False))
            runs[:0] = transcripts.runs_in(stored)
        return [each.items for each in runs if each.label == self._label and each.items]

    async def step(
        self,
        name: str,
        function: Callable[[], Awaitable[T]],
        *,
        key: object = None,
        is_models: Callable[[Exception], bool] | None = None,
        is_private: bool = False,
    ) -> T:
        """Await ``function()`` once, and return its JSON or raise its exception in every run.

        :param key: Tells it from others of its name. Those with equal keys go by their order.
        :param is_models: Whether an exception is a model's. The function is then called again
            after a 429, a 5xx or a broken connection.
        :param is_private: Whether it is a tool's work, in which nothing is said to the caller.
        """
        # Dynamic instructions and hooks would keep a connection, for which the tools then wait.
        app_database.release(self._attempt.app)
        outer = self._current_work()
        is_inside_a_tool = bool(outer and outer.is_private)

        async def work() -> T:
            step.work = self._work[self._journal.frame] = Work(
                self.turn, is_private or is_inside_a_tool
            )
            before = members_of(self.context)
            try:
                result = await function()
            finally:
                step.work.changed_context = changes_since(before, self.context)
            refuse_unsaved_rows(self.context)
            step.work.send_thoughts()
            if is_inside_a_tool or self._tasks_seen == 0:
                step.work.items.clear()
            return result

        def retry_if(error: Exception) -> bool:
            return bool(is_models and is_models(error)) and errors.is_transient(error)

        step = FrameworkStep(
            self.turn, name, key, work, retry_if if is_models else None, self._blank
        )
        try:
            result: T = await self._in_any_order(step.arun)
        finally:
            if changes := step.skipped_changes:
                if self._twin is None:
                    self._twin = await self._new_context()
                try:
                    redo(changes, self.context, self._twin)
                except MisuseError as error:
                    self._journal.fail(error)
        return result

    async def model(self, function: Callable[[], Awaitable[T]], *, retry: bool = True) -> T:
        """The step for a call of the model. ``retry=False`` is for an agent that sees to that."""
        result = await self.step("model", function, is_models=(lambda _: True) if retry else None)
        self._files_in_doubt = []
        return result

    async def tool(self, call: ToolCall, function: Callable[[], Awaitable[T]]) -> T:
        """The step for a call of a tool. The caller is told its name."""

        async def announced() -> T:
            self.announce(call.tool)
            if self._attempt.app.debug:
                self._own_work().arguments = call.arguments
            return await function()

        key = call.id, call.arguments
        return await self.step(f"tool {call.tool}", announced, key=key, is_private=True)

    async def refusal(self, call: ToolCall) -> str | None:
        """Have a call decided on. Return None if it may be made, or else what to tell the model."""
        # Some models give the same ids in every answer.
        frame = self._journal.frame
        name = digest(self.id, frame.key, digest_of((call.id, call.tool, call.arguments)))
        taken = self._approvals if frame is self._frame else frame.approvals
        while name in taken:
            name = digest(name)
        taken.add(name)
        call = dataclasses.replace(call, id=name)
        answer = await self._in_any_order(lambda: _awaited(self._approve(self.turn, call)))
        refusal = refusal_in(answer)
        if self._approve is ask_the_caller:
            return refusal
        # The author's function may decide otherwise by the time of a replay.
        key = call.id, call.arguments
        decide: Callable[[], Awaitable[str | None]] = partial(_awaited, refusal)
        return await self.step(f"approval of {call.tool}", decide, key=key)

    async def wait(self, function: Callable[[], T]) -> T:
        """Call a function that comes to a wait, such as ``turn.ask``."""
        result: T = await self._in_any_order(lambda: _awaited(function()))
        return result

    def announce(self, tool: str) -> None:
        """Inside a step, tell the caller that a tool is being called."""
        self.turn.progress(f"Calling {tool}")

    def say(self, text: str) -> None:
        """Inside a step, stream a piece of the answer."""
        if text and not (work := self._own_work()).is_private:
            work.say(text)

    def unsay(self) -> None:
        """Inside a step, take back what it has said, which has turned out to be no answer."""
        self._own_work().unsay()

    def think(self, text: str) -> None:
        """Inside a step, stream a piece of the model's thoughts."""
        if text and not (work := self._own_work()).is_private:
            work.think(text)

    def count(self, input_tokens: int, output_tokens: int) -> None:
        """Inside a step, add to the task's usage."""
        work = self._own_work()
        work.input_tokens += input_tokens
        work.output_tokens += output_tokens
        self._files_in_doubt = []

    def remember(self, *items: object) -> None:
        """Inside a step, add JSON to this run's part of the history, if the step succeeds."""
        jsontext.check(list(items))
        self._own_work().items += items

    async def conclude(self, items: list[Any]) -> None:
        """Replace all that this run has remembered."""

        async def replace() -> None:
            self.remember(*items)
            self._own_work().is_whole = True

        await self.step("history", replace)

    def blame_the_files(self, error: Exception) -> None:
        """If the model has not yet answered a message with files, refuse those by name."""
        if self._files_in_doubt and not isinstance(error, A2AError):
            task_id, secrets = self._attempt.task.id, self._attempt.envelope.secrets
            log_error(error, f"Task {task_id}: the model refused its message", task_id, secrets)
            names = " or ".join(map(name_of, self._files_in_doubt))
            raise ContentTypeNotSupportedError(f"The model cannot take {names}.") from error

    async def _new_context(self) -> Any:
        if not self._make_context:
            return None
        # Its rows go to tools that run at once, and so must belong to no database session.
        with self._attempt.app.app_context():
            return await _awaited(self._make_context(self.turn))

    async def _see_through(self, drive: Callable[["Run"], Awaitable[object]]) -> Any:
        try:
            output = await drive(self)
        except Exception as error:
            if errors.statuses_of(error) & _REFUSED_CONTENT and not self._has_ended:
                self.blame_the_files(error)
            raise
        finally:
            self._unwound.set_result(None)
            # Whatever the framework has made of the cancel.
            self._attempt.claim.check()
            if self._has_ended and self._task:
                self._task.uncancel()
                raise RunEnded
        if isinstance(output, str):
            said = {each.said for each in self._contributions() if each.run == self._id}
            if not output or digest(output) in said:
                self._attempt.streamed.add(output)
            return output
        return (
            output
            if output is None or isinstance(output, dict | list | Part)
            else Part(data=output)
        )

    async def _in_any_order(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """A framework's asyncio tasks differ from run to run, so all count as one branch."""
        frame = self._journal.frame
        try:
            with following(Branch(frame, "/")):
                return await call()
        except BaseException as error:
            has_ended = any(isinstance(each, RunEnded) for each in errors.with_causes(error))
            if not has_ended or frame is not self._frame:
                raise
        # A framework knows how to be canceled, and not what to make of any other BaseException.
        if self._task and not (self._has_ended or self._unwound.done()):
            self._has_ended = True
            self._task.cancel()
        await asyncio.wait([self._unwound], timeout=_UNWINDING_SECONDS)
        raise asyncio.CancelledError

    @cached_property
    def _unwound(self) -> "asyncio.Future[None]":
        return asyncio.get_running_loop().create_future()

    def _current_work(self) -> Work | None:
        return next(filter(None, map(self._work.get, self._journal.frame.lineage)), None)

    def _own_work(self) -> Work:
        if work := self._current_work():
            return work
        raise RuntimeError("This is for use inside one of the run's steps.")

    def _contributions(self) -> list[Contribution]:
        return transcripts.contributions(list(self._journal.records.values()))

    def _blank(self) -> Contribution:
        return Contribution(self._id, self._label, next(self._numbers))


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
