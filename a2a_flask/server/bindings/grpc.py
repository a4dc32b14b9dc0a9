"""The gRPC binding: grpcio's threaded server, as a process of its own on the same store."""

import json
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, Final, NamedTuple, NoReturn
from urllib.parse import unquote

import click
from flask import request

from ...hosting.concurrency import under_gevent
from ...hosting.sockets import HUNG_UP
from ...log.subscription import Subscription
from ...protocol import jsontext, protobuf
from ...protocol import operations as op
from ...protocol.codec import dump, load
from ...protocol.errors import InvalidRequestError, UnsupportedOperationError
from ...protocol.messages import StreamResponse
from ..call import NOT_HTTP, Call
from ..operations import perform
from ..site import Mount
from .errors import error_headers, from_http_status, public_error, refusal_by_app

import grpc  # isort: skip  (after protobuf, which names the extra if it is missing)


#: Threads for calls other than streams.
_SPARE_THREADS: Final = 100


class Tls(NamedTuple):
    certificate: bytes
    key: bytes
    client_ca: bytes | None


def start(mount: Mount, bind: str, tls: Tls | None = None) -> tuple[Any, int]:
    """Returns the running server and its port."""
    settings = mount.site.settings
    handlers = {
        operation.name: grpc.unary_stream_rpc_method_handler(partial(_stream, mount, operation))
        if operation.streams
        else grpc.unary_unary_rpc_method_handler(partial(_unary, mount, operation))
        for operation in op.OPERATIONS
    }
    threads = settings.max_streams + _SPARE_THREADS
    server = grpc.server(
        ThreadPoolExecutor(threads, "a2a-grpc"),
        [grpc.method_handlers_generic_handler(protobuf.SERVICE, handlers)],
        maximum_concurrent_rpcs=threads,
        options=[
            ("grpc.max_receive_message_length", settings.max_body_bytes),
            # Or a second agent could bind the same port, and get half of the first one's calls.
            ("grpc.so_reuseport", 0),
            # Pings find the clients that have vanished or stalled.
            ("grpc.keepalive_time_ms", round(settings.lease_seconds * 1000)),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ],
    )
    if tls:
        pair = [(tls.key, tls.certificate)]
        credentials = grpc.ssl_server_credentials(pair, tls.client_ca, bool(tls.client_ca))
        port = server.add_secure_port(bind, credentials)
    else:
        port = server.add_insecure_port(bind)
    server.start()
    return server, port


def serve(mount: Mount, bind: str, tls: Tls | None) -> None:
    site = mount.site
    if under_gevent():
        raise click.ClickException(
            "grpcio needs real threads. Do not patch this process with gevent."
        )
    if site.settings.database_url.kind == "memory":
        raise click.ClickException("A2A_DATABASE_URL: another process cannot share memory://.")
    received: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: received.append(number))
    site.runtime.lease.ensure()
    try:
        server, port = start(mount, bind, tls)
    except RuntimeError:
        raise click.ClickException(
            f"Cannot listen on {bind}. Check it, and any TLS files."
        ) from None
    runtime = site.serving()
    click.echo(f"Serving {mount.agent.id} over gRPC on {bind.rpartition(':')[0]}:{port}", err=True)
    # A signal that lands on another thread does not wake this one, where its handler must run.
    while not received:
        time.sleep(0.1)
    runtime.begin_draining(site.settings.drain_seconds)
    server.stop(site.settings.drain_seconds + 3).wait()
    while not runtime.drained:
        time.sleep(0.05)
    site.stop()


def _perform(mount: Mount, operation: op.Operation, data: bytes, context: Any) -> tuple[Any, Call]:
    """In a Flask request made of the call's metadata, so that the app's hooks guard gRPC too."""
    app, settings = mount.site.app, mount.site.settings
    headers = [(k, v) for k, v in context.invocation_metadata() if isinstance(v, str)]
    environ: dict[str, Any] = {
        HUNG_UP: lambda: not context.is_active(),
        NOT_HTTP: True,
        "REMOTE_ADDR": unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]"),
    }
    for certificate in context.auth_context().get("x509_pem_cert", ()):
        environ["SSL_CLIENT_CERT"] = certificate.decode()
    with app.test_request_context(
        mount.prefix or "/",
        settings.public_url,
        method="POST",
        headers=headers,
        environ_overrides=environ,
    ):
        # The host is made up, so TRUSTED_HOSTS or a subdomain may have matched no route.
        request.trusted_hosts = None
        mount.adopt(request)
        try:
            return _perform_in_request(mount, operation, data)
        except Exception as error:
            if refusal := refusal_by_app(error):
                raise refusal from None
            raise


def _perform_in_request(mount: Mount, operation: op.Operation, data: bytes) -> tuple[Any, Call]:
    app = mount.site.app
    if (refusal := app.preprocess_request()) is not None:
        response = app.make_response(refusal)
        status = response.status_code if response.status_code >= 400 else 403
        raise from_http_status(status, None, dict(response.headers))
    call = Call(mount, request)
    call.settle_version(op.VERSION, (op.VERSION,))
    try:
        params = protobuf.from_protobuf(operation.request, data)
        jsontext.check(params)
    except ValueError as error:
        raise InvalidRequestError(f"The request is refused: {error}") from None
    return perform(call, operation, load(operation.request, params)), call


def _unary(mount: Mount, operation: op.Operation, data: bytes, context: Any) -> bytes:
    try:
        response, call = _perform(mount, operation, data, context)
        context.send_initial_metadata(_metadata(call.response_headers.items()))
        return _serialize(operation.response, dump(response))
    except Exception as error:
        _abort(mount, context, error)


def _stream(mount: Mount, operation: op.Operation, data: bytes, context: Any) -> Iterator[bytes]:
    try:
        subscription: Subscription
        subscription, call = _perform(mount, operation, data, context)
        with closing(subscription):
            # Frees the thread as soon as the client leaves, even while the task is silent.
            if not context.add_callback(subscription.close):
                return
            first_id = subscription.cursor if subscription.first else subscription.cursor + 1
            headers = {**call.response_headers, op.FIRST_EVENT_HEADER: str(first_id)}
            context.send_initial_metadata(_metadata(headers.items()))
            if subscription.first:
                yield _serialize(StreamResponse, dump(StreamResponse.of(subscription.first)))
            while not subscription.finished:
                for entry in subscription.take(timeout=1):
                    yield _serialize(StreamResponse, json.loads(entry.body))
    except Exception as error:
        if context.is_active():
            _abort(mount, context, error)


def _serialize(model: type[Any], document: dict[str, Any]) -> bytes:
    try:
        return protobuf.to_protobuf(model, document)
    except ValueError:
        problem = "The task holds data that protobuf cannot carry; use HTTP"
        raise UnsupportedOperationError(problem) from None


def _metadata(headers: Any) -> list[tuple[str, str | bytes]]:
    return [(name.lower(), value) for name, value in headers]


def _abort(mount: Mount, context: Any, raised: Exception) -> NoReturn:
    error = public_error(raised)
    message, status = protobuf.pack_status(error)
    trailers = [*error_headers(error, mount), (protobuf.STATUS_TRAILER, status)]
    context.set_trailing_metadata(_metadata(trailers))
    context.abort(grpc.StatusCode[error.grpc_status], message)
    raise AssertionError("abort() raises")
