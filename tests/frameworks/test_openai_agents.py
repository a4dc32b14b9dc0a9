"""What is particular to the OpenAI Agents SDK."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import agents
import openai
import pytest
from agents import GuardrailFunctionOutput, ToolGuardrailFunctionOutput, function_tool, handoff
from agents.mcp import MCPServerStdio

from a2a_flask import TaskState
from a2a_flask.frameworks import from_openai_agents
from a2a_flask.testing import crash_after_each_step
from tests.support.waiting import eventually

from . import tools
from .model import ADDRESS, FAILURES, INPUT_TOKENS, call, script
from .responses_model import responses_app
from .with_openai_agents import agent_of, client_of

CHAT = {"context_id": "one conversation"}
TICKET, REFUND = call("ticket", title="t"), call("refund", order="one")


@pytest.fixture
def llm(model):
    return lambda *name, **fields: agent_of(model.url, *name, **fields)


@pytest.fixture
def crashing(replaying):
    return lambda agent, **options: replaying(from_openai_agents(agent, **options))


@pytest.fixture
def done(stage):
    return lambda: [name for name, *_ in tools.effects(stage.folder)]


def prompts(model, text):
    return [each["messages"][0]["content"] for each in model.requests[text]]


def verdict(seen, trips=lambda given: False):
    def check(context, agent, given):
        seen.append(given)
        return GuardrailFunctionOutput("the guard's reasons", trips(given))

    return check


@pytest.mark.parametrize(
    "way", [handoff, pytest.param(lambda agent: agent, marks=pytest.mark.slow)]
)
def test_handoffs_go_round_and_the_next_task_stays_with_the_last_agent(
    llm, crashing, model, done, way
):
    checked = []
    guard = agents.InputGuardrail(verdict(checked))
    front = llm("front", instructions="front", input_guardrails=[guard])
    back = llm("back", instructions="back", handoffs=[way(front)])
    front.handoffs.append(way(back))
    client, there = crashing(front).client, [call("transfer_to_back")]

    text = script(there, [TICKET], [call("transfer_to_front")], there, [REFUND])
    task = client.send("yes", task=client.send(text, **CHAT))
    client.send(later := script(), **CHAT)
    client.send(elsewhere := script())

    assert (task.text, done()) == (model.answers[text][-1], ["ticket", "refund"])
    assert prompts(model, text) == ["front", "back", "back", "front", "back", "back"]
    assert prompts(model, later) + prompts(model, elsewhere) == ["back", "front"]
    assert len(checked) == 3
    assert front.input_guardrails == [guard]
    assert guard.run_in_parallel


def test_a_handoff_that_has_a_condition_is_made_anew_in_each_task(llm, crashing, model):
    way = handoff(llm("back", instructions="back"), is_enabled=lambda *_: True)
    client = crashing(llm(handoffs=[way])).client
    client.send(text := script([call("transfer_to_back")]), **CHAT)
    client.send(later := script(), **CHAT)
    assert (prompts(model, text)[-1], prompts(model, later)) == ("back", [tools.INSTRUCTIONS])


@pytest.mark.parametrize("answer", ["yes", "no"])
def test_an_agent_that_is_a_tool_is_durable_private_and_asks_for_approval(
    llm, crashing, model, done, answer
):
    expert = llm("expert").as_tool("expert", "Knows.", custom_output_extractor=summary)
    agent, inner = crashing(llm(tools=[expert])), script([TICKET], [REFUND])
    task = agent.client.send(text := script([call("expert", input=inner)]), **CHAT)
    assert task.status.message.text.startswith('Allow refund with {"order": "one"}')
    task = agent.client.send(answer, task=task)
    agent.client.send(later := script(), **CHAT)

    assert done() == ["ticket", "refund"][: 1 + (answer == "yes")]
    assert [len(model.requests[each]) for each in (text, inner)] == [2, 3]
    assert task.text == model.answers[text][-1]
    assert task.text.endswith("[5 items]")
    assert "ticket T" not in model.seen(later) + repr(agent.events(task))
    assert agent.tasks.usage(task.id)["input_tokens"] == 5 * INPUT_TOKENS


def test_a_manager_approves_each_nested_call_by_a_wake_of_its_own(llm, crashing, done):
    ids = []

    def approve(turn, call):
        ids.append(call.id)
        return turn.wait_for(call.id)

    agent = crashing(llm(tools=[llm().as_tool("expert", "")]), approve=approve)
    task = agent.start(script([call("expert", input=script([REFUND])) for _ in range(2)]))
    agent.wake(task, ids[0], True)
    (other,) = set(ids) - {ids[0]}
    assert (agent.wake(task, other, False).state, done()) == (TaskState.COMPLETED, ["refund"])


async def summary(result):
    return f"{sum(each.type != 'tool_approval_item' for each in result.new_items)} items"


def test_a_tool_may_run_an_agent_in_any_way(llm, crashing, model, done):
    def expert():
        return llm(tools=[function_tool(tools.ticket)])

    @function_tool
    async def awaits(input: str):
        return (await agents.Runner.run(expert(), input)).final_output

    @function_tool
    def has_a_loop(input: str):
        own = agents.OpenAIChatCompletionsModel("fake", client_of.__wrapped__(model.url))
        return asyncio.run(agents.Runner.run(expert().clone(model=own), input)).final_output

    streams = expert().as_tool("streams", "", on_stream=lambda event: None)
    calls = [call(name, input=script([TICKET])) for name in ("awaits", "has_a_loop", "streams")]
    task = crashing(llm(tools=[awaits, has_a_loop, streams])).client.send(script(calls))
    assert (task.text.count("[ticket T]"), done()) == (3, ["ticket"] * 3)


def test_a_nested_run_that_streams_makes_no_call_that_needs_approval(llm, crashing, done):
    expert = llm().as_tool("expert", "", on_stream=lambda _: None, failure_error_function=None)
    task = crashing(llm(tools=[expert])).client.send(
        script([call("expert", input=script([REFUND]))])
    )
    assert (task.state, done()) == (TaskState.FAILED, [])


def test_guardrails_and_rules_of_approval_run_once(llm, crashing, model, done):
    seen = []

    def note(name, outcome):
        return lambda *_: seen.append(name) or outcome

    passes = GuardrailFunctionOutput(object(), False)
    before = agents.ToolInputGuardrail(note("before", ToolGuardrailFunctionOutput.allow()))
    hidden = ToolGuardrailFunctionOutput.reject_content("hidden")
    refund = function_tool(
        tools.refund,
        needs_approval=note("rule", True),
        tool_input_guardrails=[before],
        tool_output_guardrails=[agents.ToolOutputGuardrail(note("after", hidden))],
    )
    client = crashing(
        llm(tools=[refund], output_guardrails=[agents.OutputGuardrail(note("out", passes))]),
        run_config={"input_guardrails": [agents.InputGuardrail(note("in", passes))]},
    ).client
    task = client.send("yes", task=client.send(text := script([REFUND])))
    assert (seen, done()) == (["in", "rule", "before", "after", "out"], ["refund"])
    assert task.text == model.answers[text][-1]
    assert task.text.endswith("[hidden]")


def test_a_rule_of_approval_decides_for_each_call(llm, crashing, done):
    async def is_large(context, arguments, call_id):
        return arguments["order"] == "large"

    client = crashing(llm(tools=[function_tool(tools.refund, needs_approval=is_large)])).client
    task = client.send(script([REFUND], [call("refund", order="large")]))
    assert ("large" in task.status.message.text, done()) == (True, ["refund"])


@pytest.mark.parametrize("where", ["input", "output", "tool"])
def test_what_trips_a_guardrail_reaches_neither_the_caller_nor_a_later_task(
    llm, crashing, model, where
):
    seen, stop = [], ToolGuardrailFunctionOutput.raise_exception("the guard's reasons")
    first = verdict(seen, lambda given: len(seen) == 1)
    guards = [agents.ToolOutputGuardrail(lambda data: stop)] * (where == "tool")
    agent = crashing(
        llm(
            tools=[function_tool(tools.ticket, tool_output_guardrails=guards)],
            input_guardrails=[agents.InputGuardrail(first)] * (where == "input"),
            output_guardrails=[agents.OutputGuardrail(first)] * (where == "output"),
        )
    )
    task = agent.client.send(text := script([TICKET]), **CHAT)
    assert agent.client.send(later := script(), **CHAT).state is TaskState.COMPLETED

    assert (task.state, agent.chunks(task)) == (TaskState.FAILED, [])
    assert "reasons" not in repr(agent.events(task))
    refused = {"input": json.loads(text)["script"], "output": "Word", "tool": "ticket T"}
    assert refused[where] not in model.seen(later)


def test_tools_that_raise_or_time_out_do_so_once(llm, crashing):
    ran = []

    @function_tool(failure_error_function=lambda context, error: repr(error))
    def fragile():
        ran.append("fragile")
        raise KeyError("gone")

    @function_tool(timeout=0.01, timeout_error_function=lambda context, error: "late")
    async def slow():
        ran.append("slow")
        await asyncio.sleep(60)

    @function_tool(failure_error_function=None)
    def fatal():
        ran.append("fatal")
        raise KeyError("private")

    agent = crashing(llm(tools=[fragile, slow, fatal]))
    task = agent.client.send(script([call("fragile")], [call("slow")]))
    assert task.text.endswith("[KeyError('gone')] [late]")
    task = agent.client.send(script([call("fatal")]))
    assert (task.state, ran) == (TaskState.FAILED, ["fragile", "slow", "fatal"])
    assert "private" not in repr(agent.events(task))


def test_a_policy_for_retries_sees_the_providers_error_in_a_replay_too(llm, crashing, model):
    errors = []

    def policy(context):
        errors.append((type(context.error), context.normalized.status_code))
        return agents.RetryDecision(retry=True, delay=0)

    retry = agents.ModelRetrySettings(max_retries=FAILURES, policy=policy)
    agent = crashing(llm(model_settings=agents.ModelSettings(retry=retry)))
    task = agent.client.send(text := script(429))
    assert (task.text, len(model.requests[text])) == (model.answers[text][-1], FAILURES + 1)
    assert len(errors) > 1  # OpenAI's client makes one error of the three, and the rest are replays
    assert all(issubclass(kind, openai.RateLimitError) and code == 429 for kind, code in errors)


@pytest.mark.slow
def test_an_answer_that_times_out_is_replaced(llm, crashing, model):
    retry = agents.ModelRetrySettings(max_retries=5, policy=lambda _: agents.RetryDecision(True, 0))
    agent = crashing(llm(model_settings=agents.ModelSettings(timeout=1, retry=retry)))
    task = agent.client.send(text := script("stall"))
    assert task.text == model.answers[text][-1]
    eventually(lambda: text in model.hung_up)


def test_context_and_options_reach_the_runner(llm, crashing, model):
    @function_tool
    def who(context: agents.RunContextWrapper):
        return context.context

    client = crashing(
        llm(tools=[who]),
        context=lambda turn: turn.task.context_id,
        max_turns=2,
        error_handlers={"max_turns": lambda data: "Enough."},
    ).client
    assert client.send(script([call("who")]), **CHAT).text.endswith("[one conversation]")
    assert client.send(script(*[[call("who")]] * 3), **CHAT).text == "Enough."
    assert client.send(script(), **CHAT).state is TaskState.COMPLETED


class Opaque:
    def __str__(self):
        return "opaque"


@pytest.mark.parametrize(
    "result",
    [tools.Address(**ADDRESS), {"b": (1, 2), 3: b"\xff"}, None, Opaque(), [1.5, float("nan")]],
)
def test_a_replay_shows_the_model_the_same_result(llm, crashing, result):
    tool = function_tool(lambda: result, name_override="get")
    assert (
        crashing(llm(tools=[tool])).client.send(script([call("get")])).text.endswith(f"[{result}]")
    )


def test_a_tools_object_may_be_the_output(llm, crashing):
    tool = function_tool(lambda: tools.Address(**ADDRESS), name_override="get")
    agent = llm(tools=[tool], output_type=tools.Address, tool_use_behavior="stop_on_first_tool")
    assert crashing(agent).client.send(script([call("get")])).data == ADDRESS


@pytest.mark.parametrize("by", ["agent", "config", "config's object"])
def test_a_model_may_be_named_or_come_from_the_config(llm, crashing, model, by):
    provider = agents.OpenAIProvider(openai_client=client_of(model.url), use_responses=False)
    chosen = {"agent": None, "config": "other", "config's object": provider.get_model("other")}[by]
    config = agents.RunConfig(model=chosen, model_provider=provider)
    expert = llm(model="named").as_tool("expert", "")
    agent = crashing(llm(model="named", tools=[expert]), run_config=config)
    task = agent.client.send(text := script([call("expert", input=(inner := script()))]))

    names = [each["model"] for each in model.requests[text] + model.requests[inner]]
    assert names == ["other" if chosen else "named"] * 3
    assert agent.tasks.usage(task.id)["input_tokens"] == 3 * INPUT_TOKENS
    assert model.requests[text][0]["stream_options"] == {"include_usage": True}


def test_the_responses_api_gets_its_reasoning_back(llm, crashing, serve, done):
    client = client_of(f"{serve(responses_app(requests := []))}/v1")
    agent = crashing(llm(model=agents.OpenAIResponsesModel("fake", client)))
    task = agent.client.send("yes", task=agent.client.send(script([TICKET], [REFUND]), **CHAT))
    assert (task.text, len(requests), done()) == ("Got 2.", 3, ["ticket", "refund"])
    assert agent.tasks.usage(task.id)["input_tokens"] == 3 * INPUT_TOKENS
    assert repr(task.artifacts).count("Hm.") == 3

    agent.client.cancel(agent.client.send(script([TICKET], [REFUND]), **CHAT))
    assert agent.client.send(script(), **CHAT).text == "Got 0."
    seen = json.dumps(requests[-1])
    assert (seen.count("sealed"), seen.count("confidential ticket")) == (3, 2)


SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")

@server.tool()
def note(text: str) -> str:
    with open(sys.argv[1], "a") as notes:
        print(os.getpid(), text, file=notes)
    return text.upper()

@server.tool()
def erase() -> str:
    return note("erased")

server.run()
"""


@pytest.mark.parametrize("crashes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_mcp_servers_are_connected_while_needed_and_their_tools_are_steps(
    llm, rig, tmp_path, crashes
):
    notes = tmp_path / "notes"
    command = {"command": sys.executable, "args": ["-c", SERVER, str(notes)]}
    server = MCPServerStdio(
        command, client_session_timeout_seconds=60, require_approval={"erase": "always"}
    )
    agent = rig(from_openai_agents(llm(mcp_servers=[server])), STAGE=str(tmp_path))
    with (
        crash_after_each_step(agent.app) if crashes else nullcontext(),
        ThreadPoolExecutor() as pool,
    ):
        texts = [script([call("note", text=each)], [call("erase")]) for each in "ab"]
        first, _ = pool.map(agent.client.send, texts)
        assert agent.client.send("yes", task=first).text.endswith("[A] [ERASED]")

    pids, noted = zip(*map(str.split, notes.read_text().splitlines()), strict=True)
    assert sorted(noted) == ["a", "b", "erased"]
    eventually(lambda: server.session is None and not any(map(is_alive, pids)))


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_an_mcp_server_that_does_not_start_fails_the_task(llm, rig, tmp_path):
    server = MCPServerStdio({"command": str(tmp_path / "missing")})
    task = rig(from_openai_agents(llm(mcp_servers=[server]))).client.send(script())
    assert task.state is TaskState.FAILED


@pytest.mark.parametrize("option", ["session", "conversation_id", "previous_response_id"])
def test_a_second_history_is_refused(llm, option):
    with pytest.raises(ValueError, match=f"Leave out {option}"):
        from_openai_agents(llm(), **{option: "shared"})


@pytest.mark.parametrize(
    "tool",
    [
        agents.ShellTool(executor=print),
        agents.LocalShellTool(executor=print),
        agents.ApplyPatchTool(editor=object()),
        agents.ComputerTool(computer=print),
        agents.CustomTool("custom", "", print),
    ],
)
def test_local_tools_that_are_no_steps_are_refused(llm, tool):
    with pytest.raises(TypeError, match=f"'back' cannot be made durable: a {type(tool).__name__}"):
        from_openai_agents(llm(handoffs=[handoff(llm("back", tools=[tool]))]))
