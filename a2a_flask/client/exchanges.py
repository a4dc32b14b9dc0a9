"""Sending and following, with whatever the agent lacks made up for."""

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from ..protocol import operations as op
from ..protocol.card import IDEMPOTENCY_EXTENSION
from ..protocol.content import Content
from ..protocol.errors import A2AError, DeadlineError, TransportError, UnsupportedOperationError
from ..protocol.fold import with_history
from ..protocol.messages import Message, Task
from ..protocol.requests import GetTaskRequest, SendMessageConfiguration, SubscribeToTaskRequest
from ..protocol.states import AT_REST, TaskState
from .connection import Connection
from .follower import Follower
from .retry import mark_doubtful, with_retries
from .sending import SendOptions, send_request

T = TypeVar("T")


def send(
    connection: Connection,
    content: Content | Message,
    options: SendOptions,
    *,
    blocking: bool = True,
    has_fallback: bool = False,
) -> Task | Message:
    request, headers = send_request(content, options, blocking)
    configuration = request.configuration or SendMessageConfiguration()
    unblocked = replace(request, configuration=replace(configuration, return_immediately=True))
    # What cut one long wait may cut the next. A repeat just learns the task, and follows that.
    requests = itertools.chain([request], itertools.repeat(unblocked))
    response = _at_most_once(
        connection, lambda: connection.call_once(op.SEND, next(requests), headers), has_fallback
    )
    answer: Task | Message = response.task or response.message
    if not (blocking and isinstance(answer, Task) and answer.state not in AT_REST):
        return answer
    try:
        result = wait(connection, answer.id, None)
    except A2AError as error:
        mark_doubtful(error)
        error.metadata["taskId"] = answer.id
        raise
    return (
        with_history(result, configuration.history_length) if isinstance(result, Task) else result
    )


def stream(
    connection: Connection,
    content: Content | Message,
    options: SendOptions,
    *,
    has_fallback: bool = False,
) -> Follower:
    request, headers = send_request(content, options, True)
    follower = Follower(connection, AT_REST, is_reply=bool(request.message.task_id))
    if connection.card().capabilities.streaming:
        _at_most_once(connection, lambda: follower.open(op.STREAM, request, headers), has_fallback)
    else:
        first = send(
            connection, request.message, options, blocking=False, has_fallback=has_fallback
        )
        follower.begin(None, first)
    return follower


def subscribe(
    connection: Connection, task_id: str, until: frozenset[TaskState], timeout: float = math.inf
) -> Follower:
    if not connection.card().capabilities.streaming:
        return _from_a_read(connection, task_id, until)
    follower, request = Follower(connection, until), SubscribeToTaskRequest(id=task_id)
    budget = min(connection.options.retry_for, timeout)
    with_retries(lambda: follower.open(op.SUBSCRIBE, request, {}), budget, repeatable=True)
    return follower


def wait(connection: Connection, task_id: str, timeout: float | None) -> Task | Message:
    started = time.monotonic()
    try:
        follower = subscribe(connection, task_id, AT_REST, math.inf if timeout is None else timeout)
    except UnsupportedOperationError:  # it has ended
        follower = _from_a_read(connection, task_id, AT_REST)
    timer = threading.Timer((timeout or 0) - (time.monotonic() - started), follower.close)
    timer.daemon = True
    if timeout is not None and not follower.finished:
        timer.start()
    with closing(follower):
        try:
            return follower.result()
        except TransportError:
            if follower.closed.is_set():
                raise DeadlineError(f"Task {task_id} is still running.") from None
            raise
        finally:
            timer.cancel()


def _from_a_read(connection: Connection, task_id: str, until: frozenset[TaskState]) -> Follower:
    follower = Follower(connection, until)
    follower.begin(None, connection.call(op.GET_TASK, GetTaskRequest(id=task_id)))
    return follower


def _at_most_once(connection: Connection, attempt: Callable[[], T], has_fallback: bool) -> T:
    repeatable = connection.link.card.supports(IDEMPOTENCY_EXTENSION)
    budget = connection.options.retry_for
    return with_retries(attempt, budget, repeatable=repeatable, has_fallback=has_fallback)
