"""What tools write to their deps or context, for a replay that skips those tools."""

from contextlib import suppress
from enum import Enum
from typing import Any

from ..turn.journal.values import field_type
from ..turn.turn import Turn
from . import objects

#: By name, each member that can be stored, or None for one that has been removed.
Members = dict[str, list[Any] | None]


def members_of(context: object) -> Members:
    """Return the data among a dict's items or an object's attributes. A client is none."""
    found: Members = {}
    for name, value in list(_holder(context).items()):
        if isinstance(name, str):
            with suppress(TypeError, ValueError):
                found[name] = objects.flatten(value, _declared(context, name))
    return found


def changes_since(before: Members, context: object) -> Members:
    removed: Members = dict.fromkeys(before.keys() - _holder(context).keys())
    return removed | {n: now for n, now in members_of(context).items() if now != before.get(n)}


def redo(changes: Members, context: object, twin: object) -> None:
    """Change a context again, but not what it shares with its ``twin``, and so with other tasks."""
    ours, theirs = _holder(context), _holder(twin)
    for name, stored in changes.items() if ours is not theirs else ():
        old = ours.get(name)
        if old is theirs.get(name) and (isinstance(old, dict | list | set) or _holder(old)):
            continue
        if stored is None:
            ours.pop(name, None)
        else:
            ours[name] = objects.rebuild(stored[0], stored[1], stored[2], _declared(context, name))


def _holder(context: object) -> dict[Any, Any]:
    held = context if isinstance(context, dict) else getattr(context, "__dict__", None)
    is_data = isinstance(held, dict) and not isinstance(context, Enum | Turn)
    return held if is_data and held is not None else {}


def _declared(context: object, name: str) -> Any:
    return lambda: field_type(type(context), name)
