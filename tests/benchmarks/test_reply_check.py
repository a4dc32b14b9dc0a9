import shutil

import pytest
from flask import Flask, request

from tests.support.databases import missing

from .load import SENDS, replies_per_second
from .wire import COMPLETED, WrongReply


def echo_app(spoil):
    """Answers as an echo agent would, but for the changes that ``spoil`` makes to one reply."""
    app = Flask(__name__)
    faults = [spoil]

    @app.post("/")
    def echo():
        parts = request.json["params"]["message"]["parts"]
        reply = {"id": request.json["id"], "state": COMPLETED, "parts": parts, "status": 200}
        reply.update(faults.pop() if faults else {})
        task = {
            "status": {"state": reply["state"]},
            "artifacts": [{"parts": reply["parts"]}],
            "history": [{"parts": parts}],
        }
        return {"jsonrpc": "2.0", "id": reply["id"], "result": {"task": task}}, reply["status"]

    return app


@pytest.mark.parametrize(
    "spoil",
    [
        {"parts": [{"text": "hi-0"}]},
        {"state": "TASK_STATE_FAILED"},
        {"id": "request-0"},
        {"status": 500},
    ],
    ids=["text", "state", "id", "status"],
)
def test_one_wrong_reply_among_right_ones_fails_the_load(serve, spoil):
    if not shutil.which("wrk"):
        missing("wrk is not installed")
    with pytest.raises(WrongReply, match=r"^[1-9]\d* replies right, 1 wrong"):
        replies_per_second(serve(echo_app(spoil)), SENDS, connections=1, seconds=1)
