"""Any exception as the error that its caller may see."""

import logging
import math
import secrets

from werkzeug.exceptions import HTTPException

from ..protocol import errors
from ..protocol.errors import A2AError
from ..store.base import FormatError, StoreError
from .site import Mount

logger = logging.getLogger("a2a_flask")


def public_error(error: Exception) -> A2AError:
    if isinstance(error, A2AError) and error.public:
        if error.http_status == 403:
            logger.info("Refused a request with 403: %r", error.message)
        return error
    if isinstance(error, StoreError):
        level = logging.ERROR if isinstance(error, FormatError) else logging.WARNING
        logger.log(level, "Answering 503, since the store failed: %s", error)
        return errors.UnavailableError(
            "The agent cannot reach its store; try again shortly",
            metadata={errors.MAYBE_ACCEPTED: "true"},
            retry_after=1,
        )
    if isinstance(error, HTTPException) and error.code and error.code != 500:
        return from_http_status(error.code, error.description, dict(error.get_headers()))
    reference = secrets.token_hex(6)
    logger.error("A request raised (reference %s)", reference, exc_info=error)
    return errors.InternalError(f"Internal error (reference {reference})")


def from_http_status(status: int, message: object, headers: dict[str, str]) -> A2AError:
    """For what the app's own hooks refuse, with ``abort`` or a rate limiter."""
    usual = errors.InvalidRequestError if status < 500 else errors.InternalError
    retry_after = headers.get("Retry-After", "")
    error = errors.BY_HTTP_STATUS.get(status, usual)(
        str(message or ""), retry_after=int(retry_after) if retry_after.isdecimal() else None
    )
    error.http_status = status
    return error


def error_headers(error: A2AError, mount: Mount) -> list[tuple[str, str]]:
    headers = []
    if error.http_status == 401:
        challenges = dict.fromkeys(each.challenge for each in mount.agent.authenticators)
        headers += [("WWW-Authenticate", challenge) for challenge in challenges]
    if error.retry_after is not None or error.http_status == 503:
        headers.append(("Retry-After", str(math.ceil(error.retry_after or 1))))
    return headers
