import pytest
from flask import Flask

from a2a_flask.testing import shutdown
from tests.support.mimic import mimic
from tests.support.servers import serving


@pytest.fixture(scope="module")
def url():
    """The mimic, with its console, for all of a module's tests."""
    app = Flask("mimic")
    app.config.update(A2A_DATABASE_URL="memory://", A2A_CONSOLE=True, A2A_DRAIN_SECONDS=0)
    app.register_blueprint(mimic().blueprint)
    with serving(app) as address:
        yield address
    shutdown(app)
