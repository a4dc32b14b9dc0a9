"""A graph's values as JSON, and its state as what each task changed.

Each array begins with a tag, so no data can pass for an object.
"""

import json
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import is_dataclass, replace
from itertools import takewhile
from typing import Any, Final
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
    messages_from_dict,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel

from .. import objects

MESSAGES: Final = "messages"
#: Up to this size, the state beside the messages is stored whole by each task.
_SMALL_STATE: Final = 1000
_NO_RESULT: Final = "This call has no result, since its task ended first."


def fields_of(state: Any) -> dict[str, Any]:
    """Return a state, or an update of it, by channel."""
    if isinstance(state, BaseModel):
        return {k: v for k, v in state if v is not None or k in state.model_fields_set}
    if is_dataclass(state):
        return {name: getattr(state, name) for name in state.__dataclass_fields__}
    return state if isinstance(state, dict) else {}


class Given:
    """The lists that a node was given. It may return them with more, and only that is stored."""

    def __init__(self, state: object = None) -> None:
        lists = fields_of(state).items()
        self.lists = {name: list(map(copy, each)) for name, each in lists if type(each) is list}


_NOTHING: Final = Given()


def encode(value: Any, given: Given = _NOTHING, name: object = None) -> Any:
    def each(*members: Any) -> Iterator[Any]:
        return (encode(member, given) for member in members)

    kind = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if kind is list:
        # The last of them is stored anyway: a node may well have changed it in place.
        kept = _shared(given.lists.get(name, [])[:-1], value) if isinstance(name, str) else 0
        return ["more", kept, *each(*value[kept:])] if kept else ["list", *each(*value)]
    if kind is tuple:
        return ["tuple", *each(*value)]
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: encode(member, given, key) for key, member in value.items()}
    if isinstance(value, BaseMessage):
        # A reducer would give it another id in each replay.
        value.id = value.id or str(uuid4())
        message = message_chunk_to_message(value)
        held = {k: v for k, v in message if k in ("content", "tool_call_id") or v not in _EMPTY}
        return ["message", encode(held)]
    if kind is Command:
        return ["command", *each(value.graph, value.update, value.goto)]
    if kind is Send:
        return ["send", *each(value.node, value.arg, value.timeout)]
    if kind is Overwrite:
        return ["overwrite", encode(value.value, given, name)]
    return ["object", *objects.flatten(value)]


_EMPTY: Final[tuple[object, ...]] = (None, [], {})


def decode(stored: Any, given: Given = _NOTHING, name: str = "") -> Any:
    if isinstance(stored, dict):
        return {key: decode(member, given, key) for key, member in stored.items()}
    if not isinstance(stored, list):
        return stored
    tag, *rest = stored
    if tag == "object":
        return objects.rebuild(*rest)
    members = [decode(member, given, name) for member in rest]
    if tag == "more":
        return given.lists[name][: members[0]] + members[1:]
    return _BUILDERS[tag](members)


_BUILDERS: Final[dict[str, Callable[[list[Any]], Any]]] = {
    "list": list,
    "tuple": tuple,
    "message": lambda held: messages_from_dict([{"type": held[0]["type"], "data": held[0]}])[0],
    "command": lambda held: Command(graph=held[0], update=held[1], goto=held[2]),
    "send": lambda held: Send(held[0], held[1], timeout=held[2]),
    "overwrite": lambda held: Overwrite(held[0]),
}


def _shared(one: Any, other: Any) -> int:
    """Return how many members two sequences begin with alike."""
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def with_messages(output: Any, channels: list[str]) -> Any:
    """Return a node's output with messages, which can have ids, for what stands for them."""
    if isinstance(output, Command):
        return replace(output, update=with_messages(output.update, channels))
    if isinstance(output, list | tuple):
        if any(isinstance(each, Command) for each in output):
            return [with_messages(each, channels) for each in output]
        return output
    update = dict(fields_of(output))
    for name in channels:
        if (value := update.get(name)) is not None and not isinstance(value, Overwrite):
            update[name] = convert_to_messages(value if isinstance(value, list) else [value])
    return update or output


def messages_in(stored: Any) -> list[Any]:
    """Return the encoded messages that a node's or a tool's encoded output adds to the state."""
    if isinstance(stored, dict):
        return messages_in(stored.get(MESSAGES))
    if not isinstance(stored, list) or stored[0] in ("object", "send"):
        return []
    return [stored] if stored[0] == "message" else [m for x in stored[1:] for m in messages_in(x)]


def changes(before: dict[str, Any], state: dict[str, Any]) -> list[Any]:
    """Return what turns an encoded state into another state."""
    found, others = [], {name: encode(value) for name, value in state.items()}
    if MESSAGES in state and all(isinstance(each, BaseMessage) for each in state[MESSAGES]):
        found = _message_changes(before.get(MESSAGES, ["list"])[1:], others.pop(MESSAGES)[1:])
    if len(json.dumps(others)) <= _SMALL_STATE:
        return [*found, ["state", "set", others]]
    old = {name: before[name] for name in others if name in before}
    return [*found, ["state", *_difference(old, others)]]


def _message_changes(old: list[Any], new: list[Any]) -> list[Any]:
    kept = _shared(old, new)
    if kept == len(old):
        return new[kept:]
    # Such as a summary in place of the oldest. Those that stay are only named.
    known = {each[1]["id"]: each for each in old}
    fresh = [each for each in new if known.get(each[1]["id"]) != each]
    places = {each[1]["id"]: place for place, each in enumerate(new)}
    gone = [key for key in known if key not in places]
    natural = [key for key in known if key in places] + [key for key in places if key not in known]
    order = [] if natural == list(places) else [["order", *places]]
    return [["gone", *gone], *fresh, *order]


def _difference(old: Any, new: Any) -> list[Any]:
    if isinstance(old, dict) and isinstance(new, dict):
        changed = {
            k: _difference(old.get(k, ...), v) for k, v in new.items() if old.get(k, ...) != v
        }
        return ["keys", changed, [key for key in old if key not in new]]
    if isinstance(old, list) and isinstance(new, list) and old[0] == "list":
        return ["add", ["list", *new[len(old) :]]] if new[: len(old)] == old else ["set", new]
    if isinstance(old, str) and isinstance(new, str) and len(old) > 1000 and new.startswith(old):
        return ["add", new[len(old) :]]
    return ["set", new]


def _changed(old: Any, how: str, new: Any, gone: Any = ()) -> Any:
    """The other way round. What a purged task had added is missing from ``old``."""
    if how == "keys":
        kept = {k: v for k, v in fields_of(old).items() if k not in gone}
        return kept | {key: _changed(kept.get(key), *change) for key, change in new.items()}
    value = decode(new)
    return old + value if how == "add" and type(old) is type(value) else value


def restored(recent: list[list[Any]], every: Callable[[], list[list[Any]]]) -> dict[str, Any]:
    """Return the state, with the messages of the recent runs and the other channels of all."""
    state: dict[str, Any] = {}
    is_enough = any(item[:2] == ["state", "set"] for items in recent for item in items)
    for tag, *rest in (item for items in (recent if is_enough else every()) for item in items):
        if tag == "state":
            state = _changed(state, *rest)
    by_id: dict[str, Any] = {}
    for tag, *rest in (item for items in recent for item in items):
        if tag == "message":
            message = decode([tag, *rest])
            if not isinstance(message, RemoveMessage):
                by_id[message.id] = message
            elif message.id == REMOVE_ALL_MESSAGES:
                by_id.clear()
            else:
                by_id.pop(str(message.id), None)
        elif tag == "gone":
            for key in rest:
                by_id.pop(key, None)
        elif tag == "order":
            by_id = {key: by_id[key] for key in rest if key in by_id}
    return {MESSAGES: list(_valid(list(by_id.values())))} | state if by_id else state


def _valid(messages: list[BaseMessage]) -> Iterator[BaseMessage]:
    """Yield them as a strict provider wants: none empty, and each call followed by its result."""
    for place, message in enumerate(messages):
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        if not isinstance(message, ToolMessage) and (message.content or calls):
            yield message
        if isinstance(message, AIMessage) and (every := [*calls, *message.invalid_tool_calls]):
            after = (messages[later] for later in range(place + 1, len(messages)))
            answers = takewhile(lambda each: not isinstance(each, AIMessage), after)
            results = {each.tool_call_id: each for each in answers if isinstance(each, ToolMessage)}
            for key in (str(call["id"]) for call in every if calls or message.content):
                yield results.get(key) or ToolMessage(
                    _NO_RESULT, tool_call_id=key, id=f"{message.id} {key}", status="error"
                )
