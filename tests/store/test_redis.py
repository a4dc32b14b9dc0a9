"""What is particular to Redis. Tests that change or watch a whole server start their own."""

import pytest
import redis

from a2a_flask.store.base import StoreError, UnfitError
from a2a_flask.store.records import NEVER, Phase, Search, digest
from tests.store.samples import (
    ALICE,
    append,
    bodies,
    chunk,
    create,
    creation,
    new_row,
    receipt_for,
    webhook_for,
)
from tests.support.celery_app import Broker


@pytest.fixture
def server(stack, tmp_path):
    return stack.enter_context(Broker(tmp_path)).ready()


@pytest.fixture
def admin(server, stack):
    return stack.enter_context(redis.Redis.from_url(server.url, decode_responses=True))


def use_everything(store):
    row = new_row()
    store.commit([creation(row, receipt=receipt_for(row), webhook=webhook_for(row))])
    row = append(store, row, chunk(), notes={"saved": b"x"})
    store.leases.renew("worker", 30)
    assert store.leases.living(10) == {"worker"}
    assert store.search(Search(ALICE, row.context_id, row.state, 0), None, 10) == [row]
    assert store.in_phase("agent", Phase.WAITING, None, 10) == [row]
    assert store.count(Search(ALICE)) == store.count_in_phase("agent", Phase.WAITING) == 1
    assert len(store.webhooks.due("agent", NEVER, (), 10)) == 1
    assert len(bodies(store, row.id)) == 2
    return row


def configure(admin, settings):
    for name, value in {"appendonly": "yes", "appendfsync": "always", **settings}.items():
        admin.config_set(name, value)


@pytest.mark.parametrize("settings", [{}, {"maxmemory-policy": "volatile-lru"}])
def test_settings_that_keep_tasks_are_used_in_silence(open_at, server, admin, caplog, settings):
    configure(admin, settings)
    use_everything(open_at(server.url))
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "value", "user"),
    [
        ("maxmemory-policy", "allkeys-lru", "+@all"),
        ("appendfsync", "everysec", "+@all"),
        ("appendonly", "no", "+@all"),
        ("maxmemory-policy", "allkeys-lru", "+@all -config"),
        ("appendonly", "no", "+@all -config"),
    ],
)
def test_settings_that_lose_tasks_are_refused_unless_the_url_accepts_that(
    open_at, server, admin, caplog, name, value, user
):
    configure(admin, {name: value})
    admin.execute_command(f"ACL SETUSER app on >secret ~* &* {user}")
    url = server.url.replace("//", "//app:secret@")
    store = open_at(url)
    for _ in range(2):
        with pytest.raises(UnfitError, match=rf"it has {name} {value}\..*accept_loss=true"):
            create(store)
    assert admin.keys() == []
    use_everything(open_at(f"{url}?accept_loss=true"))
    assert not caplog.messages


def test_gunicorn_stops_at_a_redis_with_its_own_defaults(gunicorn, server):
    web = gunicorn(ready=False, A2A_DATABASE_URL=server.url)
    assert web.wait() != 0
    assert "accept_loss=true" in web.log


def test_a_server_that_hides_its_settings_is_used_with_a_warning(open_at, server, admin, caplog):
    admin.execute_command("ACL SETUSER app on >p@ss/word ~a2a:* &a2a:* +@all -@dangerous")
    use_everything(open_at(server.url.replace("//", "//app:p%40ss%2Fword@")))
    assert "hides its settings" in caplog.text


def test_every_key_has_the_prefix_and_the_format_version_and_no_expiry(open_at, server, admin):
    use_everything(open_at(f"{server.store_url}&prefix=shop"))
    assert [key for key in admin.keys() if not key.startswith("shop:1:")] == ["shop:format"]  # noqa: SIM118
    assert admin.get("shop:format") == "3"
    assert admin.info("keyspace")["db0"]["expires"] == 0


def test_nothing_scans_the_keys(open_at, server, admin):
    store = open_at(server.store_url)
    store.delete([use_everything(store).id])
    used = {name.removeprefix("cmdstat_") for name in admin.info("commandstats")}
    assert "zrange" in used
    assert not used & {"keys", "scan", "hscan", "sscan", "zscan", "sort"}


def test_a_full_server_refuses_a_commit_whole_and_lets_tasks_be_deleted(open_at, server, admin):
    store = open_at(server.store_url)
    row = use_everything(store)
    admin.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="memory") as raised:
        append(store, row, chunk(b"hunter2"))
    assert "hunter2" not in str(raised.value)
    assert (store.task(row.id), len(bodies(store, row.id))) == (row, 2)
    store.leases.renew("worker", 30)
    store.delete([row.id])
    assert store.task(row.id) is None


def test_tasks_outlive_a_crash_of_the_server(open_at, stack, tmp_path, admin, server):
    store = open_at(server.store_url)
    row = use_everything(store)
    admin.save()
    server.kill()
    stack.enter_context(Broker(tmp_path, server.port)).ready()
    # The new server knows none of the scripts.
    append(store, row, chunk(b"after"))
    assert bodies(store, row.id) == [b"first", b"chunk", b"after"]


def test_a_due_webhook_is_found_behind_a_long_queue_for_a_skipped_origin(open_at, new_database):
    store = open_at(new_database("redis"))
    rows = [new_row() for _ in range(1100)]
    store.commit([creation(row, webhook=webhook_for(row)) for row in rows])
    store.webhooks.put(hook := webhook_for(create(store), origin=digest("other"), due=5))
    assert store.webhooks.due("agent", 5, [digest("origin")], 10) == [hook]
