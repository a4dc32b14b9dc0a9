"""The scripts keep to the keys that they are given, and are atomic all the same."""

import pytest
import redis

from a2a_flask.protocol.states import TaskState
from a2a_flask.store.records import Change, Phase, Search
from a2a_flask.store.redis import encoding
from tests.store.samples import (
    ALICE,
    append,
    bodies,
    chunk,
    create,
    creation,
    fence,
    new_row,
    receipt_for,
    status,
    webhook_for,
)
from tests.support.celery_app import Broker


def test_no_script_touches_a_key_that_it_did_not_declare(open_at, stack, tmp_path):
    server = stack.enter_context(Broker(tmp_path)).ready()
    admin = stack.enter_context(redis.Redis.from_url(server.url, decode_responses=True))
    monitor = stack.enter_context(admin.monitor())
    store = open_at(server.store_url)

    row = new_row()
    store.commit([creation(row, receipt=receipt_for(row), webhook=webhook_for(row, due=None))])
    for phase, state in zip(list(Phase)[1:4], list(TaskState)[2:], strict=False):
        row = append(store, row, status(), notes={"n": b""}, phase=phase, state=state)
    store.webhooks.put(hook := webhook_for(row, "other"))
    store.webhooks.update(hook._replace(due=None), hook.fence)
    store.webhooks.delete(row.id, hook.key)
    assert len(bodies(store, row.id, artifacts=False)) == 4
    assert store.search(Search(ALICE), None, 5) == [row]
    store.commit([Change(row._replace(fence=fence()), row.fence, 4, [chunk()], compacts=True)])
    store.leases.renew("worker", -1)
    assert (store.leases.living(-1), store.leases.living(-1)) == ({"worker"}, set())
    store.delete([row.id])
    assert admin.keys() == ["a2a:format"]

    declared, touched = set(), set()
    while (event := monitor.next_command())["command"] != "KEYS *":
        command, *words = event["command"].split()
        if command.startswith("EVAL"):
            # The prefix is the first argument after the keys.
            declared = set(words[: words.index("a2a:1:")])
        elif event["client_type"] == "lua" and command != "PUBLISH":
            keys = {word for word in words if word.startswith("a2a:1:")}
            assert keys <= declared, event["command"]
            touched |= {key.split(":")[2] for key in keys}
    assert len(touched) == 12, "every kind of key"


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something once, between the reading of an index and that of its rows."""

    actions, read = [], encoding.read_position

    def read_position(text):
        while actions:
            actions.pop()()
        return read(text)

    monkeypatch.setattr(encoding, "read_position", read_position)
    return actions.append


def test_a_task_that_changes_as_it_is_listed_is_listed_in_its_new_place(
    open_at, new_database, meanwhile
):
    store = open_at(new_database("redis"))
    rows = [create(store, updated=n) for n in range(5)]
    meanwhile(lambda: (append(store, rows[3], status(), updated=9), store.delete([rows[4].id])))
    assert [row.updated for row in store.search(Search(ALICE), None, 3)] == [9, 2, 1]


def test_a_page_is_filled_up_for_tasks_that_leave_it_as_it_is_read(
    open_at, new_database, meanwhile
):
    store = open_at(new_database("redis"))
    rows = [create(store, updated=n) for n in range(6)]

    def move_two():
        append(store, rows[0], status(), updated=9)
        append(store, rows[1], status(), phase=Phase.RUNNING)

    meanwhile(move_two)
    assert store.in_phase(ALICE.agent, Phase.WAITING, None, 3) == rows[2:5]
