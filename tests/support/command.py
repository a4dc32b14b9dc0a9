"""Running ``a2a-flask``: in a process, on a pseudo-terminal, or quickly in this process."""

import json
import os
import pty
import select
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from a2a_flask.cli.commands import program

COMMAND = str(Path(sys.executable).with_name("a2a-flask"))


def run(*arguments, stdin=None, **env):
    """Click would strip colour codes from a pipe; told not to, it hides none of an agent's."""
    return CliRunner().invoke(
        program, list(map(str, arguments)), stdin, env, catch_exceptions=False, color=True
    )


def received(url, *arguments, **keywords):
    """What the handler saw."""
    result = run("send", url, "inspect", *arguments, **keywords)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def new_task(url, text, *options):
    return json.loads(run("send", url, text, "--json", *options).stdout)


class Running:
    """The installed command, with its output read as it comes."""

    def __init__(self, *arguments, on_terminal=False, env=None, **streams):
        command, self.seen = [COMMAND, *map(str, arguments)], ""
        env = {**os.environ, "TERM": "dumb", **(env or {})}
        env.pop("PYTHONUNBUFFERED", None)
        if on_terminal:
            self._output, theirs = pty.openpty()
            # login_tty makes it the controlling terminal, so that a typed Ctrl-C is a signal.
            login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
            command = [sys.executable, "-c", login, *command]
            streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        else:
            self._output, theirs = os.pipe()
            usual = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": subprocess.PIPE}
            streams = {**usual, **streams}
        self.process = subprocess.Popen(command, env=env, **streams)
        os.close(theirs)
        self._bytes, self._matched = b"", 0

    def expect(self, text):
        """Read until the text appears, after whatever was expected before."""
        deadline = time.monotonic() + 60
        while (place := self.seen.find(text, self._matched)) < 0:
            assert self._read(deadline), f"{text!r} is not in {self.seen!r}"
        self._matched = place + len(text)

    def type(self, keys):
        os.write(self._output, keys.encode())

    def stop_reading(self):
        os.close(self._output)
        self._output = None

    def finish(self):
        """Its exit code and standard error."""
        deadline = time.monotonic() + 60
        while self._output is not None and self._read(deadline):
            pass
        errors = self.process.communicate(timeout=60)[1]
        return self.process.returncode, (errors or b"").decode()

    def _read(self, deadline):
        assert select.select([self._output], [], [], deadline - time.monotonic())[0], self.seen
        try:
            chunk = os.read(self._output, 65536)
        except OSError:  # how a terminal says that its last writer is gone
            chunk = b""
        self._bytes += chunk
        self.seen = self._bytes.decode(errors="replace")
        return chunk

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self.process:
            self.process.kill()
        if self._output is not None:
            self.stop_reading()
