"""The next try of a step or an undo does again what failed inside it."""

import pytest
from werkzeug.exceptions import ServiceUnavailable

from a2a_flask import Completed, Failed, StepFailed, TaskState, current_turn, delegate
from a2a_flask.store.records import Phase


@pytest.fixture(params=["step", "undo"])
def tried_again(request, rig):
    """Run a function as a step with a retry or as an undo, which must come to a good end."""

    def handler(turn, work):
        if request.param == "step":
            return turn.step("outer", work, retries=1)
        turn.step("outer", lambda: None, undo=lambda _: work())
        return Failed()

    def run(work):
        agent = rig(lambda turn: handler(turn, work))
        task = agent.start()
        agent.pass_time(5)
        row = agent.runtime.store.task(task.id)
        wanted = TaskState.COMPLETED if request.param == "step" else TaskState.FAILED
        assert (row.state, row.phase) == (wanted, Phase.ENDED)

    return run


def test_a_failed_inner_step_is_called_again_with_its_key(tried_again):
    done, keys = [], []

    def flaky():
        keys.append(current_turn().step_key)
        return 1 / (len(keys) - 1)

    def work():
        current_turn().step("fine", lambda: done.append(1))
        current_turn().step("middle", lambda: current_turn().step("flaky", flaky))

    tried_again(work)
    assert (done, keys) == ([1], [keys[0]] * 2)


def test_a_failure_that_was_acted_on_stands(tried_again):
    calls, divisors = [], [0, 1]

    def work():
        try:
            current_turn().step("card", lambda: calls.append("card") or 1 / 0)
        except StepFailed:
            current_turn().step("invoice", lambda: calls.append("invoice"))
        return str(1 / divisors.pop(0))

    tried_again(work)
    assert calls == ["card", "invoice"]


def test_an_agent_that_was_down_is_asked_again(tried_again, rig):
    asked = []
    far = rig(lambda turn: asked.append(turn.text))
    assert far.client.card
    serve, far.app.wsgi_app = far.app.wsgi_app, ServiceUnavailable()

    def work():
        try:
            delegate(current_turn(), far.client, "refund")
        finally:
            far.app.wsgi_app = serve

    tried_again(work)
    assert asked == ["refund"]


def test_an_agent_whose_task_failed_gets_a_new_one(tried_again, rig):
    outcomes = [Failed(), Completed()]
    far = rig(lambda turn: outcomes.pop(0))

    def work():
        assert isinstance(delegate(current_turn(), far.client, "refund"), Completed)

    tried_again(work)
    assert not outcomes
