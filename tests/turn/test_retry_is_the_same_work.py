"""What goes from a failed task to its retries: its id, its webhooks and its place in the store."""

import pytest

from a2a_flask import Failed, TaskState
from a2a_flask.protocol import (
    AuthenticationInfo,
    TaskNotFoundError,
    TaskPushNotificationConfig,
    fold,
)
from tests.server.commands.test_show_and_retry import a2a, retried
from tests.support.clocks import shift_clock
from tests.support.receivers import TOKEN, Receiver
from tests.support.waiting import eventually

DAY = 86_400


def failing(times, then=lambda turn: turn.wait_for("paid")):
    failures = [Failed("Down")] * times
    return lambda turn: failures.pop() if failures else then(turn)


def chain(agent):
    first = agent.start()
    second = retried(agent, first)
    return first, second, retried(agent, second)


def test_the_first_id_wakes_and_awaits_the_latest_retry(rig, any_database):
    agent = rig(failing(2), A2A_DATABASE_URL=any_database)
    first, _, last = chain(agent)
    with pytest.raises(TimeoutError, match=last.id):
        agent.tasks.wait(first.id, timeout=0)
    assert agent.tasks.wake(first.id, "paid", "yes")
    done = agent.tasks.wait(first.id, timeout=30)
    assert (done.id, done.text) == (last.id, "yes")
    assert agent.tasks.get(first.id).state is TaskState.FAILED


def test_the_first_id_cancels_the_latest_retry(rig):
    first, _, last = chain(agent := rig(failing(2)))
    canceled = agent.tasks.cancel(first.id)
    assert (canceled.id, canceled.state) == (last.id, TaskState.CANCELED)


@pytest.mark.parametrize(
    ("command", "state"),
    [(["wake", "paid"], TaskState.COMPLETED), (["cancel"], TaskState.CANCELED)],
)
def test_the_commands_go_to_the_latest_retry_and_name_it(rig, command, state):
    first, _, last = chain(agent := rig(failing(2)))
    assert last.id in a2a(agent, command[0], first.id, *command[1:])
    assert agent.client.wait(last, timeout=30).state is state


def test_a_wakes_key_is_a_string_that_is_not_empty(rig):
    task = (agent := rig(failing(0))).start()
    for key in ("", 7):
        with pytest.raises(TypeError, match="key"):
            agent.tasks.wake(task.id, "paid", key=key)
    assert "--key" in a2a(agent, "wake", task.id, "paid", "--key", "", exit_code=2)


def test_webhooks_come_along_and_hear_the_retry_from_its_start(rig, serve, any_database):
    config = {"A2A_PUSH_ALLOW": ["127.0.0.1"], "A2A_PUSH_KEYS": ["k" * 32]}
    agent = rig(
        failing(1, lambda turn: turn.ask("Sure?").text), A2A_DATABASE_URL=any_database, **config
    )
    receivers = {"unnamed": Receiver(), "named": Receiver()}
    unnamed, named = (
        TaskPushNotificationConfig(
            url=serve(receiver),
            token=TOKEN,
            authentication=AuthenticationInfo(scheme="Bearer", credentials=name),
        )
        for name, receiver in receivers.items()
    )
    failed = agent.start(webhook=unnamed)
    named_id = agent.client.create_webhook(failed, named).id

    # The same config on a reply replaces its webhook, as it would have on the failed task.
    done = agent.client.send("yes", task=retried(agent, failed), webhook=unnamed)

    kept = agent.client.list_webhooks(done)
    assert [config.task_id for config in kept] == [done.id] * 2
    assert agent.client.get_webhook(done, named_id).url == named.url
    for name, receiver in receivers.items():
        assert eventually(lambda r=receiver: heard_whole(r, done))
        assert {headers["Authorization"] for headers, _ in receiver.accepted} == {f"Bearer {name}"}


def heard_whole(receiver, task):
    events = {n.delivery_id: n.event for n in receiver.notifications if n.task_id == task.id}
    return fold(None, events.values()) == task


@pytest.mark.parametrize("by", ["retention", "purge"])
def test_a_failed_task_is_kept_as_long_as_its_latest_retry(rig, any_database, monkeypatch, by):
    config = {"A2A_RETENTION_DAYS": 1} if by == "retention" else {}
    agent = rig(failing(3), A2A_DATABASE_URL=any_database, **config)
    never_retried, work = agent.start(), chain(agent)

    def left_after(days):
        shift_clock(monkeypatch, days * DAY)
        agent.runtime.tidy() if config else a2a(agent, "purge", "--days", "1", "--yes")
        return {task.id for task in agent.tasks.list()}

    assert left_after(2) == {task.id for task in work}
    with pytest.raises(TaskNotFoundError):
        agent.tasks.get(never_retried.id)
    agent.tasks.cancel(work[0].id)
    assert left_after(2) == {task.id for task in work}
    assert left_after(4) == set()
