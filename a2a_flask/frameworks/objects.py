"""Objects whose type nothing declares, as JSON. A stored name imports nothing."""

from collections.abc import Callable
from types import GenericAlias
from typing import Any
from weakref import WeakValueDictionary

from ..protocol import jsontext
from ..turn.journal import values

_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def flatten(value: object, declared: Callable[[], object] = lambda: None) -> list[Any]:
    """Return the arguments for ``rebuild``, or raise if it would not give the same value.

    :param declared: Gives a type that names the classes inside it, if there is one.
    """
    kind = type(value)
    text, encoding = values.dump(value, lambda: GenericAlias(tuple, (kind, declared())))
    _classes[name_of_class(kind)] = kind
    return [name_of_class(kind), encoding, jsontext.parse(text)]


def rebuild(
    name: str, encoding: str, stored: Any, declared: Callable[[], object] = lambda: None
) -> Any:
    def both() -> object:
        return GenericAlias(tuple, (_class_named(name), declared()))

    return values.load(jsontext.encode(stored), encoding, both)


def _class_named(name: str) -> type | None:
    if name not in _classes:
        found: list[type] = [object]
        for kind in found:
            derived: list[type] = type.__subclasses__(kind)
            found += (each for each in derived if each.__base__ is kind)
            if name_of_class(kind) == name:
                _classes[name] = kind
    return _classes.get(name)


def name_of_class(kind: type) -> str:
    return f"{getattr(kind, '__module__', '')}.{kind.__qualname__}"
