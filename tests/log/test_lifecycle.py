"""The table of moves."""

import re
from pathlib import Path

import pytest

import a2a_flask
from a2a_flask import TaskState
from a2a_flask.log import lifecycle
from a2a_flask.store.records import CLAIMED_PHASES, Phase, Scope

MOVES = {name: move for name, move in vars(lifecycle).items() if isinstance(move, lifecycle.Move)}
NEW = lifecycle.new_row("task", Scope("agent"), "context", created=1)
RUNNING = lifecycle.CLAIM.apply(NEW, TaskState.WORKING, worker="me")


def every_step():
    """Each move that can be made from each kind of row that moves can reach."""
    rows, seen = [NEW], set()
    while rows:
        row = rows.pop()
        for name, move in MOVES.items():
            for state in (None, *filter(None, TaskState)):
                try:
                    after = move.apply(row, state, worker="me")
                except RuntimeError:
                    continue
                yield name, row, after
                if (after.phase, after.state) not in seen:
                    seen.add((after.phase, after.state))
                    rows.append(after)


def test_every_move_can_be_made_and_every_phase_of_a_task_reached():
    steps = list(every_step())
    assert {name for name, _, _ in steps} == set(MOVES)
    assert {after.phase for _, _, after in steps} == set(Phase) - {Phase.ANSWERED}


def test_a_task_has_an_owner_just_while_it_runs_and_a_new_fence_in_each_phase():
    for name, row, after in every_step():
        is_suspect = after.phase is Phase.WAITING and (
            name == "SUSPECT" or row.phase is after.phase
        )
        assert bool(after.owner) == (after.phase in CLAIMED_PHASES) or is_suspect, name
        assert after.fence != row.fence or after.phase is row.phase, name


def test_a_terminal_state_is_final():
    after_the_end = [(row, after) for _, row, after in every_step() if row.state.ended]
    assert {(a.state, a.seq) == (row.state, row.seq) for row, a in after_the_end} == {True}


def test_attempts_are_counted_for_each_turn():
    assert (RUNNING.turn, RUNNING.attempt) == (1, 1)
    assert lifecycle.REQUEUE.apply(RUNNING).attempt == 1
    assert lifecycle.UNCLAIM.apply(RUNNING).attempt == 0
    paused = lifecycle.PAUSE.apply(RUNNING, TaskState.INPUT_REQUIRED)
    replied = lifecycle.REPLY.apply(paused, TaskState.SUBMITTED)
    assert (replied.turn, replied.attempt) == (2, 0)


def test_an_illegal_move_names_both_ends():
    with pytest.raises(RuntimeError, match=r"from WAITING \(SUBMITTED\) to ENDED \(COMPLETED\)"):
        lifecycle.END.apply(NEW, TaskState.COMPLETED)


def test_no_other_file_above_the_store_sets_a_phase_an_owner_or_an_attempt():
    setting = re.compile(r"\bTaskRow\(|_replace\([^)]*\b(phase|owner|attempt|state)=")
    package = Path(a2a_flask.__file__).parent
    files = [path for path in package.rglob("*.py") if package / "store" not in path.parents]
    assert [path.name for path in files if setting.search(path.read_text())] == ["lifecycle.py"]
