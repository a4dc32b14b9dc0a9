"""``crash_after_each_step`` shows an author whether a handler is safe to replay."""

from itertools import count

from a2a_flask import StepFailed, TaskState
from a2a_flask.testing import crash_after_each_step
from tests.turn.styles import every_style, parallel_styles


def three_steps(style, log):
    async def handler(turn):
        log.append("run")
        for name in "abc":
            await style.step(turn, name, log.append, name)
        return "done"

    return style.handler(handler)


@every_style
def test_each_new_step_costs_a_run_and_no_retry(rig, style):
    agent = rig(three_steps(style, log := []))
    with crash_after_each_step(agent.app):
        assert agent.client.send("go").text == "done"
    assert log == ["run", "a", "run", "b", "run", "c", "run"]


@every_style
def test_it_holds_only_for_its_own_app_and_block(rig, style):
    logs = [], []
    agent, other = (rig(three_steps(style, log)) for log in logs)
    with crash_after_each_step(agent.app):
        other.client.send("go")
    agent.client.send("go")
    assert logs == (["run", "a", "b", "c"],) * 2


@every_style
def test_an_effect_outside_a_step_shows_as_repeated(rig, style):
    mails = []

    async def handler(turn):
        mails.append("Thank you")
        await style.step(turn, "charge", int)

    agent = rig(style.handler(handler))
    with crash_after_each_step(agent.app):
        agent.client.send("go")
    assert mails == ["Thank you"] * 2


@every_style
def test_an_input_that_varies_outside_a_step_fails_the_task(rig, style):
    amounts, paid = count(10), []

    async def handler(turn):
        await style.step(turn, "pay", paid.append, next(amounts))

    agent = rig(style.handler(handler))
    with crash_after_each_step(agent.app):
        assert (agent.client.send("go").state, paid) == (TaskState.FAILED, [10])


@every_style
def test_a_sound_handler_with_nesting_a_failure_and_a_question_repeats_nothing(rig, style):
    calls = []

    async def handler(turn):
        turn.artifact("receipt")
        await style.step(turn, "order", lambda: turn.step("reserve", calls.append, "reserve"))
        try:
            await style.step(turn, "card", lambda: calls.append("card") or 1 / 0)
        except StepFailed:
            await style.step(turn, "invoice", calls.append, turn.ask("Address?").text)

    agent = rig(style.handler(handler))
    with crash_after_each_step(agent.app):
        task = agent.client.send("Oslo", task=agent.client.send("go"))
    assert (task.state, calls) == (TaskState.COMPLETED, ["reserve", "card", "Oslo"])
    assert agent.chunks(task) == ["receipt"]


@parallel_styles
def test_parallel_steps_all_come_to_their_own_results(rig, style):
    async def handler(turn):
        return await style.each(lambda n: style.step(turn, "square", pow, n, 2), range(5))

    agent = rig(style.handler(handler))
    with crash_after_each_step(agent.app):
        assert agent.client.send("go").data == [0, 1, 4, 9, 16]
