import pytest

from a2a_flask import TaskState
from a2a_flask.testing import connect
from examples import booking
from examples.deployment import calculator


def test_one_script_starts_three_agents_uses_them_and_cleans_up(script):
    run = script("examples.deployment")
    assert run.wait(100) == 0, run.log
    assert [
        line for line in run.log.splitlines() if line.startswith(("COMPLETED", "REJECTED"))
    ] == [
        "COMPLETED: 14",
        "COMPLETED: Hello from another process",
        'REJECTED: Say "skill: request". The skills are: echo, math.',
    ]
    run.assert_nothing_is_left()


def test_the_orchestrator_takes_an_answer_back_to_the_agent_that_asked(call, serve, make_app):
    urls = [serve(make_app(booking.agent))]
    client = call("examples.deployment.orchestrator:app", AGENT_URLS=urls)
    task = client.send("Friday", task=client.send("book: Oslo"))
    assert client.send("yes", task=task).text == "Booked Oslo on Friday."


@pytest.fixture
def calculate(make_app):
    with connect(make_app(calculator.agent, A2A_DATABASE_URL="memory://")) as client:
        yield client.send


def test_the_calculator_does_arithmetic(calculate):
    results = {" 0.1 + 0.2": "0.3", "-2 ** 2": "-4", "7 / 2 - 1": "2.5", "2 ** -1": "0.5"}
    assert {expression: calculate(expression).text for expression in results} == results


@pytest.mark.parametrize("text", ["abs(-1)", "'a' * 3", "True", "1 << 9", "1 +", "\0", "1" * 201])
def test_the_calculator_rejects_what_is_not_arithmetic(calculate, text):
    assert calculate(text).state is TaskState.REJECTED


@pytest.mark.parametrize("text", ["1 / 0", "9 ** 9 ** 9"])
def test_the_calculator_says_when_there_is_no_result(calculate, text):
    task = calculate(text)
    assert (task.state, task.text) == (TaskState.FAILED, "The result is undefined or too large.")
