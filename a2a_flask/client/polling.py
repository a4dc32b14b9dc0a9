"""The ways to learn what becomes of a task: a subscription if the agent has one, or polling."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Final

from ..protocol import errors
from ..protocol import operations as op
from ..protocol.fold import state_after
from ..protocol.messages import Task
from ..protocol.requests import GetTaskRequest, SubscribeToTaskRequest
from ..protocol.states import AT_REST
from .connection import Connection, Heard
from .repairs.applying import log_repair
from .repairs.streams import GRACE_SECONDS
from .retry import is_passing
from .transports import Source

Events = Generator[Heard, None, None]

_FIRST_POLL: Final = 0.1
_MAX_POLL: Final = 2


class Watch:
    """Opens one source of a task's events after another, and learns which kind works."""

    def __init__(
        self, connection: Connection, closed: threading.Event, on_open: Callable[[Source], None]
    ) -> None:
        #: Why the agent gave no subscription, if it said.
        self.refusal: errors.A2AError | None = None
        self._connection = connection
        self._closed = closed
        self._on_open = on_open
        self._can_subscribe = connection.streams

    def events(self, task_id: str, last_id: str | None) -> Events:
        """The task as it is and what follows; or, from one of ours, what follows ``last_id``."""
        if self._can_subscribe:
            ours, request = self._connection.is_ours, SubscribeToTaskRequest(id=task_id)
            headers = {op.RESUME_HEADER: last_id} if ours and last_id else {}
            stream = self._connection.events(op.SUBSCRIBE, request, headers, self._on_open)
            with closing(stream):
                try:
                    first = next(stream, None)
                except errors.A2AError as error:
                    if not self._is_refusal(error):
                        raise
                    self.refusal = error
                else:
                    # Without the task to open it, as in 0.3, a stream lacks all that came before.
                    if ours or (first and isinstance(first.event, Task)):
                        yield from filter(None, [first])
                        yield from stream
                        return
            log_repair("no_subscription")
            self._can_subscribe = False
        try:
            yield from self._polls(task_id)
        except errors.MethodNotFoundError as error:
            raise self.refusal or error from None

    def after_final(self, task_id: str) -> Events:
        """For servers that end a stream with the task still working, and leave it so for ever.

        The task's changes, until it has stood still for a while or the agent disowns it.
        """
        log_repair("final_while_working")
        seen, changed_at = None, time.monotonic()
        try:
            for heard in self._polls(task_id):
                if state_after(heard.event) in AT_REST or seen not in (None, heard):
                    yield heard
                    changed_at = time.monotonic()
                elif time.monotonic() - changed_at > GRACE_SECONDS:
                    return
                seen = heard
        except errors.A2AError as error:
            if is_passing(error):
                raise

    def _is_refusal(self, error: errors.A2AError) -> bool:
        """Ours refuse a task that has ended. Others lack the operation, and fail in any way."""
        if self._closed.is_set() or isinstance(error, errors.DeadlineError):
            return False
        if self._connection.is_ours:
            return isinstance(error, errors.UnsupportedOperationError | errors.MethodNotFoundError)
        if isinstance(error, errors.TransportError):
            return error.maybe_delivered
        return not is_passing(error)

    def _polls(self, task_id: str) -> Events:
        pause = _FIRST_POLL
        while not self._closed.is_set():
            yield Heard(self._connection.call_once(op.GET_TASK, GetTaskRequest(id=task_id), {}))
            self._closed.wait(pause)
            pause = min(pause * 1.5, _MAX_POLL)
