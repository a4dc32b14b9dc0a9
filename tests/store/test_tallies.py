"""A caller's count is right at all times, and leaves nothing behind its last task."""

from contextlib import closing

import pytest
import redis

from a2a_flask.store.records import Quota, Scope, Search
from tests.store.samples import ALICE, create, creation, new_row, race
from tests.support.databases import SQL_KINDS, fresh_database, raw_connection, split_redis_url


def create_limited(store, **fields):
    row = new_row(**fields)
    assert store.commit([creation(row, limits=[(Quota.OPEN, 1000)])]) == [1]
    return row


@pytest.mark.parametrize("kind", SQL_KINDS)
def test_tallies_go_with_the_last_task_and_miscount_in_no_race(kind, tmp_path, stack, open_at):
    url = stack.enter_context(fresh_database(kind, tmp_path))
    stores = [open_at(url) for _ in range(3)]

    def tallied():
        with closing(raw_connection(url)) as connection:
            (cursor := connection.cursor()).execute("SELECT DISTINCT scope_key FROM a2a_tallies")
            return {key for (key,) in cursor.fetchall()}

    def churn(store):
        for make in [create, create_limited] * 10:
            row = make(store)
            assert store.count(Search(ALICE)) in (1, 2, 3)
            store.delete([row.id])

    kept = create_limited(stores[0], scope=Scope("agent", "", "bob"))
    child = create_limited(stores[1], parent=kept.id)
    race(*(lambda store=store: churn(store) for store in stores))
    stores[2].delete([child.id])
    assert tallied() == {kept.scope.key}
    assert [stores[0].count(Search(scope)) for scope in (ALICE, kept.scope)] == [0, 1]


def test_redis_keeps_nothing_of_a_caller_with_no_tasks(tmp_path, stack, open_at):
    url = stack.enter_context(fresh_database("redis", tmp_path))
    store, (server, prefix) = open_at(url), split_redis_url(url)
    client = stack.enter_context(redis.Redis.from_url(server))
    store.migrate()
    before = set(client.keys(f"{prefix}*"))
    row = create_limited(store)
    assert set(client.keys(f"{prefix}*")) > before
    store.delete([row.id])
    assert set(client.keys(f"{prefix}*")) == before
