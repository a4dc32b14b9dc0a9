"""Starting ``python -m MODULE`` by a fork of an interpreter that has imported the libraries.

Nearly all of a server's start goes on imports, and the suite starts hundreds of servers. Only
other people's libraries are imported beforehand: a2a_flask and the app load as they always do.
"""

import atexit
import gc
import importlib
import importlib.metadata
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
import time


class Template:
    """The interpreter to fork. It starts at first use, and ends with this process."""

    def __init__(self, *libraries):
        self.libraries = libraries
        self._lock = threading.Lock()
        self._line = None

    def fork(self, arguments, *, log_path, cwd, env, pass_fds=(), hidden=()):
        """Run a module in a session of its own, as if the ``hidden`` ones were not installed."""
        start = {
            "arguments": list(map(str, arguments)),
            "log_path": str(log_path),
            "cwd": str(cwd),
            "env": dict(env or os.environ),
            "numbers": list(pass_fds),
            "hidden": list(hidden),
        }
        return Fork(self, self.ask({"start": start}, pass_fds), arguments)

    def ask(self, question, descriptors=()):
        with self._lock:
            self._line = self._line or self._start()
            socket.send_fds(self._line, [json.dumps(question).encode()], descriptors)
            return json.loads(self._line.recv(100))

    def _start(self):
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", __file__, *self.libraries]
            process = subprocess.Popen(
                command, stdin=theirs, stdout=subprocess.DEVNULL, start_new_session=True
            )
        atexit.register(lambda: (ours.close(), process.wait()))
        return ours


class Fork:
    """What tests use of ``subprocess.Popen``, for a child of the template."""

    def __init__(self, template, pid, args):
        self._template, self.pid, self.args = template, pid, args
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._template.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        started = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _load(libraries):
    # gevent alone would search every installed package for plugins a dozen times in each worker.
    plugins = importlib.metadata.entry_points()
    importlib.metadata.entry_points = lambda **wanted: plugins.select(**wanted)
    for library in libraries:
        importlib.import_module(library)
    runpy.run_path(os.path.join(os.path.dirname(__file__), "lazy_routes.py"))
    gc.freeze()


def _serve(line):
    while True:
        data, descriptors, _, _ = socket.recv_fds(line, 1 << 20, 1)
        if not data:
            return
        question = json.loads(data)
        if "poll" in question:
            ended, status = os.waitpid(question["poll"], os.WNOHANG)
            line.sendall(json.dumps(os.waitstatus_to_exitcode(status) if ended else None).encode())
        elif os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os.setsid()
            line.sendall(str(os.getpid()).encode())
            line.detach()
            _become(descriptors, **question["start"])
            return


def _become(descriptors, arguments, log_path, cwd, env, numbers, hidden):
    for descriptor, number in zip(descriptors, numbers, strict=True):
        if descriptor != number:
            os.dup2(descriptor, number)
            os.close(descriptor)
    with open(os.devnull) as nothing, open(log_path, "ab") as log:
        for number, file in enumerate([nothing, log, log]):
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, cwd)
    sys.modules.update(dict.fromkeys(hidden))
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _load(sys.argv[1:])
    _serve(socket.socket(fileno=0))
