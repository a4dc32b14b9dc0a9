"""An agent's JSON Schema as a form: the fields that a person reads about, and fills in."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Final

import click

from ..protocol import jsontext
from ..protocol.errors import A2AError
from ..protocol.json_schema import JsonSchema, Option, member
from .terminal import Terminal, one_line

_MAX_DEPTH: Final = 6
_MAX_LINES: Final = 200
_SIMPLE: Final = ("string", "integer", "number", "boolean")


@dataclass(frozen=True)
class Field:
    """One place in a value. The whole value is a field too, with an empty ``path``."""

    document: JsonSchema
    schema: object
    path: str = ""
    required: bool = True
    #: The fields that it is inside of.
    outer: tuple["Field", ...] = ()

    @classmethod
    def whole(cls, schema: object) -> "Field":
        return cls(JsonSchema(schema), schema)

    @cached_property
    def _options(self) -> list[Option]:
        options = self.document.options(self.schema)
        return [option for option in options if option.types != ["null"]] or options

    @property
    def keywords(self) -> dict[str, Any]:
        return self._options[0].keywords

    @property
    def nullable(self) -> bool:
        return any("null" in option.types for option in self.document.options(self.schema))

    @cached_property
    def choices(self) -> list[Any]:
        """Its values, if they can be listed."""
        listed = [option.choices for option in self._options]
        return [v for values in listed for v in values if v is not None] if all(listed) else []

    @cached_property
    def kind(self) -> str:
        """A JSON type, "decimal", "choice", or "JSON" for what cannot be taken apart."""
        types = {name for option in self._options for name in option.types} - {"null"}
        if self.choices:
            return "choice"
        if types == {"number", "string"}:
            return "decimal"
        if len(types) == 1 and (name := min(types)) in _SIMPLE:
            return name
        if len(self._options) > 1 or len(self.outer) > _MAX_DEPTH:
            return "JSON"
        if (properties := member(self.keywords, "properties", dict)) and types <= {"object"}:
            recurs = any(each.keywords.get("properties") is properties for each in self.outer)
            return "JSON" if recurs else "object"
        return "array" if types == {"array"} and "prefixItems" not in self.keywords else "JSON"

    def members(self) -> Iterator[tuple[str, "Field"]]:
        required = member(self.keywords, "required", list)
        for name, schema in member(self.keywords, "properties", dict).items():
            path = f"{self.path}.{name}" if self.path else name
            field = Field(self.document, schema, path, name in required, (*self.outer, self))
            if not field.keywords.get("readOnly"):
                yield name, field

    def item(self, index: int | str = "") -> "Field":
        items = self.keywords.get("items")
        return Field(self.document, items, f"{self.path}[{index}]", False, (*self.outer, self))

    @property
    def description(self) -> str:
        return one_line(member(self.keywords, "description", str))

    @property
    def expects(self) -> str:
        """What to enter, in a word or two."""
        if self.kind == "choice":
            return " | ".join(map(spelled, self.choices))
        if self.kind == "string":
            return member(self.keywords, "format", str) or "text"
        if self.kind == "array":
            return f"list of {self.item().expects}"
        return {"boolean": "yes | no", "decimal": "number"}.get(self.kind, self.kind)


def spelled(value: object) -> str:
    """Return a value as a person would type it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def field_lines(schema: object) -> list[str]:
    """Return a line for each field of a schema."""
    lines = list(islice(_lines(Field.whole(schema)), _MAX_LINES + 1))
    return [*lines[:_MAX_LINES], "..."] if len(lines) > _MAX_LINES else lines


def _lines(field: Field) -> Iterator[str]:
    if field.path or field.kind != "object":
        facts = [field.expects]
        if (default := field.keywords.get("default")) is not None:
            facts.append(f"by default {spelled(default)}")
        elif not field.required:
            facts.append("optional")
        line = f"{field.path} ({', '.join(facts)})" if field.path else ", ".join(facts)
        yield one_line(f"{line}: {field.description}" if field.description else line)
    holder = field.item() if field.kind == "array" else field
    if holder.kind == "object":
        for _, inner in holder.members():
            yield from _lines(inner)


_LEFT_OUT: Final[Any] = object()
_CLEAR: Final = "-"
_TRUTHS: Final = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
FORM_HELP: Final = (
    "Enter alone keeps what is in [brackets], skips an optional field or ends a list. "
    f"{_CLEAR} empties a field, and Ctrl-C leaves the form."
)


class Filling:
    """Asks for a schema's fields one by one. Only their types are checked; the rest is the agent's.

    :param read: Shows a prompt, and returns the line that was entered.
    :param patient: Ask again after a wrong entry. A script's next line is for the next field.
    """

    def __init__(self, read: Callable[[str], str], terminal: Terminal, *, patient: bool) -> None:
        self._read = read
        self._terminal = terminal
        self._patient = patient

    def fill(self, schema: object, earlier: object = None) -> Any:
        """Return the value. What was entered ``earlier`` is offered again."""
        return self._value(Field.whole(schema), _LEFT_OUT if earlier is None else earlier)

    def _value(self, field: Field, earlier: Any) -> Any:
        if field.description and self._patient:
            self._terminal.progress(field.description)
        if field.kind == "object":
            return self._object(field, earlier)
        if field.kind == "array":
            return self._array(field, earlier if isinstance(earlier, list) else [])
        return self._entry(field, earlier)

    def _object(self, field: Field, earlier: Any) -> Any:
        known = earlier if isinstance(earlier, dict) else {}
        if field.nullable or not field.required:
            question = Field.whole({"type": "boolean"})
            if not self._entry(question, bool(known), f"Add {field.path}?"):
                return None if field.required else _LEFT_OUT
        values = {
            name: self._value(inner, known.get(name, _LEFT_OUT)) for name, inner in field.members()
        }
        return {name: value for name, value in values.items() if value is not _LEFT_OUT}

    def _array(self, field: Field, earlier: list[Any]) -> Any:
        items: list[Any] = []
        for offered in earlier:
            if (item := self._value(field.item(len(items)), offered)) is not _LEFT_OUT:
                items.append(item)
        while (item := self._value(field.item(len(items)), _LEFT_OUT)) is not _LEFT_OUT:
            items.append(item)
        return items if items or field.required else _LEFT_OUT

    def _entry(self, field: Field, earlier: Any, label: str = "") -> Any:
        offered = field.keywords.get("default") if earlier is _LEFT_OUT else earlier
        hint = (
            field.expects if field.required or offered is not None else f"{field.expects}, optional"
        )
        name = label or field.path or "value"
        prompt = f"{name} ({hint})" + ("" if offered is None else f" [{spelled(offered)}]")
        while True:
            line = self._read(f"{one_line(prompt)}: ")
            try:
                if line not in ("", _CLEAR):
                    return _parsed(field, line)
                if not line and earlier is not _LEFT_OUT:
                    return earlier
                return _empty(field, None if line else offered)
            except ValueError as error:
                if not self._patient:
                    raise click.UsageError(one_line(f"{name} {error}.")) from None
                self._terminal.warn(f"{name} {error}.")


def _empty(field: Field, default: object) -> Any:
    if default is not None:
        return default
    if field.nullable and (field.required or field.keywords.get("default") is not None):
        return None
    if field.required:
        raise ValueError("is required")
    return _LEFT_OUT


def _parsed(field: Field, line: str) -> Any:
    if field.kind in ("string", "decimal"):
        return "" if line == '""' else line
    if field.kind == "choice":
        exact = [each for each in field.choices if spelled(each) == line]
        close = [each for each in field.choices if spelled(each).casefold() == line.casefold()]
        if exact or len(close) == 1:
            return (exact or close)[0]
    elif field.kind == "boolean":
        if line.lower() in _TRUTHS:
            return _TRUTHS[line.lower()]
    else:
        with suppress(A2AError, ValueError):
            return jsontext.decode(line) if field.kind == "JSON" else _number(line, field.kind)
    examples = {"integer": "a whole number, such as 12", "number": "a number, such as 1250.5"}
    raise ValueError(f"must be {examples.get(field.kind, field.expects)}")


def _number(line: str, kind: str) -> float:
    number = int(line) if kind == "integer" or line.lstrip("+-").isdecimal() else float(line)
    jsontext.check(number)
    return number
