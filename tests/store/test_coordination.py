"""The contract for what processes tell each other: the feed, leases and webhooks."""

from contextlib import closing
from functools import partial

import pytest

from a2a_flask.store.records import MAX_WEBHOOKS, NEVER, Change, Head, Scope, digest, now
from tests.store.samples import append, chunk, create, fence, race, receipt_for, webhook_for
from tests.support.waiting import eventually


def hear(feed, task_id, seq):
    """All the news up to that of the given entry."""
    news = {}

    def heard():
        news.update(feed.poll(0))
        return task_id in news and news[task_id].seq >= seq

    eventually(heard)
    return news


def test_a_feed_brings_the_latest_head_of_each_task_that_grew(store, peer):
    before, refused, one, other = (create(store) for _ in range(4))
    append(store, before, chunk())
    with closing(peer.feed()) as feed:
        store.commit([Change(refused, "stale", 1, [chunk()])])
        one = append(store, append(store, one, chunk()), chunk(), chunk(), fence=fence())
        append(store, other, chunk())
        assert hear(feed, other.id, 2) == {
            one.id: Head(4, one.fence),
            other.id: Head(2, other.fence),
        }
        append(store, before._replace(seq=2), chunk())
        assert list(hear(feed, before.id, 3)) == [before.id]


def test_a_feed_goes_on_after_old_news_is_dropped(store, peer):
    row = create(store)
    with closing(peer.feed()) as feed:
        for _ in range(3):
            row = append(store, row, chunk())
            assert hear(feed, row.id, row.seq) == {row.id: Head(row.seq, row.fence)}
            for _ in range(3):
                store.prune_feed()


def test_a_process_lives_from_its_renewal_until_it_resigns(store, peer):
    for worker in ("stays", "leaves", "leaves"):
        store.leases.renew(worker, 3600)
    assert {"stays", "leaves"} <= peer.leases.living(0)
    store.leases.resign("leaves")
    assert {"stays", "leaves"} & peer.leases.living(0) == {"stays"}


def test_a_silent_process_is_given_up_after_its_lease_and_the_grace(store):
    store.leases.renew("silent", -1)
    assert "silent" in store.leases.living(0.01)
    eventually(lambda: "silent" not in store.leases.living(0.01))
    store.leases.renew("silent", 3600)
    assert "silent" in store.leases.living(0)


def test_the_grace_runs_from_when_the_silence_is_noticed(store, peer):
    store.leases.renew("cut-off", -86_400)
    assert all("cut-off" in each.leases.living(3600) for each in (store, peer, store))


def test_a_renewal_during_the_grace_earns_a_new_one(store):
    store.leases.renew("late", -1)
    store.leases.living(-1)
    store.leases.renew("late", -1)
    assert "late" in store.leases.living(3600)


def test_webhooks_are_listed_by_key_replaced_and_deleted(store):
    row = create(store)
    hooks = sorted(webhook_for(row, name, failing_since=1_700_000_000_123) for name in "abc")
    for hook in reversed(hooks):
        store.webhooks.put(hook)
    assert store.webhooks.of_task(row.id) == hooks

    replacement = hooks[0]._replace(origin=digest("elsewhere"), config=b"new", due=5)
    store.webhooks.put(replacement)
    for _ in range(2):
        store.webhooks.delete(row.id, hooks[1].key)
    assert store.webhooks.of_task(row.id) == [replacement, hooks[2]]
    assert store.webhooks.due("agent", NEVER, (), 10) == [hooks[2], replacement]


@pytest.mark.parametrize(
    ("asked", "kept"), [((2, 0), (5, 7)), ((9, 0), (5, 7)), ((2, 3), (5, 7)), ((4, 5), (4, 5))]
)
def test_a_replacement_keeps_the_cursor_but_may_repeat_the_last_delivery(store, asked, kept):
    row = create(store)
    store.webhooks.put(webhook_for(row, delivered=5, sending=7, failures=3, due=NEVER))
    replacement = webhook_for(row, config=b"new", delivered=asked[0], sending=asked[1])
    store.webhooks.put(replacement)
    assert store.webhooks.of_task(row.id) == [
        replacement._replace(delivered=kept[0], sending=kept[1])
    ]


def test_racing_webhooks_cannot_pass_the_limit(store, peer):
    row = create(store)
    puts = [partial((store, peer)[n % 2].webhooks.put, webhook_for(row, str(n))) for n in range(16)]
    assert race(*puts).count(True) == len(store.webhooks.of_task(row.id)) == MAX_WEBHOOKS
    assert store.webhooks.put(store.webhooks.of_task(row.id)[0]._replace(fence=fence()))


def test_a_change_with_one_webhook_too_many_is_refused_alone(store):
    full, other = create(store), create(store)
    for n in range(MAX_WEBHOOKS):
        store.webhooks.put(webhook_for(full, str(n)))

    def reply(row, name):
        receipt, webhook = receipt_for(row, row.id), webhook_for(row, name)
        return Change(row, row.fence, 1, [chunk()], receipt=receipt, webhook=webhook)

    assert store.commit([reply(full, "new"), reply(other, "new")]) == [None, 2]
    assert (len(store.webhooks.of_task(full.id)), store.task(full.id)) == (MAX_WEBHOOKS, full)
    assert store.commit([reply(full, "3")]) == [2], "a replacement has room, and the key is unused"


def test_a_change_and_a_put_cannot_both_add_the_last_webhook(store, peer):
    for _ in range(5):
        row = create(store)
        for n in range(MAX_WEBHOOKS - 1):
            store.webhooks.put(webhook_for(row, str(n)))
        change = Change(row, row.fence, 1, [chunk()], webhook=webhook_for(row, "sent"))
        (head,), put = race(
            partial(store.commit, [change]), partial(peer.webhooks.put, webhook_for(row, "put"))
        )
        assert (head, put) in [(2, False), (None, True)]
        assert len(store.webhooks.of_task(row.id)) == MAX_WEBHOOKS


def test_a_deleted_task_takes_no_webhook(store):
    hook = webhook_for(row := create(store))
    store.webhooks.put(hook)
    store.delete([row.id])
    assert not store.webhooks.update(hook._replace(due=None), hook.fence)
    store.webhooks.put(hook)
    assert store.webhooks.of_task(row.id) == store.webhooks.due("agent", NEVER, (), 10) == []


def test_one_of_many_processes_gets_a_due_webhook(store, peer):
    hook = webhook_for(create(store))
    store.webhooks.put(hook)
    holds = [hook._replace(fence=fence(), due=n, sending=1, failures=n) for n in range(6)]
    stores = [store, peer] * 3
    won = race(
        *(partial(s.webhooks.update, h, hook.fence) for s, h in zip(stores, holds, strict=True))
    )
    assert won.count(True) == 1
    assert store.webhooks.of_task(hook.task_id) == [holds[won.index(True)]]


def test_an_append_wakes_idle_webhooks_and_no_others(store):
    row = create(store)
    for name, due in {"idle": None, "backing off": 77, "given up": NEVER}.items():
        store.webhooks.put(webhook_for(row, name, due=due, delivered=1))
    append(store, row, notes={"saved": b"x"})
    assert [hook.due for hook in store.webhooks.due("agent", NEVER, (), 10)] == [77, NEVER]
    before = now()
    append(store, row, chunk())
    backing_off, woken, given_up = (hook.due for hook in store.webhooks.due("agent", NEVER, (), 10))
    assert (backing_off, given_up) == (77, NEVER)
    assert before <= woken <= now(), "it queues behind the retries that are overdue"


def test_a_webhook_goes_idle_only_at_the_end_of_its_log(store):
    hook = webhook_for(append(store, create(store), chunk()), due=77)
    store.webhooks.put(hook)
    before = now()
    assert store.webhooks.update(hook._replace(delivered=1, due=None), hook.fence)
    assert before <= store.webhooks.of_task(hook.task_id)[0].due <= now()
    assert store.webhooks.update(hook._replace(delivered=2, due=None), hook.fence)
    assert store.webhooks.of_task(hook.task_id) == [hook._replace(delivered=2, due=None)]


def test_a_webhook_that_goes_idle_as_its_log_grows_is_left_due(store, peer):
    row = create(store)
    for _ in range(30):
        hook = webhook_for(row, delivered=row.seq, due=77)
        store.webhooks.put(hook)
        row, _ = race(
            partial(append, store, row, chunk()),
            partial(peer.webhooks.update, hook._replace(due=None), hook.fence),
        )
        assert len(store.webhooks.due("agent", now(), (), 10)) == 1
        store.webhooks.delete(row.id, hook.key)


def test_due_webhooks_come_oldest_first_for_one_agent_without_skipped_origins(store):
    row, foreign = create(store), create(store, scope=Scope("other"))
    hooks = [webhook_for(row, str(due), due=due, origin=digest(str(due % 3))) for due in range(9)]
    for hook in [*reversed(hooks), webhook_for(foreign)]:
        store.webhooks.put(hook)
    assert store.webhooks.due("agent", 6, (), 100) == hooks[:7]
    assert store.webhooks.due("agent", 6, (), 2) == hooks[:2]
    skipped = [digest("0"), digest("2"), digest("unknown")]
    assert store.webhooks.due("agent", 100, skipped, 2) == [hooks[1], hooks[4]]
