"""A framework's exceptions: which are worth another try, and how a replay gets them back."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Final

from .objects import name_of_class

#: What httpx, and the providers' own clients, call a connection that failed.
_BROKEN_CONNECTIONS: Final = {"ConnectionError", "TransportError", "APIConnectionError"}
_MOST_LEVELS: Final = 6
_MOST_MEMBERS: Final = 100
_MOST_CHARACTERS: Final = 100_000


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, what it was raised from, and the members of those that are groups."""
    pending, seen = [error], set[int]()
    for each in pending:
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += [each.__cause__, *getattr(each, "exceptions", ())]


def statuses_of(error: BaseException) -> set[int]:
    """Return the HTTP statuses behind an error."""
    holders = (h for each in with_causes(error) for h in (each, getattr(each, "response", None)))
    return {code for h in holders if isinstance(code := getattr(h, "status_code", None), int)}


def is_transient(error: BaseException) -> bool:
    """Whether a provider was busy, failed by itself, or could not be reached."""
    if statuses := statuses_of(error):
        return any(status in (408, 429) or status >= 500 for status in statuses)
    kinds = {kind.__name__ for each in with_causes(error) for kind in type(each).__mro__}
    return bool(kinds & _BROKEN_CONNECTIONS)


def retry_after(error: BaseException) -> float:
    """Return the seconds that a provider has asked for, or 0."""
    for each in with_causes(error):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return max(0, float(each.response.headers["retry-after"]))  # type: ignore[attr-defined]
    return 0


def flatten(value: Any, masked: Callable[[str], str], level: int = 0) -> Any:
    """Return an exception as JSON: its classes' names, its text, and its plain values."""

    def flat(member: Any) -> Any:
        return flatten(member, masked, level + 1)

    if isinstance(value, str):
        return masked(value[:_MOST_CHARACTERS]).encode(errors="replace").decode()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if value is None or level > _MOST_LEVELS:
        return None
    if isinstance(value, list | tuple):
        return [flat(member) for member in value[:_MOST_MEMBERS]]
    if isinstance(value, dict):
        return {"dict": [[flat(str(key)), flat(value[key])] for key in list(value)[:_MOST_MEMBERS]]}
    if name_of_class(type(value)) == "pydantic_core._pydantic_core.ValidationError":
        problems = json.loads(value.json(include_url=False, include_context=False))
        return {"invalid": value.title, "problems": flat(problems)}
    if isinstance(value, Exception):
        classes = [
            name_of_class(kind) for kind in type(value).__mro__ if issubclass(kind, Exception)
        ]
        held = flat([str(value), value.args, vars(value), value.__cause__])
        return {"classes": classes, "held": held} if held else None
    # Such as a response, of which a hook may want the status.
    attributes = getattr(value, "__dict__", {}).items()
    plain = {
        k: v if isinstance(v, str | int | float) else None for k, v in attributes if k[0] != "_"
    }
    return {"object": flat(plain)}


def rebuild(stored: Any) -> Any:
    """The other way round. Nothing is imported: a class that is gone gives way to its base."""
    if isinstance(stored, list):
        return list(map(rebuild, stored))
    if not isinstance(stored, dict):
        return stored
    if "dict" in stored:
        return {key: rebuild(member) for key, member in stored["dict"]}
    if "object" in stored:
        return SimpleNamespace(**rebuild(stored["object"]) or {})
    if "invalid" in stored:
        return _validation_error(stored["invalid"], rebuild(stored["problems"]) or [])
    text, args, attributes, cause = rebuild(stored["held"])
    known = _exception_classes()
    for kind in filter(None, map(known.get, stored["classes"])):
        with suppress(Exception):
            error = _made(kind, text, args or [], attributes or {})
            error.__cause__ = cause
            return error
    return Exception(text)


def _made(kind: Any, text: str, args: list[Any], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind, *args)
    error.args = tuple(args)
    vars(error).update(attributes)
    with suppress(Exception):
        if str(error) == text:
            return error
    # Its text came from something that could not be stored.
    worded = type(kind.__name__, (kind,), {"__str__": lambda _: text, "__module__": __name__})
    return _made(worded, text, args, attributes)


def _validation_error(title: str, problems: list[Any]) -> Exception:
    """pydantic's has no constructor and no subclasses."""
    from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

    details = [
        InitErrorDetails(
            type=PydanticCustomError(each["type"], each["msg"]),
            loc=tuple(each["loc"] or ()),
            input=each["input"],
        )
        for each in filter(None, problems)
    ]
    return ValidationError.from_exception_data(title, details)


def _exception_classes() -> dict[str, type]:
    found: list[type] = [Exception]
    for kind in found:
        found += type.__subclasses__(kind)
    return {name_of_class(kind): kind for kind in found}
