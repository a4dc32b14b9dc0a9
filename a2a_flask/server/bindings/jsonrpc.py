"""The JSON-RPC binding, for protocols 1.0 and 0.3."""

from dataclasses import replace
from typing import Any, Final

from flask import Request, Response

from ...log.subscription import Subscription
from ...protocol import jsontext, legacy
from ...protocol import operations as op
from ...protocol.codec import dump_raw, load
from ...protocol.errors import (
    TOLD_BY_HTTP_STATUS,
    A2AError,
    InvalidParamsError,
    InvalidRequestError,
    MethodNotFoundError,
)
from ...protocol.requests import SendMessageConfiguration
from ...protocol.states import AT_REST
from ...store.records import Entry
from ..call import MAX_ID_LENGTH, Call
from ..operations import perform, request_span
from ..site import Mount
from .bodies import json_response, read_json
from .errors import error_headers, public_error
from .sse import event_stream

_JSON: Final = "application/json"
_NOTIFICATION: Final = object()


def serve(mount: Mount, request: Request) -> Response:
    request_id, call = None, None
    try:
        call = Call(mount, request)
        envelope = read_json(call)
        request_id = _id_of(envelope)
        _check_envelope(envelope)
        if "id" not in envelope:
            request_id = _NOTIFICATION
        return _dispatch(call, envelope, request_id)
    except Exception as raised:
        error = public_error(raised)
        status = error.http_status if error.http_status in TOLD_BY_HTTP_STATUS else 200
        if request_id is _NOTIFICATION:
            if status == 200:
                return Response(status=204)
            request_id = None
        document = error_document(error, request_id, call.version if call else op.VERSION)
        if status == 200 and call and _reads_only_events(call):
            return Response(b"data: %b\n\n" % jsontext.encode(document), mimetype=op.EVENT_STREAM)
        return json_response(document, _JSON, error_headers(error, mount), status)
    finally:
        if call:
            call.close()


def _reads_only_events(call: Call) -> bool:
    """The official 0.3 client loses an error that answers a stream as plain JSON."""
    named = set(call.request.accept_mimetypes.values())
    return call.version == op.LEGACY_VERSION and op.EVENT_STREAM in named and _JSON not in named


def error_response(mount: Mount, error: A2AError) -> Response:
    """For a request that was refused before it got here."""
    document = error_document(error, None, op.VERSION)
    return json_response(document, _JSON, error_headers(error, mount), error.http_status)


def error_document(error: A2AError, request_id: object, version: str) -> dict[str, Any]:
    code = error.code
    if version == op.LEGACY_VERSION:
        code = legacy.ERROR_CODES.get(code, code)
    described = {"code": code, "message": error.message, "data": error.details}
    return {"jsonrpc": "2.0", "id": request_id, "error": described}


def _id_of(envelope: object) -> object:
    if isinstance(envelope, list):
        raise InvalidRequestError("Batches are not supported; send one request at a time")
    if not isinstance(envelope, dict):
        raise InvalidRequestError("The body must be a JSON object")
    request_id = envelope.get("id")
    if request_id is not None and type(request_id) not in (str, int, float):
        raise InvalidRequestError('"id" must be a string or a number')
    # It is repeated in every event of a stream.
    if len(str(request_id)) > MAX_ID_LENGTH:
        raise InvalidRequestError(f'"id" may have at most {MAX_ID_LENGTH} characters')
    return request_id


def _check_envelope(envelope: dict[str, Any]) -> None:
    if envelope.get("jsonrpc") != "2.0":
        raise InvalidRequestError('"jsonrpc" must be "2.0"')
    if not isinstance(envelope.get("method"), str):
        raise InvalidRequestError('"method" must be a string')


def _dispatch(call: Call, envelope: dict[str, Any], request_id: object) -> Response:
    method = envelope["method"]
    implied = op.LEGACY_VERSION if method in op.BY_LEGACY_NAME else op.VERSION
    call.settle_version(implied, (op.VERSION, op.LEGACY_VERSION))
    if method in call.agent.methods:
        answer = _call_custom(call, method, envelope.get("params"))
        if request_id is not _NOTIFICATION:
            answer = jsontext.Verbatim(jsontext.encode(answer))
        return _result(call, answer, request_id)
    is_legacy = call.version == op.LEGACY_VERSION
    operation = (op.BY_LEGACY_NAME if is_legacy else op.BY_NAME).get(method)
    if operation is None:
        raise MethodNotFoundError(f"Protocol {call.version} has no method {method[:100]!r}")
    # Taken out of the envelope, so that a file's base64 is freed as soon as it is decoded.
    request = _load(operation, envelope.pop("params", None), is_legacy)
    if request_id is _NOTIFICATION and operation is op.SEND:
        configuration = request.configuration or SendMessageConfiguration()
        request.configuration = replace(configuration, return_immediately=True)
    response = perform(call, operation, request)
    if not isinstance(response, Subscription):
        result = dump_raw(response)
        return _result(
            call, legacy.downgrade_result(operation, result) if is_legacy else result, request_id
        )
    if request_id is _NOTIFICATION:
        response.close()
        return Response(status=204)
    return _stream(call, response, request_id)


def _load(operation: op.Operation, params: object, is_legacy: bool) -> Any:
    if params is None:
        params = {}
    if not isinstance(params, dict):
        raise InvalidParamsError(violations={"params": "must be an object"})
    return load(
        operation.request, legacy.upgrade_params(operation, params) if is_legacy else params
    )


def _call_custom(call: Call, method: str, params: object) -> object:
    if params is not None and not isinstance(params, dict | list):
        raise InvalidParamsError(violations={"params": "must be an object or an array"})
    with request_span(call, method):
        call.require_extensions()
        return call.agent.methods[method]({} if params is None else params, call.caller or None)


def _result(call: Call, result: object, request_id: object) -> Response:
    if request_id is _NOTIFICATION:
        return Response(status=204)
    document = {"jsonrpc": "2.0", "id": request_id, "result": result}
    return json_response(document, _JSON, call.response_headers.items())


def _stream(call: Call, subscription: Subscription, request_id: object) -> Response:
    opening = b'{"jsonrpc":"2.0","id":%b,"result":' % jsontext.encode(request_id)
    version = call.version
    if version == op.LEGACY_VERSION:
        # A 0.3 stream ends with the update marked final, which a pause is too.
        subscription.until = AT_REST

    def render(entry: Entry, last: bool) -> bytes:
        body = entry.body
        if version == op.LEGACY_VERSION:
            body = jsontext.encode_checked(legacy.downgrade_event(jsontext.parse(body), final=last))
        return b"%b%b}" % (opening, body)

    def render_error(error: A2AError) -> bytes:
        return jsontext.encode(error_document(error, request_id, version))

    return event_stream(call, subscription, render, render_error)
