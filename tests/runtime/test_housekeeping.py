"""Resuming from a log, compacting it afterwards, and purging old tasks."""

import pytest
import redis

from a2a_flask import TaskState
from a2a_flask.protocol.errors import TaskNotFoundError
from a2a_flask.store.base import StoreError
from a2a_flask.store.records import Phase, Scope, now
from a2a_flask.testing import connect, shutdown
from tests.store.samples import create
from tests.support import wire
from tests.support.celery_app import Broker
from tests.support.clocks import shift_clock
from tests.support.proxy import through
from tests.support.scripted import counted, scripted_agent
from tests.support.waiting import eventually

HOUR = 3600
DAY = 24 * HOUR


@pytest.fixture
def tidy_after(monkeypatch):
    """One round of housekeeping, as it would go some seconds from now."""

    def tidy(app, seconds):
        with monkeypatch.context() as patch:
            shift_clock(patch, seconds)
            app.extensions["a2a_flask"].runtime.tidy()

    return tidy


def test_a_log_can_be_resumed_for_an_hour_and_then_gives_a_snapshot(
    local_app, serve, client_of, tidy_after, any_database
):
    app = local_app(A2A_DATABASE_URL=any_database)
    url = serve(app)
    client = client_of(url)
    task = client.send("count 300", idempotency_key="key")
    whole = wire.whole_log(url, task.id)
    assert len(whole) > 300

    tidy_after(app, HOUR - 300)
    assert list(wire.events(wire.subscribe(url, task.id, after=100))) == whole[100:]

    tidy_after(app, HOUR + 1)
    for after in (0, 100):
        ((_, event),) = wire.events(wire.subscribe(url, task.id, after=after))
        assert event["task"]["artifacts"][0]["parts"] == [{"text": counted(300)}]
    assert client.get_task(task) == task
    assert list(client.list_tasks(context_id=task.context_id, include_artifacts=True)) == [task]
    assert client.send("count 300", idempotency_key="key") == task


def test_open_tasks_are_neither_compacted_nor_purged(local_app, stage, tidy_after):
    app = local_app(A2A_RETENTION_DAYS=1, A2A_MAX_RUNNING=1)
    with connect(app) as client:
        paused = client.send("ask")
        running, waiting = (client.send(text, wait=False) for text in ("hold", "hello"))
        tidy_after(app, 30 * DAY)
        stage.mark("go")
        assert client.send("Friday", task=paused).text == "answered Friday"
        assert [client.wait(task).text for task in (running, waiting)] == ["attempt 1", "hello"]


def test_ended_tasks_are_purged_after_the_retention_time_with_their_keys(
    local_app, tidy_after, any_database
):
    app = local_app(A2A_DATABASE_URL=any_database, A2A_RETENTION_DAYS=2)
    with connect(app) as client:
        compacted = client.send("hello", idempotency_key="key")
        tidy_after(app, DAY)
        assert client.get_task(compacted) == compacted

        failed = client.send("fail")
        tidy_after(app, 2 * DAY + 1)
        for task in (compacted, failed):
            with pytest.raises(TaskNotFoundError):
                client.get_task(task)
        assert client.send("hello", idempotency_key="key").id != compacted.id


def test_tasks_are_kept_by_default(local_app, tidy_after):
    app = local_app()
    with connect(app) as client:
        task = client.send("hello")
        for _ in range(2):
            tidy_after(app, 3650 * DAY)
        assert client.get_task(task) == task


def test_one_round_sees_to_more_tasks_than_a_batch_holds(local_app, tidy_after):
    app = local_app(A2A_DATABASE_URL="memory://", A2A_RETENTION_DAYS=1)
    store = app.extensions["a2a_flask"].runtime.store
    with connect(app) as client:
        tasks = [client.send("hello", context_id="all") for _ in range(220)]
        tidy_after(app, HOUR + 1)
        assert {len(store.entries(task.id, 0)) for task in tasks} == {1}
        tidy_after(app, DAY + 1)
        assert list(client.list_tasks(context_id="all")) == []


def test_our_client_resumes_from_a_snapshot_when_a_worker_has_compacted_the_log(
    start, client_of, stack, stage
):
    server = start(A2A_RESUME_SECONDS=0, A2A_LEASE_SECONDS=0.5)
    line, url = through(stack, server.url)
    with client_of(url).stream("halves") as stream:
        text = stream.iter_text()
        assert next(text) == "first "
        line.cut()
        stage.mark("go")
        eventually(lambda: len(wire.whole_log(server.url, stream.task.id)) == 1)
        assert list(text) == ["second"]
    assert stream.task.state is TaskState.COMPLETED


def test_a_full_redis_deletes_for_every_agent_though_it_cannot_compact(
    make_app, tidy_after, stack, tmp_path
):
    server, second = stack.enter_context(Broker(tmp_path)).ready(), scripted_agent("Second")
    app = make_app(A2A_DATABASE_URL=server.store_url, A2A_RETENTION_DAYS=1)
    app.register_blueprint(second.blueprint, url_prefix="/second")
    connect(app).send("due for compaction")
    store = app.extensions["a2a_flask"].runtime.store
    two_days_ago = now() - 2 * DAY * 1000
    expired = create(store, scope=Scope("Second"), phase=Phase.ENDED, updated=two_days_ago)
    stack.enter_context(redis.Redis.from_url(server.url)).config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="memory"):
        tidy_after(app, 2 * HOUR)
    assert store.task(expired.id) is None


def test_one_process_compacts_and_another_takes_over(local_app, tidy_after, tmp_path):
    first, second = (local_app(A2A_DATABASE_URL=f"sqlite:///{tmp_path}/a.db") for _ in range(2))
    store = second.extensions["a2a_flask"].runtime.store
    connect(first).send("hello")
    tidy_after(first, 2 * HOUR)

    task = connect(second).send("hello")
    tidy_after(second, 2 * HOUR)
    assert store.task(task.id).phase is Phase.ENDED
    shutdown(first)
    tidy_after(second, 2 * HOUR)
    assert store.task(task.id).phase is Phase.COMPACTED
    assert len([name for name in store.counters.read() if "compactor" in name]) == 1
