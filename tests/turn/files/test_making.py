"""What ``turn.file`` takes, and where its links point."""

import asyncio
import io
import os
import tempfile

import pytest

from a2a_flask import Client, TaskState
from a2a_flask.testing import connect
from tests.support.waiting import eventually
from tests.turn.files.agent import Trickle, filing_agent, parts_of, stored


def test_paths_and_binary_files_with_their_names_and_types(filed, tmp_path):
    report, logs = tmp_path / "résumé.pdf", tmp_path / "logs.tar.gz"
    report.write_bytes(b"%PDF")
    logs.write_bytes(b"zipped")

    def handler(turn):
        reading, writing = os.pipe()
        os.write(writing, b"piped")
        os.close(writing)
        with report.open("rb") as opened, open(reading, "rb") as pipe:
            opened.read(1)
            parts = [turn.file(source) for source in (report, str(logs), opened, pipe)]
            assert not opened.closed
        with tempfile.SpooledTemporaryFile() as spooled:
            spooled.write(b"a,b")
            spooled.seek(0)
            return [*parts, turn.file(spooled, name="t.csv"), turn.file(report, media_type="a/b")]

    app, task, _ = filed(handler)
    report.unlink()

    assert [
        (part.filename, part.media_type, app.test_client().get(part.url).data)
        for part in parts_of(task)
    ] == [
        ("résumé.pdf", "application/pdf", b"%PDF"),
        ("logs.tar.gz", "application/gzip", b"zipped"),
        ("résumé.pdf", "application/pdf", b"PDF"),
        ("", "application/octet-stream", b"piped"),
        ("t.csv", "text/csv", b"a,b"),
        ("résumé.pdf", "a/b", b"%PDF"),
    ]


def just_written():
    file = io.BytesIO()
    file.write(b"not rewound")
    return file


@pytest.mark.parametrize(
    ("source", "labels", "says"),
    [
        (b"bytes", {}, "io.BytesIO"),
        (io.StringIO("text"), {}, "'rb'"),
        ("no-such-file", {}, "FileNotFoundError"),
        (io.BytesIO(b"x"), {"name": "n" * 256}, "at most 255"),
        (just_written(), {}, "seek(0)"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(filed, folder, caplog, source, labels, says):
    _, task, _ = filed(lambda turn: turn.file(source, **labels))
    assert (task.state, stored(folder)) == (TaskState.FAILED, [])
    assert says in caplog.text


def test_a_store_that_fails_is_named_in_the_log_alone(filed, tmp_path, caplog):
    (tmp_path / "taken").touch()
    _, task, _ = filed(A2A_FILES_URL=str(tmp_path / "taken"))
    assert task.state is TaskState.FAILED
    assert "A2A_FILES_URL" in caplog.text
    assert "taken" not in task.text


@pytest.mark.parametrize("spelled", [lambda path: path, str, lambda path: path.as_uri()])
def test_the_folder_can_be_named_in_any_way(filed, tmp_path, spelled):
    own = tmp_path / "my files [2]"
    app, _, part = filed(A2A_FILES_URL=spelled(own))
    assert stored(own) == [app.test_client().get(part.url).data]


@pytest.mark.parametrize("url", ["nowhere://user:hunter2@host", "https://example.com/files"])
def test_an_address_that_cannot_be_written_fails_at_the_start(make_app, url):
    with pytest.raises(ValueError, match="A2A_FILES_URL") as refusal:
        make_app(A2A_FILES_URL=url)
    assert "hunter2" not in str(refusal.value)


def test_a_link_is_at_the_address_that_the_caller_used_or_the_public_one(make_app, serve):
    url = serve(make_app(filing_agent(), "/filing"))
    task = Client(url).send("make 1")
    assert parts_of(task)[0].url.startswith(f"{url}/filing/tasks/-/files/")

    public = make_app(filing_agent(), "/filing", A2A_PUBLIC_URL="https://example.com/app")
    (part,) = parts_of(connect(public).send("make 1"))
    assert part.url.startswith("https://example.com/app/filing/tasks/")


def test_a_cancel_stops_a_copy_and_leaves_nothing(make_app, folder, tmp_path):
    client = connect(make_app(filing_agent(lambda turn: turn.file(Trickle(tmp_path / "never")))))
    task = client.send("go", wait=False)
    eventually(lambda: any(path.is_file() for path in folder.rglob("*")))

    client.cancel(task)

    eventually(lambda: not any(path.is_file() for path in folder.rglob("*")))


def test_a_copy_from_a_coroutine_stalls_no_other_turn(make_app, folder, tmp_path):
    async def handler(turn):
        if turn.text == "copy":
            return turn.file(Trickle(tmp_path / "stop"))
        await asyncio.sleep(0)
        return (tmp_path / "stop").touch()

    client = connect(make_app(filing_agent(handler)))
    copying = client.send("copy", wait=False)
    eventually(lambda: any(path.is_file() for path in folder.rglob("*")))
    client.send("stop")

    assert len(parts_of(client.wait(copying, 60))) == 1
