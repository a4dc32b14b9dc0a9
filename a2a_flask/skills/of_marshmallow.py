"""An author's marshmallow schema. apispec makes its JSON Schema, in draft 2020-12."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Any, Final

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin, resolver
from apispec.ext.marshmallow.openapi import OpenAPIConverter
from marshmallow import Schema, ValidationError, fields, validate
from marshmallow.exceptions import SCHEMA

from ..protocol.codec import clone
from ..protocol.json_schema import Keys
from .schema import DataSchema, MisfitError, Problem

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


class MarshmallowData(DataSchema):
    def __init__(self, schema: Schema, output: bool) -> None:
        super().__init__(json_schema_of(schema, output))
        self._schema = schema
        self._output = output

    def _load(self, data: Any) -> Any:
        if extremes := list(_extreme_decimals(self._schema, data, ())):
            raise MisfitError(extremes)
        try:
            return self._schema.load(clone(data))
        except ValidationError as error:
            raise MisfitError(self._problems(error.messages, self._schema, ())) from None

    def _dump(self, value: Any) -> object:
        # marshmallow looks for attributes on anything, and would dump these as an empty object.
        if isinstance(value, (str, bytes, int, float, Mapping if self._schema.many else list)):
            raise MisfitError([Problem((), f"Must not be a {type(value).__name__}")])
        try:
            data = as_json(self._schema.dump(value))
        except (AttributeError, ArithmeticError, TypeError, ValueError) as error:
            # It may be JSON already, with a string for a date. If not, loading names the field.
            try:
                data = as_json(self._schema.dump(self._load(value)))
            except MisfitError as misfit:
                raise (misfit if misfit.problems else error) from None
        # Dumping checks nothing.
        if problems := list(self._problems(self._schema.validate(data), self._schema, ())):
            raise MisfitError(problems)
        return data

    def _pin(self, data: Any, value: Any) -> object:
        return _pinned(self._schema, data)

    def _problems(self, messages: Any, owner: object, keys: Keys) -> Iterator[Problem]:
        """Flatten marshmallow's tree of messages, which are about the schema or field ``owner``."""
        if not isinstance(messages, Mapping):
            texts = messages if isinstance(messages, list) else [messages]
            yield Problem(keys, " ".join(map(str, texts)))
            return
        for key, inner in messages.items():
            if key == SCHEMA:
                yield from self._problems(inner, None, keys)
            elif isinstance(owner, fields.Mapping) and isinstance(inner, Mapping):
                for of_key_or_value in inner.values():
                    yield from self._problems(of_key_or_value, owner.value_field, (*keys, key))
            else:
                field = _inside(owner, key)
                one_way = isinstance(field, fields.Field) and (field.dump_only or field.load_only)
                # Output is checked by reading it back, which such a field cannot be.
                if not (self._output and one_way):
                    yield from self._problems(inner, field, (*keys, key))


def _inside(owner: object, key: str | int) -> object:
    """Return the field or schema for one of the members or items of another."""
    if isinstance(owner, fields.Nested):
        owner = owner.schema
    if isinstance(owner, Schema) and isinstance(key, str):
        if (field := owner.fields.get(key)) and not field.data_key:
            return field
        return next((f for name, f in owner.fields.items() if (f.data_key or name) == key), None)
    if isinstance(owner, fields.Tuple):
        return dict(enumerate(owner.tuple_fields)).get(key)  # type: ignore[arg-type]
    return owner.inner if isinstance(owner, fields.List) else owner


def _extreme_decimals(owner: object, data: object, keys: Keys) -> Iterator[Problem]:
    """Find the decimals that are a few characters as sent, and any number of them written out."""
    if isinstance(owner, fields.Pluck):
        owner = owner.schema.fields[owner.field_name]
    if owner and isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(owner, fields.Mapping):
                yield from _extreme_decimals(owner.key_field, key, (*keys, key))
                yield from _extreme_decimals(owner.value_field, item, (*keys, key))
            elif _may_be_extreme(item):
                yield from _extreme_decimals(_inside(owner, key), item, (*keys, key))
    elif isinstance(owner, fields.Decimal) and isinstance(data, str | int | Decimal):
        with suppress(InvalidOperation):
            if abs(Decimal(data).adjusted()) > MAX_EXPONENT:
                yield Problem(keys, f"Its exponent must be from -{MAX_EXPONENT} to {MAX_EXPONENT}")


def _may_be_extreme(item: object) -> bool:
    if isinstance(item, int):
        return item.bit_length() > MAX_EXPONENT
    return bool(item) and not isinstance(item, float)


def _pinned(owner: object, data: Any) -> object:
    schema = owner.schema if isinstance(owner, fields.Nested) else owner
    if isinstance(data, list) and isinstance(schema, Schema | fields.List):
        return [_pinned(_inside(schema, 0), item) for item in data]
    if not (isinstance(data, dict) and isinstance(schema, Schema)):
        return data
    pinned = dict(data)
    for name, field in schema.load_fields.items():
        key = field.data_key or name
        if key in data:
            if isinstance(data[key], (dict, list)):
                pinned[key] = _pinned(field, data[key])
        elif callable(field.load_default) and (default := field.load_default()):
            pinned[key] = as_json(field.serialize(name, default, lambda made, *_: made))
    return pinned
