"""Calling the user's function, and reading what it returns."""

import inspect
import io
import logging
import secrets
import traceback
from collections.abc import AsyncIterable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Final

from ..hosting import app_database, forks
from ..hosting.branches import follow_branches
from ..hosting.own_loops import LeftLoopSweep, advice_on
from ..hosting.races import follow_races
from ..log import notices
from ..log.claim import Claim, TurnCanceled
from ..log.notes import Secrets
from ..protocol.errors import A2AError
from ..protocol.messages import Artifact, Part
from ..skills.skill import Skill
from .artifacts import ArtifactWriter
from .attempt import Attempt
from .awaiting import drain, resolve
from .cleanup import cancel_abandoned, clean_up
from .failures import StepFailed, is_public
from .journal.journal import Wait
from .outcomes import AuthRequired, Completed, Failed, Outcome
from .races import race_for
from .turn import Turn

logger = logging.getLogger("a2a_flask")

#: An attribute of an exception that a step has let through as it was: the name of that step.
FAILED_STEP: Final = "_a2a_step"
_WHOLE: Final = frozenset({str, bytes, dict, list, type(None)})


def run_handler(attempt: Attempt) -> Outcome | list[Wait]:
    """Write the function's content to the task, and return how the turn ends."""
    with _with_turn(attempt) as turn:
        try:
            return _run(attempt, turn)
        finally:
            cancel_abandoned(attempt)


def run_cleanup(attempt: Attempt) -> None:
    """Do what an ended task owes, or raise."""

    def replay() -> object:
        try:
            return _run(attempt, turn)
        except Exception as error:  # as a rule, the one that failed the task
            return error

    with _with_turn(attempt) as turn:
        clean_up(attempt, replay)


@contextmanager
def _with_turn(attempt: Attempt) -> Iterator[Turn]:
    top = attempt.journal.top
    follow_branches()
    follow_races(race_for)
    app_database.watch(attempt.app)
    top.turn = Turn(attempt)
    try:
        yield top.turn
    finally:
        # A thread that outlives the run must not keep it in memory.
        top.turn, top.open_artifacts = None, {}


def _run(attempt: Attempt, turn: Turn) -> Outcome | list[Wait]:
    journal = attempt.journal
    try:
        with forks.Guard(), journal.top.entered(), LeftLoopSweep():
            outcome = _call(attempt, turn)
    except BaseException as error:
        # The steps beside it are saved first, or they would be done twice.
        journal.close()
        if not (journal.is_parked or journal.fault) or isinstance(error, TurnCanceled):
            raise
    if journal.fault:
        raise journal.fault
    return journal.waits if journal.is_parked else outcome


def _call(attempt: Attempt, turn: Turn) -> Outcome | list[Wait]:
    skill, journal = attempt.skill, attempt.journal
    arguments = (
        skill.arguments(attempt.whole_task.history[0], attempt.envelope.input) if skill else ()
    )
    content = _Results(turn, skill) if skill and skill.output else _Content(turn)
    result = attempt.handler.function(turn, *arguments)
    if type(result) not in _WHOLE:
        result = _to_its_end(result, content, attempt.claim)
    journal.close()
    journal.top.check()
    if isinstance(result, AuthRequired) and journal.is_open:
        return [attempt.waits.for_authorization(result)]
    if isinstance(result, Outcome) and result.state.paused and journal.workflow.owes:
        attempt.refuse_to_forget_debts()
    journal.top.close_artifacts()
    if not isinstance(result, Outcome):
        is_sent = isinstance(result, str) and result in attempt.streamed
        content.conclude(None if is_sent else result)
    attempt.output.settle()
    return result if isinstance(result, Outcome) else Completed()


class _Content:
    """Sends what a handler yields and returns."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    def send(self, item: Any, writer: ArtifactWriter) -> None:
        self.turn.artifact(item) if isinstance(item, Artifact) else writer.write(item)

    def conclude(self, returned: Any) -> None:
        if returned is not None:
            self.turn.artifact(returned)


class _Results(_Content):
    """The same for a skill with an output schema, which must give at least one result that fits."""

    def __init__(self, turn: Turn, skill: Skill) -> None:
        super().__init__(turn)
        self._skill = skill
        self._has_result = False

    def send(self, item: Any, writer: ArtifactWriter) -> None:
        if item is None or isinstance(item, str | bytes | Part | Artifact):
            super().send(item, writer)
        else:
            self.conclude(item)

    def conclude(self, returned: Any) -> None:
        if returned is not None or not self._has_result:
            self.turn.artifact(self._skill.result(returned, self.turn.accepted_output_modes))
            self._has_result = True


def _to_its_end(result: Any, content: _Content, claim: Claim) -> object:
    """Await, stream or read a result that is still to come, and return what is left to send."""
    if _is_async(result):
        result = resolve(_awaited(result, content), claim, named_after=result)
    if isinstance(result, io.IOBase) and not isinstance(result, io.TextIOBase):
        # As an iterator, a binary file would be cut at each newline byte.
        with result:
            return result.read()
    return _stream(result, content) if isinstance(result, Iterator) else result


def _is_async(result: object) -> bool:
    if isinstance(result, str | Iterator):
        return False
    return inspect.isawaitable(result) or isinstance(result, AsyncIterable)


async def _awaited(result: Any, content: _Content) -> object:
    """Return what an async handler comes to. Each item that it yields is sent as a chunk."""
    while inspect.isawaitable(result):
        result = await result
    if not _is_async(result):
        return result
    writer, outcome = content.turn.open_artifact(), None

    def send(item: Any) -> None:
        nonlocal outcome
        if outcome is not None:
            raise TypeError(f"Yield {type(outcome).__name__}(...) last: it ends the turn.")
        if isinstance(item, Outcome):
            outcome = item
        else:
            content.send(item, writer)

    await drain(result, send)
    return outcome


def _stream(items: Iterator[Any], content: _Content) -> object:
    """Send each item as a chunk, and return the generator's return value."""
    writer = content.turn.open_artifact()
    try:
        while True:
            try:
                item = next(items)
            except StopIteration as stop:
                return stop.value
            if isinstance(item, Outcome):
                raise TypeError(f"Return {type(item).__name__}(...); do not yield it.")
            try:
                content.send(item, writer)
            except TurnCanceled as canceled:
                if isinstance(items, Generator):
                    _interrupt(items, canceled)
                raise
    finally:
        if close := getattr(items, "close", None):
            close()


def _interrupt(generator: Generator[Any, Any, Any], canceled: TurnCanceled) -> None:
    try:
        generator.throw(canceled)
    except StopIteration:
        return


def cause_of(error: BaseException) -> dict[str, str]:
    """Return what is stored of a handler's error. Its text is not, as it may hold secrets."""
    if isinstance(error, StepFailed):
        return {"exception": error.error_type, "step": error.name}
    step = getattr(error, FAILED_STEP, None) or getattr(error.__cause__, FAILED_STEP, None)
    return {"exception": type(error).__name__} | ({"step": step} if step else {})


def failure(error: BaseException, task_id: str, hidden: Secrets) -> Failed:
    """The caller learns an ``A2AError``'s message. Of any other error, only a reference."""
    if isinstance(error, A2AError | StepFailed) and is_public(error):
        return Failed(hidden.masked(error.message).encode(errors="replace").decode())
    reference = secrets.token_hex(6)
    log_error(error, f"Task {task_id}: the handler raised (reference {reference})", task_id, hidden)
    return Failed(notices.internal_error(reference))


def log_error(error: BaseException, what: str, task_id: str, hidden: Secrets) -> None:
    advice = advice_on(error)
    # An HTTP library's error may quote a header or a URL.
    trace = "".join(traceback.format_exception(error)) if hidden else ""
    quotes_a_secret = (masked := hidden.masked(trace)) != trace
    logger.error(
        "%s%s%s",
        what,
        f". {advice}" if advice else "",
        f"\n{masked}" if quotes_a_secret else "",
        exc_info=None if quotes_a_secret else error,
        extra={"task_id": task_id},
    )
