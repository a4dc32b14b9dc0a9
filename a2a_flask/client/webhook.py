"""The receiving end of a webhook."""

import hmac
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from ..protocol import jsontext, legacy
from ..protocol.codec import load
from ..protocol.errors import UnauthenticatedError
from ..protocol.messages import Event, StreamResponse, Task
from ..protocol.operations import DELIVERY_HEADER, WEBHOOK_TOKEN_HEADER
from .http import MAX_REPLY_DEPTH


class _Headers(Protocol):
    def items(self) -> Iterable[tuple[str, str]]: ...


class Notification(NamedTuple):
    """One delivery to a webhook."""

    event: Event
    task_id: str
    #: The same when a delivery is repeated. None if the agent sends no such id.
    delivery_id: str | None


def read_webhook(headers: _Headers, body: bytes, *, token: str) -> Notification:
    """Check a delivery's token, and parse its event, of protocol 1.0 or 0.3.

    In Flask: ``read_webhook(request.headers, request.get_data(), token=TOKEN)``. It raises an
    ``A2AError`` whose ``http_status`` is the one to answer with.
    """
    if not token:
        raise ValueError("Give the token that the webhook was created with.")
    lowered = {name.lower(): value for name, value in headers.items()}
    shown = lowered.get(WEBHOOK_TOKEN_HEADER.lower(), "")
    if not hmac.compare_digest(shown.encode(errors="replace"), token.encode()):
        raise UnauthenticatedError("The notification's token is wrong")
    document = jsontext.decode(body, MAX_REPLY_DEPTH)
    if isinstance(document, dict) and "kind" in document:
        document = legacy.upgrade_event(document)
    event = load(StreamResponse, document).event
    task_id = event.id if isinstance(event, Task) else event.task_id
    return Notification(event, task_id, lowered.get(DELIVERY_HEADER.lower()))
