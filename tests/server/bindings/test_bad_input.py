"""Bad input gets the right error, which names the field or limit, and stores nothing."""

import gzip
import json
import socket

import grpc
import pytest
import requests

from a2a_flask import Client, Message, Part
from a2a_flask import protocol as p
from a2a_flask.protocol import operations as op
from a2a_flask.protocol import protobuf
from a2a_flask.server.bindings import grpc as grpc_server
from tests.support.raw import (
    bad_fields,
    envelope,
    legacy_message,
    message,
    reason,
    rpc,
    send,
    stored_tasks,
)

JSON = "application/json"
SENDS = {
    "/": json.dumps(envelope("SendMessage", {"message": message(parts=[{"data": "HERE"}])})),
    "/message:send": json.dumps({"message": message(parts=[{"data": "HERE"}])}),
}
both_bindings = pytest.mark.parametrize("path", SENDS)


def with_data(path, data):
    return SENDS[path].encode().replace(b'"HERE"', data)


@pytest.fixture
def app(make_app):
    return make_app(A2A_DATABASE_URL="memory://", A2A_MAX_BODY_BYTES=300_000)


@pytest.fixture
def refusing(app):
    """A test client, of whose requests none may leave a task."""
    yield app.test_client()
    assert stored_tasks(app) == []


def test_a_good_request_is_seen_to_be_stored(app):
    task = send(app.test_client())
    assert [row.id for row in stored_tasks(app)] == [task["id"]]


@both_bindings
@pytest.mark.parametrize(
    ("data", "expected", "named"),
    [
        (b"{", "JSON_PARSE", "column"),
        (b"'a'", "JSON_PARSE", "column"),
        (b'"a\nb"', "JSON_PARSE", "column"),
        (b'"\xff"', "JSON_PARSE", "utf-8"),
        (b"NaN", "JSON_PARSE", "NaN"),
        (b"-Infinity", "JSON_PARSE", "infinity"),
        (b"1e999", "JSON_PARSE", "infinity"),
        (b"9" * 5000, "JSON_PARSE", "digits"),
        (b'"\\ud800"', "JSON_PARSE", "surrogate"),
        (b'{"\\udc00": 1}', "JSON_PARSE", "surrogate"),
        (b'"\xed\xa0\x80"', "JSON_PARSE", "surrogate"),
        (b"[" * 64 + b"]" * 64, "INVALID_REQUEST", "64"),
        (b"[" * 100_000 + b"]" * 100_000, "INVALID_REQUEST", "64"),
        (b'"%b"' % (b"x" * 300_000), "REQUEST_TOO_LARGE", "A2A_MAX_BODY_BYTES"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_body_that_is_not_json_we_can_keep_is_refused(refusing, path, data, expected, named):
    response = refusing.post(path, data=with_data(path, data), content_type=JSON)
    usual = 200 if path == "/" else 400
    assert response.status_code == (413 if expected == "REQUEST_TOO_LARGE" else usual)
    assert reason(response.json) == expected
    assert named in response.json["error"]["message"]


@both_bindings
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_no_obstacle(app, path, encoding):
    body = SENDS[path].replace("HERE", "Grüße 😀").encode(encoding)
    reply = app.test_client().post(path, data=body, content_type=JSON).json
    assert reply.get("result", reply)["task"]["artifacts"][0]["parts"] == [{"data": "Grüße 😀"}]


@both_bindings
def test_the_deepest_data_that_is_let_in_is_also_answered(app, path):
    levels = 64 - (5 if path == "/" else 4)
    data = b"[" * levels + b"]" * levels
    reply = app.test_client().post(path, data=with_data(path, data), content_type=JSON).json
    task = reply.get("result", reply)["task"]
    assert task["history"][0]["parts"] == [{"data": json.loads(data)}]


@both_bindings
@pytest.mark.parametrize("content_type", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_a_body_not_typed_as_json_is_told_which_header_to_send(refusing, path, content_type):
    response = refusing.post(path, data=SENDS[path], content_type=content_type)
    assert response.json["error"]["code"] == (-32005 if path == "/" else 415)
    assert "Content-Type: application/json" in response.json["error"]["message"]


@both_bindings
def test_a_compressed_body_is_refused_by_name(refusing, path):
    body, headers = gzip.compress(SENDS[path].encode()), {"Content-Encoding": "gzip"}
    response = refusing.post(path, data=body, content_type=JSON, headers=headers)
    assert "Content-Encoding" in response.json["error"]["message"]


@pytest.mark.parametrize(
    ("body", "code", "named"),
    [
        ([envelope("SendMessage", {"message": message()})], -32600, "Batches"),
        ([], -32600, "Batches"),
        ("text", -32600, "object"),
        ({}, -32600, "jsonrpc"),
        (envelope("GetTask", jsonrpc=2.0), -32600, "jsonrpc"),
        (envelope(7), -32600, "method"),
        (envelope("GetTask", id={}), -32600, "id"),
        (envelope("GetTask", id=True), -32600, "id"),
        (envelope("GetTask", id="x" * 256), -32600, "255"),
        (envelope("sendMessage"), -32601, "sendMessage"),
        (envelope("GetTask", ["x"]), -32602, "params"),
        (envelope("GetTask"), -32602, "id is required"),
    ],
)
def test_a_wrong_envelope_is_refused(refusing, body, code, named):
    error = refusing.post("/", json=body).json["error"]
    assert (error["code"], named in error["message"]) == (code, True)


BAD_SENDS = [
    ({}, ["message"]),
    ({"message": "hello"}, ["message"]),
    ({"message": {}}, ["message.messageId", "message.role", "message.parts"]),
    ({"message": message(messageId="")}, ["message.messageId"]),
    ({"message": message(messageId=1, metadata=[])}, ["message.messageId", "message.metadata"]),
    ({"message": message(message_id="other")}, ["message.messageId"]),
    ({"message": message(role="user")}, ["message.role"]),
    ({"message": message(role="ROLE_AGENT")}, ["message.role"]),
    ({"message": message(role=0)}, ["message.role"]),
    ({"message": message(parts=[])}, ["message.parts"]),
    ({"message": message(parts={"text": "a"})}, ["message.parts"]),
    ({"message": message(parts=[{"text": "a"}] * 1001)}, ["message.parts"]),
    ({"message": message(parts=[{"text": "a"}, {}])}, ["message.parts[1]"]),
    ({"message": message(parts=[None, "a"])}, ["message.parts[0]", "message.parts[1]"]),
    ({"message": message(parts=[{"text": "a", "url": "b"}])}, ["message.parts[0]"]),
    ({"message": message(parts=[{"text": 1}])}, ["message.parts[0].text"]),
    ({"message": message(parts=[{"raw": "not base64!"}])}, ["message.parts[0].raw"]),
    ({"message": message(contextId="c" * 256)}, ["message.contextId"]),
    ({"message": message(referenceTaskIds=["t"] * 101)}, ["message.referenceTaskIds"]),
    ({"message": message(), "tenant": "t" * 256}, ["tenant"]),
    *(
        ({"message": message(), "configuration": {key: value}}, [f"configuration.{key}{inner}"])
        for key, value, inner in [
            ("historyLength", -1, ""),
            ("returnImmediately", "yes", ""),
            ("taskPushNotificationConfig", {}, ".url"),
            ("taskPushNotificationConfig", {"url": "not a URL"}, ".url"),
        ]
    ),
]


@pytest.mark.parametrize(("params", "fields"), BAD_SENDS, ids=[f[0] for _, f in BAD_SENDS])
def test_bad_params_are_named_on_both_bindings(refusing, params, fields):
    for method, path in (
        ("SendMessage", "/message:send"),
        ("SendStreamingMessage", "/message:stream"),
    ):
        reply, response = rpc(refusing, method, params).json, refusing.post(path, json=params)
        assert (reply["error"]["code"], bad_fields(reply)) == (-32602, fields)
        assert (response.status_code, bad_fields(response.json)) == (400, fields)


@pytest.mark.parametrize(
    "part",
    [
        {"kind": "text"},
        {"kind": "file", "file": {}},
        {"kind": "file", "file": {"bytes": "YQ==", "uri": "u"}},
        {"kind": "data", "data": None},
    ],
)
def test_an_empty_or_doubled_part_is_refused_in_the_older_version_too(refusing, part):
    reply = rpc(refusing, "message/send", {"message": legacy_message(parts=[part])}).json
    assert (reply["error"]["code"], bad_fields(reply)) == (-32602, ["message.parts[0]"])


@pytest.mark.parametrize("worker_class", ["gevent", "gthread"])
def test_a_chunked_body_is_refused_one_byte_beyond_the_limit(gunicorn, worker_class):
    server = gunicorn(worker_class=worker_class, A2A_MAX_BODY_BYTES=2000, A2A_OPEN_TASK_LIST=True)

    def post_chunked(path, size):
        # Cut at the limit, this would still be a whole request.
        body = SENDS[path].encode().ljust(size)
        chunks = (body[start : start + 500] for start in range(0, size, 500))
        return requests.post(server.url + path, chunks, headers={"Content-Type": JSON})

    for path in SENDS:
        assert post_chunked(path, 2000).status_code == 200
        for size in (2001, 5000):
            refusal = post_chunked(path, size)
            assert (refusal.status_code, reason(refusal.json())) == (413, "REQUEST_TOO_LARGE")
            assert "2000 bytes" in refusal.json()["error"]["message"]
    assert requests.get(f"{server.url}/tasks").json()["totalSize"] == len(SENDS)


@pytest.fixture
def grpc_address(app, stack):
    server, port = grpc_server.start(app.extensions["a2a_flask"].main_mount, "127.0.0.1:0")
    stack.callback(lambda: server.stop(0).wait())
    return f"127.0.0.1:{port}"


@pytest.fixture
def over_grpc(grpc_address, stack):
    interface = p.AgentInterface(url=grpc_address, protocol_binding="GRPC")
    card = p.AgentCard(name="Scripted", supported_interfaces=[interface])
    return stack.enter_context(Client(card, retry_for=0))


def test_bytes_that_are_not_protobuf_are_refused(refusing, grpc_address):
    with grpc.insecure_channel(grpc_address) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary(protobuf.method_path(op.SEND))(b"\xff\xff\xff")
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "SendMessageRequest" in refusal.value.details()


def test_too_large_a_message_is_refused_as_such_on_grpc(refusing, over_grpc):
    with pytest.raises(p.RequestTooLargeError, match="300000"):
        over_grpc.send("x" * 300_000)


def test_a_long_error_fits_the_trailers_of_grpc(refusing, over_grpc):
    bad = Message(parts=[Part(text="a")], reference_task_ids=["t" * 256] * 100)
    # gRPC drops oversize trailers at random.
    for _ in range(20):
        with pytest.raises(p.InvalidParamsError) as refusal:
            over_grpc.send(bad)
        assert "message.referenceTaskIds[0]" in refusal.value.violations
        with pytest.raises(p.TaskNotFoundError) as absence:
            over_grpc.get_task("😀" * 255)
        assert absence.value.metadata == {"taskId": "😀" * 255}


def test_an_integer_beyond_a_double_keeps_its_digits_over_grpc(app, over_grpc):
    numbers = {"n": [2**53, 2**53 + 1, -(2**53) - 1, 10**400]}
    carried = {"n": [2**53, "9007199254740993", "-9007199254740993", str(10**400)]}
    http = app.test_client()
    task = send(http, parts=[{"data": numbers}], metadata=numbers)
    read = over_grpc.get_task(task["id"]).history[0]
    assert read.parts[0].data == read.metadata == carried
    task = over_grpc.send(p.Message(parts=[p.Part(data=numbers)], metadata=numbers))
    written = http.get(f"/tasks/{task.id}").json["history"][0]
    assert written["parts"][0]["data"] == written["metadata"] == carried


def test_data_that_protobuf_cannot_carry_is_left_to_http(app, over_grpc):
    task = send(app.test_client(), parts=[{"data": json.loads("[" * 59 + "]" * 59)}])
    with pytest.raises(p.UnsupportedOperationError, match="use HTTP"):
        over_grpc.get_task(task["id"])


def test_a_body_that_breaks_off_or_is_badly_chunked_is_the_callers_fault(gunicorn):
    server = gunicorn(A2A_OPEN_TASK_LIST=True)
    body = SENDS["/message:send"].encode()
    for framed in (
        b"Content-Length: 9999\r\n\r\n%b" % body,
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\nnot a size\r\n" % (len(body), body),
        b"Transfer-Encoding: chunked\r\n\r\nfff\r\n%b" % body,
    ):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(b"POST /message:send HTTP/1.1\r\nHost: localhost\r\n")
            connection.sendall(b"Content-Type: application/json\r\n" + framed)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").readline().split()[1] == b"400", framed
    assert requests.get(f"{server.url}/tasks").json()["totalSize"] == 0


def test_a_client_that_is_still_sending_too_much_gets_the_error(gunicorn):
    url = gunicorn().url
    for binding in "JSONRPC", "HTTP+JSON":
        with Client(url, binding=binding, retry_for=0) as client:
            with pytest.raises(p.RequestTooLargeError, match="A2A_MAX_BODY_BYTES"):
                client.send("x" * 11 * 2**20)
            assert client.send("hello").text == "hello"
