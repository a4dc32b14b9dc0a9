"""``overlap=`` and ``A2A_MAX_OPEN_PER_CALLER``, between two apps on one store."""

import time
from functools import partial

import pytest

from a2a_flask import Agent, InputRequired, TaskState
from a2a_flask.protocol.errors import RateLimitedError, UnavailableError
from a2a_flask.runtime import admission
from a2a_flask.store.records import Phase
from a2a_flask.testing import connect
from tests.store.samples import race
from tests.support.waiting import eventually


def patient(turn):
    if turn.text == "ask":
        return InputRequired("?")
    turn.wait_for("go")
    return [message.text for message in turn.conversation() if message.text]


@pytest.fixture
def two(rig, shared_database):
    return lambda **options: [
        rig(patient, A2A_DATABASE_URL=shared_database, **options) for _ in range(2)
    ]


def at_once(agents, count, **options):
    def send(agent, text):
        try:
            return agent.client.send(text, wait=False, context_id="chat", **options)
        except RateLimitedError as error:
            return error

    return race(*(partial(send, agents[n % 2], "hello") for n in range(count)))


def states(agent):
    return sorted(task.state.name for task in agent.client.list_tasks())


def test_queued_tasks_run_one_by_one_in_order_and_see_each_other(two):
    one, other = two(overlap="queue")
    tasks = [a.start(f"m{n}", context_id="chat") for n, a in enumerate([one, other, one, other])]
    assert [task.state.name for task in tasks] == ["WORKING", *["SUBMITTED"] * 3]
    one.client.cancel(tasks.pop(1))
    for task in reversed(tasks):
        assert other.tasks.wake(task.id, "go")
    answers = [one.client.wait(task).data for task in tasks]
    assert answers == [[], ["m0", "m1"], ["m0", "m1", "m2"]]


@pytest.mark.parametrize(
    ("overlap", "others"),
    [("allow", "WORKING"), ("queue", "SUBMITTED"), ("reject", "REJECTED"), ("cancel", "CANCELED")],
)
@pytest.mark.whole_matrix
def test_of_racing_tasks_one_runs(two, overlap, others):
    agents = two(overlap=overlap)
    at_once(agents, 6)
    eventually(lambda: states(agents[0]) == sorted(["WORKING", *[others] * 5]))


@pytest.mark.parametrize("overlap", ["queue", "reject", "cancel"])
@pytest.mark.whole_matrix
def test_twins_of_one_send_are_no_rivals(two, overlap):
    agents = two(overlap=overlap, A2A_MAX_OPEN_PER_CALLER=1)
    assert len({task.id for task in at_once(agents, 4, idempotency_key="k")}) == 1
    eventually(lambda: states(agents[0]) == ["WORKING"])


def test_a_twin_that_takes_the_last_place_at_the_last_moment_is_no_reason_for_a_429(
    rig, monkeypatch
):
    agent, twins = rig(patient, A2A_MAX_OPEN_PER_CALLER=1), []
    send = partial(agent.client.send, "hello", wait=False, idempotency_key="k")
    store, dispatcher = agent.runtime.store, agent.runtime.dispatcher

    def count_after_the_twin(*arguments):
        monkeypatch.undo()
        twins.append(send())
        return store.quota_used(*arguments)

    # In one group, a twin may take the receipt and the other the place. Both are then refused.
    monkeypatch.setattr(dispatcher, "submit", lambda job: None)
    monkeypatch.setattr(store, "quota_used", count_after_the_twin)
    assert [send().id] == [each.id for each in twins]


def test_the_loser_is_told_why(rig):
    for overlap, loser, why in [("reject", 1, "still in progress"), ("cancel", 0, "A newer task")]:
        agent = rig(patient, overlap=overlap)
        tasks = [agent.start(context_id="chat") for _ in range(2)]
        assert why in agent.client.get_task(tasks[loser]).status.message.text


def test_a_paused_task_another_context_and_another_caller_are_no_rivals(rig):
    agent = rig(patient, overlap="reject")
    agent.start("ask", context_id="chat")
    agent.start(context_id="elsewhere")
    agent.tasks.submit("go", caller="bob", context_id="chat")
    assert agent.start(context_id="chat").state is TaskState.WORKING


def test_a_held_task_starts_though_its_forerunners_process_died(rig, monkeypatch):
    agent = rig(patient, overlap="queue", A2A_LEASE_SECONDS=0.3)
    first, second = (agent.start(context_id="chat") for _ in range(2))
    with monkeypatch.context() as dies:
        dies.setattr(agent.runtime.dispatcher, "admit_next", lambda row: None)
        agent.client.cancel(first)
    eventually(lambda: agent.runtime.store.task(second.id).phase is Phase.PARKED)


def test_a_conversations_queue_has_a_limit(rig, monkeypatch):
    monkeypatch.setattr(admission, "MAX_HELD", 2)
    agent = rig(patient, overlap="queue")
    for _ in range(3):
        agent.start(context_id="chat")
    with pytest.raises(RateLimitedError, match="2 tasks queued in one conversation"):
        agent.start(context_id="chat")


@pytest.mark.whole_matrix
def test_a_caller_cannot_race_past_its_limit(two):
    agents = two(A2A_MAX_OPEN_PER_CALLER=3)
    refused = [each for each in at_once(agents, 8) if isinstance(each, RateLimitedError)]
    assert [error.retry_after for error in refused] == [5] * 5
    assert len(states(agents[0])) == 3


def test_the_limit_spares_replies_and_other_callers_and_frees_up(rig):
    agent = rig(patient, A2A_MAX_OPEN_PER_CALLER=1)
    task = agent.client.send("ask")
    with pytest.raises(RateLimitedError):
        agent.client.send("ask")
    assert agent.client.send("ask", task=task).state.paused
    with connect(agent.app, caller="bob") as bob:
        assert bob.send("ask").state.paused
    agent.client.cancel(task)
    assert agent.client.send("ask").state.paused


def test_a_message_with_secrets_is_not_queued_to_run_without_them(make_app):
    agent = Agent("Vault", "Calls a service for its caller.")
    agent.before_message(lambda incoming: incoming.secrets.update(token="s3cret"))

    @agent.handler(overlap="queue")
    def answer(turn):
        return turn.wait_for("go") if turn.text == "first" else str("token" in turn.secrets)

    with connect(make_app(agent)) as client:
        first = client.send("first", wait=False, context_id="chat")
        with pytest.raises(UnavailableError, match="still in progress"):
            client.send("second", wait=False, context_id="chat")
        client.cancel(first)
        assert client.send("second", context_id="chat").text == "True"


@pytest.mark.parametrize(
    ("overlap", "state"), [("queue", "SUBMITTED"), ("reject", "REJECTED"), ("cancel", "SUBMITTED")]
)
def test_a_scripts_task_that_meets_a_rival_keeps_its_message(make_app, overlap, state):
    agent = Agent("Test", "Has no server.")
    agent.handler(overlap=overlap)(patient)
    with make_app(agent).app_context():
        agent.tasks.submit("first", context_id="chat")
        task = agent.tasks.get(agent.tasks.submit("second", context_id="chat").id)
    assert (task.state.name, task.history[0].text) == (state, "second")


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.whole_matrix
def test_a_queued_task_that_was_overtaken_sees_the_one_that_ran_first(
    rig, monkeypatch, any_database, has_ended
):
    agent = rig(patient, overlap="queue", A2A_DATABASE_URL=any_database)
    admit, overtakers = admission.Admission.admit, []

    def overtaken(*arguments):
        monkeypatch.setattr(admission.Admission, "admit", admit)
        time.sleep(0.002)  # ids are ordered by the millisecond
        overtakers.append(agent.tasks.submit("fast", context_id="chat"))
        if has_ended:
            agent.tasks.wake(overtakers[0].id, "go")
            agent.tasks.wait(overtakers.pop().id, 30)
        return admit(*arguments)

    agent.pass_time(0)  # which starts serving
    monkeypatch.setattr(admission.Admission, "admit", overtaken)
    slow = agent.tasks.submit("slow", context_id="chat")
    for task in (*overtakers, slow):
        agent.tasks.wake(task.id, "go")
    assert agent.tasks.wait(slow.id, 30).data == ["fast"]
