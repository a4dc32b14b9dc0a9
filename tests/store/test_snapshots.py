"""A snapshot and the tail of a log say just what the whole log says."""

from dataclasses import replace
from random import Random

import pytest

from a2a_flask import Message, Part, Role, Task, TaskState
from a2a_flask.log import snapshots
from a2a_flask.log.entries import entry_for, event_in, join_runs
from a2a_flask.log.snapshots import Snapshot
from a2a_flask.protocol import TaskArtifactUpdateEvent, TaskStatus
from a2a_flask.protocol.fold import fold, with_history
from a2a_flask.store.base import PAGE
from a2a_flask.store.records import Change, Phase
from tests.protocol.test_fold import START, chunk, random_event, status
from tests.store.samples import append, create, new_row

TEXTS = ["", "a", '"},{"text":"', "\\", "é\u2028😀", '"append":true}}']


def random_entries(random, count):
    """As a store gives them, with runs of plain chunks among all other kinds of event."""
    events = []
    while len(events) < count:
        name, kind = random.choice("ab"), random.choice(["", "", "text/markdown"])
        texts = random.choices(TEXTS, k=random.choice([0, 0, 1, 5]))
        events += [chunk(Part(text=text, media_type=kind), id=name) for text in texts]
        event = random_event(random)
        # A store takes an entry with no state for an artifact, and the server writes no other.
        if isinstance(event, TaskArtifactUpdateEvent) or event.status.state:
            events.append(event)
        if random.random() < 0.5:
            events.append(status(TaskState.SUBMITTED, "reply", Role.USER))
    return [entry_for(event, 0)._replace(event=None) for event in events]


def begin(store):
    row, asked = new_row(), [Message(parts=[Part(text="hi")])]
    task = Task(id=row.id, status=TaskStatus(state=row.state), history=asked)
    assert store.commit([Change(row, None, 0, [entry_for(task, 1)])]) == [1]
    return row


def take_snapshot(store, row):
    changed = snapshots.read(store, row).to_notes()
    append(store, row, notes=changed)
    return changed


def folded(store, row):
    return fold(None, map(event_in, store.log(row)))


def test_runs_of_chunks_fold_as_their_chunks_do():
    random, saved = Random(1), 0
    for _ in range(300):
        entries = random_entries(random, 12)
        joined = list(join_runs(entries))
        assert fold(START, map(event_in, joined)) == fold(START, map(event_in, entries))
        saved += len(entries) - len(joined)
    assert saved > 1000


@pytest.mark.parametrize("seed", range(3))
def test_a_snapshot_and_its_tail_equal_the_folded_log(store, monkeypatch, seed):
    for module in (snapshots, snapshots):
        monkeypatch.setattr(module, "PAGE_MESSAGES", 3)
    random, row = Random(seed), begin(store)
    for _ in range(12):
        earlier = row
        row = append(store, row, *random_entries(random, random.choice([1, 4, 20])))
        if row.seq > snapshots.SHORT_LOG and random.random() < 0.6:
            take_snapshot(store, row)
        # A reader's row may be older than the snapshot.
        for seen in (earlier, row):
            task, snapshot = folded(store, seen), snapshots.read(store, seen)
            assert snapshot.recall(store, seen) == task
            assert snapshot.origins == Snapshot().caught_up(store, seen).origins
            length = random.choice([None, 0, 1, 2, 5, 1000])
            task = with_history(task, length)
            assert snapshots.read_task(store, seen, history=length) == task
            assert snapshot.recall(store, seen, length) == task
            outline = snapshots.read_task(store, seen, artifacts=False, history=length)
            assert outline == replace(task, artifacts=[])
    assert snapshots.read(store, row).pages > 1


@pytest.mark.parametrize("state", [TaskState.COMPLETED, TaskState.FAILED])
def test_compaction_drops_the_snapshot_and_a_reader_that_had_its_head_loses_nothing(store, state):
    entries = [*random_entries(Random(1), 200), entry_for(status(state), 0)]
    row = append(store, begin(store), *entries, phase=Phase.ENDED, state=state)
    take_snapshot(store, row)
    task, early = folded(store, row), snapshots.read(store, row)
    overtaken = snapshots.read(store, row)
    store.commit([snapshots.compaction(store, row)])
    assert store.notes(row.id) == store.notes(row.id, bulky=False)
    assert early.pages
    assert early.recall(store, row) == task
    assert (overtaken.caught_up(store, store.task(row.id)).task, overtaken.pages) == (task, 0)


def test_notes_are_read_by_name_or_without_the_bulky_ones(store):
    light, bulky = {"a": b"", "z": b"1"}, {f"~{n}": b"%d" % n for n in range(PAGE + 1)}
    row = append(store, create(store), notes={**light, **bulky})
    assert store.notes(row.id) == {**light, **bulky}
    assert store.notes(row.id, bulky=False) == light
    assert store.notes(row.id, [*bulky, "a", "missing"]) == {**bulky, "a": b""}
