"""``flask a2a``, run as by an administrator beside a serving app."""

import pytest

from a2a_flask import TaskState
from a2a_flask.protocol.errors import TaskNotFoundError
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from a2a_flask.store.records import NEVER, Phase, Scope, now
from a2a_flask.testing import connect
from tests.store.samples import create
from tests.support.scripted import scripted_agent
from tests.support.waiting import eventually

DAY = 86_400_000


@pytest.fixture(params=["sqlite"])
def url(request, new_database):
    return new_database(request.param)


on_sql_and_redis = pytest.mark.parametrize("url", ["sqlite", "redis"], indirect=True)


@pytest.fixture
def client_for(make_app, url, stack):
    app = make_app(A2A_DATABASE_URL=url, A2A_PUSH_ALLOW=["127.0.0.1"])
    return lambda caller: stack.enter_context(connect(app, caller=caller))


@pytest.fixture
def admin_app(make_app, url):
    app = make_app(A2A_DATABASE_URL=url)
    app.register_blueprint(scripted_agent("Second").blueprint, url_prefix="/second")
    return app


@pytest.fixture
def a2a(admin_app):
    def run(*arguments, exit_code=0, **options):
        runner = admin_app.test_cli_runner()
        result = runner.invoke(args=["a2a", *arguments], catch_exceptions=False, **options)
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else result.stdout

    return run


@pytest.fixture
def stored(open_at, url):
    """Put a task's row straight in the store, and return its id."""
    store = open_at(url)

    def put(days_ago, phase=Phase.ENDED, agent="Scripted", caller="alice"):
        state = TaskState.SUBMITTED if phase is Phase.WAITING else TaskState.COMPLETED
        scope, updated = Scope(agent, "", caller), now() - days_ago * DAY
        return create(store, scope=scope, state=state, phase=phase, updated=updated).id

    put.left = lambda *task_ids: [task_id for task_id in task_ids if store.task(task_id)]
    return put


def first_column(table):
    return [line.split()[0] for line in table.splitlines()[1:]]


@on_sql_and_redis
def test_tasks_are_listed_newest_first_and_filtered(a2a, stored):
    waiting, second = stored(1, Phase.WAITING), stored(2, agent="Second")
    compacted, bobs = stored(3, Phase.COMPACTED), stored(4, caller="bob")
    stored(0, Phase.ANSWERED)
    stored(0, agent="Of another app")
    assert first_column(a2a("tasks")) == [waiting, second, compacted, bobs]
    assert first_column(a2a("tasks", "--limit", "2")) == [waiting, second]
    assert first_column(a2a("tasks", "--state", "completed")) == [second, compacted, bobs]
    assert first_column(a2a("tasks", "--state", "SUBMITTED")) == [waiting]
    assert first_column(a2a("tasks", "--agent", "Second")) == [second]
    assert first_column(a2a("tasks", "--caller", "bob")) == [bobs]
    assert "['Scripted', 'Second']" in a2a("tasks", "--agent", "Third", exit_code=2)


def test_a_callers_name_cannot_drive_the_terminal(a2a, stored):
    stored(0, caller="Zoë\x1b[2J\n\u202e")
    _, line = a2a("tasks").splitlines()
    assert line.split()[1] == "COMPLETED"
    assert line.endswith(r"Zoë\x1b[2J\n\u202e")


def test_commands_claim_no_work(a2a, stored, admin_app):
    stored(0, Phase.WAITING)
    assert "SUBMITTED" in a2a("tasks")
    runtime = admin_app.extensions["a2a_flask"].runtime
    assert not runtime.serving
    assert runtime.store.leases.living(1) == set()


@on_sql_and_redis
def test_cancel_ends_a_turn_that_runs_elsewhere(a2a, client_for):
    with client_for("alice").stream("sleep 600") as stream:
        assert a2a("cancel", stream.task.id) == f"Canceled {stream.task.id}.\n"
        assert stream.result().state is TaskState.CANCELED
    assert "already ended as CANCELED" in a2a("cancel", stream.task.id, exit_code=1)
    for unknown in ("unknown", "\udcff"):
        assert "not found" in a2a("cancel", unknown, exit_code=1).lower()


def test_cancel_leaves_the_tasks_of_another_app(a2a, stored):
    foreign = stored(0, Phase.WAITING, agent="Of another app")
    assert "not found" in a2a("cancel", foreign, exit_code=1).lower()


@on_sql_and_redis
def test_purge_by_age_deletes_only_old_tasks_that_have_ended(a2a, stored):
    kept = [stored(1), stored(9, Phase.WAITING), stored(9, agent="Of another app")]
    old = [stored(3), stored(9, Phase.COMPACTED), stored(9, Phase.ANSWERED)]
    bobs, seconds = stored(9, caller="bob"), stored(9, agent="Second")
    assert a2a("purge", "--days", "2", "--caller", "bob", "--yes") == "Deleted 1 task.\n"
    assert a2a("purge", "--days", "2", "--agent", "Scripted", "--yes") == "Deleted 2 tasks.\n"
    assert stored.left(*kept, *old, bobs, seconds) == [*kept, seconds]


@on_sql_and_redis
def test_purge_by_caller_deletes_open_tasks_too(a2a, client_for):
    alice, bob = client_for("alice"), client_for("bob")
    tasks = [alice.send("hello"), alice.send("ask"), alice.send("sleep 600", wait=False)]
    bobs = bob.send("ask")
    assert a2a("purge", "--caller", "alice", "--yes") == "Deleted 3 tasks.\n"
    for task in tasks:
        with pytest.raises(TaskNotFoundError):
            alice.get_task(task)
    assert bob.get_task(bobs) == bobs


def test_purge_needs_a_filter_and_a_yes(a2a, stored):
    task_id = stored(9)
    for arguments in ([], ["--caller", ""], ["--yes"]):
        assert "--days, --caller or both" in a2a("purge", *arguments, exit_code=2)
    assert "Aborted" in a2a("purge", "--days", "0", input="n\n", exit_code=1)
    assert stored.left(task_id) == [task_id]
    a2a("purge", "--days", "0", input="y\n")
    assert stored.left(task_id) == []


@on_sql_and_redis
def test_failing_webhooks_are_listed_without_their_secrets(a2a, client_for, serve, open_at, url):
    def unavailable(environ, start_response):
        start_response("503 Service Unavailable", [])
        return []

    receiver, client = serve(unavailable), client_for("alice")
    task = client.send("hello")
    config = TaskPushNotificationConfig(id="orders", url=f"{receiver}/hunter2", token="hunter2")
    client.create_webhook(task, config)
    eventually(lambda: first_column(a2a("webhooks")) == [task.id])

    store = open_at(url)
    store.webhooks.put(store.webhooks.of_task(task.id)[0]._replace(due=NEVER, fence="given-up"))
    line = a2a("webhooks").splitlines()[1]
    assert line.split()[:3] == [task.id, "orders", receiver]
    assert line.endswith("gave up")
    assert "hunter2" not in line


def test_an_unreachable_store_is_one_line_of_error(make_app, tmp_path):
    app = make_app(A2A_DATABASE_URL=f"sqlite:///{tmp_path}")
    result = app.test_cli_runner().invoke(args=["a2a", "tasks"], catch_exceptions=False)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
