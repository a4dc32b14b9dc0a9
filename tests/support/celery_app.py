"""An app whose turns run on Celery, set up as Flask's documentation does it, and its processes.

::

    config = {"A2A_DATABASE_URL": url, **celery_config(broker.url)}
    Gunicorn(folder, config, app=CELERY_APP)
    CeleryWorker(folder, config).ready()
"""

import os
import secrets
import socket
import sys
from contextlib import suppress
from pathlib import Path

import redis
from celery import Celery, Task
from werkzeug.utils import import_string

from .databases import missing
from .servers import Process, flask_environment
from .waiting import eventually

CELERY_APP = "tests.support.celery_app:create_app()"


def celery_config(broker_url):
    return {"A2A_RUNNER": "celery", "CELERY": {"broker_url": broker_url}}


def add_celery(app):
    class InAppContext(Task):
        def __call__(self, *args, **kwargs):
            with app.app_context():
                return self.run(*args, **kwargs)

    celery = app.extensions["celery"] = Celery(app.name, task_cls=InAppContext)
    celery.config_from_object(app.config["CELERY"])
    celery.set_default()
    return app


def create_app():
    """The scripted agent's app, or that of the factory which the config's ``FACTORY`` names."""
    factory = os.environ.get("FLASK_FACTORY", "tests.support.scripted:create_app").strip('"')
    return add_celery(import_string(factory)())


class CeleryWorker(Process):
    """A prefork worker. ``children()`` are the processes that run turns."""

    def __init__(self, folder, config, concurrency=2, arguments=()):
        name = f"celery-{secrets.token_hex(4)}"
        command = [sys.executable, "-m", "celery", "-A", "tests.support.celery_worker", "worker"]
        command += ["-n", name, "-c", str(concurrency), "--loglevel", "INFO", *arguments]
        command += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        super().__init__(command, Path(folder, f"{name}.log"), flask_environment(config))

    def ready(self):
        def started():
            assert self.process.poll() is None, self.log
            return " ready." in self.log

        eventually(started, 60, "the Celery worker to start")
        return self


class Broker(Process):
    """A Redis server of its own that keeps nothing. Give ``port`` to start one again."""

    def __init__(self, folder, port=0):
        with socket.create_server(("127.0.0.1", port)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        try:
            super().__init__(command, Path(folder, f"redis-{self.port}.log"), cwd=folder)
        except FileNotFoundError:
            missing("redis-server is not installed")

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.log
            with suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
                return client.ping()

        eventually(answers, 60, "Redis to start")
        return self
