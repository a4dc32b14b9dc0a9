"""The HTTP side of authentication."""

import ssl

import pytest
import requests
import trustme
from cryptography import x509
from flask import Flask

from a2a_flask import Agent, ApiKey, Bearer, Client
from a2a_flask import protocol as p


@pytest.fixture
def agent():
    agent = Agent("Who", "Says who is calling.")
    agent.handler(lambda turn: turn.caller)
    return agent


@pytest.mark.parametrize("path", ["/", "/message:send"])
def test_401_names_each_scheme_and_comes_before_the_body_is_parsed(agent, make_app, path):
    agent.authenticate(Bearer())(lambda token: None)
    agent.authenticate(ApiKey())(lambda key: None)
    http = make_app(agent).test_client()
    response = http.post(path, data="{not json", content_type="application/json")
    assert response.status_code == 401
    assert [c.split()[0] for c in response.headers.getlist("WWW-Authenticate")] == [
        "Bearer",
        "ApiKey",
    ]
    assert http.get("/.well-known/agent-card.json").status_code == 200


def test_no_header_can_name_the_caller_as_the_test_client_does(agent, make_app):
    agent.authenticate(Bearer())(lambda token: None)
    response = make_app(agent).test_client().get("/tasks", headers={"a2a_flask.caller": "alice"})
    assert response.status_code == 401


def test_an_optional_scheme_is_not_a_way_round_a_wrong_credential(agent, make_app, serve):
    agent.authenticate(Bearer(), optional=True)({None: "guest", "t": "alice"}.get)
    url = serve(make_app(agent))
    assert [Client(url, token=token).send("x").text for token in (None, "t")] == ["guest", "alice"]
    assert Client(url).card.security_requirements == []
    with pytest.raises(p.UnauthenticatedError):
        Client(url, token="wrong").send("x")


def test_an_extended_card_needs_authentication_to_be_declared(agent, make_app):
    agent.extended_card(lambda card, caller: card)
    with pytest.raises(ValueError, match="authenticate"):
        make_app(agent)


def create_app():
    def name_in(certificate):
        names = x509.load_pem_x509_certificate(certificate.encode()).extensions
        return names.get_extension_for_class(x509.SubjectAlternativeName).value[0].value

    agent = Agent("Who", "Says who is calling.")
    agent.handler(lambda turn: turn.caller)
    agent.authenticate(p.MutualTlsSecurityScheme())(name_in)
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)
    return app


def test_a_client_certificate_is_a_credential(gunicorn, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    for name in ("127.0.0.1", "alice.test"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    arguments = ["--certfile", f"{tmp_path}/127.0.0.1", "--ca-certs", f"{tmp_path}/ca"]
    arguments += ["--cert-reqs", str(int(ssl.CERT_OPTIONAL))]
    server = gunicorn(app=f"{__name__}:create_app()", arguments=arguments, ready=False)

    def send(cert):
        with requests.Session() as session:
            session.verify, session.cert = str(tmp_path / "ca"), cert
            return Client(
                f"https://127.0.0.1:{server.port}", session=session, timeout=(60, 60)
            ).send("x")

    assert send(str(tmp_path / "alice.test")).text == "alice.test"
    with pytest.raises(p.UnauthenticatedError):
        send(None)


def test_a_caller_without_an_optional_credential_is_anonymous(agent, make_app, serve):
    agent.authenticate(Bearer(), optional=True)({"t": "alice"}.get)
    agent.extended_card(lambda card, caller: card)
    client = Client(serve(make_app(agent)))
    assert client.send("x").artifacts == []
    with pytest.raises(p.InvalidParamsError, match="A2A_OPEN_TASK_LIST"):
        list(client.list_tasks())
    with pytest.raises(p.UnauthenticatedError):
        client.extended_card()
