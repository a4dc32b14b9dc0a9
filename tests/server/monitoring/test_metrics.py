"""The metrics tell what all of an app's processes have done, whichever of them is asked."""

import os
import re
import signal
import time

import pytest
import requests

from a2a_flask import Agent, Client
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from a2a_flask.runtime.celery_runner import TASK_NAME
from a2a_flask.store.records import NEVER
from tests.support import wire
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.celery_factory import add_celery
from tests.support.proxy import through
from tests.support.scraping import METRICS, scrape, shows
from tests.support.servers import ROOT
from tests.support.waiting import eventually

#: Counts are flushed six times a lease.
BRISK = {**METRICS, "A2A_LEASE_SECONDS": 3}


def test_tasks_are_counted_by_how_they_stand_and_end(local_app, serve, stage, any_database):
    url = serve(local_app(A2A_DATABASE_URL=any_database, A2A_MAX_RUNNING=1, **BRISK))
    assert not any(scrape(url).values())

    client = Client(url)
    for text in ("hello", "hello", "raise", "ask"):
        client.send(text)
    client.cancel(client.send("ask"))
    stage.pid_running(client.send("hold", wait=False))
    client.send("hello", wait=False)
    found = shows(
        url,
        {
            "a2a_tasks_ended_total Fragile completed": 2,
            "a2a_tasks_ended_total Fragile failed": 1,
            "a2a_tasks_ended_total Fragile canceled": 1,
            "a2a_tasks_ended_total Fragile rejected": 0,
            "a2a_tasks Fragile waiting": 1,
            "a2a_tasks Fragile running": 1,
            "a2a_tasks Fragile paused": 1,
            "a2a_turn_seconds_count Fragile": 5,
            "a2a_first_chunk_seconds_count Fragile": 2,
        },
    )
    assert found["a2a_commit_seconds_count"] >= 11
    assert found["a2a_commit_seconds_sum"] > 0
    eventually(lambda: 0.5 < scrape(url)["a2a_oldest_waiting_seconds Fragile"] < 100)

    stage.mark("go")
    shows(url, {"a2a_oldest_waiting_seconds Fragile": 0, "a2a_tasks Fragile running": 0})


def test_a_turns_time_and_its_first_chunks_are_told_apart(local_app, serve, stage):
    url = serve(local_app(**BRISK))
    with Client(url).stream("halves") as stream:
        text = stream.iter_text()
        next(text)
        shows(url, {"a2a_open_streams": 1})
        stage.mark("go")
        list(text)
    Client(url).send("sleep 0.3")
    found = shows(url, {"a2a_open_streams": 0, "a2a_turn_seconds_bucket Fragile +Inf": 2})
    assert found["a2a_turn_seconds_bucket Fragile 0.25"] <= 1
    assert 0 < found["a2a_first_chunk_seconds_sum Fragile"] < found["a2a_turn_seconds_sum Fragile"]
    assert 0.3 <= found["a2a_turn_seconds_sum Fragile"] < 100


def test_webhooks_owed_failed_and_given_up(local_app, serve, any_database):
    def refuses(environ, start_response):
        start_response("500 No", [])
        return []

    app = local_app(A2A_DATABASE_URL=any_database, A2A_PUSH_ALLOW=["127.0.0.1"], **BRISK)
    url = serve(app)
    task = Client(url).send("hello", webhook=TaskPushNotificationConfig(url=serve(refuses)))
    eventually(lambda: scrape(url)["a2a_webhook_failures_total Fragile"])
    shows(url, {"a2a_webhooks_owed Fragile": 1, "a2a_webhooks_given_up Fragile": 0})

    def give_up(store=app.extensions["a2a_flask"].runtime.store):
        (webhook,) = store.webhooks.of_task(task.id)
        return store.webhooks.update(webhook._replace(due=NEVER, fence="new"), webhook.fence)

    eventually(give_up)
    shows(url, {"a2a_webhooks_owed Fragile": 0, "a2a_webhooks_given_up Fragile": 1})


def test_parked_asking_and_held_tasks_and_retried_steps(make_app, serve, any_database):
    agent = Agent("Flow", "Waits.")

    @agent.handler(overlap="queue")
    def flow(turn):
        tries = iter([0, 1])
        turn.step("flaky", lambda: 1 / next(tries), retries=1)
        return turn.ask("Which day?") if turn.text == "ask" else turn.wait_for("approval")

    url = serve(make_app(agent, A2A_DATABASE_URL=any_database, **BRISK))
    client = Client(url)
    for text, context in [("ask", "a"), ("wait", "b"), ("wait", "c"), ("wait", "c")]:
        client.send(text, context_id=context, wait=False)
    phases = {"asking": 1, "parked": 2, "held": 1, "running": 0, "waiting": 0}
    wanted = {f"a2a_tasks Flow {phase}": count for phase, count in phases.items()}
    shows(url, {**wanted, "a2a_retries_total Flow step": 3, "a2a_retries_total Flow turn": 0})


def test_the_time_that_a_task_was_parked_is_no_part_of_its_wait(make_app, serve, stack, tmp_path):
    agent = Agent("Flow", "Waits.")
    agent.handler(lambda turn: turn.wait_for("approval"))
    broker = stack.enter_context(Broker(tmp_path)).ready()
    app = add_celery(make_app(agent, **BRISK, **celery_config(broker.url)))
    url = serve(app)
    task = Client(url).send("x", wait=False)
    app.extensions["celery"].tasks[TASK_NAME](task.id)
    shows(url, {"a2a_tasks Flow parked": 1, "a2a_turn_seconds_count Flow": 1})

    time.sleep(0.5)  # what would be counted by mistake
    woken = time.time()
    with app.app_context():
        agent.tasks.wake(task.id, "approval")
    shows(url, {"a2a_tasks Flow waiting": 1})
    waited = eventually(lambda: scrape(url)["a2a_oldest_waiting_seconds Flow"])
    assert waited <= time.time() - woken + 0.002


def test_no_label_holds_a_callers_text(local_app, serve):
    url = serve(local_app(**BRISK))
    before = set(scrape(url))
    message = {"messageId": "x1", "contextId": "x2", "role": "ROLE_USER", "parts": [{"text": "x3"}]}
    requests.post(f"{url}/x4/message:send", json={"message": message}, headers=wire.VERSION)
    assert set(shows(url, {"a2a_tasks_ended_total Fragile completed": 1})) == before


def test_counts_outlive_workers_and_a_dead_workers_streams_do_not(start, client_of, stage):
    one, other = (start(workers=2, RETRIES=1, **BRISK) for _ in range(2))
    for server in [one, other] * 10:
        assert wire.send(server.url, "hello").ok
    task = client_of(one).send("hold", wait=False)
    streams = [wire.subscribe(server.url, task.id) for server in (one, one, other)]
    for server in (one, other):
        shows(server.url, {"a2a_tasks_ended_total Fragile completed": 20, "a2a_open_streams": 3})

    stage.pid_running(task)
    one.kill()
    wanted = {"a2a_open_streams": 1, "a2a_retries_total Fragile turn": 1}
    shows(other.url, {"a2a_tasks_ended_total Fragile completed": 20, **wanted})
    for stream in streams:
        stream.close()


def test_celery_workers_count_too_even_as_they_exit(start, stack, tmp_path, shared_config):
    broker = stack.enter_context(Broker(tmp_path)).ready()
    # With this lease, only its exit makes a process flush.
    config = {**METRICS, **celery_config(broker.url), "A2A_LEASE_SECONDS": 600}
    config["FACTORY"] = "tests.support.fragile:create_app"
    arguments = ["--max-tasks-per-child", "3"]
    worker = stack.enter_context(CeleryWorker(tmp_path, shared_config | config, 1, arguments))
    web = start(app=CELERY_APP, **config)
    for _ in range(5):
        assert wire.send(web.url, "hello").ok
    os.killpg(worker.process.pid, signal.SIGTERM)
    wanted = {"a2a_tasks_ended_total Fragile completed": 5, "a2a_turn_seconds_count Fragile": 5}
    shows(web.url, wanted)


def test_an_outage_fails_the_scrape_and_loses_no_count(local_app, serve, stack, new_database):
    proxy, database = through(stack, new_database("postgres"))
    app = local_app(A2A_DATABASE_URL=database, **METRICS, A2A_LEASE_SECONDS=600)
    url = serve(app)
    Client(url).send("hello")
    runtime = app.extensions["a2a_flask"].runtime
    eventually(lambda: not runtime.supervisor.claims)
    (loop,) = runtime.meter.loops
    proxy.down()
    loop.poke()
    eventually(lambda: loop.failing)
    assert requests.get(f"{url}/metrics").status_code == 503

    proxy.up()
    eventually(lambda: not loop.failing)
    shows(url, {"a2a_tasks_ended_total Fragile completed": 1})


def test_the_manual_names_every_metric_and_alerts_on_none_other(make_app, serve):
    def families(names):
        return {re.sub("_(bucket|count|sum)$", "", name.split()[0]) for name in names}

    manual = (ROOT / "docs/monitoring.md").read_text()
    served = families(scrape(serve(make_app(**METRICS))))
    assert served == set(re.findall(r"^\| `(a2a_\w+)`", manual, re.MULTILINE))
    assert families(re.findall(r"\((a2a_\w+)", manual)) < served


def test_the_apps_hooks_guard_the_metrics(make_app):
    app = make_app(**METRICS)
    app.before_request(lambda: ("Log in.", 401))
    assert app.test_client().get("/metrics").status_code == 401


def test_both_paths_are_off_until_they_are_set(make_app):
    client = make_app().test_client()
    assert {client.get(path).status_code for path in ("/metrics", "/ready")} == {404}


@pytest.mark.parametrize("key", ["A2A_METRICS_PATH", "A2A_HEALTH_PATH"])
@pytest.mark.parametrize("path", ["ready", "/", "/<x>", "http://localhost/ready", True])
def test_what_is_no_path_is_refused_by_name(make_app, key, path):
    with pytest.raises(ValueError, match=f"{key}: must be a"):
        make_app(**{key: path})
