"""What tools write to their context is there in a replay. The OpenAI Agents SDK drives them."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import agents
import pytest
from agents import function_tool

from a2a_flask import TaskState
from a2a_flask.frameworks import from_openai_agents

from .model import call, script
from .with_openai_agents import agent_of


class Opaque:
    """It cannot be stored."""


@pytest.fixture
def client_with(replaying, model):
    def make(tool, context):
        agent = agent_of(model.url, tools=[tool])
        return replaying(from_openai_agents(agent, context=context)).client

    return make


@pytest.mark.parametrize("context", [lambda turn: turn.memory, lambda turn: {}])
def test_a_context_keeps_what_tools_write(client_with, context):
    @function_tool
    def count(context: agents.RunContextWrapper):
        context.context["calls"] = context.context.get("calls", 0) + 1
        return context.context["calls"]

    client = client_with(count, context)
    assert client.send(script(*[[call("count")]] * 2)).text.endswith("[1] [2]")


@dataclass(slots=True)
class Slotted:
    calls: int = 0
    client: object = field(default_factory=object)


def test_a_context_with_slots_keeps_what_tools_write(client_with):
    @function_tool
    def count(context: agents.RunContextWrapper):
        context.context.calls += 1
        return context.context.calls

    client = client_with(count, lambda turn: Slotted())
    assert client.send(script(*[[call("count")]] * 2)).text.endswith("[1] [2]")


class Cart:
    def __init__(self):
        self.items, self.client = [], threading.Lock()


SHARED_CART = Cart()


@pytest.mark.parametrize(
    ("make", "cart_in"),
    [
        (lambda: SimpleNamespace(cart=Cart()), lambda held: held.cart),
        (lambda: {"carts": [Cart()]}, lambda held: held["carts"][0]),
        (lambda: Slotted(client={7: Cart()}), lambda held: held.client[7]),
        (lambda: SimpleNamespace(cart=SHARED_CART), lambda held: held.cart),
    ],
    ids=["attribute", "in a list", "in a dict", "shared"],
)
def test_a_context_keeps_what_tools_write_to_an_object_in_it(client_with, make, cart_in):
    @function_tool
    def add(context: agents.RunContextWrapper):
        cart_in(context.context).items.append("tea")
        return len(cart_in(context.context).items)

    client = client_with(add, lambda turn: make())
    assert client.send(script(*[[call("add")]] * 2)).text.endswith("[1] [2]")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("client", lambda context: context.update(client=Opaque())),
        ("empty", lambda context: context["empty"].append(Opaque())),
        ("full", lambda context: context["full"].append(Opaque())),
        ("items", lambda context: context["cart"].items.append(Opaque())),
        ("the items whose keys are no strings", lambda context: context.update({7: "seven"})),
    ],
)
def test_a_replay_does_not_go_on_without_what_a_tool_wrote(client_with, caplog, name, write):
    @function_tool
    def change(context: agents.RunContextWrapper):
        write(context.context)

    def context(turn):
        return {"client": Opaque(), "empty": [], "full": [Opaque()], "cart": Cart()}

    task = client_with(change, context).send(script([call("change")]))
    assert task.state is TaskState.FAILED
    assert f"A tool changed {name!r}" in caplog.text


def test_a_context_may_load_what_cannot_be_stored(client_with):
    class Customer:
        orders = cached_property(lambda self: [Opaque()])

    @function_tool
    def count(context: agents.RunContextWrapper):
        return len(context.context.orders)

    client = client_with(count, lambda turn: Customer())
    assert client.send(script(*[[call("count")]] * 2)).text.endswith("[1] [1]")
