"""Wakes with a key queue for the waits of their name. One with none serves a single wait."""

from functools import partial

import pytest

from a2a_flask import TaskState
from tests.store.samples import race
from tests.turn.styles import PLAIN, every_style


def ballot(votes, style=PLAIN):
    async def handler(turn):
        return [turn.wait_for("vote") for _ in range(votes)]

    return style.handler(handler)


def vote(agent, task, voter):
    return agent.tasks.wake(task.id, "vote", voter, key=voter)


def settled(agent, task):
    agent.pass_time(0)
    return agent.client.get_task(task)


@every_style
def test_quick_wakes_with_keys_all_count_in_order(rig, any_database, style):
    agent = rig(ballot(3, style), A2A_DATABASE_URL=any_database)
    task = agent.start()
    assert [vote(agent, task, voter) for voter in ("cy", "ann", "bo")] == [True] * 3
    assert settled(agent, task).data == ["cy", "ann", "bo"]


def test_a_key_that_was_seen_counts_no_more(rig, any_database):
    agent = rig(ballot(2), A2A_DATABASE_URL=any_database)
    task = agent.start()
    assert [vote(agent, task, "ann") for _ in range(2)] == [True, False]
    assert settled(agent, task).state is TaskState.WORKING
    assert not agent.tasks.wake(task.id, "vote", "changed her mind", key="ann")
    assert vote(agent, task, "bo")
    assert settled(agent, task).data == ["ann", "bo"]


def test_wakes_with_keys_are_kept_until_their_waits_are_reached(rig, any_database):
    def handler(turn):
        turn.ask("Open the vote?")
        return ballot(2)(turn)

    agent = rig(handler, A2A_DATABASE_URL=any_database)
    task = agent.start()
    assert [vote(agent, task, voter) for voter in ("ann", "bo", "ann")] == [True, True, False]
    assert agent.start("yes", task=task).data == ["ann", "bo"]


def test_a_key_counts_for_each_task(rig):
    agent = rig(ballot(1))
    tasks = [agent.start(), agent.start()]
    assert [vote(agent, task, "ann") for task in tasks] == [True, True]
    assert [settled(agent, task).data for task in tasks] == [["ann"], ["ann"]]


@pytest.mark.whole_matrix
def test_racing_wakes_all_count_once_each(rig, any_database):
    voters = [f"voter {number}" for number in range(6)]
    agent = rig(ballot(len(voters) + 1), A2A_DATABASE_URL=any_database)
    task = agent.start()

    def callback(voter):
        with agent.app.app_context():
            return voter if vote(agent, task, voter) else ""

    taken = race(*(partial(callback, voter) for voter in voters * 2))
    assert sorted(filter(None, taken)) == voters
    assert vote(agent, task, "last")
    *counted, last = settled(agent, task).data
    assert (sorted(counted), last) == (voters, "last")


@pytest.mark.whole_matrix
def test_of_racing_wakes_with_no_key_one_counts(rig, any_database):
    agent = rig(ballot(1), A2A_DATABASE_URL=any_database)
    task = agent.start()

    def callback(voter):
        with agent.app.app_context():
            return voter if agent.tasks.wake(task.id, "vote", voter) else ""

    taken = list(filter(None, race(*(partial(callback, voter) for voter in "abcdef"))))
    assert settled(agent, task).data == taken


@every_style
def test_a_second_wait_after_a_wake_with_no_key_fails_and_names_both_fixes(rig, caplog, style):
    agent = rig(ballot(2, style))
    assert agent.wake(agent.start(), "vote", "ann").state is TaskState.FAILED
    advice = str(caplog.records[-1].exc_info[1])
    assert "key" in advice
    assert "name" in advice


@pytest.mark.parametrize("key", [None, "ann"])
def test_a_wait_that_timed_out_may_be_repeated(rig, any_database, key):
    def handler(turn):
        for reminders in range(5):
            try:
                return [reminders, turn.wait_for("vote", timeout=60)]
            except TimeoutError:
                continue
        return None

    agent = rig(handler, A2A_DATABASE_URL=any_database)
    task = agent.start()
    agent.pass_time(150)
    assert agent.tasks.wake(task.id, "vote", "ann", key=key)
    assert settled(agent, task).data == [2, "ann"]
