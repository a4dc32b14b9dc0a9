"""The event that the runtime uses under gevent."""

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


def printed_by(program):
    command = [sys.executable, "-c", PATCHED + program]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def test_no_waiter_is_lost_when_another_times_out_as_the_event_is_set():
    assert printed_by(TWO_TIMEOUTS_AND_A_SET_IN_ONE_ROUND) == "[True, True]"
