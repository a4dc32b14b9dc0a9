"""``client.download`` and ``--save``, against file servers that are not ours."""

import gzip
import json
import random

import pytest
import requests
from werkzeug import Request, Response
from werkzeug.exceptions import RequestedRangeNotSatisfiable
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.utils import redirect

from a2a_flask import Client, Part, TransportError
from a2a_flask.protocol import A2AError, InvalidAgentResponseError, UntrustedAgentError
from tests.support.command import Running, new_task, run
from tests.support.mimic import mimic

CONTENT = random.Random(1).randbytes(300_000)
CUT = 100_000


class Shelf:
    """Serves one file. Its first ``cuts`` replies stop after ``CUT`` bytes."""

    def __init__(self):
        self.content, self.etag, self.ranges, self.cuts = CONTENT, "one", True, 0
        self.answers, self.requests = [], []

    def __call__(self, environ, start_response):
        self.requests.append(Request(environ))
        if self.answers:
            return self.answers.pop(0)(environ, start_response)
        response = Response(self.content)
        if self.etag:
            response.set_etag(self.etag)
        try:
            response.make_conditional(environ, self.ranges, len(self.content))
        except RequestedRangeNotSatisfiable as refusal:
            return refusal(environ, start_response)
        if self.cuts:
            self.cuts -= 1
            response.response = [b"".join(response.response)[:CUT]]
        return response(environ, start_response)

    @property
    def asked(self):
        return [request.headers.get("Range") for request in self.requests]


@pytest.fixture
def shelf(make_app, serve):
    """At the origin of an agent that answers with the parts that it is told to."""
    shelf = Shelf()
    shelf.agent = serve(DispatcherMiddleware(make_app(mimic()), {"/shelf": shelf}))
    shelf.part = Part(url=f"{shelf.agent}/shelf/big%20one.bin")
    return shelf


@pytest.fixture
def elsewhere(serve):
    shelf = Shelf()
    shelf.part = Part(url=f"{serve(shelf)}/far.bin")
    return shelf


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def linking(*shelves):
    return f"parts {json.dumps([{'url': shelf.part.url} for shelf in shelves])}"


def test_a_folder_gets_a_new_file_and_a_path_is_replaced(shelf, out):
    client = Client(shelf.agent)
    paths = [
        client.download(shelf.part, out),
        client.download(shelf.part, str(out)),
        client.download(Part(raw=b"raw", filename="../up.txt"), out),
        client.download(Part(text="tæxt"), out / "big one.bin"),
        client.download(Part(raw=b"", media_type="image/png"), f"{out.parent}/new/"),
    ]

    assert contents(out) == {
        "big one.bin": "tæxt".encode(),
        "big one-2.bin": CONTENT,
        "up.txt": b"raw",
    }
    assert [path.name for path in paths[1:]] == [
        "big one-2.bin",
        "up.txt",
        "big one.bin",
        "file.png",
    ]
    with pytest.raises(ValueError, match="data"):
        client.download(Part(data={}), out)


def test_a_cut_download_goes_on_from_where_it_was(shelf, out):
    shelf.cuts = 2
    Client(shelf.agent).download(shelf.part, out / "a")

    assert contents(out) == {"a": CONTENT}
    assert shelf.asked == [None, f"bytes={CUT - 1}-", f"bytes={2 * CUT - 2}-"]


@pytest.mark.parametrize(
    ("change", "requests_made"),
    [
        ({}, 1),
        ({"ranges": False}, 1),
        ({"content": CONTENT[::-1], "etag": "two"}, 2),
        ({"content": b"short", "etag": "two"}, 2),
    ],
    ids=["same", "no ranges", "changed", "shrunk"],
)
def test_a_later_call_resumes_only_the_same_file(shelf, out, change, requests_made):
    shelf.cuts = 1
    with pytest.raises(TransportError):
        Client(shelf.agent, retry_for=0).download(shelf.part, out / "a")
    assert [name[0] for name in contents(out)] == ["."]

    vars(shelf).update(change, requests=[])
    Client(shelf.agent, retry_for=0).download(shelf.part, out / "a")

    assert contents(out) == {"a": shelf.content}
    assert shelf.asked == [f"bytes={CUT - 1}-", None][:requests_made]


def test_a_file_with_no_version_starts_over_and_leaves_nothing(shelf, out):
    shelf.etag, shelf.cuts = None, 2
    with pytest.raises(TransportError):
        Client(shelf.agent, retry_for=0).download(shelf.part, out)
    assert contents(out) == {}

    assert Client(shelf.agent).download(shelf.part, out).read_bytes() == CONTENT
    assert shelf.asked == [None] * 3


def test_a_reply_that_is_compressed_or_has_no_length_is_saved_whole(shelf, out):
    shelf.answers = [
        Response(status=503, headers={"Retry-After": "0"}),
        Response(gzip.compress(CONTENT), headers={"Content-Encoding": "gzip"}),
        Response(iter([CONTENT])),
    ]
    for name in "ab":
        Client(shelf.agent).download(shelf.part, out / name)
    assert contents(out) == {"a": CONTENT, "b": CONTENT}


def test_a_refusal_or_a_file_too_large_for_the_disk_writes_nothing(shelf, out):
    huge = Response(iter([b"x"]), headers={"Content-Length": str(2**60)})
    shelf.answers = [Response("<html>", 404), huge]
    client = Client(shelf.agent)

    with pytest.raises(A2AError, match="404"):
        client.download(shelf.part, out)
    with pytest.raises(OSError, match="no room"):
        client.download(shelf.part, out)
    with pytest.raises(InvalidAgentResponseError, match="not an http"):
        client.download(Part(url=(out / "local").as_uri()), out, any_origin=True)
    assert contents(out) == {}


@pytest.mark.parametrize("by_redirect", [False, True])
@pytest.mark.parametrize("has_credentials", [False, True])
def test_another_origin_is_asked_only_if_allowed_and_sees_no_credential(
    shelf, elsewhere, out, by_redirect, has_credentials
):
    session = requests.Session()
    if has_credentials:
        session.headers["X-Session"] = session.cookies["c"] = session.params["p"] = "s3cret"
    given = {"token": "s3cret", "headers": {"X-Key": "s3cret"}} if has_credentials else {}
    client = Client(shelf.agent, session=session, **given)
    shelf.answers = [redirect(elsewhere.part.url)] * 2
    part = shelf.part if by_redirect else elsewhere.part

    with pytest.raises(UntrustedAgentError, match="any_origin=True"):
        client.download(part, out)
    assert elsewhere.requests == []

    assert client.download(part, out, any_origin=True).read_bytes() == CONTENT
    (far,) = elsewhere.requests
    assert "s3cret" not in f"{far.headers}{far.url}"
    if by_redirect and has_credentials:
        assert str(shelf.requests[-1].headers).count("s3cret") == 4


@pytest.mark.parametrize(
    ("url", "saved"),
    [
        ("data:text/csv;base64,YSxiCjEsMgo=", {"file.csv": b"a,b\n1,2\n"}),
        ("DATA:text/csv;charset=utf-8;BASE64,YSxi%0ACjEsMgo", {"file.csv": b"a,b\n1,2\n"}),
        ("data:,a%2Fb/c,%FF+é", {"file.txt": b"a/b/c,\xff+\xc3\xa9"}),
        ("data:;base64,", {"file.txt": b""}),
    ],
)
def test_a_data_url_is_saved_as_its_content(shelf, out, url, saved):
    path = Client(shelf.agent).download(Part(url=url), out)
    assert contents(out) == saved
    path.unlink()
    assert run("send", shelf.agent, f'parts [{{"url": "{url}"}}]', "--save", out).exit_code == 0
    assert contents(out) == saved


@pytest.mark.parametrize("url", ["data:text/csv", "data:;base64,YS*i", "data:;base64,YSxiC"])
def test_a_broken_data_url_is_an_error(shelf, out, url):
    with pytest.raises(InvalidAgentResponseError, match="data:"):
        Client(shelf.agent).download(Part(url=url), out)
    assert run("send", shelf.agent, f'parts [{{"url": "{url}"}}]', "--save", out).exit_code
    assert contents(out) == {}


def test_save_fetches_the_agents_links_and_others_when_asked(shelf, elsewhere, out):
    result = run("send", shelf.agent, linking(shelf, elsewhere), "--save", out)

    assert (result.exit_code, result.stdout) == (0, f"{elsewhere.part.url}\n")
    assert "pass --any-origin" in result.stderr
    assert contents(out) == {"big one.bin": CONTENT}

    run("send", shelf.agent, linking(elsewhere), "--save", out, "--any-origin")
    assert (out / "far.bin").read_bytes() == CONTENT


def test_save_says_how_to_resume_and_draws_a_bar_on_a_terminal(shelf, out):
    shelf.cuts = 1
    task_id = new_task(shelf.agent, linking(shelf))["id"]
    cut = run("get", shelf.agent, task_id, "--save", out, "--retry-for", 0)
    assert cut.exit_code == 5
    assert f"Resume it with: a2a-flask get {shelf.agent} --save {out} {task_id}" in cut.stderr
    assert "%" not in cut.stderr

    with Running("get", shelf.agent, task_id, "--save", out, on_terminal=True) as command:
        command.expect("33%")
        command.expect("100%")
        assert command.finish()[0] == 0
    assert contents(out) == {"big one.bin": CONTENT}
