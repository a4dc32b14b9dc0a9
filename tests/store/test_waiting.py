"""What parks a task, what wakes it, and the limits that a store decides."""

from functools import partial

from a2a_flask.protocol.states import TaskState
from a2a_flask.store.records import (
    NEVER,
    PAST_LANES,
    Change,
    Kind,
    Phase,
    Quota,
    Scope,
    Timer,
    handler_key,
    now,
)
from tests.store.samples import ALICE, append, create, creation, fence, new_row, race

DAY = 86_400_000


def parking(row, due=NEVER, awaits="slot"):
    parked = row._replace(phase=Phase.PARKED, state=TaskState.WORKING, fence=fence())
    return Change(parked, row.fence, row.seq, timer=Timer(due, awaits))


def park(store, **timer):
    change = parking(create(store), **timer)
    assert store.commit([change]) == [1]
    return change.row


def due(store, ahead=0, limit=100):
    return [row.id for row in store.due_timers(ALICE.agent, limit, ahead)]


def test_timers_come_due_in_order_by_the_stores_clock(store):
    clock = store.clock()
    assert abs(clock - now()) < 60_000
    tomorrow, recent, old = (park(store, due=clock + offset) for offset in (DAY, -1, -DAY))
    park(store)
    assert store.due_timers(ALICE.agent, 100) == {old: clock - DAY, recent: clock - 1}
    assert due(store, limit=1) == [old.id]
    assert due(store, ahead=2 * DAY) == [old.id, recent.id, tomorrow.id]
    assert store.due_timers("another agent", 100) == {}


def test_a_timer_goes_with_its_phase_or_its_task(store):
    resumed, deleted = park(store, due=1), park(store, due=1)
    after = resumed._replace(phase=Phase.WAITING, fence=fence())
    assert store.commit([Change.between(resumed, after)]) == [1]
    store.delete([deleted.id])
    assert due(store) == []


def test_a_note_is_settled_once_and_rings_the_timer_that_awaits_it(store, peer):
    row = park(store)
    assert peer.settle(row, "other", b"early")
    assert due(store) == []
    wakes = [
        partial(each.settle, row, "slot", b"%d" % n) for n, each in enumerate([store, peer] * 2)
    ]
    won = race(*wakes)
    assert sorted(won) == [False, False, False, True]
    assert store.note(row.id, "slot") == b"%d" % won.index(True)
    assert due(store) == [row.id]


def test_no_wake_is_lost_to_a_task_that_parks_at_that_moment(store, peer):
    rows = [create(store) for _ in range(20)]
    for row in rows:
        race(partial(store.commit, [parking(row)]), partial(peer.settle, row, "slot", b"x"))
    assert sorted(due(store)) == sorted(row.id for row in rows)


def test_a_task_that_has_ended_or_gone_takes_no_note(store):
    ended = append(store, create(store), phase=Phase.ENDED, state=TaskState.COMPLETED)
    for row in (ended, new_row()):
        assert not store.settle(row, "slot", b"late")
        assert store.note(row.id, "slot") is None


def test_quotas_are_counted_by_caller_and_context(store):
    row = create(store)
    park(store)
    create(store, phase=Phase.PAUSED, state=TaskState.INPUT_REQUIRED)
    create(store, phase=Phase.ENDED, state=TaskState.FAILED)
    first, _ = (create(store, phase=Phase.HELD, id=f"held-{n}", updated=n) for n in (1, 2))
    create(store, context_id="elsewhere")
    create(store, scope=Scope(ALICE.agent, "", "bob"))
    counts = {quota: store.quota_used(row, quota) for quota in Quota}
    assert counts == {Quota.OPEN: 6, Quota.ACTIVE: 2, Quota.HELD: 2, Quota.RUNNING: 0}
    assert store.first_held(row) == first
    assert store.first_held(row._replace(context_id="elsewhere")) is None


def test_waiting_turns_are_read_by_lane_and_leave_it_when_they_start(store):
    ours, theirs = handler_key("ours"), handler_key("theirs")
    second, first = (create(store, handler=ours, updated=time) for time in (2, 1))
    bobs = create(store, handler=ours, scope=Scope(ALICE.agent, "", "bob"))
    child = create(store, handler=ours, parent=first.id)
    create(store, handler=theirs)
    unsorted = create(store)

    def waiting(lanes):
        rows = store.waiting(ALICE.agent, lanes, lanes + PAST_LANES, 100)
        assert store.count_waiting(ALICE.agent, lanes) == len(rows)
        return rows

    assert (waiting(first.lane), waiting(bobs.lane)) == ([first, second], [bobs])
    assert (waiting(Kind.CHILD), waiting(Kind.UNSORTED)) == ([child], [unsorted])
    assert [len(waiting(lanes)) for lanes in (first.queue, Kind.NEW, "")] == [3, 4, 6]
    append(store, first, phase=Phase.RUNNING)
    assert waiting(first.lane) == [second]
    assert store.quota_used(bobs, Quota.RUNNING) == 1
    assert store.quota_used(bobs._replace(handler=theirs), Quota.RUNNING) == 0


def test_a_handlers_limit_holds_against_racing_callers(store, peer):
    def start(through, caller):
        row = new_row(scope=Scope(ALICE.agent, "", caller), handler=handler_key(""))
        running = creation(row._replace(phase=Phase.RUNNING), limits=((Quota.RUNNING, 2),))
        return through.commit([running])

    heads = race(*(partial(start, each, str(n)) for n, each in enumerate([store, peer] * 3)))
    assert heads.count([1]) == 2


def test_a_limit_holds_against_racing_processes_and_within_a_group(store, peer):
    def two_tasks(through):
        return through.commit([creation(new_row(), limits=((Quota.OPEN, 3),)) for _ in range(2)])

    heads = race(*(partial(two_tasks, each) for each in [store, peer] * 3))
    assert sum(head is not None for pair in heads for head in pair) == 3
