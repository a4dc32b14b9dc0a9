"""``spawn``, ``join`` and ``wait_any``."""

import json
import threading
from types import SimpleNamespace

import pytest
from werkzeug.exceptions import ServiceUnavailable

from a2a_flask import Agent, InvalidParamsError, TaskState, delegate
from a2a_flask.protocol.errors import TaskNotFoundError
from a2a_flask.runtime import housekeeping
from a2a_flask.store.records import NEVER, Phase
from a2a_flask.testing import connect, crash_after_each_step, pass_time
from tests.support.handlers import Rig
from tests.support.waiting import eventually


@pytest.fixture
def family(make_app, stack):
    """A parent as the handler, and a private skill that is named "work"."""

    def make(parent, child, **config):
        agent, started = Agent("Test", "Under test."), []

        @agent.skill(public=False)
        def work(turn):
            turn.step("start", lambda: started.append(turn.task.id))
            return child(turn)

        agent.handler(parent)
        app = make_app(agent, **{"A2A_DATABASE_URL": "memory://", **config})
        stack.enter_context(app.app_context())
        rig = Rig(agent, app, stack.enter_context(connect(app, caller="alice")))
        rig.started = started
        return rig

    return make


@pytest.fixture
def remote(make_app, stack):
    """Another server, whose tasks wait for the wake "done"."""
    agent, started = Agent("Remote", "Elsewhere."), []

    @agent.handler
    def work(turn):
        turn.step("start", lambda: started.append(turn.task.id))
        return turn.wait_for("done")

    app = make_app(agent, A2A_DATABASE_URL="memory://")

    def finish(value):
        pass_time(app, 0)
        with app.app_context():
            agent.tasks.wake(started[0], "done", value)
        pass_time(app, 0)

    client = stack.enter_context(connect(app))
    return SimpleNamespace(app=app, client=client, started=started, finish=finish)


def fan_out(turn):
    children = [turn.spawn(word, skill="work") for word in turn.text.split()]
    return " ".join(task.text for task in turn.join(children))


def shout(turn):
    return turn.text.upper()


def await_wake(turn):
    return turn.wait_for("done")


def test_each_child_starts_once_and_results_are_in_order(family, any_database):
    rig = family(fan_out, shout, A2A_DATABASE_URL=any_database)
    with crash_after_each_step(rig.app):
        task = rig.start("a b a c")
    assert (task.state, task.text, len(rig.started)) == (TaskState.COMPLETED, "A B A C", 4)


def test_a_parent_sleeps_until_its_last_child_ends(family, any_database):
    runs = []
    rig = family(
        lambda turn: runs.append(1) or fan_out(turn), await_wake, A2A_DATABASE_URL=any_database
    )
    task = rig.start("x " * 10)
    for child in rig.started:
        assert len(runs) == 1
        rig.tasks.wake(child, "done", "y")
        rig.pass_time(0)
    assert (rig.client.get_task(task).text.split(), len(runs)) == (["y"] * 10, 2)


def test_more_parents_than_places_do_not_deadlock(family):
    rig = family(fan_out, shout, A2A_MAX_RUNNING=2)
    tasks = [rig.client.send("a b", wait=False) for _ in range(8)]
    rig.pass_time(0)
    assert {rig.client.get_task(task).text for task in tasks} == {"A B"}


def test_a_caller_can_neither_list_nor_read_nor_cancel_a_child(family, any_database):
    rig = family(fan_out, await_wake, A2A_DATABASE_URL=any_database)
    task = rig.start("a")
    assert [each.id for each in rig.client.list_tasks()] == [task.id]
    for ask in rig.client.get_task, rig.client.cancel:
        with pytest.raises(TaskNotFoundError):
            ask(rig.started[0])


def test_a_private_skill_is_only_the_apps(family):
    rig = family(lambda turn: "general", shout)
    assert "work" not in [skill.id for skill in rig.client.card.skills]
    assert rig.client.send("a", skill="work").text == "general"
    assert rig.tasks.wait(rig.tasks.submit("a", skill="work").id, 10).text == "A"
    with pytest.raises(InvalidParamsError, match="no skill 'wrok'"):
        rig.tasks.submit("a", skill="wrok")


def test_a_failed_child_is_returned(family):
    def parent(turn):
        return turn.join([turn.spawn("a", skill="work")])[0].state.name

    assert family(parent, lambda turn: 1 / 0).start().text == "FAILED"


def test_childrens_questions_come_one_at_a_time_and_each_gets_its_answer(family, any_database):
    def child(turn):
        return f"{turn.text}={turn.ask(f'Which {turn.text}?').text}"

    rig = family(fan_out, child, A2A_DATABASE_URL=any_database)
    task, answers = rig.start("day town"), {"Which day?": "Friday", "Which town?": "Oslo"}
    while answers:
        task = rig.start(answers.pop(task.status.message.text), task=task)
    assert task.text == "day=Friday town=Oslo"


def test_show_names_a_tasks_parent_and_children(family, any_database):
    rig = family(fan_out, await_wake, A2A_DATABASE_URL=any_database)
    task = rig.start("a b")
    rig.tasks.cancel(rig.started[0])

    def shown(task_id, *options):
        return rig.app.test_cli_runner().invoke(args=["a2a", "show", task_id, *options]).output

    children = json.loads(shown(task.id, "--json"))["children"]
    states = {each["id"]: each["state"].upper() for each in children}
    assert states == dict(zip(rig.started, ["CANCELED", "WORKING"], strict=True))
    assert all(child in shown(task.id) and task.id in shown(child) for child in rig.started)


def test_wait_any_hears_a_wake_while_a_child_asks(family):
    def parent(turn):
        return turn.wait_any([turn.spawn("a", skill="work"), "stop"])[1]

    rig = family(parent, lambda turn: turn.ask("Which day?").text)
    task = rig.start()
    assert task.state is TaskState.INPUT_REQUIRED
    assert rig.wake(task, "stop", "stopped").text == "stopped"


def test_a_retry_has_the_wake_that_wait_any_took(family):
    divisors = [0, 1]

    def parent(turn):
        _, value = turn.wait_any([turn.spawn("a", skill="work"), "approve"])
        turn.step("divide", lambda: 1 / divisors.pop(0))
        return value

    rig = family(parent, await_wake)
    failed = rig.wake(rig.start(), "approve", "yes")
    again = rig.runtime.intake.retry(rig.runtime.store.task(failed.id))
    rig.pass_time(0)
    assert rig.tasks.get(again.id).text == "yes"


@pytest.mark.parametrize("first", ["child", "wake", "timeout"])
def test_wait_any_gives_the_first_in_every_run(family, first):
    seen = []

    def parent(turn):
        child = turn.spawn("a", skill="work")
        try:
            thing, value = turn.wait_any([child, "stop"], timeout=60)
            seen.append(("child", value.text) if thing == child else ("wake", value))
        except TimeoutError:
            seen.append(("timeout", "v"))
        turn.wait_for("end")

    rig = family(parent, await_wake)
    task = rig.start()
    events = {
        "child": lambda: rig.tasks.wake(rig.started[0], "done", "v"),
        "wake": lambda: rig.tasks.wake(task.id, "stop", "v"),
        "timeout": lambda: rig.pass_time(61),
    }
    for happen in events.pop(first), *events.values():
        happen()
        rig.pass_time(0)
    assert rig.wake(task, "end").state is TaskState.COMPLETED
    assert seen == [(first, "v")] * 2


@pytest.mark.parametrize("end", ["cancel", "fail", "complete"])
def test_any_end_cancels_the_open_children(family, any_database, end):
    def parent(turn):
        turn.spawn("a", skill="work")
        return str(1 / turn.wait_for("go"))

    rig = family(parent, await_wake, A2A_DATABASE_URL=any_database)
    task = rig.start()
    rig.client.cancel(task) if end == "cancel" else rig.wake(task, "go", int(end == "complete"))
    rig.pass_time(0)
    assert rig.tasks.get(rig.started[0]).state is TaskState.CANCELED


def test_a_chain_of_children_has_an_end(rig):
    tasks = set()

    def handler(turn):
        tasks.add(turn.task.id)
        return turn.join([turn.spawn("deeper")])[0].state.name

    assert (rig(handler).start().state, len(tasks)) == (TaskState.COMPLETED, 17)


def test_a_retry_starts_canceled_children_anew_and_keeps_finished_ones(family):
    divisors = [0, 1]

    def parent(turn):
        quick, slow = (turn.spawn(word, skill="work") for word in ("quick", "slow"))
        turn.join([quick])
        turn.step("divide", lambda: 1 / divisors.pop(0))
        return " ".join(task.text for task in turn.join([quick, slow]))

    rig = family(parent, lambda turn: "q" if turn.text == "quick" else await_wake(turn))
    failed = rig.start()
    again = rig.runtime.intake.retry(rig.runtime.store.task(failed.id))
    rig.pass_time(0)
    rig.tasks.wake(rig.started[-1], "done", "s")
    rig.pass_time(0)
    assert (rig.tasks.get(again.id).text, len(rig.started)) == ("q s", 3)


def test_an_ended_child_is_kept_while_its_parent_is_open(family):
    rig = family(lambda turn: fan_out(turn) + turn.wait_for("go"), shout)
    task, store = rig.start("a"), rig.runtime.store
    child = store.task(rig.started[0])
    assert not list(housekeeping.over_by(store, [child], NEVER))
    rig.wake(task, "go", "!")
    assert list(housekeeping.over_by(store, [child], NEVER)) == [child]


def test_a_child_on_another_server_is_looked_at_until_it_ends(rig, remote):
    parent = rig(lambda turn: turn.join([turn.spawn("a", to=remote.client)])[0].text)
    task = parent.start()
    parent.pass_time(30)
    remote.finish("far")
    parent.pass_time(30)
    assert (parent.client.get_task(task).text, len(remote.started)) == ("far", 1)


def test_a_child_on_another_server_is_canceled_with_its_parent(rig, remote):
    parent = rig(lambda turn: turn.join([turn.spawn("a", to=remote.client)])[0].text)
    task = parent.start()
    pass_time(remote.app, 0)
    parent.client.cancel(task)
    parent.pass_time(0)
    assert remote.client.get_task(remote.started[0]).state is TaskState.CANCELED


def test_delegate_parks_while_the_other_task_does(rig, remote):
    parent = rig(lambda turn: delegate(turn, remote.client))
    task = parent.start()
    assert parent.runtime.store.task(task.id).phase is Phase.PARKED
    remote.finish("far")
    parent.pass_time(30)
    assert (parent.client.get_task(task).text, len(remote.started)) == ("far", 1)


def test_a_delegations_cancel_outlasts_an_outage(rig, remote):
    parent, serve = rig(lambda turn: delegate(turn, remote.client)), remote.app.wsgi_app
    task = parent.start()
    remote.app.wsgi_app = ServiceUnavailable()
    parent.client.cancel(task)
    parent.pass_time(5)
    assert parent.runtime.store.task(task.id).phase is Phase.OWING
    remote.app.wsgi_app = serve
    parent.pass_time(60)
    assert remote.client.get_task(remote.started[0]).state is TaskState.CANCELED


def test_a_circle_of_delegations_has_an_end(rig):
    tasks = set()
    agent = rig(lambda turn: tasks.add(turn.task.id) or delegate(turn, agent.client))
    assert (agent.client.send("go").state, len(tasks)) == (TaskState.FAILED, 17)


def test_a_step_that_ends_while_a_cancel_is_on_its_way_is_undone_though_its_process_dies(
    rig, monkeypatch
):
    go, booked, undone = threading.Event(), threading.Event(), []

    def handler(turn):
        go.wait(60)
        turn.step("book", lambda: "seat", undo=undone.append)
        booked.set()
        turn.sleep(60)

    agent = rig(handler, A2A_LEASE_SECONDS=1)
    task, log = agent.client.send("go", wait=False), agent.runtime.log
    commit = log.commit
    monkeypatch.setattr(
        log, "commit", lambda change: (go.set(), booked.wait(60), commit(change))[2]
    )
    monkeypatch.setattr(agent.runtime.supervisor, "_call_for_cleanup", lambda attempt: None)
    agent.client.cancel(task)
    assert eventually(lambda: undone) == ["seat"]
