"""The contract for finding and listing tasks, on every store."""

import random
from functools import partial

import pytest

from a2a_flask import TaskState
from a2a_flask.store.base import PAGE, paged
from a2a_flask.store.records import Label, Phase, Position, Scope, Search
from tests.store.samples import ALICE, append, create, creation, new_row, race, status, webhook_for

#: Texts that some collation, character set, key separator or index length takes for each other.
LOOKALIKES = [
    *("abc", "ABC", "abc ", "abc\x00", "abc\x00d", "ábc", "a\u0301bc", "😀", "😁", "\ud800", "?"),
    *("", "%", "a:b", "a b", "' OR ''='", "\\", "😀" * 1000 + "a", "😀" * 1000 + "b"),
]


def newest_first(rows):
    return sorted(rows, key=lambda row: (row.updated, row.id), reverse=True)


def create_all(store, rows):
    assert store.commit(list(map(creation, rows))) == [1] * len(rows)
    return rows


@pytest.mark.parametrize("part", ["tenant", "caller"])
def test_callers_and_tenants_that_look_alike_are_kept_apart(store, part):
    rows = create_all(store, [new_row(scope=Scope("agent", **{part: t})) for t in LOOKALIKES])
    for row in rows:
        assert store.search(Search(row.scope), None, 100) == [row]
        assert store.search(Search(row.scope, "context"), None, 100) == [row]
        assert [other for other in rows if store.task(row.id, other.scope)] == [row]


def test_contexts_that_look_alike_are_kept_apart(store):
    for row in create_all(store, [new_row(context_id=text) for text in LOOKALIKES]):
        assert store.search(Search(ALICE, row.context_id), None, 100) == [row]


def test_labels_that_look_alike_are_kept_apart(store):
    texts = [*LOOKALIKES, random.Random(0).randbytes(5000).hex()]
    rows = [new_row(scope=Scope("agent", "", text), context_id=text) for text in texts]
    for row in create_all(store, rows):
        for label in row.labels:
            assert store.labelled("agent", label, None, 100) == [row]


def test_a_label_finds_every_tenants_tasks_and_children_though_they_change(store):
    rows = [new_row(scope=Scope("agent", tenant, "alice")) for tenant in "abcd"]
    rows.append(new_row(parent=rows[0].id))
    create_all(
        store, [*rows, new_row(phase=Phase.ANSWERED), new_row(scope=Scope("b", "", "alice"))]
    )
    listed = paged(partial(store.labelled, "agent", Label("caller", "alice")), 2)
    first = next(listed)
    append(store, rows[3], status(), updated=2000)
    assert {row.id for row in [first, *listed]} == {row.id for row in rows}
    store.delete([row.id for row in rows])
    assert store.labelled("agent", Label("context_id", "context"), None, 100) == []


def test_agents_that_look_alike_are_kept_apart(store):
    for row in create_all(store, [new_row(scope=Scope(text)) for text in LOOKALIKES]):
        assert store.in_phase(row.scope.agent, Phase.WAITING, None, 100) == [row]
        assert store.count_in_phase(row.scope.agent, Phase.WAITING) == 1


def test_a_tenant_and_a_caller_do_not_run_together(store):
    row = create(store, scope=Scope("agent", "ab", "c"))
    assert store.task(row.id, Scope("agent", "a", "bc")) is None


def test_only_its_exact_id_finds_anything_of_a_task(store):
    row = append(store, create(store, id="task"), notes={"saved": b"x"})
    store.webhooks.put(webhook_for(row))
    near_misses = ["TASK", "task ", "task\x00", "task\n", "tásk", "tas%", "tas*", *LOOKALIKES]
    for task_id in near_misses:
        assert store.task(task_id) is None
        assert store.entries(task_id, 0) == store.webhooks.of_task(task_id) == []
        assert store.notes(task_id) == store.heads([task_id]) == {}
    # The watcher asks for all its tasks at once, and a caller chooses which those are.
    assert list(store.heads([*near_misses, "task"])) == ["task"]


@pytest.mark.parametrize("size", [1, 4, 25])
def test_paging_through_tied_timestamps_gives_each_task_once(store, size):
    rows = create_all(store, [new_row(updated=[9, 10, 1000][n % 3]) for n in range(25)])
    listed, before = [], None
    while page := store.search(Search(ALICE), before, size):
        assert len(page) <= size
        listed += page
        before = Position(page[-1].updated, page[-1].id)
    assert listed == newest_first(rows)


def test_each_combination_of_filters_is_listed_and_counted(store):
    states = [TaskState.WORKING, TaskState.COMPLETED]
    rows = [
        new_row(context_id=context, state=state, updated=updated)
        for context in "ab"
        for state in states
        for updated in (99, 100, 101)
    ]
    create_all(store, [*rows, new_row(scope=Scope("agent", "", "bob"), context_id="a")])
    for context in (None, "a", "unknown"):
        for state in (None, *states):
            for since in (None, -(10**14), 0, 100, 10**15):
                search = Search(ALICE, context, state, since)
                expected = [
                    row
                    for row in newest_first(rows)
                    if context in (None, row.context_id) and state in (None, row.state)
                    if since is None or row.updated >= since
                ]
                assert store.search(search, None, 100) == expected
                assert store.count(search) == len(expected)


def test_an_update_moves_a_task_between_lists(store):
    old, other = create(store, updated=1), create(store, updated=2)
    new = append(store, old, status(), state=TaskState.WORKING, phase=Phase.RUNNING, updated=3)
    assert store.search(Search(ALICE), None, 10) == [new, other]
    assert store.search(Search(ALICE, state=TaskState.SUBMITTED), None, 10) == [other]
    assert store.in_phase("agent", Phase.RUNNING, None, 10) == [new]
    assert store.count_in_phase("agent", Phase.WAITING) == 1


def test_a_direct_message_is_in_no_list_of_its_caller(store):
    row = create(store, phase=Phase.ANSWERED)
    assert store.count(Search(ALICE)) == store.count(Search(ALICE, row.context_id)) == 0
    assert list(store.each_in_phase("agent", Phase.ANSWERED)) == [row]


def test_a_phase_is_walked_in_either_order_across_pages(store):
    rows = newest_first(create_all(store, [new_row(updated=n % 3) for n in range(2 * PAGE + 1)]))
    assert list(store.each_in_phase("agent", Phase.WAITING, newest_first=True)) == rows
    assert list(store.each_in_phase("agent", Phase.WAITING)) == rows[::-1]


def test_a_callers_count_stays_exact_when_writers_race_to_create_and_delete(store):
    rows = [new_row() for _ in range(12)]
    answered = create(store, phase=Phase.ANSWERED)
    race(*(partial(store.commit, [creation(row)]) for row in rows + rows))
    assert store.count(Search(ALICE)) == 12
    doomed = [row.id for row in (*rows[:5], answered)]
    race(*[partial(store.delete, doomed)] * 3)
    assert store.count(Search(ALICE)) == 7
