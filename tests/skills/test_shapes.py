"""Schemas of both libraries: their JSON Schemas, held against a validator, and their errors."""

import enum
import re
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from marshmallow import Schema, ValidationError, fields, pre_load, validate, validates_schema

from a2a_flask.skills import schema_of
from a2a_flask.skills.schema import MisfitError


class Cabin(enum.Enum):
    ECONOMY = "economy"
    BUSINESS = "business"


class PersonSchema(Schema):
    name = fields.String(required=True)
    guardian = fields.Nested(lambda: PersonSchema(), allow_none=True)


class TripSchema(Schema):
    day = fields.Date(required=True)
    nights = fields.Integer(load_default=2, validate=validate.Range(0, min_inclusive=False))
    cabin = fields.Enum(Cabin, by_value=True)
    insured = fields.Boolean(data_key="is/insured")
    budget = fields.Decimal(allow_none=True, validate=validate.Range(max=Decimal("99.5")))
    people = fields.List(fields.Nested(PersonSchema))
    extras = fields.Dict(keys=fields.String(), values=fields.Integer())
    meals = fields.List(fields.String(), validate=validate.ContainsOnly(["fish", "veg"]))


class Person(pydantic.BaseModel):
    name: str
    guardian: "Person | None" = None


class Trip(pydantic.BaseModel):
    day: date
    nights: int = pydantic.Field(2, gt=0)
    cabin: Cabin = Cabin.ECONOMY
    insured: bool = pydantic.Field(False, alias="is/insured")
    budget: Decimal | None = pydantic.Field(None, le=Decimal("99.5"))
    people: list[Person] = []
    extras: dict[str, int] = {}
    meals: list[Literal["fish", "veg"]] = []


both = pytest.mark.parametrize("trip", [TripSchema, Trip], ids=["marshmallow", "pydantic"])
DAY = {"day": "2030-01-31"}


def places(action, value):
    with pytest.raises(MisfitError) as caught:
        action(value)
    return {problem.keys for problem in caught.value.problems}


SCALARS = st.sampled_from([None, True, 0, 1, 3.0, 1.9, 100, "", "3", "yes", "economy", "fish"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "guardian"]), inner, max_size=2)
    ),
    max_leaves=3,
)
NAMES = ["nights", "cabin", "is/insured", "people", "extras", "meals"]


@both
@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(more=st.dictionaries(st.sampled_from(NAMES), VALUES, min_size=1, max_size=1))
def test_data_is_taken_just_if_it_fits_the_published_schema(trip, more):
    shape, data = schema_of(trip), DAY | more
    try:
        loaded = shape.load(data)
    except MisfitError:
        assert not Draft202012Validator(shape.json_schema.root).is_valid(data)
    else:
        Draft202012Validator(shape.json_schema.root).validate(data)
        output = schema_of(trip, output=True)
        Draft202012Validator(output.json_schema.root).validate(output.dump(loaded))


@both
@pytest.mark.parametrize("output", [False, True])
def test_the_schema_is_valid_and_has_its_fields_at_the_top(trip, output):
    schema = schema_of(trip, output=output).json_schema.root
    Draft202012Validator.check_schema(schema)
    assert list(schema["properties"])[:2] == ["day", "nights"]
    assert schema["properties"]["nights"]["exclusiveMinimum"] == 0


@both
def test_each_wrong_place_is_named(trip):
    data = {
        "nights": 1.9,
        "is/insured": "yes",
        "budget": "100",
        "people": [{"name": "Ann"}, {"name": "Bob", "guardian": {}}],
        "extras": {"value": "x"},
    }
    assert places(schema_of(trip).load, data) == {
        ("day",),
        ("nights",),
        ("is/insured",),
        ("budget",),
        ("people", 1, "guardian", "name"),
        ("extras", "value"),
    }
    assert places(schema_of(trip).load, [1]) == places(schema_of(trip).load, None) == {()}


@both
def test_a_decimal_keeps_its_digits_and_a_whole_float_is_an_integer(trip):
    loaded = dict(schema_of(trip).load(DAY | {"budget": "0.10", "nights": 3.0}))
    assert (str(loaded["budget"]), repr(loaded["nights"])) == ("0.10", "3")


@both
def test_a_flood_of_errors_is_cut_short(trip):
    with pytest.raises(MisfitError) as caught:
        schema_of(trip).load(DAY | {"extras": {f"{n}{'k' * 5000}": "x" for n in range(500)}})
    assert len(caught.value.problems) == 50
    assert len(str(caught.value)) < 10_000


@both
def test_data_past_the_limit_on_values_is_refused_whole(trip):
    load = schema_of(trip).load
    assert len(dict(load(DAY | {"meals": ["veg"] * 99_997}))["meals"]) == 99_997
    with pytest.raises(MisfitError, match=r"^Must hold at most 100,000 values in all$"):
        load(DAY | {"meals": ["veg"] * 99_998})


@both
def test_a_result_may_be_an_object_a_dict_or_json(trip):
    @dataclass
    class Plain:
        day: date

    dump = schema_of(trip, output=True).dump
    for result in (Plain(date(2030, 1, 31)), {"day": date(2030, 1, 31)}, DAY):
        assert dump(result)["day"] == "2030-01-31"
    assert dump({"day": date(2030, 1, 31), "insured": True})["is/insured"] is True
    assert places(dump, {"day": date(2030, 1, 31), "nights": 0}) == {("nights",)}
    assert places(dump, DAY | {"nights": "many"}) == {("nights",)}
    assert places(dump, {}) == {("day",)}
    assert places(dump, "2030-01-31") == places(dump, [DAY]) == {()}


def test_fields_that_go_one_way_are_only_on_that_side():
    class Account(Schema):
        id = fields.Integer(dump_only=True)
        password = fields.String(load_only=True, required=True)
        total = fields.Decimal(as_string=True)

    class Bank(Schema):
        accounts = fields.Nested(Account, many=True)
        first = fields.Nested(Account, only=["id"])

    def names(output):
        return list(schema_of(Account, output=output).json_schema.root["properties"])

    assert (names(False), names(True)) == (["password", "total"], ["id", "total"])
    account = {"id": 1, "password": "hunter2", "total": Decimal("0.10")}
    assert schema_of(Bank, output=True).dump({"accounts": [account], "first": account}) == {
        "accounts": [{"id": 1, "total": "0.10"}],
        "first": {"id": 1},
    }


def test_a_schemas_hooks_and_options_apply_and_leave_the_data_as_it_was():
    class Span(Schema):
        unit = fields.String(validate=validate.OneOf(["KM"]))
        value = fields.Integer(required=True)

        @pre_load
        def shout(self, data, **_):
            data["unit"] = data["unit"].upper()
            return data

        @validates_schema
        def even(self, data, **_):
            if data["value"] % 2:
                raise ValidationError("Must be even.")

    load, data = schema_of(Span(many=True)).load, [{"unit": "km", "value": 2}]
    assert load(data) == [{"unit": "KM", "value": 2}]
    assert data[0]["unit"] == "km"
    assert places(load, [*data, {"unit": "km", "value": 1}]) == {(1,)}
    assert places(load, [{"unit": "km"}]) == {(0, "value")}


def test_a_strict_model_takes_a_date_as_json_has_it_and_a_union_is_no_place():
    class Strict(pydantic.BaseModel, strict=True):
        day: date
        who: Person | int = 0

    assert schema_of(Strict).load(DAY).day == date(2030, 1, 31)
    assert places(schema_of(Strict).load, DAY | {"who": {}}) == {("who",), ("who", "name")}


@pytest.mark.parametrize("as_string", [False, True])
@pytest.mark.parametrize("number", ["1e999999", "-1e-999999", "9" * 400])
def test_a_decimal_too_long_to_write_out_is_refused(number, as_string):
    def decimal():
        return fields.Decimal(as_string=as_string)

    inner = Schema.from_dict({"n": decimal()})
    declared = {
        "list": fields.List(fields.Nested(inner)),
        "dict": fields.Dict(values=decimal()),
        "pair": fields.Tuple((fields.String(), decimal())),
    }
    data = {"list": [{"n": number}], "dict": {"k": number}, "pair": [number, number]}
    load = schema_of(Schema.from_dict(declared)).load
    assert places(load, data) == {("list", 0, "n"), ("dict", "k"), ("pair", 1)}
    assert schema_of(inner).load({"n": "1e308"}) == {"n": Decimal("1e308")}


def test_a_result_with_such_a_decimal_is_refused_too():
    dump = schema_of(Schema.from_dict({"n": fields.Decimal()}), output=True).dump
    assert places(dump, {"n": Decimal("1e999999")}) == {("n",)}


@dataclass
class Shelf:
    height: pydantic.PositiveInt


class Stock(pydantic.BaseModel):
    count: int = pydantic.Field(1, ge=0, alias="Count")
    price: Annotated[Decimal, pydantic.AfterValidator(abs), pydantic.Field(ge=0)] = Decimal(1)
    type: Literal["new", "used"] = "new"
    shelf: Shelf | None = None
    parts: "list[Stock | Person]" = []

    @pydantic.model_validator(mode="after")
    def whole(self):
        return self


@pytest.mark.parametrize(
    ("name", "value"), [("count", -1), ("price", Decimal(-1)), ("type", "x"), ("shelf", Shelf(0))]
)
def test_a_model_that_was_changed_to_break_a_constraint_is_refused(name, value):
    dump, stock = schema_of(Stock, output=True).dump, Stock(shelf=Shelf(1))
    holder = Stock(parts=[Person(name="Ann"), stock])
    assert dump(holder)["parts"][1]["Count"] == 1
    setattr(stock, name, value)
    assert [keys[0] for keys in places(dump, stock)] == [name]
    for result in (holder, {"parts": [holder.parts[0], stock]}):
        assert [keys[:2] for keys in places(dump, result)] == [("parts", 1)]


def test_a_results_validators_do_not_run_twice():
    class Odd(pydantic.BaseModel, strict=True, extra="forbid"):
        tags: Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split(","))]
        cents: Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
        secret: pydantic.SecretStr = pydantic.Field(min_length=2)
        coded: pydantic.Base64Str
        parsed: pydantic.Json[list[int]]
        root: pydantic.RootModel[list[int]]
        hidden: int = pydantic.Field(0, exclude=True)

    odd = Odd(tags="a,b", cents=2, secret="xy", coded="aGk=", parsed="[1]", root=[1])
    dumped = odd.model_dump(mode="json")
    assert schema_of(Odd, output=True)._dump(odd) == dumped


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int
    friend: "Cat | Dog | None" = None


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    good: bool
    friend: "Cat | Dog | None" = None


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        (Cat | Dog, {"lives": 3}, {"lives": "3"}),
        (Cat | Dog, {"good": True, "lives": "3"}, {"kind": "dog", "good": "yes", "lives": 3}),
        (list[int] | list[bool], [True], ["yes"]),
        (bool | Literal["auto"], "auto", "yes"),
        (int | Annotated[str, pydantic.Field(max_length=1)], "3", "33"),
        (bool | Annotated[int, pydantic.Field(ge=2)], 2, 1),
    ],
)
def test_types_hold_inside_a_union(kind, right, wrong):
    shape = schema_of(pydantic.create_model("Holder", it=kind))
    published = Draft202012Validator(shape.json_schema.root)
    assert (published.is_valid({"it": right}), published.is_valid({"it": wrong})) == (True, False)
    shape.load({"it": right})
    assert places(shape.load, {"it": wrong})


def test_a_union_that_contains_itself_is_checked_once_for_each_level():
    pet = None
    for _ in range(60):
        pet = {"lives": 1, "good": True, "friend": pet}
    assert schema_of(Cat).json_schema.wrong_types(pet, 1) == []


@pytest.mark.parametrize(
    "regexes",
    [["[a-z]+"], ["^a|b"], [r"\A(?P<first>[a(?])\w\Z"], ["a", ".b"], [r"^\w\++$"]],
)
def test_a_pattern_is_published_as_it_is_checked(regexes):
    schema = Schema.from_dict({"s": fields.String(validate=list(map(validate.Regexp, regexes)))})
    root = schema_of(schema).json_schema.root
    assert not re.search(r"\?P|\\[AZ]", str(root))
    for data in ({"s": text} for text in ("a", "ab", "abc", "1a", "1b", "b", "a+", "")):
        assert Draft202012Validator(root).is_valid(data) == (not schema().validate(data))


@pytest.mark.parametrize("regex", [re.compile("a", re.IGNORECASE), "(?i)a", "(?>a)", "a++"])
def test_a_pattern_that_only_python_reads_is_not_published(regex):
    schema = Schema.from_dict({"s": fields.String(validate=validate.Regexp(regex))})
    assert schema_of(schema).json_schema.root["properties"]["s"] == {"type": "string"}


def test_choices_are_published_as_they_are_sent():
    days = [date(2030, 1, 31)]

    class Choices(Schema):
        day = fields.Date(validate=validate.OneOf(days))
        days_off = fields.List(fields.Date(), validate=validate.ContainsOnly(days))
        id = fields.UUID(validate=validate.Equal(uuid.UUID(int=1)))
        cabin = fields.Enum(Cabin, validate=validate.OneOf([Cabin.ECONOMY]))
        bits = fields.String(validate=validate.ContainsOnly("01"))

    shape = schema_of(Choices)
    published = Draft202012Validator(shape.json_schema.root)
    data = DAY | {"days_off": [DAY["day"]], "id": str(uuid.UUID(int=1)), "bits": "10"}
    published.validate(data | {"cabin": "ECONOMY"})
    shape.load(data | {"cabin": "ECONOMY"})
    for wrong in ({"day": "2030-02-01"}, {"days_off": ["2030-02-01"]}, {"cabin": "BUSINESS"}):
        assert places(shape.load, wrong)
        assert not published.is_valid(wrong)


class LineSchema(Schema):
    id = fields.UUID(load_default=uuid.uuid4, data_key="ID")
    notes = fields.List(fields.String(), load_default=list, validate=validate.Length(min=1))


class Line(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4, alias="ID")
    notes: list[str] = pydantic.Field(default_factory=list, min_length=1)


@pytest.mark.parametrize(
    "order",
    [
        Schema.from_dict({"lines": fields.List(fields.Nested(LineSchema))}),
        pydantic.create_model("Order", lines=list[Line]),
    ],
)
def test_accepted_data_loads_the_same_every_time(order):
    shape, data = schema_of(order), {"lines": [{}, {}]}
    assert shape.load(data) != shape.load(data)
    accepted = shape.accept(data)
    assert shape.load(accepted) == shape.load(accepted)
    assert len({line["ID"] for line in accepted["lines"]}) == 2


@pytest.mark.parametrize("wrong", [dict, {"type": "object"}, Person(name="Ann"), "TripSchema"])
def test_anything_else_is_refused_by_name(wrong):
    with pytest.raises(TypeError, match="marshmallow schema or a pydantic 2 model class"):
        schema_of(wrong)


def test_marshmallow_schemas_need_no_pydantic():
    program = """
import sys; sys.modules["pydantic"] = None
from marshmallow import Schema, fields
from a2a_flask.skills import schema_of
assert schema_of(Schema.from_dict({"n": fields.Integer()})).load({"n": 1}) == {"n": 1}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_flood_of_errors_is_counted_and_its_first_places_are_named():
    row = pydantic.create_model("Row", **dict.fromkeys("abcdefghij", int))
    shape = schema_of(pydantic.create_model("Table", rows=list[row]))
    with pytest.raises(MisfitError, match=r"^Has 30,000 errors.*; rows\.0\.a: Field required"):
        shape.load({"rows": [{}] * 3000})


class Left(pydantic.BaseModel):
    x: "Left | Right | int"


class Right(pydantic.BaseModel):
    x: "Left | Right | int"


def test_the_errors_of_a_union_that_contains_itself_are_not_all_listed():
    data = "wrong"
    for _ in range(14):
        data = {"x": data}
    assert places(schema_of(Left).load, data) == {(), ("x",) * 14}


class Sum(pydantic.BaseModel):
    op: Literal["+"]
    x: "Annotated[Sum | Product, pydantic.Field(discriminator='op')] | None"


class Product(Sum):
    op: Literal["*"]


def test_deep_unions_are_refused_at_once_unless_they_are_tagged():
    untagged, tagged = 1, None
    for _ in range(60):
        untagged, tagged = {"x": untagged}, {"op": "+", "x": tagged}
    with pytest.raises(MisfitError, match="too deeply"):
        schema_of(Left).load(untagged)
    assert schema_of(Sum).load(tagged).model_dump() == tagged
