"""Sending, streaming, getting, canceling and subscribing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask import Agent, Message, Part, Role, Task, TaskState
from a2a_flask import protocol as p
from tests.support.scripted import counted, scripted_agent
from tests.support.waiting import eventually


def test_a_blocking_send_returns_the_finished_task(client):
    task = client.send("hello")
    assert (task.state, task.text) == (TaskState.COMPLETED, "hello")
    assert [(m.role, m.text, m.task_id) for m in task.history] == [(Role.USER, "hello", task.id)]
    assert client.get_task(task) == task


def test_every_kind_of_part_comes_back_as_it_went(client):
    parts = [
        Part(text='Grüße 😀 \x00 \u2028 \r\n\n data: "x"', metadata={"a": [1, None]}),
        Part(raw=bytes(range(256)) * 1200, filename="a.bin", media_type="image/png"),
        Part(url="https://example.com/a", filename="a.txt"),
        Part(data={"nested": {"n": 3, "x": 0.5}}),
        Part(data=[1, "two"]),
        Part(data=p.JSON_NULL),
        Part(data=False),
    ]
    assert client.send(parts).artifacts[0].parts == parts
    assert client.stream(parts).result().artifacts[0].parts == parts


def test_a_send_need_not_wait(client):
    task = client.send("sleep 0.2", wait=False)
    assert task.state is TaskState.SUBMITTED
    assert client.wait(task).text == "slept, attempt 1"
    assert client.wait(task.id).state is TaskState.COMPLETED


def test_waiting_can_time_out_and_the_task_goes_on(client):
    task = client.send("sleep 60", wait=False)
    with pytest.raises(p.DeadlineError):
        client.wait(task, timeout=0.1)
    assert client.get_task(task).state is TaskState.WORKING


def test_a_stream_has_each_chunk_as_its_own_event(client):
    with client.stream("count 3") as stream:
        first, working, note, *chunks, done = stream
    assert isinstance(first, Task)
    assert [e.status.state for e in (first, working, note, done)] == [
        TaskState.SUBMITTED,
        TaskState.WORKING,
        TaskState.WORKING,
        TaskState.COMPLETED,
    ]
    assert [(c.artifact.text, c.append, c.last_chunk) for c in chunks] == [
        ("0 ", False, False),
        ("1 ", True, False),
        ("2 ", True, False),
        ("", True, True),
    ]
    assert stream.task == client.get_task(first)
    assert stream.task.artifacts[0].parts == [Part(text="0 1 2 ")]


def test_a_long_answer_arrives_whole_and_in_order(client):
    with client.stream("count 2500") as stream:
        assert "".join(stream.iter_text()) == counted(2500)
    assert client.get_task(stream.task).text == stream.task.text == counted(2500)


@pytest.mark.parametrize(
    ("command", "state", "said"),
    [
        ("ask", TaskState.INPUT_REQUIRED, "Which day?"),
        ("auth", TaskState.AUTH_REQUIRED, "Log in first"),
    ],
)
def test_a_paused_task_goes_on_with_the_reply(client, command, state, said):
    task = client.send(command)
    assert (task.state, task.text) == (state, said)
    done = client.send("Friday", task=task.id)
    assert (done.id, done.context_id, done.text) == (task.id, task.context_id, "answered Friday")
    assert [m.text for m in done.history] == [command, said, "Friday"]


def test_the_stream_of_a_send_closes_at_a_pause(client):
    with client.stream("ask") as first:
        assert list(first.iter_text()) == ["Which day?"]
    with client.stream("Friday", task=first.task) as second:
        assert list(second.iter_text()) == ["answered Friday"]
    assert second.task == client.get_task(first.task)


def test_exactly_one_of_racing_replies_is_taken(client):
    task = client.send("ask")

    def reply(day):
        try:
            return client.send(day, task=task).text
        except p.UnsupportedOperationError:
            return None

    with ThreadPoolExecutor(6) as pool:
        taken = list(filter(None, pool.map(reply, "abcdef")))
    assert taken == [client.get_task(task).text]
    assert len(client.get_task(task).history) == 3


def test_only_a_paused_task_of_the_right_context_takes_a_message(client):
    for task in (client.send("sleep 60", wait=False), client.send("done")):
        with pytest.raises(p.UnsupportedOperationError):
            client.send("more", task=task)
    with pytest.raises(p.TaskNotFoundError):
        client.stream("more", task="no-such-task")
    with pytest.raises(p.InvalidParamsError) as refusal:
        client.send("more", task=client.send("ask"), context_id="another")
    assert list(refusal.value.violations) == ["message.contextId"]


@pytest.mark.parametrize(
    ("length", "texts"), [(0, []), (1, ["x"]), (9, ["ask", "Which day?", "x"])]
)
def test_history_can_be_cut(client, length, texts):
    task = client.send("x", task=client.send("ask"), history_length=length)
    assert [m.text for m in task.history] == texts
    assert [m.text for m in client.get_task(task, history_length=length).history] == texts


@pytest.mark.parametrize("command", ["sleep 60", "ask", "count 100000000"])
def test_a_cancel_is_final(client, command):
    task = client.send(command, wait=command == "ask")
    canceled = client.cancel(task)
    assert canceled.state is TaskState.CANCELED
    with pytest.raises(p.TaskNotCancelableError):
        client.cancel(task)
    assert client.get_task(task) == canceled


def test_subscribers_see_the_same_events_to_the_end(client):
    task = client.send("sleep 60", wait=False)
    with client.subscribe(task) as one, client.subscribe(task) as other:
        canceled = client.cancel(task)
        assert isinstance(next(one), Task)
        assert one.result() == other.result() == canceled
    with pytest.raises(p.UnsupportedOperationError):
        client.subscribe(task)


def test_a_subscription_outlasts_a_pause(client, dialect):
    task = client.send("ask")
    with client.subscribe(task) as stream:
        done = client.send("Friday", task=client.send("ask", task=task))
        # In 0.3, the update for a pause is a stream's last.
        last = TaskState.INPUT_REQUIRED if dialect == "0.3" else done.state
        assert stream.result().state is last


def test_a_closed_stream_leaves_its_task_running(client):
    with client.stream("sleep 60") as stream:
        threading.Timer(0.1, stream.close).start()
        with pytest.raises(p.TransportError):
            stream.result()
    assert client.get_task(stream.task).state is TaskState.WORKING


@pytest.mark.parametrize("task_id", ["nope", "x\x00y", "é😀", "a b?c#d%"])
@pytest.mark.whole_matrix
def test_an_unknown_task_is_not_found(client, task_id):
    for operation in (client.get_task, client.cancel, client.subscribe):
        with pytest.raises(p.TaskNotFoundError):
            operation(task_id)


def test_an_exception_fails_the_task_and_shows_only_a_reference(client, caplog):
    task = client.send("raise")
    assert task.state is TaskState.FAILED
    assert "hunter2" not in repr(task)
    assert task.text.split()[-1].strip(").") in caplog.text
    assert "RuntimeError: hunter2" in caplog.text


def test_before_task_can_answer_refuse_or_go_on(reach, make_app):
    agent = scripted_agent()

    @agent.before_task
    def screen(incoming):
        if incoming.text == "bad":
            raise p.InvalidParamsError("Not that")
        return "pong" if incoming.text == "ping" else None

    client = reach(make_app(agent))()
    answer = client.send("ping", context_id="c")
    assert isinstance(answer, Message)
    assert (answer.role, answer.text, answer.context_id) == (Role.AGENT, "pong", "c")
    with client.stream("ping") as stream:
        assert (list(stream.iter_text()), stream.task) == (["pong"], None)
    with pytest.raises(p.InvalidParamsError, match="Not that"):
        client.send("bad")
    assert client.send("on").text == "on"


def test_one_key_makes_one_send(client):
    with ThreadPoolExecutor(4) as pool:
        tasks = list(pool.map(lambda _: client.send("count 3", idempotency_key="k"), range(4)))
    assert tasks == [tasks[0]] * 4
    assert client.stream("count 3", idempotency_key="k").result() == tasks[0]
    with pytest.raises(p.InvalidParamsError, match="Idempotency-Key"):
        client.send("count 4", idempotency_key="k")


def test_a_repeated_reply_is_not_a_second_reply(client):
    task = client.send("ask")
    first, again = (client.send("ask", task=task, idempotency_key="k") for _ in range(2))
    assert first == again == client.get_task(task)


def test_declared_input_modes_are_enforced(reach, make_app):
    client = reach(make_app(scripted_agent(input_modes=["text/plain", "image/*"])))()
    assert client.send([Part(text="a"), Part(raw=b"x", media_type="IMAGE/png; q=1")]).text == "a"
    with pytest.raises(p.ContentTypeNotSupportedError, match=r"parts\[0\].*application/json"):
        client.send({"a": 1})


def test_extensions_are_negotiated_and_required_ones_enforced(reach, make_app, dialect):
    declared = [p.AgentExtension(uri="urn:must", required=True), p.AgentExtension(uri="urn:may")]
    agent = Agent("Extended", "Has extensions.", extensions=declared)
    agent.handler(lambda turn: " ".join(sorted(turn.extensions)))
    connect = reach(make_app(agent))
    assert connect(extensions=["urn:must", "urn:unknown"]).send("x").text == "urn:must"
    assert connect(extensions=["urn:may", "urn:must"]).send("x").text == "urn:may urn:must"
    with pytest.raises(p.ExtensionSupportRequiredError, match="urn:must") as refusal:
        connect(extensions=["urn:may"]).send("x")
    assert refusal.value.code == (-32004 if dialect == "0.3" else -32008)


def test_too_many_streams_are_refused_until_one_closes(reach, make_app):
    client = reach(make_app(A2A_MAX_STREAMS=1))()
    with client.stream("sleep 60") as stream:
        with pytest.raises(p.UnavailableError) as refusal:
            client.stream("x")
        assert refusal.value.retry_after == 1
        assert client.send("sends go on").text == "sends go on"
        client.cancel(stream.task)
        stream.result()
    assert eventually(lambda: opens(client))


def test_too_many_blocking_sends_are_refused_and_other_calls_go_on(reach, make_app, monkeypatch):
    monkeypatch.setattr("a2a_flask.runtime.runtime._RESERVED_FOR_SENDS", 1)
    app = make_app(A2A_MAX_STREAMS=1)
    client, awaited = reach(app)(), app.extensions["a2a_flask"].runtime.drain.awaited
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(client.send, "sleep 60") for _ in range(2)]
        runs = app.extensions["a2a_flask"].runtime.drain.running.__contains__
        eventually(lambda: sum(map(runs, awaited.copy().values())) == 2)
        with pytest.raises(p.UnavailableError):
            client.send("x")
        for task_id in awaited.copy().values():
            client.cancel(task_id)
    assert [send.result().state for send in waiting] == [TaskState.CANCELED] * 2
    assert client.send("x").text == "x"


def opens(client):
    try:
        return client.stream("x").result()
    except p.UnavailableError:
        return None
