"""A request's span, with the attributes of OpenTelemetry's draft conventions for A2A."""

from contextlib import AbstractContextManager, suppress
from typing import Any
from urllib.parse import urlsplit

from .. import tracing
from ..protocol.messages import Message, Task
from ..runtime.eventlog.subscription import Subscription
from .call import MAX_ID_LENGTH, MAX_REFERENCES, Call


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
