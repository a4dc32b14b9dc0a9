"""The runtime's event, and a handler's own greenlets, under gevent."""

import subprocess
import sys

from tests.support.servers import ROOT

PATCHED = """
import time
stand_still = time.sleep
from gevent import monkey; monkey.patch_all()
import gevent
from a2a_flask.hosting.concurrency import new_event
"""

TWO_TIMEOUTS_AND_A_SET_IN_ONE_ROUND = """
event = new_event()

def wait():
    while not event.wait(0.05):
        pass

waiters = [gevent.spawn(wait), gevent.spawn(wait)]
gevent.spawn_later(0.02, event.set)
gevent.sleep(0.001)
stand_still(0.1)
gevent.joinall(waiters, timeout=5)
print([waiter.dead for waiter in waiters])
"""

A_QUESTION_BESIDE_A_WAIT = """
import sys
from flask import Flask
from a2a_flask import Agent
from a2a_flask.testing import connect

agent, app, sys.stderr = Agent("Test", "Under test."), Flask("test"), sys.stdout

@agent.handler
def handler(turn):
    gevent.spawn(lambda: (gevent.sleep(0.1), turn.ask("Sure?")))
    turn.wait_for("a")

app.config.update(TESTING=True, A2A_DATABASE_URL="memory://")
app.register_blueprint(agent.blueprint)
with connect(app) as client:
    print(client.send("go").state.name)
"""


def printed_by(program):
    command = [sys.executable, "-c", PATCHED + program]
    return subprocess.check_output(command, cwd=ROOT, text=True, timeout=60).strip()


def test_no_waiter_is_lost_when_another_times_out_as_the_event_is_set():
    assert printed_by(TWO_TIMEOUTS_AND_A_SET_IN_ONE_ROUND) == "[True, True]"


def test_a_greenlets_question_is_shown_beside_a_wait_and_no_traceback_is_printed():
    assert printed_by(A_QUESTION_BESIDE_A_WAIT) == "INPUT_REQUIRED"
