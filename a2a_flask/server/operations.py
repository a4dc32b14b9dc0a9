"""The eleven operations, once, for every binding."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, Final
from urllib.parse import urlsplit

from .. import tracing
from ..log.entries import EPOCH
from ..log.snapshots import read_task
from ..log.subscription import Subscription
from ..protocol import operations as op
from ..protocol import requests as r
from ..protocol.card import AgentCard
from ..protocol.errors import (
    ExtendedAgentCardNotConfiguredError,
    InvalidParamsError,
    TaskNotFoundError,
    UnauthenticatedError,
    UnsupportedOperationError,
)
from ..protocol.messages import Artifact, Message, Task
from ..protocol.requests import ListTasksRequest, ListTasksResponse
from ..protocol.schemas import camel_case
from ..store.records import Position, Search, TaskRow, digest
from . import adk, card, sending
from .call import MAX_ID_LENGTH, MAX_REFERENCES, Call, check_history_length, check_ids, take_slot

_DEFAULT_PAGE: Final = 50
_MAX_PAGE: Final = 100
_TOKEN: Final = re.compile(r"([0-9]{1,15})\.([0-9a-f-]{36})\.([0-9]{1,9})\.[0-9a-f]{16}")


class _Written(list[Artifact]):
    """Written as ``[]`` when empty. The codec leaves out a list that is false."""

    def __bool__(self) -> bool:
        return True


def list_tasks(call: Call, request: ListTasksRequest) -> ListTasksResponse:
    check_history_length(request.history_length)
    size = _DEFAULT_PAGE if request.page_size is None else request.page_size
    if not 1 <= size <= _MAX_PAGE:
        raise InvalidParamsError(violations={"pageSize": f"must be from 1 to {_MAX_PAGE}"})
    if not (call.caller or request.context_id or call.runtime.settings.open_task_list):
        problem = "is required of an anonymous caller, unless the server sets A2A_OPEN_TASK_LIST"
        raise InvalidParamsError(violations={"contextId": problem})
    call.refuse_common_ids({"contextId": request.context_id})

    store, after = call.runtime.store, request.status_timestamp_after
    search = Search(
        scope=call.scope(request.tenant),
        context_id=request.context_id or None,
        state=request.status or None,
        # Rounded up to the millisecond, which is what statuses are stamped with.
        since=None if after is None else -((EPOCH - after) // timedelta(milliseconds=1)),
    )
    before, total = _read_token(request.page_token, search) if request.page_token else (None, 0)
    rows = store.search(search, before, size + 1)
    if before is None:
        # Counted once. Later pages carry the number in their token.
        total = store.count(search) if len(rows) > size else len(rows)

    tasks, artifacts, history = [], bool(request.include_artifacts), request.history_length
    for row in rows[:size]:
        with suppress(TaskNotFoundError):  # purged since the search
            tasks.append(read_task(store, row, artifacts=artifacts, history=history))
    if artifacts:  # A2A 3.1.4: a task that has none says so
        tasks = [replace(task, artifacts=_Written(task.artifacts)) for task in tasks]
    last = rows[size - 1] if len(rows) > size else None
    token = _token(Position(last.updated, last.id), total, search) if last else ""
    return ListTasksResponse(tasks=tasks, next_page_token=token, page_size=size, total_size=total)


def _token(position: Position, total: int, search: Search) -> str:
    """The check tells a token of another caller or search. Isolation does not rest on it."""
    place = f"{position.updated}.{position.id}.{total}"
    return f"{place}.{digest(place, search.key, str(search.state), str(search.since))[:16]}"


def _read_token(token: str, search: Search) -> tuple[Position, int]:
    if match := _TOKEN.fullmatch(token):
        position, total = Position(int(match[1]), match[2]), int(match[3])
        if token == _token(position, total, search):
            return position, total
    raise InvalidParamsError(violations={"pageToken": "is not from a listing with these filters"})


def _task_with_webhooks(call: Call, tenant: str, task_id: str) -> TaskRow:
    call.runtime.webhook_configs.require_enabled()
    if not task_id:
        raise InvalidParamsError(violations={"taskId": "is required"})
    return call.runtime.tasks.find(call.scope(tenant), task_id)


def create_webhook(
    call: Call, config: r.TaskPushNotificationConfig
) -> r.TaskPushNotificationConfig:
    row = _task_with_webhooks(call, config.tenant, config.task_id)
    configs = call.runtime.webhook_configs
    created = configs.create(configs.check(config, call.version), row)
    call.runtime.deliveries.loop.poke()
    return replace(created, token=config.token)


def get_webhook(
    call: Call, request: r.GetTaskPushNotificationConfigRequest
) -> r.TaskPushNotificationConfig:
    row = _task_with_webhooks(call, request.tenant, request.task_id)
    configs = call.runtime.webhook_configs.list(row)
    found = [config for config in configs if config.id == request.id]
    # In protocol 0.3, asking for no webhook in particular gets the first.
    if not found and call.version == op.LEGACY_VERSION and request.id == row.id:
        found = configs
    if not found:
        raise TaskNotFoundError("The task has no such webhook", metadata={"taskId": row.id})
    return found[0]


def list_webhooks(
    call: Call, request: r.ListTaskPushNotificationConfigsRequest
) -> r.ListTaskPushNotificationConfigsResponse:
    if request.page_size < 0:
        raise InvalidParamsError(violations={"pageSize": "must not be negative"})
    row = _task_with_webhooks(call, request.tenant, request.task_id)
    rest = [c for c in call.runtime.webhook_configs.list(row) if c.id > request.page_token]
    page = rest[: request.page_size or None]
    token = page[-1].id if len(page) < len(rest) else ""
    return r.ListTaskPushNotificationConfigsResponse(configs=page, next_page_token=token)


def delete_webhook(call: Call, request: r.DeleteTaskPushNotificationConfigRequest) -> r.Empty:
    row = _task_with_webhooks(call, request.tenant, request.task_id)
    call.runtime.webhook_configs.delete(row, request.id)
    return r.Empty()


def request_span(call: Call, method: str, request: Any = None) -> AbstractContextManager[None]:
    """Return the span for an operation and its request, or for a custom method."""
    if not tracing.enabled():
        return tracing.NO_SPAN
    attributes = {**_of_call(call, method), **_of_request(request)}
    return tracing.span(method, "SERVER", call.trace, attributes)


def note_response(response: object) -> None:
    """Add to the request's span what its answer, or its stream's first event, tells."""
    if not tracing.enabled():
        return
    if isinstance(response, Subscription):
        answer: object = response.first
    else:
        answer = getattr(response, "task", None) or getattr(response, "message", None) or response
    if isinstance(answer, Task):
        state = f"TASK_STATE_{answer.state.name}"
        tracing.annotate({"a2a.task.id": answer.id, "a2a.task.state": state})
    if isinstance(answer, Task | Message) and answer.context_id:
        tracing.annotate({"gen_ai.conversation.id": answer.context_id})


def _of_call(call: Call, method: str) -> tracing.Attributes:
    card = call.agent.card
    attributes: dict[str, Any] = {
        "a2a.agent": call.agent.id,
        "rpc.method": method,
        "a2a.method.name": method,
        "a2a.protocol.version": call.version,
        "gen_ai.agent.name": card.name,
        "gen_ai.agent.description": card.description,
        "gen_ai.agent.version": card.version,
        "client.address": call.request.remote_addr,
    }
    with suppress(ValueError):  # The Host header is the caller's to write.
        url = urlsplit(call.mount.site.settings.public_url or call.root_url)
        port = url.port or (443 if url.scheme == "https" else 80)
        attributes |= {"server.address": url.hostname, "server.port": port}
    return {name: value for name, value in attributes.items() if value}


def _of_request(request: Any) -> tracing.Attributes:
    """The span begins before the ids are checked, so each is cut to the length that is allowed."""
    message = getattr(request, "message", None)
    subject = message or request
    ids = {
        "a2a.tenant": getattr(request, "tenant", ""),
        "a2a.message.id": getattr(message, "message_id", ""),
        "a2a.task.id": getattr(subject, "task_id", None) or getattr(request, "id", ""),
        "gen_ai.conversation.id": getattr(subject, "context_id", ""),
    }
    attributes: dict[str, Any] = {name: id_[:MAX_ID_LENGTH] for name, id_ in ids.items() if id_}
    if message and (references := message.reference_task_ids[:MAX_REFERENCES]):
        attributes["a2a.message.reference_task_ids"] = [r[:MAX_ID_LENGTH] for r in references]
    return attributes


_ID_FIELDS: Final = {
    operation: [
        (name, camel_case(name))
        for name in ("tenant", "id", "task_id", "context_id")
        if hasattr(operation.request, name)
    ]
    for operation in op.OPERATIONS
}


def perform(call: Call, operation: op.Operation, request: Any) -> Any:
    """Returns the operation's response or, for a stream, a ``Subscription`` to be closed."""
    with request_span(call, operation.name, request):
        check_ids({path: getattr(request, name) for name, path in _ID_FIELDS[operation]})
        if operation is not op.EXTENDED_CARD:
            call.require_extensions()
        if operation.streams:
            response = _in_stream_slot(call, operation, request)
        else:
            response = _PERFORMERS[operation](call, request)
        note_response(response)
        return response


def _in_stream_slot(call: Call, operation: op.Operation, request: Any) -> Subscription:
    slots = take_slot(call.runtime.stream_slots)
    try:
        subscription: Subscription = _PERFORMERS[operation](call, request)
    except BaseException:
        slots.release()
        raise
    streams = call.runtime.meter.streams

    def closed() -> None:
        streams.discard(subscription)
        slots.release()

    streams.add(subscription)
    subscription.on_close = closed
    adk.adapt(call, subscription, getattr(request, "message", None))
    return subscription


def _get_task(call: Call, request: r.GetTaskRequest) -> Task:
    check_history_length(request.history_length)
    row = call.runtime.tasks.find(call.scope(request.tenant), request.id)
    return read_task(call.runtime.store, row, history=request.history_length)


def _cancel(call: Call, request: r.CancelTaskRequest) -> Task:
    row = call.runtime.tasks.cancel(call.scope(request.tenant), request.id)
    return read_task(call.runtime.store, row)


def _subscribe(call: Call, request: r.SubscribeToTaskRequest) -> Subscription:
    return call.runtime.tasks.subscribe(call.scope(request.tenant), request.id, call.last_event_id)


def _extended_card(call: Call, request: r.GetExtendedAgentCardRequest) -> AgentCard:
    if not (call.agent.extended_card and call.agent.authenticators):
        raise UnsupportedOperationError("This agent has no extended card")
    if not call.caller:
        raise UnauthenticatedError
    extended = card.extended_card(call.mount, call.root_url, request.tenant, call.caller)
    if extended is None:
        raise ExtendedAgentCardNotConfiguredError
    return extended


_PERFORMERS: Final[dict[op.Operation, Callable[[Call, Any], Any]]] = {
    op.SEND: sending.send,
    op.STREAM: sending.stream,
    op.GET_TASK: _get_task,
    op.LIST_TASKS: list_tasks,
    op.CANCEL: _cancel,
    op.SUBSCRIBE: _subscribe,
    op.CREATE_WEBHOOK: create_webhook,
    op.GET_WEBHOOK: get_webhook,
    op.LIST_WEBHOOKS: list_webhooks,
    op.DELETE_WEBHOOK: delete_webhook,
    op.EXTENDED_CARD: _extended_card,
}
