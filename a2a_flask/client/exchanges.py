"""Sending and following, with whatever the agent lacks made up for."""

import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import Final, TypeVar

from requests.structures import CaseInsensitiveDict

from ..hosting.concurrency import in_background
from ..protocol import operations as op
from ..protocol.card import IDEMPOTENCY_EXTENSION
from ..protocol.content import Content
from ..protocol.errors import (
    A2AError,
    DeadlineError,
    InvalidParamsError,
    MethodNotFoundError,
    TaskNotFoundError,
    UnsupportedOperationError,
    rebuild,
)
from ..protocol.fold import with_history
from ..protocol.forms import ANSWERS, question_id
from ..protocol.messages import Message, Task
from ..protocol.requests import GetTaskRequest, SendMessageConfiguration, SendMessageRequest
from ..protocol.states import AT_REST, ENDED, TaskState
from .connection import Connection, Heard
from .follower import Follower
from .options import SendOptions, address_to_skill, extensions_used, send_request
from .repairs.applying import log_repair
from .repairs.questions import fitted_answer
from .retry import mark_doubtful, may_have_run, with_retries

T = TypeVar("T")

#: Even with no time to wait, a task that is at rest is returned.
_FIRST_LOOK_SECONDS: Final = 1


def send(
    connection: Connection,
    content: Content | Message,
    options: SendOptions,
    *,
    blocking: bool = True,
    has_fallback: bool = False,
) -> Task | Message:
    request, headers = _request(connection, content, options, blocking)
    if isinstance(asking := options.get("task"), Task) and not connection.is_ours:
        request.message = fitted_answer(request.message, asking)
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
        with closing(Follower(connection, AT_REST)) as follower:
            follower.begin(Heard(answer))
            result = follower.result()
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
    request, headers = _request(connection, content, options, True)
    task_id, asking = request.message.task_id, None
    # Only a stream of ours is sure to open with the task as the reply found it.
    if task_id and not (connection.streams and connection.is_ours):
        asking = connection.call(op.GET_TASK, GetTaskRequest(id=task_id))
        if not connection.is_ours:
            request.message = fitted_answer(request.message, asking)
    follower = Follower(connection, AT_REST, request.message if task_id else None)
    if asking:
        follower.recall(asking)
    if connection.streams:
        try:
            _at_most_once(connection, lambda: follower.open(request, headers), has_fallback)
            return follower
        except (MethodNotFoundError, UnsupportedOperationError) as error:
            if connection.is_ours or may_have_run(error):
                raise
            log_repair("no_streaming")
    first = send(connection, request.message, options, blocking=False, has_fallback=has_fallback)
    follower.begin(Heard(first))
    return follower


def subscribe(
    connection: Connection, task_id: str, until: frozenset[TaskState], timeout: float = math.inf
) -> Follower:
    follower, budget = Follower(connection, until), min(connection.options.retry_for, timeout)
    with_retries(lambda: follower.join(task_id), budget, repeatable=True)
    return follower


def subscribe_to_open_task(connection: Connection, task_id: str) -> Follower:
    """As the protocol has it, a task that has ended is refused."""
    follower = subscribe(connection, task_id, ENDED)
    # 0.3 has no error of its own for that, and its servers use the last two.
    refusals = (UnsupportedOperationError, InvalidParamsError, TaskNotFoundError)
    if follower.finished and isinstance(follower.watch.refusal, refusals):
        raise rebuild(UnsupportedOperationError, "The task has ended; get it instead", None)
    return follower


def wait(connection: Connection, task_id: str, timeout: float | None) -> Task | Message:
    if timeout is None:
        with closing(subscribe(connection, task_id, AT_REST)) as follower:
            return follower.result()
    # In the background, since a request to a stalled agent lasts until the read timeout.
    deadline = time.monotonic() + timeout
    opening = in_background(lambda: subscribe(connection, task_id, AT_REST, timeout), "wait")
    try:
        follower = opening.result(max(timeout, _FIRST_LOOK_SECONDS))
        if follower.finished:
            return follower.result()
        return in_background(follower.result, "wait").result(deadline - time.monotonic())
    except TimeoutError:
        raise DeadlineError(f"Task {task_id} has not come to rest in time.") from None
    finally:
        opening.add_done_callback(_close_if_opened)


def _request(
    connection: Connection, content: Content | Message, options: SendOptions, blocking: bool
) -> tuple[SendMessageRequest, dict[str, str]]:
    """Return a send's request and headers, with what the card has to add to them."""
    request, headers = send_request(content, options, blocking)
    card = connection.known_card or connection.card()
    asking, message = options.get("task"), request.message
    if isinstance(asking, Task) and connection.is_ours and (named := question_id(asking.status)):
        message.metadata = {**(message.metadata or {}), ANSWERS: named}
    if skill_id := options.get("skill"):
        address_to_skill(request, skill_id, card)
    if used := [uri for uri in extensions_used(request.message) if card.supports(uri)]:
        given = CaseInsensitiveDict({**connection.options.headers, **headers})
        asked = filter(None, given.get(op.EXTENSIONS_HEADER, "").split(","))
        headers[op.EXTENSIONS_HEADER] = ",".join(dict.fromkeys([*asked, *used]))
    return request, headers


def _close_if_opened(opening: "Future[Follower]") -> None:
    if opening.exception() is None:
        opening.result().close()


def _at_most_once(connection: Connection, attempt: Callable[[], T], has_fallback: bool) -> T:
    repeatable = connection.card().supports(IDEMPOTENCY_EXTENSION)
    budget = connection.options.retry_for
    return with_retries(attempt, budget, repeatable=repeatable, has_fallback=has_fallback)
