"""The parameters and results of the operations."""

from dataclasses import dataclass, field
from datetime import datetime

from .messages import ALWAYS, ONE_OF, REQUIRED, Message, Metadata, Task
from .states import TaskState


@dataclass(kw_only=True, slots=True)
class AuthenticationInfo:
    """The ``Authorization`` header that a webhook's receiver expects."""

    scheme: str = field(metadata=REQUIRED)
    credentials: str = field(default="", repr=False)


@dataclass(kw_only=True, slots=True)
class TaskPushNotificationConfig:
    """A webhook: where to post a task's events."""

    tenant: str = ""
    id: str = ""
    task_id: str = ""
    url: str = field(metadata=REQUIRED)
    token: str = field(default="", repr=False)
    authentication: AuthenticationInfo | None = None


@dataclass(kw_only=True, slots=True)
class SendMessageConfiguration:
    """How the caller wants a message answered."""

    accepted_output_modes: list[str] = field(default_factory=list)
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: int | None = None
    return_immediately: bool = False


@dataclass(kw_only=True, slots=True)
class SendMessageRequest:
    """The parameters of SendMessage and SendStreamingMessage."""

    tenant: str = ""
    message: Message = field(metadata=REQUIRED)
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata | None = None


@dataclass(kw_only=True, slots=True)
class SendMessageResponse:
    """The result of SendMessage: a task, or a direct message."""

    task: Task | None = field(default=None, metadata=ONE_OF)
    message: Message | None = field(default=None, metadata=ONE_OF)


@dataclass(kw_only=True, slots=True)
class GetTaskRequest:
    """The parameters of GetTask."""

    tenant: str = ""
    id: str = field(metadata=REQUIRED)
    history_length: int | None = None


@dataclass(kw_only=True, slots=True)
class ListTasksRequest:
    """The parameters of ListTasks."""

    tenant: str = ""
    context_id: str = ""
    status: TaskState = TaskState.UNSPECIFIED
    page_size: int | None = None
    page_token: str = ""
    history_length: int | None = None
    status_timestamp_after: datetime | None = None
    include_artifacts: bool | None = None


@dataclass(kw_only=True, slots=True)
class ListTasksResponse:
    """One page of tasks, the most recently updated first."""

    tasks: list[Task] = field(default_factory=list, metadata=ALWAYS)
    next_page_token: str = field(default="", metadata=ALWAYS)
    page_size: int = field(default=0, metadata=ALWAYS)
    total_size: int = field(default=0, metadata=ALWAYS)


@dataclass(kw_only=True, slots=True)
class CancelTaskRequest:
    """The parameters of CancelTask."""

    tenant: str = ""
    id: str = field(metadata=REQUIRED)
    metadata: Metadata | None = None


@dataclass(kw_only=True, slots=True)
class SubscribeToTaskRequest:
    """The parameters of SubscribeToTask."""

    tenant: str = ""
    id: str = field(metadata=REQUIRED)


@dataclass(kw_only=True, slots=True)
class GetTaskPushNotificationConfigRequest:
    """The parameters of GetTaskPushNotificationConfig."""

    tenant: str = ""
    task_id: str = field(metadata=REQUIRED)
    id: str = field(metadata=REQUIRED)


@dataclass(kw_only=True, slots=True)
class DeleteTaskPushNotificationConfigRequest:
    """The parameters of DeleteTaskPushNotificationConfig."""

    tenant: str = ""
    task_id: str = field(metadata=REQUIRED)
    id: str = field(metadata=REQUIRED)


@dataclass(kw_only=True, slots=True)
class ListTaskPushNotificationConfigsRequest:
    """The parameters of ListTaskPushNotificationConfigs."""

    tenant: str = ""
    task_id: str = field(metadata=REQUIRED)
    page_size: int = 0
    page_token: str = ""


@dataclass(kw_only=True, slots=True)
class ListTaskPushNotificationConfigsResponse:
    """One page of a task's webhooks."""

    configs: list[TaskPushNotificationConfig] = field(default_factory=list)
    next_page_token: str = ""


@dataclass(kw_only=True, slots=True)
class GetExtendedAgentCardRequest:
    """The parameters of GetExtendedAgentCard."""

    tenant: str = ""


@dataclass(slots=True)
class Empty:
    """``google.protobuf.Empty``, the result of a deletion."""
