"""A token from an OAuth server is fetched once, and replaced when it is old or refused."""

import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from werkzeug import Request, Response
from werkzeug.utils import redirect

from a2a_flask import Bearer, Client, ClientCredentials
from a2a_flask import protocol as p
from a2a_flask.protocol import protobuf
from tests.support.scripted import scripted_agent

from .wire import closed_port, grpc_agent, snapshot

SECRET = "hunter" + "2"


class Issuer:
    """A token server. Only its latest token is good."""

    def __init__(self):
        self.forms, self.good, self.lifetime = [], None, 3600

    @Request.application
    def __call__(self, request):
        if (request.authorization.username, request.authorization.password) != ("me", SECRET):
            return Response('{"error": "invalid_client"}', 401)
        self.forms.append(request.form.to_dict())
        self.good = f"token-{len(self.forms)}"
        granted = {"access_token": self.good, "token_type": "Bearer", "expires_in": self.lifetime}
        return Response(json.dumps(granted))


@pytest.fixture
def issuer(serve):
    issuer = Issuer()
    issuer.url = serve(issuer)
    issuer.auth = ClientCredentials(issuer.url, "me", SECRET, scopes=["a", "b"], audience="agent")
    return issuer


@pytest.fixture
def url(issuer, make_app, serve):
    agent = scripted_agent()
    agent.authenticate(Bearer())(lambda token: "me" if token == issuer.good else None)
    return serve(make_app(agent, A2A_DATABASE_URL="memory://"))


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_a_refused_token_is_replaced_once_for_all_who_hold_it(issuer, url, binding):
    client = Client(url, auth=issuer.auth, binding=binding, retry_for=0)
    assert client.send("a").text == client.send("a").text == "a"
    assert issuer.forms == [
        {"grant_type": "client_credentials", "scope": "a b", "audience": "agent"}
    ]
    issuer.good = None
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: client.stream(text).result().text, "abcd")) == [*"abcd"]
    assert len(issuer.forms) == 2


def test_so_it_is_over_grpc(issuer, stack):
    def stream(request, context):
        if dict(context.invocation_metadata())["authorization"] != "Bearer token-2":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "No")
        yield protobuf.to_protobuf(p.StreamResponse, snapshot("COMPLETED", "a"))

    client = grpc_agent(stack, SendStreamingMessage=stream)(auth=issuer.auth)
    assert client.stream("x").result().text == "a"


def test_an_old_token_is_replaced_before_it_is_refused(issuer, peer, monkeypatch):
    client, clock = Client(peer.url, auth=issuer.auth), [0]
    time = type("Time", (), {"monotonic": lambda: clock[0]})
    monkeypatch.setattr("a2a_flask.client.oauth.time", time)
    for clock[0] in (0, 3500, 3590):
        peer.result(snapshot("COMPLETED"))
        client.send("x")
    assert [r.authorization.token for r in peer.requests] == ["token-1", "token-1", "token-2"]


def test_a_second_refusal_is_the_answer(issuer, peer):
    for _ in range(3):
        peer.status(401)
    with pytest.raises(p.UnauthenticatedError):
        Client(peer.url, auth=issuer.auth).send("x")
    assert len(peer.requests) == 2


def test_a_failing_token_server_is_named_and_the_secret_goes_nowhere_else(
    issuer, peer, serve, stack
):
    for token_url, secret, error, words in [
        (issuer.url, f"{SECRET}!", p.UnauthenticatedError, "invalid_client"),
        (closed_port(stack), SECRET, p.TransportError, "Cannot reach"),
        (serve(Response("<p>")), SECRET, p.TransportError, "sent no token"),
        (serve(Response(status=500)), SECRET, p.TransportError, "failed"),
        (serve(redirect(peer.url, 307)), SECRET, p.TransportError, "sent no token"),
    ]:
        auth = ClientCredentials(token_url, "me", secret)
        with pytest.raises(error, match=words) as failure:
            Client(peer.url, auth=auth, retry_for=0).send("x")
        assert SECRET not in "".join(traceback.format_exception(failure.value))
    assert peer.requests == []


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, "Slow down"),
        (429, '{"error": "too_many_requests"}'),
        (400, '{"error": "temporarily_unavailable"}'),
        (503, '{"error": "temporarily_unavailable"}'),
    ],
)
def test_a_busy_token_server_is_asked_again_when_it_says(issuer, url, serve, status, body):
    replies = [Response(body, status, {"Retry-After": "3600"}), Response(body, status), issuer]
    auth = ClientCredentials(serve(lambda *call: replies.pop(0)(*call)), "me", SECRET)
    with pytest.raises(p.TransportError, match="token server") as failure:
        Client(url, auth=auth).send("a")
    assert (failure.value.retry_after, failure.value.maybe_delivered) == (3600, False)
    client = Client(url, auth=auth)
    assert client.send("a").text == "a"
    issuer.good, replies[:] = None, [Response(body, status), issuer]
    assert client.send("b").text == "b"


def test_the_id_and_the_secret_are_form_encoded(peer, serve):
    @Request.application
    def echo(request):
        token = f"{request.authorization.username}/{request.authorization.password}"
        return Response(json.dumps({"access_token": token.encode().hex()}))

    peer.result(snapshot("COMPLETED"))
    Client(peer.url, auth=ClientCredentials(serve(echo), "a:b", "c+d%")).send("x")
    assert bytes.fromhex(peer.requests[0].authorization.token) == b"a%3Ab/c%2Bd%25"


def test_the_command_takes_a_client_an_endpoint_and_a_version(issuer, url, peer):
    command = [sys.executable, "-m", "a2a_flask.cli", "send", peer.url, "hi", "--no-stream"]
    command += ["--oauth-url", issuer.url, "--oauth-client", f"me:{SECRET}", "--oauth-scope", "a"]
    command += ["--endpoint", url, "--protocol-version", "0.3"]
    assert subprocess.check_output(command, text=True) == "hi\n"
    assert (issuer.forms[0]["scope"], peer.requests) == ("a", [])
