"""ProtoJSON and errors to and from protobuf messages, for the gRPC binding of both sides."""

from typing import Any, Final

from ..extras import require
from .errors import DOMAIN, A2AError, InvalidParamsError
from .operations import Operation
from .requests import Empty

require("grpc", "grpc", "a2a")

from a2a.types import a2a_pb2  # noqa: E402
from google.protobuf import empty_pb2, json_format  # noqa: E402
from google.protobuf.message import DecodeError  # noqa: E402
from google.rpc import code_pb2, error_details_pb2, status_pb2  # noqa: E402

SERVICE: Final[str] = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].full_name
STATUS_TRAILER: Final = "grpc-status-details-bin"

_MAX_MESSAGE_BYTES: Final = 600
_MAX_DETAIL_BYTES: Final = 1400
_DETAIL_TYPES: Final = {
    f"type.googleapis.com/{detail.DESCRIPTOR.full_name}"
    for detail in (error_details_pb2.ErrorInfo, error_details_pb2.BadRequest)
}


def method_path(operation: Operation) -> str:
    return f"/{SERVICE}/{operation.name}"


def _blank(model: type[Any]) -> Any:
    return empty_pb2.Empty() if model is Empty else getattr(a2a_pb2, model.__name__)()


def to_protobuf(model: type[Any], document: dict[str, Any]) -> bytes:
    """Raises ``ValueError`` for what protobuf cannot hold, such as a number beyond a double."""
    try:
        data: bytes = json_format.ParseDict(document, _blank(model)).SerializeToString()
    except (json_format.Error, OverflowError) as error:
        raise ValueError(f"it cannot be written as protobuf: {error}") from None
    return data


def from_protobuf(model: type[Any], data: bytes) -> dict[str, Any]:
    """Raises ``ValueError`` unless the bytes are such a message and it has a JSON form."""
    try:
        document = json_format.MessageToDict(_blank(model).FromString(data))
    except (DecodeError, json_format.Error) as error:
        raise ValueError(f"it is not a valid {model.__name__}: {error}") from None
    return {key: _with_integers(value) for key, value in document.items()}


def _with_integers(value: Any) -> Any:
    """Protobuf has only doubles in data. A handler should see 42 on every binding, not 42.0."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def pack_status(error: A2AError) -> tuple[str, bytes]:
    """The message and the status trailer, cut to fit: clients drop trailers beyond 8 KiB."""
    message = error.message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    status = status_pb2.Status(code=code_pb2.Code.Value(error.grpc_status), message=message)
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN)
    for key, value in error.metadata.items():
        info.metadata[key] = str(value)
        if info.ByteSize() > _MAX_DETAIL_BYTES:
            del info.metadata[key]
    if isinstance(error, InvalidParamsError) and error.violations:
        bad_request = error_details_pb2.BadRequest()
        for path, problem in error.violations.items():
            bad_request.field_violations.add(field=path, description=problem)
            if bad_request.ByteSize() > _MAX_DETAIL_BYTES:
                del bad_request.field_violations[-1]
                break
        status.details.add().Pack(bad_request)
    status.details.add().Pack(info)
    return message, status.SerializeToString()


def unpack_details(packed: bytes) -> list[dict[str, Any]]:
    try:
        details = status_pb2.Status.FromString(packed).details
        return [json_format.MessageToDict(d) for d in details if d.type_url in _DETAIL_TYPES]
    except DecodeError:
        return []
