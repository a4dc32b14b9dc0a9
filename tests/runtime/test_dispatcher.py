"""Who gets the next place: among callers, agents, handlers and processes."""

import os
import signal
import threading
from contextlib import suppress

import pytest

from a2a_flask import Agent, Part, TaskState
from a2a_flask.protocol.errors import UnavailableError
from a2a_flask.runtime import dispatcher
from a2a_flask.server import agent_tasks
from a2a_flask.server.site import EXTENSION
from a2a_flask.store.records import Phase
from a2a_flask.testing import connect
from tests.support.fragile import fragile_agent
from tests.support.waiting import eventually


class Crowd:
    """A handler that notes who runs, and holds all but "now" until it is let go."""

    def __init__(self):
        self.order, self.running, self.most = [], set(), 0
        self._exits = threading.Semaphore(0)

    def __call__(self, turn):
        if turn.text == "park":
            turn.wait_for("go")
        self.order.append(turn.caller)
        self.running.add(turn.task.id)
        self.most = max(self.most, len(self.running))
        while turn.text != "now" and not self._exits.acquire(timeout=0.02):
            turn.sleep(0)
        self.running.remove(turn.task.id)
        return "done"

    def let_go(self, count=1000):
        self._exits.release(count)


def submit(rig, caller, count, text="hold"):
    return [rig.tasks.submit(text, caller=caller) for _ in range(count)]


def all_complete(tasks, among):
    return {among.wait(task.id, 60).state for task in tasks} == {TaskState.COMPLETED}


def test_a_flood_leaves_places_and_backlog_to_another_caller(rig):
    agent = rig(crowd := Crowd(), A2A_MAX_RUNNING=10, A2A_MAX_BACKLOG=20)
    agent.client.send("now")
    flood = submit(agent, "mallory", 9 + 18)
    with pytest.raises(UnavailableError, match="at capacity"):
        submit(agent, "mallory", 1)

    assert agent.client.send("now").text == "done"
    eventually(lambda: len(crowd.running) == 9)
    crowd.let_go()
    assert all_complete(flood, agent.tasks)


@pytest.mark.parametrize("turns_outrun_the_dispatcher", [False, True])
def test_callers_take_turns_at_the_places_that_come_free(
    rig, any_database, monkeypatch, turns_outrun_the_dispatcher
):
    if turns_outrun_the_dispatcher:
        monkeypatch.setattr(dispatcher, "spawn", lambda work, name: work())
    agent = rig(crowd := Crowd(), A2A_MAX_RUNNING=1, A2A_DATABASE_URL=any_database)
    agent.client.send("hold", wait=False)
    tasks = [task for caller in ("ann", "bob", "cy") for task in submit(agent, caller, 3)]
    crowd.let_go()

    assert all_complete(tasks, agent.tasks)
    first, *later = (crowd.order[start : start + 3] for start in (1, 4, 7))
    assert sorted(first) == ["ann", "bob", "cy"]
    assert later == [first, first]


def test_a_flood_of_one_agent_leaves_a_place_to_another(make_app, stack, stage):
    agents = fragile_agent(), fragile_agent("Other")
    app = make_app(agents[0], A2A_MAX_RUNNING=10, STAGE=str(stage.folder))
    app.register_blueprint(agents[1].blueprint, url_prefix="/other")
    flooded, other = (stack.enter_context(connect(app, agent)) for agent in agents)
    for _ in range(12):
        flooded.send("hold", wait=False)

    assert other.send("hello").text == "hello"


def test_parents_that_wait_for_their_own_tasks_lend_their_places(rig):
    def handler(turn):
        if turn.text == "parent":
            return agent.tasks.wait(agent.tasks.submit("child").id, 60).text
        return "from the child"

    agent = rig(handler, A2A_MAX_RUNNING=2)
    parents = [agent.client.send("parent", wait=False) for _ in range(6)]
    assert {agent.client.wait(task, timeout=60).text for task in parents} == {"from the child"}


def test_handlers_that_wait_in_an_endless_chain_are_stopped(rig, monkeypatch, caplog):
    monkeypatch.setattr(agent_tasks, "_MOST_WAITING", 3)
    agent = rig(lambda _: agent.tasks.wait(agent.tasks.submit("on").id).text, A2A_MAX_RUNNING=2)
    assert "reference" in agent.client.send("go").text
    assert "Use turn.spawn and turn.join" in caplog.text


@pytest.mark.parametrize("text", ["hold", "park"])
def test_turns_that_start_from_the_store_wait_for_memory(rig, text):
    agent = rig(crowd := Crowd(), A2A_MAX_BODY_BYTES=100_000)
    agent.client.send("now")
    # Each is reckoned at 2 MB, of the 5 MB that all share.
    heavy = [agent.tasks.submit([Part(text=text), {"rows": [0] * 20_000}]) for _ in range(5)]
    for task in heavy * (text == "park"):
        eventually(lambda: agent.runtime.store.task(task.id).phase is Phase.PARKED)  # noqa: B023
    for task in heavy * (text == "park"):
        agent.tasks.wake(task.id, "go")

    eventually(lambda: len(crowd.running) == 2)
    eventually(lambda: agent.runtime.store.count_in_phase("Test", Phase.WAITING) == 3)
    assert agent.tasks.wait(agent.tasks.submit("now", caller="bob").id, 60).text == "done"
    assert len(crowd.running) == 2
    crowd.let_go()
    assert all_complete(heavy, agent.tasks)


@pytest.mark.whole_matrix
def test_concurrency_holds_over_processes_and_parked_tasks_do_not_count(rig, shared_database):
    crowd = Crowd()
    one, two = (rig(crowd, concurrency=2, A2A_DATABASE_URL=shared_database) for _ in range(2))
    parked = [one.start("park") for _ in range(3)]
    tasks = [each.client.send("hold", wait=False) for each in [one, two] * 3]
    for task in parked:
        two.tasks.wake(task.id, "go")

    eventually(lambda: len(crowd.running) == 2)
    eventually(lambda: one.runtime.store.count_in_phase("Test", Phase.WAITING) == 7)
    crowd.let_go()
    assert all_complete(parked + tasks, two.tasks)
    assert crowd.most == 2


def test_a_skill_at_its_limit_holds_up_no_other(make_app, stack):
    agent, crowd = Agent("Test", "Under test."), Crowd()
    agent.skill(id="scarce", concurrency=1)(lambda turn: crowd(turn))
    agent.skill(id="free")(lambda turn: "at once")
    client = stack.enter_context(connect(make_app(agent)))
    scarce = [client.send("hold", skill="scarce", wait=False) for _ in range(30)]

    assert client.send("go", skill="free").text == "at once"
    crowd.let_go()
    assert {client.wait(task).text for task in scarce} == {"done"}
    assert crowd.most == 1


@pytest.mark.parametrize("concurrency", [0, 1.5, True, "2"])
def test_concurrency_is_a_count(concurrency):
    with pytest.raises(ValueError, match="concurrency must be a whole number"):
        Agent("Test", "Under test.").handler(concurrency=concurrency)


def test_an_old_worker_leaves_a_new_skills_tasks_to_one_that_has_it(make_app, stack):
    def version(*skills):
        agent = Agent("Shop", "Sells.")
        for name in skills:
            agent.skill(id=name)(lambda turn: f"{turn.ask('Sure?').text} {turn.wait_for('go')}")
        app = make_app(agent, A2A_LEASE_SECONDS=1)
        return agent, app.extensions[EXTENSION].runtime, stack.enter_context(connect(app))

    _, old_runtime, old = version("old")
    agent, new_runtime, new = version("old", "new")
    task = new.send("go", skill="new")
    with pytest.MonkeyPatch.context() as busy:
        busy.setattr(new_runtime.dispatcher._places, "take", lambda *_: None)
        old.send("Yes", task=task, wait=False)
        assert old.send("go", skill="old").state is TaskState.INPUT_REQUIRED
        assert old_runtime.store.task(task.id).phase is Phase.WAITING
    eventually(lambda: old_runtime.store.task(task.id).phase is Phase.PARKED)
    with pytest.MonkeyPatch.context() as busy:
        busy.setattr(new_runtime.dispatcher, "_resume_due", lambda: None)
        with new_runtime._app.app_context():
            agent.tasks.wake(task.id, "go", "woken")
        assert old.wait(task, timeout=60).text == "Yes woken"


def test_a_task_that_kills_its_worker_is_found_out_and_its_neighbours_complete(
    start, client_of, stage
):
    client = client_of(start(RETRIES=1, A2A_LEASE_SECONDS=1))
    neighbours = [client.send("hold", wait=False) for _ in range(3)]
    poison = client.send("hold never", wait=False)

    def kill_its_worker(attempt):
        with suppress(ProcessLookupError):
            os.kill(stage.pid_running(poison, attempt), signal.SIGKILL)

    for attempt in (1, 2, 3):
        for task in neighbours:
            stage.pid_running(task, attempt)
        kill_its_worker(attempt)
    stage.mark("go")
    kill_its_worker(4)

    assert client.wait(poison).state is TaskState.FAILED
    assert [client.wait(task).text for task in neighbours] == ["attempt 4"] * 3
    assert stage.attempts(poison) == [1, 2, 3, 4]
