"""The HTTP+JSON binding."""

from typing import Any

from flask import Request, Response

from ...log.subscription import Subscription
from ...protocol import jsontext
from ...protocol import operations as op
from ...protocol.codec import dump_raw, load
from ...protocol.errors import A2AError, InvalidParamsError, InvalidRequestError
from ...protocol.fields import Flag
from ...protocol.schemas import camel_case, schema_for
from ..call import Call
from ..operations import perform
from ..site import Mount
from .bodies import json_response, read_json
from .errors import error_headers, public_error
from .sse import event_stream


def serve(
    mount: Mount, operation: op.Operation, request: Request, path: dict[str, str]
) -> Response:
    call = None
    try:
        call = Call(mount, request)
        call.settle_version(op.VERSION, (op.VERSION,))
        response = perform(call, operation, load(operation.request, _params(call, operation, path)))
        if isinstance(response, Subscription):
            if request.method == "GET" and response.finished and not response.first:
                response.close()
                # The one answer after which a browser's EventSource stops reconnecting.
                return Response(status=204)
            return event_stream(
                call,
                response,
                render=lambda entry, last: entry.body,
                render_error=lambda error: jsontext.encode(_error_document(error)),
            )
        # These are one caller's, and an API key in a header does not tell a cache so.
        headers = {"Cache-Control": "no-store", **call.response_headers}
        return json_response(dump_raw(response), _reply_type(request), headers.items())
    except Exception as error:
        return error_response(mount, request, public_error(error))
    finally:
        if call:
            call.close()


def error_response(mount: Mount, request: Request, error: A2AError) -> Response:
    headers = error_headers(error, mount)
    return json_response(_error_document(error), _reply_type(request), headers, error.http_status)


def _error_document(error: A2AError) -> dict[str, Any]:
    described = {
        "code": error.http_status,
        "status": error.grpc_status,
        "message": error.message,
        "details": error.details,
    }
    return {"error": described}


def _reply_type(request: Request) -> str:
    named = f"{request.environ.get('HTTP_ACCEPT', '')} {request.mimetype}".lower()
    return (
        "application/json"
        if "application/json" in named and op.A2A_JSON not in named
        else op.A2A_JSON
    )


def _params(call: Call, operation: op.Operation, path: dict[str, str]) -> dict[str, Any]:
    request = call.request
    params: dict[str, Any]
    if request.method == "POST":
        params = read_json(call, may_be_empty=True)
        if not isinstance(params, dict):
            raise InvalidRequestError("The body must be a JSON object")
    else:
        params = _query(request, operation)
    for name, value in path.items():
        key = camel_case(name)
        if any(params.pop(spelling, None) not in (None, "", value) for spelling in {name, key}):
            raise InvalidParamsError(violations={key: "differs from the one in the path"})
        params[key] = value
    return params


def _query(request: Request, operation: op.Operation) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for name, field in schema_for(operation.request).fields.items():
        key = camel_case(name)
        values = {value for s in (name, key) for value in request.args.getlist(s) if value}
        if len(values) > 1:
            raise InvalidParamsError(violations={key: "is given twice"})
        for value in values:
            flags = {"true": True, "false": False} if isinstance(field, Flag) else {}
            params[key] = flags.get(value.lower(), value)
    return params
