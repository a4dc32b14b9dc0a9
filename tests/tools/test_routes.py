"""An agent among the other routes, hooks and error pages of a Flask app."""

import pytest
from flask import Blueprint, Flask, abort, g, redirect, request, url_for
from flask_wtf import CSRFProtect
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from a2a_flask.testing import shutdown
from tests.support.scripted import scripted_agent

CARD = "/.well-known/agent-card.json"
OLD_CARD = "/.well-known/agent.json"
MESSAGE = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
SEND = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MESSAGE}


@pytest.fixture
def new_app(stack):
    """An app with HTML pages of its own for errors, and no agent yet."""

    def make(**config):
        app = Flask("site")
        app.config.update({"A2A_DATABASE_URL": "memory://", **config})
        for kind in (400, 401, 404, 405, 500, KeyError):
            app.register_error_handler(kind, lambda e: ("<p>Our page", getattr(e, "code", 500)))
        stack.callback(shutdown, app)
        return app

    return make


@pytest.fixture
def app(new_app):
    return new_app()


def mount(app, prefix=None, name="Scripted"):
    app.register_blueprint(scripted_agent(name).blueprint, url_prefix=prefix)
    return app.test_client()


def sent_task(http, path):
    response = http.post(path, json=SEND)
    assert response.status_code == 200
    assert response.json["result"]["task"]["artifacts"][0]["parts"] == [{"text": "hi"}]
    return response.json["result"]["task"]


def addresses(card):
    return [interface["url"] for interface in card.json["supportedInterfaces"][:2]]


def is_json_error(response, status):
    return response.status_code == status and response.is_json and "error" in response.json


def is_the_apps_page(response, status):
    return (response.status_code, response.text) == (status, "<p>Our page")


@pytest.mark.parametrize("prefix", [None, "", "/", "/a2a", "/a2a/", "/deep/er", "/café"])
def test_every_binding_is_served_under_the_prefix_with_no_redirect(app, prefix):
    http, base = mount(app, prefix), (prefix or "").rstrip("/")

    sent_task(http, base or "/")
    task = sent_task(http, f"{base}/")

    assert http.get(f"{base}/tasks/{task['id']}").json == task
    assert http.post(f"{base}/acme/message:send", json=MESSAGE).status_code == 200
    assert addresses(http.get(base + CARD))[1] == f"http://localhost{base}"


def test_the_first_agents_card_is_also_at_the_root(app):
    mount(app, "/one", "One")
    http = mount(app, "/two", "Two")

    names = [http.get(p).json["name"] for p in (CARD, OLD_CARD, f"/one{CARD}", f"/two{OLD_CARD}")]

    assert names == ["One", "One", "One", "Two"]
    assert addresses(http.get(CARD)) == ["http://localhost/one"] * 2


def test_an_agent_at_the_root_has_the_root_card_though_it_came_second(app):
    mount(app, "/one", "One")
    assert mount(app, None, "Root").get(CARD).json["name"] == "Root"


def test_the_apps_own_root_card_wins(app):
    http = mount(app, "/a2a")
    app.add_url_rule(CARD, "mine", lambda: "mine")
    assert http.get(CARD).text == "mine"


def test_the_older_cards_path_goes_with_its_version(new_app):
    http = mount(new_app(A2A_VERSIONS=["1.0"]), "/a2a")
    assert is_the_apps_page(http.get(OLD_CARD), 404)
    assert is_json_error(http.get(f"/a2a{OLD_CARD}"), 404)


def test_agents_on_one_app_have_their_own_tasks_even_where_a_prefix_looks_like_a_tenant(app):
    prefixes = ["", "/one", "/one/two"]
    for number, prefix in enumerate(prefixes):
        http = mount(app, prefix, f"Agent {number}")

    for home in prefixes:
        task = sent_task(http, f"{home}/")
        found = [p for p in prefixes if http.get(f"{p}/tasks/{task['id']}").status_code == 200]
        assert found == [home]


def test_one_agent_on_two_apps_keeps_the_state_and_settings_of_each(new_app):
    agent = scripted_agent()
    first, second = new_app(), new_app(A2A_PUBLIC_URL="https://example.com/app")
    first.register_blueprint(agent.blueprint, url_prefix="/one")
    second.register_blueprint(agent.blueprint, url_prefix="/two")

    task = sent_task(first.test_client(), "/one")

    assert is_json_error(second.test_client().get(f"/two/tasks/{task['id']}"), 404)
    assert addresses(first.test_client().get(CARD))[0] == "http://localhost/one"
    assert addresses(second.test_client().get(CARD))[0] == "https://example.com/app/two"


def test_one_agent_may_be_at_two_prefixes_of_an_app(app):
    agent = scripted_agent()
    app.register_blueprint(agent.blueprint, url_prefix="/v1")
    app.register_blueprint(agent.blueprint, url_prefix="/v2", name="again")
    http = app.test_client()

    assert http.get(f"/v2/tasks/{sent_task(http, '/v1')['id']}").status_code == 200
    assert addresses(http.get(f"/v2{CARD}"))[0] == "http://localhost/v2"


@pytest.mark.parametrize(("inner", "base"), [("/bot", "/api/bot"), (None, "/api"), ("/", "/api")])
def test_a_nested_blueprint_serves_under_both_prefixes_and_its_parents_hooks(app, inner, base):
    parent = Blueprint("api", __name__, url_prefix="/api")
    parent.before_request(lambda: abort(403) if "deny" in request.args else None)
    parent.register_error_handler(403, lambda error: ("<p>The parent's page", 403))
    parent.register_blueprint(scripted_agent().blueprint, url_prefix=inner)
    app.register_blueprint(parent)
    http = app.test_client()

    sent_task(http, base)

    assert addresses(http.get(CARD))[0] == f"http://localhost{base}"
    assert is_json_error(http.post(f"{base}?deny", json=SEND), 403)
    assert is_json_error(http.get(f"{base}/nothing"), 404)


def test_an_agent_on_a_subdomain_has_its_root_card_there(new_app):
    app = new_app(SERVER_NAME="example.test")
    app.subdomain_matching = True
    app.register_blueprint(scripted_agent().blueprint, url_prefix="/a2a", subdomain="bot")
    http = app.test_client()

    assert addresses(http.get(CARD, subdomain="bot"))[0] == "http://bot.example.test/a2a"
    assert is_the_apps_page(http.get(CARD), 404)


def test_an_agent_may_have_a_dot_in_its_name_and_its_routes_can_be_built(app):
    mount(app, "/a2a", "v1.bot")
    with app.test_request_context():
        assert url_for("a2a_v1_bot.card") == f"/a2a{CARD}"


@pytest.mark.parametrize("path", [CARD, f"/a2a{CARD}"])
def test_a_card_is_cached_and_revalidated(app, path):
    http = mount(app, "/a2a")
    card = http.get(path)

    by_tag = http.get(path, headers={"If-None-Match": card.headers["ETag"]})
    by_date = http.get(path, headers={"If-Modified-Since": card.headers["Last-Modified"]})

    assert (card.cache_control.private, card.cache_control.max_age) == (True, 300)
    assert (by_tag.status_code, by_tag.data, by_date.status_code) == (304, b"", 304)
    for name in ("ETag", "Cache-Control", "Vary"):
        assert by_tag.headers[name] == card.headers[name]
    assert http.head(path).headers["ETag"] == card.headers["ETag"]


def test_a_cards_tag_follows_its_content_and_not_its_process(new_app):
    http, twin = mount(new_app()), mount(new_app())
    known = {"If-None-Match": http.get(CARD).headers["ETag"]}

    assert twin.get(CARD, headers=known).status_code == 304
    assert http.get(CARD, headers={**known, "A2A-Version": "1.0"}).status_code == 200
    assert http.get(CARD, headers={**known, "Host": "other.test"}).status_code == 200
    assert http.get(f"{CARD}?tenant=acme", headers=known).status_code == 200
    assert "A2A-Version" in http.get(CARD).vary


def test_a_hook_that_guards_the_card_guards_it_at_the_root_and_from_shared_caches(app):
    agent = scripted_agent()
    agent.blueprint.before_request(lambda: None if request.authorization else abort(401))
    app.register_blueprint(agent.blueprint, url_prefix="/a2a")
    http = app.test_client()

    admitted = http.get(CARD, auth=("user", "password"))

    assert is_json_error(http.get(CARD), 401)
    assert (admitted.status_code, admitted.cache_control.private) == (200, True)


def test_the_card_follows_proxyfix_and_without_it_believes_no_forwarded_header(app):
    http = mount(app, "/a2a")
    headers = {
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "example.com",
        "X-Forwarded-Prefix": "/outer",
    }
    assert addresses(http.get(CARD, headers=headers))[0] == "http://localhost/a2a"

    app.wsgi_app = ProxyFix(app.wsgi_app, x_proto=1, x_host=1, x_prefix=1)

    assert addresses(http.get(CARD, headers=headers))[0] == "https://example.com/outer/a2a"


@pytest.mark.parametrize("prefix", ["", "/a2a"])
def test_the_address_on_the_card_works_under_a_script_root(app, prefix):
    http = mount(app, prefix)
    app.wsgi_app = DispatcherMiddleware(Flask("outer"), {"/root": app.wsgi_app})

    address = addresses(http.get(f"/root{CARD}"))[0]

    assert address.rstrip("/") == f"http://localhost/root{prefix}"
    sent_task(http, address)
    sent_task(http, f"/root{prefix}")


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


@pytest.mark.parametrize("prefix", ["", "/a2a"])
@pytest.mark.parametrize(
    ("setting", "debug", "served"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
def test_the_console_is_on_by_its_setting_or_else_in_debug_mode(
    new_app, prefix, setting, debug, served
):
    app = new_app(A2A_CONSOLE=setting)
    http = mount(app, prefix)
    app.debug = debug

    for path in ("/console", "/console/", "/console/main.js"):
        response = http.get(prefix + path)
        if served:
            assert response.status_code == 200
        else:
            assert (is_json_error if prefix else is_the_apps_page)(response, 404)


def test_the_console_hides_neither_a_page_of_the_app_nor_a_tenant(new_app):
    app = new_app(A2A_CONSOLE=True)
    http = mount(app)
    app.add_url_rule("/console", "games", lambda: "games")

    assert http.get("/console").text == "games"
    assert "A2A console" in http.get("/console/").text
    assert http.get("/console/tasks?contextId=c").json["tasks"] == []


def test_the_console_serves_only_its_own_files_under_a_strict_policy(new_app):
    http = mount(new_app(A2A_CONSOLE=True), "/a2a")
    page, script = http.get("/a2a/console"), http.get("/a2a/console/main.js")
    again = http.get("/a2a/console/main.js", headers={"If-None-Match": script.headers["ETag"]})

    policy = page.content_security_policy
    assert (policy.default_src, policy.script_src) == ("'none'", "'self'")
    assert (policy.connect_src, policy.frame_ancestors) == ("'self'", "'none'")
    assert (script.mimetype, again.status_code) == ("text/javascript", 304)
    for path in ("index.html", "../__init__.py", "..%2f__init__.py", "main.jsx"):
        assert is_json_error(http.get(f"/a2a/console/{path}"), 404)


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
