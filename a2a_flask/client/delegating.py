"""What delegation needs of a client, beyond what its users get."""

from contextlib import suppress
from urllib.parse import urlencode

from ..protocol.content import Content
from ..protocol.errors import (
    ForbiddenError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnauthenticatedError,
)
from ..protocol.states import AT_REST
from . import exchanges
from .client import LIVING, Client
from .follower import Follower
from .options import SendOptions

_NOT_THE_OWNER = (UnauthenticatedError, ForbiddenError, TaskNotFoundError)


def identity(client: Client) -> str:
    """Tells one agent from another, in any process. It is stored with a task."""
    return f"{client.url} {client._tenant}"


def is_ours(client: Client) -> bool:
    return client._connection.is_ours


def hand_over(
    client: Client, content: Content, options: SendOptions, *, has_fallback: bool
) -> Follower:
    """Send a message and follow it. With a fallback, an agent that is down is not waited for."""
    return exchanges.stream(client._connection, content, options, has_fallback=has_fallback)


def cancel(agent: str, task_id: str) -> None:
    """Cancel a task of the agent with this ``identity``, where no turn has a client at hand.

    No credential is stored, so this process's clients of that agent are tried, and then none.
    """
    url, _, tenant = agent.partition(" ")
    living = [client for ref in LIVING.valuerefs() if (client := ref())]
    with suppress(TaskNotCancelableError):
        for client in living:
            if identity(client) == agent:
                with suppress(*_NOT_THE_OWNER):
                    client.cancel(task_id)
                    return
        with Client(f"{url}?{urlencode({'tenant': tenant})}" if tenant else url) as client:
            client.cancel(task_id)


def rejoin(client: Client, task_id: str) -> Follower:
    """Follow a task, in whatever state it is now, until it is at rest."""
    return exchanges.subscribe(client._connection, task_id, AT_REST)
