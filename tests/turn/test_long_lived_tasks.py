"""A resume reads what is new and what it comes to, however much its task has gathered."""

import pytest

from a2a_flask import TaskState
from a2a_flask.log import notes
from a2a_flask.log.snapshots import compaction
from a2a_flask.protocol.errors import UnsupportedOperationError
from a2a_flask.runtime import jobs, tasks
from a2a_flask.store.sql.events import PIECE_BYTES

LARGE = "x" * 2000


def notes_read(monkeypatch, store):
    """Return the list that gets each read's notes."""
    results, real = [], store.notes

    def watched(*args, **options):
        results.append(dict(found := real(*args, **options)))
        return found

    monkeypatch.setattr(store, "notes", watched)
    return results


def test_a_chats_replay_reads_only_the_end_of_its_log_and_repeats_nothing(rig, monkeypatch):
    def chat(turn):
        while True:
            answer = turn.step("think", str.upper, turn.ask("And?").text)
            turn.progress("thinking")
            turn.artifact(answer)
            with turn.open_artifact() as artifact:
                for letter in answer:
                    artifact.write(letter)

    read, join_runs = [], jobs.join_runs

    def counted(entries):
        read.append(len(entries := list(entries)))
        return join_runs(entries)

    monkeypatch.setattr(jobs, "join_runs", counted)
    agent, said = rig(chat), [f"a{number}z" for number in range(10, 30)]
    task = agent.start()
    for text in said:
        task = agent.client.send(text, task=task)
    assert len(read) == len(said) and max(read) <= 30 < len(agent.events(task)) / 5
    assert agent.progress(task) == ["thinking"] * len(said)
    sent = ([text, "A", *(f"+{each}" for each in text[1:]), "+"] for text in map(str.upper, said))
    assert agent.chunks(task) == [chunk for chunks in sent for chunk in chunks]


def test_a_resume_reads_only_the_large_wakes_that_it_comes_to(rig, any_database, monkeypatch):
    def handler(turn):
        turn.ask("Ready?")
        taken = [len(turn.wait_for("page")) for _ in range(3)]
        turn.ask("More?")
        return taken

    agent, sizes = rig(handler, A2A_DATABASE_URL=any_database), [PIECE_BYTES + 1, 2000, 3000, 4000]
    task = agent.start()
    for size in sizes:
        assert agent.tasks.wake(task.id, "page", "x" * size, key=str(size))
    reads = notes_read(monkeypatch, agent.runtime.store)
    task = agent.client.send("yes", task=task)
    keys = [notes.event("page", number) for number in (1, 2, 3)]
    assert [name for read in reads for name, _ in notes.of_kind(read, notes.EVENT)] == keys
    reads.clear()
    assert agent.client.send("no", task=task).data == sizes[:3]
    wakes = ({name for name, _ in notes.of_kind(read, notes.EVENT)} for read in reads)
    assert list(filter(None, wakes)) == [set(keys)]


@pytest.mark.parametrize(("limit", "most"), [("MAX_EARLY_WAKES", 2), ("MAX_EARLY_BYTES", 5000)])
def test_an_early_wake_past_the_limit_is_refused_and_can_come_later(rig, monkeypatch, limit, most):
    def handler(turn):
        turn.wait_for("start")
        return [turn.wait_for("vote")[0] for _ in range(4)]

    def vote(voter):
        return agent.tasks.wake(task.id, "vote", [voter, LARGE], key=voter)

    monkeypatch.setattr(tasks, limit, most)
    agent = rig(handler)
    task = agent.start()
    assert vote("a") and vote("b")
    with pytest.raises(UnsupportedOperationError, match="was not kept"):
        vote("c")
    with pytest.raises(UnsupportedOperationError, match="was not kept"):
        agent.tasks.wake(task.id, "another name", LARGE)
    assert not vote("b")
    agent.wake(task, "start", LARGE)
    assert vote("c") and vote("d")
    agent.pass_time(0)
    assert agent.client.get_task(task).data == ["a", "b", "c", "d"]


@pytest.mark.parametrize("compacted", [False, True])
def test_a_retry_has_the_large_wakes_taken_or_not(rig, compacted):
    faults = [OSError()]

    def handler(turn):
        first = turn.wait_for("first")
        if faults:
            raise faults.pop()
        return first + turn.wait_for("second")

    agent = rig(handler)
    task, runtime = agent.start(), agent.runtime
    assert agent.tasks.wake(task.id, "second", LARGE)
    assert agent.wake(task, "first", LARGE).state is TaskState.FAILED
    if compacted:
        assert runtime.store.commit([compaction(runtime.store, runtime.store.task(task.id))])[0]
    retried = runtime.intake.retry(runtime.store.task(task.id))
    assert agent.tasks.wait(retried.id, 10).text == 2 * LARGE
