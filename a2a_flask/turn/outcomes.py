"""What a handler returns to leave its task in a state of its choice."""

from dataclasses import dataclass
from typing import ClassVar

from ..protocol.content import Content
from ..protocol.messages import Message
from ..protocol.states import TaskState


@dataclass(frozen=True)
class Outcome:
    """How a turn ends. ``message`` becomes the status message."""

    state: ClassVar[TaskState]
    message: Content | Message | None = None


class Completed(Outcome):
    """The task is done. The message is a remark; results belong in artifacts."""

    state = TaskState.COMPLETED


class Failed(Outcome):
    """The task could not be done, for the reason that the message tells the caller."""

    state = TaskState.FAILED


class Rejected(Outcome):
    """The agent declines the task."""

    state = TaskState.REJECTED


class InputRequired(Outcome):
    """Pause with a question. The answer starts the handler afresh, so prefer ``turn.ask``."""

    state = TaskState.INPUT_REQUIRED


class AuthRequired(Outcome):
    """Pause until the caller has arranged the authorization that the message describes."""

    state = TaskState.AUTH_REQUIRED
