"""JSON bodies in and out, for both HTTP bindings."""

import itertools
from collections.abc import Iterable
from typing import Any, Final

from flask import Request, Response
from werkzeug.exceptions import HTTPException
from werkzeug.wsgi import get_content_length

from ..protocol import jsontext
from ..protocol.errors import (
    ContentTypeNotSupportedError,
    InvalidRequestError,
    RequestTooLargeError,
)

#: A body up to this size stays readable for ``after_request``. A larger one is not held twice.
_KEPT_BYTES: Final = 1024 * 1024


def limit_body(request: Request, limit: int) -> None:
    """Before any hook: the first to touch the body fixes how much of it can be read."""
    # A chunked body is cut at the maximum without a word, so one more byte is let in to tell.
    request.max_content_length = limit + 1


def read_json(request: Request, limit: int, *, may_be_empty: bool = False) -> Any:
    too_large = f"The body may have at most {limit} bytes (A2A_MAX_BODY_BYTES)"
    promised = get_content_length(request.environ) or 0
    if promised > limit:
        raise RequestTooLargeError(too_large)
    try:
        body = request.get_data(cache=promised <= _KEPT_BYTES)
    except HTTPException:
        raise
    except Exception:  # each WSGI server has its own errors for bad framing
        raise InvalidRequestError("The body breaks off, or its chunks are malformed") from None
    if len(body) > limit:
        raise RequestTooLargeError(too_large)
    if len(body) < promised:
        raise InvalidRequestError("The body is shorter than its Content-Length")
    # Insisting on the type is what keeps another site's form from posting here. A browser, which
    # names an Origin, must give it even with no body.
    bare = may_be_empty and not body
    if not request.is_json and not (bare and "HTTP_ORIGIN" not in request.environ):
        raise _unreadable("Send the header Content-Type: application/json")
    if request.environ.get("HTTP_CONTENT_ENCODING", "identity") != "identity":
        raise _unreadable("Send the body without a Content-Encoding")
    return {} if bare else jsontext.decode(body)


def _unreadable(advice: str) -> ContentTypeNotSupportedError:
    """The protocol's 400 is for the type of a part. For that of the body, HTTP has 415."""
    error = ContentTypeNotSupportedError(advice)
    error.http_status = 415
    return error


def json_response(
    document: object, content_type: str, headers: Iterable[tuple[str, str]], status: int = 200
) -> Response:
    pieces = jsontext.encode_in_pieces(document)
    first, second = next(pieces), next(pieces, None)
    # Only a reply with a large file in it has a second piece. That is encoded as it is sent.
    body = first if second is None else itertools.chain((first, second), pieces)
    return Response(body, status, list(headers), content_type=content_type)
