"""The life of a task, end to end, on every store."""

from dataclasses import replace

import pytest

from a2a_flask import Part, TaskState
from a2a_flask.testing import connect
from tests.support.scripted import counted


@pytest.mark.whole_matrix
def test_the_main_job_runs_on_every_store(make_app, any_database):
    with connect(make_app(A2A_DATABASE_URL=any_database), caller="Zoë\x00") as client:
        asked = client.send("ask", context_id="ctx \x00😀")
        answered = client.send("Friday", task=asked)
        streamed = client.stream("count 700").result()
        canceled = client.cancel(client.send("sleep 60", wait=False))
        assert (answered.text, streamed.text) == ("answered Friday", counted(700))
        assert canceled.state is TaskState.CANCELED
        listed = client.list_tasks(include_artifacts=True, page_size=2)
        assert list(listed) == [canceled, streamed, answered]


@pytest.mark.whole_matrix
def test_a_message_of_the_largest_size_is_stored_whole(make_app, any_database):
    file = Part(raw=bytes(range(256)) * 30_000)
    with connect(make_app(A2A_DATABASE_URL=any_database)) as client:
        task = client.get_task(client.send(file))
    assert task.artifacts[0].parts == task.history[0].parts == [file]


def test_a_listing_leaves_out_a_compacted_tasks_artifacts(make_app, any_database):
    app = make_app(A2A_DATABASE_URL=any_database, A2A_RESUME_SECONDS=0)
    with connect(app, caller="alice") as client:
        task = client.send("count 2000")
        runtime = app.extensions["a2a_flask"].runtime
        runtime.tidy()
        assert client.get_task(task) == task
        assert list(client.list_tasks()) == [replace(task, artifacts=[])]
