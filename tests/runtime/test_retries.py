"""What a turn finds when it is run again after a deploy cut it short."""

import itertools
import threading

import pytest
from flask import abort

from a2a_flask import Agent, Artifact, InputRequired, Part, delegate
from a2a_flask.testing import connect, shutdown
from tests.support.scripted import scripted_agent


class Deploys:
    def __init__(self, make_app):
        self._make_app = make_app
        self._reached = threading.Semaphore(0)

    def cut(self, turn, attempt=1):
        """Wait here for a deploy, in the given attempt."""
        if turn.attempt == attempt:
            self._reached.release()
            turn.sleep(60)

    def run(self, handler, *texts, cuts=1, meanwhile=lambda: None, **config):
        """Send the texts to one task, deploy at each cut, and return the task at rest."""
        agent, task = Agent("Retried", "Is cut short."), None
        agent.handler(retries=cuts)(handler)
        self.app = self._make_app(agent, **config)
        for number, text in enumerate(texts, 1):
            task = connect(self.app).send(text, task=task, wait=number < len(texts))
        for _ in range(cuts):
            assert self._reached.acquire(timeout=30)
            shutdown(self.app)
            meanwhile()
            self.app = self._make_app(agent, **config)
            connect(self.app).get_task(task)
        return connect(self.app).wait(task, timeout=30)


@pytest.fixture
def deploys(make_app):
    return Deploys(make_app)


@pytest.fixture
def other(make_app):
    prefixes = (f"/{number}" for number in itertools.count())

    def start(agent):
        config = {"A2A_DATABASE_URL": "memory://", "A2A_OPEN_TASK_LIST": True}
        return connect(make_app(agent, next(prefixes), **config))

    return start


def document(text):
    return Artifact(artifact_id="document", parts=[Part(text=text)])


def test_an_artifact_replaced_since_the_checkpoint_is_put_back(deploys):
    def edit(turn):
        if turn.attempt == 1:
            turn.artifact(document("draft"))
            turn.checkpoint()
        turn.artifact(document(f"{turn.task.text or 'draft'}, edited"))
        deploys.cut(turn, 1)
        deploys.cut(turn, 2)

    assert deploys.run(edit, "go", cuts=2).text == "draft, edited"


def test_an_earlier_turns_artifact_is_put_back_for_the_caller_too(deploys):
    def edit(turn):
        if turn.text == "begin":
            turn.artifact(document("draft"))
            return InputRequired("More?")
        if turn.attempt == 1:
            turn.artifact(document("lost edit"))
        return deploys.cut(turn)

    assert deploys.run(edit, "begin", "more").artifacts == [document("draft")]


def test_a_delegation_after_the_checkpoint_is_not_taken_for_an_equal_one_before(deploys, other):
    numbers, counter = itertools.count(1), Agent("counter", "Counts.")
    counter.handler(lambda turn: str(next(numbers)))
    client = other(counter)

    def collect(turn):
        for step in range(turn.memory.get("done", 0), 4):
            delegate(turn, client, "next")
            if step == 2:
                deploys.cut(turn)
            turn.memory["done"] = step + 1
            turn.checkpoint()

    assert deploys.run(collect, "go").text.split() == ["1", "2", "3", "4"]


@pytest.mark.parametrize("content", [None, "ask"])
def test_an_answer_is_not_sent_again_by_a_later_run(deploys, other, content):
    client = other(scripted_agent("asker"))

    def pass_on(turn):
        outcome = delegate(turn, client, content)
        deploys.cut(turn)
        return outcome

    assert deploys.run(pass_on, "ask", "Friday").text == "answered Friday"
    assert [len(each.history) for each in client.list_tasks()] == [3]


def test_a_retry_goes_back_to_the_agent_that_took_the_work(shared_database, deploys, other):
    preferred, recovered = scripted_agent("preferred"), threading.Event()
    preferred.blueprint.before_request(lambda: None if recovered.is_set() else abort(503))
    agents = [other(preferred), other(scripted_agent("standby"))]

    def pay(turn):
        delegate(turn, agents)
        deploys.cut(turn)

    task = deploys.run(pay, "paid", meanwhile=recovered.set, A2A_DATABASE_URL=shared_database)
    assert task.text == "paid"
    assert [len(list(agent.list_tasks())) for agent in agents] == [0, 1]
