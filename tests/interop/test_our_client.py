"""Our client against a server built on the official SDK, on each binding."""

import pytest

from a2a_flask import Client, Message, Part, TaskState, read_webhook
from a2a_flask import protocol as p
from a2a_flask.protocol.messages import new_id
from tests.support.guarded import TOKEN
from tests.support.peers import Announcing
from tests.support.receivers import Receiver
from tests.support.scripted import counted
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Announcing(tmp_path_factory.mktemp("sdk"), ["-m", "tests.interop.sdk_server"]) as server:
        yield f"http://{server.address}"


@pytest.fixture(params=["JSONRPC", "HTTP+JSON", "GRPC"])
def connect(request, url, stack):
    with Client(url) as discoverer:
        # The gRPC port is another origin, which a card of one's own choosing is trusted with.
        card = discoverer.card
    return lambda token: stack.enter_context(
        Client(card, token=token, binding=request.param, retry_for=0)
    )


@pytest.fixture
def client(connect):
    return connect(TOKEN)


def test_every_kind_of_part_comes_back(client):
    parts = [
        Part(text="Grüße 😀\u2028\n\ndata: x", metadata={"a": [1, None]}),
        Part(raw=bytes(range(256)), filename="a.bin", media_type="image/png"),
        Part(url="https://example.com/a"),
        Part(data={"n": 3}),
        Part(data=p.JSON_NULL),
    ]
    task = client.send(parts)
    assert (task.state, task.artifacts[0].parts) == (TaskState.COMPLETED, parts)
    assert client.get_task(task).artifacts == task.artifacts
    assert client.stream(parts).result().artifacts[0].parts == parts


def test_a_direct_message_is_the_answer(client):
    for answer in client.send("ping"), client.stream("ping").result():
        assert (type(answer), answer.text) == (Message, "pong")


def test_a_stream_gives_each_chunk_and_folds_to_the_stored_task(client):
    with client.stream("count 5") as stream:
        assert list(stream.iter_text()) == ["0 ", "1 ", "2 ", "3 ", "4 "]
    assert stream.task.state is TaskState.COMPLETED
    assert stream.task.text == client.get_task(stream.task).text == counted(5)


def test_a_paused_task_continues_by_send_or_stream(client):
    task = client.send("ask")
    assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "Which day?")
    assert client.stream("ask", task=task).result().state is TaskState.INPUT_REQUIRED
    done = client.send("Friday", task=task)
    assert (done.id, done.state, done.text) == (task.id, TaskState.COMPLETED, "Friday")


def test_a_listing_pages_and_filters(client):
    context = new_id()
    tasks = [client.send(text, context_id=context) for text in ("a", "b", "ask")]
    listed = client.list_tasks(context_id=context, page_size=2, include_artifacts=True)
    assert sorted(task.text for task in listed) == ["Which day?", "a", "b"]
    paused = client.list_tasks(context_id=context, state=TaskState.INPUT_REQUIRED)
    assert [task.id for task in paused] == [tasks[2].id]


def test_a_subscriber_sees_a_cancel(client):
    task = client.send("sleep 600", wait=False)
    with client.subscribe(task) as stream:
        assert next(iter(stream)).id == task.id
        assert client.cancel(task).state is TaskState.CANCELED
        assert stream.result().state is TaskState.CANCELED


def test_waiting_works_on_a_running_a_paused_and_an_ended_task(client):
    task = client.send("sleep 0.2", wait=False)
    assert [client.wait(task).state for _ in range(2)] == [TaskState.COMPLETED] * 2
    assert client.wait(client.send("ask")).state is TaskState.INPUT_REQUIRED


def test_a_webhook_is_kept_called_and_deleted(client, serve):
    receiver, task = Receiver(), client.send("ask")
    hook = client.create_webhook(task, p.TaskPushNotificationConfig(url=serve(receiver), token="t"))
    assert client.list_webhooks(task) == [client.get_webhook(task, hook.id)] == [hook]
    client.send("Friday", task=task)

    def completed():
        notes = [read_webhook(*delivery, token="t") for delivery in receiver.tries]
        states = [n.event.status.state for n in notes if hasattr(n.event, "status")]
        return TaskState.COMPLETED in states and {note.task_id for note in notes}

    assert eventually(completed) == {task.id}
    client.delete_webhook(task, hook.id)
    assert client.list_webhooks(task) == []


def test_errors_are_raised_as_our_classes(client):
    for ask_about in client.get_task, client.cancel, lambda t: client.subscribe(t).result():
        with pytest.raises(p.TaskNotFoundError):
            ask_about("missing")
    with pytest.raises(p.TaskNotCancelableError):
        client.cancel(client.send("hello"))
    with pytest.raises(p.InvalidParamsError):
        list(client.list_tasks(page_size=1000))


def test_the_extended_card_needs_the_token(client, connect):
    assert [skill.id for skill in client.extended_card().skills] == ["private"]
    with pytest.raises(p.UnauthenticatedError):
        connect("wrong").extended_card()


def test_a_streamed_reply_folds_to_the_whole_task(client):
    stream = client.stream("final", task=client.send("ask draft").id)
    assert "".join(stream.iter_text()) == "final"
    assert stream.result().text == client.get_task(stream.task).text == "draft\nfinal"
    assert [message.text for message in stream.task.history] == ["ask draft", "Which day?", "final"]
