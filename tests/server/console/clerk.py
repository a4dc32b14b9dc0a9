"""An agent with skills, forms and waits, which answers with what it was sent."""

import enum
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from marshmallow import INCLUDE, Schema, fields, validate
from pydantic import BaseModel, Field

from a2a_flask import Agent, AuthRequired
from a2a_flask.protocol import AgentExtension, dump
from a2a_flask.protocol.forms import SCHEMAS_EXTENSION

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
REMOTE = "application/vnd.remote.v1+json"


class Cabin(enum.Enum):
    ECONOMY = "economy"
    BUSINESS = "business"


class Person(BaseModel):
    name: str
    guardian: "Person | None" = None


class Trip(BaseModel):
    city: str = Field(description="Where to go.")
    day: date
    nights: int = Field(2, ge=1)
    cabin: Cabin = Cabin.ECONOMY
    seat: Literal[1, 2] | None = None
    budget: Decimal
    code: str | None
    insured: bool = False
    lands: datetime | None = None
    people: list[Person] = Field(min_length=1)
    extras: dict[str, int] | None = None


class Echo(BaseModel):
    parts: Any
    metadata: Any
    accepts: Any
    extensions: Any


class Address(Schema):
    zip = fields.String(required=True, validate=validate.NoneOf(["none"], error="is unknown"))


class Order(Schema):
    class Meta:
        unknown = INCLUDE

    id = fields.String(dump_only=True)
    count = fields.Integer(required=True)
    size = fields.String(load_default="S", allow_none=True, validate=validate.OneOf(["S", "L"]))
    gift = fields.Boolean()
    address = fields.Nested(Address, required=True, metadata={"description": MARKUP})
    tags = fields.List(fields.String())
    raw = fields.Raw()


class Endless(Schema):
    next = fields.Nested(lambda: Endless(), required=True)


def clerk():
    by_url = {
        "schemas": [{"mediaType": REMOTE, "url": "https://schemas.test/remote.json"}],
        "skills": [{"skillId": "remote", "canonicalInputMode": REMOTE}],
    }
    agent = Agent(
        "Clerk",
        "Likes forms.",
        skills=[{"id": "remote", "input_modes": [REMOTE]}, {"id": "chat"}],
        extensions=[AgentExtension(uri=SCHEMAS_EXTENSION, params=by_url)],
    )
    agent.skill(id="trip", input=Trip, output=Echo)(echo)
    agent.skill(id="order", input=Order, examples=[{"count": 3, "address": {"zip": "none"}}])(echo)
    agent.skill(id="endless", input=Endless)(echo)
    agent.handler(serve)
    return agent


def echo(turn, request=None):
    return {
        "parts": [dump(part) for part in turn.message.parts],
        "metadata": turn.message.metadata,
        "accepts": turn.accepted_output_modes,
        "extensions": turn.extensions,
    }


def serve(turn):
    if turn.text == "park":
        return turn.wait_for("approval", timeout=timedelta(days=3), status="Asking a manager")
    if turn.text == "log in":
        return turn.wait_for("login", status=AuthRequired("Log in at the bank"))
    if turn.text == "order":
        return turn.ask("What shall it be?", schema=Order, timeout=timedelta(days=3))
    return echo(turn)


CLERK = clerk()
