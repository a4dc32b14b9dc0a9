"""A program that serves no agent finds its process as it left it."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT

WATCHED = """
import asyncio, atexit, concurrent.futures, gc, multiprocessing.pool, os, signal, sys, threading
import greenlet

hooks = []

def recording(register):
    def record(*arguments, **keywords):
        if sys._getframe(1).f_globals["__name__"].startswith("a2a_flask"):
            hooks.append(register)
        return register(*arguments, **keywords)
    return record

os.register_at_fork, atexit.register = recording(os.register_at_fork), recording(atexit.register)
owners = [
    os, threading.Thread, concurrent.futures.ThreadPoolExecutor, multiprocessing.pool.Pool,
    asyncio, asyncio.events, asyncio.unix_events, asyncio.BaseEventLoop,
]

def state():
    return {
        **{name: f for owner in owners for key, f in vars(owner).items() if callable(f)
           for name in [f"{owner.__name__}.{key}"]},
        "hooks": list(hooks),
        "finders": [each for each in sys.meta_path if "a2a_flask" in repr(each)],
        "trace": greenlet.gettrace(),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signals": (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)),
    }

before = state()
exec(sys.argv[1])
print(*(name for name, value in state().items() if value != before.get(name)))
"""

CALLING = """
from a2a_flask import *
import a2a_flask.gunicorn, a2a_flask.testing
with Client({url!r}) as client, client.stream("hello") as stream:
    assert client.send("hello").text == stream.result().text == "hello"
"""

SERVING = """
import flask
from a2a_flask import Agent, testing
agent, app = Agent("Echo", "Echoes."), flask.Flask("echo")
agent.handler(lambda turn: turn.text)
app.config["A2A_DATABASE_URL"] = "memory://"
app.register_blueprint(agent.blueprint)
testing.connect(app).send("hello")
"""


def changed_by(program, prelude=""):
    command = [sys.executable, "-c", prelude + WATCHED, program]
    return set(subprocess.check_output(command, cwd=ROOT, text=True).split())


@pytest.mark.parametrize(
    "prelude", ["", "from gevent import monkey; monkey.patch_all()"], ids=["threads", "gevent"]
)
def test_importing_everything_and_calling_an_agent_changes_nothing(make_app, serve, prelude):
    assert changed_by(CALLING.format(url=serve(make_app())), prelude) == set()


def test_running_a_turn_makes_changes_that_this_would_notice():
    assert changed_by(SERVING) >= {"hooks", "Thread.start", "BaseEventLoop.create_task"}
