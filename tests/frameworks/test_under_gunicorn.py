"""Each framework's agent, with its worker killed at the worst moments."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from a2a_flask import Client, TaskState
from tests.support.waiting import eventually

from .model import INPUT_TOKENS, call, script
from .tools import effects

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(params=["gevent", pytest.param("gthread", marks=pytest.mark.slow)])
def server(request, gunicorn, framework, model, stage):
    module = "patched" if request.param == "gevent" else "tools"
    return gunicorn(
        app=f"tests.frameworks.{module}:create_app()",
        worker_class=request.param,
        # Preloaded, so that a new worker need not import the framework again.
        arguments=["--timeout", "120", "--threads", "32", "--preload"],
        FRAMEWORK=framework,
        MODEL_URL=model.url,
        STAGE=str(stage.folder),
        A2A_LEASE_SECONDS=1,
        A2A_METRICS_PATH="/metrics",
    )


def test_kills_repeat_only_what_was_in_flight(server, model, stage, stack):
    client = stack.enter_context(Client(server.url))

    def runs(argument):
        return [key for _, each, key in effects(stage.folder) if each == argument]

    def kill():
        (worker,) = eventually(server.children)
        os.kill(worker, signal.SIGKILL)

    parallel = [call("ticket", title="quick"), call("ticket", title="slow ticket")]
    text = script(parallel, [call("refund", order="slow refund")], "stall")
    task = client.send(text, wait=False)
    eventually(lambda: runs("quick") and runs("slow ticket"), 60)
    # Another task's round trip outlasts the commit of the quick tool's result.
    client.send(script())
    kill()
    eventually(lambda: len(runs("slow ticket")) == 2, 60)
    stage.mark("slow ticket")

    task = client.wait(task, timeout=60)
    assert "slow refund" in task.status.message.text
    kill()
    client.send("yes", task=task, wait=False)
    eventually(lambda: runs("slow refund"), 60)
    kill()
    stage.mark("slow refund")
    eventually(lambda: client.get_task(task).text.startswith("Word"), 60)
    kill()

    task = client.wait(task, timeout=60)
    assert (task.state, task.text) == (TaskState.COMPLETED, model.answers[text][-1])
    assert len(model.requests[text]) == 4
    keys = [runs(each) for each in ("quick", "slow ticket", "slow refund")]
    assert [(len(each), len(set(each))) for each in keys] == [(1, 1), (2, 1), (2, 1)]

    texts = [script([call("email", title=f"caller {n}")]) for n in range(10)]
    with ThreadPoolExecutor(10) as pool:
        answers = [task.text for task in pool.map(client.send, texts)]
    assert answers == [model.answers[each][-1] for each in texts]
    assert [each.endswith(f"[email CALLER {n}]") for n, each in enumerate(answers)] == [True] * 10
    counted = f'a2a_tokens_total{{agent="Desk",of="input"}} {24.0 * INPUT_TOKENS}'
    eventually(lambda: counted in requests.get(f"{server.url}/metrics", timeout=30).text)
