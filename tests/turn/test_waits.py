"""``turn.ask``, ``wait_for`` and ``wait_until``."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from a2a_flask import AuthRequired, InputRequired, Rejected, SendOptions, TaskState
from a2a_flask.protocol.errors import UnsupportedOperationError
from a2a_flask.protocol.messages import WAITING
from a2a_flask.store.records import Phase
from tests.support.waiting import eventually

DAY = timedelta(days=1)


def refund(turn):
    total = turn.step("look up", lambda: 250)
    if not turn.wait_for("approval", timeout=3 * DAY, status="Waiting for a manager")["approved"]:
        return Rejected("A manager said no.")
    account = turn.ask("To which account?").text
    turn.wait_until(DAY)
    return f"{turn.text}: {total} to {account}"


def refund_in_a_generator(turn):
    yield refund(turn)


async def refund_in_a_coroutine(turn):
    async def inner():
        return refund(turn)

    async with asyncio.TaskGroup() as group:
        task = group.create_task(inner())
    return task.result()


async def refund_in_an_async_generator(turn):
    yield refund(turn)


@pytest.mark.parametrize(
    "handler", [refund, refund_in_a_generator, refund_in_a_coroutine, refund_in_an_async_generator]
)
def test_each_kind_of_handler_waits_on_each_store(rig, any_database, handler):
    agent = rig(handler, A2A_DATABASE_URL=any_database)
    task = agent.start("order 7")
    assert (task.state, task.status.message.text) == (TaskState.WORKING, "Waiting for a manager")
    assert agent.runtime.supervisor.claims == {}

    task = agent.wake(task, "approval", {"approved": True})
    assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "To which account?")
    assert agent.start("NO93", task=task).state is TaskState.WORKING
    agent.pass_time(DAY)
    task = agent.client.get_task(task)
    assert (task.state, task.text) == (TaskState.COMPLETED, "order 7: 250 to NO93")
    assert [message.text for message in task.history] == ["order 7", "To which account?", "NO93"]


def test_a_parked_task_says_what_it_waits_for_and_is_listed_and_canceled(rig, any_database):
    agent = rig(refund, A2A_DATABASE_URL=any_database)
    task = agent.start()
    waiting = task.status.message.metadata[WAITING]
    left = datetime.fromisoformat(waiting["until"]) - datetime.now(UTC)
    assert (waiting["name"], round(left / timedelta(hours=1))) == ("approval", 72)
    assert [each.id for each in agent.client.list_tasks(state=TaskState.WORKING)] == [task.id]
    assert agent.client.cancel(task).state is TaskState.CANCELED
    assert not agent.tasks.wake(task.id, "approval")
    assert agent.runtime.store.due_timers("Test", 10, 10**12) == {}


def test_a_stream_stays_with_a_parked_task(rig):
    agent = rig(lambda turn: turn.wait_for("go"))
    with agent.client.stream("hello") as stream:
        for event in stream:
            if getattr(event, "status", None) and event.status.message:
                assert agent.tasks.wake(event.task_id, "go", "woken")
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, "woken")


def test_a_blocking_send_stays_and_a_timer_is_never_early(rig, any_database):
    times = {}

    def handler(turn):
        times.setdefault(0, time.time())
        turn.wait_until(timedelta(seconds=0.15))
        times.setdefault(1, time.time())
        turn.wait_until(datetime.fromtimestamp(times[0] + 0.3, UTC))
        times.setdefault(2, time.time())

    assert rig(handler, A2A_DATABASE_URL=any_database).client.send("go").state.name == "COMPLETED"
    assert times[1] - times[0] >= 0.15
    assert times[2] - times[0] >= 0.3


def test_each_run_starts_from_the_first_message_and_memory(rig):
    seen = []

    def handler(turn):
        if turn.text == "first":
            turn.memory["kept"] = 1
            return InputRequired("And then?")
        earlier = [message.text for message in turn.conversation()]
        seen.append((turn.text, turn.metadata, dict(turn.memory), earlier, turn.attempt))
        turn.memory["scribble"] = 2
        turn.checkpoint()
        return [turn.ask("One?").text, turn.ask("Two?").text]

    client = rig(handler).client
    task = client.send("second", task=client.send("first"), **SendOptions(metadata={"n": 2}))
    task = client.send("b", task=client.send("a", task=task, metadata={"n": 3}))
    assert task.data == ["a", "b"]
    assert seen == [("second", {"n": 2}, {"kept": 1}, ["first", "And then?"], 1)] * 3


def test_returning_input_required_starts_afresh(rig):
    def handler(turn):
        turn.memory.setdefault("got", []).append([turn.step("s", lambda: turn.text)])
        turn.memory["got"][-1].append(turn.wait_for("go"))
        return InputRequired("More?") if turn.text == "one" else turn.memory["got"]

    agent = rig(handler)
    task = agent.wake(agent.start("one"), "go", 1, key="first")
    assert not agent.tasks.wake(task.id, "go", "a duplicate", key="first")
    task = agent.wake(agent.start("two", task=task), "go", 2, key="second")
    assert task.data == [["one", 1], ["two", 2]]


def test_a_named_question_keeps_its_answer_when_code_is_added_before_it(rig):
    names = ["city", "day"]
    client = rig(lambda turn: {n: turn.ask(f"{n}?", name=n).text for n in names}).client
    task = client.send("Oslo", task=client.send("book"))
    names.insert(0, "guests")
    assert (task := client.send("Friday", task=task)).text == "guests?"
    assert client.send("2", task=task).data == {"guests": "2", "city": "Oslo", "day": "Friday"}


@pytest.mark.parametrize("wait", ["ask", "wait_for"])
def test_a_timeout_raises_then_and_in_every_later_run(rig, any_database, wait):
    paths = []

    def handler(turn):
        try:
            paths.append(getattr(turn, wait)("answer", timeout=3 * DAY))
        except TimeoutError:
            paths.append("late")
        turn.wait_for("end")

    agent = rig(handler, A2A_DATABASE_URL=any_database)
    task = agent.start()
    agent.pass_time(2 * DAY)
    assert paths == []
    agent.pass_time(DAY)
    assert agent.client.get_task(task).state is TaskState.WORKING
    if wait == "wait_for":
        assert not agent.tasks.wake(task.id, "answer")
    assert agent.wake(task, "end").state is TaskState.COMPLETED
    assert paths == ["late"] * 2


def test_a_wake_after_the_deadline_is_refused_though_no_worker_has_noticed(rig):
    agent = rig(refund)
    task = agent.start()
    agent.runtime.dispatcher.loop.stop()
    agent.runtime.clock.ahead = 4 * 86_400_000
    assert not agent.tasks.wake(task.id, "approval", {"approved": True})


def test_an_early_wake_is_kept_and_a_second_changes_nothing(rig, any_database):
    agent = rig(
        lambda turn: [turn.wait_for(name) for name in ("a", "b", "c")],
        A2A_DATABASE_URL=any_database,
    )
    task = agent.start()
    assert [agent.tasks.wake(task.id, "b", value) for value in (2, "again")] == [True, False]
    agent.wake(task, "a", 1)
    assert agent.wake(task, "c", 3).data == [1, 2, 3]


def test_a_wait_for_authorization_shows_that_state_and_takes_no_message(rig):
    agent = rig(lambda turn: turn.wait_for("login", status=AuthRequired("Sign in")))
    task = agent.client.send("go")
    assert (task.state, task.status.message.text) == (TaskState.AUTH_REQUIRED, "Sign in")
    with pytest.raises(UnsupportedOperationError, match="waits for an authorization"):
        agent.client.send("done", task=task)
    assert agent.wake(task, "login", "welcome").text == "welcome"


def test_a_task_whose_authorization_has_come_is_paused_no_more(rig, any_database):
    def handler(turn):
        return turn.wait_for("login", status=AuthRequired("Sign in"))

    agent = rig(handler, A2A_DATABASE_URL=any_database)
    task = agent.client.send("go")
    with pytest.MonkeyPatch.context() as no_server:
        no_server.setattr(agent.runtime.store, "due_timers", lambda *_: {})
        agent.tasks.wake(task.id, "another")
        assert agent.tasks.get(task.id).state is TaskState.AUTH_REQUIRED
        agent.tasks.wake(task.id, "login", "welcome")
        assert agent.tasks.get(task.id).state is TaskState.WORKING
    assert agent.tasks.wait(task.id, 30).text == "welcome"


def test_a_finally_block_runs_no_step_while_the_task_is_parked(rig):
    calls = []

    def handler(turn):
        try:
            turn.wait_for("go")
        finally:
            turn.step("clean up", lambda: calls.append("cleaned"))

    agent = rig(handler)
    task = agent.start()
    assert (task.state, calls) == (TaskState.WORKING, [])
    assert (agent.wake(task, "go").state, calls) == (TaskState.COMPLETED, ["cleaned"])


def test_passing_time_fires_each_timer_at_its_own_time(rig):
    reminders = []

    def handler(turn):
        for day in range(10):
            turn.wait_until(DAY)
            turn.step("remind", lambda day=day: reminders.append(day))

    agent = rig(handler)
    agent.client.send("go", wait=False)
    agent.pass_time(3.5 * DAY)
    assert reminders == [0, 1, 2]
    agent.pass_time(0.6 * DAY)
    assert reminders == [0, 1, 2, 3]


def test_due_timers_wait_for_room_and_leave_some_to_new_callers(rig):
    def handler(turn):
        if turn.text == "park":
            turn.wait_until(DAY)
            turn.sleep(60)

    agent = rig(handler, A2A_MAX_RUNNING=10)
    for _ in range(12):
        agent.start("park")
    agent.runtime.clock.ahead = 2 * 86_400_000
    eventually(lambda: len(agent.runtime.supervisor.claims) == 9)
    assert agent.client.send("now").state is TaskState.COMPLETED
    eventually(lambda: agent.runtime.store.count_in_phase("Test", Phase.WAITING) == 3)


def test_an_unanswered_pause_is_canceled_in_time(rig):
    handlers = {"ask": lambda turn: turn.ask("?"), "return": lambda _: InputRequired("?")}
    handlers["park"] = lambda turn: turn.wait_for("go")
    agent = rig(lambda turn: handlers[turn.text](turn), A2A_PAUSE_DAYS=1e-9)
    asked, returned, parked = map(agent.start, handlers)
    agent.runtime.tidy()
    for task in map(agent.client.get_task, (asked, returned)):
        assert task.state is TaskState.CANCELED
        assert task.status.message.text == "The task got no answer in 1e-09 days."
    assert agent.client.get_task(parked).state is TaskState.WORKING


def test_a_process_that_loses_the_race_to_resume_blames_no_handler(rig, tmp_path, caplog):
    def handler(turn):
        return turn.wait_for("go")

    config = {"A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db", "A2A_LEASE_SECONDS": 1}
    loser = rig(handler, **config)
    task = loser.start()
    store, supervisor = loser.runtime.store, loser.runtime.supervisor
    commit, store_answers = store.commit, threading.Event()
    store.commit = lambda changes: store_answers.wait(60) and commit(changes)
    loser.tasks.wake(task.id, "go", "woken")
    (claim,) = eventually(lambda: list(supervisor.claims.values()))

    assert rig(handler, **config).client.wait(task, timeout=30).text == "woken"
    assert claim.stopped.wait(30)
    for _ in range(2):
        supervisor.expire()
        time.sleep(0.2)  # its grace is a sixth of a lease
    store_answers.set()
    eventually(lambda: not supervisor.claims)
    assert "has not returned" not in caplog.text
