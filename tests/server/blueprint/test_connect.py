"""``testing.connect`` on apps that care where a request was sent."""

import pytest
from flask import redirect, request
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from a2a_flask.testing import connect
from tests.server.blueprint.mounting import mount
from tests.support.scripted import scripted_agent


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_app_that_insists_on_https(app, scheme):
    app.config["PREFERRED_URL_SCHEME"] = scheme
    app.before_request(
        lambda: None if request.is_secure else redirect(request.url.replace("http", "https", 1))
    )
    mount(app)
    assert connect(app).send("hi").text == "hi"


def test_an_app_under_a_dispatcher(app):
    mount(app, "/a2a")
    app.wsgi_app = DispatcherMiddleware(NotFound(), {"/api": app.wsgi_app})
    assert connect(app, url="http://localhost/api/a2a").send("hi").text == "hi"


def test_an_agent_on_a_trusted_subdomain(app):
    app.subdomain_matching = True
    app.config.update(SERVER_NAME="site.test", TRUSTED_HOSTS=[".site.test"])
    app.register_blueprint(scripted_agent().blueprint, subdomain="agent")
    assert connect(app, url="http://agent.site.test").send("hi").text == "hi"
