"""Random handlers do what an undisturbed run does, through crashes and retries, or fail loudly.

A seed fixes the handler and its mishaps. The order of its threads and tasks is left to chance.
"""

import pytest

from a2a_flask import TaskState
from tests.support.databases import ALL_KINDS
from tests.support.matrix import few_or_many
from tests.turn.journal.random_handlers.nodes import Children, Delegate, Step
from tests.turn.journal.random_handlers.programs import Program
from tests.turn.journal.random_handlers.rules import faults
from tests.turn.journal.random_handlers.trials import MISHAPS, Bench


@pytest.fixture
def trials(make_app, stack, any_database, request, monkeypatch):
    """Plays so many seeds in a row. Each store has seeds of its own."""
    # A run that has strayed waits a second for each name that it leaves out.
    monkeypatch.setattr("a2a_flask.testing._PATIENCE_SECONDS", 40)
    bench = Bench(make_app, stack, any_database)
    first = 1010 * ALL_KINDS.index(request.node.callspec.params["any_database"])
    return lambda count, sound: (
        bench.play(seed, Program(seed, sound)) for seed in range(first, first + count)
    )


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


class Tampering:
    """A true trial, canceled after two children and two steps, and ways to falsify it."""

    def __init__(self, bench):
        program = Program(0)
        program.steps = {label: Step(label, "book", "arguments", undo="works") for label in "abc"}
        children = Children("children", "fetch", ["wait", "wait"], [], "wait_any")
        program.body = [Delegate("d", asks=False), children, *program.steps.values()]
        program.exposed = ["c"]
        self.trial = bench.play(MISHAPS.index(("cancel",)), program)
        self.endings, self.undoings = self.trial.endings, self.trial.world.undoings
        self.children = self.endings[0].children
        self.heard = self.trial.world.runs[-1].heard["children"]
        (self.delegated,) = self.trial.requests.values()
        lists = self.endings, self.undoings, self.children, self.heard, self.delegated
        self._truths = [(each, each.copy()) for each in lists]

    def restore(self):
        for each, truth in self._truths:
            each[:] = truth

    def delegate_twice(self):
        self.delegated.append(TaskState.CANCELED)

    def leave_a_delegation_open(self):
        self.delegated[0] = TaskState.WORKING

    def start_a_child_twice(self):
        self.children.append(self.children[0])

    def start_a_completed_child_in_a_retry(self):
        self.endings.append(self.endings[0]._replace(state=TaskState.COMPLETED))

    def leave_a_child_open(self):
        self.children[0] = self.children[0][0], TaskState.WORKING

    def hear_an_end_twice(self):
        self.heard.append(self.heard[0])

    def hear_in_another_order(self):
        self.heard.reverse()

    def skip_an_undo(self):
        self.undoings.pop()

    def repeat_an_undo(self):
        self.undoings.append(self.undoings[-1])

    def go_back_to_an_undo(self):
        self.undoings.append(self.undoings[0])

    def swap_two_undos(self):
        self.undoings.reverse()

    def undo_with_another_result(self):
        self.undoings[0] = self.undoings[0]._replace(given="other")

    def undo_a_completed_task(self):
        self.endings[0] = self.endings[0]._replace(state=TaskState.COMPLETED)

    def leave_the_cleanup_owed(self):
        self.endings[0] = self.endings[0]._replace(owes=True)


def test_a_false_trial_breaks_just_its_rule(make_app, stack):
    tampering = Tampering(Bench(make_app, stack, "memory://"))
    for tamper, rule in [
        (Tampering.delegate_twice, "delegated twice"),
        (Tampering.leave_a_delegation_open, "delegation left open"),
        (Tampering.start_a_child_twice, "child started twice"),
        (Tampering.start_a_completed_child_in_a_retry, "child started twice"),
        (Tampering.leave_a_child_open, "child left open"),
        (Tampering.hear_an_end_twice, "end heard twice"),
        (Tampering.hear_in_another_order, "ends heard in another order"),
        (Tampering.skip_an_undo, "not undone"),
        (Tampering.repeat_an_undo, "undone twice"),
        (Tampering.go_back_to_an_undo, "undone twice"),
        (Tampering.swap_two_undos, "undone out of order"),
        (Tampering.undo_with_another_result, "wrongly undone"),
        (Tampering.undo_a_completed_task, "wrongly undone"),
        (Tampering.leave_the_cleanup_owed, "still owes"),
    ]:
        tampering.restore()
        assert faults(tampering.trial) == []
        tamper(tampering)
        assert {fault.partition(":")[0] for fault in faults(tampering.trial)} == {rule}, tamper
