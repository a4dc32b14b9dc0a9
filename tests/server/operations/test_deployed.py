"""Skills that wait, on Celery, over every binding, and with callers who must not meet."""

import secrets
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
import requests

from a2a_flask import Client, InvalidParamsError, TaskState
from a2a_flask.protocol import RateLimitedError, TaskArtifactUpdateEvent, TaskNotFoundError, fold
from a2a_flask.protocol.messages import WAITING
from tests.server.operations.conftest import DIALECTS
from tests.support import office
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.peers import grpc_process
from tests.support.servers import Gunicorn
from tests.support.waiting import eventually

MAX_OPEN = 3


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("office")
    with ExitStack() as stack:
        config = {
            **celery_config(stack.enter_context(Broker(folder)).ready().url),
            "FACTORY": f"{office.__name__}:create_app",
            "A2A_DATABASE_URL": f"sqlite:///{folder}/a2a.db",
            "A2A_FILES_URL": str(folder / "files"),
            "A2A_FILE_LINK_SECONDS": 0,
            "A2A_MAX_OPEN_PER_CALLER": MAX_OPEN,
        }
        web = stack.enter_context(Gunicorn(folder, config, CELERY_APP)).ready()
        config["A2A_PUBLIC_URL"] = web.url
        stack.enter_context(CeleryWorker(folder, config))
        grpc = stack.enter_context(grpc_process(folder, CELERY_APP, config))
        card = stack.enter_context(Client(web.url)).card
        first = card.supported_interfaces[0]
        card.supported_interfaces.append(replace(first, protocol_binding="GRPC", url=grpc.address))
        yield SimpleNamespace(url=web.url, card=card)


@pytest.fixture
def caller(site, dialect, stack):
    """Makes clients. No other test has a caller of the same name."""
    mark = secrets.token_hex(4)

    def make(name, tenant=""):
        interfaces = [replace(each, tenant=tenant) for each in site.card.supported_interfaces]
        card = replace(site.card, supported_interfaces=interfaces)
        # Protocol 0.3 cannot name a tenant.
        speech = DIALECTS["jsonrpc" if tenant and dialect == "0.3" else dialect]
        return stack.enter_context(Client(card, token=name + mark, retry_for=0, **speech))

    return make


def is_parked(task):
    return bool(task.status.message and WAITING in (task.status.message.metadata or {}))


def parked(client, task):
    return eventually(lambda: is_parked(found := client.get_task(task)) and found)


def approve(site, task):
    return requests.post(f"{site.url}/approve/{task.id}", timeout=30).json()["woken"]


def test_an_async_skill_streams_a_step_and_a_file_once_through_its_waits(site, caller, tmp_path):
    alice, events = caller("alice"), []
    for event in alice.stream({"n": 1}, skill="report"):
        events.append(event)
        if hasattr(event, "status") and is_parked(event):
            assert approve(site, events[0])
    asking = fold(None, events)
    assert asking.state is TaskState.INPUT_REQUIRED
    with pytest.raises(InvalidParamsError, match="Not for report"):
        alice.send({"n": 13}, task=asking)
    asking = alice.send({"n": "many"}, task=asking)
    events += alice.stream({"n": 100}, task=asking)

    task = alice.get_task(asking)
    text, file, result = (artifact.parts[0] for artifact in task.artifacts)
    assert (task.state, result.data) == (TaskState.COMPLETED, {"n": 111})
    assert alice.download(file, tmp_path).read_text() == text.text
    sent = [e.artifact.parts[0] for e in events if isinstance(e, TaskArtifactUpdateEvent)]
    assert "".join(part.text or "" for part in sent) == text.text
    assert [part for part in sent if part.text is None] == [file, result]


def test_each_overlap_counts_a_parked_task_of_another_skill(site, caller):
    alice = caller("alice")

    def send(skill):
        return alice.send({"n": 1}, skill=skill, context_id="desk", wait=False)

    first = parked(alice, send("allow"))
    assert send("reject").state is TaskState.REJECTED
    second, third = send("queue"), send("queue")
    with pytest.raises(RateLimitedError):
        send("allow")
    assert approve(site, first)
    parked(alice, second)
    assert alice.get_task(third).state is TaskState.SUBMITTED

    last = send("cancel")
    assert not approve(site, second)
    assert approve(site, last)
    assert alice.wait(last).data == {"n": 11}
    ends = [alice.get_task(task).state.name for task in (first, second, third)]
    assert ends == ["COMPLETED", "CANCELED", "CANCELED"]


def test_callers_and_tenants_neither_see_nor_hinder_each_other(site, caller):
    alice, bob, elsewhere = caller("alice"), caller("bob"), caller("alice", tenant="north")
    options = {"context_id": "desk", "wait": False}
    task = parked(alice, alice.send({"n": 1}, skill="report", **options))
    for _ in range(MAX_OPEN - 1):
        alice.send({"n": 1}, skill="queue", **options)

    for other in (bob, elsewhere):
        for skill in ("reject", "cancel", "queue"):
            own = parked(other, other.send({"n": 2}, skill=skill, **options))
            assert approve(site, own)
            assert other.wait(own).data == {"n": 12}
        for call in (other.get_task, other.cancel, other.subscribe):
            with pytest.raises(TaskNotFoundError):
                call(task)
    assert alice.get_task(task) == task

    assert approve(site, task)
    asking = alice.wait(task)
    for other in (bob, elsewhere):
        with pytest.raises(TaskNotFoundError):
            other.send({"n": 1}, task=asking)
    link = task.artifacts[1].parts[0].url
    assert (
        requests.get(link, headers={"Authorization": "Bearer bob"}, timeout=30).status_code == 404
    )
    assert requests.get(link, timeout=30).status_code == 401
