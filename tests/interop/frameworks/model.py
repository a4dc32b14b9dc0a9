"""A fake model behind OpenAI's chat API. It runs under gunicorn, which keeps connections open.

The last user message is its script:

- ``tools CITY N`` says a few words, calls both tools, and repeats their results.
- ``book`` asks to book two hotels, and never the same ones again.
- ``echo WORD N`` repeats the word.
- ``recall`` lists the messages before it.
- ``endless NAME`` never stops. ``/hung-up`` lists those whose reader has left.

With ``N``, it answers only once so many are waiting for it.
"""

import itertools
import json
import threading
import time

from flask import Flask, Response, request

app = Flask("model")
barriers, hung_up = {}, []
hotels = itertools.count()


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def tool_call(index, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"index": index, "id": f"call{index}", "type": "function", "function": function}


def endless(name):
    try:
        while True:
            yield {"content": "more "}
            time.sleep(0.02)
    finally:
        hung_up.append(name)


def meet(count):
    barriers.setdefault(count, threading.Barrier(int(count))).wait(90)


def deltas(messages):
    if results := sorted(text_of(m) for m in messages if m["role"] == "tool"):
        return [{"content": f"{result}. "} for result in results]
    match text_of(messages[-1]).split():
        case ["tools", city, count]:
            meet(count)
            calls = [tool_call(0, "forecast", city=city), tool_call(1, "ask_expert", question=city)]
            return [{"content": "One moment. "}, *({"tool_calls": [call]} for call in calls)]
        case ["book"]:
            calls = [tool_call(index, "book", hotel=f"H{next(hotels)}") for index in range(2)]
            return [{"content": "One moment. "}, *({"tool_calls": [call]} for call in calls)]
        case ["echo", word, count]:
            meet(count)
            return [{"content": word}]
        case ["recall"]:
            return [{"content": f"{m['role']}: {text_of(m)}\n"} for m in messages[:-1]]
        case ["endless", name]:
            return endless(name)


def reply(kind, **choice):
    choices = [{"index": 0, "finish_reason": None, **choice}]
    return {"id": "1", "object": kind, "created": 1, "model": "fake", "choices": choices}


def events(deltas):
    def event(**choice):
        return f"data: {json.dumps(reply('chat.completion.chunk', **choice))}\n\n"

    reason = "stop"
    yield event(delta={"role": "assistant", "content": ""})
    for delta in deltas:
        reason = "tool_calls" if "tool_calls" in delta else reason
        yield event(delta=delta)
    yield event(delta={}, finish_reason=reason)
    yield "data: [DONE]\n\n"


@app.post("/v1/chat/completions")
def complete():
    answer = deltas(request.json["messages"])
    if request.json.get("stream"):
        return Response(events(answer), content_type="text/event-stream")
    message = {"role": "assistant", "content": "".join(delta["content"] for delta in answer)}
    return reply("chat.completion", message=message, finish_reason="stop")


@app.get("/hung-up")
def readers_gone():
    return hung_up
