"""One behaviour suite, over every binding and protocol version."""

from dataclasses import replace

import pytest

from a2a_flask import Client
from a2a_flask.server.bindings import grpc as grpc_server

DIALECTS = {
    "jsonrpc": {"binding": "JSONRPC", "versions": ["1.0"]},
    "rest": {"binding": "HTTP+JSON"},
    "grpc": {"binding": "GRPC"},
    "0.3": {"versions": ["0.3"]},
}


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def reach(dialect, serve, stack):
    """Serve an app on real sockets, and return a maker of clients that speak the dialect."""

    def serve_app(app):
        with Client(serve(app)) as discoverer:
            card = discoverer.card
        if dialect == "grpc":
            server, port = grpc_server.start(app.extensions["a2a_flask"].main_mount, "127.0.0.1:0")
            stack.callback(lambda: server.stop(0).wait())
            card.supported_interfaces[0].protocol_binding = "GRPC"
            card.supported_interfaces[0].url = f"127.0.0.1:{port}"

        def make_client(tenant="", **options):
            named = replace(
                card,
                supported_interfaces=[replace(i, tenant=tenant) for i in card.supported_interfaces],
            )
            return stack.enter_context(
                Client(named, **{"retry_for": 0, **DIALECTS[dialect], **options})
            )

        return make_client

    return serve_app


@pytest.fixture
def client(reach, make_app):
    return reach(make_app(A2A_PUSH_ALLOW=["127.0.0.1"]))()
