import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, OctKey

from a2a_flask import ForbiddenError
from a2a_flask.protocol import TaskNotFoundError, UnauthenticatedError
from a2a_flask.testing import connect, shutdown
from examples.jwt_auth import create_app

KEY = ECKey.generate_key("P-256", {"kid": "one"})
CLAIMS = {"iss": "https://id.example", "aud": "agents", "sub": "user-1", "scope": "email agent"}


def token(key=KEY, algorithm="ES256", **changes):
    claims = {**CLAIMS, "exp": int(time.time()) + 3600, **changes}
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode({"alg": algorithm, "kid": key.kid}, present, key)


@pytest.fixture
def holding(monkeypatch, stack):
    monkeypatch.setenv("FLASK_JWT_ISSUER", CLAIMS["iss"])
    monkeypatch.setenv("FLASK_JWT_AUDIENCE", CLAIMS["aud"])
    monkeypatch.setenv("FLASK_JWT_KEYS", json.dumps(KeySet([KEY]).as_dict(private=False)))
    monkeypatch.setenv("FLASK_A2A_DATABASE_URL", "memory://")
    app = create_app()
    stack.callback(shutdown, app)
    return lambda token: stack.enter_context(connect(app, token=token))


def test_the_subject_is_the_caller_and_has_its_tasks_to_itself(holding):
    task = holding(token()).send("Who am I?")
    assert task.text == "You are user-1."
    with pytest.raises(TaskNotFoundError):
        holding(token(sub="user-2")).get_task(task)


BAD_TOKENS = {
    "none": None,
    "not a JWT": "hello",
    "not base64": "a.b.c",
    "expired": token(exp=1),
    "never expires": token(exp=None),
    "no subject": token(sub=None),
    "other issuer": token(iss="https://other.example"),
    "other audience": token(aud="others"),
    "other key": token(ECKey.generate_key("P-256", {"kid": "one"})),
    "unknown key": token(ECKey.generate_key("P-256", {"kid": "two"})),
    "other algorithm": token(OctKey.generate_key(256, {"kid": "one"}), "HS256"),
}


@pytest.mark.parametrize("flaw", BAD_TOKENS)
def test_a_flawed_token_is_refused(holding, flaw):
    with pytest.raises(UnauthenticatedError):
        holding(BAD_TOKENS[flaw]).send("Who am I?")


@pytest.mark.parametrize("scope", [None, "email agents"])
def test_a_token_without_the_scope_is_forbidden(holding, scope):
    with pytest.raises(ForbiddenError):
        holding(token(scope=scope)).send("Who am I?")
