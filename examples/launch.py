"""For the examples that are scripts: gunicorn on a free loopback port, leaving nothing behind."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import requests


class Server:
    """Serves an app inside a ``with`` block, on a temporary database. Keywords are its config."""

    def __init__(self, app, **config):
        self._app = app
        self._config = config
        self._process = None

    def __enter__(self):
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(TemporaryDirectory(prefix="a2a-example-"))
            self._config["A2A_DATABASE_URL"] = f"sqlite:///{folder}/a2a.db"
            # The port is held here, so that it stays ours across a restart.
            self._socket = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
            self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
            cleanup.callback(self.kill)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Start gunicorn, and wait until it answers."""
        descriptor = self._socket.fileno()
        options = f"-k gevent -b fd://{descriptor} --no-control-socket --log-level warning"
        settings = {f"FLASK_{key}": json.dumps(value) for key, value in self._config.items()}
        self._process = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options.split(), self._app],
            cwd=Path(__file__).parents[1],
            env=os.environ | settings,
            pass_fds=[descriptor],
            process_group=0,
        )
        while self._process.poll() is None:
            with suppress(requests.Timeout):
                requests.head(self.url, timeout=1)
                return
        sys.exit(f"{self._app} did not start.")

    def kill(self):
        """``kill -9`` gunicorn and its workers."""
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None


def run(main):
    """Call a script's main function. Ctrl-C, kill and a closed terminal unwind its blocks."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def leave(number, frame):
        # A second Ctrl-C must not cut the cleanup short.
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)
        sys.exit(128 + number)

    for ending in endings:
        signal.signal(ending, leave)
    sys.stdout.reconfigure(line_buffering=True)
    main()
