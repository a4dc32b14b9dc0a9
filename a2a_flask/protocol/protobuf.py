"""ProtoJSON and errors to and from protobuf messages, for the gRPC binding of both sides."""

from dataclasses import dataclass
from typing import Any, Final

from ..extras import require
from .card import AgentCard
from .errors import BAD_REQUEST, DOMAIN, ERROR_INFO, A2AError, InvalidParamsError
from .operations import OPERATIONS, Operation

require("grpc", "grpc", "google.protobuf")

import grpc  # noqa: E402
from google.protobuf import json_format  # noqa: E402
from google.protobuf.message import DecodeError  # noqa: E402

from .descriptors import PACKAGE, protobuf_classes  # noqa: E402

SERVICE: Final = f"{PACKAGE}.A2AService"
STATUS_TRAILER: Final = "grpc-status-details-bin"
RETRY_INFO: Final = "type.googleapis.com/google.rpc.RetryInfo"

#: Protobuf has only doubles in data. They hold every integer up to this one.
_MAX_EXACT: Final = 2**53
_MAX_MESSAGE_BYTES: Final = 600
_MAX_DETAIL_BYTES: Final = 1400


# What an error's trailer holds: the messages of google.rpc, as far as we use them.
@dataclass
class _Detail:
    type_url: str
    value: bytes


@dataclass
class _Status:
    code: int
    message: str
    details: list[_Detail]


@dataclass
class _ErrorInfo:
    reason: str
    domain: str
    metadata: dict[str, str]


@dataclass
class _FieldViolation:
    field: str
    description: str


@dataclass
class _BadRequest:
    field_violations: list[_FieldViolation]


@dataclass
class _Duration:
    seconds: int
    nanos: int


@dataclass
class _RetryInfo:
    retry_delay: _Duration


_DETAILS: Final = {ERROR_INFO: _ErrorInfo, BAD_REQUEST: _BadRequest, RETRY_INFO: _RetryInfo}
CLASSES: Final = protobuf_classes(
    [_Status, *_DETAILS.values(), *(m for op in OPERATIONS for m in (op.request, op.response))]
)


def method_path(operation: Operation) -> str:
    return f"/{SERVICE}/{operation.name}"


def to_protobuf(model: type[Any], document: dict[str, Any]) -> bytes:
    """Raises ``ValueError`` for what protobuf cannot hold, such as data nested too deeply."""
    try:
        # A card is signed with its numbers as doubles, and a schema's limit must stay a number.
        sent = document if model is AgentCard else _with_all_digits(document)
        message = json_format.ParseDict(sent, CLASSES[model]())
        data: bytes = message.SerializeToString()
        # Older versions of protobuf write data that is nested too deeply for any to read.
        CLASSES[model].FromString(data)
    except (DecodeError, json_format.Error, OverflowError, RecursionError) as error:
        raise ValueError(f"it cannot be written as protobuf: {error}") from None
    return data


def from_protobuf(model: type[Any], data: bytes) -> dict[str, Any]:
    """Raises ``ValueError`` unless the bytes are such a message and it has a JSON form."""
    try:
        document = json_format.MessageToDict(CLASSES[model].FromString(data))
    except (DecodeError, json_format.Error) as error:
        raise ValueError(f"it is not a valid {model.__name__}: {error}") from None
    return {key: _with_integers(value) for key, value in document.items()}


def _with_all_digits(value: Any) -> Any:
    """An integer that a double might round goes as a string, as ProtoJSON's int64 does."""
    if isinstance(value, dict):
        return {key: _with_all_digits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_all_digits(item) for item in value]
    return str(int(value)) if isinstance(value, int) and abs(value) > _MAX_EXACT else value


def _with_integers(value: Any) -> Any:
    """A handler should see 42 on every binding, not 42.0."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT
    return int(value) if is_whole else value


def pack_status(error: A2AError) -> tuple[str, bytes]:
    """The message and the status trailer, cut to fit: clients drop trailers beyond 8 KiB."""
    message = error.message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    status = CLASSES[_Status](code=grpc.StatusCode[error.grpc_status].value[0], message=message)
    info = CLASSES[_ErrorInfo](reason=error.reason, domain=DOMAIN)
    for key, value in error.metadata.items():
        info.metadata[key] = str(value)
        if info.ByteSize() > _MAX_DETAIL_BYTES:
            del info.metadata[key]
    if isinstance(error, InvalidParamsError) and error.violations:
        bad_request = CLASSES[_BadRequest]()
        for path, problem in error.violations.items():
            bad_request.field_violations.add(field=path, description=problem)
            if bad_request.ByteSize() > _MAX_DETAIL_BYTES:
                del bad_request.field_violations[-1]
                break
        status.details.add(type_url=BAD_REQUEST, value=bad_request.SerializeToString())
    status.details.add(type_url=ERROR_INFO, value=info.SerializeToString())
    return message, status.SerializeToString()


def unpack_details(packed: bytes) -> list[dict[str, Any]]:
    """The details in a status trailer, as JSON. Those of other types are left out."""
    try:
        return [
            {"@type": detail.type_url, **from_protobuf(_DETAILS[detail.type_url], detail.value)}
            for detail in CLASSES[_Status].FromString(packed).details
            if detail.type_url in _DETAILS
        ]
    except (DecodeError, ValueError):
        return []
