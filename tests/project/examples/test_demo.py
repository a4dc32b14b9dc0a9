"""The demo, which includes examples/survival.py and examples/refund.py."""

import re
import signal

import pytest

from examples.demo import SENTENCE
from examples.launch import Server
from examples.survival import STEPS
from tests.support.waiting import eventually


def test_the_demo_streams_then_survives_a_kill_with_no_step_lost_or_repeated(script):
    run = script("examples.demo")
    assert run.wait(110) == 0, run.log
    assert f"{SENTENCE}\nCOMPLETED" in run.log
    assert re.findall(r"^Step (\d+)", run.log, re.M) == [str(n + 1) for n in range(STEPS)]
    assert re.search(r"kill -9.*COMPLETED: Finished by [2-9] processes", run.log, re.S)
    refund = (
        r"looking up order.*WORKING: Waiting for a manager.*kill -9.*"
        r"INPUT_REQUIRED: To which account.*kill -9.*COMPLETED: Paid 900 to Savings"
    )
    assert re.search(refund, run.log, re.S)
    assert (run.log.count("[shop]"), run.log.count("[bank]")) == (1, 1)
    run.assert_nothing_is_left()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "kill"])
def test_a_script_cleans_up_when_it_is_stopped_in_mid_stream(script, ending):
    run = script("examples.survival")
    eventually(lambda: "Step 1 " in run.log, 60)
    assert len(run.processes()) > 1
    assert list(run.temporary.iterdir())
    run.signal(ending)
    assert run.wait() == 128 + ending
    run.assert_nothing_is_left()


def test_a_server_that_cannot_start_ends_the_script():
    with pytest.raises(SystemExit, match="did not start"), Server("examples.echo:no_such_app"):
        pass
