"""``flask a2a grpc`` as a real process: TLS, client certificates, start and shutdown."""

import os
import signal
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import grpc
import psutil
import pytest
import requests
from a2a import types as t
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flask import Flask, request

from a2a_flask import Agent, Client, TaskState, TransportError, delegate
from a2a_flask import protocol as p
from a2a_flask.server.bindings import grpc as grpc_server
from a2a_flask.testing import connect, shutdown
from tests.client.wire import closed_port
from tests.support.peers import grpc_process
from tests.support.scripted import counted
from tests.support.servers import SCRIPTED
from tests.support.waiting import eventually


def create_app():
    """An agent that knows its callers by their certificates, behind a hook of the app's."""
    agent = Agent("Mirror", "Says who you are.")
    agent.handler(lambda turn: turn.caller)

    @agent.authenticate(p.MutualTlsSecurityScheme())
    def subject(pem):
        return x509.load_pem_x509_certificate(pem.encode()).subject.rfc4514_string()

    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.before_request(lambda: ("", 429) if "X-Greedy" in request.headers else None)
    app.before_request(lambda: {}["token"] if "X-Stranger" in request.headers else None)
    app.register_error_handler(KeyError, lambda error: ("", 401))
    app.register_blueprint(agent.blueprint)
    return app


def grpc_card(url):
    return p.AgentCard(
        name="Any",
        supported_interfaces=[p.AgentInterface(url=url, protocol_binding="GRPC")],
        capabilities=p.AgentCapabilities(streaming=True),
    )


def create_delegating_app():
    app, agent = Flask(__name__), Agent("Front", "Passes everything on, over gRPC.")
    app.config.from_prefixed_env()
    inner = Client(grpc_card(app.config["INNER"]))
    agent.handler(lambda turn: delegate(turn, inner))
    app.register_blueprint(agent.blueprint)
    return app


def certificate(folder, name):
    """The paths of a self-signed certificate for loopback, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(loopback, critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (folder / f"{name}.crt", folder / f"{name}.key")
    paths[0].write_bytes(signed.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


@pytest.fixture
def config(tmp_path):
    return {"A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db"}


@pytest.fixture
def start(stack, tmp_path, config):
    def start_process(*options, app=SCRIPTED, bind="127.0.0.1:0", **more):
        process = grpc_process(tmp_path, app, {**config, **more}, *options, bind=bind)
        return stack.enter_context(process)

    return start_process


@pytest.fixture
def dial(stack):
    def make_client(url, trusting=None, identity=None, **options):
        session = stack.enter_context(requests.Session())
        session.verify = str(trusting) if trusting else True
        session.cert = identity and tuple(map(str, identity))
        options = {"session": session, "retry_for": 0, **options}
        return stack.enter_context(Client(grpc_card(url), **options))

    return make_client


def test_with_tls_only_a_client_that_trusts_the_certificate_gets_through(start, dial, tmp_path):
    chain, key = certificate(tmp_path, "server")
    address = start("--tls-cert", chain, "--tls-key", key).address
    assert dial(f"https://{address}", chain).send("hello").text == "hello"
    for client in dial(f"https://{address}"), dial(f"http://{address}"):
        with pytest.raises(TransportError) as failure:
            client.send("hello")
        assert not failure.value.maybe_delivered


def test_trust_is_set_as_it_is_for_http(start, dial, tmp_path, monkeypatch):
    chain, key = certificate(tmp_path, "server")
    url = f"https://{start('--tls-cert', chain, '--tls-key', key).address}"
    with pytest.raises(TransportError) as failure:
        dial(url, retry_for=600).send("hello")
    assert failure.value.permanent
    with pytest.raises(ValueError, match="verify"):
        dial(url, tmp_path).send("hello")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(chain))
    assert dial(url).send("hello").text == "hello"


@pytest.mark.parametrize("headers", [{"X+Y": "1"}, {"X-Id-Bin": "1"}, {"X-Name": "José"}])
def test_a_header_that_grpc_cannot_carry_is_the_callers_mistake(dial, stack, headers):
    with pytest.raises(ValueError, match="gRPC cannot carry"):
        dial(closed_port(stack), headers=headers).send("hello")


def test_a_gevent_worker_serves_on_while_it_streams_from_a_grpc_agent(start, gunicorn):
    app = f"{__name__}:create_delegating_app()"
    with Client(gunicorn(app=app, INNER=start().address).url, timeout=60, retry_for=0) as client:
        with client.stream("count 2 600") as stream:
            assert next(stream.iter_text()) == "0 "
            assert client.send("hello").text == "hello"
        assert client.cancel(stream.task).state is TaskState.CANCELED


def test_a_client_certificate_names_the_caller_and_the_apps_hooks_apply(start, dial, tmp_path):
    (chain, key), ann, eve = (certificate(tmp_path, name) for name in ("server", "ann", "eve"))
    options = ["--tls-cert", chain, "--tls-key", key, "--tls-client-ca", ann[0]]
    address = start(*options, app=f"{__name__}:create_app()").address
    url = f"https://{address}"
    task = dial(url, chain, ann).send("who")
    assert task.text == "CN=ann"
    for identity in None, eve:
        with pytest.raises(TransportError):
            dial(url, chain, identity).send("who")
    with pytest.raises(p.RateLimitedError):
        dial(url, chain, ann, headers={"X-Greedy": "1"}).send("who")
    with pytest.raises(p.UnauthenticatedError):
        dial(url, chain, ann, headers={"X-Stranger": "1"}).send("who")

    files = [path.read_bytes() for path in (chain, ann[1], ann[0])]
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(*files)) as channel:
        request, version = t.GetTaskRequest(id=task.id), [("a2a-version", "1.0")]
        assert A2AServiceStub(channel).GetTask(request, metadata=version).id == task.id


@pytest.mark.parametrize(
    ("config", "placing"),
    [
        ({"TRUSTED_HOSTS": ["agent.test"]}, {}),
        ({"SERVER_NAME": "site.test"}, {"subdomain": "agent"}),
        ({}, {"url_prefix": "/taken"}),
    ],
)
def test_the_blueprints_hooks_apply_wherever_http_is_routed(stack, dial, config, placing):
    agent, app = Agent("Guarded", "Behind a hook."), Flask(__name__, subdomain_matching=True)
    agent.handler(lambda turn: "secret")
    agent.blueprint.before_request(
        lambda: None if "X-Key" in request.headers else (request.host, 401)
    )
    app.config.update(config, A2A_DATABASE_URL="memory://")
    app.post("/taken")(lambda: "the app's own")
    app.register_blueprint(agent.blueprint, **placing)
    stack.callback(shutdown, app)
    server, port = grpc_server.start(app.extensions["a2a_flask"].main_mount, "127.0.0.1:0")
    stack.callback(server.stop, 0)
    url = f"http://127.0.0.1:{port}"
    with pytest.raises(p.UnauthenticatedError):
        dial(url).send("hi")
    assert dial(url, headers={"X-Key": "k"}).send("hi").text == "secret"


def test_term_lets_a_running_turn_finish_and_sends_an_idle_subscriber_away(start, dial):
    server = start()
    client = dial(server.address)
    idle = client.subscribe(client.send("ask"))
    with client.stream("count 20 0.05") as stream:
        texts = stream.iter_text()
        first = next(texts)
        server.signal(signal.SIGTERM)
        assert first + "".join(texts) == counted(20)
    assert stream.task.state is TaskState.COMPLETED
    with pytest.raises((TransportError, p.UnavailableError)):
        idle.result()
    assert server.wait() == 0
    assert "Traceback" not in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets kill() aim at a thread")
def test_a_signal_that_lands_on_another_thread_is_obeyed(start):
    server = start()
    eventually(lambda: "Serving" in server.log)
    others = [
        t.id for t in psutil.Process(server.process.pid).threads() if t.id != server.process.pid
    ]
    os.kill(min(others), signal.SIGTERM)
    assert server.wait() == 0


def test_a_turn_that_outlasts_the_drain_is_failed_before_the_exit(start, dial, make_app, config):
    server = start(A2A_DRAIN_SECONDS=0.2)
    with dial(server.address).stream("count 600 1") as stream:
        next(stream.iter_text())
    server.signal(signal.SIGINT)
    assert server.wait() == 0
    with connect(make_app(**config)) as client:
        assert client.get_task(stream.task).state is TaskState.FAILED


def test_a_port_that_another_agent_has_is_refused(start):
    address = start().address
    second = start(bind=address)
    assert second.wait() == 1
    assert f"Cannot listen on {address}" in second.log


def test_a_store_that_no_other_process_can_share_is_refused(start):
    server = start(A2A_DATABASE_URL="memory://")
    assert server.wait() == 1
    assert "A2A_DATABASE_URL" in server.log
