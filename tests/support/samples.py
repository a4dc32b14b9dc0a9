"""Random protocol messages, and random damage to JSON. Everything follows from the seed."""

import copy
import dataclasses
import types
import typing
from datetime import UTC, datetime, timedelta
from enum import IntEnum

from a2a_flask import protocol as p

MODELS = [
    model
    for name in p.__all__
    if isinstance(model := getattr(p, name), type) and dataclasses.is_dataclass(model)
]
TEXTS = ["a", "two words", "Grüße", "😀", "\x00", '"\\', "\u2028\r\n", "null", "7", "value"]
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 1.0, 1.5, 2**31, 2**64, 1e308),
    *("", " ", "x", "1", "-1", "\x00", "😀" * 300, "%", "../..", "ROLE_AGENT", "agent"),
    *("TASK_STATE_WORKING", "0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00Z"),
    *("9999-12-31T23:59:59.999999999Z", "http://[", "http://127.0.0.1:99999", "===="),
    *([], [None], [[]], [{}], ["x"], {}, {"": None}, {"value": {}}, {"_schema": 1}, {"text": 1}),
]


def random_json(random, depth=2):
    """Its integers are ones that protobuf's doubles can hold."""
    kind = random.randrange(4 if depth else 2)
    if kind == 0:
        return random.choice([None, True, False, 0, -3, 2**53, 0.25, 1e300])
    if kind == 1:
        return random.choice(["", *TEXTS])
    if kind == 2:
        return [random_json(random, depth - 1) for _ in range(random.randrange(3))]
    return random_object(random, depth)


def random_object(random, depth=2):
    keys = random.sample(TEXTS, random.randrange(3))
    return {key: random_json(random, depth - 1) for key in keys}


def random_message(random, model):
    """A valid instance of a protocol dataclass."""
    hints, members = typing.get_type_hints(model), dataclasses.fields(model)
    choices = [member for member in members if member.metadata.get("one_of")]
    chosen = random.choice(choices) if choices else None
    values = {}
    for member in members:
        required = member.metadata.get("required", False)
        if required or member is chosen or (member not in choices and random.random() < 0.6):
            values[member.name] = _random_value(random, hints[member.name], required)
    return model(**values)


def _random_value(random, hint, filled):
    if isinstance(hint, types.UnionType):
        hint = typing.get_args(hint)[0]
    if hint is typing.Any:
        return p.JSON_NULL if (value := random_json(random)) is None else value
    if hint == dict[str, typing.Any]:
        return random_object(random)
    if typing.get_origin(hint) in (list, dict):
        inner = typing.get_args(hint)[-1]
        items = [_random_value(random, inner, False) for _ in range(random.randint(filled, 2))]
        is_list = typing.get_origin(hint) is list
        return items if is_list else {random.choice(TEXTS): item for item in items}
    if hint is datetime:
        step = random.choice([1, 1000, 1_000_000])
        return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(0, 0, step * random.randrange(10**9))
    if hint is bytes:
        return random.randbytes(random.randrange(8))
    if issubclass(hint, IntEnum):
        return random.choice(list(hint)[filled:])
    plain = {str: ["", *TEXTS][filled:], bool: [True, False], int: [0, 1, -(2**31), 2**31 - 1]}
    return random.choice(plain[hint]) if hint in plain else random_message(random, hint)


def mutated(random, document):
    """A copy with one member, at any depth, removed, replaced, respelled or misplaced."""
    holder = [copy.deepcopy(document)]
    places = list(_places(holder))
    parent, key = random.choice(places)
    change = random.randrange(8) if parent is not holder else None
    if change == 0:
        del parent[key]
    elif change in (1, 2) and isinstance(key, str):
        snake_case = "".join(f"_{c.lower()}" if c.isupper() else c for c in key)
        parent[snake_case] = parent.pop(key) if change == 1 else random.choice([parent[key], "x"])
    elif change == 3 and isinstance(key, str):
        other_parent, other_key = random.choice(places)
        parent[str(other_key)] = copy.deepcopy(other_parent[other_key])
    else:
        parent[key] = copy.deepcopy(random.choice(ODD_VALUES))
    return holder[0]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
