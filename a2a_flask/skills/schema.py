"""What the runtime needs of a schema, whichever library it was written with."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final, NamedTuple

from ..protocol.json_schema import JsonSchema, Keys

MAX_PROBLEMS: Final = 50
#: Checking a value takes microseconds, in which a gevent worker serves no one else.
MAX_VALUES: Final = 100_000
_LONGEST_KEY: Final = 100
_LONGEST_TEXT: Final = 300


class Problem(NamedTuple):
    """What is wrong at one place of a value."""

    keys: Keys
    text: str

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.keys))}: {self.text}" if self.keys else self.text


class MisfitError(ValueError):
    """A value does not fit its schema. It has one problem for each place, up to a limit."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        texts: dict[Keys, str] = {}
        for keys, text in problems:
            # The name of an unknown field is the caller's, and may be of any length.
            short = tuple(key[:_LONGEST_KEY] if isinstance(key, str) else key for key in keys)
            texts.setdefault(short, text[:_LONGEST_TEXT].removesuffix("."))
            if len(texts) == MAX_PROBLEMS:
                break
        self.problems = [Problem(*each) for each in texts.items()]
        super().__init__("; ".join(map(str, self.problems)))


class DataSchema(ABC):
    """Turns JSON into an author's values and back, and refuses what does not fit."""

    def __init__(self, json_schema: dict[str, Any]) -> None:
        self.json_schema = JsonSchema(json_schema)

    def load(self, data: object) -> Any:
        """Return JSON as the author's value, or raise ``MisfitError``."""
        if _has_too_many_values(data):
            raise MisfitError([Problem((), f"Must hold at most {MAX_VALUES:,} values in all")])
        # Both libraries take "yes" for true, and marshmallow 1.9 for 1. The JSON Schema does not.
        problems = self._wrong_types(data)
        if len(problems) < MAX_PROBLEMS:
            try:
                value = self._load(data)
            except MisfitError as misfit:
                problems[:0] = misfit.problems
        if problems:
            raise MisfitError(problems)
        return value

    def accept(self, data: object) -> object:
        """Check JSON that will be loaded again and again, each time as the same value.

        If functions make some of its defaults, such as today's date or a new id, this returns it
        completed with those, to be saved and loaded instead. Otherwise it returns None.
        """
        pinned = self._pin(data, self.load(data))
        if pinned != data:
            # A default need not pass its own field's validators.
            with suppress(MisfitError):
                self.load(pinned)
                return pinned
        return None

    def dump(self, value: object) -> object:
        """Return the author's value as JSON, or raise ``MisfitError``."""
        data = self._dump(value)
        if problems := self._wrong_types(data):
            raise MisfitError(problems)
        return data

    def _wrong_types(self, data: object) -> list[Problem]:
        found = self.json_schema.wrong_types(data, MAX_PROBLEMS)
        return [Problem(keys, f"Must be of type {' or '.join(types)}") for keys, types in found]

    @abstractmethod
    def _load(self, data: Any) -> Any:
        """Return a value that shares nothing with the data, which stays as it is."""

    @abstractmethod
    def _dump(self, value: Any) -> object: ...

    @abstractmethod
    def _pin(self, data: Any, value: Any) -> object:
        """Return the data with its generated defaults. ``value`` is what it has been loaded as."""


def _has_too_many_values(data: object) -> bool:
    values = [data]
    for value in values:
        if isinstance(value, (dict, list)):
            if len(values) + len(value) > MAX_VALUES:
                return True
            values += value.values() if isinstance(value, dict) else value
    return False
