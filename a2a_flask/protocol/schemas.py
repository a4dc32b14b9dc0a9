"""The marshmallow schema of each message, derived from its dataclass."""

import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar, Final

from marshmallow import EXCLUDE, Schema, ValidationError, fields, post_dump, post_load, pre_load

from . import fields as wire
from .messages import JSON_NULL

_SCALARS: Final[dict[Any, type[wire.Scalar]]] = {
    str: wire.Text,
    bool: wire.Flag,
    int: wire.Int32,
    bytes: wire.Bytes,
    datetime: wire.Timestamp,
    dict[str, Any]: wire.Struct,
    Any: wire.Value,
}
_PROBLEMS: Final = {"required": "is required", "null": "must not be null"}


@cache
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


class MessageSchema(Schema):
    """ProtoJSON's rules for a message as a whole. Fields carry the marks of ``presence``."""

    model: ClassVar[Any]
    error_messages = {"type": "must be an object"}  # noqa: RUF012

    class Meta:
        unknown = EXCLUDE
        register = False

    @property
    def one_of(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.metadata.get("one_of")]

    @pre_load
    def _respell(self, data: Any, **_: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {}
        for name, field in self.fields.items():
            key = camel_case(name)
            values = [data[spelling] for spelling in {key, name} if spelling in data]
            if isinstance(field, wire.Value):
                values = [JSON_NULL if value is None else value for value in values]
            values = [value for value in values if value is not None]
            if len(values) > 1 and values[0] != values[1]:
                raise ValidationError(f"is given twice, also as {name}", key)
            if values:
                known[key] = values[0]
        return known

    @post_load
    def _build(self, values: dict[str, Any], **_: Any) -> Any:
        if (choices := self.one_of) and sum(name in values for name in choices) != 1:
            raise ValidationError(f"must have exactly one of {', '.join(map(camel_case, choices))}")
        return self.model(**values)

    @post_dump(pass_original=True)
    def _omit_defaults(self, data: dict[str, Any], message: Any, **_: Any) -> dict[str, Any]:
        for name, field in self.fields.items():
            value = getattr(message, name)
            if value is None or not (value or keeps_empty(field)):
                del data[camel_case(name)]
        return data


def keeps_empty(field: fields.Field[Any]) -> bool:
    """Whether an empty value of the field is written out."""
    return bool(field.metadata.get("always") or field.metadata.get("optional"))


@cache
def schema_for(model: type[Any]) -> MessageSchema:
    """The marshmallow schema of a protocol dataclass."""
    hints = typing.get_type_hints(model)
    declared: dict[str, Any] = {"model": model}
    for member in dataclasses.fields(model):
        required = member.metadata.get("required", False)
        declared[member.name] = _field_for(
            hints[member.name],
            data_key=camel_case(member.name),
            required=required,
            validate=_not_empty if required else None,
            metadata={**member.metadata, "optional": member.default is None},
        )
    schema: MessageSchema = type(f"{model.__name__}Schema", (MessageSchema,), declared)()
    return schema


def _field_for(hint: Any, **options: Any) -> fields.Field[Any]:
    options["error_messages"] = {**_PROBLEMS, "invalid": "must be an object"}
    if isinstance(hint, types.UnionType):
        hint = typing.get_args(hint)[0]
    if hint in _SCALARS:
        return _SCALARS[hint](**options)
    if typing.get_origin(hint) is list:
        limit = options.get("metadata", {}).get("limit")
        return wire.Repeated(_field_for(typing.get_args(hint)[0]), limit, **options)
    if typing.get_origin(hint) is dict:
        return fields.Dict(values=_field_for(typing.get_args(hint)[1]), **options)
    if issubclass(hint, IntEnum):
        return wire.Enumeration(hint, **options)
    return fields.Nested(schema_for(hint), **options)


def _not_empty(value: object) -> None:
    if not value:
        raise ValidationError("must not be empty")


def violations(messages: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """marshmallow's tree of problems as pairs such as ``("message.parts[0]", "must ...")``."""
    if not isinstance(messages, Mapping):
        yield path, ", ".join(messages)
        return
    for key, inner in messages.items():
        if isinstance(key, int):
            yield from violations(inner, f"{path}[{key}]")
        elif key in ("_schema", "value"):
            yield from violations(inner, path)
        else:
            yield from violations(inner, f"{path}.{key}" if path else key)
