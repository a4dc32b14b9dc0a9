"""A step's result comes back as it was, or is refused."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections import defaultdict
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import BaseModel, Field

from a2a_flask import Artifact, Message, Part, Task, TaskState
from a2a_flask.protocol.messages import JSON_NULL, TaskStatus
from a2a_flask.turn.journal.values import MAX_RESULT_BYTES, dump, load, readable, return_type

if TYPE_CHECKING:
    from nowhere import Unknown

T = TypeVar("T")
OSLO = ZoneInfo("Europe/Oslo")
SECRET = "hunter2"


class Colour(Enum):
    RED = 1


class Size(StrEnum):
    BIG = "big"


@dataclass(frozen=True)
class Card:
    number: str


@dataclass(frozen=True)
class Bank:
    number: str


@dataclass(frozen=True)
class GoldCard(Card):
    pass


@dataclass
class Receipt:
    total: Decimal
    paid_by: Card | Bank | None = None
    tags: frozenset[Colour] = frozenset()
    size: Literal[Size.BIG] = Size.BIG
    anything: Any = None
    hidden: Unknown = None
    serial: UUID = field(init=False, default_factory=uuid4)


@dataclass
class Page(Generic[T]):
    items: list[T]


class Paid(TypedDict):
    by: Card


class Order(BaseModel, strict=True, frozen=True, extra="forbid"):
    order_id: UUID = Field(alias="orderId", default_factory=uuid4)
    city: str = Field("", validation_alias=pydantic.AliasPath("address", "city"))
    raw: bytes = b"\xff\x00"
    sizes: set[Size] = {Size.BIG}
    span: tuple[int, int] = (1, 2)
    anything: Any = None
    token: pydantic.SecretStr = pydantic.SecretStr(SECRET)
    site: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/")
    path: Path = Path("a/b")
    note: str = None
    lines: list[Line | Card] = []

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.lines)


class Line(BaseModel, extra="allow"):
    at: datetime


class Box(BaseModel, Generic[T]):
    item: T


@pydantic.dataclasses.dataclass
class Login:
    password: pydantic.SecretStr = Field(alias="pass")


class Excluding(BaseModel):
    word: str = Field("", exclude=True)


class Doubling(BaseModel):
    word: Annotated[str, pydantic.AfterValidator(lambda word: word * 2)]


class Private(BaseModel):
    _word: str = pydantic.PrivateAttr(default_factory=lambda: uuid4().hex)


class Shifting(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1)


def never():
    raise AssertionError("The type was not needed.")


def stored(value, kind=None):
    return load(*dump(value, lambda: kind), lambda: kind)


def test_plain_json_is_stored_as_it_is_whatever_was_declared():
    text, encoding = dump({1: (Size.BIG, None), "é": ["decimal", "1"]}, never)
    assert (text.decode(), encoding) == ('{"1":["big",null],"é":["decimal","1"]}', "")
    assert load(text, "", never) == {"1": ["big", None], "é": ["decimal", "1"]}


@pytest.mark.parametrize(
    "value",
    [
        Decimal("9.50"),
        UUID(int=7),
        b"\xff\x00",
        date(2030, 1, 4),
        datetime(2030, 1, 4, 9, 30, 0, 1),
        datetime(2030, 1, 4, tzinfo=UTC),
        datetime(2030, 1, 4, tzinfo=timezone(timedelta(hours=-3.5))),
        datetime(2030, 1, 4, tzinfo=timezone(timedelta(hours=1), "CET")),
        datetime(2030, 10, 27, 2, 30, tzinfo=OSLO, fold=1),
        time(9, 30, tzinfo=OSLO),
        timedelta.max,
        timedelta(microseconds=-1),
    ],
    ids=repr,
)
def test_common_values_need_no_type(value):
    for whole in (value, {"a": [(value, 1.0, True)], "b": {value: {2}}}):
        assert repr(load(*dump(whole, never), never)) == repr(whole)


def test_data_cannot_pass_for_a_tag():
    value = [Decimal(1), ["decimal", "1"], {"decimal": "1"}, ["object", "Card", {}, {}, []], []]
    assert stored(value) == value


def test_subclasses_of_what_json_has_need_no_type_beside_a_decimal():
    back = stored(defaultdict(list, size=Size.BIG, total=Decimal(1)))
    assert repr(back) == repr({"size": "big", "total": Decimal(1)})


def test_the_stored_form_stays_readable():
    text = b"""["tuple",["decimal","1.0"],["uuid","00000000-0000-0000-0000-000000000007"],
        ["bytes","/w=="],["date","2030-01-04"],["datetime","2030-01-04T00:00:00",0,"Europe/Oslo"],
        ["time","09:00:00",0,0.0],["timedelta",1,2,3],["null"],["dict",[1,["set",2]]],
        ["enum","Colour",1,false],["list",["object","Card",{"number":"4"},{},[]]]]"""
    assert load(text, "tagged", lambda: tuple[Colour | list[Card], ...]) == (
        *(Decimal("1.0"), UUID(int=7), b"\xff", date(2030, 1, 4)),
        *(datetime(2030, 1, 4, tzinfo=OSLO), time(9, tzinfo=UTC), timedelta(1, 2, 3)),
        *(JSON_NULL, {1: {2}}, Colour.RED, [Card("4")]),
    )


def test_a_secret_comes_back_but_is_not_shown():
    text, encoding = dump(Order(), lambda: Order)
    assert load(text, encoding, lambda: Order).token.get_secret_value() == SECRET
    assert readable(text, encoding)["token"] == "***"


MESSAGE = Message(parts=[Part(raw=b"\xff"), Part(data=JSON_NULL), Part(data={"a": [1]})])
STATUS = TaskStatus(state=TaskState.FAILED, message=MESSAGE, timestamp=datetime.now(UTC))
LINE = Line(at="2030-01-04T09:30:00+01:00", more=Decimal(2))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (Receipt(Decimal(1), Bank("4"), frozenset(Colour), anything=(Decimal(2),)), Receipt),
        ([Card("4"), Bank("4"), None], list[Card | Bank | None]),
        ({1: (Card("4"), LINE)}, dict[int, tuple[Card, Line]]),
        (Page([Page([Card("4")])]), Page[Page[Card]]),
        ({"by": Card("4")}, Paid),
        (Colour.RED, Annotated[Colour, {}]),
        (Task(id="1", status=STATUS, artifacts=[Artifact(parts=MESSAGE.parts)]), Task),
        (Order(), Order | None),
        (Order(orderId=uuid4(), address={"city": "Oslo"}, anything=[Decimal(1)]), Order),
        (Order(lines=[LINE, Card("4")]), Order),
        (Box[Card](item=Card("4")), Box[Card]),
        (pydantic.RootModel[list[Line]]([LINE]), pydantic.RootModel[list[Line]]),
        (Login(**{"pass": SECRET}), Login),
        (Excluding(), Excluding),
    ],
)
def test_objects_come_back_by_the_declared_type(value, kind):
    back = stored(value, kind)
    assert (type(back), back) == (type(value), value)
    assert getattr(back, "model_fields_set", None) == getattr(value, "model_fields_set", None)


def circle():
    value = [Decimal(1)]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "kind", "said"),
    [
        (Card(SECRET), None, "Annotate the function's return, or pass returns="),
        (Doubling(word=SECRET), dict, "Annotate the function's return"),
        (Receipt(Decimal(1), anything=Card(SECRET)), Receipt, "annotate the field"),
        (GoldCard(SECRET), Card, "GoldCard would come back different"),
        (Excluding(word=SECRET), Excluding, "Excluding.word would come back different"),
        (Doubling(word=SECRET), Doubling, "Doubling.word would come back different"),
        (Private(), Private, "Private._word would come back different"),
        (Order(anything=Path(SECRET)), Order, "Order.anything would come back different"),
        (Line.model_construct(at=SECRET), Line, "Line raised ValidationError"),
        ({SECRET: object()}, None, "object cannot be stored"),
        ({SECRET: float("nan")}, None, "NaN"),
        ([Decimal(1), float("inf")], None, "NaN"),
        (Decimal("NaN"), None, "NaN"),
        ([Decimal(1), SECRET + "\ud800"], None, "surrogate"),
        (datetime(2030, 1, 4, tzinfo=Shifting()), None, "ZoneInfo"),
        (circle(), None, "contains itself"),
    ],
)
def test_what_would_not_come_back_is_refused_and_not_quoted(value, kind, said):
    with pytest.raises((TypeError, ValueError), match=said) as caught:
        dump(value, lambda: kind)
    assert SECRET not in str(caught.value)


def test_a_result_has_a_limit():
    assert len(dump("x" * (MAX_RESULT_BYTES - 2), never)[0]) == MAX_RESULT_BYTES
    for value in ("x" * MAX_RESULT_BYTES, bytes(MAX_RESULT_BYTES)):
        with pytest.raises(ValueError, match="Store it elsewhere"):
            dump(value, never)


def test_a_class_may_be_renamed_and_gain_a_field():
    saved = dump([Card("4")], lambda: list[Card])
    renamed = make_dataclass("Renamed", [("number", str), ("new", int, 7)])
    model = pydantic.create_model("Model", number=(str, ...), new=(int, 7))
    assert load(*saved, lambda: list[renamed | Line]) == [renamed("4", 7)]
    assert load(*saved, lambda: list[model]) == [model(number="4")]


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (Bank | GoldCard, "does not name"),
        (make_dataclass("Card", [("digits", str, "")]), "Keep a class's fields"),
        (make_dataclass("Card", ["number", "new"]), "a default"),
    ],
)
def test_a_class_that_no_longer_fits_is_not_guessed_at(kind, said):
    with pytest.raises((TypeError, ValueError), match=said):
        load(*dump(Card("4"), lambda: Card), lambda: kind)


def test_an_unknown_encoding_is_refused():
    with pytest.raises(ValueError, match="Upgrade"):
        load(b"1", "later", never)


def test_dataclasses_do_not_import_pydantic():
    program = """
import sys
from a2a_flask import Part
from a2a_flask.turn.journal.values import dump
dump(Part(raw=b"x"), lambda: Part)
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def plain(order: Unknown) -> Card: ...
async def coroutine(order: Unknown) -> Card: ...
def awaitable() -> Awaitable[Card]: ...
def giving_coroutine() -> Coroutine[Any, Any, Card]: ...
def unresolved() -> Unknown: ...
def vague() -> Any: ...


class Till:
    def __call__(self, order: Unknown) -> Card: ...
    async def method(self) -> Card: ...


@pytest.mark.parametrize(
    "function",
    [
        *(plain, coroutine, awaitable, giving_coroutine, Till(), Till().method, Card),
        *(functools.partial(Till(), 1), functools.partial(Card, "4"), functools.cache(plain)),
        functools.wraps(coroutine)(lambda: None),
    ],
)
def test_the_return_type_is_found(function):
    assert return_type(function) is Card


def test_the_return_type_may_be_local_or_self():
    class Local: ...

    def make() -> list[Local]:
        return [Local()]

    assert return_type(make) == list[Local]
    assert return_type(Line.model_validate) is Line


@pytest.mark.parametrize(
    "function", [lambda: 1, unresolved, vague, len, "".join, (1).__add__, str.upper, None]
)
def test_a_function_may_have_no_usable_return_type(function):
    assert return_type(function) is None
