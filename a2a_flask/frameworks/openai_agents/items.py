"""The SDK's messages and tool results, as they are stored."""

import base64
import json
import sys
from contextlib import suppress
from operator import attrgetter
from typing import Any, Final

from agents import ItemHelpers
from openai.types.responses import ResponseFunctionToolCall
from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from ...protocol.messages import Part

#: The one key of the item that ends a finished run.
_LAST_AGENT: Final = "last agent"
_NO_RESULT: Final = "The task ended before this call's result was recorded."


def message_of(content: list[str | Part]) -> dict[str, Any]:
    if len(content) == 1 and isinstance(content[0], str):
        return {"role": "user", "content": content[0]}
    return {"role": "user", "content": [_input_of(each) for each in content]}


def _input_of(content: str | Part) -> dict[str, Any]:
    if isinstance(content, str):
        return {"type": "input_text", "text": content}
    url = f"data:{content.media_type};base64,{base64.b64encode(content.raw or b'').decode()}"
    if content.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "file_data": url, "filename": content.filename}


def calls_in(output: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return an answer's calls. With its id, one would be refused without its reasoning item."""
    calls = (item for item in output if item["type"] == "function_call")
    return [{key: call[key] for key in call if key != "id"} for call in calls]


def result_item(call_id: str, output: object) -> dict[str, Any]:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def concluded(items: list[Any], agent: str) -> list[Any]:
    return [
        *(item for item in to_jsonable_python(items) if not _is_empty(item)),
        {_LAST_AGENT: agent},
    ]


def _is_empty(item: dict[str, Any]) -> bool:
    if item.get("role") != "assistant":
        return False
    content = item.get("content") or ""
    texts = [content] if isinstance(content, str) else [x.get("text", "refusal") for x in content]
    return not "".join(texts).strip()


def last_agent(runs: list[list[Any]]) -> str | None:
    return next((run[-1][_LAST_AGENT] for run in reversed(runs) if _LAST_AGENT in run[-1]), None)


def history_of(runs: list[list[Any]]) -> list[Any]:
    return [item for run in runs for item in (run[:-1] if _LAST_AGENT in run[-1] else _closed(run))]


def _closed(unfinished: list[Any]) -> list[Any]:
    """Put a result after each call."""
    results = {x["call_id"]: x for x in unfinished if x.get("type") == "function_call_output"}
    closed = []
    for item in unfinished:
        if item.get("type") == "function_call":
            call_id = item["call_id"]
            closed += [item, results.get(call_id) or result_item(call_id, _NO_RESULT)]
        elif item.get("type") != "function_call_output" and not _is_empty(item):
            closed.append(item)
    return closed


def as_json(value: object) -> Any:
    return json.loads(to_json(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings"))


def shown(call: ResponseFunctionToolCall, result: object) -> Any:
    """Return what the model sees of a tool's result."""
    return ItemHelpers.tool_call_output_item(call, result)["output"]


def flatten_result(call: ResponseFunctionToolCall, result: object) -> Any:
    if isinstance(result, str):
        return result
    kind = type(result)
    flat = {"class": [kind.__module__, kind.__qualname__], "shown": shown(call, result)}
    with suppress(ValueError):
        flat["json"] = as_json(result)
    return flat


def rebuild_result(call: ResponseFunctionToolCall, flat: Any, needs_json: bool) -> object:
    """Return the closest to a tool's result that looks the same to the model."""
    if isinstance(flat, str):
        return flat
    module, name = flat["class"]
    with suppress(Exception):
        result = TypeAdapter(attrgetter(name)(sys.modules[module])).validate_python(flat["json"])
        if shown(call, result) == flat["shown"]:
            return result
    return flat["shown"] if isinstance(flat["shown"], str) and not needs_json else flat["json"]
