"""The HTTP+JSON binding on raw HTTP."""

from urllib.parse import quote

import pytest

from tests.support.raw import bad_fields, events, message, reason, send
from tests.support.receivers import Receiver

A2A_JSON = "application/a2a+json"


@pytest.fixture
def http(make_app):
    return make_app(A2A_PUSH_ALLOW=["127.0.0.1"]).test_client()


def test_a_task_is_sent_fetched_and_canceled_at_the_specifications_paths(http):
    task = http.post("/message:send", json={"message": message("ask")}).json["task"]
    fetched = http.get(f"/tasks/{task['id']}")
    assert (fetched.json, fetched.headers["Cache-Control"]) == (task, "no-store")
    assert http.post(f"/tasks/{task['id']}:cancel").json["status"]["state"] == "TASK_STATE_CANCELED"


@pytest.mark.parametrize(
    ("content_type", "accept", "expected"),
    [
        (A2A_JSON, "*/*", A2A_JSON),
        ("application/json; charset=utf-8", "*/*", "application/json"),
        ("application/json", A2A_JSON, A2A_JSON),
        (None, "application/json", "application/json"),
        (None, f"application/json, {A2A_JSON}", A2A_JSON),
        (None, "text/html", A2A_JSON),
    ],
)
def test_plain_json_is_the_answer_only_to_a_request_that_names_just_that(
    http, content_type, accept, expected
):
    path = f"/tasks/{send(http, 'ask')['id']}:cancel"
    for status in (200, 400):
        response = http.post(path, content_type=content_type, headers={"Accept": accept})
        assert (response.status_code, response.content_type) == (status, expected)


def test_an_error_is_a_google_rpc_status(http):
    response = http.get("/tasks/x")
    error = response.json["error"]
    assert (response.status_code, error["code"], error["status"]) == (404, 404, "NOT_FOUND")
    assert (error["message"], reason(response.json)) == ("Task not found", "TASK_NOT_FOUND")


@pytest.mark.parametrize("prefix", ["", "/a2a"])
@pytest.mark.parametrize(
    ("verb", "path", "status"),
    [
        ("GET", "/", 405),
        ("GET", "/message:send", 405),
        ("GET", "/tasks/x:cancel", 405),
        ("PUT", "/tasks/x", 405),
        ("POST", "/message:shout", 404),
        ("POST", "/a/b/c/d", 404),
    ],
)
def test_a_wrong_route_or_verb_is_answered_in_json(make_app, prefix, verb, path, status):
    http = make_app(url_prefix=prefix, A2A_DATABASE_URL="memory://").test_client()
    response = http.open(prefix + path, method=verb, headers={"A2A-Version": "1.0"})
    assert (response.status_code, "error" in response.json) == (status, True)
    assert bool(response.allow) == (status == 405)


def test_the_path_implies_the_version_only_while_both_are_served(http, make_app):
    assert reason(http.get("/tasks/x").json) == "TASK_NOT_FOUND"
    older = http.get("/tasks/x", headers={"A2A-Version": "0.3"})
    assert (older.status_code, reason(older.json)) == (400, "VERSION_NOT_SUPPORTED")
    strict = make_app(A2A_VERSIONS=["1.0"]).test_client()
    assert reason(strict.get("/tasks/x").json) == "VERSION_NOT_SUPPORTED"
    assert reason(strict.get("/tasks/x?A2A-Version=1.0").json) == "TASK_NOT_FOUND"


@pytest.mark.parametrize("tenant", ["acme", "zoë & co", "tasks"])
def test_a_tenant_in_the_path_scopes_its_tasks(http, tenant):
    root = f"/{quote(tenant)}"
    task = http.post(f"{root}/message:send", json={"message": message(contextId="c")}).json["task"]
    assert http.get(f"{root}/tasks/{task['id']}").json == task
    assert http.get(f"/tasks/{task['id']}", query_string={"tenant": tenant}).json == task
    assert http.get(f"/tasks/{task['id']}").status_code == 404
    assert http.get(f"/other/tasks/{task['id']}").status_code == 404
    assert http.get("/other/tasks?contextId=c").json["tasks"] == []


def test_a_body_may_not_contradict_its_path(http):
    response = http.post("/acme/message:send", json={"tenant": "other", "message": message()})
    assert bad_fields(response.json) == ["tenant"]
    assert bad_fields(http.post("/tasks/a:cancel", json={"id": "b"}).json) == ["id"]


def test_a_task_with_no_artifacts_says_so_only_if_they_are_asked_for(http):
    send(http, "ask", contextId="c")
    assert "artifacts" not in http.get("/tasks?contextId=c").json["tasks"][0]
    params = {"contextId": "c", "includeArtifacts": True}
    assert http.get("/tasks", query_string=params).json["tasks"][0]["artifacts"] == []
    call = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": params}
    listed = http.post("/", json=call, headers={"A2A-Version": "1.0"}).json["result"]
    assert listed["tasks"][0]["artifacts"] == []


def test_filters_come_from_the_query_in_either_spelling(http):
    done, paused = send(http, contextId="c"), send(http, "ask", contextId="c")

    def listed(query):
        return http.get(f"/tasks?context_id=c&{query}").json["tasks"]

    assert [task["id"] for task in listed("status=TASK_STATE_INPUT_REQUIRED")] == [paused["id"]]
    assert listed("status=3&includeArtifacts=True&pageToken=") == [done]
    assert [set(task) for task in listed("historyLength=0")] == [{"id", "contextId", "status"}] * 2
    assert listed("statusTimestampAfter=2999-01-01T00:00:00%2B02:00") == []
    assert len(listed("page_size=1")) == 1


@pytest.mark.parametrize(
    "query",
    [
        *("pageSize=0", "pageSize=101", "pageSize=x", "pageSize=1&page_size=2", "pageToken=x"),
        *("historyLength=-1", "includeArtifacts=yes", "status=done", "statusTimestampAfter=now"),
    ],
)
def test_a_bad_query_names_its_parameter(http, query):
    response = http.get(f"/tasks?contextId=c&{query}")
    assert (response.status_code, bad_fields(response.json)) == (400, [query.partition("=")[0]])


@pytest.mark.parametrize("verb", ["GET", "POST"])
def test_a_stream_has_bare_events_and_resumes_by_get_or_post(http, verb):
    whole = list(events(http.post("/message:stream", json={"message": message("count 2")})))
    path = f"/tasks/{whole[0][1]['task']['id']}:subscribe"
    resumed = http.open(path, method=verb, headers={"Last-Event-ID": whole[1][0]})
    assert list(events(resumed)) == whole[2:]
    assert whole[-1][1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert reason(http.open(path, method=verb).json) == "UNSUPPORTED_OPERATION"


@pytest.mark.parametrize("hook_id", ["plain", "a/b", "zoë:cancel", "a b?c#d%"])
def test_a_webhook_keeps_its_id_and_reads_do_not_show_its_credentials(http, serve, hook_id):
    task_id = send(http, "sleep 600", wait=False)["id"]
    hooks = f"/tasks/{task_id}/pushNotificationConfigs"
    path = f"{hooks}/{quote(hook_id, safe='')}"
    public = {"id": hook_id, "url": serve(Receiver()), "authentication": {"scheme": "Bearer"}}
    secret = {"token": "t", "authentication": {"scheme": "Bearer", "credentials": "c"}}
    assert http.post(hooks, json={**public, **secret}).json["id"] == hook_id
    assert http.get(path).json == {**public, "taskId": task_id}
    assert http.get(hooks).json == {"configs": [{**public, "taskId": task_id}]}
    assert [http.delete(path).json for _ in range(2)] == [{}, {}]
    assert http.get(path).status_code == 404
    http.post(f"/tasks/{task_id}:cancel")


def test_another_sites_page_cannot_cancel_with_an_empty_form(http):
    response = http.post("/tasks/x:cancel", headers={"Origin": "https://elsewhere.example"})
    assert (response.status_code, reason(response.json)) == (415, "CONTENT_TYPE_NOT_SUPPORTED")


def test_a_browser_that_resumes_after_the_last_event_is_told_to_stop(http):
    task = http.post("/message:send", json={"message": message("hello")}).json["task"]
    path = f"/tasks/{task['id']}:subscribe"
    statuses = [
        http.get(path, headers={"Last-Event-ID": n}, buffered=True).status_code for n in "34"
    ]
    assert statuses == [200, 204]


@pytest.mark.parametrize("tenant", ["a/b", "..", "tasks"])
def test_a_tenant_that_no_path_can_hold_is_offered_no_rest(http, tenant):
    card = http.get("/.well-known/agent-card.json", query_string={"tenant": tenant}).json
    assert [each["protocolBinding"] for each in card["supportedInterfaces"]] == ["JSONRPC"]
