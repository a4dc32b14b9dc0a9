"""``flask a2a show``, ``retry`` and ``tasks --json``."""

import json
import re
import threading
from contextlib import suppress
from datetime import timedelta

import pytest

from a2a_flask import InputRequired, StepFailed, TaskState
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from a2a_flask.store.records import Phase


def a2a(agent, *arguments, exit_code=0):
    result = agent.app.test_cli_runner().invoke(args=["a2a", *arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def retried(agent, task):
    new_id = a2a(agent, "retry", task.id).split()[-1].rstrip(".")
    agent.pass_time(0)
    return agent.client.get_task(new_id)


class Shop:
    """A handler whose last step fails until the bank is ``up``."""

    def __init__(self):
        self.calls, self.up = [], False

    def __call__(self, turn):
        turn.artifact("receipt")
        quote = turn.step("quote", lambda: self.calls.append("quote") or iter(["9 ", "EUR"]))
        approval = turn.wait_for("approval", timeout=timedelta(days=3))
        account = turn.ask("Account?").text
        turn.step("pay", self.pay)
        return f"{turn.text} {turn.metadata}: {quote} to {account}, {approval}"

    def pay(self):
        self.calls.append("pay")
        if not self.up:
            raise ConnectionError("password=hunter2")


@pytest.fixture(params=[False, True], ids=["fresh", "compacted"])
def failed(request, rig, any_database):
    agent = rig(shop := Shop(), A2A_DATABASE_URL=any_database, A2A_RESUME_SECONDS=0)
    task = agent.wake(agent.start("order", metadata={"n": 7}), "approval", "ok")
    task = agent.client.send("NO93", task=task)
    if request.param:
        agent.runtime.tidy()
        assert agent.runtime.store.task(task.id).phase is Phase.COMPACTED
    return agent, shop, task


def test_a_failed_task_is_shown_by_its_reference_and_retried_once(failed):
    agent, shop, task = failed
    reference = re.search(r"reference (\w+)", task.status.message.text)[1]
    report = a2a(agent, "show", reference, "--json")
    assert (report["id"], report["caller"], report["state"]) == (task.id, "alice", "FAILED")
    assert report["failure"] == {
        "message": task.status.message.text,
        "reference": reference,
        "exception": "ConnectionError",
        "step": "pay",
    }
    moments = [f"{each['event']} {each.get('name', '')}".strip() for each in report["timeline"]]
    assert sorted(moments) == sorted(
        [
            *("submitted", "started", "step quote", "waiting approval", "woken approval"),
            *("started", "input required", "submitted", "started", "step pay", "failed"),
        ]
    )
    assert (times := [each["at"] for each in report["timeline"]]) == sorted(times)
    assert "name: pay" in (text := a2a(agent, "show", task.id))
    assert "hunter2" not in text + json.dumps(report)

    shop.up = True
    new = retried(agent, task)
    assert (new.state, new.context_id) == (TaskState.COMPLETED, task.context_id)
    assert [a.text for a in new.artifacts] == [
        "receipt",
        "9 EUR",
        "order {'n': 7}: 9 EUR to NO93, ok",
    ]
    assert shop.calls == ["quote", "pay", "pay"]
    assert agent.client.get_task(task) == task
    assert f"retried already, as {new.id}" in a2a(agent, "retry", task.id, exit_code=1)
    assert "has not failed" in a2a(agent, "retry", new.id, exit_code=1)
    assert a2a(agent, "show", task.id, "--json")["retriedAs"] == new.id
    assert a2a(agent, "show", new.id, "--json")["retryOf"] == task.id


def test_a_retry_keeps_the_path_past_a_caught_failure_and_waits_anew_after_a_timeout(rig):
    calls = []

    def handler(turn):
        with suppress(StepFailed):
            return turn.step("card", lambda: calls.append("card") or 1 / 0)
        turn.step("invoice", lambda: calls.append("invoice"))
        return turn.wait_for("paid", timeout=60)

    agent = rig(handler)
    task = agent.start()
    agent.pass_time(60)
    report = a2a(agent, "show", task.id, "--json")
    assert report["failure"]["exception"] == "TimeoutError"
    assert "timed out" in [moment["event"] for moment in report["timeline"]]
    assert agent.wake(retried(agent, task), "paid", "yes").text == "yes"
    assert calls == ["card", "invoice"]


def test_a_retry_of_a_later_turn_has_the_memory_and_the_conversation(rig):
    broken = [True]

    def handler(turn):
        if turn.text == "book":
            turn.memory["city"] = "Oslo"
            turn.artifact("draft")
            return InputRequired("When?")
        turn.artifact("scrap")
        assert not broken
        return [turn.text, turn.memory, turn.conversation()[0].text]

    agent = rig(handler)
    task = agent.client.send("Friday", task=agent.client.send("book"))
    broken.clear()
    new = retried(agent, task)
    assert new.data == ["Friday", {"city": "Oslo"}, "book"]
    assert [artifact.text for artifact in new.artifacts[:2]] == ["draft", "scrap"]
    assert [message.text for message in new.history] == ["book", "When?", "Friday"]


def test_show_tells_attempts_what_a_task_waits_for_and_its_webhooks(rig):
    begun = threading.Event()

    def handler(turn):
        turn.progress("busy")
        if not begun.is_set():
            begun.set()
            turn.sleep(60)
        turn.wait_for("go\x1b[31m", timeout=60)

    agent = rig(handler, retries=1, A2A_PUSH_ALLOW=["127.0.0.1"])
    task = agent.client.send("hello", wait=False)
    assert begun.wait(30)
    agent.lose_turn()
    agent.pass_time(0)
    agent.runtime.deliveries.loop.stop()
    config = TaskPushNotificationConfig(id="hook", url="http://127.0.0.1:9/s3cret", token="t0ken")
    agent.client.create_webhook(task, config)

    report, text = a2a(agent, "show", task.id, "--json"), a2a(agent, "show", task.id)
    assert [each["attempt"] for each in report["timeline"] if "attempt" in each] == [1, 2]
    assert (report["waiting"]["for"], report["waiting"]["name"]) == ("a wake", "go\x1b[31m")
    assert [(hook["id"], hook["failures"]) for hook in report["webhooks"]] == [("hook", 0)]
    assert "127.0.0.1:9" in text
    assert not any(hidden in text for hidden in ("\x1b", "s3cret", "t0ken", "hello"))


def test_tasks_prints_json_and_an_unknown_task_is_one_line(rig):
    agent = rig(lambda turn: "done")
    task = agent.client.send("hello")
    (listed,) = a2a(agent, "tasks", "--json")
    assert (listed["id"], listed["state"], listed["tenant"]) == (task.id, "COMPLETED", None)
    assert "No failed task has the reference" in a2a(agent, "show", "0" * 12, exit_code=1)
    assert a2a(agent, "show", "nothing", exit_code=1).count("\n") == 1
