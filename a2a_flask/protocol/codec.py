"""Messages to and from JSON values, and copies of them.

marshmallow's bookkeeping costs ten times the conversions themselves, so each schema is turned
into a plain reader and writer over the same fields. Whatever the reader cannot take goes to the
schema, which alone words the errors.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from marshmallow import ValidationError, fields

from . import jsontext
from .errors import InvalidParamsError
from .fields import Bytes, Enumeration, Repeated, Scalar, Value
from .messages import JSON_NULL
from .schemas import MessageSchema, camel_case, keeps_empty, schema_for, violations

T = TypeVar("T")
_Convert = Callable[[Any], Any]


def load(model: type[T], document: object) -> T:
    """Read parsed ProtoJSON as a ``model``. Raises ``InvalidParamsError``, naming each field."""
    message: T
    kind: type = model
    try:
        message = _reader(kind)(document)
    except ValidationError:
        try:
            message = schema_for(kind).load(document)  # type: ignore[arg-type]
        except ValidationError as error:
            raise InvalidParamsError(violations=dict(violations(error.messages))) from None
    return message


def dump(message: Any) -> dict[str, Any]:
    """A protocol dataclass as ProtoJSON, ready for ``json.dumps``."""
    document: dict[str, Any] = _writer(message.__class__, False)(message)
    return document


def dump_raw(message: Any) -> dict[str, Any]:
    """Like ``dump``, but files are left for ``jsontext`` to encode as it writes."""
    document: dict[str, Any] = _writer(message.__class__, True)(message)
    return document


def clone(value: T) -> T:
    """Return a copy of a message, or of JSON, that shares nothing mutable with it."""
    copy: Any = value
    if type(copy) is list:
        copy = list(map(clone, copy))
    elif type(copy) is dict:
        copy = {key: clone(member) for key, member in copy.items()}
    elif names := getattr(type(value), "__dataclass_fields__", None):
        copy = object.__new__(type(value))
        for name in names:
            member = getattr(value, name)
            if member is not None and type(member) is not str:
                # These may be megabytes, for which a walk in Python would hold up the process.
                is_json = name in ("data", "metadata") and member is not JSON_NULL
                member = jsontext.copy(member) if is_json else clone(member)
            setattr(copy, name, member)
    return cast(T, copy)


@cache
def _reader(model: Any) -> _Convert:
    schema = schema_for(model)
    by_key = {
        key: (name, _field_reader(field), isinstance(field, Value))
        for name, field in schema.fields.items()
        for key in (name, camel_case(name))
    }
    required = [name for name, field in schema.fields.items() if field.required]
    one_of = frozenset(schema.one_of)

    def read(document: Any) -> Any:
        if not isinstance(document, dict):
            raise ValidationError("not an object")
        values = {}
        for key, value in document.items():
            if key in by_key:
                name, convert, takes_null = by_key[key]
                if name in values:
                    raise ValidationError("two spellings")
                if value is not None or takes_null:
                    values[name] = convert(value)
        for name in required:
            if not values.get(name):
                raise ValidationError("missing")
        if one_of and len(one_of.intersection(values)) != 1:
            raise ValidationError("not exactly one")
        return model(**values)

    return read


def _field_reader(field: fields.Field[Any]) -> _Convert:
    if isinstance(field, Scalar):
        return field.read
    if isinstance(field, Repeated):
        read_item, check = _field_reader(field.inner), field.check
        return lambda items: list(map(read_item, check(items)))
    if isinstance(field, fields.Nested) and isinstance(field.schema, MessageSchema):
        return _reader(field.schema.model)
    return field.deserialize


@cache
def _writer(model: Any, raw: bool) -> _Convert:
    writers = [
        (name, camel_case(name), keeps_empty(field), _field_writer(field, raw))
        for name, field in schema_for(model).fields.items()
    ]

    def write(message: Any) -> dict[str, Any]:
        document = {}
        for name, key, even_if_empty, convert in writers:
            value = getattr(message, name)
            if value is not None and (even_if_empty or value):
                document[key] = convert(value)
        return document

    return write


def _field_writer(field: fields.Field[Any], raw: bool) -> _Convert:
    if isinstance(field, Repeated):
        write_item = _field_writer(field.inner, raw)
        return lambda items: list(map(write_item, items))
    if raw and isinstance(field, Bytes):
        return jsontext.file
    if isinstance(field, Enumeration):
        return field.names.__getitem__
    if isinstance(field, Scalar):
        return field.write
    if isinstance(field, fields.Nested) and isinstance(field.schema, MessageSchema):
        return _writer(field.schema.model, raw)
    return lambda value: field.serialize("value", {"value": value})
