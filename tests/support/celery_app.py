"""The processes of an app whose turns run on Celery.

::

    config = {"A2A_DATABASE_URL": url, **celery_config(broker.url)}
    Gunicorn(folder, config, app=CELERY_APP)
    CeleryWorker(folder, config).ready()
"""

import os
import secrets
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import kombu
import redis

from .databases import missing
from .servers import FOR_THREADS, Process, flask_environment
from .waiting import eventually

CELERY_APP = "tests.support.celery_factory:create_app()"
#: Not the command on the path, which changes to the system's user and folders.
RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"


def celery_config(broker_url):
    return {"A2A_RUNNER": "celery", "CELERY": {"broker_url": broker_url}}


class CeleryWorker(Process):
    """A prefork worker. ``children()`` are the processes that run turns."""

    def __init__(self, folder, config, concurrency=2, arguments=()):
        name = f"celery-{secrets.token_hex(4)}"
        command = ["celery", "-A", "tests.support.celery_worker", "worker"]
        command += ["-n", name, "-c", str(concurrency), "--loglevel", "INFO", *arguments]
        command += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        log_path = Path(folder, f"{name}.log")
        super().__init__(command, log_path, flask_environment(config), template=FOR_THREADS)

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
        self.store_url = f"{self.url}?accept_loss=true"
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


@contextmanager
def rabbitmq(folder, consumer_timeout):
    """Run a RabbitMQ server that shares nothing with the machine's, and yield its URL."""
    if not Path(RABBITMQ).exists():
        missing("RabbitMQ is not installed")
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        amqp, names, cluster = (str(each.getsockname()[1]) for each in sockets)
    folder = Path(folder, "rabbitmq")
    folder.mkdir()
    (folder / "advanced.config").write_text(
        f"[{{rabbit, [{{consumer_timeout, {consumer_timeout * 1000}}},"
        " {channel_tick_interval, 200}]}]."
    )
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": names,
        "RABBITMQ_NODENAME": f"test{amqp}@localhost",
        "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
        "RABBITMQ_NODE_PORT": amqp,
        "RABBITMQ_DIST_PORT": cluster,
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "no-env.conf"),
        "RABBITMQ_CONFIG_FILE": str(folder / "no.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder),
        "RABBITMQ_LOG_BASE": str(folder),
    }
    url = f"amqp://guest:guest@127.0.0.1:{amqp}//"
    with (
        Process(["epmd"], folder / "epmd.log", environment, cwd=folder),
        Process([RABBITMQ], folder / "server.log", environment, cwd=folder) as server,
    ):

        def answers():
            assert server.process.poll() is None, server.log
            with suppress(OSError), kombu.Connection(url) as connection:
                return connection.connect()

        eventually(answers, 100, "RabbitMQ to start")
        yield url
