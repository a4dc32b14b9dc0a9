import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from a2a_flask import Client
from tests.support.servers import Process
from tests.support.waiting import eventually


@pytest.fixture
def call(gunicorn, stack):
    """Serve an example as its docstring says, and return a client for it."""
    return lambda app, **options: stack.enter_context(Client(gunicorn(app=app, **options).url))


class Script(Process):
    """An example run with ``python -m``, with a temporary folder of its own."""

    def __init__(self, folder, *arguments):
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        environment = {**os.environ, "TMPDIR": str(self.temporary)}
        super().__init__([sys.executable, "-m", *arguments], folder / "script.log", environment)

    def processes(self):
        """Those alive in the script's session: it, and all that it started, even if orphaned."""
        found = []
        for process in psutil.process_iter():
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                ours = os.getsid(process.pid) == self.process.pid
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process.pid)
        return found

    def assert_nothing_is_left(self):
        eventually(lambda: not self.processes(), what="the script's servers to end")
        assert list(self.temporary.iterdir()) == []
        assert "Traceback" not in self.log

    def kill(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def script(stack, tmp_path):
    return lambda *arguments: stack.enter_context(Script(tmp_path, *arguments))
