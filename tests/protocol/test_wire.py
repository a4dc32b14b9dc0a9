"""The exact JSON of messages and errors, and the other spellings that reading accepts."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

from a2a_flask import protocol as p
from a2a_flask.protocol import errors, jsontext
from a2a_flask.protocol.codec import dump_raw

NOON = datetime(2026, 1, 31, 12, 0, tzinfo=UTC)
HELLO = p.Message(message_id="m", parts=[p.Part(text="hi")])
HELLO_JSON = '{"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]}'

GOLDEN = [
    (HELLO, HELLO_JSON),
    (p.Part(text=""), '{"text":""}'),
    (p.Part(text="é\u2028"), '{"text":"é\\u2028"}'),
    (p.Part(data=p.JSON_NULL), '{"data":null}'),
    (p.Part(data=False), '{"data":false}'),
    (p.Part(data={"snake_key": 2**64 + 1}), '{"data":{"snake_key":18446744073709551617}}'),
    (
        p.Part(raw=b"\xfb\xff", filename="a", media_type="image/png"),
        '{"raw":"+/8=","filename":"a","mediaType":"image/png"}',
    ),
    (
        p.Task(
            id="t",
            context_id="c",
            status=p.TaskStatus(state=p.TaskState.INPUT_REQUIRED, timestamp=NOON),
            history=[HELLO],
        ),
        '{"id":"t","contextId":"c","status":{"state":"TASK_STATE_INPUT_REQUIRED",'
        f'"timestamp":"2026-01-31T12:00:00.000Z"}},"history":[{HELLO_JSON}]}}',
    ),
    (
        p.StreamResponse.of(
            p.TaskArtifactUpdateEvent(
                task_id="t",
                context_id="c",
                artifact=p.Artifact(artifact_id="a", parts=[p.Part(url="u")]),
                last_chunk=True,
            )
        ),
        '{"artifactUpdate":{"taskId":"t","contextId":"c",'
        '"artifact":{"artifactId":"a","parts":[{"url":"u"}]},"lastChunk":true}}',
    ),
    (p.ListTasksResponse(), '{"tasks":[],"nextPageToken":"","pageSize":0,"totalSize":0}'),
    (p.GetTaskRequest(id="t", history_length=0), '{"id":"t","historyLength":0}'),
    (p.AgentCapabilities(streaming=False), '{"streaming":false}'),
    (p.SecurityScheme.of(p.MutualTlsSecurityScheme()), '{"mtlsSecurityScheme":{}}'),
    (
        p.SecurityRequirement(schemes={"a": p.StringList(), "b": p.StringList(list=["read"])}),
        '{"schemes":{"a":{},"b":{"list":["read"]}}}',
    ),
]


@pytest.mark.parametrize(("message", "text"), GOLDEN, ids=[text[:40] for _, text in GOLDEN])
def test_a_message_has_exactly_this_json(message, text):
    assert jsontext.encode(p.dump(message)).decode() == text
    assert jsontext.encode(dump_raw(message)).decode() == text
    assert p.load(type(message), jsontext.decode(text)) == message


def test_a_large_file_written_in_pieces_is_the_same_json():
    message = p.Message(parts=[p.Part(raw=bytes(range(256)) * 2000 + b"x")] * 2)
    pieces = list(jsontext.encode_in_pieces(dump_raw(message)))
    assert max(map(len, pieces)) < 300_000
    assert json.loads(b"".join(pieces)) == p.dump(message)


def test_a_time_is_written_in_utc():
    local = NOON.astimezone(timezone(timedelta(hours=2))).replace(microsecond=1)
    assert p.dump(p.TaskStatus(timestamp=local))["timestamp"] == "2026-01-31T12:00:00.000001Z"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"message_id": "m", "role": 1, "parts": [{"text": "hi"}]}, HELLO),
        ({**p.dump(HELLO), "taskId": None, "contextId": "", "novel": [1]}, HELLO),
        ({**p.dump(HELLO), "message_id": "m"}, HELLO),
        ({"text": "hi", "raw": None, "url": None}, p.Part(text="hi")),
        ({"raw": "-_8"}, p.Part(raw=b"\xfb\xff")),
        ({"raw": "+/\r\n8="}, p.Part(raw=b"\xfb\xff")),
        ({"pageSize": "10"}, p.ListTasksRequest(page_size=10)),
        ({"pageSize": 1e1}, p.ListTasksRequest(page_size=10)),
        ({"pageSize": "1e1"}, p.ListTasksRequest(page_size=10)),
        ({"status": 2}, p.ListTasksRequest(status=p.TaskState.WORKING)),
        ({"timestamp": "2026-01-31T14:00:00.000000001+02:00"}, p.TaskStatus(timestamp=NOON)),
    ],
)
def test_other_spellings_of_protojson_are_read(document, expected):
    assert p.load(type(expected), document) == expected


@pytest.mark.parametrize(
    ("model", "field", "value"),
    [
        *((p.ListTasksRequest, "pageSize", v) for v in (1.5, "1.5", True, "", " 1", 2**31, "٣")),
        *((p.ListTasksRequest, "pageSize", v) for v in ("1e999", "nan", "1_0")),
        *((p.ListTasksRequest, "includeArtifacts", v) for v in ("true", 1)),
        *((p.ListTasksRequest, "status", v) for v in ("working", 9, True, [])),
        *((p.TaskStatus, "timestamp", v) for v in ("2026-01-31", "2026-01-31T12:00:00", 0)),
        *((p.Part, "raw", v) for v in ("a", "a b=", "é", "YQ==YQ==", 1)),
    ],
)
def test_a_near_miss_is_refused_rather_than_guessed_at(model, field, value):
    with pytest.raises(p.InvalidParamsError) as refusal:
        p.load(model, {field: value})
    assert list(refusal.value.violations) == [field]


def test_a_problem_in_a_map_names_its_key():
    with pytest.raises(p.InvalidParamsError) as refusal:
        p.load(p.SecurityRequirement, {"schemes": {"bearer": {"list": 1}}})
    assert refusal.value.violations == {"schemes.bearer.list": "must be an array"}


@pytest.mark.parametrize(
    ("kind", "code", "http_status", "grpc_status"),
    [
        (p.JSONParseError, -32700, 400, "INVALID_ARGUMENT"),
        (p.InvalidRequestError, -32600, 400, "INVALID_ARGUMENT"),
        (p.MethodNotFoundError, -32601, 404, "UNIMPLEMENTED"),
        (p.InvalidParamsError, -32602, 400, "INVALID_ARGUMENT"),
        (p.InternalError, -32603, 500, "INTERNAL"),
        (p.TaskNotFoundError, -32001, 404, "NOT_FOUND"),
        (p.TaskNotCancelableError, -32002, 400, "FAILED_PRECONDITION"),
        (p.PushNotificationNotSupportedError, -32003, 400, "FAILED_PRECONDITION"),
        (p.UnsupportedOperationError, -32004, 400, "FAILED_PRECONDITION"),
        (p.ContentTypeNotSupportedError, -32005, 400, "INVALID_ARGUMENT"),
        (p.InvalidAgentResponseError, -32006, 500, "INTERNAL"),
        (p.ExtendedAgentCardNotConfiguredError, -32007, 400, "FAILED_PRECONDITION"),
        (p.ExtensionSupportRequiredError, -32008, 400, "FAILED_PRECONDITION"),
        (p.VersionNotSupportedError, -32009, 400, "FAILED_PRECONDITION"),
    ],
)
def test_an_error_has_the_codes_of_the_specification(kind, code, http_status, grpc_status):
    assert (kind.code, kind.http_status, kind.grpc_status) == (code, http_status, grpc_status)
    assert errors.BY_CODE[code] is kind
    assert type(errors.rebuild(p.A2AError, "why", kind().details)) is kind


def test_an_errors_details_are_google_rpc_objects():
    error = p.InvalidParamsError(violations={"id": "is required"}, metadata={"a": "b"})
    assert error.details == [
        {
            "@type": "type.googleapis.com/google.rpc.BadRequest",
            "fieldViolations": [{"field": "id", "description": "is required"}],
        },
        {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": "INVALID_PARAMS",
            "domain": "a2a-protocol.org",
            "metadata": {"a": "b"},
        },
    ]
    assert errors.rebuild(p.A2AError, error.message, error.details).details == error.details


def test_data_is_the_first_data_parts_value_and_a_paused_tasks_question_comes_first():
    parts = [p.Part(text="a"), p.Part(data=0), p.Part(data=1)]
    assert (HELLO.data, p.Message(parts=parts).data, p.Artifact(parts=parts).data) == (None, 0, 0)
    assert p.Message(parts=[p.Part(data=p.JSON_NULL), *parts]).data is None

    def data_of(state, artifacts):
        status = p.TaskStatus(state=state, message=p.Message(parts=[p.Part(data="said")]))
        return p.Task(id="t", status=status, artifacts=artifacts).data

    made = [p.Artifact(parts=HELLO.parts), p.Artifact(parts=parts)]
    assert data_of(p.TaskState.COMPLETED, made) == 0
    assert data_of(p.TaskState.INPUT_REQUIRED, made) == data_of(p.TaskState.FAILED, []) == "said"
