"""Finding, counting and retrying the tasks that one bug has failed."""

import json

import pytest

from a2a_flask import Failed, TaskState
from a2a_flask.protocol.errors import UnsupportedOperationError
from a2a_flask.store.records import now


@pytest.fixture
def shop(rig):
    """Three tasks have failed of one bug, which is mended, and two of other causes."""
    prices, charged = {}, []

    def handler(turn):
        turn.step("charge", charged.append, turn.task.id)
        if turn.text == "refused":
            return Failed("No.")
        return turn.step("price", lambda: prices[turn.text] if turn.text != "zero" else 1 / 0)

    shop = rig(handler, A2A_RESUME_SECONDS=0)
    shop.failed = [shop.client.send(text) for text in ["tea", "zero", "tea", "refused", "tea"]]
    shop.runtime.tidy()
    shop.charged, prices["tea"] = charged, "3"
    return shop


def a2a(shop, line, input=None):
    return shop.app.test_cli_runner().invoke(args=["a2a", *line.split()], input=input)


def listed(shop, line):
    return json.loads(a2a(shop, f"tasks --json {line}").output)


def counts(shop):
    return [list(line.values())[:4] for line in listed(shop, "--by-cause")]


def test_failures_are_found_by_cause_and_time(shop, monkeypatch):
    teas = [task.id for task in shop.failed[::-2]]
    for line in ("--exception KeyError", "--exception builtins.KeyError --step price --since 1h5m"):
        assert [task["id"] for task in listed(shop, line)] == teas
    assert len(listed(shop, "--step price")) == 4
    assert counts(shop)[0] == ["KeyError", "price", 3, 3]
    assert sorted(counts(shop)[1:], key=str) == [
        ["ZeroDivisionError", "price", 1, 1],
        [None, None, 1, 1],
    ]
    monkeypatch.setattr("a2a_flask.server.commands.failures.now", lambda: now() + 3 * 3_600_000)
    assert [len(listed(shop, f"--since {span}")) for span in ("2h", "0.5D")] == [0, 5]


def test_a_retry_by_filters_asks_first_and_can_be_run_twice(shop):
    declined = a2a(shop, "retry --exception KeyError", input="n\n")
    assert (declined.exit_code, declined.output.splitlines()[0]) == (1, "3 tasks to retry.")
    assert counts(shop)[0] == ["KeyError", "price", 3, 3]

    assert a2a(shop, "retry --exception KeyError", input="y\n").output.endswith(
        "Retried 3 tasks.\n"
    )
    assert a2a(shop, "retry --exception KeyError --yes").output == "0 tasks to retry.\n"
    assert [shop.tasks.wait(task.id, 30).text for task in shop.failed[::2]] == ["3"] * 3
    assert len(shop.charged) == 5
    assert counts(shop)[-1] == ["KeyError", "price", 3, 0]
    header, *lines = a2a(shop, "tasks --state failed").output.splitlines()
    assert header.endswith("RETRIED AS")
    assert [line.endswith(" -") for line in lines] == [False, True, False, True, False]


def test_what_cannot_be_retried_now_is_named_and_left_for_the_next_run(shop, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(shop.runtime.dispatcher._queues, "has_room_for", lambda *_: False)
        refused = a2a(shop, "retry --exception KeyError --yes")
    assert (refused.exit_code, refused.output.count("at capacity")) == (1, 3)
    assert a2a(shop, "retry --exception KeyError --yes").output.endswith("Retried 3 tasks.\n")


@pytest.mark.parametrize(
    "line",
    ["retry", "retry some-id --since 2h", "tasks --since 2", "tasks --state working --by-cause"],
)
def test_a_mistaken_command_does_nothing(rig, line):
    assert a2a(rig(print), line).exit_code == 2


def test_the_app_retries_a_task_once(shop):
    new = shop.tasks.retry(failed := shop.failed[0].id)
    assert new.id != failed
    assert shop.tasks.wait(new.id, 30).state is TaskState.COMPLETED
    with pytest.raises(UnsupportedOperationError, match="retried already"):
        shop.tasks.retry(failed)
