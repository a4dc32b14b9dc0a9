"""How long a file lives: through waits and retries, and until its task is deleted."""

import io
import os
import threading
from pathlib import Path

import pytest

from a2a_flask import InputRequired, TaskState
from a2a_flask.protocol import TaskArtifactUpdateEvent
from a2a_flask.store.records import Phase
from a2a_flask.testing import connect, shutdown
from tests.support.clocks import shift_clock
from tests.support.waiting import eventually
from tests.turn.files.agent import Trickle, content, filing_agent, parts_of, stored

DAY = 86_400


def file(turn, text):
    return turn.file(io.BytesIO(text.encode()))


def fetched(app, *urls):
    replies = [app.test_client().get(url, buffered=True) for url in urls]
    return [reply.text if reply.status_code == 200 else reply.status_code for reply in replies]


@pytest.fixture
def crashed(make_app):
    """Run ``handler(turn, crash)`` until it calls ``crash``, and then in another app to its end."""

    def run(handler, *replies):
        reached = threading.Event()

        def crash(turn):
            if not reached.is_set():
                reached.set()
                turn.sleep(60)

        def new_app():
            return make_app(filing_agent(lambda turn: handler(turn, crash), retries=1))

        client = connect(first := new_app())
        task = client.send("go", wait=bool(replies))
        for reply in replies:
            client.send(reply, task=task, wait=False)
        assert reached.wait(60)
        shutdown(first)
        return (second := new_app()), connect(second).wait(task, 60)

    return run


@pytest.mark.parametrize("then_fails", [False, True])
def test_a_retry_deletes_what_it_withdraws_and_keeps_the_rest(crashed, folder, then_fails):
    urls = {}

    def handler(turn, crash):
        def add(text):
            turn.artifact(part := file(turn, text))
            assert urls.setdefault(text, part.url) == part.url

        if turn.text == "go":
            add("earlier turn")
            return InputRequired("Go on?")
        if not turn.memory:
            add("checkpoint")
            turn.memory["done"] = True
            turn.checkpoint()
        add("made again")
        add(f"attempt {turn.attempt}")
        crash(turn)
        return 1 / 0 if then_fails else None

    app, task = crashed(handler, "yes")

    kept = ["earlier turn", "checkpoint", "made again", "attempt 2"]
    assert fetched(app, *(part.url for part in parts_of(task))) == kept
    assert fetched(app, urls["attempt 1"]) == [404]
    assert stored(folder) == sorted(text.encode() for text in kept)


def test_a_finished_steps_file_outlives_a_retry_and_an_unfinished_ones_does_not(crashed, folder):
    mailed, tries = [], []

    def handler(turn, crash):
        def unfinished():
            tries.append(turn)
            turn.artifact(file(turn, f"try {len(tries)}"))
            crash(turn)

        def outer():
            turn.step("inner", lambda: turn.artifact(file(turn, "inner")))

        turn.step("mail", lambda: mailed.append(file(turn, "mailed").url))
        turn.step("outer", outer)
        turn.step("unfinished", unfinished)

    app, task = crashed(handler)

    assert fetched(app, *mailed, *(p.url for p in parts_of(task))) == ["mailed", "inner", "try 2"]
    assert stored(folder) == [b"inner", b"mailed", b"try 2"]


def test_a_file_that_a_failed_retry_still_shows_stays(crashed):
    def handler(turn, crash):
        turn.step("first", lambda: None)
        if turn.attempt > 1:
            raise RuntimeError
        turn.artifact(file(turn, "shown"))
        crash(turn)

    app, task = crashed(handler)

    assert task.state is TaskState.FAILED
    assert fetched(app, *(part.url for part in parts_of(task))) == ["shown"]


@pytest.mark.parametrize("can_seek", [True, False])
def test_a_run_after_a_wait_sends_and_stores_nothing_twice(make_app, folder, can_seek):
    def handler(turn):
        source = io.BytesIO(b"draft")
        turn.artifact(turn.file(source if can_seek else Unseekable(source)))
        turn.artifact(file(turn, turn.ask("Sign it?").text))

    client = connect(make_app(filing_agent(handler)))
    asked = client.send("go")
    events = list(stream := client.stream("signed", task=asked))

    draft, signed = parts_of(stream.task)
    assert [draft] == parts_of(asked)
    assert [e.artifact.parts for e in events if isinstance(e, TaskArtifactUpdateEvent)] == [
        [signed]
    ]
    assert stored(folder) == [b"draft", b"signed"]


class Unseekable:
    def __init__(self, source):
        self.read = source.read


def test_a_file_that_differs_after_a_wait_gets_a_new_link_and_the_old_one_holds(make_app):
    runs = []

    def handler(turn):
        runs.append(turn)
        turn.artifact(file(turn, f"run {len(runs)}"))
        turn.ask("Go on?")

    client = connect(app := make_app(filing_agent(handler)))
    asked = client.send("go")
    done = client.send("yes", task=asked)

    assert fetched(app, *(p.url for p in parts_of(asked) + parts_of(done))) == ["run 1", "run 2"]


def test_a_file_of_stored_format_2_keeps_its_link_and_is_deleted(make_app, folder):
    def handler(turn):
        turn.artifact(part := file(turn, "draft"))
        turn.ask("Go on?")
        return part.url

    client = connect(app := make_app(filing_agent(handler)))
    asked = client.send("go")
    (description,), (home,) = folder.rglob("*.json"), folder.glob(f"*/{asked.id}")
    description.rename(home / description.name)
    old_link = parts_of(asked)[0].url.replace("/-/", f"/{asked.id}/")

    assert client.send("yes", task=asked).artifacts[-1].text == old_link
    assert fetched(app, old_link) == ["draft"]
    app.test_cli_runner().invoke(args=["a2a", "purge", "--days", "0", "--yes"])
    assert not home.exists()


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_other_users_of_the_machine_can_read_nothing_that_is_stored(filed, stack, tmp_path, scheme):
    stack.callback(os.umask, os.umask(0o022))
    (tmp_path / "files/01a2c2").mkdir(parents=True)
    filed(A2A_FILES_URL=f"{scheme}{tmp_path}/files")

    paths = [*tmp_path.glob("files/**/*"), *tmp_path.glob("instance/*")]
    assert {".json", ".db-wal", ".db-shm"} <= {path.suffix for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o007] == []


def test_retention_deletes_a_file_with_its_task(filed, folder, monkeypatch):
    app, _, old = filed(A2A_RETENTION_DAYS=2, A2A_FILE_LINK_SECONDS=9 * DAY)
    paused = connect(app).send("ask 5")
    tidy = app.extensions["a2a_flask"].runtime.tidy

    shift_clock(monkeypatch, DAY)
    tidy()
    assert app.test_client().get(old.url).data == content(1000)

    shift_clock(monkeypatch, 3 * DAY)
    tidy()
    assert fetched(app, old.url) == [404]
    assert stored(folder) == [content(5)]
    assert [path.name for path in folder.glob("??????/*")] == [paused.id]
    assert len(list(folder.rglob("*.json"))) == 1


def test_purge_deletes_one_callers_files_even_those_being_written(make_app, folder, tmp_path):
    def handler(turn):
        turn.artifact(file(turn, turn.text))
        if turn.text == "slow":
            turn.file(Trickle(tmp_path / "never"))

    app = make_app(filing_agent(handler))
    connect(app, caller="bob").send("bob's")
    connect(app, caller="alice").send("alice's")
    connect(app, caller="alice").send("slow", wait=False)
    eventually(lambda: len(stored(folder)) == 4)

    result = app.test_cli_runner().invoke(args=["a2a", "purge", "--caller", "alice", "--yes"])

    assert result.output == "Deleted 2 tasks.\n"
    assert stored(folder) == [b"bob's"]


@pytest.mark.parametrize("silent", [False, True])
def test_a_failing_file_system_holds_back_only_the_tasks_with_files(
    make_app, folder, monkeypatch, stack, silent
):
    def handler(turn):
        if "file" in turn.text:
            file(turn, "never shown")
        return turn.ask("Well?") if turn.text == "ask" else turn.artifact("done")

    app = make_app(
        filing_agent(handler), A2A_RETENTION_DAYS=2, A2A_PAUSE_DAYS=2, A2A_LEASE_SECONDS=3
    )
    client, runtime = connect(app), app.extensions["a2a_flask"].runtime
    tasks = [client.send(text) for text in ("file", "none")]
    with monkeypatch.context() as patch:
        shift_clock(patch, DAY)
        runtime.tidy()
    tasks += [client.send(text) for text in ("file", "none", "ask")]

    stack.callback((mended := threading.Event()).set)
    listdir = os.listdir

    def failing(path):
        if folder in Path(path).parents and not mended.wait(None if silent else 0):
            raise ConnectionError
        return listdir(path)

    def phases():
        return [(row := runtime.store.task(task.id)) and row.phase for task in tasks]

    monkeypatch.setattr(os, "listdir", failing)
    shift_clock(monkeypatch, 3 * DAY)
    runtime.tidy()
    assert phases()[:4] == [Phase.COMPACTED, None, Phase.COMPACTED, None]
    assert client.get_task(tasks[4]).state is TaskState.CANCELED

    mended.set()
    eventually(lambda: runtime.tidy() or phases()[:4] == [None] * 4)
    assert stored(folder) == []
