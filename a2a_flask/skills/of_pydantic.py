"""A pydantic model as a ``DataSchema``. Only a program that has declared one imports this."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from typing import Any, Final

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticKnownError, SchemaValidator, core_schema

from ..protocol import jsontext
from ..protocol.json_schema import member
from .schema import MAX_PROBLEMS, DataSchema, MisfitError, Problem

#: How the errors of declared constraints begin. A wrong type is for the serializer to find.
_BROKEN_LIMITS: Final = (
    *("greater_than", "less_than", "multiple_of", "finite_number", "too_", "missing"),
    *("string_too_", "string_pattern", "bytes_too_", "decimal_max_", "decimal_whole_"),
    *("literal_error", "enum", "union_tag_invalid", "timezone_"),
)
#: The members of a core schema that hold no schema to validate by.
_OPAQUE: Final = ("config", "default", "expected", "members", "metadata", "serialization")
#: pydantic lists all errors or none, and that takes several times as long as finding them.
_MOST_LISTED: Final = 20_000
#: pydantic tries each member of a union, so each level of one inside another multiplies its work.
_SPARE_VISITS: Final = 50_000
_MOST_REPEATS: Final = 20


class PydanticData(DataSchema):
    def __init__(self, model: type[Any], output: bool) -> None:
        self._adapter = TypeAdapter(model)
        super().__init__(
            self._adapter.json_schema(mode="serialization" if output else "validation")
        )

    def _load(self, data: Any) -> Any:
        if self._may_branch:
            visits, distinct = self.json_schema.visits(data)
            if visits > _SPARE_VISITS + _MOST_REPEATS * distinct:
                raise MisfitError([Problem((), "Is nested too deeply in unions to be checked")])
        try:
            # As JSON, in which even a strict model takes a string for a date.
            return self._adapter.validate_json(jsontext.encode(data))
        except ValidationError as error:
            if (count := error.error_count()) <= _MOST_LISTED:
                raise MisfitError(_problems(error, data)) from None
        lacking = (Problem(keys, "Field required") for keys in self.json_schema.missing(data))
        raise MisfitError(chain([Problem((), f"Has {count:,} errors, too many to list")], lacking))

    def _dump(self, value: Any) -> object:
        try:
            model = self._adapter.validate_python(value, from_attributes=True, by_name=True)
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
            raise MisfitError(Problem(each["loc"], each["msg"]) for each in found) from None
        try:
            self._limits.validate_python(model)
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
            if broken := [each for each in found if each["type"].startswith(_BROKEN_LIMITS)]:
                raise MisfitError(Problem(each["loc"], each["msg"]) for each in broken) from None
        return self._adapter.dump_python(model, mode="json", by_alias=True, warnings="error")

    @cached_property
    def _may_branch(self) -> bool:
        """Whether it has a union of several kinds of object, or of array."""
        nodes = [self.json_schema.root]
        for node in nodes:
            if isinstance(node, dict | list):
                nodes += node.values() if isinstance(node, dict) else node
        unions = (self.json_schema.options(node) for node in nodes if member(node, "anyOf", list))
        holders: tuple[object, ...] = ({}, [])
        return any(sum(o.admits(each) for o in union) > 1 for union in unions for each in holders)

    @cached_property
    def _limits(self) -> SchemaValidator:
        """pydantic trusts an instance, though it may have been changed since it was checked."""
        return SchemaValidator(_limits_of(self._adapter.core_schema))

    def _pin(self, data: Any, value: Any) -> object:
        if isinstance(data, list) and isinstance(value, list) and len(data) == len(value):
            return list(map(self._pin, data, value))
        if not (isinstance(data, dict) and isinstance(value, BaseModel)):
            return data
        pinned = dict(data)
        for name, key, is_made in _fields_of(type(value)):
            if key in data:
                if isinstance(data[key], (dict, list)):
                    pinned[key] = self._pin(data[key], getattr(value, name))
            elif is_made and name not in value.model_fields_set:
                made = value.model_dump(mode="json", include={name}, by_alias=True)
                pinned.update((key, default) for default in made.values() if default)
        return pinned


@lru_cache(maxsize=256)
def _fields_of(model: type[BaseModel]) -> list[tuple[str, str, bool]]:
    """Each field's name, its key in JSON, and whether a function makes its default."""
    found = []
    for name, field in model.model_fields.items():
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        found.append((name, key, bool(field.default_factory)))
    return found


def _limits_of(node: Any) -> Any:
    """Return a core schema that checks the constraints of the values in instances, at any depth.

    It has none of the author's validators: they have run, and need not take their own results.
    """
    if type(node) in (list, tuple):
        return type(node)(map(_limits_of, node))
    if not isinstance(node, dict):
        return node
    if not isinstance(kind := node.get("type"), str):
        return {name: _limits_of(each) for name, each in node.items()}
    node = {key: each if key in _OPAQUE else _limits_of(each) for key, each in node.items()}
    if kind in ("model-fields", "dataclass-args", "typed-dict"):
        named = node["fields"]
        if kind == "dataclass-args":
            named = {each["name"]: each for each in named if not each.get("init_only")}
        members = {
            name: core_schema.typed_dict_field(each["schema"], required=each.get("required"))
            for name, each in named.items()
            if not each.get("serialization_exclude")
        }
        return core_schema.typed_dict_schema(members, ref=node.get("ref"))
    if kind in ("model", "dataclass"):
        inner = node["schema"]
        if inner["type"] == "typed-dict":
            inner["config"] = {**node.get("config", {}), "extra_fields_behavior": "ignore"}
        opened = partial(_members_of, node)
        return core_schema.no_info_before_validator_function(opened, inner, ref=node.get("ref"))
    if kind.startswith("function-"):
        # Some constraints are functions of pydantic's own.
        function = node["function"]["function"]
        home = getattr(getattr(function, "func", function), "__module__", None)
        if home == "pydantic._internal._validators":
            return node
    elif kind not in ("default", "json"):
        return node
    inner = node.get("schema") or core_schema.any_schema()
    return core_schema.chain_schema([inner], ref=node["ref"]) if "ref" in node else inner


def _members_of(node: dict[str, Any], instance: Any) -> Any:
    if not isinstance(instance, node["cls"]):
        raise PydanticKnownError("is_instance_of", {"class": node["cls"].__name__})
    if node["type"] == "dataclass":
        return {name: getattr(instance, name) for name in node["fields"] if hasattr(instance, name)}
    return instance.root if node.get("root_model") else vars(instance)


def _problems(error: ValidationError, data: object) -> Iterator[Problem]:
    listed = error.errors(include_url=False, include_input=False, include_context=False)
    # Each member of a union repeats the errors of one place.
    for found in islice(listed, MAX_PROBLEMS**2):
        keys, inside, location = [], data, found["loc"]
        missing = location[-1:] if found["type"] == "missing" else ()
        # A location also names the member of each union, which is no place in the data.
        for key in location[: len(location) - len(missing)]:
            holder: Any = inside
            if key in (range(len(holder)) if type(holder) is list else _names(holder)):
                keys.append(key)
                inside = holder[key]
        yield Problem((*keys, *missing), found["msg"].removeprefix("Value error, "))


def _names(holder: object) -> Any:
    return holder if isinstance(holder, dict) else ()
