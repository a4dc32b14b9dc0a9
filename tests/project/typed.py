"""An author's program, which the lint's mypy checks and nothing runs.

Natural calls pass. Each misspelt field is found, or mypy would call its ``ignore`` unused.
"""

from dataclasses import dataclass
from typing import TypedDict, Unpack

from pydantic import BaseModel

from a2a_flask import (
    ArtifactWriter,
    Client,
    Outcome,
    Registry,
    SendOptions,
    Turn,
    current_turn,
    delegate,
)


@dataclass
class Receipt:
    account: str


class Details(BaseModel):
    account: str


def charge(total: int) -> Receipt:
    return Receipt(current_turn().step_key)


async def acharge(total: int) -> Receipt:
    return charge(total)


def plain(turn: Turn) -> str:
    receipt = turn.step("charge", charge, 9, retries=2)
    print(receipt.acount)  # type: ignore[attr-defined]
    print(turn.step("charge", lambda: charge(9)).acount)  # type: ignore[attr-defined]
    details = turn.ask("Where to?", schema=Details)
    print(details.acount)  # type: ignore[attr-defined]
    return receipt.account + details.account + turn.ask("More?").text


async def coroutine(turn: Turn) -> str:
    receipt = await turn.astep("charge", acharge, 9)
    print(receipt.acount)  # type: ignore[attr-defined]
    return receipt.account


def send(client: Client) -> str:
    return client.send("hello", wait=False).id


class Order(TypedDict):
    item: str


def order(client: Client, wanted: Order, **options: Unpack[SendOptions]) -> None:
    sent = client.send(wanted, **options)
    client.send("more", references=[client.get_task(sent), sent])
    print(client.subscribe(sent).result().state)
    client.cancel(sent)


def hand_over(turn: Turn, registry: Registry) -> Outcome:
    writer: ArtifactWriter = turn.open_artifact()
    writer.write("Asking")
    return delegate(turn, registry)
