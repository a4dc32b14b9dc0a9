"""Another framework's client gets the answer from our server."""

import json
import subprocess

import pytest

from tests.support.peers import Announcing
from tests.support.scripted import counted
from tests.support.servers import ROOT, SCRIPTED

from .conftest import PEER, PROGRAM, VARIANTS

pytestmark = [
    pytest.mark.skipif(PEER == "langgraph", reason="It has no A2A client."),
    pytest.mark.xfail(
        PEER == "fasta2a",
        reason="It calls the methods of 0.3, and can read only the replies of 1.0.",
        raises=AssertionError,
        strict=True,
    ),
]


@pytest.fixture(params=VARIANTS[:1] if PEER == "strands" else VARIANTS)
def call(request, gunicorn, environment, stack, tmp_path):
    config = {"A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db"}
    if request.param == "GRPC":
        arguments = ["-m", "flask", "--app", SCRIPTED, "a2a", "grpc", "--bind", "127.0.0.1:0"]
        grpc = stack.enter_context(Announcing(tmp_path, arguments, config))
        config["A2A_GRPC_URL"] = grpc.address
    command = [*PROGRAM, "call", gunicorn(**config).url, request.param]
    return lambda *texts: json.loads(
        subprocess.check_output([*command, *texts], env=environment, cwd=ROOT, timeout=100)
    )


def test_a_returned_answer_arrives(call):
    assert call("Grüße") == ["Grüße"]


def test_a_yielded_answer_arrives_whole_and_once(call):
    assert call("count 5 0.05") == [counted(5)]


def test_a_question_is_shown_and_answered(call):
    question, answer = call("ask", "Friday")
    assert "Which day?" in question
    assert "Friday" in answer
    # Strands starts a new task with each message.
    assert ("answered" in answer) is (PEER != "strands")
