"""Streams that end oddly, or not at all, still give the whole answer."""

import json
import signal
import threading

import pytest
from werkzeug import Response

from a2a_flask import Client, TaskState
from a2a_flask import protocol as p
from a2a_flask.protocol import protobuf
from a2a_flask.protocol.card import RESUME_EXTENSION
from tests.support.command import run

from .wire import chunk, grpc_agent, interface, note, said, snapshot, status, task


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    for module in "follower", "polling":
        monkeypatch.setattr(f"a2a_flask.client.{module}.GRACE_SECONDS", 0.3)


@pytest.fixture
def over(stack):
    stack.callback((over := threading.Event()).set)
    return over


def stays_open(over, *events, numbered=False):
    def frames():
        for number, event in enumerate(events, 1):
            yield f"id: {number}\n" * numbered + f"data: {json.dumps({'result': event})}\n\n"
        over.wait()

    return Response(frames(), content_type="text/event-stream")


def texts(stream):
    return "".join(stream.iter_text()), stream.result().text


def messages(*pieces):
    return [{"message": said(piece)} for piece in pieces]


@pytest.mark.parametrize(
    "events",
    [
        [note("Looking"), note("Sunny"), status("COMPLETED")],
        [note("Sunny"), note({"text": "Hmm", "metadata": {"thought": True}}), status("COMPLETED")],
        [note("Sunny"), status("INPUT_REQUIRED")],
        [note("Sunny"), snapshot("COMPLETED")],
        [note("Looking"), *messages("Sun", "ny"), status("COMPLETED")],
        [*messages("Looking"), chunk("Sunny"), note("Tidying up"), status("COMPLETED")],
        [note("Looking"), note("Sunny", "COMPLETED")],
    ],
)
def test_the_last_words_are_the_answer_unless_there_is_another(peer, client, events):
    peer.stream(snapshot("SUBMITTED"), *events)
    assert texts(client.stream("x")) == ("Sunny", "Sunny")


def test_last_words_count_when_polling_too(peer, client):
    peer.card["capabilities"] = {}
    peer.result({"task": {"id": "t", "status": note("Sunny")["statusUpdate"]["status"]}})
    peer.result(task("COMPLETED"))
    assert client.send("x").text == "Sunny"


def test_a_progress_note_is_not_the_answer_of_one_of_ours_or_of_a_failure(peer):
    peer.stream(snapshot("WORKING"), note("Looking"), status("FAILED"))
    assert texts(Client(peer.url).stream("x")) == ("", "")
    peer.declare(RESUME_EXTENSION)
    peer.stream(snapshot("WORKING"), note("Looking"), status("COMPLETED"))
    assert texts(Client(peer.url).stream("x")) == ("", "")


@pytest.mark.parametrize("pieces", [["Sunny"], ["S", "un", "ny"]])
def test_a_direct_answer_is_whole(peer, client, pieces):
    peer.stream(*messages(*pieces))
    stream = client.stream("x")
    assert (list(stream.iter_text()), stream.result().text) == (pieces, "Sunny")


def test_a_single_message_is_the_answer_though_its_stream_stays_open(peer, client, over):
    peer.replies.append(stays_open(over, *messages("Sunny")))
    assert texts(client.stream("x")) == ("Sunny", "Sunny")


def test_silence_ends_no_answer_that_comes_in_pieces(peer, over):
    peer.replies.append(stays_open(over, *messages("Do ", "pay")))
    with pytest.raises(p.DeadlineError):
        Client(peer.url, timeout=(10, 1)).stream("x").result()


def test_so_it_is_over_grpc(stack):
    answers = [["Sunny"], ["Do ", "pay"]]

    def stream(request, context):
        context.add_callback((left := threading.Event()).set)
        yield from (protobuf.to_protobuf(p.StreamResponse, m) for m in messages(*answers.pop(0)))
        left.wait()

    connect = grpc_agent(stack, SendStreamingMessage=stream)
    assert texts(connect().stream("x")) == ("Sunny", "Sunny")
    with pytest.raises(p.DeadlineError):
        connect(timeout=(10, 1)).stream("x").result()


def test_a_direct_answer_that_is_cut_in_mid_flow_raises(peer, client):
    peer.stream(*messages("Sun", "n"))
    peer.replies[0].headers |= {"Content-Length": "9999", "Connection": "close"}
    with pytest.raises(p.TransportError):
        client.stream("x").result()


@pytest.mark.parametrize(
    "events",
    [
        [chunk("Sunny"), status("WORKING", final=True)],
        [note("Sunny", final=True)],
        [note("Sunny"), status("WORKING", final=True)],
        messages("Sun", "ny"),
    ],
)
@pytest.mark.parametrize("known", [True, False])
def test_a_stream_ends_if_the_agent_has_answered_and_does_no_more(peer, client, events, known):
    peer.stream(snapshot("SUBMITTED"), *events)
    for _ in range(20):
        peer.result(task("WORKING")) if known else peer.error(-32001)
    stream = client.stream("x")
    assert texts(stream) == ("Sunny", "Sunny")
    assert not stream.task.state.ended


def test_a_task_that_goes_on_after_final_is_followed(peer, client, over):
    final = status("WORKING", final=True)
    peer.replies.append(stays_open(over, snapshot("WORKING"), chunk("Sun"), final))
    peer.result(task("WORKING", "Sun"))
    peer.result(task("COMPLETED", "Sunny"))
    assert texts(client.stream("x")) == ("Sunny", "Sunny")


NO_SUBSCRIPTION = {
    "unknown method": lambda peer: peer.error(-32601),
    "unsupported": lambda peer: peer.error(-32004),
    "crash": lambda peer: peer.status(500),
    "empty stream": lambda peer: peer.stream(),
    "only what follows": lambda peer: peer.stream(chunk("ny"), status("COMPLETED")),
}


@pytest.mark.parametrize("refuse", NO_SUBSCRIPTION.values(), ids=NO_SUBSCRIPTION)
def test_a_task_that_cannot_be_subscribed_to_is_polled(peer, client, refuse):
    for opening, call in [
        (None, lambda: client.wait("t", 30)),
        (None, lambda: client.subscribe("t").result()),
        (peer.result, lambda: client.send("x")),
        (peer.stream, lambda: client.stream("x").result()),
    ]:
        if opening:
            opening(snapshot("WORKING"))
        refuse(peer)
        peer.result(task("WORKING", "Sun"))
        peer.result(task("COMPLETED", "Sunny"))
        assert call().text == "Sunny"


def test_an_ended_task_can_be_waited_for_though_the_agent_has_no_get_task(peer, client):
    peer.result(snapshot("COMPLETED", "Sunny"))
    peer.result(snapshot("WORKING"))
    ended, working = (client.send("x", wait=False) for _ in range(2))
    assert client.wait(ended).text == "Sunny"
    with pytest.raises(p.MethodNotFoundError):
        client.wait(working)


def test_an_agent_that_offers_a_stream_and_has_none_gets_a_send(peer, client):
    peer.error(-32601)
    peer.result(snapshot("COMPLETED", "Sunny"))
    assert texts(client.stream("x")) == ("Sunny", "Sunny")


def test_a_client_that_wants_no_stream_opens_none(peer):
    peer.result(snapshot("WORKING"))
    peer.result(task("COMPLETED", "Sunny"))
    assert texts(Client(peer.url, streaming=False).stream("x")) == ("Sunny", "Sunny")
    assert peer.methods == ["SendMessage", "GetTask"]


@pytest.mark.parametrize(
    "events",
    [
        [snapshot("WORKING"), note("Looking"), note("Sunny"), status("COMPLETED")],
        [snapshot("WORKING"), note("Sunny", final=True)],
        [{"message": said({"text": "Hmm", "metadata": {"adk_thought": True}})}, *messages("Sunny")],
        messages("Sun", "ny"),
        [task("COMPLETED", history=[said("Sunny")])],
    ],
)
def test_the_command_prints_the_answer_alone_and_once(peer, events):
    peer.stream(*events)
    result = run("send", peer.url, "x")
    assert (result.exit_code, result.stdout) == (0, "Sunny\n")


def test_the_command_opens_no_stream_if_told_so(peer):
    peer.result(snapshot("WORKING"))
    peer.result(task("COMPLETED", "Sunny"))
    assert run("send", peer.url, "x", "--no-stream").stdout == "Sunny\n"
    assert peer.methods == ["SendMessage", "GetTask"]


def test_the_http_json_of_the_older_version_has_its_own_words(peer, client):
    peer.card["supportedInterfaces"] = [interface(peer.url, "REST", "0.3")]
    content = [{"file": {"fileWithBytes": "/w==", "mimeType": "a/b"}}, {"data": {"data": {"n": 1}}}]
    history = [{"messageId": "m", "role": "ROLE_USER", "content": content}]
    peer.replies.append(Response(json.dumps({"task": task("CANCELLED", history=history)})))
    parts = [p.Part(raw=b"\xff", media_type="a/b"), p.Part(data={"n": 1})]
    answer = client.send(parts, references=["earlier"], webhook="http://a.test")
    assert (answer.state, answer.history[0].parts) == (TaskState.CANCELED, parts)
    (request,) = peer.requests
    del request.json["message"]["messageId"]
    assert request.path == "/v1/message:send"
    assert request.json == {
        "message": {"role": "ROLE_USER", "content": content},
        "configuration": {"blocking": True, "pushNotification": {"url": "http://a.test"}},
    }


class Interruption(BaseException):
    pass


@pytest.fixture
def interrupt(stack):
    """Call a function that blocks, and break into it as Ctrl-C or a ``gevent.Timeout`` does."""

    def strike(*_):
        raise Interruption

    stack.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, strike))

    def call(function):
        timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
        with pytest.raises(Interruption):
            timer.start()
            function()

    return call


@pytest.mark.parametrize("as_text", [True, False])
def test_a_read_that_was_interrupted_goes_on(peer, client, over, interrupt, as_text):
    peer.declare(RESUME_EXTENSION)
    peer.replies.append(stays_open(over, snapshot("WORKING"), chunk("Sun"), numbered=True))
    peer.stream(chunk("ny"), status("COMPLETED"))
    stream = client.stream("x")
    reader = stream.iter_text() if as_text else stream
    read = [next(reader) for _ in range(1 if as_text else 2)]
    interrupt(lambda: next(reader))
    read += reader
    assert read == ["Sun", "ny"] if as_text else len(read) == 4
    assert (stream.result().text, peer.requests[1].headers["Last-Event-ID"]) == ("Sunny", "2")


def test_one_that_cannot_go_on_raises(peer, client, over, interrupt, monkeypatch):
    monkeypatch.setattr("a2a_flask.client.follower.GRACE_SECONDS", 60)
    peer.replies.append(stays_open(over, *messages("Sun")))
    stream = client.stream("x")
    next(stream)
    interrupt(stream.result)
    with pytest.raises(p.TransportError, match="cut"):
        stream.result()
