"""A short chaos run on each set-up: one fault of each kind."""

import pytest

from tools.chaos.checker import check
from tools.chaos.cluster import SETUPS
from tools.chaos.run import run

#: One set-up is enough to show a fault of the runtime, which is the same on all.
CASES = [pytest.param(s, marks=() if s == "postgres" else pytest.mark.slow) for s in SETUPS]
FAULTS = {**dict.fromkeys(SETUPS, 5), "sqlite": 4, "celery": 6}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("setup", CASES)
def test_the_guarantees_hold_under_faults(tmp_path, setup):
    result = run(tmp_path, setup, seed=1, tasks=100, faults=FAULTS[setup], workers=1)
    assert check(result.history) == []
    parents = [stored.row.parent for stored in result.history.tasks.values()]
    assert (parents.count(""), len(result.faults)) == (100, FAULTS[setup])
    assert any(parents)
    assert any(("undid", "steps") in each for each in result.history.witnessed.values())
    assert any(job.wakes for job in result.history.jobs)
    assert result.posts["refused"]
