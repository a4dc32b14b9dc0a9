"""A fake model behind OpenAI's chat API. It reasons first, as the newer models do.

To ``book`` it calls its tool, which asks the user, and then repeats the tool's result. To ``fail``
it fails. To anything else it says ``ANSWER``, word by word.
"""

import json
import time

from flask import Flask, Response, request

ANSWER = "Sleet, then sun. Grüße!"
QUESTION = "Which day?"

app = Flask("model")


def deltas(messages, tools):
    last = json.dumps(messages[-1]["content"])
    if messages[-1]["role"] == "tool":
        return [{"content": "Booked for "}, {"content": "Friday" if "Friday" in last else "?"}]
    if "book" in last:
        arguments = json.dumps({"message": QUESTION})
        function = {"name": tools[0]["function"]["name"], "arguments": arguments}
        return [{"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]}]
    first, *rest = ANSWER.split()
    words = [first, *(f" {word}" for word in rest)]
    return [{"reasoning_content": "Let me think."}, *({"content": word} for word in words)]


def reply(kind, **choice):
    choices = [{"index": 0, "finish_reason": None, **choice}]
    return {"id": str(time.time()), "object": kind, "created": 1, "model": "m", "choices": choices}


@app.post("/v1/chat/completions")
def complete():
    if "fail" in json.dumps(request.json["messages"][-1]["content"]):
        return {"error": {"message": "The model is out of order."}}, 400
    answer = deltas(request.json["messages"], request.json.get("tools"))
    reason = "tool_calls" if "tool_calls" in answer[0] else "stop"
    if not request.json.get("stream"):
        text = "".join(delta.get("content", "") for delta in answer)
        message = {**answer[0], "role": "assistant", "content": text or None}
        return reply("chat.completion", message=message, finish_reason=reason)

    def events():
        choices = [{"delta": {"role": "assistant", **delta}} for delta in answer]
        head = reply("chat.completion.chunk")
        for choice in [*choices, {"delta": {}, "finish_reason": reason}]:
            time.sleep(0.05)  # so that a client can join a task that is under way
            yield f"data: {json.dumps({**head, 'choices': [head['choices'][0] | choice]})}\n\n"
        yield "data: [DONE]\n\n"

    return Response(events(), content_type="text/event-stream")
