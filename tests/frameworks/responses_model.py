"""A fake model behind OpenAI's Responses API, which reasons, and follows a ``script``'s calls."""

import json
import secrets

from flask import Flask, Response, request

from .model import INPUT_TOKENS, OUTPUT_TOKENS


def fault_in(items):
    """What the real API would refuse."""
    calls, results = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    if sorted(calls) != sorted(results):
        return "calls and results that do not match"
    ids = {item["id"] for item in items if "id" in item}
    if any(f"{kind}_{each[3:]}" not in ids for each in ids for kind in ("rs", "it")):
        return "a reasoning item and its answer, one without the other"
    return None


def responses_app(requests):
    app = Flask("responses")

    @app.post("/v1/responses")
    def respond():
        requests.append(body := request.json)
        if fault := fault_in(items := body["input"]):
            return {"error": {"message": f"The input has {fault}"}}, 400
        place = max(i for i, item in enumerate(items) if item.get("role") == "user")
        results = [item["output"] for item in items[place:] if "output" in item]
        rounds = json.loads(items[place]["content"])["rounds"][len(results) :]
        events = (f"data: {json.dumps(each)}\n\n" for each in _events(rounds, results))
        return Response(events, content_type="text/event-stream")

    return app


def _events(rounds, results):
    word = secrets.token_hex(4)
    yield {"type": "response.reasoning_summary_text.delta", "delta": "Hm."}
    thought = {
        "type": "reasoning",
        "id": f"rs_{word}",
        "summary": [],
        "encrypted_content": "sealed",
    }
    if rounds:
        ((name, arguments),) = rounds[0]
        item = {"type": "function_call", "call_id": word, "name": name}
        item["arguments"] = json.dumps(arguments)
    else:
        text = f"Got {len(results)}."
        yield {"type": "response.output_text.delta", "delta": text}
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    output = [thought, item | {"id": f"it_{word}", "status": "completed"}]
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    response = {"id": f"resp_{word}", "status": "completed", "output": output, "usage": usage}
    yield {"type": "response.completed", "response": response}
