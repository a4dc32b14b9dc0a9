"""How a step's result is stored, so that every run gets the same value.

Plain JSON is stored as it is. In any other value each array begins with a tag, as in
``{"total": ["decimal", "9.50"], "seats": ["list", 7, 8]}``, so no data can pass for one. An object
is stored as its fields. Its class's name only chooses among those that the declared type mentions.
"""

import dataclasses
import inspect
import sys
import typing
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any, Final, TypeVar, get_args, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

from ...protocol import jsontext
from ...protocol.messages import JSON_NULL

MAX_RESULT_BYTES: Final = 32 * 1024 * 1024

_TAGGED: Final = "tagged"
_COLLECTIONS: Final = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_USE_PLAIN: Final = "Return JSON, dates, decimals, UUIDs, bytes, dataclasses or pydantic models."

#: Gives the classes that an object may have at some place. Most values never need to ask.
_Classes = Callable[[], list[Any]]


def dump(value: object, declared: Callable[[], object]) -> tuple[bytes, str]:
    """Return a value's JSON text and its encoding, or raise if it would not come back the same."""
    try:
        try:
            jsontext.check(value)
            text, encoding = jsontext.encode(value), ""
        except TypeError:
            text, encoding = b"", _TAGGED
        text = text or jsontext.encode(_flatten(value, 0, in_model=False))
    except ValueError as error:
        raise ValueError(f"It cannot be stored: {error}. Leave that out, or convert it.") from None
    if len(text) > MAX_RESULT_BYTES:
        raise ValueError(
            f"It has {len(text):,} bytes as JSON, and the limit is {MAX_RESULT_BYTES:,}. "
            "Store it elsewhere, and return its key or address."
        )
    if encoding:
        _compare(value, load(text, encoding, declared), field="")
    return text, encoding


def load(text: bytes, encoding: str, declared: Callable[[], object]) -> Any:
    """Return the value that ``dump`` was given. Plain JSON comes back as JSON has it."""
    if encoding not in ("", _TAGGED):
        raise ValueError(f"Its encoding, {encoding!r}, is a later release's. Upgrade a2a-flask.")
    stored = jsontext.parse(text)
    return _build(stored, cache(lambda: _mentioned(declared()))) if encoding else stored


def readable(text: bytes, encoding: str) -> Any:
    """Return a stored value as plain JSON, for a person to read. A secret is masked."""
    stored = jsontext.parse(text)
    return _plain(stored) if encoding == _TAGGED else stored


def _plain(stored: Any) -> Any:
    match stored:
        case dict():
            return {key: _plain(member) for key, member in stored.items()}
        case ["object", _, fields, extra, _]:
            return _plain(fields) | _plain(extra)
        case ["enum", _, value, _]:
            return _plain(value)
        case ["dict", *pairs]:
            return {str(_plain(key)): _plain(member) for key, member in pairs}
        case [tag, *members] if tag in _COLLECTIONS:
            return list(map(_plain, members))
        case ["null"]:
            return None
        case ["secret", _]:
            return "***"
        case [tag, *rest]:
            return rest[0] if len(rest) == 1 else str(_READERS[tag](*rest))
    return stored


def return_type(function: Any) -> object:
    """Return the type of what a function gives, once awaited, or None if that is not known."""
    if isinstance(get_origin(function) or function, type):
        return function
    inner = inspect.unwrap(function)
    if isinstance(inner, partial):
        return return_type(inner.func)
    if not inspect.isroutine(inner):
        return return_type(inner.__call__) if callable(inner) else None
    # A class that was defined in a function is found only in the closure.
    names, free = {}, getattr(getattr(inner, "__code__", None), "co_freevars", ())
    for name, cell in zip(free, getattr(inner, "__closure__", None) or (), strict=False):
        with suppress(ValueError):
            names[name] = cell.cell_contents
    kind = _annotation(inner, "return", getattr(inner, "__globals__", {}), names)
    while get_origin(kind) in (Awaitable, Coroutine) and get_args(kind):
        kind = get_args(kind)[-1]
    if kind is typing.Self and inspect.ismethod(function):
        owner = function.__self__
        return owner if isinstance(owner, type) else type(owner)
    return None if kind in (Any, type(None)) else kind


def _flatten(item: Any, depth: int, in_model: bool) -> Any:
    kind: type = type(item)
    if item is JSON_NULL:
        return ["null"]
    if kind in _WRITERS:
        return [kind.__name__.lower(), *_WRITERS[kind](item)]
    if item is None or (isinstance(item, str | int | float) and not isinstance(item, Enum)):
        jsontext.check(item)
        return item
    if depth >= jsontext.MAX_DEPTH:
        raise ValueError(f"it contains itself, or is over {jsontext.MAX_DEPTH} levels deep")
    flat = partial(_flatten, depth=depth + 1, in_model=in_model or _is_model(kind))
    if isinstance(item, Enum):
        return ["enum", kind.__name__, flat(item.value), isinstance(item, str | int | float)]
    if (fields := _fields(kind)) is not None:
        kept = [n for n in fields if not getattr(fields[n], "exclude", False) and hasattr(item, n)]
        given = getattr(item, "__pydantic_fields_set__", fields)
        values = {name: flat(getattr(item, name)) for name in kept}
        extra = flat(getattr(item, "__pydantic_extra__", None) or {})
        return ["object", kind.__name__, values, extra, [n for n in kept if n not in given]]
    if isinstance(item, dict):
        if all(type(key) is str for key in item):
            return {flat(key): flat(member) for key, member in item.items()}
        return ["dict", *([flat(key), flat(member)] for key, member in item.items())]
    for tag, collection in _COLLECTIONS.items():
        if isinstance(item, collection):
            return [tag, *map(flat, item)]
    if in_model:
        # A secret, an address, a path or the like, which its model's validation will make again.
        from pydantic_core import to_jsonable_python

        with suppress(Exception):
            if hasattr(item, "get_secret_value"):
                return ["secret", flat(item.get_secret_value())]
            return flat(to_jsonable_python(item))
    raise TypeError(f"A {kind.__name__} cannot be stored. {_USE_PLAIN}")


def _write_decimal(number: Decimal) -> list[Any]:
    if number.is_nan():
        raise ValueError("a Decimal is NaN")
    return [str(number)]


def _write_clock(moment: datetime | time) -> list[Any]:
    written, zone = [moment.replace(tzinfo=None).isoformat(), moment.fold], moment.tzinfo
    if zone is None:
        return written
    if isinstance(zone, ZoneInfo) and zone.key:
        return [*written, zone.key]
    if (offset := zone.utcoffset(None)) is None:
        raise ValueError("a time's zone is neither a ZoneInfo with a key nor a fixed offset")
    is_named = isinstance(zone, timezone) and str(zone) != str(timezone(offset))
    return [*written, offset.total_seconds(), *([str(zone)] if is_named else [])]


def _read_clock(kind: Any, text: str, fold: int, zone: Any = None, *name: str) -> Any:
    if zone is not None:
        zone = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(0, zone), *name)
    return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


_WRITERS: Final[dict[type, Callable[[Any], list[Any]]]] = {
    Decimal: _write_decimal,
    UUID: lambda item: [str(item)],
    bytes: lambda item: [b64encode(item).decode()],
    date: lambda item: [item.isoformat()],
    datetime: _write_clock,
    time: _write_clock,
    timedelta: lambda item: [item.days, item.seconds, item.microseconds],
}
_READERS: Final[dict[str, Callable[..., Any]]] = {
    "decimal": Decimal,
    "uuid": UUID,
    "bytes": b64decode,
    "date": date.fromisoformat,
    "datetime": partial(_read_clock, datetime),
    "time": partial(_read_clock, time),
    "timedelta": timedelta,
    "null": lambda: JSON_NULL,
}


def _build(stored: Any, classes: _Classes) -> Any:
    if isinstance(stored, dict):
        return {key: _build(member, classes) for key, member in stored.items()}
    if not isinstance(stored, list):
        return stored
    tag, *rest = stored
    if tag in _READERS:
        return _READERS[tag](*rest)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_build(member, classes) for member in rest)
    if tag == "secret":
        return _build(rest[0], classes)
    if tag == "dict":
        return {_build(key, classes): _build(member, classes) for key, member in rest}
    return (_build_member if tag == "enum" else _build_object)(classes, *rest)


def _build_member(classes: _Classes, name: str, stored: Any, is_json: bool) -> Any:
    value, members = _build(stored, classes), {}
    enums = [kind for kind in classes() if issubclass(kind, Enum)]
    for kind in enums:
        with suppress(ValueError, TypeError):
            members[kind] = kind(value)
    if is_json and not members and all(kind.__name__ != name for kind in enums):
        return value
    return members[_choose(name, enums, members.__contains__)]


def _build_object(
    classes: _Classes, name: str, stored: dict[str, Any], extra: Any, unset: list[str]
) -> Any:
    known = {kind: fields for kind in classes() if (fields := _fields(kind)) is not None}
    kind = _choose(name, list(known), lambda kind: stored.keys() <= known[kind].keys())
    values = {
        field: _build(member, partial(_classes_of_field, kind, field, classes))
        for field, member in stored.items()
    }
    try:
        if _is_model(kind):
            return _validate(kind, {**_build(extra, list), **values}, unset)
        late = {field: values.pop(field) for field in stored if not known[kind][field].init}
        made = kind(**values)
        for field, member in late.items():
            object.__setattr__(made, field, member)
        return made
    except Exception as error:
        # Its text may quote the value.
        raise ValueError(
            f"{kind.__name__} raised {type(error).__name__} when it was made again from its "
            "stored fields. Have it accept its own values, and give any new or excluded field a "
            "default."
        ) from None


def _validate(model: Any, values: dict[str, Any], unset: list[str]) -> Any:
    from pydantic import TypeAdapter

    fields = _fields(model) or {}
    # pydantic lets a default of None pass whatever the field's type, but only as a default.
    for name in unset:
        if values[name] is None and fields[name].default is None:
            del values[name]
    # Only when needed, since pydantic has these from 2.11.
    has_alias = any(field.validation_alias or field.alias for field in fields.values())
    options: Any = {"by_name": True, "by_alias": False} if has_alias else {}
    given = values.get("root") if getattr(model, "__pydantic_root_model__", False) else values
    made = TypeAdapter(model).validate_python(given, strict=False, **options)
    getattr(made, "__pydantic_fields_set__", set()).difference_update(unset)
    return made


def _choose(name: str, classes: list[Any], fits: Callable[[Any], bool]) -> Any:
    """Return the class of this name or, as it may have been renamed, the only one that fits."""
    named = [kind for kind in classes if kind.__name__ == name]
    if len(fitting := [kind for kind in named or classes if fits(kind)]) == 1:
        return fitting[0]
    if named:
        raise TypeError(
            f"A stored {name} does not fit exactly one declared class of that name. Keep a "
            "class's fields and members while tasks hold it, and give classes distinct names."
        )
    raise TypeError(
        f"It holds a {name}, which its declared type does not name. Annotate the function's "
        "return, or pass returns=, with that very class. Within a class, annotate the field."
    )


def _compare(given: Any, back: Any, field: str) -> None:
    """Raise unless a value came back the same. ``field`` is the innermost one that holds it."""
    kind: type = type(given)
    pairs: list[tuple[Any, Any]] = []
    if (fields := _fields(kind)) is not None and kind is type(back):
        private = getattr(given, "__pydantic_private__", None) or ()
        for name in (*fields, *private, "__pydantic_extra__"):
            both = getattr(given, name, None), getattr(back, name, None)
            _compare(*both, field=f"{kind.__name__}.{name}")
        return
    # Outside a class, a subclass of what JSON has may lose its type, as it does in plain JSON.
    is_loose = not field and fields is None and isinstance(given, type(back))
    if kind is not type(back) and not is_loose and {kind, type(back)} != {int, float}:
        is_same = False
    elif isinstance(given, dict | list | tuple):
        is_same = len(given) == len(back)
        pairs += zip(given, back, strict=False)
        if isinstance(given, dict):
            pairs += zip(given.values(), back.values(), strict=False)
    elif kind in _WRITERS:
        is_same = _WRITERS[kind](given) == _WRITERS[kind](back)
    else:
        is_same = given == back
    if not is_same:
        raise ValueError(
            f"{field or 'A ' + kind.__name__} would come back different once stored. Declare the "
            "very class that is returned, exclude no field that is set, and have validators leave "
            "a valid value as it is. Or return a dict."
        )
    for one, other in pairs:
        _compare(one, other, field)


def _is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_validator__")


@lru_cache(maxsize=1024)
def _fields(kind: Any) -> dict[str, Any] | None:
    """Return the fields of a dataclass or a pydantic model, and None for any other class."""
    if hasattr(kind, "__dataclass_fields__"):
        of_pydantic = getattr(kind, "__pydantic_fields__", {})
        return {each.name: of_pydantic.get(each.name, each) for each in dataclasses.fields(kind)}
    if not _is_model(kind):
        return None
    # One that names a class defined after it is incomplete until its first use.
    kind.model_rebuild(raise_errors=False)
    return dict(kind.model_fields)


def _classes_of_field(kind: Any, name: str, outer: _Classes) -> list[Any]:
    own = _mentioned_by_field(kind, name)
    # A type variable stands for any class that was named further out.
    return list(dict.fromkeys(own + outer())) if TypeVar in own else own


@lru_cache(maxsize=4096)
def _mentioned_by_field(kind: Any, name: str) -> list[Any]:
    return _mentioned(field_type(kind, name))


def field_type(kind: Any, name: str) -> object:
    if _is_model(kind):
        return getattr((_fields(kind) or {}).get(name), "annotation", None)
    for base in kind.__mro__:
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        if found := _annotation(base, name, module, {base.__name__: base}):
            return found
    return None


def _mentioned(declared: object) -> list[Any]:
    """Return the classes in a type, and ``TypeVar`` if it has a type variable."""
    seen: list[Any] = [declared]
    for kind in seen:
        inner = [get_origin(kind), *get_args(kind)]
        if isinstance(kind, TypeVar | Enum):  # a member may be in a Literal
            inner = [type(kind)]
        elif not isinstance(kind, type):  # perhaps a NewType, or an alias made by `type`
            inner += [getattr(kind, name, None) for name in ("__supertype__", "__value__")]
        elif issubclass(kind, dict | tuple):  # perhaps a TypedDict or a NamedTuple
            inner = [field_type(kind, name) for name in _annotations(kind)]
        seen += [each for each in inner if each not in seen]
    return list(dict.fromkeys(kind for kind in seen if isinstance(kind, type)))


def _annotations(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(owner, format=Format.FORWARDREF)
    return inspect.get_annotations(owner)


def _annotation(owner: Any, name: str, module: dict[str, Any], local: dict[str, Any]) -> Any:
    """Resolve one annotation alone, since the others may name what only a type checker imports."""
    try:
        alone = SimpleNamespace(__annotations__={name: _annotations(owner)[name]})
        return typing.get_type_hints(alone, module, local)[name]
    except Exception:
        return None
