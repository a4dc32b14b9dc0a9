"""The fold from events to a task, and the table of states."""

import copy
import tracemalloc
from itertools import pairwise
from random import Random

import pytest

from a2a_flask import Artifact, Message, Part, Role, Task, TaskState
from a2a_flask import protocol as p
from a2a_flask.protocol.fold import WITHDRAWN_ARTIFACTS, fold
from a2a_flask.protocol.states import TRANSITIONS

START = Task(id="t", context_id="c", status=p.TaskStatus(state=TaskState.SUBMITTED))


def chunk(*parts, id="a", append=True, **fields):
    parts = [Part(text=part) if isinstance(part, str) else part for part in parts]
    artifact = Artifact(artifact_id=id, parts=parts, **fields)
    return p.TaskArtifactUpdateEvent(task_id="t", context_id="c", artifact=artifact, append=append)


def status(state, text=None, role=Role.AGENT, metadata=None):
    message = Message(role=role, parts=[Part(text=text)]) if text else None
    new = p.TaskStatus(state=state, message=message)
    return p.TaskStatusUpdateEvent(task_id="t", context_id="c", status=new, metadata=metadata)


def random_event(random):
    artifact_id = random.choice("ab")
    if random.random() < 0.7:
        kinds = ["", "x", "yz", Part(text="m", media_type="text/markdown"), Part(data=[1])]
        kinds += [Part(text="n", metadata={"n": 1}), Part(text="", media_type="text/markdown")]
        fields = random.choice([{}, {}, {"name": "n"}, {"metadata": {random.choice("kl"): 1}}])
        parts = random.choices(kinds, k=random.randrange(3))
        return chunk(*parts, id=artifact_id, append=random.random() < 0.9, **fields)
    withdrawn = {WITHDRAWN_ARTIFACTS: [artifact_id]} if random.random() < 0.2 else None
    state, role = random.choice(list(TaskState)), random.choice([Role.USER, Role.AGENT])
    return status(state, random.choice([None, "said"]), role, withdrawn)


def test_the_task_is_the_same_however_its_events_are_batched_and_no_input_changes():
    random = Random(1)
    for _ in range(200):
        events = [random_event(random) for _ in range(20)]
        untouched = copy.deepcopy(events)
        cuts = sorted({0, 20, *random.sample(range(20), random.randrange(1, 20))})
        task = START
        for start, end in pairwise(cuts):
            before, frozen = task, copy.deepcopy(task)
            task = fold(before, events[start:end])
            assert before == frozen
        assert task == fold(None, [START, *events])
        assert events == untouched


def test_plain_text_is_joined_and_other_parts_stay_apart():
    cited, data = Part(text="d", metadata={"source": 1}), Part(data={})
    events = [chunk("a", append=False), chunk("b"), chunk(data), chunk("c"), chunk(cited)]
    (artifact,) = fold(START, [*events, chunk("e", "f"), chunk("")]).artifacts
    assert artifact.parts == [Part(text="ab"), data, Part(text="c"), cited, Part(text="ef")]


def test_an_empty_last_chunk_adds_no_part():
    for first in (Part(data=[]), Part(text="a", media_type="text/markdown")):
        assert fold(START, [chunk(first), chunk("")]).artifacts[0].parts == [first]


def test_a_chunk_that_does_not_append_replaces_its_artifact_in_place():
    task = fold(START, [chunk("1"), chunk("2", id="b"), chunk("3", append=False)])
    assert [(a.artifact_id, a.text) for a in task.artifacts] == [("a", "3"), ("b", "2")]


def test_a_retry_withdraws_the_dead_attempts_artifacts():
    retry = status(TaskState.WORKING, metadata={WITHDRAWN_ARTIFACTS: ["a"]})
    assert fold(START, [chunk("half"), chunk("kept", id="b"), retry]).text == "kept"


def test_a_peers_artifacts_survive_having_no_ids():
    task = copy.deepcopy(START)
    task.artifacts = [Artifact(parts=[Part(text=text)]) for text in "abc"]
    assert fold(task, [status(TaskState.COMPLETED)]).artifacts == task.artifacts


def test_history_has_questions_replies_and_last_words_but_no_progress_notes():
    events = [
        status(TaskState.WORKING, "thinking"),
        status(TaskState.INPUT_REQUIRED, "Which day?"),
        status(TaskState.SUBMITTED, "Friday", Role.USER),
        status(TaskState.COMPLETED, "Booked"),
    ]
    assert [m.text for m in fold(START, events).history] == ["Which day?", "Friday", "Booked"]
    assert fold(START, events[:3]).status.message is None


def test_a_chunk_costs_the_same_however_long_the_answer_already_is():
    def bytes_allocated(count):
        piece, total = chunk("x" * 100), 0

        def metered():
            nonlocal total
            for _ in range(count):
                tracemalloc.reset_peak()
                before, _ = tracemalloc.get_traced_memory()
                yield piece
                total += tracemalloc.get_traced_memory()[1] - before + 1

        tracemalloc.start()
        try:
            assert len(fold(START, metered()).text) == 100 * count
        finally:
            tracemalloc.stop()
        return total

    # Copying the text, or the list of parts, at each chunk would make this 64.
    assert bytes_allocated(8000) < 16 * bytes_allocated(1000)


@pytest.mark.parametrize(
    ("state", "ended", "paused", "followers"),
    [
        ("UNSPECIFIED", False, False, "SUBMITTED"),
        ("SUBMITTED", False, False, "WORKING CANCELED REJECTED"),
        (
            "WORKING",
            False,
            False,
            "WORKING INPUT_REQUIRED AUTH_REQUIRED COMPLETED FAILED CANCELED REJECTED",
        ),
        ("INPUT_REQUIRED", False, True, "SUBMITTED WORKING CANCELED"),
        ("AUTH_REQUIRED", False, True, "SUBMITTED WORKING CANCELED"),
        *((state, True, False, "") for state in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")),
    ],
)
def test_a_state_moves_only_as_the_table_says(state, ended, paused, followers):
    state = TaskState[state]
    assert (state.ended, state.paused) == (ended, paused)
    assert {follower.name for follower in TRANSITIONS[state]} == set(followers.split())


def test_every_state_is_in_the_table():
    assert set(TRANSITIONS) == set(TaskState)
