"""The main job on real gunicorn workers."""

import pytest

from a2a_flask import Client, TaskState
from tests.support.scripted import counted


@pytest.mark.parametrize(
    ("worker_class", "arguments"), [("gevent", []), ("gthread", ["--threads", "8"])]
)
def test_two_workers_stream_an_answer(gunicorn, worker_class, arguments):
    server = gunicorn(workers=2, worker_class=worker_class, arguments=arguments, cold=True)
    with Client(server.url) as client, client.stream("count 1000") as stream:
        assert "".join(stream.iter_text()) == counted(1000)
    assert "Traceback" not in server.log


def test_any_process_serves_any_task(gunicorn, shared_database):
    servers = [gunicorn(A2A_DATABASE_URL=shared_database) for _ in range(2)]
    with Client(servers[0].url) as one, Client(servers[1].url) as other:
        assert other.send("Friday", task=one.send("ask")).text == "answered Friday"

        with other.subscribe(one.send("count 50 0.02", wait=False)) as stream:
            assert "".join(stream.iter_text()) == counted(50)

        with one.stream("sleep 600") as stream:
            other.cancel(stream.task)
            assert stream.result().state is TaskState.CANCELED


def test_gunicorns_default_worker_is_warned_of(gunicorn):
    assert "-k gevent" in gunicorn(worker_class="sync").log
    assert "-k gevent" not in gunicorn().log
