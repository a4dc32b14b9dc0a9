"""The four config operations and the inline config."""

import pytest

from a2a_flask import TaskState
from a2a_flask import protocol as p
from tests.support.receivers import TOKEN, Receiver
from tests.support.scripted import counted
from tests.support.waiting import eventually

AUTH = p.AuthenticationInfo(scheme="Bearer", credentials="cr3dential")


@pytest.fixture
def receiver(serve):
    receiver = Receiver()
    receiver.config = p.TaskPushNotificationConfig(
        id="mine/1", url=serve(receiver) + "/in?x=1", token=TOKEN, authentication=AUTH
    )
    return receiver


def test_an_inline_webhook_is_told_the_whole_task(client, receiver, dialect):
    task = client.send("count 30", webhook=receiver.config)
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)) == task
    assert receiver.task.text == counted(30)
    assert {headers["Authorization"] for headers, _ in receiver.tries} == {"Bearer cr3dential"}
    assert ("kind" in receiver.documents[-1]) == (dialect == "0.3")


def test_a_config_is_made_read_listed_and_deleted(client, receiver):
    task = client.send("ask")
    created = client.create_webhook(task, receiver.config)
    assert (created.id, created.task_id, created.url) == ("mine/1", task.id, receiver.config.url)
    read = client.get_webhook(task, "mine/1")
    assert (read.token, read.authentication) == ("", p.AuthenticationInfo(scheme="Bearer"))
    client.create_webhook(task, receiver.config)
    assert client.list_webhooks(task) == [read]
    for _ in range(2):
        client.delete_webhook(task, "mine/1")
    assert client.list_webhooks(task) == []
    with pytest.raises(p.TaskNotFoundError):
        client.get_webhook(task, "mine/1")


def test_a_webhook_on_an_ended_task_is_told_how_it_ended(client, receiver):
    client.create_webhook(client.send("fail"), receiver.config)
    assert eventually(lambda: receiver.reached(TaskState.FAILED)).text == "No luck"


def test_a_cancel_is_delivered(client, receiver):
    client.cancel(client.send("sleep 60", wait=False, webhook=receiver.config))
    assert eventually(lambda: receiver.reached(TaskState.CANCELED))


@pytest.mark.parametrize(
    ("field", "config"),
    [
        ("url", {"url": "http://10.0.0.1/"}),
        ("url", {"url": "file:///etc/passwd"}),
        ("url", {"url": "http://me:pw@127.0.0.1/"}),
        ("token", {"url": "http://127.0.0.1/", "token": "a\r\nX-Evil: 1"}),
    ],
)
def test_a_bad_config_is_refused_by_its_field(client, field, config):
    with pytest.raises(p.InvalidParamsError) as refusal:
        client.send("x", webhook=p.TaskPushNotificationConfig(**config))
    assert list(refusal.value.violations) == [f"configuration.taskPushNotificationConfig.{field}"]


def test_a_task_has_a_limited_number_of_webhooks(client, receiver):
    task = client.send("ask")
    for _ in range(10):
        client.create_webhook(task, receiver.config.url)
    with pytest.raises(p.InvalidParamsError, match="at most 10"):
        client.create_webhook(task, receiver.config.url)


def test_allowing_no_address_turns_webhooks_off(reach, make_app):
    client = reach(make_app(A2A_PUSH_ALLOW=[]))()
    assert client.card.capabilities.push_notifications is False
    for call in (
        lambda: client.send("x", webhook="http://127.0.0.1/"),
        lambda: client.list_webhooks("any"),
    ):
        with pytest.raises(p.PushNotificationNotSupportedError):
            call()


def test_a_config_sent_with_every_message_is_one_webhook(client, receiver):
    config, task = p.TaskPushNotificationConfig(url=receiver.config.url, token=TOKEN), None
    for text in [*["ask"] * 11, "Friday"]:
        task = client.send(text, task=task, webhook=config)
    assert len(client.list_webhooks(task)) == 1
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)) == task
