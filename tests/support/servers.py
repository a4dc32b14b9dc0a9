"""Real servers on loopback: gunicorn in processes of its own, and Werkzeug in a thread."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests
from werkzeug.serving import make_server

from .forking import Template
from .waiting import eventually

ROOT = Path(__file__).parents[2]
SCRIPTED = "tests.support.scripted:create_app()"
DRIVERS = {"mysql": "pymysql", "postgres": "psycopg"}

#: None of these minds being imported before gevent patches the standard library.
FOR_GEVENT = Template(
    *("gunicorn.app.wsgiapp", "gunicorn.glogging", "gunicorn.workers.ggevent", "flask"),
    *("marshmallow", "msgspec", "certifi", "charset_normalizer", "idna"),
)
FOR_THREADS = Template(
    *FOR_GEVENT.libraries, "requests", "peewee", "redis", "celery.apps.worker", "celery.bin.celery"
)


def flask_environment(config):
    """The environment in which ``app.config.from_prefixed_env()`` finds this config."""
    values = {f"FLASK_{key}": json.dumps(value) for key, value in config.items()}
    return {**os.environ, "PYTHONPATH": str(ROOT), **values}


class Process:
    """A process in a group of its own, with its output in a file.

    With a ``template``, the command is what follows ``python -m``, and it starts much sooner.
    """

    def __init__(self, command, log_path, env=None, *, template=None, cwd=ROOT, **options):
        self.log_path = Path(log_path)
        self.log_path.touch()
        if template:
            self.process = template.fork(command, log_path=log_path, cwd=cwd, env=env, **options)
            return
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,
                **options,
            )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def children(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child.pid)
        return found

    def listeners(self):
        """The children that still accept connections."""
        found = set()
        for pid in self.children():
            # One that is just exiting hides its sockets.
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                sockets = psutil.Process(pid).net_connections()
                if any(each.status == psutil.CONN_LISTEN for each in sockets):
                    found.add(pid)
        return found

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def kill(self):
        """The whole group, at once."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


class Gunicorn(Process):
    """Listens on a socket that is bound here, so that no other test can take its port.

    It is forked with the libraries imported, unless it is to be ``cold``: a new interpreter, for
    when imports, their order around gevent's patching, or memory are what is being tested.
    """

    def __init__(
        self,
        folder,
        config,
        app=SCRIPTED,
        workers=1,
        worker_class="gevent",
        arguments=(),
        port=0,
        cold=False,
    ):
        if cold or "--preload" in arguments:
            command, options = [sys.executable, "-m"], {}
        elif worker_class == "gevent":
            # peewee imports every driver that it finds, and these are slow to load.
            unused = [driver for kind, driver in DRIVERS.items() if kind not in json.dumps(config)]
            command, options = [], {"template": FOR_GEVENT, "hidden": unused}
        else:
            command, options = [], {"template": FOR_THREADS}
        with socket.create_server(("127.0.0.1", port), backlog=2048) as listener:
            self.port = listener.getsockname()[1]
            command += ["gunicorn", "--no-control-socket"]
            command += ["-k", worker_class, "-w", str(workers), "-b", f"fd://{listener.fileno()}"]
            super().__init__(
                [*command, *arguments, app],
                Path(folder, f"gunicorn-{self.port}.log"),
                flask_environment(config),
                pass_fds=[listener.fileno()],
                **options,
            )
        self.url = f"http://127.0.0.1:{self.port}"

    def ready(self, path="/.well-known/agent-card.json"):
        def answers():
            assert self.process.poll() is None, self.log
            with suppress(requests.RequestException):
                return requests.get(self.url + path, timeout=10) is not None

        eventually(answers, 60, "gunicorn to start")
        return self


@contextmanager
def serving(app, **options):
    """Any WSGI app on the server of ``flask run``. Yields its URL."""
    server = make_server("127.0.0.1", 0, app, threaded=True, **options)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield f"{'https' if options.get('ssl_context') else 'http'}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()
