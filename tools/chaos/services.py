"""A chaos run's own database server and broker, which it cuts off, kills and starts again."""

import os
import subprocess
import threading
from contextlib import closing, suppress

import psutil
import psycopg
import pymysql
import redis

from tests.support.databases import raw_connection, run_sql
from tests.support.own_servers import free_port, program, server_folder
from tests.support.servers import Process
from tests.support.waiting import eventually


class Service:
    """A server that keeps its port and its files from one start to the next."""

    def __init__(self, stack, folder, url, command, probe, hang_up, **options):
        self.url = url
        self._start = lambda: Process(command, folder / "log", cwd=folder, **options)
        self._probe, self._hang_up = probe, hang_up
        self._restarting = threading.Lock()
        self._process = self._start()
        stack.callback(self._kill)
        self._await_ready()

    def cut(self):
        """Drop every connection, whatever it is in the middle of."""
        with self._restarting:
            self._hang_up(self.url)

    def restart(self, seconds_down):
        """SIGKILL, and after a while a start that recovers what is on disk."""
        with self._restarting:
            self._kill()
            threading.Event().wait(seconds_down)
            self._process = self._start()
            self._await_ready()

    def _kill(self):
        # Each of PostgreSQL's processes has a group of its own. Stopped, it starts no more of them.
        children = []
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self._process.process.pid)
            parent.suspend()
            children = parent.children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        eventually(lambda: not any(map(_is_alive, children)))

    def _await_ready(self):
        def answers():
            assert self._process.process.poll() is None, self._process.log[-2000:]
            with suppress(psycopg.Error, pymysql.Error, redis.RedisError):
                return self._probe(self.url)

        eventually(answers, 120, f"{self.url} to start")


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def _select(url):
    return run_sql(url, "SELECT 1")


def _ping(url):
    with redis.Redis.from_url(url) as client:
        return client.ping()


def _hang_up_postgres(url):
    others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
    run_sql(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


def _hang_up_mysql(url):
    with closing(raw_connection(url)) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID()")
        for (number,) in cursor.fetchall():
            with suppress(pymysql.OperationalError):  # it has gone by itself
                cursor.execute(f"KILL {number}")


def _hang_up_redis(url):
    with redis.Redis.from_url(url) as client:
        for kind in ("normal", "pubsub"):
            client.client_kill_filter(_type=kind)


def postgres(stack):
    user = "nobody" if os.geteuid() == 0 else None
    folder, port = stack.enter_context(server_folder(user)), free_port()
    create = [program("initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync"]
    subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
    command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    command.append("--max-connections=300")
    return Service(stack, folder, url, command, _select, _hang_up_postgres, user=user)


def mysql(stack):
    folder, port = stack.enter_context(server_folder()), free_port()
    common = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
    # A server that makes its own files as it starts cannot recover them if it is killed early.
    subprocess.run([program("mariadb-install-db"), *common], check=True, capture_output=True)
    command = [program("mariadbd"), *common, "--skip-grant-tables", f"--port={port}"]
    command += ["--bind-address=127.0.0.1", f"--socket={folder}/socket"]
    url = f"mysql://root@127.0.0.1:{port}/test"
    return Service(stack, folder, url, command, _select, _hang_up_mysql)


def redis_store(stack):
    return redis_broker(stack, "--appendonly", "yes", "--appendfsync", "always")


def redis_broker(stack, *settings):
    """With no settings it keeps nothing, so a restart loses every queued message."""
    folder, port = stack.enter_context(server_folder()), str(free_port())
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    url = f"redis://127.0.0.1:{port}/0"
    return Service(stack, folder, url, [*command, *settings], _ping, _hang_up_redis)
