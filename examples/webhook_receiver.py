"""The receiving end of a webhook: it prints what becomes of a task.

Serve it:  WEBHOOK_TOKEN=change-me gunicorn -b 127.0.0.1:8001 examples.webhook_receiver:app
An agent posts only to public addresses, unless it is told otherwise:
           FLASK_A2A_PUSH_ALLOW=127.0.0.1 gunicorn -k gevent examples.echo:app
Then send a message, and leave:

    from a2a_flask import Client
    from a2a_flask.protocol import TaskPushNotificationConfig

    webhook = TaskPushNotificationConfig(url="http://127.0.0.1:8001/events", token="change-me")
    Client("http://localhost:8000").send("Hello there", wait=False, webhook=webhook)
"""

import os

from flask import Flask, request

from a2a_flask import A2AError, Task, read_webhook
from a2a_flask.protocol import TaskStatusUpdateEvent

TOKEN = os.environ["WEBHOOK_TOKEN"]

app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 16 * 1024 * 1024


@app.post("/events")
def receive():
    try:
        notification = read_webhook(request.headers, request.get_data(), token=TOKEN)
    except A2AError as error:
        return {"error": error.message}, error.http_status
    # Events come in order, at least once. Before an action that must not happen twice, record
    # notification.delivery_id, and skip an id that you have seen.
    if isinstance(notification.event, Task | TaskStatusUpdateEvent):
        print(f"Task {notification.task_id!r} is {notification.event.status.state}", flush=True)
    return "", 204
