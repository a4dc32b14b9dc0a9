"""What agents and their callers exchange: parts, messages, artifacts, tasks and events."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, IntEnum
from typing import Any, Final, Literal, TypeAlias

from .states import PAUSED, TaskState

#: Always written. Reading refuses a document in which it is missing or empty.
REQUIRED: Final = {"always": True, "required": True}

#: Always written, but read as empty when missing: protobuf's printers omit empty values.
ALWAYS: Final = {"always": True}

#: One of the fields of which a message must have exactly one.
ONE_OF: Final = {"one_of": True}


MAX_PARTS: Final = 1000
#: In a part's metadata: it is a model's reasoning, and no part of what the agent says.
THOUGHT: Final = "urn:a2a-flask:thought:v1"
#: In a parked task's status message's metadata: the ``name`` that it waits for, and ``until`` when.
WAITING: Final = "urn:a2a-flask:waiting:v1"

#: The states in which the status message matters more than a partial result.
_STATUS_SPEAKS: Final = PAUSED | {TaskState.FAILED, TaskState.REJECTED}

Metadata: TypeAlias = dict[str, Any]


def random_hex() -> str:
    """Sixteen random digits."""
    return secrets.token_hex(8)


def new_id() -> str:
    """A version 7 UUID. Ids sort by age, which keeps inserts at one end of an index."""
    millis, nanos = divmod(time.time_ns(), 1_000_000)
    clock, noise = f"{millis:012x}", random_hex()
    variant = "89ab"[int(noise[0], 16) & 3]
    fraction = nanos * 4096 // 1_000_000
    return f"{clock[:8]}-{clock[8:]}-7{fraction:03x}-{variant}{noise[1:4]}-{noise[4:]}"


def time_of(own_id: str) -> datetime:
    """When ``new_id`` made an id, to the millisecond."""
    return datetime.fromtimestamp(int(own_id[:8] + own_id[9:13], 16) / 1000, UTC)


class Role(IntEnum):
    """Who wrote a message."""

    UNSPECIFIED = 0
    USER = 1
    AGENT = 2

    def __str__(self) -> str:
        return self.name


class _Null(Enum):
    JSON_NULL = "null"

    def __bool__(self) -> Literal[False]:
        return False


#: The ``data`` of a part that holds JSON's ``null``. ``None`` there means "not a data part".
JSON_NULL: Final = _Null.JSON_NULL


@dataclass(kw_only=True, slots=True)
class Part:
    """One piece of content. Exactly one of ``text``, ``raw``, ``url`` and ``data`` is set."""

    text: str | None = field(default=None, metadata=ONE_OF)
    raw: bytes | None = field(default=None, metadata=ONE_OF)
    url: str | None = field(default=None, metadata=ONE_OF)
    data: Any = field(default=None, metadata=ONE_OF)
    metadata: Metadata | None = None
    filename: str = ""
    media_type: str = ""


def _texts(parts: Iterable[Part]) -> list[str]:
    return [p.text for p in parts if p.text is not None and THOUGHT not in (p.metadata or ())]


def _first_data(parts: Iterable[Part]) -> Any:
    data = next((part.data for part in parts if part.data is not None), None)
    return None if data is JSON_NULL else data


@dataclass(kw_only=True, slots=True)
class Message:
    """One thing said by a user or an agent."""

    message_id: str = field(default_factory=new_id, metadata=REQUIRED)
    context_id: str = ""
    task_id: str = ""
    role: Role = field(default=Role.USER, metadata=REQUIRED)
    parts: list[Part] = field(metadata={**REQUIRED, "limit": MAX_PARTS})
    metadata: Metadata | None = None
    extensions: list[str] = field(default_factory=list)
    reference_task_ids: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The text parts, one to a line."""
        return "\n".join(_texts(self.parts))

    @property
    def data(self) -> Any:
        """The value of the first data part, or None."""
        return _first_data(self.parts)

    @property
    def id(self) -> str:
        """Short for ``message_id``. A direct answer has no task, so this is no task's id."""
        return self.message_id

    @property
    def state(self) -> TaskState:
        """COMPLETED, so that code can treat a direct answer as it treats a task."""
        return TaskState.COMPLETED


@dataclass(kw_only=True, slots=True)
class Artifact:
    """A result of a task. A handler may leave ``artifact_id`` for the server to choose."""

    artifact_id: str = field(default="", metadata=ALWAYS)
    name: str = ""
    description: str = ""
    parts: list[Part] = field(default_factory=list, metadata=ALWAYS)
    metadata: Metadata | None = None
    extensions: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The text parts run together, as the chunks of one answer are."""
        return "".join(_texts(self.parts))

    @property
    def data(self) -> Any:
        """The value of the first data part, or None."""
        return _first_data(self.parts)


@dataclass(kw_only=True, slots=True)
class TaskStatus:
    """A task's state, with what the agent said about it."""

    state: TaskState = field(default=TaskState.UNSPECIFIED, metadata=ALWAYS)
    message: Message | None = None
    timestamp: datetime | None = None


@dataclass(kw_only=True, slots=True)
class Task:
    """A piece of work: its status, its results so far and the messages exchanged about it."""

    id: str = field(metadata=REQUIRED)
    context_id: str = ""
    status: TaskStatus = field(metadata=REQUIRED)
    artifacts: list[Artifact] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)
    metadata: Metadata | None = None

    @property
    def state(self) -> TaskState:
        """Short for ``status.state``."""
        return self.status.state

    @property
    def text(self) -> str:
        """The agent's question, or why it failed or declined; else the artifacts' text."""
        said = self.status.message.text if self.status.message else ""
        if said and self.state in _STATUS_SPEAKS:
            return said
        return "\n".join(filter(None, (artifact.text for artifact in self.artifacts))) or said

    @property
    def data(self) -> Any:
        """The value of the first data part, or None. It is looked for where ``text`` is."""
        said = self.status.message.parts if self.status.message else []
        made = [part for artifact in self.artifacts for part in artifact.parts]
        return _first_data(said + made if self.state in _STATUS_SPEAKS else made + said)


@dataclass(kw_only=True, slots=True)
class TaskStatusUpdateEvent:
    """A change of state, or a progress note."""

    task_id: str = field(metadata=REQUIRED)
    context_id: str = field(default="", metadata=ALWAYS)
    status: TaskStatus = field(metadata=REQUIRED)
    metadata: Metadata | None = None


@dataclass(kw_only=True, slots=True)
class TaskArtifactUpdateEvent:
    """An artifact, or with ``append`` one more chunk of it."""

    task_id: str = field(metadata=REQUIRED)
    context_id: str = field(default="", metadata=ALWAYS)
    artifact: Artifact = field(metadata=REQUIRED)
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata | None = None


Event: TypeAlias = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


@dataclass(kw_only=True, slots=True)
class StreamResponse:
    """The wrapper in which an event travels on a stream or to a webhook."""

    task: Task | None = field(default=None, metadata=ONE_OF)
    message: Message | None = field(default=None, metadata=ONE_OF)
    status_update: TaskStatusUpdateEvent | None = field(default=None, metadata=ONE_OF)
    artifact_update: TaskArtifactUpdateEvent | None = field(default=None, metadata=ONE_OF)

    @classmethod
    def of(cls, event: Event) -> "StreamResponse":
        """Wrap an event."""
        if isinstance(event, TaskArtifactUpdateEvent):
            return cls(artifact_update=event)
        if isinstance(event, TaskStatusUpdateEvent):
            return cls(status_update=event)
        return cls(task=event) if isinstance(event, Task) else cls(message=event)

    @property
    def event(self) -> Event:
        """Whichever field is set."""
        event = self.artifact_update or self.status_update or self.task or self.message
        if event is None:
            raise ValueError("This StreamResponse holds no event.")
        return event
