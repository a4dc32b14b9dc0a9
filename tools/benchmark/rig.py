"""The servers of one row: started on demand, and gone when the row ends."""

import os
import re
import shutil
import socket
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil

from tests.support.databases import SERVER_VARIABLES, fresh_database
from tests.support.proxy import DEFAULT_PORTS
from tests.support.servers import Gunicorn, Process
from tests.support.waiting import eventually

NAMES = {"sqlite": "SQLite", "mysql": "MariaDB", "postgres": "PostgreSQL", "redis": "Redis"}
#: Not /tmp, which may be in memory, where fsync costs nothing.
DISK = "/var/tmp"
SDK_TRACING_OFF = {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}


class Unavailable(Exception):
    """The machine lacks something that the row needs."""


@dataclass(frozen=True)
class Sizes:
    rounds: int = 7
    load_seconds: int = 2
    connections: tuple[int, ...] = (4, 32)
    chunks: int = 1000
    ticks: int = 40
    paced_streams: int = 60
    crowd_streams: int = 500
    paced_seconds: int = 4
    async_turns: int = 1000
    paused_tasks: int = 1000
    idle_seconds: int = 15
    calls: int = 200
    file_mebibytes: int = 2048
    pairs: int = 1_700_000
    result_megabytes: int = 100
    parked_tasks: int = 100_000
    due_timers: int = 10_000
    steps: int = 10_000
    children: int = 1000
    long_answer: int = 2000
    long_tasks: int = 50
    late_turn: int = 500
    context_tasks: int = 5000
    chat_rounds: int = 400
    #: In thousands of tasks.
    random_store: int = 100
    small_store: int = 10
    large_store: int = 1000


FULL = Sizes()
QUICK = Sizes(
    rounds=1,
    load_seconds=1,
    connections=(4,),
    chunks=100,
    ticks=5,
    paced_streams=10,
    crowd_streams=20,
    paced_seconds=1,
    async_turns=20,
    paused_tasks=20,
    idle_seconds=1,
    calls=10,
    file_mebibytes=16,
    pairs=100_000,
    result_megabytes=2,
    parked_tasks=200,
    due_timers=100,
    steps=200,
    children=50,
    long_answer=100,
    long_tasks=3,
    late_turn=100,
    context_tasks=500,
    chat_rounds=20,
    random_store=1,
    small_store=1,
    large_store=2,
)


@dataclass
class Server:
    port: int
    #: The processes that answer requests.
    workers: list[psutil.Process]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def cpu_seconds(self):
        return sum(sum(worker.cpu_times()[:2]) for worker in self.workers)

    def precise_cpu_seconds(self):
        """To the nanosecond, but only of the threads that are alive."""
        tasks = (task for w in self.workers for task in Path(f"/proc/{w.pid}/task").iterdir())
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def resident_bytes(self):
        return sum(worker.memory_info().rss for worker in self.workers)

    def peak_bytes(self):
        status = Path(f"/proc/{self.workers[0].pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    def settle(self):
        """Let it finish what wrk left behind, so that the next server has the cores to itself."""
        for _ in range(50):
            before = self.cpu_seconds()
            time.sleep(0.1)
            if self.cpu_seconds() - before < 0.015:
                return


class Rig(ExitStack):
    def __init__(self, sizes):
        super().__init__()
        self.sizes = sizes
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="a2a-bench-", dir=DISK)))

    def database(self, kind):
        if kind == "redis":
            return self.redis(durable=True)
        if kind in SERVER_VARIABLES and not os.environ.get(SERVER_VARIABLES[kind]):
            raise Unavailable(f"{SERVER_VARIABLES[kind]} is not set")
        return self.enter_context(fresh_database(kind, self.folder))

    def redis(self, *, durable):
        """One of our own, since its persistence settings decide the figure."""
        port = free_port()
        folder = self.folder / f"redis-{port}"
        folder.mkdir()
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
        command += ["--dir", str(folder), "--save", ""]
        if durable:
            command += ["--appendonly", "yes", "--appendfsync", "always"]
        self._listening(command, port, {})
        return f"redis://127.0.0.1:{port}/0"

    def far_away(self, url, round_trip):
        """Return a URL by which each round trip to the same database takes so many seconds."""
        parts, port = urlsplit(url), free_port()
        target = [parts.hostname, str(parts.port or DEFAULT_PORTS[parts.scheme]), str(round_trip)]
        self._listening(
            [sys.executable, "-m", "tools.benchmark.delay", str(port), *target], port, {}
        )
        user, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{user}{at}127.0.0.1:{port}").geturl()

    def ours(self, database=None, *, workers=1, arguments=(), **config):
        config["A2A_DATABASE_URL"] = database or self.database("sqlite")
        return self.gunicorn("tools.benchmark.flask_agent:create_app()", config, workers, arguments)

    def bare_flask(self):
        return self.gunicorn("tools.benchmark.flask_agent:create_bare_app()", {})

    def floor_of_sends(self):
        config = {"DATABASE": str(self.folder / "floor.db")}
        return self.gunicorn("tools.benchmark.floor_sends:create_app()", config)

    def gunicorn(self, app, config, workers=1, arguments=()):
        master = Gunicorn(self.folder, config, app, workers, arguments=arguments, cold=True)
        self.enter_context(master).ready()
        eventually(lambda: len(master.children()) == workers, what="the workers")
        server = Server(master.port, list(map(psutil.Process, master.children())))
        server.settle()
        return server

    def sdk(self, database="memory://", *, cluster=False):
        # By port: uvicorn takes an inherited socket for a Unix one, and leaves Nagle's delay on.
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", "--port", str(port), "--no-access-log"]
        command += ["--loop", "uvloop", "--http", "httptools", "--no-proxy-headers"]
        command += ["--factory", "tools.benchmark.sdk_agent:create_app"]
        variables = {
            "BENCH_URL": f"http://127.0.0.1:{port}/",
            "BENCH_DATABASE": database,
            "BENCH_CLUSTER": "1" if cluster else "",
            **SDK_TRACING_OFF,
        }
        return Server(port, [psutil.Process(self._listening(command, port, variables))])

    def log_tails(self):
        logs = sorted(self.folder.glob("*.log"))
        return "".join(f"--- {log.name}\n{log.read_text(errors='replace')[-1500:]}" for log in logs)

    def _listening(self, command, port, variables):
        started = Process(command, self.folder / f"{port}.log", {**os.environ, **variables})
        self.enter_context(started)

        def listens():
            assert started.process.poll() is None, f"{command[:3]} did not start"
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        eventually(listens, 90, f"port {port}")
        return started.process.pid


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    if path := shutil.which(name):
        return path
    raise Unavailable(f"{name} is not installed")
