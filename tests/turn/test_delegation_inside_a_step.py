"""A step that delegates, as a framework's tool does: its questions, its crashes and its cancel."""

import asyncio

import pytest
from flask import Flask
from werkzeug.exceptions import ServiceUnavailable

from a2a_flask import Agent, Bearer, Client, TaskState, delegate
from a2a_flask.log import notes
from a2a_flask.store.records import Phase
from a2a_flask.testing import connect, crash_after_each_step
from tests.support.waiting import eventually
from tests.turn.styles import GATHERED, PLAIN, every_style, parallel_styles

both_styles = pytest.mark.parametrize("style", [PLAIN, GATHERED], ids=repr)


class Hotel:
    """An agent that shows a task only to the token that made it. It asks, or waits for a wake."""

    def __init__(self, make_app):
        self.agent = Agent("Hotel", "Books.")
        self.agent.authenticate(Bearer(), optional=True)(lambda token: token)
        self.agent.handler(self.book)
        self.app = make_app(self.agent, A2A_DATABASE_URL="memory://")

    def book(self, turn):
        if turn.text == "slowly":
            return turn.wait_for("done")
        return f"{turn.text} {turn.ask(f'{turn.text}: day?').text} {turn.ask('Beds?').text}"

    @property
    def tasks(self):
        with self.app.app_context():
            return self.agent.tasks.list()

    @property
    def states(self):
        return [task.state for task in self.tasks]


@pytest.fixture
def hotel(make_app, stack):
    hotel = Hotel(make_app)
    hotel.client = stack.enter_context(connect(hotel.app, token="ours"))
    return hotel


@pytest.mark.parametrize("cancels", [False, True])
def test_a_step_joins_a_child_whose_questions_are_passed_on(rig, hotel, cancels):
    def handler(turn):
        def tool():
            return turn.join([turn.spawn("Oslo", to=hotel.client)])[0].text

        return f"The tool said {turn.step('tool', tool)}"

    agent = rig(handler)
    task = agent.client.send("Monday", task=agent.client.send("go"))
    assert task.status.message.text == "Beds?"
    task = agent.client.cancel(task) if cancels else agent.client.send("2", task=task)
    eventually(lambda: hotel.states == [task.state])
    assert cancels or task.text == "The tool said Oslo Monday 2"


@pytest.mark.parametrize("end", ["wake", "cancel", "timeout"])
def test_a_step_that_joins_is_called_once_however_long_its_child_takes(rig, hotel, end):
    calls = []

    def handler(turn):
        def tool():
            calls.append("tool")
            child = turn.spawn("slowly", to=hotel.client)
            return turn.join([child], timeout=0.1 if end == "timeout" else None)[0].text

        return turn.step("tool", tool)

    agent = rig(handler)
    task = agent.client.send("go", wait=False)
    (theirs,) = eventually(lambda: hotel.tasks)
    if end == "wake":
        with hotel.app.app_context():
            hotel.agent.tasks.wake(theirs.id, "done", "booked")
        assert agent.client.wait(task).text == "booked"
    elif end == "cancel":
        agent.client.cancel(task)
    eventually(
        lambda: hotel.states == [TaskState.COMPLETED if end == "wake" else TaskState.CANCELED]
    )
    agent.pass_time(0)
    assert calls == ["tool"]


def with_a_tool(style, client, calls, undone=None):
    """A handler whose step notes each of its calls, does an inner step, and delegates."""

    async def handler(turn):
        async def tool(city):
            calls.append("tool")
            await style.step(turn, "pay", lambda: calls.append("pay"))
            state = delegate(turn, client, city).state.name
            await style.step(turn, "thank", lambda: calls.append("thank"))
            return state

        if undone is not None:
            await style.step(turn, "seat", lambda: "12A", undo=undone.append)
        return await style.step(turn, "tool", style.function(tool), turn.text)

    return style.handler(handler)


def following(agent):
    """Start a task, and return it once it has stored which task of the hotel's it follows."""
    task = agent.client.send("slowly", wait=False)

    def has_noted_it():
        records = notes.records(agent.runtime.store.notes(task.id)).values()
        return any("open" in record.detail for record in records)

    eventually(has_noted_it)
    return task


@every_style
def test_questions_are_passed_on_and_inner_steps_are_done_once(rig, hotel, style):
    calls = []
    agent = rig(with_a_tool(style, hotel.client, calls))
    task = agent.start("Oslo")
    assert (task.state, task.status.message.text) == (TaskState.INPUT_REQUIRED, "Oslo: day?")
    with crash_after_each_step(agent.app):
        task = agent.start("2", task=agent.start("Friday", task=task))
    assert [each.text for each in task.artifacts] == ["Oslo Friday 2", "COMPLETED"]
    assert [each for each in calls if each != "tool"] == ["pay", "thank"]
    assert hotel.states == [TaskState.COMPLETED]


@parallel_styles
def test_steps_that_delegate_at_once_each_get_their_own_answers(rig, hotel, style):
    async def handler(turn):
        async def tool(city):
            return delegate(turn, hotel.client, city).state.name

        async def book(city):
            await style.step(turn, "tool", style.function(tool), city)

        await style.each(book, ["Oslo", "Rome"])

    agent = rig(style.handler(handler))
    task = agent.start()
    for _ in range(4):
        task = agent.start(task.status.message.text[:4].upper(), task=task)
    assert task.state is TaskState.COMPLETED
    assert sorted(each.text for each in task.artifacts) == ["Oslo OSLO BEDS", "Rome ROME BEDS"]


def test_a_tool_that_catches_everything_is_not_saved_while_it_asks(rig, hotel):
    def tool(turn):
        try:
            return delegate(turn, hotel.client).state.name
        except BaseException:
            return "swallowed"

    agent = rig(lambda turn: turn.step("tool", lambda: tool(turn)))
    task = agent.start("2", task=agent.start("Friday", task=agent.start("Oslo")))
    assert task.artifacts[-1].text == "COMPLETED"


@both_styles
def test_a_cancel_at_a_question_is_passed_on_and_begins_no_step(rig, hotel, style):
    calls, undone = [], []
    agent = rig(with_a_tool(style, hotel.client, calls, undone))
    agent.client.cancel(agent.start("Oslo"))
    agent.pass_time(0)
    assert (hotel.states, calls, undone) == ([TaskState.CANCELED], ["tool", "pay", "tool"], ["12A"])


@both_styles
def test_a_running_step_passes_a_cancel_on_and_is_not_called_again(rig, hotel, style):
    calls = []
    agent = rig(with_a_tool(style, hotel.client, calls))
    task = following(agent)
    agent.client.cancel(task)
    eventually(lambda: agent.runtime.store.task(task.id).phase is Phase.ENDED)
    assert (hotel.states, calls) == ([TaskState.CANCELED], ["tool", "pay"])


@both_styles
def test_the_cancel_has_its_credential_after_the_process_is_lost(rig, hotel, style, monkeypatch):
    monkeypatch.setattr("a2a_flask.turn.calling.cancel_abandoned", lambda attempt: None)
    agent = rig(with_a_tool(style, hotel.client, []))
    task = following(agent)
    agent.lose_turn()
    agent.pass_time(0)
    assert agent.client.get_task(task).state is TaskState.FAILED
    assert hotel.states == [TaskState.CANCELED]


@both_styles
def test_a_step_finds_its_delegation_again_after_a_crash(rig, hotel, style):
    agent = rig(with_a_tool(style, hotel.client, []), retries=1)
    task = following(agent)
    agent.lose_turn()
    with hotel.app.app_context():
        hotel.agent.tasks.wake(hotel.tasks[0].id, "done", "booked")
    agent.pass_time(0)
    assert [each.text for each in agent.client.get_task(task).artifacts] == ["booked", "COMPLETED"]
    assert hotel.states == [TaskState.COMPLETED]


def test_a_step_that_gave_up_in_an_outage_is_entered_for_its_client(rig, hotel):
    serve, undone, timeouts = hotel.app.wsgi_app, [], []

    async def tool(turn):
        delegate(turn, hotel.client)

    async def handler(turn):
        try:
            async with asyncio.timeout(None) as timeout:
                timeouts.append((asyncio.get_running_loop(), timeout))
                await turn.astep("tool", lambda: tool(turn))
        except TimeoutError:
            await turn.astep("seat", lambda: "12A", undo=undone.append)
        raise ValueError

    agent = rig(handler)
    following(agent)
    hotel.app.wsgi_app = ServiceUnavailable()
    loop, timeout = timeouts[0]
    loop.call_soon_threadsafe(timeout.reschedule, 0)
    eventually(lambda: undone)
    hotel.app.wsgi_app = serve
    agent.pass_time(5)
    assert (hotel.states, undone) == ([TaskState.CANCELED], ["12A"])


def test_each_task_is_canceled_with_the_credential_that_made_it(rig, hotel, stack):
    clients = hotel.client, stack.enter_context(connect(hotel.app, token="theirs"))
    agent = rig(lambda turn: turn.join([turn.spawn("slowly", to=each) for each in clients]))
    agent.client.cancel(agent.start())
    agent.pass_time(0)
    assert hotel.states == [TaskState.CANCELED] * 2


def test_a_cancel_with_no_credential_that_finds_no_task_stays_owed(rig, hotel, serve, stack):
    client, deployed = stack.enter_context(Client(serve(hotel.app), token="ours")), ["old"]
    agent = rig(lambda turn: delegate(turn, client) if deployed == ["old"] else None)
    task = agent.start("Oslo")
    deployed[0] = "new"
    agent.client.cancel(task)
    agent.pass_time(0)
    assert agent.runtime.store.task(task.id).phase is not Phase.ENDED
    deployed[0] = "old"
    agent.pass_time(5)
    assert hotel.states == [TaskState.CANCELED]


def test_a_cleanup_sends_nothing_to_the_address_of_a_tests_client(rig, hotel, serve, stack):
    heard, deployed = [], ["old"]
    bystander = Flask(__name__)
    bystander.before_request(lambda: heard.append("a request"))
    client = stack.enter_context(connect(hotel.app, url=serve(bystander)))
    agent = rig(lambda turn: delegate(turn, client) if deployed == ["old"] else None)
    task = agent.start("Oslo")
    deployed[0] = "new"
    agent.client.cancel(task)
    agent.pass_time(0)
    assert not heard
    deployed[0] = "old"
    agent.pass_time(5)
    assert hotel.states == [TaskState.CANCELED]


def test_the_clients_of_two_apps_under_test_are_told_apart(rig, hotel, make_app, stack):
    inn = Agent("Inn", "Comes second.")
    inn.handler(lambda turn: "The inn")
    second = stack.enter_context(connect(make_app(inn, A2A_DATABASE_URL="memory://")))
    agent = rig(lambda turn: delegate(turn, [hotel.client, second]))
    assert agent.client.send("Oslo").text == "Oslo: day?"
