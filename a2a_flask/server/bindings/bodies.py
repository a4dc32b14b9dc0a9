"""JSON bodies in and out, for both HTTP bindings."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any, Final

from flask import Request, Response
from werkzeug.exceptions import HTTPException
from werkzeug.wsgi import get_content_length

from ...protocol import jsontext
from ...protocol.errors import (
    ContentTypeNotSupportedError,
    InvalidRequestError,
    RequestTooLargeError,
)
from ...runtime.budget import memory_for
from ..call import Call

#: A body up to this size stays readable for ``after_request``. A larger one is not held twice.
_KEPT_BYTES: Final = 1024 * 1024
_PIECE_BYTES: Final = 64 * 1024


def limit_body(request: Request, limit: int) -> None:
    """Before any hook: the first to touch the body fixes how much of it can be read."""
    # A chunked body is cut at the maximum without a word, so one more byte is let in to tell.
    request.max_content_length = limit + 1


def read_json(call: Call, *, may_be_empty: bool = False) -> Any:
    """Return the request's JSON. A large body first waits until there is memory for it."""
    request, limit = call.request, call.runtime.settings.max_body_bytes
    promised = get_content_length(request.environ)
    _check_size(promised or 0, 0, limit)
    if promised is not None and promised <= _KEPT_BYTES:
        body = _received(partial(_read_small, request, promised))
        _check_size(len(body), promised, limit)
        call.make_room(memory_for(body))
    else:
        body = _read_by_way_of_disk(call, promised or 0, limit)
    # Insisting on the type is what keeps another site's form from posting here. A browser, which
    # names an Origin, must give it even with no body.
    bare = may_be_empty and not body
    if not request.is_json and not (bare and "HTTP_ORIGIN" not in request.environ):
        raise _unreadable("Send the header Content-Type: application/json")
    if request.environ.get("HTTP_CONTENT_ENCODING", "identity") != "identity":
        raise _unreadable("Send the body without a Content-Encoding")
    return {} if bare else jsontext.decode(body)


def _read_small(request: Request, promised: int) -> bytes:
    """``get_data`` alone would read once more, through four layers, only to find the end."""
    body = request.stream.read(promised + 1)
    if len(body) != promised:  # It comes in pieces, a hook has had it, or it is longer.
        body += request.get_data(cache=False)
    request.stream = io.BytesIO(body)
    return body


def _read_by_way_of_disk(call: Call, promised: int, limit: int) -> bytes:
    """So a body takes no memory while it trickles in, or waits for room."""
    request, memory = call.request, 0
    with SpooledTemporaryFile(_KEPT_BYTES) as spool:
        for piece in _pieces_of(request):
            spool.write(piece)
            memory += memory_for(piece)
            _check_size(spool.tell(), 0, limit)
        _check_size(spool.tell(), promised, limit)
        call.make_room(memory)
        spool.seek(0)
        body = spool.read()
    if len(body) <= _KEPT_BYTES:
        request.stream = io.BytesIO(body)
    return body


def _pieces_of(request: Request) -> Iterator[bytes]:
    read = partial(_received, partial(request.stream.read, _PIECE_BYTES))
    # If a hook has read the stream, the request has kept the body.
    first = read()
    yield first or _received(partial(request.get_data, cache=False))
    if first:
        yield from iter(read, b"")


def _received(read: Callable[[], bytes]) -> bytes:
    try:
        return read()
    except HTTPException:
        raise
    except Exception:  # each WSGI server has its own errors for bad framing
        raise InvalidRequestError("The body breaks off, or its chunks are malformed") from None


def _check_size(size: int, promised: int, limit: int) -> None:
    if size > limit:
        raise RequestTooLargeError(f"The body may have at most {limit} bytes (A2A_MAX_BODY_BYTES)")
    if size < promised:
        raise InvalidRequestError("The body is shorter than its Content-Length")


def _unreadable(advice: str) -> ContentTypeNotSupportedError:
    """The protocol's 400 is for the type of a part. For that of the body, HTTP has 415."""
    error = ContentTypeNotSupportedError(advice)
    error.http_status = 415
    return error


def json_response(
    document: object, content_type: str, headers: Iterable[tuple[str, str]], status: int = 200
) -> Response:
    pieces = jsontext.encode_checked_in_pieces(document)
    first, second = next(pieces), next(pieces, None)
    # Only a reply with a large file in it has a second piece. That is encoded as it is sent.
    body = first if second is None else itertools.chain((first, second), pieces)
    return Response(body, status, list(headers), content_type=content_type)
