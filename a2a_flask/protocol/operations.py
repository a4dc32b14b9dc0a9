"""The eleven operations and the header names, as every binding of both sides spells them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

from . import requests as r
from .card import AgentCard
from .messages import StreamResponse, Task

VERSION: Final = "1.0"
LEGACY_VERSION: Final = "0.3"

JSONRPC: Final = "JSONRPC"
REST: Final = "HTTP+JSON"
GRPC: Final = "GRPC"

A2A_JSON: Final = "application/a2a+json"
EVENT_STREAM: Final = "text/event-stream"

VERSION_HEADER: Final = "A2A-Version"
EXTENSIONS_HEADER: Final = "A2A-Extensions"
LEGACY_EXTENSIONS_HEADER: Final = "X-A2A-Extensions"
#: How many tasks of children and delegations a message has come through.
DEPTH_HEADER: Final = "X-A2A-Depth"
IDEMPOTENCY_HEADER: Final = "Idempotency-Key"
RESUME_HEADER: Final = "Last-Event-ID"
WEBHOOK_TOKEN_HEADER: Final = "X-A2A-Notification-Token"
DELIVERY_HEADER: Final = "X-A2A-Delivery-Id"
#: gRPC has no event ids, so a stream's metadata names the first and the rest count up.
FIRST_EVENT_HEADER: Final = "x-a2a-first-event-id"


def minor_version(version: str) -> str:
    """``1.0`` for ``1.0.1``: a patch number has no part in negotiation."""
    return ".".join(version.strip().split(".")[:2])


@dataclass(frozen=True, eq=False)
class Operation:
    """One operation. ``name`` is its JSON-RPC and gRPC method; ``verbs`` and ``path`` are REST."""

    name: str
    request: type
    response: type
    verbs: tuple[str, ...]
    path: str
    legacy_name: str | None

    @cached_property
    def streams(self) -> bool:
        return self.response is StreamResponse


_WEBHOOKS = "/tasks/{task_id}/pushNotificationConfigs"

SEND = Operation(
    "SendMessage",
    r.SendMessageRequest,
    r.SendMessageResponse,
    ("POST",),
    "/message:send",
    "message/send",
)
STREAM = Operation(
    "SendStreamingMessage",
    r.SendMessageRequest,
    StreamResponse,
    ("POST",),
    "/message:stream",
    "message/stream",
)
GET_TASK = Operation("GetTask", r.GetTaskRequest, Task, ("GET",), "/tasks/{id}", "tasks/get")
LIST_TASKS = Operation(
    "ListTasks", r.ListTasksRequest, r.ListTasksResponse, ("GET",), "/tasks", None
)
CANCEL = Operation(
    "CancelTask", r.CancelTaskRequest, Task, ("POST",), "/tasks/{id}:cancel", "tasks/cancel"
)
# The specification's text says POST and its proto file GET.
SUBSCRIBE = Operation(
    "SubscribeToTask",
    r.SubscribeToTaskRequest,
    StreamResponse,
    ("POST", "GET"),
    "/tasks/{id}:subscribe",
    "tasks/resubscribe",
)
CREATE_WEBHOOK = Operation(
    "CreateTaskPushNotificationConfig",
    r.TaskPushNotificationConfig,
    r.TaskPushNotificationConfig,
    ("POST",),
    _WEBHOOKS,
    "tasks/pushNotificationConfig/set",
)
GET_WEBHOOK = Operation(
    "GetTaskPushNotificationConfig",
    r.GetTaskPushNotificationConfigRequest,
    r.TaskPushNotificationConfig,
    ("GET",),
    _WEBHOOKS + "/{id}",
    "tasks/pushNotificationConfig/get",
)
LIST_WEBHOOKS = Operation(
    "ListTaskPushNotificationConfigs",
    r.ListTaskPushNotificationConfigsRequest,
    r.ListTaskPushNotificationConfigsResponse,
    ("GET",),
    _WEBHOOKS,
    "tasks/pushNotificationConfig/list",
)
DELETE_WEBHOOK = Operation(
    "DeleteTaskPushNotificationConfig",
    r.DeleteTaskPushNotificationConfigRequest,
    r.Empty,
    ("DELETE",),
    _WEBHOOKS + "/{id}",
    "tasks/pushNotificationConfig/delete",
)
EXTENDED_CARD = Operation(
    "GetExtendedAgentCard",
    r.GetExtendedAgentCardRequest,
    AgentCard,
    ("GET",),
    "/extendedAgentCard",
    "agent/getAuthenticatedExtendedCard",
)

OPERATIONS: Final = (
    SEND,
    STREAM,
    GET_TASK,
    LIST_TASKS,
    CANCEL,
    SUBSCRIBE,
    CREATE_WEBHOOK,
    GET_WEBHOOK,
    LIST_WEBHOOKS,
    DELETE_WEBHOOK,
    EXTENDED_CARD,
)
BY_NAME: Final = {operation.name: operation for operation in OPERATIONS}
BY_LEGACY_NAME: Final = {op.legacy_name: op for op in OPERATIONS if op.legacy_name}
