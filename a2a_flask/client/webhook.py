"""The receiving end of a webhook."""

import hmac
from collections.abc import Iterable
from typing import Final, NamedTuple, Protocol

from ..protocol import jsontext
from ..protocol.codec import load
from ..protocol.errors import UnauthenticatedError
from ..protocol.messages import Event, StreamResponse, Task
from ..protocol.operations import DELIVERY_HEADER, WEBHOOK_TOKEN_HEADER
from .http import MAX_REPLY_DEPTH
from .repairs.replies import repair_reply

#: The specification names no header for the token, so servers differ.
_TOKEN_HEADERS: Final = (WEBHOOK_TOKEN_HEADER, "A2A-Notification-Token", "Authorization")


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
    ``A2AError`` whose ``http_status`` is the one to answer with. The token may come in
    ``X-A2A-Notification-Token``, ``A2A-Notification-Token`` or ``Authorization``.
    """
    if not token:
        raise ValueError("Give the token that the webhook was created with.")
    lowered = {name.lower(): value for name, value in headers.items()}
    shown = [lowered.get(name.lower(), "") for name in _TOKEN_HEADERS]
    shown.append(shown[-1].partition(" ")[2].strip())  # after a scheme, such as Bearer
    if not any(hmac.compare_digest(s.encode(errors="replace"), token.encode()) for s in shown):
        raise UnauthenticatedError("The notification's token is wrong")
    document = repair_reply(StreamResponse, jsontext.decode(body, MAX_REPLY_DEPTH))
    event = load(StreamResponse, document).event
    task_id = event.id if isinstance(event, Task) else event.task_id
    return Notification(event, task_id, lowered.get(DELIVERY_HEADER.lower()))
