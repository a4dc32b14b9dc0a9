"""An agent for callers who hold a JWT from your identity provider, with the scope "agent".

Install:   pip install joserfc
Set FLASK_JWT_ISSUER, FLASK_JWT_AUDIENCE, and FLASK_JWT_KEYS to the provider's JWKS document.
Serve it:  gunicorn -k gevent "examples.jwt_auth:create_app()"
Call it:   a2a-flask send --token JWT http://localhost:8000 "Who am I?"
"""

from flask import Flask, current_app
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from a2a_flask import Agent, Bearer

agent = Agent("Members only", "Tells you whom your token names.")


@agent.authenticate(Bearer("JWT"), scopes=["agent"])
def subject_and_scopes(token):
    required = jwt.JWTClaimsRegistry(
        iss={"essential": True, "value": current_app.config["JWT_ISSUER"]},
        aud={"essential": True, "value": current_app.config["JWT_AUDIENCE"]},
        sub={"essential": True},
        exp={"essential": True},
    )
    try:
        # The keys and the algorithms are our choice, never the token's.
        claims = jwt.decode(token, current_app.extensions["jwt_keys"], ["RS256", "ES256"]).claims
        required.validate(claims)
    except (JoseError, ValueError):
        return None
    return claims["sub"], claims.get("scope", "")


@agent.handler
def greet(turn):
    return f"You are {turn.caller}."


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.extensions["jwt_keys"] = KeySet.import_key_set(app.config["JWT_KEYS"])
    app.register_blueprint(agent.blueprint)
    return app
