"""Redis after a failover, under a strict ACL, and with too little room."""

from contextlib import suppress

import pytest
import redis

from a2a_flask import Agent, TaskState
from a2a_flask.store.base import StoreError, StoreRefusedError
from a2a_flask.store.records import Change, Phase
from a2a_flask.testing import connect
from tests.store.samples import append, bodies, chunk, create, webhook_for
from tests.support.own_servers import redis_server
from tests.support.proxy import through
from tests.support.waiting import eventually

MIB = 1024 * 1024


@pytest.fixture
def start(stack):
    """Start a server, and return its URL and an administrator's client."""

    def start(*settings):
        url = stack.enter_context(redis_server("--repl-diskless-sync-delay", "0", *settings))
        return url, stack.enter_context(redis.Redis.from_url(url))

    return start


def as_user(url, admin, rules):
    admin.execute_command(f"ACL SETUSER app on >secret ~a2a:* {rules}")
    return url.replace("//", "//app:secret@")


def test_writes_find_the_new_primary_after_a_failover(open_at, start, stack):
    (url, old), (_, new) = start(), start()
    old_address, new_address = (("127.0.0.1", s.info()["tcp_port"]) for s in (old, new))
    new.replicaof(*old_address)
    proxy, url = through(stack, url)
    store = open_at(url)
    feed, row = store.feed(), create(store)
    stack.callback(feed.close)
    eventually(lambda: new.exists(f"a2a:1:task:{row.id}"))

    new.replicaof("NO", "ONE")
    old.replicaof(*new_address)
    proxy._target = new_address  # as a name in the DNS moves: open connections stay
    with pytest.raises(StoreError, match="ReadOnly"):
        append(store, row, chunk())
    append(store, row, chunk())
    assert bodies(store, row.id) == [b"first", b"chunk"]
    with pytest.raises(StoreError, match="moved"):
        feed.poll(0)


def test_processes_of_a_user_without_channels_follow_each_other(make_app, start, caplog):
    url = as_user(*start(), "resetchannels +@all -@dangerous")
    with (
        connect(make_app(A2A_DATABASE_URL=url)) as one,
        connect(make_app(A2A_DATABASE_URL=url)) as other,
    ):
        task = one.send("ask")
        with other.subscribe(task.id) as stream:
            one.send("Friday", task=task)
            list(stream)
    assert stream.task.text == "answered Friday"
    assert caplog.text.count("denies this user the channel a2a:1:changes") == 2
    assert "failing" not in caplog.text


def test_a_server_that_answers_config_with_nothing_is_warned_of(open_at, start, caplog):
    # Only the managed kind replies so: Redis itself refuses, or tells.
    url, _ = start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redis.Redis, "config_get", lambda client, *names: {})
        create(open_at(url))
    assert "hides its settings" in caplog.text


def test_the_version_is_checked_for_a_user_who_is_denied_info(open_at, start, monkeypatch):
    monkeypatch.setattr("a2a_flask.store.redis.checks.LOWEST_VERSION", (99, 0))
    with pytest.raises(StoreError, match=r"needs Redis 99\.0 or later"):
        open_at(as_user(*start(), "&* +@all -@dangerous")).migrate()


@pytest.mark.parametrize(
    ("setting", "hidden"),
    [
        ("proto-max-bulk-len", False),
        ("proto-max-bulk-len", True),
        ("client-query-buffer-limit", False),
        ("maxmemory", False),
        ("maxmemory", True),
    ],
)
def test_a_write_that_can_never_fit_is_refused_for_good(open_at, start, setting, hidden):
    url, admin = start(f"--{setting}", "8mb")
    store = open_at(as_user(url, admin, "&* +@all -config") if hidden else url)
    row, bystander, large = create(store), create(store), b"x" * (8 * MIB + 1)
    group = [Change(r, r.fence, 1, [chunk(b)]) for r, b in [(bystander, b""), (row, large)]]
    for write in (
        lambda: store.commit(group),
        lambda: append(store, row, notes={"saved": large}),
        lambda: store.webhooks.put(webhook_for(row, config=large)),
    ):
        with pytest.raises(StoreRefusedError, match=f"too large for Redis's {setting}"):
            write()
    assert store.commit(group[:1]) == [2]
    append(store, row, chunk(large[: 2 * MIB if setting == "maxmemory" else 8 * MIB - 2]))


def test_an_answer_too_large_for_redis_fails_its_own_task_only(make_app, start, caplog):
    agent = Agent("Filler", "Answers with as many letters as it is asked for.")
    agent.handler(lambda turn: "x" * int(turn.text))
    url, _ = start("--proto-max-bulk-len", "1mb")
    with connect(make_app(agent, A2A_DATABASE_URL=url)) as client:
        failed = client.send(str(2 * MIB))
        assert failed.state is TaskState.FAILED
        assert "too large" in failed.text
        assert client.send("3").text == "xxx"
    assert "proto-max-bulk-len of 1,048,576 bytes" in caplog.text


@pytest.mark.parametrize("obstacle", ["proto-max-bulk-len", "maxmemory"])
def test_a_task_too_large_to_compact_is_passed_over(make_app, start, caplog, obstacle):
    agent = Agent("Filler", "Streams as many pieces as it is asked for.")
    agent.handler(lambda turn: ("x" * (MIB // 4) for _ in range(int(turn.text))))
    url, admin = start()
    app = make_app(agent, A2A_DATABASE_URL=url, A2A_RESUME_SECONDS=0)
    with connect(app) as client:
        large, small = client.send("16"), client.send("1")
        # With "maxmemory" it is no refusal for good: the snapshot is under half of that.
        admin.setrange("other", 16 * MIB, "x")
        admin.client_kill_filter(_type="normal", skipme=True)  # frees the buffers of the sends
        room = admin.info("memory")["used_memory"] + 3 * MIB
        admin.config_set(obstacle, room if obstacle == "maxmemory" else "1mb")
        runtime = app.extensions["a2a_flask"].runtime

        def a_round_succeeds():
            # Redis may stay full for a moment, until it frees the buffer of what it refused.
            with suppress(StoreError):
                runtime.tidy()
                return True

        eventually(a_round_succeeds)
        phases = [runtime.store.task(task.id).phase for task in (large, small)]
        assert phases == [Phase.ENDED, Phase.COMPACTED]
        sent = admin.info("stats")["total_net_output_bytes"]
        runtime.tidy()
        assert admin.info("stats")["total_net_output_bytes"] - sent < MIB
        assert client.get_task(large).text == large.text
    assert caplog.text.count(f"Task {large.id} keeps its whole log") == 1


def test_a_large_write_waits_for_room_in_a_server_that_is_only_full(open_at, start):
    url, admin = start("--maxmemory", "16mb")
    store = open_at(url)
    row = create(store)
    admin.setrange("other", 15 * MIB, "x")
    with pytest.raises(StoreError, match="memory") as raised:
        append(store, row, large := chunk(b"x" * 2 * MIB))
    assert not isinstance(raised.value, StoreRefusedError)
    admin.delete("other")
    append(store, row, large)
