"""``agent.tasks`` and ``flask a2a wake``."""

import pytest
import requests
from flask import Flask

from a2a_flask import Agent, InvalidParamsError, TaskState
from a2a_flask.protocol.errors import TaskNotCancelableError, TaskNotFoundError
from a2a_flask.server import agent_tasks, listing
from a2a_flask.store.sql import tasks as sql_tasks
from a2a_flask.testing import connect


def waiter(turn):
    return f"{turn.caller} {turn.tenant} {turn.wait_for('go')}"


def test_a_script_submits_wakes_and_waits_but_runs_no_turn(rig, shared_database):
    script = rig(lambda _: "ran in the script", A2A_DATABASE_URL=shared_database)
    task = script.tasks.submit("hello", caller="bob", tenant="acme")
    assert script.tasks.wake(task.id, "go", "early")
    with pytest.raises(TimeoutError, match="still SUBMITTED"):
        script.tasks.wait(task.id, 0.05)

    server = rig(waiter, A2A_DATABASE_URL=shared_database)
    server.pass_time(0)
    with script.app.app_context():
        assert script.tasks.wait(task.id, 30).text == "bob acme early"
    assert not script.runtime.serving
    with connect(server.app, caller="bob", tenant="acme") as bob:
        assert [each.id for each in bob.list_tasks()] == [task.id]


def test_waiting_follows_a_task_that_another_process_runs(rig, shared_database):
    server = rig(lambda turn: turn.wait_until(0.2), A2A_DATABASE_URL=shared_database)
    task = server.start()
    script = rig(waiter, A2A_DATABASE_URL=shared_database)
    assert script.tasks.wait(task.id).state is TaskState.COMPLETED


def test_a_key_makes_one_task(rig):
    agent = rig(waiter)
    task = agent.tasks.submit("hello", key="order-1")
    agent.tasks.cancel(task.id)
    again = agent.tasks.submit("hello", key="order-1")
    assert (again.id, again.state) == (task.id, TaskState.CANCELED)
    with pytest.raises(InvalidParamsError):
        agent.tasks.submit("something else", key="order-1")
    with pytest.raises(TaskNotCancelableError):
        agent.tasks.cancel(task.id)


def test_listing_is_over_all_callers(rig, any_database):
    tasks = rig(waiter, A2A_DATABASE_URL=any_database).tasks
    ids = [tasks.submit("x", caller=caller, context_id="c").id for caller in ("ann", 7)]
    ids.append(tasks.cancel(tasks.submit("x", caller="ann").id).id)

    def found(**filters):
        return sorted(ids.index(task.id) for task in tasks.list(**filters))

    assert (found(), found(caller="ann"), found(caller=7)) == ([0, 1, 2], [0, 2], [1])
    assert (found(state=TaskState.CANCELED), found(context_id="c")) == ([2], [0, 1])
    assert (
        found(caller="ann", context_id="c") == found(caller="ann", state=TaskState.SUBMITTED) == [0]
    )


def test_listing_reads_only_the_rows_that_match(rig, monkeypatch):
    tasks = rig(waiter).tasks
    for _ in range(5):
        tasks.submit("x", caller="bob")
    hers = tasks.submit("x", caller="ann", tenant="acme", context_id="c")
    read, make_row = [], sql_tasks._task_row
    monkeypatch.setattr(sql_tasks, "_task_row", lambda row: read.append(row[0]) or make_row(row))
    assert tasks.list(caller="ann") == tasks.list(context_id="c") == [hers]
    assert set(read) == {hers.id}


def test_a_long_list_reads_a_task_when_it_is_reached_and_works_as_a_list(rig, monkeypatch):
    tasks = rig(waiter).tasks
    made = [tasks.submit(str(number)) for number in range(5)][::-1]
    read, read_task = [], agent_tasks.read_task
    monkeypatch.setattr(listing, "MOST_HELD", 2)
    monkeypatch.setattr(agent_tasks, "read_task", lambda *a: read.append(a) or read_task(*a))
    listed = tasks.list()
    assert (len(listed), listed[-1], listed[:2], len(read)) == (5, made[-1], made[:2], 3)
    assert list(listed) == made == list(reversed(listed))[::-1]
    assert listed == made == [] + listed.copy()  # noqa: RUF005
    listed.sort(key=lambda task: task.id)
    assert (listed.pop(), len(listed), listed[0]) == (made[0], 4, made[-1])


@pytest.mark.parametrize("call", ["get", "wait", "cancel", "wake"])
def test_an_unknown_task_and_another_agents_are_not_found(make_app, call):
    app, other = make_app(mine := Agent("Mine", "Mine.")), Agent("Other", "Other.")
    other.handler(waiter)
    app.register_blueprint(other.blueprint, url_prefix="/other")
    with app.app_context():
        for task_id in ("no such\0task", other.tasks.submit("x").id):
            with pytest.raises(TaskNotFoundError):
                getattr(mine.tasks, call)(task_id, *["go"] * (call == "wake"))


def test_it_says_what_it_needs():
    agent = Agent("Lone", "Lone.")
    with pytest.raises(RuntimeError, match="app_context"):
        agent.tasks.get("x")
    with Flask("other").app_context(), pytest.raises(RuntimeError, match="Register"):
        agent.tasks.get("x")


def test_a_view_under_the_development_server_gets_its_task_run(make_app, serve):
    agent = Agent("Echo", "Echo.")
    agent.handler(lambda turn: turn.text)
    app = make_app(agent)
    app.add_url_rule("/own", "own", lambda: agent.tasks.wait(agent.tasks.submit("hi").id, 30).text)
    assert requests.get(f"{serve(app)}/own").text == "hi"


def test_the_wake_command(rig):
    agent = rig(waiter)
    task = agent.start()

    def wake(*arguments):
        result = agent.app.test_cli_runner().invoke(args=["a2a", "wake", *arguments])
        return result.exit_code, result.output

    assert "Quote it for the shell" in wake(task.id, "go", "{approved: true}")[1]
    assert wake("unknown", "go")[0] == 1
    assert wake(task.id, "go", '{"approved": true}') == (0, f"Woke {task.id}.\n")
    assert "that wait is over" in wake(task.id, "go")[1]
    assert agent.client.wait(task).text == "alice None {'approved': True}"
