"""Steps: work that is done once, however often its handler runs."""

import inspect
import logging
import sys
import time
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Final, NoReturn

from msgspec import Raw

from .. import tracing
from ..hosting.app_database import one_transaction
from ..hosting.branches import current_branch, on_branch
from ..hosting.calls import Pausing, ablocking, asee_through, on_loop, see_through
from ..hosting.portal import suspend
from ..log import lifecycle, notes
from ..protocol.content import checked
from ..protocol.messages import Artifact, Part
from .artifacts import ArtifactWriter
from .attempt import Attempt
from .awaiting import drain, resolve
from .failures import described, failure_of
from .journal import values
from .journal.frames import Frame, MisuseError, RunEnded
from .journal.identity import Inputs
from .journal.journal import HANDOVER
from .journal.ledger import Call

logger = logging.getLogger("a2a_flask")

_FIRST_BACKOFF: Final = 0.2
_LONGEST_BACKOFF: Final = 30

RetryOn = type[Exception] | tuple[type[Exception], ...]


class _NoResult:
    """What a cleanup gets for a step that its task never ran. No undo may act on it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise MisuseError(
            f"The cleanup needs the result of step {self._name!r}, which its task never ran. "
            "Until it is done, use that result only after the steps that it must undo."
        )

    __getattr__ = __getitem__ = __iter__ = __bool__ = __str__ = __eq__ = __hash__ = _refuse


class Step:
    """One call of ``turn.step``: its tries, and the record that they leave."""

    kind = notes.STEP
    call: Call

    def __init__(
        self,
        attempt: Attempt,
        name: str,
        function: Callable[..., object],
        args: Sequence[object] = (),
        retries: int = 0,
        retry_on: RetryOn = Exception,
        returns: object = None,
        undo: Callable[[Any], object] | None = None,
    ) -> None:
        _check_arguments(name, function, retries, retry_on)
        self._attempt = attempt
        self._journal = attempt.journal
        self._name = name
        self._function = function
        self._args = args
        self._retries = retries
        self._retry_on = retry_on
        self._undo = undo
        if undo is not None and not callable(undo):
            raise TypeError(f"undo must be a function that takes the result of step {name!r}.")
        self._declared = lambda: values.return_type(function) if returns is None else returns
        self._tries: list[Frame] = []
        self._error: Exception | None = None
        self._value: object = None

    def run(self) -> Any:
        if on_loop():
            return suspend(self.arun(in_thread=True))
        see_through(self._begin(is_aside=False))
        try:
            if self.call.key in self._journal.sought:
                with self._revisit():
                    self._call()
            if self._is_replayed:
                see_through(self._replay())
                return self._result()
            try:
                with self._running():
                    while self._wants_a_try():
                        if self._tries:
                            self._attempt.claim.sleep(self._backoff())
                        with self._try():
                            self._value = self._call()
                        see_through(self._journal.await_inner_steps(self._tries[-1]))
                    self._save()
                    self._attempt.claim.flush()
                see_through(self._hand_back())
            except _gevent_timeouts():
                self._save_as_cut()
                raise
            return self._result()
        finally:
            self._leave()

    async def arun(self, *, in_thread: bool = False) -> Any:
        await asee_through(self._begin(is_aside=not on_loop()))
        try:
            if self.call.key in self._journal.sought:
                with self._revisit():
                    await self._acall(in_thread)
            if self._is_replayed:
                await asee_through(self._replay(is_async=True))
            else:
                await self._work_to_its_end(in_thread)
            return self._result()
        finally:
            self._leave()

    @property
    def _is_replayed(self) -> bool:
        return bool(self.call.record.ended) or self.call.frame.only_replays

    def _inputs(self) -> Inputs:
        return self._attempt.variables.inputs(self._name, self._function, self._args)

    def _lasting(self, inputs: Inputs) -> Inputs:
        return self._attempt.variables.unchanged(inputs, self._function, self._args)

    def _begin(self, is_aside: bool) -> Pausing[None]:
        journal = self._journal
        # Asked first, since it may read the store, and a call that has begun must not be canceled.
        hands_over = journal.frame is journal.top and self._attempt.should_hand_over()
        self.call = call = yield from journal.begin(
            self.kind, self._name, self._inputs(), acts=True, is_aside=is_aside
        )
        record, is_own = call.record, call.frame is journal.top
        self._show_to_cleanup()
        if self._is_replayed:
            return
        if hands_over:
            journal.finish(call)
            yield from journal.park(call, HANDOVER)
            raise RunEnded
        if self._undo:
            if not is_own:
                journal.finish(call)
                why = f"Step {self._name!r} has an undo, but is in a step that a replay skips."
                journal.fail(MisuseError(f"{why} Give the undo to the outer step."))
            record.undo = True
            journal.owe()

    def _show_to_cleanup(self) -> None:
        if self.call.frame.only_replays and self._undo and self.call.record.value:
            self._attempt.undos[self.call.key] = partial(self._undo, self._stored_value())

    def _leave(self) -> None:
        self._journal.finish(self.call)
        self._journal.leave(self.call)
        self._attempt.memory.forget(self.call.key)

    def _replay(self, is_async: bool = False) -> Pausing[None]:
        attempt, call, record = self._attempt, self.call, self.call.record
        if self.kind == notes.STEP and not (record.began or record.ended):
            # Unless another branch comes to what a cleanup seeks, a deploy has put this before it.
            yield from self._journal.await_sought(call.frame)
            if self._journal.may_yet_find(call.frame, self._inputs() if self._undo else None):
                return
        if call.frame.only_replays and (
            not record.ended or self._journal.has_found_all(call.frame)
        ):
            yield from self._journal.end_replay(call.frame)
        if record.sent:
            attempt.output.keep(*record.sent)
        yield from self._journal.hand_back(call)
        if record.memory:
            attempt.memory.apply(call.frame, record.memory)
            call.frame.calls_depend_on_memory = True
        if record.cut:
            # The handler's own timeout must end it again, for the handler to take the same path.
            call.frame.adopt(*record.sent or ([], []))
            if is_async and record.detail.get("asyncio.timeout"):
                from ..hosting.cancels import hasten_timeout

                hasten_timeout()
            surely_over = time.monotonic() + record.cut / 1000 + 1
            while time.monotonic() < surely_over:
                yield 0.05, None
                attempt.claim.check()
                self._journal.check(call.frame)
            raise TimeoutError(f"Step {self._name!r} ran out of time in an earlier run.")

    def _hand_back(self) -> Pausing[None]:
        journal = self._journal
        journal.steps_done += 1
        journal.finish(self.call)
        if self._attempt.log.drain.after_each_step and not journal.is_cleaning:
            journal.waits.append(HANDOVER)
            journal.end_run()
            raise RunEnded
        yield from journal.hand_back(self.call)

    async def _work_to_its_end(self, in_thread: bool) -> None:
        """Once begun, a step is stopped only by a timeout or with its turn."""
        import asyncio

        from ..hosting.cancels import Cause, Shielded

        journal, claim, setbacks = self._journal, self._attempt.claim, self._journal.setbacks

        def is_timeout(cause: Cause) -> bool:
            has_other_reason = journal.top.is_stopped or journal.setbacks > setbacks
            timed_out = (
                not has_other_reason if cause is Cause.PASSED_ON else cause is not Cause.OTHER
            )
            return timed_out and not claim.stopped.is_set()

        async def work() -> None:
            with self._running():
                while self._wants_a_try():
                    if self._tries:
                        await asyncio.sleep(self._backoff())
                    with self._try():
                        self._value = await self._acall(in_thread)
                    await asee_through(journal.await_inner_steps(self._tries[-1]))
                self._save()
                await ablocking(claim.flush)
            await asee_through(self._hand_back())

        shielded = Shielded(work())
        cancel = partial(asyncio.get_running_loop().call_soon_threadsafe, shielded.task.cancel)
        try:
            with claim.interrupting(cancel):
                await shielded.finish(is_timeout)
        except asyncio.CancelledError:
            claim.check()
            if shielded.cut_by:
                self.call.record.detail["asyncio.timeout"] = shielded.cut_by is Cause.TIMEOUT
                self._save_as_cut()
            raise

    def _call(self) -> object:
        result = self._function(*self._args)
        if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
            return resolve(self._awaited(result), self._attempt.claim)
        return self._stream(result) if isinstance(result, Iterator) else result

    async def _acall(self, in_thread: bool) -> object:
        if in_thread:
            return await _in_thread(self._call)
        return await self._awaited(self._function(*self._args))

    async def _awaited(self, result: Any) -> object:
        while inspect.isawaitable(result):
            result = await result
        if isinstance(result, Iterator):
            return await _in_thread(partial(self._stream, result))
        if not isinstance(result, AsyncIterable):
            return result
        send, texts = self._open_stream()
        await drain(result, send)
        return "".join(texts)

    def _stream(self, items: Iterator[Any]) -> str:
        send, texts = self._open_stream()
        try:
            for item in items:
                send(item)
        finally:
            if close := getattr(items, "close", None):
                close()
        return "".join(texts)

    def _open_stream(self) -> tuple[Callable[[Any], None], list[str]]:
        """Return a function that sends an item as a chunk, and the list of the texts it sent."""
        writer, texts = ArtifactWriter(self._attempt, Artifact()), list[str]()
        self.call.record.streamed = True

        def send(item: Any) -> None:
            if isinstance(item, Artifact):
                self._attempt.add_artifact(checked(item))
            else:
                writer.write(item)
            text = item.text if isinstance(item, Part) else item
            if isinstance(text, str):
                texts.append(text)

        return send, texts

    @contextmanager
    def _running(self) -> Iterator[None]:
        attributes = {"a2a.task.id": self._attempt.task.id, "a2a.step.name": self._name}
        with tracing.span("a2a.step", "INTERNAL", {}, attributes):
            yield
            tracing.annotate({"a2a.step.tries": len(self._tries)})
            if self._error:
                tracing.mark_failed(self._error)

    def _wants_a_try(self) -> bool:
        if not self._tries:
            return True
        error = self._error
        if len(self._tries) > self._retries or error is None or not self._is_worth_a_retry(error):
            return False
        task_id, kind = self._attempt.task.id, type(self._error).__name__
        logger.warning(
            "Task %s: step %r raised %s, and is tried again",
            *(task_id, self._name, kind),
            extra={"task_id": task_id},
        )
        self._attempt.log.events.step_retried(self._attempt.claim.row.scope.agent)
        self._attempt.output.expect_again(self._tries[-1])
        self._journal.reopen_failures(self.call.key)
        return True

    def _is_worth_a_retry(self, error: Exception) -> bool:
        return isinstance(error, self._retry_on)

    def _backoff(self) -> float:
        doublings = min(len(self._tries) - 1, 20)
        return min(_FIRST_BACKOFF * 2.0**doublings, _LONGEST_BACKOFF)

    @contextmanager
    def _try(self) -> Iterator[None]:
        attempt, call, record = self._attempt, self.call, self.call.record
        frame = Frame(call.frame, call.key, self._name)
        frame.call, frame.keeps_chunks = call, len(self._tries) < self._retries
        self._tries.append(frame)
        self._error, record.streamed = None, False
        attempt.memory.enter(frame)
        if record.memory:  # from a checkpoint of its own, as is what it has sent
            attempt.memory.apply(frame, record.memory)
        if record.sent:
            attempt.output.keep(*record.sent)
            frame.adopt(*record.sent)
            frame.issued_ids.update(record.sent[0])
        try:
            # Steps that run at once must not share a database session, nor anything else in ``g``.
            context = attempt.app.app_context() if record.branch else nullcontext()
            with context, one_transaction(attempt.app), frame.entered():
                yield
                frame.close_artifacts()
        except Exception as error:
            self._error = error
        frame.check()

    @contextmanager
    def _revisit(self) -> Iterator[None]:
        """A try for a cleanup, which ends at the last delegation in it that is still open."""
        try:
            with self._try():
                yield
        except* RunEnded:
            pass

    def _save(self) -> None:
        record, secrets = self.call.record, self._attempt.envelope.secrets
        try:
            if self._error is None:
                text, record.encoding = values.dump(self._value, self._declared)
                record.value = Raw(text)
            else:
                record.error, record.setback = described(self._error, secrets), True
            self._record_effects()
        except (TypeError, ValueError) as error:
            self._fail(f"Step {self._name!r} has run, but what it gave cannot be stored", error)

    def _save_as_cut(self) -> None:
        record = self.call.record
        for frame in self._tries:
            frame.is_stopped = True  # a thread of it may be running on
        record.cut = round((time.monotonic() - self._attempt.claim.started) * 1000) + 1
        record.setback = True
        self._record_effects()
        self.call.frame.adopt(*record.sent or ([], []))

    def _record_effects(self) -> None:
        attempt, record = self._attempt, self.call.record
        record.tries, record.inputs = len(self._tries), self._lasting(record.inputs or {})
        record.memory = attempt.memory.changes(self.call.key)
        attempt.output.settle([each for frame in self._tries for each in list(frame.artifacts)])
        for last in self._tries[-1:]:
            if record.error or record.cut:
                unfinished = attempt.output.unfinished
                attempt.output.withdraw(
                    [each for each in list(last.artifacts) if each in unfinished]
                )
            if last.artifacts or last.progress:
                record.sent = list(last.artifacts), last.progress
        self._journal.end(self.call)
        self._journal.save(lifecycle.STEP)

    def _result(self) -> Any:
        record = self.call.record
        if not record.ended and self.call.frame.only_replays:
            return _NoResult(self._name)
        self.call.frame.adopt(*record.sent or ([], []))
        if record.error:
            raise failure_of(self._name, record.error) from self._error
        value = self._stored_value()
        if record.streamed:
            self._attempt.streamed.add(value)
        return value

    def _stored_value(self) -> Any:
        record = self.call.record
        try:
            return values.load(bytes(record.value), record.encoding, self._declared)
        except (TypeError, ValueError) as error:
            self._fail(f"The stored result of step {self._name!r} cannot be read", error)

    def _fail(self, what: str, cause: Exception) -> NoReturn:
        self._journal.fail(MisuseError(f"{what}. {cause}"))


class OwnStep(Step):
    """A step of the library's own. Its function is a method, whose values say nothing of it."""

    def _inputs(self) -> Inputs:
        return {}

    def _lasting(self, inputs: Inputs) -> Inputs:
        return inputs


async def _in_thread(work: Callable[[], object]) -> object:
    """The thread goes on with the caller's branch, since the caller only waits for it."""
    return await ablocking(partial(on_branch, current_branch(), work))


def _gevent_timeouts() -> tuple[type[BaseException], ...]:
    gevent = sys.modules.get("gevent")
    return (gevent.Timeout,) if gevent else ()


def _check_arguments(name: object, function: object, retries: object, retry_on: object) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError('A step needs a name first, as in turn.step("pay", pay, order).')
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise TypeError(
            f"Step {name!r} was given a {type(function).__name__}, not a function. Do not call "
            "it yourself: give the function and then its arguments, or write lambda: before it."
        )
    if type(retries) is not int or retries < 0:
        raise ValueError("retries must be a whole number, zero or more.")
    kinds = retry_on if isinstance(retry_on, tuple) else (retry_on,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise TypeError("retry_on must be a subclass of Exception, or a tuple of them.")
