"""The gRPC binding of the client."""

import itertools
import os
import re
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

from ..hosting.concurrency import make_grpc_cooperate, under_gevent
from ..protocol import errors, protobuf
from ..protocol import operations as op
from ..protocol.card import AgentInterface
from ..protocol.codec import dump
from ..protocol.errors import A2AError, DeadlineError, InvalidAgentResponseError, TransportError
from ..protocol.operations import Operation
from .credentials import Origin
from .http import MAX_REPLY_BYTES, Http, seconds_until
from .transports import Headers, Source, Transport

import grpc  # isort: skip  (after protobuf, which names the extra if it is missing)

_HTTP_ONLY = frozenset({"accept", "accept-encoding", "connection", "content-length", "user-agent"})
_METADATA_NAME = re.compile(r"[0-9a-z_.-]+(?<!-bin)")
_TOO_LARGE = re.compile(r"larger than max|exceeds maximum size|size exceeds|too large", re.I)
_OF_THE_REPLY = re.compile(r"CLIENT: Received|SERVER: Sent|trying to send")


class Grpc(Transport):
    """TLS is set up from the session's ``verify`` and ``cert``, as it is for HTTP."""

    def __init__(self, interface: AgentInterface, http: Http, auth: Any, origin: Origin) -> None:
        super().__init__(interface, http, auth)
        self._origin = origin
        if under_gevent():
            make_grpc_cooperate()
        options = [
            ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.min_reconnect_backoff_ms", round(http.timeout[0] * 1000)),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if origin.secure:
            self._channel = grpc.secure_channel(origin.address, self._tls(), options)
        else:
            self._channel = grpc.insecure_channel(origin.address, options)

    def call(self, operation: Operation, request: Any, headers: Headers) -> Any:
        method = self._channel.unary_unary(protobuf.method_path(operation))
        data = protobuf.to_protobuf(operation.request, dump(request))
        try:
            reply = method(data, timeout=self._http.timeout[1], metadata=self._metadata(headers))
        except grpc.RpcError as error:
            raise self._translated(error) from None
        return _document(operation, reply)

    def open(self, operation: Operation, request: Any, headers: Headers) -> Source:
        method = self._channel.unary_stream(protobuf.method_path(operation))
        data = protobuf.to_protobuf(operation.request, dump(request))
        call = method(data, metadata=self._metadata(headers))
        silence = _Silence(self._http.timeout[1], call.cancel)
        first_id = dict(call.initial_metadata() or ()).get(op.FIRST_EVENT_HEADER, "")
        return Source(self._events(operation, call, first_id, silence), call.cancel, bool(first_id))

    def close(self) -> None:
        self._channel.close()

    def _events(
        self, operation: Operation, call: Any, first: str, silence: "_Silence"
    ) -> Generator[tuple[str | None, Any], None, None]:
        try:
            numbered = first.isdecimal() and len(first) < 19
            ids = map(str, itertools.count(int(first))) if numbered else itertools.repeat(None)
            for event_id, data in zip(ids, call, strict=False):
                silence.reading = False
                yield event_id, _document(operation, data)
                silence.restart()
        except grpc.RpcError as error:
            if silence.expired:
                raise DeadlineError(f"{self._origin} was silent for too long.") from None
            raise self._translated(error) from None
        finally:
            silence.stop()
            call.cancel()

    def _metadata(self, headers: Headers) -> list[tuple[str, str]]:
        """By way of an HTTP request, so that any requests auth object works here too."""
        prepared = self._http.prepare("POST", str(self._origin), headers, self._auth)
        pairs = [(name.lower(), value) for name, value in prepared.headers.items()]
        for name, value in pairs:
            if not (_METADATA_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(f"gRPC cannot carry the name or value of the header {name!r}.")
        return [(name, value) for name, value in pairs if name not in _HTTP_ONLY]

    def _tls(self) -> Any:
        settings = self._http.settings(self._origin)
        verify, cert = settings["verify"], settings["cert"]
        if verify is not True and not (verify and Path(verify).is_file()):
            raise ValueError(
                "For gRPC, the session's verify must be True or a file of certificates."
            )
        roots = None if verify is True else Path(verify).read_bytes()
        if not cert:
            return grpc.ssl_channel_credentials(roots)
        chain, key = (cert, cert) if isinstance(cert, str | os.PathLike) else cert
        return grpc.ssl_channel_credentials(roots, Path(key).read_bytes(), Path(chain).read_bytes())

    def _translated(self, error: Any) -> A2AError:
        status, message = error.code().name, error.details() or ""
        trailers = dict(error.trailing_metadata() or ())
        packed = trailers.get(protobuf.STATUS_TRAILER)
        if status == "DEADLINE_EXCEEDED":
            return DeadlineError(f"{self._origin} did not answer within the read timeout.")
        if status in ("UNAVAILABLE", "CANCELLED") and not packed:
            # gRPC has no code for "never sent"; these are its words when it has no connection.
            unsent = message.startswith(("failed to connect to all addresses", "DNS resolution"))
            return TransportError(
                f"Cannot reach {self._origin}: {message}",
                maybe_delivered=not unsent,
                permanent="CERTIFICATE_VERIFY_FAILED" in message,
            )
        kind = errors.BY_GRPC_STATUS.get(status, errors.InternalError)
        if status == "NOT_FOUND":
            kind = errors.TaskNotFoundError
        elif status == "RESOURCE_EXHAUSTED":
            kind = _exhausted(message)
        details = protobuf.unpack_details(packed) if packed else []
        rebuilt = errors.rebuild(kind, message, details)
        rebuilt.retry_after = seconds_until(trailers.get("retry-after"))
        for detail in details:
            if delay := detail.get("retryDelay"):
                rebuilt.retry_after = delay.get("seconds", 0) + delay.get("nanos", 0) / 1e9
        return rebuilt


def _exhausted(message: str) -> type[A2AError]:
    """What ran out. gRPC has one code for it all, so only its words can tell."""
    if not _TOO_LARGE.search(message):
        return errors.RateLimitedError
    # A reply that is too large comes after the work was done.
    return (
        InvalidAgentResponseError if _OF_THE_REPLY.search(message) else errors.RequestTooLargeError
    )


class _Silence:
    """A read timeout. gRPC has only a deadline for the whole call."""

    def __init__(self, seconds: float | None, on_expiry: Any) -> None:
        self.reading = True
        self.expired = False
        self._reads = 0
        self._stopped = threading.Event()
        if seconds is not None:
            threading.Thread(target=self._watch, args=(seconds, on_expiry), daemon=True).start()

    def restart(self) -> None:
        self._reads += 1
        self.reading = True

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, seconds: float, on_expiry: Any) -> None:
        quiet_steps, seen = 0, self._reads
        while not self._stopped.wait(seconds / 10):
            quiet_steps = quiet_steps + 1 if self.reading and seen == self._reads else 0
            seen = self._reads
            if quiet_steps >= 10:
                self.expired = True
                on_expiry()
                return


def _document(operation: Operation, data: bytes) -> Any:
    try:
        return protobuf.from_protobuf(operation.response, data)
    except ValueError as error:
        raise InvalidAgentResponseError(f"The agent's reply is refused: {error}") from None
