"""The contract for commits and logs, on every store."""

import random
from contextlib import suppress
from functools import partial

import pytest

from a2a_flask import TaskState
from a2a_flask.store.base import PAGE, StoreError
from a2a_flask.store.records import NEVER, Change, Head, Phase, Scope
from a2a_flask.store.sql.events import PIECE_BYTES
from tests.store.samples import (
    append,
    bodies,
    chunk,
    create,
    creation,
    fence,
    new_row,
    race,
    receipt_for,
    status,
    webhook_for,
)


def commit_one(store, change):
    """As the writer does, it tries again after a lock that was held too long."""
    for _ in range(5):
        with suppress(StoreError):
            return store.commit([change])[0]
    return store.commit([change])[0]


def race_commits(stores, changes):
    return race(*(partial(commit_one, stores[n % 2], change) for n, change in enumerate(changes)))


def test_a_row_is_read_back_as_it_was_written(store, peer):
    row = create(
        store,
        scope=Scope("agent", "tenant", "caller"),
        state=TaskState.AUTH_REQUIRED,
        phase=Phase.PAUSED,
        updated=4_102_444_800_123,
        owner="worker",
        turn=3,
        attempt=2,
        due=NEVER - 1,
    )
    assert peer.task(row.id) == row
    assert peer.task(row.id).state is TaskState.AUTH_REQUIRED
    assert peer.task(row.id).phase is Phase.PAUSED


def test_a_mere_append_holds_to_the_fence_and_to_the_logs_end(store, peer):
    row = create(store)

    def add(expect, after):
        entries = [chunk(b"a"), chunk(b"b")]
        return store.commit([Change(row, expect, after, entries, keeps_row=True)])[0]

    assert [add(fence(), 1), add(row.fence, 2), add(row.fence, 1), add(row.fence, 1)] == [
        None,
        None,
        3,
        None,
    ]
    assert peer.task(row.id) == row._replace(seq=3)
    assert bodies(peer, row.id) == [b"first", b"a", b"b"]


def test_mere_notes_hold_to_the_fence_too(store, peer):
    row = create(store)

    def note(expect, body):
        return store.commit([Change(row, expect, 1, notes={"step": body}, keeps_row=True)])[0]

    assert [note(row.fence, b"a"), note(row.fence, b"b"), note(fence(), b"c")] == [1, 1, None]
    assert (peer.task(row.id), peer.notes(row.id)) == (row, {"step": b"b"})


def test_the_store_numbers_entries_and_keeps_their_states(store):
    row = append(store, create(store), chunk(b"a"), status(b"b"), chunk(b""))
    assert [entry[:3] for entry in store.entries(row.id, 1)] == [
        (2, TaskState.UNSPECIFIED, b"a"),
        (3, TaskState.WORKING, b"b"),
        (4, TaskState.UNSPECIFIED, b""),
    ]
    assert store.entries(row.id, 4) == []
    assert bodies(store, row.id, artifacts=False) == [b"first", b"b"]


@pytest.mark.parametrize(
    "condition", [{"expect": "stale"}, {"expect": None}, {"after": 0}, {"after": 2}], ids=str
)
def test_a_refused_change_leaves_no_trace(store, condition):
    row = create(store)
    change = Change(
        row._replace(fence=fence(), state=TaskState.FAILED),
        **{"expect": row.fence, "after": 1, **condition},
        entries=[status()],
        notes={"note": b"x"},
        receipt=receipt_for(row),
        webhook=webhook_for(row),
    )
    assert store.commit([change]) == [None]
    assert (store.task(row.id), bodies(store, row.id)) == (row, [b"first"])
    assert (store.notes(row.id), store.webhooks.of_task(row.id)) == ({}, [])
    assert store.receipt(change.receipt.key) is None


def test_a_change_does_not_bring_back_a_deleted_task(store):
    row = create(store)
    store.delete([row.id])
    assert store.commit([Change(row, row.fence, None, [chunk()])]) == [None]
    assert (store.task(row.id), store.entries(row.id, 0)) == (None, [])


def test_a_change_that_alters_nothing_is_applied(store):
    row = create(store)
    assert store.commit([Change(row, row.fence, row.seq)]) == [1]


def test_a_refused_change_spoils_no_other_in_its_group(store):
    rows = [create(store) for _ in range(6)]
    changes = [
        Change(row, "stale" if n % 2 else row.fence, None, [chunk()] * n)
        for n, row in enumerate(rows)
    ]
    assert store.commit(changes) == [1, None, 3, None, 5, None]
    assert [len(bodies(store, row.id)) for row in rows] == [1, 1, 3, 1, 5, 1]


def test_one_of_many_racing_claims_wins(store, peer):
    for _ in range(5):
        row = create(store)
        claims = [
            Change(row._replace(fence=fence()), row.fence, 1, [status(b"%d" % n)]) for n in range(8)
        ]
        heads = race_commits([store, peer], claims)
        (winner,) = [claim for claim, head in zip(claims, heads, strict=True) if head]
        assert store.task(row.id) == winner.row._replace(seq=2)
        assert bodies(store, row.id) == [b"first", winner.entries[0].body]


def test_racing_appends_to_the_end_each_learn_their_place(store, peer):
    row = create(store)
    changes = [Change(row, row.fence, None, [chunk(b"%d" % n)]) for n in range(8)]
    heads = race_commits([store, peer], changes)
    stored = {entry.seq: entry.body for entry in store.entries(row.id, 1)}
    assert sorted(heads) == list(range(2, 10))
    assert [stored[head] for head in heads] == [b"%d" % n for n in range(8)]


def test_groups_that_name_tasks_in_opposite_orders_both_commit(store, peer):
    changes = [
        Change(row, row.fence, None, [chunk()]) for row in (create(store) for _ in range(20))
    ]
    for _ in range(3):
        race(partial(store.commit, changes), partial(peer.commit, changes[::-1]))
    assert {store.task(change.row.id).seq for change in changes} == {7}


def test_one_key_makes_one_task_in_a_race(store, peer):
    for key in "abcde":
        changes = [creation(r, receipt=receipt_for(r, key)) for r in (new_row() for _ in range(8))]
        heads = race_commits([store, peer], changes)
        (winner,) = [change for change, head in zip(changes, heads, strict=True) if head]
        assert store.receipt(winner.receipt.key) == winner.receipt
        assert list(store.heads([change.row.id for change in changes])) == [winner.row.id]


def test_one_key_makes_one_task_in_one_group(store):
    changes = [creation(row, receipt=receipt_for(row)) for row in (new_row(), new_row())]
    assert store.commit(changes) in ([1, None], [None, 1])


def test_notes_are_replaced_by_name(store):
    large = random.Random(1).randbytes(3 * PIECE_BYTES + 1)
    row = append(store, create(store), notes={"saved": large, "envelope": large})
    append(store, row, notes={"saved": b"", "new": b"\x00"})
    assert store.notes(row.id) == {"saved": b"", "envelope": large, "new": b"\x00"}


def test_entries_of_any_size_are_read_back_whole(store):
    # The largest is beyond MariaDB's packet once PyMySQL has doubled it, and beyond a page.
    sizes = [PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 70_000, 0, 9 << 20, 1]
    assert max(sizes) > PAGE * PIECE_BYTES
    written = [random.Random(size).randbytes(size) for size in sizes]
    row = append(store, create(store), *map(status, written))
    assert bodies(store, row.id)[1:] == bodies(store, row.id, artifacts=False)[1:] == written


def test_an_entry_that_straddles_the_end_of_a_page_is_read_whole(store):
    written = [b"%d" % n for n in range(PAGE - 2)] + [b"x" * (3 * PIECE_BYTES), b"last"]
    row = append(store, create(store), *map(chunk, written))
    assert bodies(store, row.id)[1:] == written


def test_a_page_is_bounded_in_entries_and_in_bytes(store):
    small = append(store, create(store), *[chunk()] * (2 * PAGE))
    assert len(store.entries(small.id, 0)) == PAGE
    assert len(bodies(store, small.id)) == 2 * PAGE + 1

    large = append(store, create(store), *[status(b"x" * (1 << 20))] * 10)
    for artifacts in (True, False):
        assert 1 <= len(store.entries(large.id, 1, artifacts=artifacts)) <= 7


def test_a_log_ends_where_its_row_says(store):
    row = append(store, create(store), chunk(b"seen"))
    append(store, row, chunk(b"later"))
    assert [entry.body for entry in store.log(row)] == [b"first", b"seen"]


def test_heads_are_found_for_any_number_of_tasks(store):
    rows = [new_row() for _ in range(600)]
    store.commit(list(map(creation, rows)))
    assert store.heads(["unknown"] + [r.id for r in rows]) == {r.id: Head(1, r.fence) for r in rows}
    assert store.heads([]) == {}


SNAPSHOT = b'{"task":{}}'


def compact(store, row):
    after = row._replace(phase=Phase.COMPACTED, fence=fence())
    return store.commit([Change(after, row.fence, row.seq, [status(SNAPSHOT)], compacts=True)])


def test_compaction_leaves_one_entry_and_keeps_receipts_and_webhooks(store):
    row = new_row()
    receipt, webhook = receipt_for(row), webhook_for(row, delivered=1, due=None)
    store.commit([creation(row, receipt=receipt, webhook=webhook, notes={"saved": b"x"})])
    assert compact(store, row) == [2]
    assert bodies(store, row.id) == bodies(store, row.id, artifacts=False) == [SNAPSHOT]
    assert store.notes(row.id) == {}
    assert (store.receipt(receipt.key), store.webhooks.of_task(row.id)) == (receipt, [webhook])


def test_a_refused_compaction_drops_nothing(store):
    row = create(store)
    append(store, row, chunk())
    assert compact(store, row) == [None]
    assert bodies(store, row.id) == [b"first", b"chunk"]


def test_a_reader_overtaken_by_compaction_ends_on_the_snapshot(store):
    row = append(store, create(store), *[chunk()] * (2 * PAGE))
    reading = store.log(row)
    next(reading)
    compact(store, row)
    assert [entry.body for entry in reading] == [b"chunk"] * (PAGE - 1) + [SNAPSHOT]
