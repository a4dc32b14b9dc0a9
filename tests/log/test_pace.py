"""The chunks of many streams wait to share a commit. Nothing else waits."""

import pytest

from a2a_flask import Agent
from a2a_flask.log import writer
from a2a_flask.testing import connect
from tests.support.waiting import eventually


@pytest.fixture
def crowded(monkeypatch):
    """Two streams make a gap that no test outlasts. One makes none."""
    monkeypatch.setattr(writer, "_SECONDS_A_STREAM", 300)
    monkeypatch.setattr(writer, "_SHORTEST_PAUSE_SECONDS", 400)
    monkeypatch.setattr(writer, "LONGEST_GAP_SECONDS", 600)


@pytest.fixture
def written():
    """For each task, how many chunks its handler has yielded."""
    return {}


@pytest.fixture
def client(make_app, stack, written, crowded):
    agent = Agent("Talker", "Talks until it is stopped.")

    @agent.handler
    def talk(turn):
        while turn.text == "talk":
            yield "x"
            written[turn.task.id] = written.get(turn.task.id, 0) + 1
            turn.sleep(0.01)
        if turn.text == "flood":
            yield from ["y" * 100_000] * 5
            turn.checkpoint()

    return stack.enter_context(connect(make_app(agent)))


def test_a_lone_streams_chunks_are_committed_as_they_come(client):
    task = client.send("talk", wait=False)
    eventually(lambda: len(client.get_task(task).text) > 80)


def test_many_streams_chunks_wait_but_not_beyond_a_write_that_somebody_waits_for(client, written):
    task, _ = client.send("talk", wait=False), client.send("talk", wait=False)
    eventually(lambda: written.get(task.id, 0) - len(client.get_task(task).text) > 50)

    held_back = written[task.id]
    assert client.send("flood").text == "y" * 500_000
    assert len(client.get_task(task).text) >= held_back
