"""The JSON Schema of a marshmallow schema. apispec makes it, as OpenAPI 3.1 uses draft 2020-12."""

import json
import re
from collections import Counter
from decimal import Decimal
from enum import Enum
from typing import Any, Final

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin, resolver
from apispec.ext.marshmallow.openapi import OpenAPIConverter
from marshmallow import Schema, fields, validate

#: That of a double. To write out the digits of 1e999999 takes minutes.
MAX_EXPONENT: Final = 308
#: An escape, a class of characters, or the opening of a group of a special kind.
_REGEX_TOKEN: Final = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\(\?(?:P<\w+>|<?.)|[*+?}]\+", re.S)


def json_schema_of(schema: Schema, output: bool) -> dict[str, Any]:
    """Return a document that stands alone, for what the schema loads or, for ``output``, dumps."""
    uses: Counter[str] = Counter()

    def unique_name(nested: Any) -> str:
        name = resolver(nested)
        uses[name] += 1
        return name if uses[name] == 1 else f"{name}-{uses[name]}"

    plugin = MarshmallowPlugin(unique_name)
    plugin.Converter = _OutputConverter if output else _InputConverter
    spec = APISpec("", "", "3.1.0", [plugin])
    assert plugin.converter
    top: dict[str, Any] = plugin.converter.resolve_nested_schema(schema)  # type: ignore[no-untyped-call]
    text = json.dumps([top, spec.components.schemas], default=_plain)
    text = text.replace('"$ref": "#/components/schemas/', '"$ref": "#/$defs/')
    top, definitions = json.loads(text)
    if reference := top.get("$ref"):
        # Whoever reads the card looks for the fields at the top.
        name, recurs = reference.removeprefix("#/$defs/"), text.count(json.dumps(reference)) > 1
        top = definitions[name] if recurs else definitions.pop(name)
    return {**top, "$defs": definitions} if definitions else top


def as_json(dumped: object) -> Any:
    """Return what marshmallow has dumped as plain JSON. It leaves a ``Decimal`` as it is."""
    return json.loads(json.dumps(dumped, default=_plain, allow_nan=False))


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        if value.adjusted() > MAX_EXPONENT:
            raise ValueError("a decimal is too large to be written as a number")
        return int(value) if value == value.to_integral_value() else float(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _pattern_of(regex: re.Pattern[Any]) -> str | None:
    """Return a pattern for what ``regex.match`` takes, unless only Python can say that.

    JSON Schema's patterns are JavaScript's, have no flags, and may match anywhere in a string.
    """

    def respelled(found: re.Match[str]) -> str:
        token = found[0]
        if token.startswith("(?P<"):
            return "("
        if token[0] not in "\\[" and token not in ("(?:", "(?=", "(?!", "(?<=", "(?<!"):
            raise ValueError(token)
        return {r"\A": "^", r"\Z": "$", r"\z": "$"}.get(token, token)

    if regex.flags & ~(re.UNICODE | re.ASCII) or not isinstance(regex.pattern, str):
        return None
    try:
        pattern = _REGEX_TOKEN.sub(respelled, regex.pattern)
    except ValueError:
        return None
    is_anchored = pattern.startswith("^") and "|" not in pattern
    return pattern if is_anchored else f"^(?:{pattern})"


def _choice(field: fields.Field[Any], value: object) -> object:
    """A validator compares loaded values, such as dates. The card needs them as they are sent."""
    if isinstance(value, str | int | float | Decimal | None) and not isinstance(value, Enum):
        return value
    return field.serialize("", value, lambda given, *_: given)


class _InputConverter(OpenAPIConverter):
    """Says what marshmallow really takes, where apispec's own account differs."""

    output = False

    def fields2jsonschema(self, fields: dict[str, Any], *, partial: Any = None) -> Any:
        unused = "load_only" if self.output else "dump_only"
        used = {name: field for name, field in fields.items() if not getattr(field, unused)}
        return super().fields2jsonschema(used, partial=partial)  # type: ignore[no-untyped-call]

    def field2property(self, field: fields.Field[Any]) -> dict[str, Any]:
        found = super().field2property(field)
        found = {
            key: value for key, value in found.items() if value is not None or key == "default"
        }
        if choices := self.field2choices(field).get("enum"):
            del found["enum"]
            if not any(isinstance(each, validate.ContainsOnly) for each in field.validators):
                found["enum"] = [_choice(field, each) for each in choices]
            elif isinstance(field, fields.List):
                items = [_choice(field.inner, each) for each in choices if each is not None]
                found["items"]["enum"] = items
        if isinstance(field, fields.Number):
            self._mend_number(field, found)
        return found

    def field2pattern(self, field: fields.Field[Any], **_: Any) -> dict[str, Any]:
        regexes = (getattr(each, "regex", None) for each in field.validators)
        patterns = (_pattern_of(each) for each in regexes if isinstance(each, re.Pattern))
        rules = [{"pattern": each} for each in patterns if each]
        return {"allOf": rules} if len(rules) > 1 else next(iter(rules), {})

    def _mend_number(self, field: fields.Number[Any], found: dict[str, Any]) -> None:
        ranges = [each for each in field.validators if isinstance(each, validate.Range)]
        for end in ("min", "max") if ranges else ():
            found.pop(f"{end}imum", None)
            for each in ranges:
                keyword = end if getattr(each, f"{end}_inclusive") else f"exclusive{end.title()}"
                if (limit := getattr(each, end)) is not None:
                    found[f"{keyword}imum"] = limit
        null = [{"type": "null"}] if field.allow_none else []
        if self.output and field.as_string:
            found["type"] = ["string", "null"] if null else "string"
            found.pop("enum", None)
        elif not self.output and (field.as_string or isinstance(field, fields.Decimal)):
            # Only a string keeps all the digits of a decimal.
            found.pop("type", None)
            number = "integer" if isinstance(field, fields.Integer) else "number"
            found["anyOf"] = [{"type": number}, {"type": "string"}, *null]


class _OutputConverter(_InputConverter):
    output = True
