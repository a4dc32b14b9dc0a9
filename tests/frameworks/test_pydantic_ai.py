"""What is particular to Pydantic AI. Each task is lost after each step, so all is replayed."""

import asyncio
import json
import sys
from collections import Counter
from dataclasses import dataclass

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextOutput,
    TextPart,
    Tool,
    ToolOutput,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import Capability, Hooks, ModelFallback
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

from a2a_flask import Part, TaskState
from a2a_flask.frameworks import from_pydantic_ai

from .model import ADDRESS, INPUT_TOKENS, call, script
from .tools import Address
from .with_pydantic_ai import chat_model

MCP_SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock")

@server.tool()
def reserve(item: str) -> str:
    with open(sys.argv[1], "a") as noted:
        noted.write(item)
    return f"reserved {item}"

server.run()
"""


@pytest.fixture
def llm(model):
    return chat_model(model.url)


@pytest.fixture
def serve_agent(replaying):
    return lambda agent, **options: replaying(from_pydantic_ai(agent, **options))


@pytest.fixture
def ran():
    return []


def test_an_mcp_tool_is_a_step(rig, llm, tmp_path):
    def pay() -> str:
        return "paid"

    noted = tmp_path / "reserved"
    server = StdioTransport(sys.executable, ["-c", MCP_SERVER, str(noted)])
    stock = MCPToolset(server, init_timeout=60)
    agent = Agent(llm, toolsets=[stock], tools=[Tool(pay, requires_approval=True)])
    served = rig(from_pydantic_ai(agent))
    task = served.client.send(script([call("reserve", item="bolt")], [call("pay")]))
    task = served.client.send("yes", task=task)

    assert task.text.endswith("[reserved bolt] [paid]")
    assert noted.read_text() == "bolt"
    assert served.progress(task) == ["Calling reserve", "Calling pay"]


def test_a_dynamic_toolset_gets_the_context_and_options_reach_the_run(serve_agent, llm, model, ran):
    agent = Agent(llm)

    @agent.toolset
    def for_the_task(ctx):
        def whose() -> str:
            ran.append(ctx.deps)
            return ctx.deps

        return FunctionToolset([whose])

    served = serve_agent(agent, context=lambda turn: turn.task.id, model_settings={"seed": 7})
    task = served.client.send(text := script([call("whose")]))

    assert task.text.endswith(f"[{task.id}]")
    assert ran == [task.id]
    assert [body["seed"] for body in model.requests[text]] == [7, 7]
    assert agent.name is None


def test_a_run_keeps_its_id_in_a_replay_and_a_conversation_in_its_next_task(serve_agent, llm, ran):
    def note(ctx: RunContext) -> None:
        ran.append((ctx.run_id, ctx.conversation_id))

    client = serve_agent(Agent(llm, tools=[note])).client
    for _ in range(2):
        client.send(script([call("note")], [call("note")]), context_id="one")
    assert (len(ran), [len(set(ids)) for ids in zip(*ran, strict=True)]) == (4, [2, 1])


def test_model_retry_and_a_timeout_are_told_to_the_model(serve_agent, llm, ran):
    def picky() -> str:
        ran.append("picky")
        raise ModelRetry("Say please.")

    async def stuck() -> str:
        ran.append("stuck")
        await asyncio.Event().wait()

    served = serve_agent(Agent(llm, tools=[picky, Tool(stuck, timeout=0.01)]))
    task = served.client.send(script([call("picky")], [call("stuck")]))

    assert "Say please." in task.text
    assert "Timed out" in task.text
    assert ran == ["picky", "stuck"]


class OutOfStockError(Exception):
    def __init__(self, *, item):
        super().__init__(f"No {item} is left")
        self.item = item


def test_a_tools_exception_reaches_its_hook_or_fails_the_task_in_private(serve_agent, llm, ran):
    def reserve() -> str:
        ran.append("reserve")
        raise OutOfStockError(item="bolt")

    def excuse(ctx, *, error, **_):
        if isinstance(error, OutOfStockError):
            return f"sold out of {error.item}"
        raise error

    hooked = Agent(llm, tools=[reserve], capabilities=[Hooks(tool_execute_error=excuse)])
    served = serve_agent(hooked)
    task = served.client.send(script([call("reserve")]))
    assert task.text.endswith("[sold out of bolt]")
    assert len(served.chunks(task)) > 1
    assert ran == ["reserve"]

    served = serve_agent(Agent(llm, tools=[reserve]))
    task = served.client.send(script([call("reserve")]))
    assert task.state is TaskState.FAILED
    assert "bolt" not in repr(served.events(task))


@pytest.mark.parametrize("way", ["model", "capability", "hook", "judge"])
def test_fallbacks_get_their_exception_in_a_replay_too(serve_agent, llm, model, ran, way):
    def broken(messages, info):
        ran.append("broken")
        if way == "judge":
            return ModelResponse([TextPart("Nonsense")])
        raise ModelHTTPError(404 if way == "hook" else 503, "broken")

    def excuse(ctx, *, request_context, error):
        assert isinstance(error, ModelHTTPError)
        return ModelResponse([TextPart(f"Sorry: {error.status_code}")])

    def is_nonsense(response: ModelResponse) -> bool:
        return response.text == "Nonsense"

    first = FunctionModel(broken)
    agent = {
        "model": Agent(FallbackModel(first, llm)),
        "capability": Agent(first, capabilities=[ModelFallback(llm)]),
        "hook": Agent(first, capabilities=[Hooks(model_request_error=excuse)]),
        "judge": Agent(FallbackModel(first, llm, fallback_on=is_nonsense)),
    }[way]
    task = serve_agent(agent).client.send(text := script())

    assert [task.text] == (["Sorry: 404"] if way == "hook" else model.answers[text])
    assert ran == ["broken"]


def test_a_tool_asks_for_approval_by_its_arguments(serve_agent, llm, ran):
    def pay(ctx: RunContext, amount: int) -> str:
        if amount > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired
        ran.append(amount)
        return "paid"

    client = serve_agent(Agent(llm, tools=[pay], output_type=[str, DeferredToolRequests])).client
    task = client.send(script([call("pay", amount=amount) for amount in (5, 500, 900)]))
    assert (ran, "500" in task.status.message.text) == ([5], True)
    task = client.send("no", task=client.send("yes", task=task))
    assert (task.state, ran) == (TaskState.COMPLETED, [5, 500])


def test_a_deferred_call_fails_the_task_and_stays_private(serve_agent, llm):
    def later(secret: str) -> str:
        raise CallDeferred

    served = serve_agent(Agent(llm, tools=[later], output_type=[str, DeferredToolRequests]))
    task = served.client.send(script([call("later", secret="hush")]))
    assert (task.state, task.artifacts) == (TaskState.FAILED, [])


@pytest.mark.parametrize("way", ["validator", "hook", "wrapped hook"])
def test_text_that_is_refused_reaches_no_caller(serve_agent, llm, model, way):
    refused = []

    def check(text):
        if not refused:
            refused.append(text)
        if text in refused:
            raise ModelRetry("Once more.")
        return text

    def after(ctx, *, request_context, response):
        check(response.text)
        return response

    hooks = Hooks(after_model_request=after)
    ways = {"validator": [], "hook": [hooks], "wrapped hook": [hooks.prefix_tools("our")]}
    agent = Agent(llm, capabilities=ways[way])
    if way == "validator":
        agent.output_validator(check)
    served = serve_agent(agent)
    task = served.client.send(text := script())

    assert model.answers[text] == [refused[0], task.text]
    assert refused[0] not in repr(served.events(task))


def test_an_output_function_runs_once_and_its_result_is_the_answer(serve_agent, llm, model, ran):
    def register(address: Address) -> dict:
        ran.append(address)
        return {"registered": address}

    def shout(text: str) -> str:
        ran.append(text)
        return text.upper()

    task = serve_agent(Agent(llm, output_type=[ToolOutput(register)])).client.send(script())
    assert task.data == {"registered": ADDRESS}
    task = serve_agent(Agent(llm, output_type=TextOutput(shout))).client.send(text := script())
    assert [task.text] == [each.upper() for each in model.answers[text]]
    assert ran == [Address(**ADDRESS), *model.answers[text]]


@pytest.mark.parametrize(
    ("limit", "state"), [(4, TaskState.COMPLETED), (3, TaskState.FAILED)], ids=["under", "over"]
)
def test_an_agent_in_a_tool_is_private_and_counts_once(serve_agent, llm, model, limit, state):
    inner = Agent(llm)

    async def delegate(ctx: RunContext, question: str) -> int:
        return len((await inner.run(question, usage=ctx.usage)).output)

    limits = UsageLimits(request_limit=limit)
    served = serve_agent(Agent(llm, tools=[delegate]), usage_limits=limits)
    questions = [script(), script()]
    task = served.client.send(script([call("delegate", question=each) for each in questions]))

    assert task.state is state
    assert served.tasks.usage(task.id)["input_tokens"] == limit * INPUT_TOKENS
    for each in questions:
        (answer,) = model.answers[each]
        assert answer not in repr(served.events(task))


def test_what_a_tool_returns_or_enqueues_reaches_the_model_as_it_would(serve_agent, llm, model):
    class Row(BaseModel):
        size: int

    @dataclass
    class Box:
        rows: list

    picture = BinaryContent(b"\x89PNG\xff", media_type="image/png")
    results = {
        "box": Box([Row(size=3), None]),
        "none": None,
        "picture": picture,
        "nested": {"pictures": [picture]},
        "rich": ToolReturn("plain", content=["Look:", picture], metadata={"hidden": 1}),
        "lookalike": {"kind": "binary", "data": 1},
    }

    def fetch(ctx: RunContext, what: str):
        ctx.enqueue(f"Fetched {what}.")
        return results[what]

    def seen(text):
        sent = model.requests[text][-1]["messages"][1:]
        ids = [each["id"] for each in sent[0]["tool_calls"]]
        shown = json.dumps(sent)
        for each in ids:
            shown = shown.replace(each, "id")
        return shown

    agent, calls = (
        Agent(llm, tools=[Tool(fetch, sequential=True)]),
        [call("fetch", what=each) for each in results],
    )
    serve_agent(agent).client.send(ours := script(calls))
    asyncio.run(Agent(chat_model(model.url), toolsets=agent.toolsets).run(bare := script(calls)))
    assert seen(ours) == seen(bare)
    assert "Fetched rich." in seen(ours)


def test_a_tool_that_was_found_or_loaded_is_still_there_in_a_replay(serve_agent, llm, ran):
    def pay() -> str:
        ran.append("pay")
        return "paid"

    billing = Capability(id="billing", description="Pays.", tools=[pay], defer_loading=True)
    served = serve_agent(Agent(llm, capabilities=[billing]))
    task = served.client.send(script([call("load_capability", id="billing")], [call("pay")]))
    assert (task.text.endswith("[paid]"), ran) == (True, ["pay"])


def test_the_agents_own_listener_gets_its_events(serve_agent, llm, model):
    kinds = Counter()

    async def listen(ctx, events):
        kinds.update([event.event_kind async for event in events])

    served = serve_agent(
        Agent(llm, tools=[Tool(lambda: 1, name="one")]), event_stream_handler=listen
    )
    task = served.client.send(text := script([call("one")]))
    assert task.text == model.answers[text][-1]
    assert {"part_start", "function_tool_result", "final_result"} <= set(kinds)


@pytest.mark.parametrize("falls_back", [False, True])
def test_other_files_reach_a_model_that_takes_them(serve_agent, llm, model, falls_back):
    client = serve_agent(Agent(FallbackModel(llm, llm) if falls_back else llm)).client
    sound = Part(raw=b"RIFF", media_type="audio/wav")
    assert client.send([Part(text=(text := script())), sound]).state is TaskState.COMPLETED
    assert '"input_audio"' in model.seen(text)

    for name, kind in (("film.mp4", "video/mp4"), ("song.flac", "audio/flac")):
        task = client.send([Part(text=script()), Part(raw=b"..", filename=name, media_type=kind)])
        assert task.state is TaskState.FAILED
        assert f"cannot take '{name}'" in task.status.message.text
