"""What tools write to their deps or context, for a replay that skips those tools."""

import inspect
from enum import Enum
from typing import Any, Final, NamedTuple

from ..hosting.app_database import has_unsaved_changes
from ..turn.journal.frames import MisuseError
from ..turn.journal.identity import digest_of
from ..turn.journal.values import field_type
from ..turn.turn import Turn
from . import objects

_MUTABLE: Final = (dict, list, set)
_BUILT_IN: Final = (*_MUTABLE, tuple, str, bytes, int, float, type(None))
_MOST_LEVELS: Final = 6
_OTHER_KEYS: Final = "the items whose keys are no strings"


class _Opaque(NamedTuple):
    """A member that cannot be stored, such as a client or an object of a plain class."""

    #: Changes when it is replaced, or gets other items.
    mark: str
    members: "Members | None" = None


#: By name, each member as it is stored.
Members = dict[str, list[Any] | _Opaque]
#: By name: the new value as it is stored, or a text if it cannot be; None for a member that was
#: removed; or the changes inside it.
Changes = dict[str, Any]


def members_of(context: object, holders: tuple[int, ...] = ()) -> Members:
    """Return a dict's items or an object's attributes, and those of the objects in them."""
    found: Members = {}
    holders = (*holders, id(context))
    for name, value in _held_by(context).items():
        try:
            found[name] = objects.flatten(value, _declared(context, name))
        except (TypeError, ValueError):
            mark = f"{id(value)} {digest_of(value) if type(value) in _MUTABLE else ''}"
            is_open = len(holders) < _MOST_LEVELS and id(value) not in holders and _is_data(value)
            found[name] = _Opaque(mark, members_of(value, holders) if is_open else None)
    if isinstance(context, dict):
        others = {key: value for key, value in context.items() if not isinstance(key, str)}
        found[_OTHER_KEYS] = _Opaque(digest_of(others))
    return found


def changes_since(before: Members, context: object) -> Changes:
    return _changes(before, members_of(context), context)


def _changes(before: Members, now: Members, context: object) -> Changes:
    changes: Changes = dict.fromkeys(before.keys() - now.keys())
    held = _held_by(context)
    for name, member in now.items():
        old = before.get(name)
        if member == old:
            continue
        if not isinstance(member, _Opaque):
            changes[name] = member
        elif isinstance(old, _Opaque) and old.mark == member.mark:
            if old.members is not None and member.members is not None:
                changes[name] = _changes(old.members, member.members, held.get(name))
        # What an object loads or connects to by itself, it will get again.
        elif isinstance(context, dict) or not (name[0] == "_" or old is None):
            changes[name] = member.mark
    return {name: change for name, change in changes.items() if change != {}}


def redo(changes: Changes, context: object, twin: object) -> None:
    """Change a context again, but not what it shares with its ``twin``, and so with other tasks."""
    if context is twin:
        return
    ours, theirs, holder = _held_by(context), _held_by(twin), _holder(context)
    # Those that cannot be redone come first, to fail before the rest is tried.
    for name, change in sorted(changes.items(), key=lambda each: not isinstance(each[1], str)):
        old = ours.get(name)
        if old is theirs.get(name) and (isinstance(old, _MUTABLE) or _holder(old)):
            continue
        if isinstance(change, str):
            raise MisuseError(
                f"A tool changed {name!r} in its deps or context to a value that cannot be stored, "
                "so this replay would go on without it. Keep JSON, dataclasses or pydantic models "
                "there, and make a client in the context= function."
            )
        if isinstance(change, dict):
            redo(change, old, theirs.get(name))
        elif change is None:
            holder.pop(name, None)
        else:
            value = objects.rebuild(change[0], change[1], change[2], _declared(context, name))
            if name in _slots(context):
                object.__setattr__(context, name, value)
            else:
                holder[name] = value


def refuse_unsaved_rows(context: object) -> None:
    """A tool's commit would pass over such a row without a word."""
    for row in filter(has_unsaved_changes, (context, *_held_by(context).values())):
        raise MisuseError(
            f"A tool changed the {type(row).__name__} that context= gave, and no commit saves "
            "that: each tool has a database session of its own. Have context= give the row's id, "
            "and load the row in the tool."
        )


def _is_data(value: object) -> bool:
    """A client or a connection keeps objects in private attributes, and its state is its own."""
    if isinstance(value, dict | list | tuple):
        return True
    private = (each for name, each in _held_by(value).items() if name[0] == "_")
    is_code = callable(value) or inspect.ismodule(value)
    return not is_code and all(isinstance(each, _BUILT_IN) for each in private)


def _held_by(context: object) -> dict[str, Any]:
    if isinstance(context, list | tuple):
        return {str(place): each for place, each in enumerate(context)}
    filled = {name: getattr(context, name) for name in _slots(context) if hasattr(context, name)}
    items = list(_holder(context).items())
    return filled | {key if isinstance(key, str) else repr(key): each for key, each in items}


def _slots(context: object) -> list[str]:
    names = (name for kind in type(context).__mro__ for name in vars(kind).get("__slots__", ()))
    return [name for name in names if name[0] != "_"]


def _holder(context: object) -> dict[Any, Any]:
    held = context if isinstance(context, dict) else getattr(context, "__dict__", None)
    is_data = isinstance(held, dict) and not isinstance(context, Enum | Turn)
    return held if is_data and held is not None else {}


def _declared(context: object, name: str) -> Any:
    return lambda: field_type(type(context), name)
