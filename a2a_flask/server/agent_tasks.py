"""``agent.tasks``: an agent's tasks, for the app around it."""

import builtins
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Final

from flask import current_app, has_app_context, has_request_context, request

from .. import tracing
from ..hosting.calls import blocking
from ..log import lineage, transcripts
from ..log.notes import Envelope
from ..log.snapshots import read_task
from ..protocol.codec import clone
from ..protocol.content import Content, as_parts, checked
from ..protocol.errors import TaskNotFoundError, UnavailableError
from ..protocol.forms import SKILL_ID
from ..protocol.messages import Message, Role, Task
from ..protocol.states import AT_REST, TaskState
from ..runtime.intake import Submission
from ..runtime.runtime import Runtime
from ..store.base import StoreError
from ..store.records import Label, Scope, TaskRow
from ..turn.turn import running_claim
from ..turn.waits import Duration, milliseconds
from . import listing
from .call import check_ids
from .definition import Definition
from .sending import check_message
from .site import EXTENSION, current_site

_MOST_WAITING: Final = 10_000
#: How often a turn looks at a task that its process cannot follow just now.
_POLL_SECONDS: Final = 0.25


class AgentTasks:
    """Every caller's tasks of one agent. Use it in an app context: a view, a script, a Celery task.

    A process that only uses this runs no turns: the servers do. An unknown task raises
    ``TaskNotFoundError``, and a store that is down ``UnavailableError``. Given the id of a task
    that failed and was retried, ``wait``, ``wake`` and ``cancel`` go to its latest retry.
    """

    def __init__(self, agent: Definition) -> None:
        self._agent = agent

    def submit(
        self,
        content: Content | Message,
        *,
        caller: str | None = None,
        tenant: str = "",
        context_id: str | None = None,
        key: str | None = None,
        skill: str | None = None,
    ) -> Task:
        """Store a new task, and return it without waiting. No ``before_*`` hook is run.

        :param caller: Whose task it is: an id as ``authenticate`` returns it.
        :param key: An idempotency key. Used again with the same content, it returns that task.
        :param skill: The id of the skill that it is for. Its input is checked as a caller's is.
        """
        message = checked(
            content if isinstance(content, Message) else Message(parts=as_parts(content))
        )
        message.role, message.context_id = Role.USER, context_id or message.context_id
        if message.task_id:
            raise ValueError("submit makes a new task, so its message cannot have a task_id.")
        if skill:
            message.metadata = {**(message.metadata or {}), SKILL_ID: skill}
        check_ids({"tenant": tenant})
        check_message(self._agent, message)
        scope = Scope(self._agent.id, tenant, _caller_id(caller))
        submission = Submission(
            scope, message, Envelope(trace=tracing.trace_headers()), key, is_own=True
        )
        with self._runtime() as runtime, closing(runtime.intake.submit(submission)) as accepted:
            if not isinstance(accepted.first, Task):
                raise ValueError("That key was used for a message that was answered with no task.")
            if accepted.is_repeat:
                return self.get(accepted.task_id)
            return clone(accepted.first)

    def get(self, task_id: str) -> Task:
        """Return a task as it is now."""
        with self._runtime() as runtime:
            return read_task(runtime.store, self._find(runtime, task_id))

    def usage(self, task_id: str) -> dict[str, int]:
        """Return the ``input_tokens`` and ``output_tokens`` that a framework's agent has used."""
        with self._runtime() as runtime:
            stored = runtime.store.notes(self._latest(runtime, task_id).id, bulky=False)
        runs = transcripts.runs_in(stored)
        return {
            "input_tokens": sum(each.input_tokens for each in runs),
            "output_tokens": sum(each.output_tokens for each in runs),
        }

    def list(
        self,
        *,
        caller: str | None = None,
        state: TaskState | None = None,
        context_id: str | None = None,
    ) -> builtins.list[Task]:
        """Return the tasks that match, of every tenant, the most recently updated first.

        ``caller`` and ``context_id`` use an index. An ended ``state`` alone reads all ended tasks.

        Beyond 10,000 tasks it is a ``UserList``, which reads each task when that is reached. A loop
        skips one that was deleted meanwhile, and indexing it raises ``TaskNotFoundError``.
        """
        labels = [] if context_id is None else [Label("context_id", str(context_id))]
        if caller is not None:
            labels.append(Label("caller", _caller_id(caller)))
        with self._runtime() as runtime:
            rows = listing.matching(runtime.store, self._agent.id, labels, state)

        def read(row: TaskRow) -> Task:
            with _outage_as_unavailable():
                return read_task(runtime.store, row)

        return listing.as_tasks(rows, read)

    def wait(self, task_id: str, timeout: Duration | None = None) -> Task:
        """Return a task once it has paused or ended. Raises ``TimeoutError``.

        In a handler it waits on through an outage or a deploy, and stops when the turn does.
        It takes no place of ``A2A_MAX_RUNNING``, and a process holds 10,000 such handlers.
        """
        seconds = math.inf if timeout is None else milliseconds(timeout, "timeout") / 1000
        deadline, claim = time.monotonic() + seconds, running_claim()
        if claim is None:
            return self._wait(task_id, deadline, lambda: None)
        site = current_site()
        # Their places are lent out, so nothing else would stop handlers that wait in a chain.
        if len(site.runtime.supervisor.claims) > site.settings.max_running + _MOST_WAITING:
            raise RuntimeError(
                f"{_MOST_WAITING:,} handlers of this process wait for other tasks already. "
                "Use turn.spawn and turn.join, which hold no process."
            )
        with claim.waiting_for_a_task():
            while True:
                try:
                    return blocking(partial(self._wait, task_id, deadline, claim.check))
                except UnavailableError as error:
                    if time.monotonic() >= deadline:
                        raise TimeoutError(f"Task {task_id} was not seen to rest.") from error
                    claim.sleep(_POLL_SECONDS)

    def wake(
        self, task_id: str, name: str, value: object = None, *, key: str | None = None
    ) -> bool:
        """Have the task's ``turn.wait_for(name)`` return ``value``, which must be JSON.

        A wake that comes early is kept. Returns False, and changes nothing, if that wait has had
        its wake or has timed out, if the key was seen before, or if the task has ended. Raises
        ``UnsupportedOperationError`` if the task has too many early wakes to keep another.

        :param key: Tells this wake from others, as the id of a provider's event does. Wakes with
            a key queue, in order, for the waits of that name. Without one, a name is woken once,
            and a further ``wait_for`` of it fails the task. A wait that timed out may be repeated.
        """
        if not isinstance(name, str) or not name:
            raise TypeError("A wake needs the name that the handler gives to turn.wait_for.")
        if key is not None and not (isinstance(key, str) and key):
            raise TypeError(f"A wake's key must be a string that is not empty, not {key!r}.")
        with self._runtime() as runtime:
            return runtime.tasks.wake(self._latest(runtime, task_id), name, value, key)

    def cancel(self, task_id: str) -> Task:
        """Cancel a task. One that has ended raises ``TaskNotCancelableError``."""
        with self._runtime() as runtime:
            row = self._latest(runtime, task_id)
            return read_task(runtime.store, runtime.tasks.cancel(None, row.id))

    def retry(self, task_id: str) -> Task:
        """Take up a failed task's work, as ``flask a2a retry`` does, and return the new task.

        One that has not failed, or was retried already, raises ``UnsupportedOperationError``.
        """
        with self._runtime() as runtime:
            return read_task(runtime.store, runtime.intake.retry(self._find(runtime, task_id)))

    def is_busy(self) -> bool:
        """Return whether this process is running a turn or posting a webhook, for any agent."""
        with self._runtime() as runtime:
            return runtime.is_busy

    def _wait(self, task_id: str, deadline: float, check: Callable[[], None]) -> Task:
        with self._runtime() as runtime:
            runtime.watch()
            row = runtime.tasks.await_rest(self._latest(runtime, task_id), deadline, check)
            if row.state not in AT_REST:
                raise TimeoutError(f"Task {row.id} is still {row.state}.")
            return read_task(runtime.store, row)

    def _latest(self, runtime: Runtime, task_id: str) -> TaskRow:
        return lineage.latest(runtime.store, self._find(runtime, task_id))

    def _find(self, runtime: Runtime, task_id: str) -> TaskRow:
        if not isinstance(task_id, str):
            raise TypeError(f"Expected a task's id, not a {type(task_id).__name__}.")
        row = runtime.tasks.find(None, task_id)
        if row.scope.agent != self._agent.id:
            raise TaskNotFoundError(metadata={"taskId": task_id})
        return row

    @contextmanager
    def _runtime(self) -> Iterator[Runtime]:
        if not has_app_context():
            raise RuntimeError("agent.tasks needs its app: use it under 'with app.app_context():'.")
        site = current_app.extensions.get(EXTENSION)
        if site is None or all(mount.agent is not self._agent for mount in site.mounts):
            raise RuntimeError("Register the agent's blueprint on this app to use agent.tasks.")
        # Under ``flask run``, the app's own view may be called before any of the agent's routes.
        in_a_server = has_request_context() and "SERVER_SOFTWARE" in request.environ
        with _outage_as_unavailable():
            yield site.serving() if in_a_server else site.runtime


@contextmanager
def _outage_as_unavailable() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise UnavailableError("The agent's store is unavailable", retry_after=1) from error


def _caller_id(caller: object) -> str:
    return "" if caller is None else str(caller)
