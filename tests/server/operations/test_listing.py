"""ListTasks: filters, order and paging."""

from datetime import timedelta

import pytest

from a2a_flask import TaskState
from a2a_flask import protocol as p
from a2a_flask.testing import connect
from tests.support.clocks import stop_clock


@pytest.fixture(params=["jsonrpc", "rest", "grpc"])
def dialect(request):
    """Protocol 0.3 has no listing."""
    return request.param


def ids(tasks):
    return [task.id for task in tasks]


def test_filters_combine_and_the_newest_comes_first(reach, make_app):
    client = reach(make_app(A2A_OPEN_TASK_LIST=True))()
    asked = client.send("ask", context_id="a")
    done, other = client.send("x", context_id="a"), client.send("y", context_id="b")
    assert ids(client.list_tasks()) == ids([other, done, asked])
    assert ids(client.list_tasks(context_id="a")) == ids([done, asked])
    assert ids(client.list_tasks(state=TaskState.COMPLETED)) == ids([other, done])
    assert ids(client.list_tasks(context_id="a", state=asked.state)) == [asked.id]
    moment = done.status.timestamp
    assert ids(client.list_tasks(updated_since=moment)) == ids([other, done])
    assert ids(client.list_tasks(updated_since=moment + timedelta(microseconds=1))) == [other.id]
    client.send("Friday", task=asked)
    assert ids(client.list_tasks())[0] == asked.id


def test_artifacts_are_listed_only_on_request(client):
    task = client.send("count 3")
    (plain,) = client.list_tasks(context_id=task.context_id)
    assert (plain.artifacts, plain.history, plain.status) == ([], task.history, task.status)
    (full,) = client.list_tasks(
        context_id=task.context_id, include_artifacts=True, history_length=0
    )
    assert (full.artifacts, full.history) == (task.artifacts, [])


def test_an_anonymous_listing_must_name_a_context(client):
    with pytest.raises(p.InvalidParamsError, match="A2A_OPEN_TASK_LIST"):
        list(client.list_tasks())


@pytest.mark.parametrize("size", [0, -1, 101])
def test_a_page_size_out_of_range_is_refused(client, size):
    with pytest.raises(p.InvalidParamsError, match="pageSize"):
        list(client.list_tasks(context_id="c", page_size=size))


@pytest.mark.whole_matrix
def test_paging_survives_tied_timestamps(make_app, any_database, monkeypatch):
    stop_clock(monkeypatch)
    with connect(make_app(A2A_DATABASE_URL=any_database), caller="alice") as client:
        sent = [client.send(str(number)) for number in range(11)]
        assert len({task.status.timestamp for task in sent}) == 1
        assert ids(client.list_tasks(page_size=3)) == ids(reversed(sent))
        first = client.call("ListTasks", {"pageSize": 6})
        last = client.call("ListTasks", {"pageSize": 6, "pageToken": first["nextPageToken"]})
    assert (first["totalSize"], last["totalSize"], last["nextPageToken"]) == (11, 11, "")
