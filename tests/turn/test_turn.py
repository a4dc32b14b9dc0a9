"""What a handler can ask of its turn."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from a2a_flask import InputRequired, TaskState, TurnCanceled
from a2a_flask import protocol as p
from a2a_flask.store.sql.store import SqlStore


def data_of(task):
    return task.artifacts[-1].parts[0].data


def test_a_turn_knows_what_came_in(run):
    def handler(turn):
        if not turn.memory:
            turn.memory["first"] = turn.metadata
            return InputRequired("And?")
        return {
            "first": turn.memory["first"],
            "now": [turn.text, turn.caller, turn.tenant, turn.metadata, turn.attempt],
            "modes": turn.accepted_output_modes,
            "task": [turn.task.state.name, len(turn.task.history)],
        }

    client = run(handler, caller="alice")
    asked = client.send("one", metadata={"a": 1})
    assert data_of(client.send("two", task=asked, accepted_output_modes=["image/png"])) == {
        "first": {"a": 1},
        "now": ["two", "alice", None, {}, 1],
        "modes": ["image/png"],
        "task": ["WORKING", 3],
    }


def test_memory_is_private_and_must_be_json(run, caplog):
    def handler(turn):
        turn.memory["secret"] = object() if turn.text == "bad" else "hunter2"
        return InputRequired("And?")

    client = run(handler)
    assert "hunter2" not in repr(client.send("good"))
    assert client.send("bad").state is TaskState.FAILED
    assert "turn.memory must be JSON" in caplog.text


def test_progress_is_streamed_and_kept_out_of_the_history(run):
    with run(lambda turn: turn.progress("halfway")).stream("x") as stream:
        notes = [e.status.message.text for e in stream if e.status.message]
    assert (notes, len(stream.task.history)) == (["halfway"], 1)


def test_several_chunked_artifacts_can_be_open_at_once(run):
    def handler(turn):
        left_open = turn.open_artifact("log", metadata={"k": 1})
        with turn.open_artifact("poem") as poem, turn.open_artifact("unused"):
            for word in ("a", "b"):
                poem.write(word)
                left_open.write(word.upper())
        turn.artifact({"lines": 2}, name="summary")

    with run(handler).stream("x") as stream:
        chunks = [e for e in stream if isinstance(e, p.TaskArtifactUpdateEvent)]
    artifacts = stream.task.artifacts
    assert [(a.name, a.text, a.metadata) for a in artifacts] == [
        ("poem", "ab", None),
        ("log", "AB", {"k": 1}),
        ("summary", "", None),
    ]
    ended = [chunk.artifact.artifact_id for chunk in chunks if chunk.last_chunk]
    assert sorted(ended) == sorted({artifact.artifact_id for artifact in artifacts})


def until_canceled(turn):
    while not turn.canceled:
        threading.Event().wait(0.01)


def yielding(turn):
    until_canceled(turn)
    yield "too late"


@pytest.mark.parametrize(
    "next_step",
    [
        lambda turn: turn.sleep(600),
        lambda turn: [until_canceled(turn), turn.progress("too late")],
        lambda turn: [until_canceled(turn), turn.artifact("too late")],
        lambda turn: [until_canceled(turn), turn.checkpoint()],
        yielding,
    ],
)
def test_a_cancel_is_raised_at_the_next_yield_or_call(run, next_step):
    started, raised = threading.Event(), threading.Event()

    def handler(turn):
        started.set()
        try:
            yield from next_step(turn)
        except Exception:
            return
        except TurnCanceled:
            raised.set()
            raise

    client = run(handler)
    task = client.send("x", wait=False)
    assert started.wait(30)
    canceled = client.cancel(task)
    assert raised.wait(30)
    assert client.get_task(task) == canceled
    assert canceled.artifacts == []


def test_a_turn_runs_on_notes_that_a_later_version_extended(run, monkeypatch):
    client = run(lambda turn: turn.memory.get("n") or InputRequired("And?"))
    task = client.send("x")
    later = {"saved": b'{"memory": {"n": "kept"}, "new": 1}', "envelope": b'{"new": 1}'}
    monkeypatch.setattr(SqlStore, "notes", lambda *_, **__: dict(later))
    assert client.send("y", task=task).text == "kept"


def test_artifacts_of_other_tasks_are_passed_on_beside_our_own(run):
    def handler(turn):
        yield turn.text
        yield from (task.artifacts[0] for task in turn.referenced_tasks())
        yield "!"

    client = run(handler)
    others = [client.send(text) for text in ("bonjour", "hallo")]
    assert client.send("hello", references=others).text == "hello!\nbonjour!\nhallo!"


def test_what_the_caller_saw_at_a_pause_stays(run):
    def handler(turn):
        if turn.text == "again":
            return "whole"
        with suppress(KeyError), turn.open_artifact() as writer:
            writer.write("partial")
            raise KeyError
        return InputRequired("Try again?")

    client = run(handler)
    assert client.send("again", task=client.send("x")).text == "partial\nwhole"


def test_a_checkpoint_does_not_grow_with_the_artifacts_before_it(run, monkeypatch):
    def handler(turn):
        for _ in range(50):
            turn.artifact("x")
            turn.checkpoint()

    sizes, commit = [], SqlStore.commit

    def measuring(store, changes):
        sizes.extend(len(c.notes["checkpoint"]) for c in changes if "checkpoint" in c.notes)
        return commit(store, changes)

    monkeypatch.setattr(SqlStore, "commit", measuring)
    assert len(run(handler).send("x").artifacts) == len(sizes) == 50
    assert max(sizes) - min(sizes) <= 1


def test_threads_that_share_a_writer_make_one_artifact(run):
    def write_together(turn):
        # So large that the first write waits for its commit.
        with turn.open_artifact() as writer, ThreadPoolExecutor(4) as pool:
            list(pool.map(writer.write, [letter * 200_000 for letter in "abcd"]))

    (artifact,) = run(write_together).send("x").artifacts
    assert sorted(artifact.text[::200_000]) == list("abcd")
