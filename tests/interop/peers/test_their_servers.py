"""Our client, command and delegation get the answer from another framework's server."""

import subprocess
import sys

import pytest

from a2a_flask import Agent, Client, TaskState, delegate
from a2a_flask.testing import connect

from .conftest import PEER
from .model import ANSWER, QUESTION

can_ask = pytest.mark.skipif(PEER == "fasta2a", reason="Its Pydantic AI worker never pauses.")


@pytest.fixture
def client(url):
    with Client(url, timeout=30) as client:
        yield client


@pytest.fixture
def outer(client, make_app):
    agent = Agent("Outer", "Passes everything on.")
    agent.handler(lambda turn: delegate(turn, client))
    return connect(make_app(agent))


def outcome(task):
    return task.state, task.text.strip()


def test_a_send_gives_the_answer(client):
    task = client.send("Weather?")
    assert outcome(task) == outcome(client.get_task(task)) == (TaskState.COMPLETED, ANSWER)


def test_a_stream_gives_it_once(client):
    stream = client.stream("Weather?")
    assert "".join(stream.iter_text()).strip() == ANSWER
    assert outcome(stream.result()) == (TaskState.COMPLETED, ANSWER)


def test_a_task_can_be_waited_for(client):
    task = client.wait(client.send("Weather?", wait=False), 30)
    assert outcome(task) == (TaskState.COMPLETED, ANSWER)


@pytest.mark.parametrize("flags", [[], ["--no-stream"]], ids=str)
def test_the_command_prints_the_answer(url, flags):
    command = [sys.executable, "-m", "a2a_flask.cli", "send", url, "Weather?", *flags]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == ANSWER


def test_a_delegated_answer_becomes_ours(outer):
    assert outcome(outer.send("Weather?")) == (TaskState.COMPLETED, ANSWER)


@pytest.fixture(params=["send", "stream", "delegate"])
def say(request):
    client = request.getfixturevalue("outer" if request.param == "delegate" else "client")
    if request.param == "stream":
        return lambda content, **options: client.stream(content, **options).result()
    return client.send


@can_ask
def test_a_question_is_shown_and_answered(url, say):
    question = say("book")
    assert question.state is TaskState.INPUT_REQUIRED
    assert QUESTION in question.text
    done = say("Friday", task=question)
    assert outcome(done) == (TaskState.COMPLETED, "Booked for Friday")


def test_a_failure_is_a_failed_task(url, say):
    assert say("fail").state is TaskState.FAILED
