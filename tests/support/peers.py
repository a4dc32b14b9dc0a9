"""Servers that say where they listen once they do: ``flask a2a grpc``, and an SDK's."""

import re
import sys
from pathlib import Path
from tempfile import mkdtemp

from .servers import Process, flask_environment
from .waiting import eventually


class Announcing(Process):
    def __init__(self, folder, arguments, config=None):
        log_path = Path(mkdtemp(dir=folder), "server.log")
        super().__init__([sys.executable, *arguments], log_path, flask_environment(config or {}))

    @property
    def address(self):
        """Waits for it."""

        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"Serving .* on (127\.0\.0\.1:\d+)\n", self.log)

        return eventually(announced, 90, "the server to listen")[1]


def grpc_process(folder, app, config, *options, bind="127.0.0.1:0"):
    command = ["-m", "flask", "--app", app, "a2a", "grpc", "--bind", bind, *map(str, options)]
    return Announcing(folder, command, config)
