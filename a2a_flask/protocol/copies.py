"""Deep copies of protocol values, at a fraction of the cost of ``copy.deepcopy``."""

from collections.abc import Callable
from functools import cache
from typing import Any, Final, TypeVar

from . import jsontext
from .messages import JSON_NULL

T = TypeVar("T")

_JSON_FIELDS: Final = ("data", "metadata")
_IMMUTABLE_ANNOTATIONS: Final = (str, str | None, bytes | None, bool, int, int | None)


def clone(value: T) -> T:
    """Return a copy that shares nothing mutable with the value."""
    kind: type = type(value)
    copy: T = _copier(kind)(value)
    return copy


@cache
def _copier(kind: Any) -> Callable[[Any], Any]:
    """Compiled for a dataclass, as its own methods are."""
    if kind is list:
        return lambda items: list(map(clone, items)) if items else []
    if kind is dict:
        return lambda members: {key: clone(member) for key, member in members.items()}
    if not hasattr(kind, "__dataclass_fields__"):
        return lambda value: value
    lines = ["def copy_of(message):", "    copy = new(kind)"]
    for name, field in kind.__dataclass_fields__.items():
        copied = f"message.{name}"
        if name in _JSON_FIELDS:
            copied = f"{copied} if {copied} is None else copy_json({copied})"
        elif field.type not in _IMMUTABLE_ANNOTATIONS:
            copied = f"copier({copied}.__class__)({copied})"
        lines.append(f"    copy.{name} = {copied}")
    scope = {"new": object.__new__, "kind": kind, "copier": _copier, "copy_json": _copy_json}
    exec("\n".join([*lines, "    return copy"]), scope)
    copy_of: Callable[[Any], Any] = scope["copy_of"]
    return copy_of


def _copy_json(value: object) -> object:
    return value if value is JSON_NULL else jsontext.copy(value)
