"""A task's events as a stream of server-sent events."""

from collections.abc import Callable, Iterator
from typing import Final

from flask import Response

from ...log.entries import entry_for
from ...log.subscription import MovedOnError, Subscription
from ...protocol.errors import A2AError
from ...protocol.operations import EVENT_STREAM
from ...store.records import Entry
from ..call import Call
from .errors import public_error

#: The WSGI key of a stream that must be closed if its response is never sent.
OPEN_STREAM: Final = "a2a_flask.stream"

# No blank line after it: some clients take that for an event with no data.
_KEEP_ALIVE: Final = b": keep-alive\n"

#: An entry, and whether it is the stream's last, as the text of an event.
Render = Callable[[Entry, bool], bytes]


def event_stream(
    call: Call,
    subscription: Subscription,
    render: Render,
    render_error: Callable[[A2AError], bytes],
) -> Response:
    call.request.environ[OPEN_STREAM] = subscription
    events = _events(subscription, render, render_error, call.runtime.settings.keepalive_seconds)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no", **call.response_headers}
    response = Response(events, headers=headers, content_type=EVENT_STREAM)
    response.call_on_close(subscription.close)
    return response


def _events(
    subscription: Subscription,
    render: Render,
    render_error: Callable[[A2AError], bytes],
    quiet: float,
) -> Iterator[bytes]:
    def frames(entries: list[Entry]) -> bytes:
        last = entries[-1] if subscription.finished else None
        return b"".join([b"id: %d\ndata: %b\n\n" % (e.seq, render(e, e is last)) for e in entries])

    try:
        # Headers leave only with the first bytes.
        first = subscription.first
        yield frames([entry_for(first, subscription.cursor)]) if first else _KEEP_ALIVE
        first = subscription.first = None
        while not subscription.finished:
            entries = subscription.take(quiet)
            yield frames(entries) if entries else _KEEP_ALIVE
            del entries  # an idle stream holds none of them
    except MovedOnError as error:
        if not error.shutdown:
            yield b"data: %b\n\n" % render_error(error)
    except Exception as error:
        yield b"data: %b\n\n" % render_error(public_error(error))
    finally:
        subscription.close()
