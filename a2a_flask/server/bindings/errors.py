"""Any exception as the error that its caller may see."""

import logging
import math
import secrets

from flask import current_app, has_request_context, request
from werkzeug.exceptions import HTTPException

from ...protocol import errors
from ...protocol.errors import A2AError
from ...store.base import StoreError, UnfitError
from ..site import Mount

logger = logging.getLogger("a2a_flask")


def public_error(error: Exception) -> A2AError:
    if isinstance(error, A2AError) and error.public:
        if error.http_status == 403:
            logger.info("Refused a request with 403: %r", error.message)
        return error
    if isinstance(error, StoreError):
        level = logging.ERROR if isinstance(error, UnfitError) else logging.WARNING
        logger.log(level, "Answering 503, since the store failed: %s", error)
        return errors.UnavailableError(
            "The agent cannot reach its store; try again shortly",
            metadata={errors.MAYBE_ACCEPTED: "true"},
            retry_after=1,
        )
    if isinstance(error, HTTPException) and error.code and error.code != 500:
        return from_http_status(error.code, error.description, dict(error.get_headers()))
    if refusal := refusal_by_app(error):
        return refusal
    reference = secrets.token_hex(6)
    logger.error("A request raised (reference %s)", reference, exc_info=error)
    return errors.InternalError(f"Internal error (reference {reference})")


def refusal_by_app(error: Exception) -> A2AError | None:
    """The 4xx that the app makes of an error of its own, as a JWT extension does of a bad token."""
    if not has_request_context() or isinstance(error, A2AError | StoreError):
        return None
    if isinstance(error, HTTPException):
        answer = error.response
    else:
        scopes = [
            current_app.error_handler_spec[name][None] for name in (*request.blueprints, None)
        ]
        kinds = [kind for kind in type(error).__mro__ if kind not in Exception.__mro__]
        handler = next((scope[kind] for scope in scopes for kind in kinds if kind in scope), None)
        answer = handler and current_app.ensure_sync(handler)(error)
    response = current_app.make_response(answer) if answer else None
    if response is None or not 400 <= response.status_code < 500:
        return None
    return from_http_status(response.status_code, None, dict(response.headers))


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
