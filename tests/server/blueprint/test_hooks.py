"""An agent beside the hooks and error pages of a Flask app."""

import io

import pytest
from flask import Response, abort, g, redirect, request
from flask_limiter import Limiter
from flask_wtf import CSRFProtect

from a2a_flask import Bearer
from tests.server.blueprint.mounting import (
    CARD,
    SEND,
    is_json_error,
    is_the_apps_page,
    mount,
    sent_task,
)
from tests.support.scripted import scripted_agent


@pytest.mark.parametrize("prefix", ["", "/a2a"])
@pytest.mark.parametrize(
    ("verb", "path", "allowed"),
    [
        ("GET", "/", "POST"),
        ("GET", "/message:send", "POST"),
        ("GET", "/tasks/x:cancel", "POST"),
        ("GET", "/acme/tasks/x:cancel", "POST"),
        ("DELETE", "/tasks/x", "GET"),
        ("PUT", "/tasks/x:subscribe", "GET"),
        ("POST", CARD, "GET"),
    ],
)
def test_a_wrong_verb_is_a_json_405_that_names_the_right_one(app, prefix, verb, path, allowed):
    response = mount(app, prefix).open(prefix + path, method=verb)
    assert is_json_error(response, 405)
    assert allowed in response.allow


@pytest.mark.parametrize("path", ["/nothing", "/tasks/", "//tasks", "/tasks/x/y/z", "/message:x"])
def test_an_unknown_path_under_the_prefix_is_a_json_404(app, path):
    response = mount(app, "/a2a").get(f"/a2a{path}")
    assert is_json_error(response, 404)
    assert response.json["error"]["message"] == "This agent has no such route"


def test_at_the_root_only_what_looks_like_the_protocol_is_a_json_404(app):
    http = mount(app)

    assert is_json_error(http.post("/message:shout"), 404)
    assert is_json_error(http.get("/nothing", headers={"A2A-Version": "1.0"}), 404)
    assert is_the_apps_page(http.get("/nothing"), 404)


def test_errors_at_the_root_card_are_json(app):
    http = mount(app, "/a2a")
    assert is_json_error(http.post(CARD), 405)
    assert is_json_error(http.get(f"{CARD}?tenant={'x' * 256}"), 400)


def test_an_untrusted_host_is_refused_in_json_under_the_prefix_only(new_app):
    http = mount(new_app(TRUSTED_HOSTS=["example.com"]), "/a2a")
    assert is_json_error(http.post("/a2a", json=SEND), 400)
    assert is_the_apps_page(http.get("/"), 400)


@pytest.mark.parametrize("prefix", ["", "/a2a"])
def test_the_apps_own_pages_and_errors_are_untouched(app, prefix):
    http = mount(app, prefix)
    app.add_url_rule(f"{prefix}/", "home", lambda: "home")
    app.add_url_rule(f"{prefix}/admin/tasks", "tasks", lambda: "chores")
    app.add_url_rule(f"{prefix}/folder/", "folder", lambda: "folder")
    app.add_url_rule(f"{prefix}/gone", "gone", lambda: abort(404))
    app.add_url_rule(f"{prefix}/broken", "broken", lambda: {}["key"])

    assert http.get(f"{prefix}/").text == "home"
    assert http.get(f"{prefix}/admin/tasks").text == "chores"
    assert http.get(f"{prefix}/folder").status_code == 308
    assert is_the_apps_page(http.post(f"{prefix}/admin/tasks"), 405)
    assert is_the_apps_page(http.get(f"{prefix}/gone"), 404)
    assert is_the_apps_page(http.get(f"{prefix}/broken"), 500)
    assert is_the_apps_page(http.get("/a2a-not-ours"), 404)
    sent_task(http, f"{prefix}/")


@pytest.mark.parametrize("on", ["app", "blueprint"])
@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 503])
def test_an_abort_in_a_hook_is_json_in_the_form_of_the_binding(app, on, status):
    agent = scripted_agent()
    (app if on == "app" else agent.blueprint).before_request(lambda: abort(status, "Not now"))
    app.register_blueprint(agent.blueprint, url_prefix="/a2a")
    http = app.test_client()

    rpc, rest = http.post("/a2a", json=SEND), http.get("/a2a/tasks/x")

    assert (rpc.status_code, rpc.json["jsonrpc"]) == (status, "2.0")
    assert (rest.status_code, rest.json["error"]["code"]) == (status, status)
    assert rpc.json["error"]["message"] == rest.json["error"]["message"] == "Not now"
    assert is_json_error(http.get("/a2a/nothing"), status)


def test_a_rate_limiters_retry_after_is_kept(app):
    app.before_request(lambda: abort(429, retry_after=7))
    assert mount(app).post("/", json=SEND).headers["Retry-After"] == "7"


@pytest.mark.parametrize("hook", ["before_request", "after_request"])
def test_an_exception_in_a_hook_is_a_json_500_without_its_text(app, hook):
    raised = []

    def fail_once(response=None):
        if not raised:
            raised.append(True)
            raise KeyError("hunter2")
        return response

    getattr(app, hook)(fail_once)
    response = mount(app).post("/", json=SEND)

    assert is_json_error(response, 500)
    assert "hunter2" not in response.text


def test_a_hooks_own_response_is_sent_as_it_is(app):
    app.before_request(lambda: abort(redirect("/login")))
    assert mount(app).post("/", json=SEND).location == "/login"


def test_a_routing_error_of_ours_skips_none_of_the_apps_hooks(app):
    http = mount(app, "/a2a")
    app.before_request(lambda: setattr(g, "request_id", "42"))

    @app.after_request
    def stamp(response):
        response.headers["X-Request-Id"] = g.request_id
        return response

    response = http.get("/a2a/nothing")

    assert is_json_error(response, 404)
    assert response.headers["X-Request-Id"] == "42"


def test_csrf_protection_refuses_in_json_until_the_blueprint_is_exempt(new_app):
    app, agent = new_app(SECRET_KEY="secret"), scripted_agent()
    csrf = CSRFProtect(app)
    app.register_blueprint(agent.blueprint, url_prefix="/a2a")
    http = app.test_client()
    assert is_json_error(http.post("/a2a", json=SEND), 400)

    csrf.exempt(agent.blueprint)

    sent_task(http, "/a2a")
    assert is_json_error(http.post("/a2a/nothing"), 404)
    form = http.post("/a2a/message:send", data="{}", content_type="text/plain")
    assert "Content-Type" in form.json["error"]["message"]


def test_a_stream_whose_response_is_dropped_gives_back_its_place(make_app):
    app = make_app(A2A_MAX_STREAMS=1)
    failures = [ZeroDivisionError]

    @app.after_request
    def fail_once(response):
        if failures:
            raise failures.pop()
        return response

    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "x"}]}
    replies = [app.test_client().post("/message:stream", json={"message": message}) for _ in "12"]
    assert [reply.status_code for reply in replies] == [500, 200]
    replies[1].close()


@pytest.mark.parametrize("path", [CARD, "/a2a" + CARD, "/a2a/tasks?contextId=c"])
def test_flask_limiter_limits_each_route(app, path):
    agent = scripted_agent()
    limiter = Limiter(lambda: "everyone", app=app, storage_uri="memory://")
    limiter.limit("1/hour")(agent.blueprint)
    app.register_blueprint(agent.blueprint, url_prefix="/a2a")
    http = app.test_client()
    sent_task(http, "/a2a")
    assert http.get(path).status_code == 200
    assert is_json_error(http.get(path), 429)


class BadTokenError(Exception):
    pass


def raise_bad_token(*_):
    raise BadTokenError("hunter2")


@pytest.mark.parametrize(
    ("refuse", "place"),
    [
        (raise_bad_token, "hook"),
        (raise_bad_token, "authenticate"),
        (lambda _: abort(Response("<p>Log in", 401)), "authenticate"),
    ],
)
def test_what_the_app_makes_a_refusal_is_one_in_json(app, caplog, refuse, place):
    agent = scripted_agent()
    app.register_error_handler(BadTokenError, lambda error: (f"<p>{error}", 401))
    (app.before_request if place == "hook" else agent.authenticate(Bearer(), optional=True))(refuse)
    app.register_blueprint(agent.blueprint)
    for response in app.test_client().post("/", json=SEND), app.test_client().get("/tasks"):
        assert is_json_error(response, 401)
        assert "hunter2" not in response.text + caplog.text


def test_a_hook_that_touches_the_body_does_not_lift_its_limit(new_app):
    app, body = new_app(A2A_MAX_BODY_BYTES=1000), io.BytesIO(b" " * 1_000_000)
    app.before_request(lambda: request.values.get("language"))
    chunked = {"wsgi.input": body, "wsgi.input_terminated": True, "CONTENT_LENGTH": ""}
    response = mount(app).post("/", content_type="application/json", environ_overrides=chunked)
    assert is_json_error(response, 413)
    assert body.tell() == 1001


def test_after_request_can_read_the_body(app):
    audited = []
    app.after_request(lambda response: audited.append(request.get_json(silent=True)) or response)
    sent_task(mount(app), "/")
    assert audited == [SEND]
