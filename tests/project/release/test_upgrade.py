"""From the released commit itself to this code: what it stored opens, and goes on."""

import shutil
import subprocess
from contextlib import closing, suppress

import pytest
import requests

from a2a_flask import Client, Part, TaskState
from a2a_flask.protocol.requests import TaskPushNotificationConfig
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from tests.support import wire
from tests.support.databases import missing
from tests.support.fragile import Stage
from tests.support.receivers import TOKEN, Receiver
from tests.support.servers import ROOT
from tests.support.waiting import eventually

RELEASE = "14d0c11"
LAST_OF_FORMAT_2 = "d39064e"
CONFIG = {"A2A_PUSH_ALLOW": ["127.0.0.1"], "A2A_OPEN_TASK_LIST": True, "A2A_LEASE_SECONDS": 2}


def package_at(commit, folder):
    archive = folder / "package.zip"
    with suppress(FileNotFoundError):
        subprocess.run(["git", "archive", "-o", archive, commit, "a2a_flask"], cwd=ROOT)
    if not archive.exists() or not archive.stat().st_size:
        missing(f"this is no git clone whose history has {commit}")
    shutil.unpack_archive(archive, folder)
    return folder / "a2a_flask"


@pytest.fixture(scope="module")
def released_package(tmp_path_factory):
    return package_at(RELEASE, tmp_path_factory.mktemp("release"))


class Installation:
    """The folder that gunicorn imports the package from. It begins with the release."""

    def __init__(self, gunicorn, folder, released_package):
        self.stage = Stage(folder)
        self._gunicorn, self._link = gunicorn, folder / "installed" / "a2a_flask"
        self._link.parent.mkdir()
        self._link.symlink_to(released_package)

    def upgrade(self):
        self._link.unlink()
        self._link.symlink_to(ROOT / "a2a_flask")

    def start(self, database, **keywords):
        return self._gunicorn(
            app="tests.project.release.upgraded:create_app()",
            arguments=["--pythonpath", str(self._link.parent)],
            STAGE=str(self.stage.folder),
            A2A_DATABASE_URL=database,
            **{**CONFIG, **keywords},
        )


@pytest.fixture
def installation(gunicorn, tmp_path, released_package):
    return Installation(gunicorn, tmp_path, released_package)


def code_of(server):
    return requests.get(f"{server.url}/code", timeout=30).text


def texts(task):
    return [artifact.text for artifact in task.artifacts]


@pytest.mark.whole_matrix
def test_what_the_release_stored_opens_whole_and_goes_on(installation, shared_database, serve):
    receiver = Receiver(lambda: 503)
    webhook = TaskPushNotificationConfig(url=serve(receiver), token=TOKEN)
    mixed = [Part(text="blåbær \0 🫐"), Part(data={"n": 2**60}), Part(raw=bytes(range(256)) * 999)]

    # A short lease, since housekeeping runs every two.
    compacting = installation.start(shared_database, A2A_RESUME_SECONDS=0.01, A2A_LEASE_SECONDS=1)
    with Client(compacting.url) as client:
        folded = client.send("spell folded")
        eventually(lambda: len(wire.whole_log(compacting.url, folded.id)) == 1)
    compacting.kill()

    old = installation.start(shared_database, A2A_MAX_RUNNING=1)
    assert code_of(old) == "old"
    with Client(old.url) as client:
        echoed = client.send(mixed, idempotency_key="once")
        streamed = client.send("spell streamed")
        client.send("fail")
        client.cancel(client.send("ask Rome"))
        paused = client.send("ask Oslo", webhook=webhook)
        running = client.send("hold", wait=False)
        installation.stage.reached("holding")
        queued = client.send("spell queued", wait=False)
        before = {task.id: client.get_task(task) for task in client.list_tasks()}
        log, webhooks = wire.whole_log(old.url, streamed.id), client.list_webhooks(paused)
    assert (len(before), before[queued.id].state) == (8, TaskState.SUBMITTED)
    old.kill()

    installation.upgrade()
    installation.stage.mark("go")
    receiver.answer = lambda: 204
    new = installation.start(shared_database)
    assert code_of(new) == "new"
    with Client(new.url) as client:
        assert {task.id for task in client.list_tasks()} == set(before)
        for task_id in before.keys() - {running.id, queued.id}:
            assert client.get_task(task_id) == before[task_id]
        assert wire.whole_log(new.url, streamed.id) == log
        assert client.list_webhooks(paused) == webhooks
        assert client.send(mixed, idempotency_key="once") == echoed
        assert client.send("Friday", task=paused).text == "Friday in Oslo"
        assert client.wait(queued, timeout=30).text == "queued"
        assert texts(client.wait(running, timeout=30)) == ["begun on old", "ended on new"]
        assert client.send("nap", context_id=folded.context_id).text == "nap"
    assert eventually(lambda: receiver.reached(TaskState.COMPLETED)).text == "Friday in Oslo"
    assert "Traceback" not in new.log


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_release_of_format_2_refuses_a_migrated_store(gunicorn, tmp_path, new_database, kind):
    with closing(open_store(Address.parse(database := new_database(kind)), 3)) as store:
        store.migrate()
    installation = Installation(gunicorn, tmp_path, package_at(LAST_OF_FORMAT_2, tmp_path))
    server = installation.start(database, ready=False)
    assert server.wait() != 0
    assert "knows only up to 2" in server.log
