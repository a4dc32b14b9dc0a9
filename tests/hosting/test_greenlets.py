"""The events and greenlets that the runtime uses under gevent."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT

PATCHED = """
import time
stand_still = time.sleep
from gevent import monkey; monkey.patch_all()
import contextvars, threading
import gevent
from a2a_flask import greenlets
from a2a_flask.concurrency import new_event, spawn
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

ONE_WORK_AFTER_ANOTHER = """
variable, local = contextvars.ContextVar("variable"), threading.local()

def first():
    gevent.sleep(0.001)
    {leave}
    ended.set()

def second():
    found = variable.get(None), dict(vars(local))
    gevent.sleep(0.2)
    print(*found)
    ended.set()

for work in (first, second):
    ended = new_event()
    spawn(work, "test")
    ended.wait(5)
"""

MANY_WORKS_IN_TURN = """
started = []
run = greenlets._Reusable.run
greenlets._Reusable.run = lambda *arguments: started.append(1) or run(*arguments)
for _ in range(20):
    ended = new_event()
    spawn(lambda: gevent.sleep(0.001) or ended.set(), "test")
    ended.wait(5)
print(len(started))
"""


def printed_by(program):
    command = [sys.executable, "-c", PATCHED + program]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def test_no_waiter_is_lost_when_another_times_out_as_the_event_is_set():
    assert printed_by(TWO_TIMEOUTS_AND_A_SET_IN_ONE_ROUND) == "[True, True]"


@pytest.mark.parametrize(
    "leave",
    [
        "variable.set('secret')",
        "local.token = 'secret'",
        "gevent.Timeout(0.1).start()",
        "gevent.spawn_later(0.1, gevent.kill, gevent.getcurrent())",
    ],
)
def test_work_meets_nothing_that_earlier_work_left_behind(leave):
    assert printed_by(ONE_WORK_AFTER_ANOTHER.format(leave=leave)) == "None {}"


def test_a_greenlet_is_used_again_if_its_work_left_no_trace():
    assert printed_by(MANY_WORKS_IN_TURN) == "1"
