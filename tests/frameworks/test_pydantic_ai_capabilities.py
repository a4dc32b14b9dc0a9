"""Capabilities' operations and state. Each task is lost after each step."""

import asyncio
import secrets
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, ClassVar

import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityState,
    FileUnderstanding,
    HandleDeferredToolCalls,
    WrapperCapability,
    durable_operation,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.models.function import FunctionModel

from a2a_flask import Part, TaskState
from a2a_flask.frameworks import from_pydantic_ai


@pytest.fixture
def send(replaying):
    def send(agent, *message):
        return replaying(from_pydantic_ai(agent)).client.send(list(message) or "hello")

    return send


def shown(messages):
    return "|".join(str(getattr(p, "content", "")) for each in messages for p in each.parts)


def echo_after(*calls, **options):
    """A model that makes these calls at once, and then says all that it was shown."""

    def answer(messages, info):
        if calls and not any(isinstance(each, ModelResponse) for each in messages):
            return ModelResponse([ToolCallPart(name, {}) for name in calls])
        return ModelResponse([TextPart(shown(messages))])

    return FunctionModel(answer, **options)


async def slow() -> str:
    await asyncio.sleep(0.05)
    return "slow"


async def fast() -> str:
    return "fast"


@dataclass
class Paying(AbstractCapability):
    id: str = "paying"
    paid: list = field(default_factory=list)

    def pay(self):
        self.paid.append(secrets.token_hex(4))
        return self.paid[-1]


def test_file_understanding_describes_each_file_once(send):
    described = []

    def describe(messages, info):
        described.append(messages[-1].parts[-1].content[0].data.decode())
        return ModelResponse([TextPart(f"a picture of {described[-1]}")])

    blind = echo_after("fast", profile={"supports_image_input": False})
    agent = Agent(blind, tools=[fast], capabilities=[FileUnderstanding(FunctionModel(describe))])
    task = send(agent, *(Part(raw=each, media_type="image/png") for each in (b"cats", b"dogs")))

    assert sorted(described) == ["cats", "dogs"]
    assert task.text.index("a picture of cats") < task.text.index("a picture of dogs")


@pytest.mark.parametrize("wrap", [lambda each: each, WrapperCapability], ids=["bare", "wrapped"])
def test_an_operation_runs_once_and_keeps_its_type_and_its_tokens(send, wrap):
    class Dating(Paying):
        @durable_operation("date")
        async def date_of(self, ctx: RunContext, said: list[ModelMessage]) -> date:
            self.pay()
            ctx.usage.input_tokens += 1000
            return date(2030, 1, len(self.paid))

        async def after_model_request(self, ctx, *, request_context, response):
            day = (await self.date_of(ctx, ctx.messages)).day
            told = [TextPart(f"day {day}, {ctx.usage.input_tokens // 1000} thousand")]
            return response if response.tool_calls else replace(response, parts=told)

    dating = Dating()
    task = send(Agent(echo_after("fast"), tools=[fast], capabilities=[wrap(dating)]))

    assert (task.text, len(dating.paid)) == ("day 2, 2 thousand", 2)


def test_what_a_hook_did_to_the_history_is_there_in_a_replay(send):
    class Retrieving(Paying):
        @durable_operation("retrieve")
        async def before_model_request(
            self, ctx: RunContext, request_context: ModelRequestContext
        ) -> ModelRequestContext:
            request_context.messages[0].parts[0].content += "!"
            ctx.enqueue(self.pay())
            return request_context

    retrieving = Retrieving()
    task = send(Agent(echo_after("fast"), tools=[fast], capabilities=[retrieving]))

    first, second = retrieving.paid
    assert task.text == f"hello!!|{first}||fast|{second}"


def test_what_a_hook_or_a_tool_wrote_to_the_runs_messages_is_there_in_a_replay(send):
    class Noting(Paying):
        @durable_operation("note")
        async def before_model_request(
            self, ctx: RunContext, request_context: ModelRequestContext
        ) -> ModelRequestContext:
            if not self.paid:
                ctx.messages.append(ModelRequest.user_text_prompt(self.pay()))
            return request_context

    async def redact(ctx: RunContext) -> str:
        ctx.messages[0] = ModelRequest.user_text_prompt("redacted")
        ctx.enqueue(BinaryContent(b"\x89PNG\xff", media_type="image/png"))
        return "done"

    noting = Noting()
    task = send(Agent(echo_after("redact"), tools=[redact], capabilities=[noting]))

    assert task.text.startswith(
        f"redacted|{noting.paid[0]}||done|[BinaryImage(data=b'\\x89PNG\\xff'"
    )


def test_a_history_processor_runs_once_for_each_request(send):
    class Summing(Paying):
        @durable_operation("sum up")
        async def process_history(
            self, ctx: RunContext, messages: list[ModelMessage]
        ) -> list[ModelMessage]:
            return [ModelRequest.user_text_prompt(self.pay()), *messages[1:]]

    summing = Summing()
    task = send(Agent(echo_after("fast"), tools=[fast], capabilities=[summing]))

    assert (task.text, len(summing.paid)) == (f"{summing.paid[1]}||fast", 2)


def test_a_hook_that_chooses_a_model_has_it_in_a_replay(send):
    other = FunctionModel(lambda messages, info: ModelResponse([TextPart("the other")]))

    class Routing(Paying):
        @durable_operation("route")
        async def before_model_request(
            self, ctx: RunContext, request_context: ModelRequestContext
        ) -> ModelRequestContext:
            return replace(request_context, model=other)

    assert send(Agent(echo_after(), capabilities=[Routing()])).text == "the other"


def test_hooks_of_tools_that_ran_at_once_keep_their_own_results_and_refusals(send):
    class Judging(Paying):
        @durable_operation("judge")
        async def after_tool_execute(
            self, ctx: RunContext, *, call: Any, tool_def: Any, args: Any, result: Any
        ) -> str:
            self.paid.append(result)
            if result == "fast":
                raise ModelRetry("Too fast.")
            return result.upper()

    judging = Judging()
    task = send(Agent(echo_after("slow", "fast"), tools=[slow, fast], capabilities=[judging]))

    assert task.text == "hello|||SLOW|Too fast."
    assert sorted(judging.paid) == ["fast", "slow"]


def test_a_handler_of_deferred_calls_that_takes_a_token_still_answers(send):
    async def approve(ctx, requests, token):
        return requests.build_results(approve_all=True)

    tools = [Tool(fast, requires_approval=True)]
    approving = HandleDeferredToolCalls(approve, id="approving")
    task = send(Agent(echo_after("fast"), tools=tools, capabilities=[approving]))

    assert task.text == "hello||fast"


def cart_of(tool_access):
    @dataclass
    class Cart(AbstractCapability):
        id: str = "cart"
        items: ClassVar = CapabilityState(list[str], tool_access=tool_access)

        async def on_activate(self, ctx):
            self.items(ctx).append("a bag")

        async def after_model_request(self, ctx, *, request_context, response):
            told = [TextPart(", ".join(self.items(ctx)))]
            return response if response.tool_calls else replace(response, parts=told)

    return Cart


def buying(cart, **options):
    async def buy(ctx: RunContext) -> None:
        cart.items(ctx).append("a bolt")

    return Agent(echo_after("buy"), tools=[Tool(buy, **options)], capabilities=[cart])


@pytest.mark.parametrize(("tool_access", "durable"), [("copy", None), ("refuse", False)])
def test_what_a_tool_did_to_a_capabilitys_state_is_there_in_a_replay(send, tool_access, durable):
    assert send(buying(cart_of(tool_access)(), durable=durable)).text == "a bag, a bolt"


def test_state_that_a_replay_would_lose_is_refused_with_the_fix(send, caplog):
    assert send(buying(cart_of("refuse")())).state is TaskState.FAILED
    assert "tool_access='copy'" in caplog.text


def test_a_capability_that_was_loaded_is_activated_in_a_replay(send):
    def load(messages, info):
        calls = [ToolCallPart("load_capability", {"id": "cart"})]
        return ModelResponse([TextPart("done")] if messages[1:] else calls)

    cart = cart_of("refuse")(defer_loading=True, description="Holds things.")
    assert send(Agent(FunctionModel(load), capabilities=[cart])).text == "a bag"
