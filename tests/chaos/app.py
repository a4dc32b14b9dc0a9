"""The servers' app, for ``--preload``: a killed worker's successor then has nothing to import."""

from gevent import monkey

monkey.patch_all()

import a2a_flask.store.redis.store  # noqa: E402
import a2a_flask.store.sql.store  # noqa: E402, F401
from tests.support import celery_app, scripted  # noqa: E402

app = scripted.create_app()
if "CELERY" in app.config:
    celery_app.add_celery(app)
