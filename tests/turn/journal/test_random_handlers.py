"""Random handlers do what an undisturbed run does, through crashes and retries, or fail loudly.

A seed fixes the handler and its mishaps. The order of its threads and tasks is left to chance.
"""

import pytest

from a2a_flask import TaskState
from tests.support.databases import ALL_KINDS
from tests.turn.journal.random_handlers.rules import faults
from tests.turn.journal.random_handlers.trials import Bench


@pytest.fixture
def trials(make_app, stack, any_database, request):
    """Plays so many seeds in a row. Each store has seeds of its own."""
    bench = Bench(make_app, stack, any_database)
    first = 1010 * ALL_KINDS.index(request.node.callspec.params["any_database"])
    return lambda count, sound: (bench.play(first + n, sound) for n in range(count))


def few_or_many(few, many):
    marks = [pytest.mark.slow, pytest.mark.timeout(600)]
    return pytest.mark.parametrize("count", [few, pytest.param(many, marks=marks)])


@few_or_many(10, 100)
def test_a_sound_handler_does_what_an_undisturbed_run_does(trials, count):
    for trial in trials(count, sound=True):
        assert faults(trial) == [], str(trial)


@few_or_many(5, 40)
def test_an_unsound_handler_is_right_or_fails_and_the_log_names_the_fix(trials, caplog, count):
    for trial in trials(count, sound=False):
        assert faults(trial) == [], str(trial)
        if trial.task.state is TaskState.FAILED:
            ours = (r for r in caplog.records if getattr(r, "task_id", None) == trial.task.id)
            errors = [str(record.exc_info[1]) for record in ours if record.exc_info]
            assert any("in a step" in error for error in errors), str(trial)
