"""Delegation to a task that waits, over every binding."""

import asyncio
import io
import threading

import pytest

from a2a_flask import (
    Agent,
    AuthRequired,
    Client,
    Completed,
    InputRequired,
    Rejected,
    TaskState,
    delegate,
)
from a2a_flask.testing import connect
from tests.support.office import Count
from tests.support.waiting import eventually


def texts(task):
    return [artifact.text for artifact in task.artifacts]


@pytest.fixture
def pair(rig, reach):
    """Returns a client of an agent that delegates to this handler's, and the rig of that."""

    def make(handler):
        front = rig(lambda turn: delegate(turn, client))
        # Last, so that ``tasks`` finds its app context.
        back = rig(handler)
        client = reach(back.app)()
        return front.client, back

    return make


def sign_in(agent, name, value):
    (task,) = agent.tasks.list()
    assert agent.tasks.wake(task.id, name, value)


def test_a_parked_task_is_followed_through_its_wake_or_canceled(pair):
    def export(turn):
        yield "before "
        yield turn.wait_for("go")

    front, back = pair(export)
    woken, canceled = (front.send(text, wait=False) for text in ("woken", "canceled"))
    eventually(lambda: all(front.get_task(task).artifacts for task in (woken, canceled)))
    back.pass_time(0)
    remote = {task.history[0].text: task.id for task in back.tasks.list()}
    back.tasks.wake(remote["woken"], "go", "after")
    assert texts(front.wait(woken)) == ["before after"]
    front.cancel(canceled)
    assert back.tasks.wait(remote["canceled"], 30).state is TaskState.CANCELED


def test_a_reply_finds_out_whether_an_authorization_has_come(pair):
    def act(turn):
        yield "one "
        yield turn.wait_for("bank", status=AuthRequired("Sign in at the bank"))
        yield turn.wait_for("shop", status=AuthRequired("Sign in at the shop"))

    front, back = pair(act)
    task = front.send("Not yet", task=front.send("go"))
    assert (task.status.message.text, texts(task)) == ("Sign in at the bank", ["one "])
    sign_in(back, "bank", "two ")
    task = front.send("Done", task=task)
    assert task.status.message.text == "Sign in at the shop"
    sign_in(back, "shop", "three")
    back.pass_time(0)
    task = front.send("Done", task=task)
    assert (task.state, texts(task)) == (TaskState.COMPLETED, ["one two three"])


def test_a_late_answer_does_not_go_to_the_next_question(pair):
    def act(turn):
        try:
            turn.ask("Keep it?", timeout=60)
        except TimeoutError:
            return f"Delete: {turn.ask('Delete it?').text}"

    front, back = pair(act)
    task = front.send("go")
    back.pass_time(60)
    task = front.send("yes", task=task)
    assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "Delete it?")
    assert front.send("no", task=task).text == "Delete: no"


def test_a_skill_hands_its_input_to_an_agent_that_takes_only_json(make_app, stack):
    strict = Agent("Strict", "Takes JSON.", input_modes=["application/json"])
    strict.handler(lambda turn: turn.data)
    front = Agent("Front", "Has a skill.")

    @front.skill(input=Count)
    def relay(turn, request):
        return delegate(turn, back)

    back, client = (
        stack.enter_context(connect(make_app(agent, A2A_DATABASE_URL="memory://")))
        for agent in (strict, front)
    )
    assert client.send({"n": 1}, skill="relay").data == {"n": 1}


def test_a_file_is_passed_on_as_its_link(rig, tmp_path):
    back = rig(lambda turn: turn.file(io.BytesIO(b"figures"), name="a.csv"))

    def handler(turn):
        delegate(turn, back.client)
        turn.wait_for("go")

    front = rig(handler)
    (artifact,) = front.wake(front.start(), "go").artifacts
    assert back.client.download(artifact.parts[0], tmp_path).read_bytes() == b"figures"


def test_a_question_that_can_get_no_answer_any_more_is_canceled(rig, serve, stack):
    back, deployed = rig(lambda turn: InputRequired("Which day?")), threading.Event()
    inner = stack.enter_context(Client(serve(back.app)))
    front = rig(lambda turn: Rejected() if deployed.is_set() else delegate(turn, inner))
    task = front.client.send("book")
    deployed.set()
    assert front.client.send("Friday", task=task).state is TaskState.REJECTED
    with back.app.app_context():
        eventually(lambda: back.tasks.list()[0].state is TaskState.CANCELED)


def test_a_question_stays_open_while_the_delegation_beside_it_is_parked(rig):
    delegated = threading.Event()

    def work(turn):
        delegated.set()
        return turn.wait_for("go")

    async def handler(turn):
        async def ask():
            await asyncio.to_thread(delegated.wait, 30)
            try:
                turn.ask("Well?")
            finally:
                asked.set()

        await asyncio.gather(asyncio.to_thread(delegate, turn, back.client), ask())

    front, back, asked = rig(handler), rig(work), threading.Event()
    task = front.client.send("go", wait=False)
    assert asked.wait(30)
    back.wake(back.tasks.list()[0], "go", "figures")
    task = front.client.wait(task)
    events = len(front.events(task))
    front.pass_time(600)
    assert (task.state, len(front.events(task))) == (TaskState.INPUT_REQUIRED, events)
    task = front.client.send("Yes", task=task)
    assert (task.state, texts(task)) == (TaskState.COMPLETED, ["figures"])


def test_a_later_run_gets_each_agents_own_outcome_in_any_order_and_at_a_new_address(rig, stack):
    yes, no = rig(lambda turn: Completed()), rig(lambda turn: Rejected())

    def client(agent, host):
        return stack.enter_context(connect(agent.app, url=f"http://{host}.test"))

    agents, outcomes = [client(yes, "yes"), client(no, "no")], []

    def handler(turn):
        outcomes.append([type(delegate(turn, each)) for each in agents])
        turn.wait_for("first")
        turn.wait_for("second")

    front = rig(handler)
    task = front.start()
    agents.reverse()
    front.wake(task, "first")
    agents[:] = [client(no, "moved"), agents[0]]
    front.wake(task, "second")
    assert outcomes == [[Completed, Rejected], [Rejected, Completed], [Completed, Rejected]]
