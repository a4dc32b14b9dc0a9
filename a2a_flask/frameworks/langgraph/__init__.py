"""LangGraph's adapter: from the caller's message and the conversation's state to an answer."""

import json
from base64 import b64encode
from typing import Any

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from pydantic_core import to_jsonable_python

from ...protocol.errors import InvalidParamsError
from ...protocol.messages import Part
from ..run import Run
from .listener import Listener
from .nodes import stepped
from .state import MESSAGES, changes, encode, restored
from .steps import Place

_STRUCTURED = "structured_response"


async def drive(graph: Any, run: Run) -> object:
    durable = stepped(graph)
    channels = graph.builder.channels
    lasting = [
        name
        for name, channel in channels.items()
        if name != _STRUCTURED and not isinstance(channel, EphemeralValue | UntrackedValue)
    ]
    takes = graph.builder.schemas[graph.builder.input_schema]
    is_chat = MESSAGES in takes
    state = restored(run.history(), lambda: run.history(whole=True))
    state = {name: state[name] for name in lasting if name in state}
    before = {name: encode(value) for name, value in state.items()}
    given = {MESSAGES: [_message(run)]} if is_chat else _data(run, list(takes))

    options = dict(run.options)
    ours: RunnableConfig = {
        "callbacks": [Listener()],
        "configurable": {"thread_id": run.conversation_id},
    }
    config = merge_configs(ours, options.pop("config", None))
    if isinstance(run.context, dict) and "configurable" in run.context:
        config = merge_configs(config, RunnableConfig(**run.context))  # type: ignore[typeddict-item]
    elif run.context is not None:
        options["context"] = run.context

    place = Place.of(run, given[MESSAGES] if is_chat else None)
    with place.entered():
        final = await durable.copy({"checkpointer": _Beginning(state)}).ainvoke(
            given, place.added_to(config), output_keys=list(channels), durability="exit", **options
        )
    await run.conclude(changes(before, {name: final[name] for name in lasting if name in final}))

    if final.get(_STRUCTURED) is not None:
        return to_jsonable_python(final[_STRUCTURED])
    if is_chat and MESSAGES in graph.output_channels:
        return _answer(final[MESSAGES])
    shown = (name for name in graph.output_channels if name in final and name != MESSAGES)
    return to_jsonable_python({name: final[name] for name in shown}, bytes_mode="base64")


def _message(run: Run) -> HumanMessage:
    content = run.content()
    is_plain = len(content) == 1 and isinstance(content[0], str)
    return HumanMessage(str(content[0]) if is_plain else list(map(_block, content)), id=run.id)


def _block(item: str | Part) -> dict[str, Any]:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    block = {"base64": b64encode(item.raw or b"").decode(), "mime_type": item.media_type}
    if str(item.media_type).startswith("image/"):
        return {"type": "image", **block}
    return {"type": "file", "extras": {"filename": item.filename}, **block}


def _data(run: Run, keys: list[str]) -> dict[str, Any]:
    """Return the input of a graph that takes no messages. Words may stand beside it."""
    found = [each for each in map(_parsed, run.content(takes=())) if isinstance(each, dict)]
    wanted = f"Send one data part: an object with keys among {', '.join(keys)}."
    if len(found) != 1:
        raise InvalidParamsError(wanted)
    if unknown := [key for key in found[0] if key not in keys]:
        raise InvalidParamsError(f"{unknown[0]!r:.100} is unknown. {wanted}")
    return found[0]


def _parsed(text: Any) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _answer(messages: list[Any]) -> str:
    said = (each for each in convert_to_messages(messages[-1:]) if each.type != "human")
    return "".join(each.text for each in said)


class _Beginning(BaseCheckpointSaver[int]):
    """Gives a graph the state that it begins with. It saves nothing, since the steps do."""

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()
        self._state = state

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple:
        checkpoint = empty_checkpoint()
        # In an older format, a key with the name of a node would be taken for its trigger.
        checkpoint["v"] = 4
        checkpoint["channel_values"] = self._state
        checkpoint["channel_versions"] = dict.fromkeys(self._state, 1)
        return CheckpointTuple(config, checkpoint, {"step": -2}, None, [])

    async def aput(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    async def aput_writes(self, *_: Any, **__: Any) -> None:
        pass
