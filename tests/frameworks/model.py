"""A fake model behind OpenAI's chat API. It is strict, and never says the same twice.

The caller's text is a ``script``, with a round for each answer. After the last, the model says a
new word and the tools' results. A round is a list of calls, or one of these:

- ``"stall"`` says a few words and stands still, the first time that it is asked.
- ``"endless"`` never stops.
- ``"think"`` thinks aloud before it answers.
- A number is the HTTP status of the first ``FAILURES`` answers, and for 400 of all.
"""

import json
import secrets
import threading
import time
from collections import Counter, defaultdict

from flask import Flask, Response, request

#: One more than OpenAI's client tries by itself.
FAILURES = 3
INPUT_TOKENS, OUTPUT_TOKENS = 10, 3
PRIVATE = "the provider's own words"
ADDRESS = {"city": "Oslo", "floors": 3}


def call(tool, **arguments):
    return [tool, arguments]


def script(*rounds):
    """Each script is another text, by which the model's records of it are found."""
    return json.dumps({"script": secrets.token_hex(4), "rounds": rounds})


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def fault_in(messages):
    """What a strict provider would refuse."""
    unanswered = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return "a result with no call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return "a call with no result"
        elif not (message.get("content") or message.get("tool_calls")):
            return "an empty message"
        else:
            unanswered = {each["id"] for each in message.get("tool_calls") or ()}
    return "a call with no result" if unanswered else None


class Model:
    def __init__(self):
        self.app = Flask("model")
        self.app.post("/v1/chat/completions")(self._complete)
        #: By script, the body of each request, and the texts of the answers that were finished.
        self.requests, self.answers = defaultdict(list), defaultdict(list)
        self.hung_up = set()
        self.closed = threading.Event()
        self._tries = Counter()

    def seen(self, text):
        """All that the model was last shown for a script."""
        return json.dumps(self.requests[text][-1]["messages"], ensure_ascii=False)

    def _complete(self):
        body = request.json
        if fault := fault_in(messages := body["messages"]):
            return {"error": {"message": f"The history has {fault}"}}, 400
        asked = [(i, text_of(m)) for i, m in enumerate(messages) if m["role"] == "user"]
        place, text = [each for each in asked if '{"script"' in each[1]][-1]
        text = text[text.index('{"script"') :]
        parsed, end = json.JSONDecoder().raw_decode(text)
        text, since = text[:end], messages[place:]
        number = sum(each["role"] == "assistant" for each in since)
        this = next(iter(parsed["rounds"][number:]), None)
        self.requests[text].append(body)
        self._tries[text, number] += 1
        if this == 400 or (isinstance(this, int) and self._tries[text, number] <= FAILURES):
            return {"error": {"message": PRIVATE}}, this, {"Retry-After-Ms": "1"}
        deltas = self._deltas(text, this, self._tries[text, number], since, body)
        if body.get("stream"):
            return Response(self._events(text, deltas), content_type="text/event-stream")
        whole = list(deltas)
        calls = [each for delta in whole for each in delta.get("tool_calls", ())]
        content = "".join(delta.get("content", "") for delta in whole)
        self.answers[text].append(content)
        message = {"role": "assistant", "content": content, "tool_calls": calls or None}
        reason = "tool_calls" if calls else "stop"
        return _reply("chat.completion", message=message, finish_reason=reason) | _USAGE

    def _deltas(self, text, this, tries, since, body):
        tools = [each["function"]["name"] for each in body.get("tools", ())]
        if "final_result" in tools and not isinstance(this, list):
            this = [call("final_result", **ADDRESS)]
        if isinstance(this, list):
            for index, (name, arguments) in enumerate(this):
                function = {"name": name, "arguments": json.dumps(arguments)}
                named = {"index": index, "id": f"call_{secrets.token_hex(6)}", "type": "function"}
                yield {"tool_calls": [{**named, "function": function}]}
            return
        if body.get("response_format", {}).get("type") == "json_schema":
            yield {"content": json.dumps(ADDRESS)}
            return
        if this == "think":
            yield {"reasoning_content": "Let me think."}
        yield {"content": f"Word {secrets.token_hex(4)}."}
        while (this == "endless" or (this == "stall" and tries == 1)) and not self.closed.is_set():
            yield {"content": " more" if this == "endless" else ""}
            time.sleep(0.02)
        for result in (text_of(each) for each in since if each["role"] == "tool"):
            yield {"content": f" [{result.replace('confidential ', '')}]"}

    def _events(self, text, deltas):
        def event(document):
            return f"data: {json.dumps(document)}\n\n"

        reason, said = "stop", []
        try:
            yield event(_reply("chat.completion.chunk", delta={"role": "assistant", "content": ""}))
            for delta in deltas:
                reason = "tool_calls" if "tool_calls" in delta else reason
                said.append(delta.get("content", ""))
                yield event(_reply("chat.completion.chunk", delta=delta))
        except GeneratorExit:
            self.hung_up.add(text)
            raise
        self.answers[text].append("".join(said))
        yield event(_reply("chat.completion.chunk", delta={}, finish_reason=reason))
        yield event(_reply("chat.completion.chunk") | {"choices": []} | _USAGE)
        yield "data: [DONE]\n\n"


_USAGE = {
    "usage": {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
}


def _reply(kind, **choice):
    choices = [{"index": 0, "finish_reason": None, **choice}]
    return {"id": "1", "object": kind, "created": 1, "model": "fake", "choices": choices}
