"""What befalls a task while it waits for another: a drain, an outage, a refusal, an early reply."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from werkzeug.exceptions import InternalServerError, ServiceUnavailable, Unauthorized

from a2a_flask import A2AError, TaskState, delegate
from a2a_flask.protocol.errors import UnavailableError, UnsupportedOperationError
from a2a_flask.store.base import StoreError
from tests.support.waiting import eventually
from tests.turn.mishaps import retried
from tests.turn.styles import GATHERED, PLAIN


@pytest.fixture(params=[PLAIN, GATHERED], ids=repr)
def blocked(request, rig):
    """A turn in ``agent.tasks.wait``, for a task that is parked until the wake "done"."""
    others = []

    async def handler(turn):
        if turn.text == "other":
            return turn.wait_for("done")
        return agent.tasks.wait(others[0].id).state.name

    agent = rig(request.param.handler(handler))
    others.append(agent.start("other"))
    task = agent.client.send("wait", wait=False)
    claim = eventually(lambda: agent.runtime.drain.running.get(task.id))
    eventually(lambda: claim.waits_for_tasks == 1)
    return SimpleNamespace(agent=agent, task=task, other=others[0], claim=claim)


def assert_it_still_waits(blocked):
    blocked.agent.tasks.cancel(blocked.other.id)
    assert blocked.claim.stopped.wait(30)
    eventually(lambda: blocked.agent.tasks.get(blocked.task.id).state.ended)
    assert blocked.agent.tasks.get(blocked.task.id).text == "CANCELED"
    assert blocked.claim.waits_for_tasks == 0


def test_a_turn_that_waits_for_a_task_waits_on_in_a_drain(blocked):
    blocked.agent.runtime.begin_draining(60)
    eventually(lambda: blocked.other.id not in blocked.agent.runtime.log.watcher._channels)
    assert_it_still_waits(blocked)


def test_a_turn_that_waits_for_a_task_waits_on_in_an_outage(blocked, monkeypatch):
    runtime, refusals = blocked.agent.runtime, []

    def refuse(*_):
        refusals.append(1)
        raise StoreError("The store is down.")

    with monkeypatch.context() as outage:
        outage.setattr(runtime.log.watcher, "blind_for", lambda: 10)
        outage.setattr(runtime.store, "task", refuse)
        eventually(lambda: len(refusals) > 1)
    assert_it_still_waits(blocked)


def test_a_turn_that_waits_for_a_task_stops_when_it_is_canceled(blocked):
    blocked.agent.client.cancel(blocked.task)
    eventually(lambda: not blocked.claim.waits_for_tasks)
    assert blocked.other.id not in blocked.agent.runtime.drain.running


@pytest.fixture
def far(rig):
    """Another server, whose tasks wait for the wake "done"."""
    far = rig(lambda turn: turn.wait_for("done"))
    serve = far.app.wsgi_app

    def answer_with(error=None):
        far.app.wsgi_app = error or serve

    def finish():
        answer_with()
        with far.app.app_context():
            far.wake(far.tasks.list()[0], "done", "far")

    far.answer_with, far.finish = answer_with, finish
    return far


WAYS = {
    "join": lambda turn, client: turn.join([turn.spawn("a", to=client)])[0].text,
    "delegate": delegate,
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@each_way
def test_a_lasting_refusal_ends_the_wait_the_same_in_every_run(far, rig, way):
    met = []

    def handler(turn):
        try:
            way(turn, far.client)
        except A2AError as error:
            met.append(type(error).__name__)
        turn.wait_for("go")

    agent = rig(handler)
    task = agent.start()
    far.answer_with(Unauthorized())
    agent.pass_time(100)
    far.finish()
    assert agent.wake(task, "go").state is TaskState.COMPLETED
    assert met == ["UnauthenticatedError"] * 2


@each_way
def test_a_task_that_a_refusal_failed_can_be_retried(far, rig, way):
    agent = rig(lambda turn: way(turn, far.client))
    task = agent.start()
    far.answer_with(Unauthorized())
    agent.pass_time(100)
    assert agent.client.get_task(task).state is TaskState.FAILED
    far.answer_with()
    agent.pass_time(100)
    again = retried(agent, task)
    far.finish()
    agent.pass_time(5)
    assert agent.client.get_task(again).text == "far"


def test_outages_and_brief_refusals_are_waited_out(far, rig):
    agent = rig(lambda turn: delegate(turn, far.client))
    task = agent.start()
    for error, seconds in [
        (Unauthorized(), 20),
        (None, 20),
        (ServiceUnavailable(), 100),
        (InternalServerError(), 200),
        (Unauthorized(), 50),
    ]:
        far.answer_with(error)
        agent.pass_time(seconds)
    far.finish()
    agent.pass_time(300)
    assert agent.client.get_task(task).text == "far"


@pytest.fixture
def rung(rig):
    """An agent that asks beside a wait. The run that ``ring`` starts stays until it is let go."""
    stays, is_let_go, is_running = threading.Event(), threading.Event(), threading.Event()
    questions = ["Which day?"]

    async def handler(turn):
        if stays.is_set():
            is_running.set()
            await asyncio.to_thread(is_let_go.wait, 30)

        async def ask():
            return turn.ask(questions[-1]).text

        async def wait():
            return turn.wait_for("sibling")

        return (await asyncio.gather(ask(), wait()))[0]

    agent = rig(handler)

    def ring():
        stays.set()
        with agent.app.app_context():
            agent.tasks.wake(agent.tasks.list()[0].id, "sibling")
        assert is_running.wait(30)

    def meanwhile(reply):
        ring()
        with ThreadPoolExecutor(1) as pool:
            replying = pool.submit(reply)
            time.sleep(0.2)  # if the reply is slower, it finds the question shown, and is taken
            is_let_go.set()
            return replying.result()

    agent.ring, agent.meanwhile, agent.questions = ring, meanwhile, questions
    yield agent
    is_let_go.set()


@pytest.mark.parametrize("named", [True, False])
def test_a_reply_is_taken_while_a_sibling_wait_has_the_task_running(rung, named):
    task = rung.start()
    answered = rung.meanwhile(lambda: rung.client.send("Friday", task=task if named else task.id))
    assert (answered.state, answered.text) == (TaskState.COMPLETED, "Friday")


def test_a_reply_that_waited_goes_to_no_other_question(rung):
    task = rung.start()
    rung.questions.append("Which town?")
    with pytest.raises(UnsupportedOperationError, match="is closed"):
        rung.meanwhile(lambda: rung.client.send("Friday", task=task.id))


def test_a_reply_that_cannot_wait_any_longer_is_told_to_come_again(rung, monkeypatch):
    monkeypatch.setattr("a2a_flask.runtime.intake._REPLY_SECONDS", 0)
    task = rung.start()
    rung.ring()
    with pytest.raises(UnavailableError, match="still open") as refusal:
        rung.client.send("Friday", task=task)
    assert refusal.value.retry_after == 1


@each_way
def test_an_answer_is_passed_on_to_a_task_that_runs_for_a_sibling_wait(rung, rig, way):
    agent = rig(lambda turn: way(turn, rung.client))
    task = agent.client.send("go")
    answered = rung.meanwhile(lambda: agent.client.send("Friday", task=task))
    assert (answered.state, answered.text) == (TaskState.COMPLETED, "Friday")


def test_the_question_that_is_shown_stays_whichever_branch_is_first(rig):
    order = ["Day?", "Town?"]

    async def handler(turn):
        async def ask(question):
            return turn.ask(question).text

        async def wait():
            return turn.wait_for("sibling")

        await asyncio.gather(*map(ask, order), wait())

    agent = rig(handler)
    task = agent.start()
    order.reverse()
    assert agent.wake(task, "sibling").status.message.text == task.status.message.text


def test_wait_any_has_a_far_child_that_ended_while_a_question_was_shown(far, rig):
    def handler(turn):
        if turn.text == "ask":
            return turn.ask("Which day?").text
        children = [turn.spawn("a", to=far.client), turn.spawn("ask")]
        return turn.wait_any(children, timeout=600)[1].text

    agent = rig(handler)
    task = agent.start()
    assert task.state is TaskState.INPUT_REQUIRED
    far.finish()
    agent.pass_time(601)
    assert agent.client.get_task(task).text == "far"
