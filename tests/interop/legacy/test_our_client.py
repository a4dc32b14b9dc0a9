"""Our client against a server built on a2a-sdk 0.3."""

import pytest

from a2a_flask import Client, Message, Part, TaskState, read_webhook
from a2a_flask import protocol as p
from tests.support.guarded import TOKEN
from tests.support.peers import Announcing
from tests.support.receivers import Receiver
from tests.support.scripted import counted
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Announcing(
        tmp_path_factory.mktemp("sdk"), ["-m", "tests.interop.legacy.sdk_server"]
    ) as server:
        yield f"http://{server.address}"


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
def binding(request):
    return request.param


@pytest.fixture
def client(url, binding):
    with Client(url, token=TOKEN, binding=binding, retry_for=0) as client:
        yield client


@pytest.mark.parametrize("binding", ["HTTP+JSON"])
def test_the_parts_that_the_proto_file_has_come_back(client):
    parts = [
        Part(text="Grüße 😀\u2028"),
        Part(raw=b"text", media_type="text/plain"),
        Part(url="https://example.com/a"),
        Part(data={"n": 3, "content": {"data": []}}),
    ]
    task = client.send(parts)
    assert (task.state, task.artifacts[0].parts) == (TaskState.COMPLETED, parts)
    assert client.get_task(task).history[0].parts == parts
    with pytest.raises(ValueError, match="must be an object"):
        client.send([1, "two"])


@pytest.mark.parametrize("binding", [None])
def test_every_kind_of_part_comes_back(client):
    parts = [
        Part(text="Grüße 😀\u2028", metadata={"a": 1}),
        Part(raw=bytes(range(256)), filename="a.bin", media_type="image/png"),
        Part(url="https://example.com/a", filename="a"),
        Part(data={"n": 3}),
        Part(data=[1, "two"]),
    ]
    task = client.send(parts)
    assert (task.state, task.artifacts[0].parts) == (TaskState.COMPLETED, parts)
    assert client.get_task(task) == task


def test_a_direct_message_is_the_answer(client):
    for answer in client.send("ping"), client.stream("ping").result():
        assert (type(answer), answer.text) == (Message, "pong")


def test_a_stream_gives_each_chunk(client):
    with client.stream("count 3") as stream:
        assert list(stream.iter_text()) == ["0 ", "1 ", "2 "]
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, counted(3))


def test_a_paused_task_continues_by_send_or_stream(client):
    task = client.send("ask")
    assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "Which day?")
    assert client.stream("ask", task=task).result().state is TaskState.INPUT_REQUIRED
    done = client.send("Friday", task=task)
    assert (done.id, done.state, done.text) == (task.id, TaskState.COMPLETED, "Friday")


def test_a_running_task_is_canceled(client):
    task = client.send("sleep 600", wait=False)
    assert client.cancel(task).state is TaskState.CANCELED


def test_a_subscription_follows_a_task_to_its_end(client):
    task = client.send("sleep 3", wait=False)
    done = client.subscribe(task).result()
    assert (done.state, done.text) == (TaskState.COMPLETED, "sleep 3")


def test_waiting_works_on_a_running_a_paused_and_an_ended_task(client):
    task = client.send("sleep 0.2", wait=False)
    assert [client.wait(task, 30).state for _ in range(2)] == [TaskState.COMPLETED] * 2
    assert client.wait(client.send("ask"), 30).state is TaskState.INPUT_REQUIRED


def test_a_webhook_is_kept_called_and_deleted(client, serve, binding):
    receiver, task = Receiver(), client.send("ask")
    authentication = p.AuthenticationInfo(scheme="Bearer", credentials="c")
    config = p.TaskPushNotificationConfig(
        url=serve(receiver), token="t", authentication=authentication
    )
    hook = client.create_webhook(task, config)
    assert hook.authentication == authentication
    assert client.get_webhook(task, hook.id) == hook
    done = client.send("Friday", task=task)

    def posted():
        tasks = [read_webhook(*delivery, token="t").event for delivery in receiver.tries]
        return [(each.state, each.artifacts, each.history) for each in tasks]

    eventually(lambda: (done.state, done.artifacts, done.history) in posted())
    if binding == "JSONRPC":  # the SDK has neither over HTTP+JSON
        assert client.list_webhooks(task) == [hook]
        client.delete_webhook(task, hook.id)
        assert client.list_webhooks(task) == []


def test_errors_are_raised_as_our_classes(client):
    with pytest.raises(p.TaskNotFoundError):
        client.get_task("missing")
    with pytest.raises(p.TaskNotCancelableError):
        client.cancel(client.send("hello"))
    with pytest.raises(p.UnsupportedOperationError, match="ListTasks"):
        list(client.list_tasks())


def test_the_token_goes_where_the_older_card_says(client, url):
    assert [skill.id for skill in client.extended_card().skills] == ["private"]
    with Client(url, token="wrong") as stranger, pytest.raises(p.UnauthenticatedError):
        stranger.extended_card()


def test_a_client_can_forbid_the_fallback(url):
    with Client(url, versions=["1.0"]) as client, pytest.raises(p.VersionNotSupportedError):
        client.send("hello")
