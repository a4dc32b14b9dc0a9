"""The JSON-RPC binding on raw HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_flask import Bearer, InvalidParamsError
from tests.support.raw import (
    bad_fields,
    details,
    envelope,
    events,
    legacy_message,
    message,
    rpc,
    send,
    stored_tasks,
)
from tests.support.scripted import scripted_agent
from tests.support.waiting import eventually

CARD = "/.well-known/agent-card.json"


@pytest.fixture
def http(make_app):
    return make_app(A2A_PUSH_ALLOW=["127.0.0.1"]).test_client()


def code(response):
    return response.json.get("error", {}).get("code")


def summary(event):
    ((kind, body),) = event["result"].items()
    if kind == "artifactUpdate":
        return "".join(part["text"] for part in body["artifact"]["parts"])
    return body["status"]["state"].removeprefix("TASK_STATE_")


@pytest.mark.parametrize("path", ["/a2a", "/a2a/"])
def test_the_root_answers_with_or_without_its_slash(make_app, path):
    response = rpc(make_app(url_prefix="/a2a").test_client(), "GetTask", {"id": "x"}, path)
    assert (response.status_code, response.content_type) == (200, "application/json")
    assert code(response) == -32001


def test_the_card_is_under_the_prefix_and_the_first_agents_is_at_the_root_too(make_app):
    app = make_app(scripted_agent("First"), url_prefix="/one")
    app.register_blueprint(scripted_agent("Second").blueprint, url_prefix="/two")
    names = [app.test_client().get(prefix + CARD).json["name"] for prefix in ("", "/one", "/two")]
    assert names == ["First", "First", "Second"]


@pytest.mark.parametrize("request_id", [0, -7, 1.5, 2**70, "", "ü", None])
def test_the_id_comes_back_in_results_errors_and_events(http, request_id):
    def post(method, params):
        return http.post("/", json=envelope(method, params, id=request_id))

    replies = [post("SendMessage", {"message": message()}).json, post("Nothing", {}).json]
    replies += [data for _, data in events(post("SendStreamingMessage", {"message": message()}))]
    assert {(reply["jsonrpc"], reply["id"]) for reply in replies} == {("2.0", request_id)}


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_a_notification_is_run_and_answered_204_without_waiting(http, method):
    params = {"message": message("sleep 600")}
    response = http.post("/", json={"jsonrpc": "2.0", "method": method, "params": params})
    assert (response.status_code, response.data) == (204, b"")
    (row,) = eventually(lambda: stored_tasks(http.application)[:1])
    assert code(rpc(http, "CancelTask", {"id": row.id})) is None


def test_a_notification_that_fails_is_not_answered_either(http):
    response = http.post("/", json={"jsonrpc": "2.0", "method": "Nothing"})
    assert (response.status_code, response.data) == (204, b"")


def test_a_protocol_error_carries_its_reason(http):
    assert details(rpc(http, "GetTask", {"id": "x"}).json) == {
        "ErrorInfo": {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": "TASK_NOT_FOUND",
            "domain": "a2a-protocol.org",
            "metadata": {"taskId": "x"},
        }
    }


def test_params_are_read_as_protojson_and_integers_in_data_stay_exact(http):
    parts = [{"data": 2**64 + 1}, {"data": None}, {"raw": "-_8", "media_type": "a/b"}]
    sent = {"message_id": "m", "role": 1, "task_id": "", "parts": parts, "novel": True}
    params = {"message": sent, "configuration": {"history_length": "0"}, "metadata": None}
    task = rpc(http, "SendMessage", params).json["result"]["task"]
    assert task["artifacts"][0]["parts"] == [*parts[:2], {"raw": "+/8=", "mediaType": "a/b"}]
    assert "history" not in task


@pytest.mark.parametrize(
    ("versions", "asked", "method", "expected"),
    [
        (["1.0", "0.3"], None, "GetTask", -32001),
        (["1.0", "0.3"], None, "tasks/get", -32001),
        (["1.0", "0.3"], "", "tasks/get", -32001),
        (["1.0", "0.3"], "1.0.7", "GetTask", -32001),
        (["1.0", "0.3"], "0.3.0", "tasks/get", -32001),
        (["1.0", "0.3"], "1.0", "tasks/get", -32601),
        (["1.0", "0.3"], "0.3", "GetTask", -32601),
        (["1.0", "0.3"], "1.1", "GetTask", -32009),
        (["1.0", "0.3"], "<b>", "GetTask", -32009),
        (["1.0"], "1.0", "GetTask", -32001),
        (["1.0"], None, "GetTask", -32009),
        (["1.0"], None, "tasks/get", -32009),
        (["1.0"], "0.3", "tasks/get", -32009),
    ],
)
def test_the_version_is_named_or_else_settled_by_the_method(
    make_app, versions, asked, method, expected
):
    http = make_app(A2A_VERSIONS=versions, A2A_DATABASE_URL="memory://").test_client()
    named = {} if asked is None else {"A2A-Version": asked}
    assert code(rpc(http, method, {"id": "x"}, headers=named)) == expected
    assert code(rpc(http, method, {"id": "x"}, query_string=named)) == expected


def test_the_card_has_the_older_fields_unless_it_is_asked_for_as_current(http, make_app):
    both = http.get(CARD)
    assert (both.json["url"], both.json["protocolVersion"]) == ("http://localhost/", "0.3.0")
    assert "A2A-Version" in both.vary
    assert http.get("/.well-known/agent.json").json == both.json
    assert "url" not in http.get(CARD, headers={"A2A-Version": "1.0"}).json

    current = make_app(A2A_VERSIONS=["1.0"]).test_client()
    card = current.get(CARD).json
    assert "url" not in card
    assert {each["protocolVersion"] for each in card["supportedInterfaces"]} == {"1.0"}
    assert current.get("/.well-known/agent.json").status_code == 404


def test_history_has_the_exchange_but_no_progress_notes(http):
    asked = send(http, "ask")
    answered = send(http, "Friday", taskId=asked["id"])
    assert [m["parts"][0]["text"] for m in answered["history"]] == ["ask", "Which day?", "Friday"]
    assert len(send(http, "count 1")["history"]) == 1


def test_a_running_task_takes_no_message_and_an_ended_one_no_cancel(http):
    task_id = send(http, "sleep 600", wait=False)["id"]
    assert code(rpc(http, "SendMessage", {"message": message(taskId=task_id)})) == -32004
    canceled = rpc(http, "CancelTask", {"id": task_id}).json["result"]
    assert canceled["status"]["state"] == "TASK_STATE_CANCELED"
    assert code(rpc(http, "CancelTask", {"id": task_id})) == -32002


def test_a_paused_task_accepts_exactly_one_of_racing_replies(http):
    params = {"message": message("Friday", taskId=send(http, "ask")["id"])}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: rpc(http, "SendMessage", params), range(4)))
    assert sorted(code(reply) or 0 for reply in replies) == [-32004, -32004, -32004, 0]


def test_a_sends_stream_closes_at_a_pause_and_a_subscription_only_at_the_end(http):
    sent = [
        data for _, data in events(rpc(http, "SendStreamingMessage", {"message": message("ask")}))
    ]
    assert [summary(event) for event in sent] == ["SUBMITTED", "WORKING", "INPUT_REQUIRED"]
    task_id = sent[0]["result"]["task"]["id"]
    subscription = rpc(http, "SubscribeToTask", {"id": task_id})
    send(http, "ask", taskId=task_id)
    send(http, "Friday", taskId=task_id)
    assert [summary(data) for _, data in events(subscription)] == [
        *("INPUT_REQUIRED", "SUBMITTED", "WORKING"),
        *("INPUT_REQUIRED", "SUBMITTED", "WORKING"),
        *("answered Friday", "COMPLETED"),
    ]


def test_an_error_before_the_first_event_is_plain_json(http):
    for params, expected in ({"id": "x"}, -32001), ({"id": send(http)["id"]}, -32004):
        response = rpc(http, "SubscribeToTask", params, headers={"Accept": "text/event-stream"})
        assert (response.content_type, code(response)) == ("application/json", expected)


def test_an_older_client_that_reads_only_events_gets_its_error_as_one(http):
    def answer(accept):
        return rpc(http, "tasks/resubscribe", {"id": "x"}, headers={"Accept": accept})

    assert [data for _, data in events(answer("*/*, text/event-stream"))] == [answer("*/*").json]


def test_a_subscription_resumes_after_any_event_even_of_an_ended_task(http):
    whole = list(events(rpc(http, "SendStreamingMessage", {"message": message("count 3")})))
    params = {"id": whole[0][1]["result"]["task"]["id"]}
    for place, (event_id, _) in enumerate(whole, 1):
        resumed = rpc(http, "SubscribeToTask", params, headers={"Last-Event-ID": event_id})
        assert list(events(resumed)) == whole[place:]


@pytest.mark.parametrize("event_id", ["999", "-1", "abc", "9" * 40])
def test_an_event_id_that_was_never_sent_gets_a_snapshot(http, event_id):
    task = send(http, "ask")
    response = rpc(http, "SubscribeToTask", {"id": task["id"]}, headers={"Last-Event-ID": event_id})
    assert next(events(response))[1]["result"] == {"task": task}


def test_resuming_in_a_part_of_the_log_that_is_gone_gets_a_snapshot(make_app):
    http = make_app(A2A_RESUME_SECONDS=0, A2A_LEASE_SECONDS=3).test_client()
    task = send(http, "count 20")

    def resumed():
        response = rpc(http, "SubscribeToTask", {"id": task["id"]}, headers={"Last-Event-ID": "2"})
        return [data["result"] for _, data in events(response)]

    eventually(lambda: resumed() == [{"task": task}], 60, "the log to be compacted")


def test_sends_with_one_idempotency_key_are_one_send(http):
    key = {"Idempotency-Key": "k"}
    assert send(http, headers=key) == send(http, headers={"Idempotency-Key": '"k"'})
    other = rpc(http, "SendMessage", {"message": message("other")}, headers=key)
    assert bad_fields(other.json) == ["Idempotency-Key"]
    assert len(stored_tasks(http.application)) == 1
    extensions = http.get(CARD).json["capabilities"]["extensions"]
    assert {(each["uri"], each.get("required", False)) for each in extensions} == {
        ("urn:a2a-flask:idempotency-key:v1", False),
        ("urn:a2a-flask:resume:v1", False),
        ("https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1", False),
    }


@pytest.mark.parametrize(("declared", "expected"), [([], None), (["text/*"], -32005)])
def test_input_modes_are_enforced_only_where_declared(make_app, declared, expected):
    http = make_app(scripted_agent(input_modes=declared)).test_client()
    picture = message(parts=[{"raw": "", "mediaType": "image/png"}])
    assert code(rpc(http, "SendMessage", {"message": picture})) == expected


def test_an_older_stream_marks_just_its_last_update_final(http):
    for text, last in ("count 2", "completed"), ("ask", "input-required"):
        response = rpc(http, "message/stream", {"message": legacy_message(text)})
        results = [data["result"] for _, data in events(response)]
        assert results[0]["kind"] == "task"
        assert [r["status"]["state"] for r in results if r.get("final")] == [last]
        assert results[-1]["final"]


@pytest.fixture
def custom(make_app):
    agent = scripted_agent()
    agent.authenticate(Bearer())(lambda token: "ann" if token == "good" else None)
    agent.method("Echo")(lambda params, caller: [params, caller])
    agent.method("Crash")(lambda params, caller: {}["hunter2"])
    agent.method("NotJson")(lambda params, caller: float("nan"))

    @agent.method("Picky")
    def picky(params, caller):
        raise InvalidParamsError(violations={"size": "is too big"})

    http = make_app(agent).test_client()
    http.environ_base["HTTP_AUTHORIZATION"] = "Bearer good"
    return http


def test_a_custom_method_gets_its_params_and_caller(custom):
    for params, seen in ({"a": 1}, {"a": 1}), ([1], [1]), (None, {}):
        assert rpc(custom, "Echo", params).json["result"] == [seen, "ann"]
    assert bad_fields(rpc(custom, "Echo", "text").json) == ["params"]


def test_a_custom_method_is_behind_authentication(custom):
    response = rpc(custom, "Echo", headers={"Authorization": "Bearer bad"})
    assert (response.status_code, response.www_authenticate.type) == (401, "bearer")


def test_a_custom_methods_errors_are_mapped_and_its_exceptions_hidden(custom):
    assert bad_fields(rpc(custom, "Picky").json) == ["size"]
    for method in ("Crash", "NotJson"):
        response = rpc(custom, method)
        assert code(response) == -32603
        assert "hunter2" not in response.text
