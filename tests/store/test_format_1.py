"""Databases left by the first stored format. Every later version must pass this unchanged.

The dumps were taken while a turn was running and a webhook's receiver was answering 503.
"""

import json

import pytest
from werkzeug import Request, Response

from a2a_flask import Agent, TaskState
from a2a_flask.testing import connect
from tests.store.dumps import load_dump
from tests.support.waiting import eventually

CONFIG = {
    "A2A_LEASE_SECONDS": 3,
    "A2A_PUSH_ALLOW": ["127.0.0.1"],
    "A2A_PUSH_KEYS": ["a key for the stored format's test only"],
}


def archivist():
    agent = Agent("Archivist", "Carries on.")

    @agent.handler(retries=1)
    def carry_on(turn):
        if turn.text == "recall":
            return [message.text for message in turn.conversation()]
        return f"{turn.text}, attempt {turn.attempt}, {turn.memory}, {turn.metadata}"

    return agent


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_database_of_the_first_format_carries_on(make_app, new_database, serve, kind):
    posts = []

    @Request.application
    def receiver(request):
        posts.append((request.headers["X-A2A-Notification-Token"], json.loads(request.data)))
        return Response(status=204)

    load_dump(1, url := new_database(kind), serve(receiver))
    app = make_app(agent := archivist(), A2A_DATABASE_URL=url, **CONFIG)
    with connect(app, caller="Zoë") as client, connect(app, caller="bob") as stranger:
        tasks = {task.context_id: task for task in client.list_tasks(include_artifacts=True)}
        assert sorted(tasks) == ["compacted", "ended", "paused", "revised", "running"]
        assert list(stranger.list_tasks()) == []
        with app.app_context():
            hers = agent.tasks.list(caller="Zoë")
        assert sorted(task.context_id for task in hers) == sorted(tasks)

        for name in ("compacted", "ended"):
            assert (tasks[name].state, tasks[name].text) == (TaskState.COMPLETED, "one two 😀")
            assert [message.text for message in tasks[name].history] == ["stream"]
        repeat = client.send("stream", context_id="ended", idempotency_key="order-1")
        assert repeat == tasks["ended"]

        recalled = client.send("recall", context_id="revised").data
        assert recalled == ["draft", "first draft", "Good?", "no", "second draft"]

        assert list(client.list_tasks(context_id="paused", state=TaskState.INPUT_REQUIRED))
        answered = client.send("Friday", task=tasks["paused"])
        assert answered.text.startswith("Friday, attempt 1, {'city': 'Oslo'}")
        assert [message.text for message in answered.history] == ["ask", "Which day?", "Friday"]

        retried = client.wait(tasks["running"])
        assert [artifact.text for artifact in retried.artifacts] == [
            "kept",
            "work, attempt 2, {'step': 1}, {'priority': 3}",
        ]

        eventually(lambda: any("TASK_STATE_COMPLETED" in str(body) for _, body in posts))
    assert {token for token, _ in posts} == {"webhook-token"}
    assert posts[0][1]["task"]["id"] == tasks["paused"].id
