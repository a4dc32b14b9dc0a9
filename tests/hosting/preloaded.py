"""The mixed app under ``--preload``. The master has run an async turn before it forks."""

import os

if os.environ["FLASK_PATCH"] == "true":
    from gevent import monkey

    monkey.patch_all(os=False, signal=False)

from a2a_flask.testing import connect, shutdown
from tests.hosting.mixed import create_app

app = create_app()
assert connect(app).send("crowd warm 1").text == "met mixed"
shutdown(app)
