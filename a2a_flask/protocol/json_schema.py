"""Finding one's way in a JSON Schema. It may be a peer's, so nothing in it is taken on trust."""

import json
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple, TypeAlias
from urllib.parse import unquote

#: The way from a JSON value to a place inside it.
Keys: TypeAlias = tuple[str | int, ...]
#: Places, each with the types that it may have.
WrongTypes: TypeAlias = list[tuple[Keys, list[str]]]

_MAX_HOPS: Final = 500
_TYPES: Final = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_BOUNDS: Final = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}


def pointer(keys: Iterable[str | int]) -> str:
    """Return the JSON Pointer (RFC 6901) for a place."""
    return "".join(f"/{str(key).replace('~', '~0').replace('/', '~1')}" for key in keys)


def keys_of(json_pointer: str) -> list[str]:
    return [key.replace("~1", "/").replace("~0", "~") for key in json_pointer.split("/")[1:]]


def member(holder: object, key: str, kind: type[Any]) -> Any:
    """Return an object's member if it is of this kind, and otherwise an empty one."""
    found = holder.get(key) if isinstance(holder, dict) else None
    return found if isinstance(found, kind) else kind()


class Option(NamedTuple):
    """One of the things that a schema allows, with no reference or union left at its top."""

    keywords: dict[str, Any]
    #: Empty if it allows any.
    types: list[str]
    #: The way to it from that schema.
    way: Keys

    def admits(self, value: object) -> bool:
        """Whether the value is of one of its types. To JSON Schema, 3.0 is an integer."""
        if not self.types or _TYPES[type(value)] in self.types:
            return True
        if type(value) is float:
            return value.is_integer() and "integer" in self.types
        return type(value) is int and "number" in self.types

    def rules_out(self, value: Any) -> bool:
        """Whether a value of its type is plainly not this option, without a look inside it."""
        keywords = self.keywords
        if self.choices and value not in self.choices:
            return True
        if isinstance(value, dict):
            is_closed = keywords.get("additionalProperties") is False
            known = member(keywords, "properties", dict)
            return (is_closed and not value.keys() <= known.keys()) or any(
                isinstance(name, str) and name not in value
                for name in member(keywords, "required", list)
            )
        if isinstance(value, str | list):
            unit = "Length" if isinstance(value, str) else "Items"
            keywords = {f"{end}imum": keywords.get(end + unit) for end in ("min", "max")}
            value = len(value)
        return type(value) in (int, float) and any(
            isinstance(limit := keywords.get(name), int | float) and not holds(value, limit)
            for name, holds in _BOUNDS.items()
        )

    @property
    def choices(self) -> list[Any]:
        """The only values that it allows, if it lists them."""
        keywords = self.keywords
        return [keywords["const"]] if "const" in keywords else member(keywords, "enum", list)

    def inside(self, key: str | int) -> tuple[object, Keys]:
        """Return the schema of a member or an item, and the way to it."""
        if isinstance(key, str):
            if key in (properties := member(self.keywords, "properties", dict)):
                return properties[key], ("properties", key)
            return self.keywords.get("additionalProperties"), ("additionalProperties",)
        if key < len(first := member(self.keywords, "prefixItems", list)):
            return first[key], ("prefixItems", key)
        return self.keywords.get("items"), ("items",)


def _names_of(options: list[Option]) -> list[str]:
    return list(dict.fromkeys(name for each in options for name in each.types))


class JsonSchema:
    """A schema document. Only references within it are followed."""

    def __init__(self, root: object) -> None:
        self.root = root
        self._options: dict[int, list[Option]] = {}
        self._plain: dict[int, set[type]] = {}

    def options(self, schema: object) -> list[Option]:
        """Return the alternatives that a schema inside this document allows."""
        if id(schema) not in self._options:
            self._options[id(schema)] = self._unfold(schema)
        return self._options[id(schema)]

    def wrong_types(self, value: object, most: int) -> WrongTypes:
        """Return the first places whose values are of the wrong JSON type.

        A value in a union must have the types of an alternative that it could be.
        """
        # Without this, a union that contains itself takes twice as long with each level.
        known: dict[tuple[int, Keys], WrongTypes] = {}

        def check(schema: object, value: object, keys: Keys) -> WrongTypes:
            options = self.options(schema)
            fitting = [option for option in options if option.admits(value)]
            if not fitting:
                return [(keys, _names_of(options))]
            if len(options) > 1:
                likely = [option for option in fitting if self._may_be(option, value)]
                others = [each for each in options if not each.admits(value)]
                if likely:
                    fitting = likely
                elif not isinstance(value, dict | list) and set(_names_of(others)) - {"null"}:
                    # It could pass only by being taken for another type, as "yes" is for true.
                    listed = [json.dumps(choice) for each in fitting for choice in each.choices]
                    return [(keys, _names_of(others) + listed)]
            if not isinstance(value, dict | list):
                return []
            if len(fitting) == 1:
                return check_inside(fitting[0], value, keys)
            if (place := (id(schema), keys)) not in known:
                known[place] = min((check_inside(each, value, keys) for each in fitting), key=len)
            return known[place]

        def check_inside(option: Option, value: Any, keys: Keys) -> WrongTypes:
            found: WrongTypes = []
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                inner = option.inside(key)[0]
                if inner and type(item) not in self._plain_types(inner):
                    found += check(inner, item, (*keys, key))
                    if len(found) >= most:
                        break
            return found[:most]

        return check(self.root, value, ())

    def missing(self, value: object) -> Iterator[Keys]:
        """Yield the required members that a value lacks, as far as one option is plain."""
        pending: list[tuple[object, Any, Keys]] = [(self.root, value, ())]
        while pending:
            schema, inner, keys = pending.pop()
            fitting = [option for option in self.options(schema) if option.admits(inner)]
            if len(fitting) != 1 or not isinstance(inner, dict | list):
                continue
            if isinstance(inner, dict):
                required = member(fitting[0].keywords, "required", list)
                yield from ((*keys, name) for name in required if name not in inner)
            for key in reversed(inner if isinstance(inner, dict) else range(len(inner))):
                pending.append((fitting[0].inside(key)[0], inner[key], (*keys, key)))

    def visits(self, value: object) -> tuple[int, int]:
        """Count the members and items seen by a check that tries every alternative of an anyOf.

        Returns that count, and what it would be if nothing were checked twice by one schema.
        """
        known: dict[tuple[int, int], int] = {}
        distinct = 0

        def count(schema: object, value: Any) -> int:
            nonlocal distinct
            if (place := (id(schema), id(value))) not in known:
                options = [each for each in self.options(schema) if each.admits(value)]
                members = value.items() if isinstance(value, dict) else enumerate(value)
                holders = [(key, item) for key, item in members if isinstance(item, (dict, list))]
                counts = [
                    len(value)
                    + sum(
                        count(inner, item)
                        for key, item in holders
                        if (inner := each.inside(key)[0])
                    )
                    for each in options
                ]
                distinct += len(value) * len(options)
                is_tagged = any("oneOf" in each.way for each in options)
                known[place] = max(counts) if is_tagged else sum(counts)
            return known[place]

        return count(self.root, value) if isinstance(value, (dict, list)) else 0, distinct

    def way_to(self, keys: Keys) -> Keys:
        """Return the way to the schema for a place in a value, as far as there is just one."""
        schema, way = self.root, list[str | int]()
        for key in keys:
            holder: object = {} if isinstance(key, str) else []
            options = [option for option in self.options(schema) if option.admits(holder)]
            if len(options) != 1:
                break
            schema, step = options[0].inside(key)
            if schema is None:
                break
            way += options[0].way + step
        return tuple(way)

    def _plain_types(self, schema: object) -> set[type]:
        """The scalar types of which a schema takes every value to be of the right type."""
        if id(schema) not in self._plain:
            options = self.options(schema)
            real = [option for option in options if option.types != ["null"]]
            scalars = (None, False, 0, 0.5, "") if len(real) == 1 else ()
            self._plain[id(schema)] = {
                type(s) for s in scalars if any(o.admits(s) for o in options)
            }
        return self._plain[id(schema)]

    def _may_be(self, option: Option, value: object) -> bool:
        """Whether nothing rules an option out, in the value or in a member such as its tag."""
        members = value.items() if isinstance(value, dict) else ()
        return not option.rules_out(value) and not any(
            all(each.rules_out(item) for each in self.options(option.inside(key)[0]))
            for key, item in members
        )

    def _unfold(self, schema: object) -> list[Option]:
        found = []
        queue: deque[tuple[object, dict[str, Any], Keys]] = deque([(schema, {}, ())])
        for _ in range(_MAX_HOPS):
            inner, outer, way = queue.popleft()
            own = inner if isinstance(inner, dict) else {}
            branches = self._branches(own)
            keywords = own | outer
            for name in ("$ref", "allOf", "anyOf", "oneOf"):
                keywords.pop(name, None)
            queue += ((branch, keywords, way + step) for branch, step in branches[:_MAX_HOPS])
            if not branches:
                named = member(keywords, "type", list) or [keywords.get("type")]
                found.append(Option(keywords, [n for n in named if n in _TYPES.values()], way))
            if not queue:
                return found
        return [Option({}, [], ())]

    def _branches(self, schema: dict[str, Any]) -> list[tuple[object, Keys]]:
        if reference := member(schema, "$ref", str):
            target = self.root if reference == "#" or reference.startswith("#/") else None
            for key in keys_of(unquote(reference)):
                target = member(target, key, dict)
            return [(target, ("$ref",))]
        for name in ("anyOf", "oneOf", "allOf"):
            listed = member(schema, name, list)
            if listed and (name != "allOf" or len(listed) == 1):
                return [(each, (name, index)) for index, each in enumerate(listed[:_MAX_HOPS])]
        return []
