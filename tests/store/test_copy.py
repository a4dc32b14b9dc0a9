"""``flask a2a copy``, between stores that hold one of everything."""

import itertools
import socket
import tracemalloc
from collections import Counter

import pytest

from a2a_flask.protocol.states import TaskState
from a2a_flask.store.base import PAGE, PAGE_BYTES, StoreError
from a2a_flask.store.copying import Copy, CopyError
from a2a_flask.store.records import MAX_WEBHOOKS, NEVER, Change, Phase, Quota, Scope, Search, Timer
from tests.store.samples import (
    ALICE,
    append,
    chunk,
    create,
    creation,
    fence,
    new_row,
    receipt_for,
    status,
    webhook_for,
)
from tests.support.databases import SHARED_KINDS
from tests.support.own_servers import redis_server

MIB = 1024 * 1024
STRANGER = Scope("another app's \N{ROBOT FACE}\0", "tenant ", "\ud800")
SUMMARY = "13 tasks, 414 events, 4 notes, 3 timers, 13 webhooks, 3 idempotency keys"


def fill(store):
    """Store a task of every sort. Returns their rows and the keys of their receipts."""
    rows = [
        create(store),
        create(store, phase=Phase.RUNNING, state=TaskState.WORKING, owner="gone", attempt=2),
        create(store, phase=Phase.PAUSED, state=TaskState.INPUT_REQUIRED, turn=3),
        create(store, phase=Phase.HELD, due=77),
        create(store, scope=STRANGER, context_id="\0\N{SNOWMAN}"),
    ]
    answer = new_row(phase=Phase.ANSWERED, state=TaskState.COMPLETED)
    receipts = [receipt_for(answer)]
    store.commit([creation(answer, receipt=receipts[0], webhook=webhook_for(answer, due=None))])

    for phase, due in [(Phase.PARKED, 123), (Phase.ASKING, NEVER), (Phase.PARKED, NEVER)]:
        state = TaskState.WORKING if phase is Phase.PARKED else TaskState.INPUT_REQUIRED
        rows.append(row := new_row(phase=phase, state=state))
        store.commit([creation(row, timer=Timer(due, "approval"))])
    store.settle(rows[-1], "approval", b"yes")

    log = [chunk(b"%d" % n) if n % 50 else status() for n in range(2 * PAGE)]
    notes = {"saved": bytes(range(256)) * 400, "empty": b""}
    long = append(store, create(store), *log, chunk(b"x" * 100_000), notes=notes)
    for name in ("first", "second"):
        receipts.append(receipt_for(long, name))
        store.commit([Change(long, long.fence, long.seq, receipt=receipts[-1])])
    # One more than the limit, as version 1.0 could store.
    for n in range(MAX_WEBHOOKS + 1):
        cursor = {"delivered": n, "sending": n + 1, "failures": n, "failing_since": 5}
        hook = webhook_for(long, str(n), due=[None, 9, NEVER][n % 3], **cursor)
        store.commit([Change(long, long.fence, long.seq, webhook=hook, most_webhooks=99)])

    ended = [create(store, phase=Phase.ENDED, state=TaskState.FAILED) for _ in range(3)]
    before = append(store, ended[0], chunk(), chunk())
    after = before._replace(phase=Phase.COMPACTED, fence=fence())
    store.commit([Change(after, before.fence, 3, [status(b'{"task":{}}')], compacts=True)])
    store.webhooks.put(webhook_for(after, delivered=2))
    return [*rows, answer, long, *ended], [receipt.key for receipt in receipts]


def view(store, rows, keys):
    """All that a server can read of these tasks, by calls that the copy does not rely on."""
    seen = [store.receipt(key) for key in keys]
    for row in rows:
        logs = [list(store.log(store.task(row.id), artifacts=each)) for each in (True, False)]
        seen += [
            store.task(row.id, row.scope),
            logs,
            store.notes(row.id),
            store.webhooks.of_task(row.id),
        ]
    for scope in (ALICE, STRANGER):
        for search in (Search(scope), Search(scope, "context", TaskState.WORKING)):
            seen += [store.search(search, None, 100), store.count(search)]
        seen += [store.in_phase(scope.agent, phase, None, 100) for phase in Phase]
    seen += [store.quota_used(rows[0], quota) for quota in Quota]
    seen += [store.first_held(rows[0]), store.due_timers(ALICE.agent, 100, ahead=NEVER // 2)]
    return [*seen, sorted(store.webhooks.due(ALICE.agent, NEVER, (), 100))]


def copy_directly(source, target, progress=lambda *_: None):
    return Copy(source, target, progress).run()


@pytest.fixture
def copy(make_app):
    def run(source, *arguments, exit_code=0):
        runner = make_app(A2A_DATABASE_URL=source).test_cli_runner()
        result = runner.invoke(args=["a2a", "copy", *arguments], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


@pytest.fixture
def urls(new_database):
    return new_database(), new_database()


#: Reading and writing are independent, so it is enough that each kind is read and written once.
RING = list(itertools.pairwise([*SHARED_KINDS, SHARED_KINDS[0]]))
PAIRS = [
    pytest.param(*pair, marks=() if pair in RING else pytest.mark.slow)
    for pair in itertools.product(SHARED_KINDS, repeat=2)
]


@pytest.mark.parametrize(("origin", "goal"), PAIRS)
def test_everything_arrives_as_it_was(copy, open_at, new_database, origin, goal):
    urls = new_database(origin), new_database(goal)
    source, target = map(open_at, urls)
    stored = fill(source)
    before = view(source, *stored)
    output = copy(*urls)
    assert "Copying: 13 of 13 tasks" in output
    assert output.endswith(f"Both stores hold the same: {SUMMARY}.\n")
    assert view(target, *stored) == before == view(source, *stored)


@pytest.mark.parametrize("goal", ["sqlite", "redis"])
@pytest.mark.slow
def test_a_copy_that_is_cut_at_any_commit_can_be_run_again(open_at, new_database, goal):
    source = open_at(new_database())
    stored = fill(source)
    for cut in itertools.count():
        target = open_at(new_database(goal))
        commit, calls = target.commit, itertools.count()

        def failing(changes, cut=cut, commit=commit, calls=calls):
            if next(calls) < cut:
                return commit(changes)
            commit(changes[::2])  # Redis applies a group one change at a time
            raise StoreError("Cut.")

        target.commit = failing
        try:
            copy_directly(source, target)
            break
        except StoreError:
            target.commit = commit
        copy_directly(source, target)
        assert view(target, *stored) == view(source, *stored)
        target.close()
    assert cut > MAX_WEBHOOKS


def test_a_second_run_writes_only_what_is_new(open_at, urls):
    source, target = map(open_at, urls)
    fill(source)
    copy_directly(source, target)
    new, written, commit = create(source), set(), target.commit
    target.commit = lambda changes: written.update(c.row.id for c in changes) or commit(changes)
    assert copy_directly(source, target)["task"] == 14
    assert written == {new.id}


@pytest.mark.parametrize("difference", ["extra task", "longer log", "cursor", "note", "deleted"])
def test_a_targets_own_work_is_dropped_only_on_request(copy, open_at, urls, difference):
    source, target = map(open_at, urls)
    source.webhooks.put(hook := webhook_for(row := create(source)))
    copy(*urls)
    match difference:
        case "extra task":
            row = create(target)
        case "longer log":
            append(target, row, status())
        case "cursor":
            target.webhooks.update(hook._replace(delivered=1), hook.fence)
        case "note":
            target.settle(row, "approval", b"yes")
        case "deleted":
            source.delete([row.id])
    late = create(source)
    before = view(target, [row], [])
    assert f"The target has task {row.id}" in copy(*urls, exit_code=1)
    assert view(target, [row], []) == before
    copy(*urls, "--overwrite")
    kept = source.search(Search(ALICE), None, 9)
    assert late in kept
    assert view(target, kept, []) == view(source, kept, [])


def test_the_tasks_of_an_agent_that_only_the_target_has_are_left(copy, open_at, urls):
    source, target = map(open_at, urls)
    create(source)
    theirs = create(target, scope=STRANGER)
    assert "the same: 1 task, 1 event, 0 notes" in copy(*urls, "--overwrite")
    assert target.task(theirs.id) == theirs


@pytest.mark.parametrize("side", [0, 1], ids=["source", "target"])
def test_it_refuses_while_a_worker_is_alive(copy, open_at, urls, side):
    stores = list(map(open_at, urls))
    row = create(stores[0])
    stores[side].leases.renew("worker", 600)
    role = ("source", "target")[side]
    assert f"Workers are alive on the {role} (1)" in copy(*urls, exit_code=1)
    assert stores[1].task(row.id) is None
    stores[side].leases.renew("worker", -1)  # as after a kill, in time
    copy(*urls)


@pytest.mark.parametrize(
    ("meddle", "complaint"),
    [
        (
            lambda source, _, row: source.leases.renew("worker", 600),
            "Workers are alive on the source",
        ),
        (lambda source, _, row: create(source, updated=1), "tasks: 2 in the source and 1 in"),
        (lambda source, _, row: create(source, scope=STRANGER), "tasks: 2 in the source and 1 in"),
        (lambda source, _, row: source.settle(row, "wake", b""), "notes: 3 in the source and 1 in"),
        (lambda _, target, row: target.delete([row.id]), "events: 1 in the source and 0 in"),
        (lambda _, target, row: append(target, row, notes={"n": b"b"}), "differ .in content"),
    ],
)
def test_a_change_during_the_copy_is_found_out(open_at, urls, meddle, complaint):
    source, target = map(open_at, urls)
    row = append(source, create(source), notes={"n": b"a"})
    with pytest.raises(CopyError, match=complaint):
        copy_directly(
            source, target, lambda stage, *_: stage == "Copying" and meddle(source, target, row)
        )


def test_the_source_under_another_name_is_no_target(copy, shared_database):
    alias = shared_database.replace("127.0.0.1", "localhost").replace(":////", ":////./")
    assert "The target is the source itself" in copy(shared_database, alias, exit_code=1)


def test_a_task_that_the_target_cannot_hold_is_named(copy, open_at, new_database, stack):
    source = open_at(url := new_database())
    create(source)
    large = append(source, create(source), chunk(b"x" * 2 * MIB))
    target = stack.enter_context(redis_server("--proto-max-bulk-len", "1mb"))
    output = copy(url, target, exit_code=1)
    assert f"cannot hold task {large.id}" in output
    assert "proto-max-bulk-len" in output
    source.delete([large.id])
    assert "1 task," in copy(url, target)


def test_a_redis_prefix_is_no_pattern(copy, open_at, new_database, stack):
    url = stack.enter_context(redis_server()) + "?prefix=[a]*"
    create(open_at(url))
    assert "1 task," in copy(url, new_database())


def test_no_message_holds_a_password(copy, new_database, stack, caplog):
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    source, closed = new_database(), f"me:hunter2@127.0.0.1:{deaf.getsockname()[1]}"
    guarded = stack.enter_context(redis_server("--requirepass", "another"))
    for url in [
        guarded.replace("//", "//:hunter2@"),
        f"mysql://{closed}/a",
        f"postgresql://{closed}/a?password=hunter2",
        f"redis://{closed}/0",
    ]:
        for pair, role in [((source, url), "open the target"), ((url, source), "read the source")]:
            output = copy(*pair, exit_code=1)
            assert f"Cannot {role}" in output
            assert "hunter2" not in output + caplog.text
    for arguments, advice in [
        ([f"mysql://{closed}/a"] * 2, "Give one URL"),
        ([f"postgresql://{closed}/a?pasword=hunter2"], "pasword"),
        (["mysql://me:hunter2/@127.0.0.1/a"], "percent-encode"),
        ([f"oracle://{closed}/a"], "must start with one of"),
        (["memory://"], "ends with its process"),
    ]:
        output = copy(source, *arguments, exit_code=2)
        assert advice in output
        assert "hunter2" not in output


def test_memory_is_bounded_by_a_page_however_much_is_copied(open_at, urls):
    source, target = map(open_at, urls)
    source.commit([creation(new_row(updated=n % 7)) for n in range(5 * PAGE)])
    for _ in range(32):
        append(source, create(source), chunk(b"x" * MIB))
    append(source, create(source), *[chunk(b"x" * MIB)] * 32)
    reports = Counter()
    tracemalloc.start()
    try:
        counts = copy_directly(source, target, lambda stage, *_: reports.update([stage]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (counts["task"], reports["Copying"]) == (5 * PAGE + 33, 6)
    assert peak < 5 * PAGE_BYTES
