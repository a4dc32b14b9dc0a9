"""Who can fetch a file, and how it is served."""

import io

import pytest
from werkzeug.http import parse_options_header

from a2a_flask.testing import connect
from tests.support.clocks import shift_clock
from tests.support.scripted import scripted_agent
from tests.turn.files.agent import content, filing_agent, parts_of

DAY = 86_400
WHOLE = content(1000)


def get(app, url, token=None, method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return app.test_client().open(url, method=method, headers=headers, buffered=True)


@pytest.mark.parametrize(
    ("asked", "status", "body", "described"),
    [
        ("bytes=0-0", 206, WHOLE[:1], "bytes 0-0/1000"),
        ("bytes=10-19", 206, WHOLE[10:20], "bytes 10-19/1000"),
        ("bytes=990-", 206, WHOLE[990:], "bytes 990-999/1000"),
        ("bytes=990-5000", 206, WHOLE[990:], "bytes 990-999/1000"),
        ("bytes=-5", 206, WHOLE[-5:], "bytes 995-999/1000"),
        ("bytes=-5000", 206, WHOLE, "bytes 0-999/1000"),
        ("bytes=0-0,2000-", 206, WHOLE[:1], "bytes 0-0/1000"),
        ("bytes=0-0,5-6", 200, WHOLE, None),
        ("lines=0-0", 200, WHOLE, None),
        ("bytes=1000-", 416, None, "bytes */1000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_range(filed, asked, status, body, described):
    app, _, part = filed()
    reply = get(app, part.url, Range=asked)
    assert (reply.status_code, reply.headers.get("Content-Range")) == (status, described)
    assert body is None or (reply.data, reply.content_length) == (body, len(body))


def test_head_and_conditions(filed):
    app, _, part = filed()
    head = get(app, part.url, method="HEAD")
    etag = head.headers["ETag"]

    assert (head.data, head.content_length, head.accept_ranges) == (b"", 1000, "bytes")
    assert get(app, part.url, Range="bytes=1-", If_Range=etag).data == WHOLE[1:]
    assert get(app, part.url, Range="bytes=1-", If_Range='"other"').data == WHOLE
    assert get(app, part.url, If_None_Match=etag).status_code == 304
    assert get(app, part.url, If_Match=etag).data == WHOLE
    assert get(app, part.url, If_Match='"other"').status_code == 412
    assert get(app, part.url, If_Match="*").data == WHOLE
    assert get(app, part.url, If_Match=f"W/{etag}").status_code == 412
    assert get(app, part.url, If_Match=etag, If_None_Match="*").status_code == 304
    assert get(app, part.url, Range="bytes=1-", If_Range=f"W/{etag}").data == WHOLE
    assert get(app, part.url, Range="bytes=1-", method="HEAD").status_code == 200
    for asked in ("bytes=1-", "bytes=5000-"):
        assert get(app, part.url, Range=asked, If_Match='"other"').status_code == 412
        assert get(app, part.url, Range=asked, If_None_Match=etag).status_code == 304


@pytest.mark.parametrize("size", [0, 1, 256 * 1024, 1024 * 1024 + 1])
def test_a_file_of_any_size_arrives_whole(filed, tmp_path, size):
    app, _, part = filed(text=f"make {size}")
    assert connect(app).download(part, tmp_path).read_bytes() == content(size)


def test_a_link_works_for_anyone_for_a_day_and_then_for_the_caller(filed, monkeypatch, tmp_path):
    app, _, part = filed(token="alice")

    def statuses():
        return [get(app, part.url, token).status_code for token in (None, "bob", "alice")]

    shift_clock(monkeypatch, DAY - 600)
    assert statuses() == [200, 200, 200]
    shift_clock(monkeypatch, DAY + 1)
    assert statuses() == [401, 404, 200]
    assert connect(app, token="alice").download(part, tmp_path).read_bytes() == WHOLE


def test_links_can_be_turned_off(filed):
    app, _, part = filed(token="alice", A2A_FILE_LINK_SECONDS=0)
    assert [get(app, part.url, token).status_code for token in (None, "alice")] == [401, 200]


def test_an_anonymous_caller_comes_back_for_its_file(filed, monkeypatch, tmp_path):
    app, _, part = filed()
    shift_clock(monkeypatch, 30 * DAY)
    assert connect(app).download(part, tmp_path).read_bytes() == WHOLE


def test_an_anonymous_callers_link_expires_once_the_agent_needs_a_credential(filed, make_app):
    _, _, part = filed()
    app = make_app(filing_agent(guarded=True), A2A_FILE_LINK_SECONDS=0)
    assert [get(app, part.url, token).status_code for token in (None, "bob")] == [401, 404]


def test_a_download_tells_nothing_of_its_task(filed):
    app, task, part = filed()
    told = f"{part.url} {get(app, part.url).headers}"
    assert task.id[-12:] not in told
    assert task.context_id[-12:] not in told


def test_a_link_lasts_from_its_tasks_last_status(filed, monkeypatch):
    app, task, _ = filed(text="ask 1000", token="alice")
    url = task.status.message.parts[0].url
    shift_clock(monkeypatch, 3 * DAY)
    assert get(app, url).status_code == 401

    connect(app, token="alice").send("done", task=task)
    assert get(app, url).data == WHOLE


def test_a_link_names_one_file_of_one_task_at_one_agent(make_app):
    app = make_app(filing_agent(), "/filing")
    app.register_blueprint(scripted_agent().blueprint, url_prefix="/other")
    task, twin = (connect(app).send("make 1000") for _ in range(2))
    url = parts_of(task)[0].url
    before, _, key = url.rpartition("/")

    assert get(app, url).data == WHOLE
    for wrong in (
        url.replace("/-/", f"/{twin.id}/"),
        url.replace("/filing/", "/other/"),
        f"{before}/{'0' * len(key)}",
        f"{url}.json",
        f"{before}/..",
    ):
        assert get(app, wrong).json["error"]["code"] == 404


@pytest.mark.parametrize(
    ("media_type", "served_as"),
    [
        ("image/png", "image/png"),
        ("text/CSV; charset=utf-8", "text/csv; charset=utf-8"),
        *[
            (active, "application/octet-stream")
            for active in (
                "text/html",
                "image/svg+xml",
                "text/javascript",
                "text/css",
                "application/wasm",
                "text/plain, text/html",
                "text/plain\r\nSet-Cookie: a=b",
            )
        ],
    ],
)
def test_no_browser_would_run_it(filed, media_type, served_as):
    name = 'ré"sumé\r\n報告.html'
    app, _, part = filed(
        lambda turn: turn.file(io.BytesIO(b"<p>"), name=name, media_type=media_type)
    )
    headers = get(app, part.url).headers

    assert (part.filename, part.media_type) == (name, media_type)
    assert headers["Content-Type"] == served_as
    assert parse_options_header(headers["Content-Disposition"]) == (
        "attachment",
        {"filename": name},
    )
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"


def test_downloads_share_the_limit_on_streams(filed):
    app, _, part = filed(A2A_MAX_STREAMS=1)
    with app.test_client().get(part.url):
        assert get(app, part.url).status_code == 503
    assert [get(app, part.url, method=verb).status_code for verb in ("HEAD", "GET")] == [200, 200]


def test_a_hook_that_raises_leaks_no_place(make_app):
    app, failing = make_app(filing_agent(), A2A_MAX_STREAMS=1), []
    app.after_request(lambda response: 1 / 0 if failing and failing.pop() else response)
    (part,) = parts_of(connect(app).send("make 1000"))

    failing.append(True)
    assert [get(app, part.url).status_code for _ in range(2)] == [500, 200]
