"""An app that cannot find its gunicorn worker."""

import signal

from tests.support import wire

LAZY = "tests.server.lazy:app"
WAY_OUT = "from a2a_flask.gunicorn import post_worker_init"


def test_the_loss_of_draining_is_told_once_with_the_way_out(start, client_of, in_thread):
    server = start(app=LAZY, ready=False)
    first_requests = [in_thread(lambda: client_of(server).send("hello")) for _ in range(8)]
    assert {each.result().text for each in first_requests} == {"hello"}
    assert server.log.count(WAY_OUT) == 1


def test_with_the_hook_a_running_turn_is_drained(start, client_of, bystander, stage, tmp_path):
    config = tmp_path / "gunicorn.conf.py"
    config.write_text(WAY_OUT)
    server = start(app=LAZY, arguments=["-c", str(config)])
    client = client_of(server)
    idle = wire.events(wire.subscribe(server.url, client.send("ask").id))
    task = client.send("hold", wait=False)
    stage.pid_running(task)

    server.signal(signal.SIGTERM)
    assert len(list(idle)) == 1  # it ends once the worker drains
    stage.mark("go")
    assert server.wait() == 0
    assert bystander().get_task(task).text == "attempt 1"
    assert WAY_OUT not in server.log
