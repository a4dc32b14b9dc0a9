import pytest
import requests

from a2a_flask.protocol import TaskPushNotificationConfig
from tests.support.waiting import eventually

TOKEN = "only for this test"


@pytest.fixture
def receiver(gunicorn, monkeypatch):
    monkeypatch.setenv("WEBHOOK_TOKEN", TOKEN)
    return gunicorn(app="examples.webhook_receiver:app", worker_class="sync")


def test_the_receiver_prints_what_becomes_of_a_task(receiver, call):
    client = call("examples.echo:app", A2A_PUSH_ALLOW="127.0.0.1")
    webhook = TaskPushNotificationConfig(url=f"{receiver.url}/events", token=TOKEN)
    task = client.send("Hello there", wait=False, webhook=webhook)
    eventually(lambda: f"Task '{task.id}' is COMPLETED" in receiver.log)
    assert "Traceback" not in receiver.log


def test_a_wrong_token_or_a_broken_body_is_refused(receiver):
    def status(token, body):
        headers = {"X-A2A-Notification-Token": token}
        return requests.post(f"{receiver.url}/events", body, headers=headers).status_code

    event = '{"task": {"id": "1", "status": {"state": "TASK_STATE_FAILED"}}}'
    assert [status("wrong", event), status(TOKEN, "{"), status(TOKEN, "{}")] == [401, 400, 400]
    assert "FAILED" not in receiver.log
    assert status(TOKEN, event) == 204
    assert "Task '1' is FAILED" in receiver.log
