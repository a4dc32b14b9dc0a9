"""Turns on real prefork Celery workers, with a Redis server of each test's own as broker."""

import re
import signal
import time

import pytest

from a2a_flask import TaskState
from a2a_flask.protocol.errors import InternalError, UnavailableError
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from a2a_flask.runtime.celery_runner import TASK_NAME
from a2a_flask.testing import connect
from tests.support import wire
from tests.support.celery_app import CELERY_APP, Broker, celery_config
from tests.support.celery_factory import add_celery
from tests.support.receivers import TOKEN, Receiver
from tests.support.scripted import counted
from tests.support.waiting import eventually


def test_with_two_webs_and_two_workers_a_stream_outlives_a_killed_worker(web, worker, stage):
    config = {"RETRIES": 1, "A2A_LEASE_SECONDS": 3}
    workers = [worker(**config) for _ in range(2)]
    one, other = web(**config), web(**config)
    with one.stream("recite abc abcdef") as stream, other.subscribe(stream.task) as watching:
        text = stream.iter_text()
        before = [next(text) for _ in range(3)]
        pid = stage.pid_running(stream.task)
        workers.sort(key=lambda each: pid in each.children())
        survivor, victim = workers
        victim.kill()

        assert [*before, *text] == list("abcdef")
        assert watching.result().text == "abcdef"
    assert stage.pid_running(stream.task, attempt=2) in survivor.children()


@pytest.mark.slow
def test_a_handler_that_holds_the_cpu_for_three_leases_completes(web, worker, stage):
    lease = 2
    worker(A2A_LEASE_SECONDS=lease)
    client = web(A2A_LEASE_SECONDS=lease)
    task = client.send("burn", wait=False)
    stage.pid_running(task)
    until = time.monotonic() + 3 * lease
    while time.monotonic() < until:
        assert client.get_task(task).state is TaskState.WORKING
        time.sleep(0.2)

    stage.mark("go")
    assert client.wait(task).text == "attempt 1"


def test_streams_pauses_cancels_failures_and_webhooks_are_as_before(web, worker, stage, serve):
    celery, client = worker(), web(A2A_PUSH_ALLOW=["127.0.0.1"])
    receiver = Receiver()
    webhook = TaskPushNotificationConfig(url=serve(receiver), token=TOKEN)
    with client.stream("count 200", webhook=webhook) as stream:
        assert "".join(stream.iter_text()) == counted(200)
    assert stage.pid_running(stream.task) in celery.children()
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == counted(200)

    assert client.send("Friday", task=client.send("ask")).text == "answered Friday"

    napping = client.send("nap", wait=False)
    stage.pid_running(napping)
    assert client.cancel(napping).state is TaskState.CANCELED
    stage.reached("woken")

    failed = client.send("raise")
    assert failed.state is TaskState.FAILED
    assert "hunter2" not in failed.status.message.text


def test_a_turn_times_out_and_one_that_hangs_on_does_not_keep_its_worker(web, worker, stage):
    worker(A2A_TURN_TIMEOUT=2)
    client = web(A2A_TURN_TIMEOUT=2, A2A_LEASE_SECONDS=3)
    hung = client.send("deaf")
    assert hung.state is TaskState.FAILED
    assert "limit of 2 seconds" in hung.status.message.text

    following = client.send("hello", wait=False)
    stage.pid_running(following)
    assert client.wait(following).text == "hello"


def test_the_time_limits_of_the_apps_own_tasks_do_not_cut_a_turn_short(web, worker):
    worker(arguments=["--soft-time-limit", "0.2", "--time-limit", "0.5"])
    assert web().send("sleep 3").state is TaskState.COMPLETED


def test_a_wake_up_that_comes_many_times_runs_its_turn_once(local_app, worker, stage, queue):
    app = add_celery(local_app())
    with connect(app) as client:
        task = client.send("hold", wait=False)
        for task_id in [task.id] * 5 + ["no-such-task"]:
            app.extensions["celery"].send_task(TASK_NAME, (task_id,))
        celery = worker(concurrency=3).ready()
        eventually(lambda: celery.log.count(" succeeded in ") >= 6)
        stage.mark("go")
        assert client.wait(task).text == "attempt 1"
    assert stage.attempts(task) == [1]


def test_children_and_cleanups_run_on_the_workers(web, worker, tmp_path):
    config, undone = {"FACTORY": "tests.support.scripted:create_app"}, tmp_path / "undone"
    worker(**config)
    client = web(**config)
    task = client.send(f"spawn 2 {undone}")
    assert (task.status.message.text, undone.exists()) == ("child 0, child 1", False)
    client.cancel(task)
    eventually(lambda: undone.exists() and undone.read_text() == "child 0, child 1")


def test_a_lost_wake_up_is_sent_again(web, worker, queue):
    client = web(A2A_LEASE_SECONDS=2)
    task = client.send("hello", wait=False)
    eventually(lambda: queue.delete("celery"))
    worker()
    assert client.wait(task).text == "hello"


def test_a_turn_in_a_long_queue_is_not_taken_for_dead(web, worker, stage, queue):
    client = web(A2A_LEASE_SECONDS=0.5)
    task = client.send("hello", wait=False)
    # Each repeat of the wake-up shows that another lease has gone by.
    eventually(lambda: queue.llen("celery") >= 5)
    assert client.get_task(task).state is TaskState.SUBMITTED

    worker()
    assert client.wait(task).text == "hello"
    assert stage.attempts(task) == [1]


def test_an_agent_can_have_a_queue_of_its_own(web, worker, client_of, stage, queue):
    worker(arguments=["-Q", "heavy"])
    usual = web()
    waiting = usual.send("hello", wait=False)
    assert client_of(f"{usual.url}/heavy").send("hello").text == "hello"
    eventually(lambda: queue.llen("celery"))
    assert stage.runs(waiting) == []


def test_a_turn_outlives_a_deploy_of_the_web_side(start, web, client_of, worker, stage):
    worker()
    server = start(app=CELERY_APP, A2A_DRAIN_SECONDS=0)
    task = client_of(server).send("hold", wait=False)
    stage.pid_running(task)
    server.signal(signal.SIGTERM)
    assert server.wait() == 0

    stage.mark("go")
    assert web().wait(task).text == "attempt 1"


def test_a_worker_finishes_its_turn_on_term_and_releases_it_on_quit(web, worker, stage):
    # The worker's lease outlasts the test, so only a release can free the turn.
    cold, client = worker(RETRIES=1, A2A_LEASE_SECONDS=600), web(RETRIES=1, A2A_LEASE_SECONDS=3)
    task = client.send("hold", wait=False)
    stage.pid_running(task)
    cold.signal(signal.SIGQUIT)
    cold.wait()

    warm = worker(RETRIES=1)
    stage.pid_running(task, attempt=2)
    warm.signal(signal.SIGTERM)
    eventually(lambda: "Warm shutdown" in warm.log)
    stage.mark("go")
    assert warm.wait() == 0
    assert client.wait(task).text == "attempt 2"


def test_a_missing_broker_gives_a_clear_error_and_loses_no_accepted_task(
    start, client_of, worker, broker, stack, stage
):
    server = start(app=CELERY_APP, A2A_LEASE_SECONDS=1)
    client = client_of(server, retry_for=0)
    queued = client.send("queued", wait=False)
    broker.kill()
    accepted = [queued.id]

    def is_refused():
        response = wire.send(server.url, "late", wait=False)
        if response.ok:
            accepted.append(response.json()["task"]["id"])
        time.sleep(0.3)
        return response.status_code == 503 and "Celery broker" in response.text

    eventually(is_refused)
    assert re.search(f"Cannot reach the Celery broker at redis://.*:{broker.port}/0", server.log)

    stack.enter_context(Broker(stage.folder, broker.port)).ready()
    worker()
    assert {client.wait(task).state for task in accepted} == {TaskState.COMPLETED}
    assert client_of(server).send("hello").text == "hello"


def test_a_brokers_password_reaches_neither_caller_nor_log(local_app, broker, caplog):
    broker.kill()
    app = add_celery(local_app(**celery_config(broker.url.replace("//", "//:hunter2@"))))
    with connect(app) as client, pytest.raises(UnavailableError, match="Celery broker") as error:
        client.send("hello")
    assert "Cannot reach the Celery broker" in caplog.text
    assert "hunter2" not in caplog.text + str(error.value)


def test_an_app_without_a_celery_instance_is_told_where_to_put_it(local_app, caplog):
    with connect(local_app()) as client, pytest.raises(InternalError):
        client.send("hello")
    assert "app.extensions['celery']" in caplog.text


def test_concurrency_holds_and_each_end_starts_the_next_turn(web, worker, stage):
    client = web(CONCURRENCY=1)
    first = client.send("hold first", wait=False)
    tasks = [client.send("hold", wait=False) for _ in range(3)]
    worker(concurrency=2, CONCURRENCY=1)
    stage.pid_running(first)
    assert client.send("hello", wait=False).state is TaskState.SUBMITTED
    assert stage.tasks_run() == {first.id}

    # The second process has used up their wake-ups, and the reminders are a lease away.
    stage.mark("first")
    stage.pid_running(tasks[0])
    assert stage.tasks_run() == {first.id, tasks[0].id}
    stage.mark("go")
    assert [client.wait(task, timeout=20).text for task in tasks] == ["attempt 1"] * 3
