"""What tools write to their deps or context, for a replay that skips those tools."""

from enum import Enum
from typing import Any, Final

from ..hosting.app_database import has_unsaved_changes
from ..turn.journal.frames import MisuseError
from ..turn.journal.identity import digest_of
from ..turn.journal.values import field_type
from ..turn.turn import Turn
from . import objects

#: By name, each member as it is stored, or None for one that has been removed. A member that cannot
#: be stored, such as a client, has a text that changes when it is replaced or gets other items.
Members = dict[str, list[Any] | str | None]
_MUTABLE: Final = (dict, list, set)


def members_of(context: object) -> Members:
    """Return a dict's items or an object's attributes."""
    found: Members = {}
    for name, value in _held_by(context).items():
        if isinstance(name, str):
            try:
                found[name] = objects.flatten(value, _declared(context, name))
            except (TypeError, ValueError):
                found[name] = f"{id(value)} {digest_of(value) if type(value) in _MUTABLE else ''}"
    return found


def changes_since(before: Members, context: object) -> Members:
    now = members_of(context)
    changes: Members = dict.fromkeys(before.keys() - now.keys())
    for name, member in now.items():
        # What an object loads or connects to by itself, it will get again.
        is_cache = not isinstance(context, dict) and (name[0] == "_" or name not in before)
        if member != before.get(name) and not (isinstance(member, str) and is_cache):
            changes[name] = member
    return changes


def redo(changes: Members, context: object, twin: object) -> None:
    """Change a context again, but not what it shares with its ``twin``, and so with other tasks."""
    ours, theirs, holder = _held_by(context), _held_by(twin), _holder(context)
    for name, stored in changes.items() if context is not twin else ():
        old = ours.get(name)
        if old is theirs.get(name) and (isinstance(old, _MUTABLE) or _holder(old)):
            continue
        if isinstance(stored, str):
            raise MisuseError(
                f"A tool changed {name!r} in its deps or context to a value that cannot be stored, "
                "so this replay would go on without it. Keep JSON, dataclasses or pydantic models "
                "there, and make a client in the context= function."
            )
        if stored is None:
            holder.pop(name, None)
            continue
        value = objects.rebuild(stored[0], stored[1], stored[2], _declared(context, name))
        if name in _slots(context):
            object.__setattr__(context, name, value)
        else:
            holder[name] = value


def _held_by(context: object) -> dict[Any, Any]:
    filled = (name for name in _slots(context) if hasattr(context, name))
    return {name: getattr(context, name) for name in filled} | _holder(context)


def _slots(context: object) -> list[str]:
    names = (name for kind in type(context).__mro__ for name in vars(kind).get("__slots__", ()))
    return [name for name in names if name[0] != "_"]


def refuse_unsaved_rows(context: object) -> None:
    """A tool's commit would pass over such a row without a word."""
    for row in filter(has_unsaved_changes, (context, *_held_by(context).values())):
        raise MisuseError(
            f"A tool changed the {type(row).__name__} that context= gave, and no commit saves "
            "that: each tool has a database session of its own. Have context= give the row's id, "
            "and load the row in the tool."
        )


def _holder(context: object) -> dict[Any, Any]:
    held = context if isinstance(context, dict) else getattr(context, "__dict__", None)
    is_data = isinstance(held, dict) and not isinstance(context, Enum | Turn)
    return held if is_data and held is not None else {}


def _declared(context: object, name: str) -> Any:
    return lambda: field_type(type(context), name)
