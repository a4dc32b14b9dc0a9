"""An answer, or an approval, is taken only for what its giver was shown."""

from itertools import count

import pytest

from a2a_flask import AuthRequired, TaskState
from tests.turn.styles import every_style, parallel_styles


@every_style
@pytest.mark.parametrize("name", [None, "payment"])
def test_a_question_that_now_reads_differently_is_asked(rig, style, name):
    model, paid = {"amount": 10}, []

    async def handler(turn):
        amount = model["amount"]
        if turn.ask(f"Pay {amount}?", name=name).text == "yes":
            await style.step(turn, "pay", paid.append, amount)

    client = rig(style.handler(handler)).client
    task = client.send("go")
    assert task.text == "Pay 10?"
    model["amount"] = 1000
    task = client.send("yes", task=task)
    assert (task.state, task.text, paid) == (TaskState.INPUT_REQUIRED, "Pay 1000?", [])
    assert (client.send("yes", task=task).state, paid) == (TaskState.COMPLETED, [1000])


@every_style
@pytest.mark.parametrize("name", [None, "payment"])
def test_a_question_that_differs_three_runs_in_a_row_fails_the_task(rig, caplog, style, name):
    amounts, paid, shown = count(1), [], []

    async def handler(turn):
        turn.ask(f"Pay {(amount := next(amounts))}?", name=name)
        await style.step(turn, "pay", paid.append, amount)

    client = rig(style.handler(handler)).client
    task = client.send("go")
    while task.state is TaskState.INPUT_REQUIRED and len(shown) < 10:
        shown.append(task.text)
        task = client.send("yes", task=task)
    assert (task.state, paid) == (TaskState.FAILED, [])
    assert shown == ["Pay 1?", "Pay 2?", "Pay 3?"]
    assert "step" in str(caplog.records[-1].exc_info[1])


@every_style
def test_many_different_questions_in_a_row_are_no_mistake(rig, style):
    async def handler(turn):
        return [turn.ask(f"Guest {number}?").text for number in range(5)]

    client = rig(style.handler(handler)).client
    task = client.send("go")
    for guest in "abcde":
        task = client.send(guest, task=task)
    assert task.data == list("abcde")


@every_style
def test_an_approval_of_another_amount_fails_the_task_before_it_pays(rig, style):
    model, paid = {"amount": 10}, []

    async def handler(turn):
        amount = model["amount"]
        turn.wait_for("approval", status=f"Approve {amount}?")
        await style.step(turn, "pay", paid.append, amount)

    agent = rig(style.handler(handler))
    task = agent.start()
    model["amount"] = 1000
    assert (agent.wake(task, "approval").state, paid) == (TaskState.FAILED, [])


@pytest.mark.parametrize("change", ["words", "punctuation"])
def test_a_deploy_that_rewords_a_status_fails_nothing(rig, new_database, change):
    def before(turn):
        amount = turn.step("quote", lambda: 10)
        return [amount, turn.wait_for("approval", status=f"Approve {amount}?")]

    def after(turn):
        amount = turn.step("quote", lambda: 10)
        return [amount, turn.wait_for("approval", status=f"A manager must approve {amount}.")]

    def punctuated(turn):
        amount = turn.step("quote", lambda: 10)
        return [amount, turn.wait_for("approval", status=f"Approve {amount}!")]

    database = new_database()
    old = rig(before, A2A_DATABASE_URL=database)
    task = old.start()
    old.runtime.dispatcher.loop.stop()
    new = rig(after if change == "words" else punctuated, A2A_DATABASE_URL=database)
    assert new.wake(task, "approval", "yes").data == [10, "yes"]


@every_style
def test_a_question_put_before_an_open_one_does_not_take_its_answer(rig, style):
    questions = ["Which account?"]

    async def handler(turn):
        return {question: turn.ask(question).text for question in questions}

    client = rig(style.handler(handler)).client
    task = client.send("go")
    questions.insert(0, "Accept the fee?")
    task = client.send("Savings", task=task)
    assert (task.state, task.text) == (TaskState.INPUT_REQUIRED, "Accept the fee?")
    task = client.send("yes", task=task)
    assert task.data == {"Accept the fee?": "yes", "Which account?": "Savings"}


@parallel_styles
@pytest.mark.parametrize("cities", [["Oslo", "Rome"], ["Oslo", "Rome", "Lima", "Kyiv", "Bern"]])
def test_each_parallel_branch_gets_the_answer_to_its_own_question(rig, style, cities):
    @style.function
    async def quote(city):
        await style.sleep(0.1 if city == "Oslo" else 0.01)
        return len(city)

    async def handler(turn):
        async def book(city):
            await style.step(turn, f"quote {city}", quote, city)
            return turn.ask(f"{city}?").text

        return await style.each(book, cities)

    client, shown = rig(style.handler(handler)).client, []
    task = client.send("go")
    while task.state is TaskState.INPUT_REQUIRED and len(shown) < 10:
        shown.append(task.text)
        task = client.send(f"Yes to {task.text}", task=task)
    assert sorted(shown) == sorted(f"{city}?" for city in cities)
    assert task.data == [f"Yes to {city}?" for city in cities]


@every_style
def test_the_reply_to_a_returned_auth_required_goes_on_with_the_same_work(rig, style):
    calls, tokens = [], []

    async def handler(turn):
        await style.step(turn, "charge", calls.append, "charge")
        verdict = turn.wait_for("approval")
        if not tokens:
            return AuthRequired("Send that again, with your token.")
        await style.step(turn, "ship", calls.append, "ship")
        return verdict

    agent = rig(style.handler(handler))
    task = agent.wake(agent.start("order"), "approval", "approved")
    assert task.state is TaskState.AUTH_REQUIRED
    tokens.append("token")
    task = agent.start("order", task=task)
    assert (task.state, task.text, calls) == (TaskState.COMPLETED, "approved", ["charge", "ship"])
