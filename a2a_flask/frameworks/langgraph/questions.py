"""An interrupt as a question to the caller, or as calls to approve."""

from typing import Any

from langchain_core.messages import AIMessage
from pydantic_core import to_jsonable_python

from ...protocol.messages import Part
from ..approval import ToolCall
from ..run import Run
from .state import MESSAGES, fields_of


def question_of(value: object, state: object, path: str) -> dict[str, Any]:
    """Return, as JSON, what is needed to answer ``interrupt(value)``."""
    asks, ids = to_jsonable_python(value), list[str]()
    if fields_of(asks).keys() >= {"action_requests", "review_configs"}:
        # The approval middleware leaves out the calls' ids.
        said = [each for each in fields_of(state).get(MESSAGES, ()) if isinstance(each, AIMessage)]
        calls = said[-1].tool_calls if said else []
        for action in asks["action_requests"]:
            same = (c for c in calls if (c["name"], c["args"]) == (action["name"], action["args"]))
            unused = (each["id"] for each in same if each["id"] not in ids)
            ids.append(next(unused, None) or f"{path} {len(ids)}")
    return {"path": path, "asks": asks, "ids": ids}


async def answer_to(question: dict[str, Any], run: Run) -> Any:
    """Return what ``interrupt`` returns."""

    async def decision(key: str, action: Any, allowed: Any = ("reject",)) -> dict[str, str]:
        if (refusal := await run.refusal(ToolCall(key, action["name"], action["args"]))) is None:
            return {"type": "approve"}
        return {"type": "reject" if "reject" in allowed else "respond", "message": refusal}

    asks = question["asks"]
    if fields_of(asks).get("type") == "tool_approval" and "tool_call_id" in asks:
        return await decision(asks["tool_call_id"], asks)
    if question["ids"]:
        allowed = [each["allowed_decisions"] for each in asks["review_configs"]]
        batch = zip(question["ids"], asks["action_requests"], allowed, strict=True)
        return {"decisions": [await decision(*each) for each in batch]}
    part = Part(text=asks) if isinstance(asks, str) else Part(data={} if asks is None else asks)
    reply = await run.wait(lambda: run.turn.ask(part, name=question["path"]))
    return reply.text if reply.data is None else reply.data
