"""A cut stream is resumed or raises. Text is never repeated, lost or silently wrong."""

import math
import socket
import threading
import tracemalloc
from itertools import islice

import pytest

from a2a_flask import Client, TaskState
from a2a_flask import protocol as p
from a2a_flask.protocol.card import RESUME_EXTENSION
from a2a_flask.protocol.fold import WITHDRAWN_ARTIFACTS

from .wire import chunk, note, said, snapshot, stalled, status, task

RETRY = status("WORKING", metadata={WITHDRAWN_ARTIFACTS: ["a"]})


def text_of(stream, **options):
    return list(stream.iter_text(**options))


def test_it_resumes_after_the_last_whole_event(peer, client):
    peer.declare(RESUME_EXTENSION)
    peer.stream(snapshot("WORKING"), chunk("a", False), first_id=1, tail='id: 3\ndata: {"resu')
    peer.status(502)
    peer.stream()
    peer.stream(chunk("b"), status("COMPLETED"), first_id=3)
    assert text_of(client.stream("x")) == ["a", "b"]
    assert [request.headers.get("Last-Event-ID") for request in peer.requests] == [None, *"222"]


def test_with_other_servers_it_goes_on_from_a_snapshot(peer, client):
    peer.stream(snapshot("WORKING"), chunk("a", False), first_id=1)
    peer.stream(snapshot("WORKING", "ab"), chunk("c"))
    peer.error(-32004)
    peer.result(task("COMPLETED", "abcd"))
    with client.stream("x") as stream:
        assert text_of(stream) == ["a", "b", "c", "d"]
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, "abcd")
    assert peer.methods == ["SendStreamingMessage", "SubscribeToTask", "SubscribeToTask", "GetTask"]
    assert not any("Last-Event-ID" in request.headers for request in peer.requests)


def test_a_stream_that_cannot_be_resumed_raises(peer):
    peer.stream(snapshot("WORKING"), chunk("a", False))
    for _ in range(50):
        peer.stream(snapshot("WORKING", "a"))
    with pytest.raises(p.TransportError, match="cut"):
        Client(peer.url, retry_for=0.3).stream("x").result()


def test_a_task_lost_by_the_server_raises(peer, client):
    peer.stream(snapshot("WORKING"))
    peer.error(-32001)
    stream = client.stream("x")
    with pytest.raises(p.TaskNotFoundError):
        stream.result()
    with pytest.raises(p.TaskNotFoundError):
        text_of(stream)


def test_it_polls_an_agent_that_cannot_stream(peer, client):
    peer.card["capabilities"] = {}
    peer.result(snapshot("SUBMITTED"))
    for state, text in [("WORKING", "a"), ("WORKING", "a"), ("COMPLETED", "ab")]:
        peer.result(task(state, text))
    assert text_of(client.stream("x")) == ["a", "b"]
    assert peer.methods == ["SendMessage", *["GetTask"] * 3]


def test_a_send_waits_even_if_the_agent_does_not_block(peer, client):
    peer.result(snapshot("WORKING"))
    peer.stream(snapshot("WORKING"), chunk("a", False), status("COMPLETED"))
    assert client.send("x").text == "a"


def test_a_replys_stream_may_open_with_the_task_still_paused(peer, client):
    peer.result(task("INPUT_REQUIRED", "old"))
    peer.stream(
        snapshot("INPUT_REQUIRED", "old"), status("WORKING"), chunk("new"), status("COMPLETED")
    )
    assert text_of(client.stream("x", task="t")) == ["new"]


def test_a_retry_that_says_the_same_is_seamless(peer, client):
    said = [chunk("one ", False), chunk("tw"), RETRY, chunk("o", False), chunk("ne two three")]
    peer.stream(snapshot("WORKING"), *said, status("COMPLETED"))
    assert text_of(client.stream("x")) == ["one ", "tw", "o three"]


@pytest.mark.parametrize(
    ("retried", "final"),
    [([chunk("one ", False), chunk("2")], "one 2"), ([chunk("one", False)], "one"), ([], "")],
)
def test_a_retry_that_says_something_else_is_told(peer, client, retried, final):
    for _ in range(2):
        peer.stream(
            snapshot("WORKING"), chunk("one two", False), RETRY, *retried, status("COMPLETED")
        )
    shown = []
    for piece in client.stream("x").iter_text(on_replace=shown.clear):
        shown.append(piece)
    assert "".join(shown) == final

    stream = client.stream("x")
    with pytest.raises(p.TextReplacedError):
        text_of(stream)
    assert "".join(stream.iter_text()) == stream.task.text == final


def test_a_failure_message_is_not_passed_off_as_the_answer(peer, client):
    message = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Broke"}]}
    failed = status("FAILED")
    failed["statusUpdate"]["status"]["message"] = message
    peer.stream(snapshot("WORKING"), failed)
    with client.stream("x") as stream:
        assert (text_of(stream), stream.task.text) == ([], "Broke")


@pytest.fixture
def unchunked(peer, stack):
    """Answers one request with a first event, in plain HTTP/1.0 with CRLFs, and then is silent."""
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = f"http://127.0.0.1:{server.getsockname()[1]}/"
    peer.card["supportedInterfaces"] = [{"url": url, "protocolBinding": "JSONRPC"}]

    def answer():
        connection = stack.enter_context(server.accept()[0])
        connection.recv(65536)
        connection.sendall(
            b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n\xef\xbb\xbf: hi\r\n\r\n"
            b'data: {"result":\r\ndata: {"task": {"id": "t", "status": {"state": 2}}}}\r\n\r\n'
        )

    threading.Thread(target=answer, daemon=True).start()
    return peer.url


def test_an_unchunked_stream_is_read_as_it_comes_and_silence_times_out(unchunked):
    stream = Client(unchunked, timeout=(30, 2)).stream("x")
    assert next(stream).state is TaskState.WORKING
    with pytest.raises(p.DeadlineError):
        next(stream)


def test_an_endless_event_is_refused(peer, client, monkeypatch):
    monkeypatch.setattr("a2a_flask.client.http.MAX_REPLY_BYTES", 200_000)
    peer.stream(snapshot("WORKING"), *[chunk("x" * 1000)] * 500, tail="data: " + "x" * 400_000)
    stream = client.stream("x")
    with pytest.raises(p.InvalidAgentResponseError, match="200000 bytes"):
        stream.result()
    assert len(stream.task.text) == 500_000


def test_the_old_question_is_not_taken_for_the_answer_to_a_reply(peer, client):
    peer.result(task("INPUT_REQUIRED"))
    peer.stream(snapshot("INPUT_REQUIRED"))
    peer.stream(snapshot("COMPLETED", "new"))
    assert client.stream("x", task="t").result().text == "new"


def test_a_reply_to_an_agent_that_cannot_stream_gives_all_of_its_turns_text(peer, client):
    peer.card["capabilities"]["streaming"] = False
    peer.result(task("INPUT_REQUIRED"))
    peer.result(snapshot("INPUT_REQUIRED", "made at once"))
    assert text_of(client.stream("x", task="t")) == ["made at once"]


@pytest.mark.parametrize("streaming", [True, False])
def test_a_wait_ends_in_time_though_the_agent_has_stalled(peer, client, stack, streaming):
    peer.card["capabilities"]["streaming"] = streaming
    if not streaming:
        peer.result(task("WORKING"))
    peer.replies.append(stalled(stack))
    with pytest.raises(p.DeadlineError):
        client.wait("t", timeout=1.2)


def test_an_endless_timeout_is_none_and_a_senseless_one_is_refused(peer):
    peer.stream(snapshot("WORKING"), status("COMPLETED"))
    with Client(peer.url, timeout=math.inf) as client:
        assert client.wait("t", timeout=math.inf).state is TaskState.COMPLETED
        with pytest.raises(ValueError, match="timeout"):
            client.wait("t", timeout=-1)
    for timeout in (0, -1, (0, 5), math.nan):
        with pytest.raises(ValueError, match="timeout"):
            Client(peer.url, timeout=timeout)


@pytest.fixture
def keeps_little(monkeypatch):
    monkeypatch.setattr("a2a_flask.client.transcript.MAX_KEPT_BYTES", 100_000)


@pytest.mark.parametrize("make", [chunk, note, lambda text: {"message": said(text)}])
def test_iterating_a_long_stream_keeps_little_of_it(peer, client, keeps_little, make):
    peer.stream(snapshot("WORKING"), *[make("x" * 10_000)] * 400, chunk("end"), status("COMPLETED"))
    pieces = client.stream("x").iter_text()
    tracemalloc.start()
    try:
        next(piece for piece in pieces if piece == "end")
        ours = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/a2a_flask/*")]
        )
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in ours.traces) < 500_000
    assert list(pieces) == []


def test_a_task_too_large_to_keep_is_read_again_at_its_end(peer, client, keeps_little):
    peer.stream(snapshot("WORKING"), *[chunk("x" * 10_000)] * 20, status("COMPLETED"))
    peer.result(task("COMPLETED", "x" * 200_000))
    stream = client.stream("x")
    list(islice(stream, 20))
    with pytest.raises(p.InvalidAgentResponseError, match="100,000 bytes"):
        _ = stream.task
    assert stream.result().text == stream.task.text == "x" * 200_000


def test_progress_notes_do_not_count_towards_what_is_kept(peer, client, keeps_little):
    peer.stream(snapshot("WORKING", "a"), *[note("x" * 10_000)] * 20, status("COMPLETED"))
    stream = client.stream("x")
    assert {stream.task.artifacts[0].text for _ in stream} == {"a"}


@pytest.mark.parametrize("second", ["b", "c"])
def test_a_retry_is_compared_to_the_end_of_a_long_text(peer, client, second):
    long, shown = "a" * 10_000, []
    again = [chunk(long, False), chunk(second), chunk("!")]
    peer.stream(snapshot("WORKING"), chunk(long + "b"), RETRY, *again, status("COMPLETED"))
    for text in client.stream("x").iter_text(on_replace=shown.clear):
        shown.append(text)
    assert shown == [long + second, "!"]
