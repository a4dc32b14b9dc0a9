"""One declaration enforces a scheme, puts it on the card and names the caller."""

import pytest
from flask import abort, request

from a2a_flask import Agent, AgentSkill, ApiKey, Basic, Bearer, ForbiddenError
from a2a_flask import protocol as p

OAUTH = p.OAuth2SecurityScheme(
    flows=p.OAuthFlows(
        client_credentials=p.ClientCredentialsOAuthFlow(token_url="https://a.test/t")
    )
)
SCHEMES = {
    "bearer": Bearer("JWT"),
    "header key": ApiKey(),
    "cookie key": ApiKey("session", location="cookie"),
    "query key": ApiKey("key", location="query"),
    "other http": p.HTTPAuthSecurityScheme(scheme="Token"),
    "oauth2": OAUTH,
    "oidc": p.SecurityScheme.of(
        p.OpenIdConnectSecurityScheme(open_id_connect_url="https://a.test")
    ),
}


def whoami():
    agent = Agent("Who", "Says who is calling.")
    agent.handler(lambda turn: turn.caller)
    return agent


@pytest.mark.parametrize("kind", SCHEMES)
@pytest.mark.whole_matrix
def test_the_client_puts_a_token_where_the_card_says(reach, make_app, dialect, kind):
    agent = whoami()
    agent.authenticate(SCHEMES[kind])({"t0k=en": "alice"}.get)
    connect = reach(make_app(agent))
    for wrong in (None, "other"):
        with pytest.raises(p.UnauthenticatedError):
            connect(token=wrong).send("x")
    right = connect(token="t0k=en\n")
    if (dialect, kind) == ("grpc", "query key"):  # gRPC has no query
        with pytest.raises(p.UnauthenticatedError):
            right.send("x")
    else:
        assert right.send("x").text == right.stream("x").result().text == "alice"


def test_schemes_are_alternatives(reach, make_app):
    agent = whoami()
    agent.authenticate(Bearer())({"t": "alice"}.get)
    agent.authenticate(ApiKey())({"k": 42}.get)
    agent.authenticate(Basic())(lambda given: given.password == "p:w" and given.username)
    connect = reach(make_app(agent))
    assert connect(token="t").send("x").text == "alice"
    assert connect(token={"apiKey": "k"}).send("x").text == "42"
    assert connect(token={"basic": "carol:p:w"}).send("x").text == "carol"
    assert connect(auth=("dave", "p:w")).send("x").text == "dave"
    requirements = connect().card.security_requirements
    assert [list(each.schemes) for each in requirements] == [["bearer"], ["apiKey"], ["basic"]]


def test_declared_scopes_are_enforced_with_403(reach, make_app):
    agent = whoami()
    agent.authenticate(OAUTH, scopes=["read", "write"])(lambda token: ("alice", token.split("+")))
    connect = reach(make_app(agent))
    assert connect(token="write+read+more").send("x").text == "alice"
    with pytest.raises(ForbiddenError, match="write"):
        connect(token="read").send("x")


def test_a_token_needs_the_scopes_of_just_one_alternative(reach, make_app):
    agent = whoami()
    for scope in "use", "admin":
        agent.authenticate(Bearer(), name=scope, scopes=[scope])(lambda token: ("alice", token))
    connect = reach(make_app(agent))
    assert [connect(token=token).send("x").text for token in ("use", "admin")] == ["alice"] * 2
    with pytest.raises(ForbiddenError):
        connect(token="other").send("x")


def test_the_function_can_answer_403_and_its_errors_stay_private(reach, make_app, caplog):
    agent = whoami()

    @agent.authenticate(Bearer())
    def check(token):
        if token == "banned":
            raise ForbiddenError("You are banned")
        return True if token == "yes" else {}["hunter2"]

    connect = reach(make_app(agent))
    with pytest.raises(ForbiddenError, match="banned"):
        connect(token="banned").send("x")
    for token in ("yes", "other"):
        with pytest.raises(p.InternalError, match=r"^Internal error \(reference \w+\)$"):
            connect(token=token).send("x")
    assert "must be a str or an int, not bool" in caplog.text


def test_the_apps_own_hooks_guard_every_binding(reach, make_app):
    agent = whoami()

    @agent.blueprint.before_request
    def limit():
        if request.method == "POST":
            abort(429, retry_after=7)

    with pytest.raises(p.RateLimitedError) as refusal:
        reach(make_app(agent))().send("x")
    assert refusal.value.retry_after == 7


def test_the_extended_card_is_per_caller(reach, make_app):
    agent = whoami()
    agent.authenticate(Bearer())(lambda token: token)

    @agent.extended_card
    def for_caller(card, caller):
        card.skills.append(AgentSkill(id=f"for-{caller}", name="n", description="d", tags=["t"]))
        card.security_requirements = []
        return None if caller == "guest" else card

    connect = reach(make_app(agent))
    for caller in ("alice", "bob"):
        card = connect(token=caller).extended_card()
        assert [skill.id for skill in card.skills] == ["who", f"for-{caller}"]
        assert card.security_requirements == connect().card.security_requirements != []
    with pytest.raises(p.ExtendedAgentCardNotConfiguredError):
        connect(token="guest").extended_card()
    with pytest.raises(p.UnauthenticatedError):
        connect().extended_card()


def test_an_agent_without_an_extended_card_says_so(client):
    assert not client.card.capabilities.extended_agent_card
    with pytest.raises(p.UnsupportedOperationError):
        client.extended_card()
