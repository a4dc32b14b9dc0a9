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
    ".client.options": ["SendOptions"],
    ".client.stream": ["Stream"],
    ".client.webhook": ["Notification", "read_webhook"],
    ".turn.children": ["Child"],
    ".turn.delegation": ["delegate"],
    ".protocol.card": ["AgentCard", "AgentSkill"],
    ".protocol.errors": ["A2AError", "ForbiddenError", "InvalidParamsError", "TransportError"],
    ".protocol.messages": ["Artifact", "Message", "Part", "Role", "Task"],
    ".protocol.states": ["TaskState"],
    ".turn.artifacts": ["ArtifactWriter"],
    ".log.claim": ["TurnCanceled"],
    ".turn.incoming": ["Incoming"],
    ".turn.outcomes": [
        "AuthRequired",
        "Completed",
        "Failed",
        "InputRequired",
        "Outcome",
        "Rejected",
    ],
    ".signals": ["task_ended", "task_paused", "task_submitted", "turn_started"],
    ".turn.failures": ["StepFailed"],
    ".turn.turn": ["Turn", "current_turn"],
    ".server.agent": ["Agent"],
    ".server.auth": ["ApiKey", "Basic", "Bearer"],
}

if TYPE_CHECKING:
    from .client.client import Client as Client
    from .client.oauth import ClientCredentials as ClientCredentials
    from .client.options import SendOptions as SendOptions
    from .client.registry import Answer as Answer
    from .client.registry import Registry as Registry
    from .client.stream import Stream as Stream
    from .client.webhook import Notification as Notification
    from .client.webhook import read_webhook as read_webhook
    from .log.claim import TurnCanceled as TurnCanceled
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
    from .server.agent import Agent as Agent
    from .server.auth import ApiKey as ApiKey
    from .server.auth import Basic as Basic
    from .server.auth import Bearer as Bearer
    from .signals import task_ended as task_ended
    from .signals import task_paused as task_paused
    from .signals import task_submitted as task_submitted
    from .signals import turn_started as turn_started
    from .turn.artifacts import ArtifactWriter as ArtifactWriter
    from .turn.children import Child as Child
    from .turn.delegation import delegate as delegate
    from .turn.failures import StepFailed as StepFailed
    from .turn.incoming import Incoming as Incoming
    from .turn.outcomes import AuthRequired as AuthRequired
    from .turn.outcomes import Completed as Completed
    from .turn.outcomes import Failed as Failed
    from .turn.outcomes import InputRequired as InputRequired
    from .turn.outcomes import Outcome as Outcome
    from .turn.outcomes import Rejected as Rejected
    from .turn.turn import Turn as Turn
    from .turn.turn import current_turn as current_turn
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
