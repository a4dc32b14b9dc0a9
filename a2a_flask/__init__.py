"""The Agent2Agent protocol for Flask: durable agents as plain functions, and a blocking client.

The rest of the protocol's messages and errors are in ``a2a_flask.protocol``.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Loaded at first use, so that a script with just a client does not import the server.
_EXPORTS = {
    ".client.client": ["Client"],
    ".client.oauth": ["ClientCredentials"],
    ".client.registry": ["Answer", "Registry"],
    ".client.sending": ["SendOptions"],
    ".client.stream": ["Stream"],
    ".client.webhook": ["Notification", "read_webhook"],
    ".delegation": ["delegate"],
    ".protocol.card": ["AgentCard", "AgentSkill"],
    ".protocol.errors": ["A2AError", "ForbiddenError", "InvalidParamsError", "TransportError"],
    ".protocol.messages": ["Artifact", "Message", "Part", "Role", "Task"],
    ".protocol.states": ["TaskState"],
    ".runtime.handler.artifacts": ["ArtifactWriter"],
    ".runtime.eventlog.claim": ["TurnCanceled"],
    ".runtime.handler.incoming": ["Incoming"],
    ".runtime.handler.outcomes": [
        "AuthRequired",
        "Completed",
        "Failed",
        "InputRequired",
        "Outcome",
        "Rejected",
    ],
    ".runtime.signals": ["task_ended", "task_paused", "task_submitted", "turn_started"],
    ".runtime.handler.steps": ["StepFailed"],
    ".runtime.handler.turn": ["Turn", "current_turn"],
    ".server.agent": ["Agent"],
    ".server.auth": ["ApiKey", "Basic", "Bearer"],
}

if TYPE_CHECKING:
    from .client.client import Client as Client
    from .client.oauth import ClientCredentials as ClientCredentials
    from .client.registry import Answer as Answer
    from .client.registry import Registry as Registry
    from .client.sending import SendOptions as SendOptions
    from .client.stream import Stream as Stream
    from .client.webhook import Notification as Notification
    from .client.webhook import read_webhook as read_webhook
    from .delegation import delegate as delegate
    from .protocol.card import AgentCard as AgentCard
    from .protocol.card import AgentSkill as AgentSkill
    from .protocol.errors import A2AError as A2AError
    from .protocol.errors import ForbiddenError as ForbiddenError
    from .protocol.errors import InvalidParamsError as InvalidParamsError
    from .protocol.errors import TransportError as TransportError
    from .protocol.messages import Artifact as Artifact
    from .protocol.messages import Message as Message
    from .protocol.messages import Part as Part
    from .protocol.messages import Role as Role
    from .protocol.messages import Task as Task
    from .protocol.states import TaskState as TaskState
    from .runtime.eventlog.claim import TurnCanceled as TurnCanceled
    from .runtime.handler.artifacts import ArtifactWriter as ArtifactWriter
    from .runtime.handler.incoming import Incoming as Incoming
    from .runtime.handler.outcomes import AuthRequired as AuthRequired
    from .runtime.handler.outcomes import Completed as Completed
    from .runtime.handler.outcomes import Failed as Failed
    from .runtime.handler.outcomes import InputRequired as InputRequired
    from .runtime.handler.outcomes import Outcome as Outcome
    from .runtime.handler.outcomes import Rejected as Rejected
    from .runtime.handler.steps import StepFailed as StepFailed
    from .runtime.handler.turn import Turn as Turn
    from .runtime.handler.turn import current_turn as current_turn
    from .runtime.signals import task_ended as task_ended
    from .runtime.signals import task_paused as task_paused
    from .runtime.signals import task_submitted as task_submitted
    from .runtime.signals import turn_started as turn_started
    from .server.agent import Agent as Agent
    from .server.auth import ApiKey as ApiKey
    from .server.auth import Basic as Basic
    from .server.auth import Bearer as Bearer
else:
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = getattr(import_module(module, __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
