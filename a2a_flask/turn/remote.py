"""What children and delegation share: steps that send to a task, and looks at a remote one."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, Final

from .. import tracing
from ..client.client import Client
from ..client.retry import is_passing
from ..hosting.calls import blocking
from ..log import notes
from ..protocol import errors
from ..protocol import operations as op
from ..protocol.content import Content, as_parts
from ..protocol.errors import A2AError, DeadlineError, InternalError, TaskNotFoundError
from ..protocol.forms import question_id
from ..protocol.messages import WAITING, Message, Task, TaskStatus
from ..protocol.requests import GetTaskRequest
from ..protocol.states import TaskState
from ..store.records import NEVER
from .attempt import Attempt, identity
from .failures import StepFailed, described, failure_of, is_public
from .journal.identity import digest_of
from .journal.ledger import Call
from .outcomes import Outcome
from .steps import OwnStep
from .waits import Duration, News, next_poll

logger = logging.getLogger("a2a_flask")

#: How many tasks a chain of children and delegations may have below its first, on any servers.
MAX_DEPTH: Final = 16
#: In milliseconds. A proxy may answer 404 for a moment while its agent is deployed.
_LASTING_REFUSAL: Final = 60_000
#: In milliseconds. Each look beside a question takes that from the caller for a moment.
_SOONEST_LOOK: Final = 1000
_LOOK_IN_AN_OUTAGE: Final = 60_000


class TaskStep(OwnStep):
    """A step that sends a message. It raises the protocol's errors as they are."""

    def __init__(self, attempt: Attempt, name: str) -> None:
        super().__init__(attempt, name, self._work)

    def result(self) -> Any:
        try:
            return self.run()
        except StepFailed as failed:
            error = failed.__cause__ or _rebuilt(failed)
            raise error from error.__cause__

    def _work(self) -> object:
        raise NotImplementedError

    def _client_of(self, agent: str) -> Client | None:
        """Return the client that this call was given for an agent, by its ``identity``."""
        return None

    def _show_to_cleanup(self) -> None:
        agent, _ = self.call.record.detail.get("open", ("", ""))
        if agent and (client := self._client_of(agent)):
            self._attempt.clients[self.call.key] = client

    def _key(self) -> str:
        """Return the message's idempotency key. From here on, the task may owe a cancel."""
        self._journal.owe()
        self._journal.defer(self.call)
        return self._attempt.step_key(self.call)

    def _headers(self) -> dict[str, str]:
        """Return the headers for a new task's message, or refuse to go deeper."""
        envelope = self._attempt.envelope
        if envelope.depth >= MAX_DEPTH:
            raise A2AError(f"A chain of children and delegations may be at most {MAX_DEPTH} deep.")
        return {**tracing.trace_headers(envelope.trace), op.DEPTH_HEADER: str(envelope.depth + 1)}

    def _note_open(self, client: Client, task_id: str) -> None:
        """Have a task on another server canceled, should ours end before it does."""
        self.call.record.detail["open"] = [identity(client), task_id]
        self._attempt.clients[self.call.key] = client
        self._journal.defer(self.call)


def look_at(attempt: Attempt, client: Client, task_id: str) -> Task | None:
    """Return a task of another server, or None if that cannot be asked just now.

    Raises what waiting does not mend: a refusal, once it has outlasted the gap of a deploy.
    """
    journal, own_id = attempt.journal, attempt.task.id
    request, refused = GetTaskRequest(id=task_id), notes.record(notes.REFUSED, "", task_id, 0)
    task: Task | None = None
    try:
        task = blocking(lambda: client._connection.call_once(op.GET_TASK, request, {}))
    except TaskNotFoundError:
        lost = Message(parts=as_parts("The agent that had the work has lost it."))
        return Task(id=task_id, status=TaskStatus(state=TaskState.FAILED, message=lost))
    except A2AError as error:
        logger.warning(
            "Task %s: a look at task %s of %s gave %s",
            *(own_id, task_id, client.url, type(error).__name__),
            extra={"task_id": own_id},
        )
        if not (is_passing(error) or isinstance(error, DeadlineError | InternalError)):
            now = attempt.claim.patiently(attempt.log.clock.now)
            since = int(journal.notes.get(refused) or now)
            if now - since >= _LASTING_REFUSAL:
                raise
            journal.defer_note(refused, b"%d" % since)
            return None
    if journal.notes.get(refused):
        journal.defer_note(refused, b"")
    return task


def question_of(task: Task, client: Client | None) -> str | None:
    """Return what names a paused task's question. Some servers give it a new id at each read."""
    if client is None or client._connection.is_ours or not task.state.paused:
        return question_id(task.status)
    return digest_of([task.state.name, task.status.message and task.status.message.parts])


def next_look(attempt: Attempt, task: Task | None, *, polls: bool) -> int:
    """Return when a paused task may have gone on with no answer from our caller.

    :param task: None if its server could not be asked.
    :param polls: Whether to look for a wake, such as an authorization, that may come at any time.
    """
    now, times = attempt.claim.patiently(attempt.log.clock.now), [NEVER]
    if task is None:
        return now + _LOOK_IN_AN_OUTAGE
    shown, since = task.status.message, task.status.timestamp
    with suppress(KeyError, TypeError, ValueError):  # it has no such label
        waiting = ((shown and shown.metadata) or {})[WAITING]
        if polls and since and "name" in waiting:
            times.append(next_poll(now, round(since.timestamp() * 1000)))
        deadline = round(datetime.fromisoformat(waiting["until"]).timestamp() * 1000)
        times.append(max(deadline + _SOONEST_LOOK, next_poll(now, deadline)))
    return max(min(times), now + _SOONEST_LOOK)


def await_news(
    attempt: Attempt,
    kind: str,
    subject: str,
    look: Callable[[Call], dict[str, Any] | News],
    status: Content | Message | Outcome | None,
    timeout: Duration | None = None,
    until: int | None = None,
) -> tuple[dict[str, Any], int]:
    """Do as ``Waits.for_news`` does. An ``A2AError`` from ``look`` ends the wait, in every run."""

    def look_or_give_up(call: Call) -> dict[str, Any] | News:
        try:
            return look(call)
        except A2AError as error:
            call.record.setback = True
            return {"error": described(error, attempt.envelope.secrets)}

    found, until = attempt.waits.for_news(kind, subject, look_or_give_up, status, timeout, until)
    if "error" in found:
        raise _rebuilt(failure_of(kind, found["error"]))
    return found, until


def _rebuilt(failed: StepFailed) -> Exception:
    """Return the error that an earlier run met, so that the same ``except`` takes it."""
    kind = vars(errors).get(failed.error_type)
    if not (isinstance(kind, type) and issubclass(kind, A2AError)):
        return failed
    error = kind(failed.message)
    error.public = is_public(failed)
    return error
