"""Steps in real workers: through a deploy, and among gevent's timeouts and greenlets."""

import signal

import pytest

from a2a_flask import TaskState
from tests.runtime.stepping import STEPPING
from tests.runtime.test_deploys import LONG_LEASE, both_worker_classes
from tests.support import wire
from tests.support.patient import effects


@both_worker_classes
def test_a_drain_hands_over_between_steps_and_spends_no_retry(start, client_of, stage, kind):
    old = start(app=STEPPING, **LONG_LEASE, **kind)
    client, styles = client_of(old), ["plain", "threaded", "coroutine"]
    tasks = [client.send(style, wait=False) for style in styles]
    for style in styles:
        stage.reached(style)
    idle = wire.events(wire.subscribe(old.url, client.send("idle").id))
    next(idle)
    client.close()

    old.signal(signal.SIGTERM)
    # The subscription ends when the drain has begun.
    assert list(idle) == []
    stage.mark("go")
    assert old.wait() == 0

    client = client_of(start(app=STEPPING, **LONG_LEASE, **kind))
    for task in tasks:
        task = client.wait(task, timeout=60)
        assert task.state is TaskState.COMPLETED
        assert effects(stage.folder, task) == [(str(n), pid) for n, pid in enumerate(task.data)]
        assert task.data[0] != task.data[-1]
    # No traceback passes through the library.
    assert "/a2a_flask/" not in old.log


@pytest.mark.parametrize(
    ("handler", "result", "done"),
    [
        pytest.param("impatient", ["fallback", "yes"], ["fallback", "slow"], id="timeout"),
        pytest.param("outwaiting", [0, "slow", "yes"], ["slow"], id="joinall"),
        pytest.param("spawning", {"a": "a", "b": "b"}, ["a", "b"], id="one name"),
        pytest.param("nesting", ["nested", "later"], ["later", "nested"], id="nested"),
        pytest.param("leaving", ["yes", "charged"], ["begun", "charged"], id="beside a wait"),
    ],
)
def test_steps_among_gevents_timeouts_and_greenlets_are_done_once(
    start, client_of, stage, handler, result, done
):
    client = client_of(start(app=STEPPING))
    task = client.send(handler)
    assert task.state is TaskState.INPUT_REQUIRED
    stage.mark("go")
    assert client.send("yes", task=task).data == result
    assert sorted(name for name, _ in effects(stage.folder, task)) == done
