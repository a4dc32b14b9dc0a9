"""The readiness probe says whether a process can work, and why not."""

import signal
import socket
from http.client import HTTPConnection

import pytest
import redis
import requests

from a2a_flask.testing import connect, shutdown
from tests.support import wire
from tests.support.celery_app import Broker
from tests.support.proxy import through
from tests.support.servers import ROOT
from tests.support.waiting import eventually

HEALTH = {"A2A_HEALTH_PATH": "/ready"}


def reason(url):
    """None if it is ready. The timeout is far below those of the store's connections."""
    response = requests.get(f"{url}/ready", timeout=10)
    assert response.status_code == (200 if response.json()["ready"] else 503)
    assert response.headers["Cache-Control"] == "no-store"
    return response.json().get("reason")


def test_no_login_or_host_check_of_the_apps_turns_a_probe_away(make_app, serve, any_database):
    app = make_app(A2A_DATABASE_URL=any_database, TRUSTED_HOSTS=["agent.example"], **HEALTH)
    app.before_request(lambda: ("Log in.", 401))
    url = serve(app)
    eventually(lambda: reason(url) is None)
    assert requests.head(f"{url}/ready").status_code == 200
    assert requests.get(f"{url}/ready/more").status_code in (400, 401)


@pytest.mark.parametrize("kind", ["mysql", "postgres", "redis"])
def test_a_store_that_fails_or_hangs_is_reported_at_once(
    start, stack, new_database, kind, in_thread
):
    proxy, database = through(stack, new_database(kind))
    url = start(A2A_DATABASE_URL=database, **HEALTH).url
    eventually(lambda: reason(url) is None)
    proxy.down()
    assert reason(url) in ("the store is failing", "the store does not answer")
    proxy.up()
    eventually(lambda: reason(url) is None)

    proxy.mute()
    probes = [in_thread(reason, url) for _ in range(20)]
    assert {probe.result() for probe in probes} == {"the store does not answer"}
    proxy.cut()
    proxy.up()
    eventually(lambda: reason(url) is None)


def test_the_reason_holds_nothing_of_the_stores_address(make_app, serve):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    url = serve(make_app(A2A_DATABASE_URL=f"postgresql://me:hunter2@127.0.0.1:{port}/x", **HEALTH))
    eventually(lambda: reason(url) == "the store is failing")


def test_a_store_that_can_only_be_read_is_not_enough(make_app, serve, tmp_path):
    with Broker(tmp_path) as server, redis.Redis.from_url(server.ready().url) as admin:
        url = serve(make_app(A2A_DATABASE_URL=server.store_url, A2A_LEASE_SECONDS=6, **HEALTH))
        eventually(lambda: reason(url) is None)
        admin.config_set("min-replicas-to-write", 1)
        eventually(lambda: reason(url) == "the store takes no writes")
        admin.config_set("min-replicas-to-write", 0)
        eventually(lambda: reason(url) is None)


def test_a_store_that_awaits_its_migration_is_not_ready(make_app, serve):
    url = serve(make_app(A2A_AUTO_MIGRATE=False, **HEALTH))
    eventually(lambda: reason(url) == "this version cannot work on the store")


def test_a_loop_that_has_ended_is_named(make_app, serve):
    app = make_app(**HEALTH)
    url = serve(app)
    eventually(lambda: reason(url) is None)
    app.extensions["a2a_flask"].runtime.deliveries.loop.stop()
    eventually(lambda: reason(url) == "a background loop has ended: webhooks")


def test_a_worker_that_drains_is_not_ready(start, stage):
    server = start(arguments=["--keep-alive", "60"], **HEALTH)
    eventually(lambda: reason(server.url) is None)
    wire.send(server.url, "hold", wait=False)
    # gunicorn accepts nothing while it drains, so the probe's connection is from before.
    probe = HTTPConnection("127.0.0.1", server.port, timeout=30)
    probe.request("GET", "/ready")
    assert probe.getresponse().read()
    with wire.subscribe(server.url, wire.send(server.url, "ask").json()["task"]["id"]) as idle:
        server.signal(signal.SIGTERM)
        assert idle.content
    probe.request("GET", "/ready")
    response = probe.getresponse()
    assert (response.status, b"draining" in response.read()) == (503, True)
    probe.close()


def test_the_manuals_ping_is_busy_while_a_turn_runs(stack, monkeypatch):
    page = (ROOT / "docs/hosting.md").read_text()
    monkeypatch.setenv("FLASK_A2A_DATABASE_URL", "memory://")
    exec(page.split("```python\n")[1].split("```")[0], names := {"__name__": "worker"})
    stack.callback(shutdown, app := names["app"])
    client, http = connect(app), app.test_client()
    task = client.send("600", wait=False)
    assert http.get("/ping").json == {"status": "HealthyBusy"}
    client.cancel(task)
    eventually(lambda: http.get("/ping").json == {"status": "Healthy"})
