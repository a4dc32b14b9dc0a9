import pytest
from flask import Flask

from a2a_flask.testing import shutdown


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
