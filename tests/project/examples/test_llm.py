"""The real openai client, against a stand-in for the API on loopback."""

import json
import threading
import time
from types import SimpleNamespace

import pytest
from flask import Flask, Response, request

from a2a_flask import TaskState


def chunk(*deltas):
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    body = {"id": "1", "object": "chat.completion.chunk", "created": 0, "choices": choices}
    return f"data: {json.dumps(body)}\n\n"


@pytest.fixture
def model(serve, monkeypatch):
    """Says the last message's words in capitals. It goes on for ever, or refuses, if told to."""
    model = SimpleNamespace(requests=[], hung_up=threading.Event())
    app = Flask("model")

    def answer(prompt):
        yield chunk({"role": "assistant", "content": ""})
        for word in prompt.split():
            yield chunk({"content": f"{word.upper()} "})
        try:
            while prompt == "for ever":
                time.sleep(0.02)
                yield chunk({"content": "AND EVER "})
        except GeneratorExit:
            model.hung_up.set()
            raise
        # The real API ends with an empty delta, and may add a chunk with no choices.
        yield from [chunk({}), chunk(), "data: [DONE]\n\n"]

    @app.post("/v1/chat/completions")
    def complete():
        model.requests.append(request.json)
        prompt = request.json["messages"][-1]["content"]
        if prompt == "refuse":
            return {"error": {"message": "Incorrect API key: test-key"}}, 401
        return Response(answer(prompt), content_type="text/event-stream")

    monkeypatch.setenv("OPENAI_BASE_URL", f"{serve(app)}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setenv("OPENAI_MODEL", "stand-in")
    return model


@pytest.fixture
def client(model, call):
    return call("examples.llm:app")


def test_the_answer_streams_and_becomes_part_of_the_next_prompt(model, client):
    with client.stream("hello there") as stream:
        assert list(stream.iter_text()) == ["HELLO ", "THERE "]
    assert client.send("again", context_id=stream.task.context_id).text == "AGAIN "
    assert model.requests[-1]["model"] == "stand-in"
    assert model.requests[-1]["messages"][1:] == [
        {"role": "user", "content": "hello there"},
        {"role": "assistant", "content": "HELLO THERE "},
        {"role": "user", "content": "again"},
    ]

    client.send("a new conversation")
    assert len(model.requests[-1]["messages"]) == 2


def test_a_cancel_hangs_up_on_the_model(model, client):
    with client.stream("for ever") as stream:
        assert next(stream.iter_text()) == "FOR "
        client.cancel(stream.task)
        assert stream.result().state is TaskState.CANCELED
    assert model.hung_up.wait(30)


def test_the_models_error_fails_the_task_without_reaching_the_caller(model, client):
    task = client.send("refuse")
    assert (task.state, len(model.requests)) == (TaskState.FAILED, 1)
    assert "test-key" not in task.text
