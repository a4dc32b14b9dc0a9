"""Where an agent and its card are served, among the other routes of a Flask app."""

import pytest
from flask import Blueprint, Flask, abort, request, url_for
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from tests.server.blueprint.mounting import (
    CARD,
    MESSAGE,
    OLD_CARD,
    SEND,
    addresses,
    is_json_error,
    is_the_apps_page,
    mount,
    sent_task,
)
from tests.support.scripted import scripted_agent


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
