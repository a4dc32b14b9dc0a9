import shutil

import pytest
from flask import Flask, request

from tests.support.databases import missing
from tests.support.waiting import eventually
from tools.benchmark.load import SENDS, replies_per_second
from tools.benchmark.wire import COMPLETED, WrongReply

FAULTS = {
    "parts": [{"text": "hi-0"}],
    "state": "TASK_STATE_FAILED",
    "id": "request-0",
    "status": 500,
}


def echo_app(faults):
    """Answers as an echo agent would, but for the faults."""
    app = Flask(__name__)

    @app.post("/")
    def echo():
        parts = request.json["params"]["message"]["parts"]
        right = {"id": request.json["id"], "state": COMPLETED, "parts": parts, "status": 200}
        reply = {**right, **faults}
        task = {
            "status": {"state": reply["state"]},
            "artifacts": [{"parts": reply["parts"]}],
            "history": [{"parts": parts}],
        }
        return {"jsonrpc": "2.0", "id": reply["id"], "result": {"task": task}}, reply["status"]

    return app


def test_the_load_passes_on_right_replies_and_fails_on_each_kind_of_wrong_one(serve):
    if not shutil.which("wrk"):
        missing("wrk is not installed")

    def rate(faults):
        url = serve(echo_app(faults))
        return eventually(lambda: replies_per_second(url, SENDS, connections=1, seconds=1))

    assert rate({}) > 0
    for name, value in FAULTS.items():
        with pytest.raises(WrongReply, match=r"^0 replies right, [1-9]\d* wrong"):
            rate({name: value})
