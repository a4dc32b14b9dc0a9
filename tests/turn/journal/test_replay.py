"""A handler that runs again from the top repeats no output, and loses none."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marshmallow import Schema

from a2a_flask import Artifact, InputRequired, Part, StepFailed, TaskState
from a2a_flask.protocol.fold import fold
from a2a_flask.turn import steps
from a2a_flask.turn.output import Replay, Sent, chunk_of


def texts(task):
    return [artifact.text for artifact in task.artifacts]


def test_chunks_artifacts_and_progress_are_sent_once(rig):
    def handler(turn):
        for number in range(3):
            turn.progress("working")
            yield f"{number} "
            turn.artifact(f"file {number}")
            turn.wait_for(f"go {number}")

    agent = rig(handler)
    task = agent.start()
    for number in range(3):
        task = agent.wake(task, f"go {number}")
    assert agent.chunks(task) == ["0 ", "file 0", "+1 ", "file 1", "+2 ", "file 2", "+"]
    assert agent.progress(task) == ["working"] * 3
    assert texts(task) == ["0 1 2 ", "file 0", "file 1", "file 2"]


def test_what_a_skipped_step_sent_stands_and_hides_nothing_new(rig):
    def handler(turn):
        def work():
            turn.progress("working")
            turn.artifact("inside")
            with ThreadPoolExecutor() as pool:
                pool.submit(turn.artifact, "from its thread").result()

        turn.step("outer", lambda: turn.step("work", work))
        turn.artifact("outside")
        turn.wait_for("go")
        turn.step("work", work)

    agent = rig(handler)
    task = agent.wake(agent.start(), "go")
    made = ["inside", "from its thread", "outside", "inside", "from its thread"]
    assert agent.chunks(task) == texts(task) == made
    assert agent.progress(task) == ["working"] * 2


def test_an_artifact_that_differs_replaces_the_old_and_one_not_made_again_goes(rig):
    outputs = ["same", "old", "dropped"]

    def handler(turn):
        for output in outputs:
            turn.artifact(output)
        turn.wait_for("go")

    agent = rig(handler)
    task = agent.start()
    outputs[1:] = ["new"]
    task = agent.wake(task, "go")
    assert texts(task) == ["same", "new"]
    assert agent.chunks(task) == ["same", "old", "dropped", "new"]


def test_drafts_and_artifacts_in_another_order_are_not_sent_again(rig):
    order = ["a", "b"]

    def handler(turn):
        for draft in ("draft", "final"):
            turn.artifact(Artifact(artifact_id="report", parts=[Part(text=draft)]))
        for name in order:
            turn.artifact(name)
        turn.wait_for("go")

    agent = rig(handler)
    task = agent.start()
    order.reverse()
    task = agent.wake(task, "go")
    assert agent.chunks(task) == ["draft", "final", "a", "b"]
    assert texts(task) == ["final", "a", "b"]


def test_a_streamed_step_that_is_returned_is_the_answer_once(rig):
    def handler(turn):
        answer = turn.step("answer", lambda: iter(["Hello ", None, "world"]))
        turn.wait_for("go")
        return answer

    agent = rig(handler)
    task = agent.wake(agent.start(), "go")
    assert (task.text, agent.chunks(task)) == ("Hello world", ["Hello ", "+world", "+"])


@pytest.mark.parametrize(
    ("second_try", "chunks", "text"),
    [
        (["Hel", "lo wor", "ld"], ["Hello ", "+w", "+or", "+ld", "+"], "Hello world"),
        (["Hi"], ["Hello ", "+w", "Hi", "+"], "Hi"),
        (["Hello ", OSError()], ["Hello ", "+w", "Hello ", "no answer"], "no answer"),
    ],
)
def test_a_stream_that_is_tried_again(rig, monkeypatch, second_try, chunks, text):
    monkeypatch.setattr(steps, "_FIRST_BACKOFF", 0)
    tries = [["Hello ", "w", OSError()], second_try]

    def stream():
        for item in tries.pop(0):
            if isinstance(item, Exception):
                raise item
            yield item

    def handler(turn):
        try:
            return turn.step("answer", stream, retries=1)
        except StepFailed:
            return "no answer"

    agent = rig(handler)
    task = agent.client.send("go")
    assert (agent.chunks(task), texts(task)) == (chunks, [text])


def test_a_crash_in_the_first_step_repeats_nothing(rig):
    halfway = threading.Event()

    def handler(turn):
        def stream():
            yield "one "
            if not halfway.is_set():
                halfway.set()
                turn.sleep(60)
            yield "two"

        turn.progress("starting")
        turn.step("answer", stream)

    agent = rig(handler, retries=1)
    task = agent.client.send("go", wait=False)
    assert halfway.wait(30)
    agent.lose_turn()
    assert agent.client.wait(task).text == "one two"
    assert (agent.chunks(task), agent.progress(task)) == (["one ", "+two", "+"], ["starting"])


def test_a_run_that_fails_early_withdraws_nothing(rig):
    broken = []

    def handler(turn):
        assert not broken
        turn.artifact("first")
        turn.wait_for("go")

    agent = rig(handler)
    task = agent.start()
    broken.append(True)
    task = agent.wake(task, "go")
    assert (task.state, texts(task)) == (TaskState.FAILED, ["first"])


PARTS = st.one_of(
    st.text("ab", min_size=1, max_size=3).map(lambda text: Part(text=text)),
    st.integers(0, 1).map(lambda number: Part(data={"n": number})),
)


def written(parts, closed):
    parts = [*parts, Part(text="")] if closed else parts
    return [
        chunk_of(Artifact(artifact_id="x", parts=[part]), place > 0, part == Part(text=""))
        for place, part in enumerate(parts)
    ]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.lists(PARTS, min_size=1, max_size=4), st.booleans()), min_size=2))
def test_listeners_end_up_with_what_the_last_run_wrote(runs):
    log = written(*runs[0])
    for before, run in pairwise(runs):
        replay, sent = Replay(fold(None, log).artifacts, Sent().add(log)), []
        for chunk in written(*run):
            sent.append(replay.filter(chunk) if replay.echoes else chunk)
        sent += [echo.difference() for echo in replay.echoes.values()]
        log += (sent := list(filter(None, sent)))
        assert fold(None, log).artifacts == fold(None, written(*run)).artifacts
        assert log[-1].last_chunk == run[1]
        assert not sent or run != before


def test_a_later_turns_own_output_is_not_in_its_conversation(rig):
    seen = []

    def handler(turn):
        if turn.text == "one":
            return InputRequired("More?")
        seen.append([message.text for message in turn.conversation()])
        turn.artifact("mine")
        return turn.wait_for("go")

    agent = rig(handler)
    agent.wake(agent.start("two", task=agent.start("one")), "go")
    assert seen == [["one", "More?"]] * 2


@pytest.mark.parametrize("schema", [None, Schema.from_dict({})], ids=["plain", "form"])
@pytest.mark.parametrize("in_a_step", [False, True])
def test_a_question_that_changes_after_its_answer_is_asked_again(rig, schema, in_a_step):
    prices = count()

    def sell(turn):
        price = turn.step("quote", lambda: next(prices)) if in_a_step else next(prices)
        turn.ask([Part(text="Pay this?"), Part(data={"price": price})], schema=schema)

    client = rig(sell).client
    task = client.send({}, task=client.send("Buy"))
    if in_a_step:
        assert task.state is TaskState.COMPLETED
    else:
        assert (task.state, task.data) == (TaskState.INPUT_REQUIRED, {"price": 1})
