"""A marshmallow schema as a shape."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from marshmallow import Schema, ValidationError, fields
from marshmallow.exceptions import SCHEMA

from ...protocol.json_schema import Keys
from .marshmallow_json import MAX_EXPONENT, as_json, json_schema_of
from .shape import MisfitError, Problem, Shape


class MarshmallowShape(Shape):
    def __init__(self, schema: Schema, output: bool) -> None:
        super().__init__(json_schema_of(schema, output))
        self._schema = schema
        self._output = output

    def _load(self, data: Any) -> Any:
        if extremes := list(_extreme_decimals(self._schema, data, ())):
            raise MisfitError(extremes)
        try:
            return self._schema.load(data)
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
            else:
                yield from _extreme_decimals(_inside(owner, key), item, (*keys, key))
    elif isinstance(owner, fields.Decimal) and isinstance(data, str | int | Decimal):
        with suppress(InvalidOperation):
            if abs(Decimal(data).adjusted()) > MAX_EXPONENT:
                yield Problem(keys, f"Its exponent must be from -{MAX_EXPONENT} to {MAX_EXPONENT}")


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
            pinned[key] = _pinned(field, data[key])
        elif callable(field.load_default) and (default := field.load_default()):
            pinned[key] = as_json(field.serialize(name, default, lambda made, *_: made))
    return pinned
