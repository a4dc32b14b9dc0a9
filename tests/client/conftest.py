import json

import pytest
from werkzeug import Request, Response

from a2a_flask import Client
from a2a_flask.protocol.card import CARD_PATH


class Peer:
    """Another kind of agent, which gives scripted replies in order and records the requests."""

    def __init__(self):
        self.replies = []
        self.requests = []
        self.card = {"name": "Peer", "capabilities": {"streaming": True}}
        self.card_headers = {}
        self.card_requests = []

    def __call__(self, environ, start_response):
        request = Request(environ)
        request.get_data()
        if request.path == CARD_PATH:
            self.card_requests.append(request)
            interface = {
                "url": request.root_url,
                "protocolBinding": "JSONRPC",
                "protocolVersion": "1.0",
            }
            card = {"supportedInterfaces": [interface], **self.card}
            response = Response(json.dumps(card), headers=self.card_headers)
            response.make_conditional(request)
        else:
            self.requests.append(request)
            response = self.replies.pop(0) if self.replies else Response(status=404)
        return response(environ, start_response)

    @property
    def methods(self):
        return [request.json["method"] for request in self.requests]

    def declare(self, extension):
        self.card["capabilities"].setdefault("extensions", []).append({"uri": extension})

    def result(self, result):
        self.replies.append(Response(json.dumps({"jsonrpc": "2.0", "id": 1, "result": result})))

    def error(self, code):
        self.replies.append(
            Response(json.dumps({"id": 1, "error": {"code": code, "message": "No"}}))
        )

    def status(self, status, **headers):
        self.replies.append(Response("<html>Oops</html>", status, headers))

    def stream(self, *events, first_id=None, tail=""):
        frames = [f"data: {json.dumps({'id': 1, 'result': event})}\n\n" for event in events]
        if first_id is not None:
            frames = [f"id: {number}\n{frame}" for number, frame in enumerate(frames, first_id)]
        self.replies.append(Response("".join(frames) + tail, content_type="text/event-stream"))


@pytest.fixture
def new_peer(serve):
    def start():
        peer = Peer()
        peer.url = serve(peer)
        return peer

    return start


@pytest.fixture
def peer(new_peer):
    return new_peer()


@pytest.fixture
def client(peer):
    with Client(peer.url, retry_for=30) as client:
        yield client
