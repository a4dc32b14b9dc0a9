"""Messages to and from JSON values.

marshmallow's bookkeeping costs ten times the conversions themselves, so each schema is turned
into a plain reader and writer over the same fields. Whatever the reader cannot take goes to the
schema, which alone words the errors.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from marshmallow import ValidationError, fields

from . import jsontext
from .errors import InvalidParamsError
from .fields import Bytes, Enumeration, Repeated, Scalar, Value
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
    """Compiled, as a dataclass's methods are: a loop over the fields takes twice as long."""
    lines = ["def write(message):", "    document = {}"]
    scope: dict[str, Any] = {}
    for name, field in schema_for(model).fields.items():
        if isinstance(field, Repeated):
            convert = _value_writer(field.inner, raw)
            written = "[*value]" if convert is None else f"[*map(write_{name}, value)]"
        else:
            convert = _value_writer(field, raw)
            written = "value" if convert is None else f"write_{name}(value)"
        scope[f"write_{name}"] = convert
        present = " is not None" if keeps_empty(field) else ""
        lines.append(f"    if (value := message.{name}){present}:")
        lines.append(f"        document[{camel_case(name)!r}] = {written}")
    exec("\n".join([*lines, "    return document"]), scope)
    write: _Convert = scope["write"]
    return write


def _value_writer(field: fields.Field[Any], raw: bool) -> _Convert | None:
    """None for a value that is written as it is."""
    if raw and isinstance(field, Bytes):
        return jsontext.file
    if isinstance(field, Enumeration):
        return field.names.__getitem__
    if isinstance(field, Scalar):
        return None if type(field).write is Scalar.write else field.write
    if isinstance(field, fields.Nested) and isinstance(field.schema, MessageSchema):
        return _writer(field.schema.model, raw)
    return lambda value: field.serialize("value", {"value": value})
