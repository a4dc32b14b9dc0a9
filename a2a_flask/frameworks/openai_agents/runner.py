"""Running a copy of an agent, whose model calls, tool calls and guardrails are steps."""

import copy
import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Final

import agents
from agents import Agent, FunctionTool, Handoff, Model, RunConfig, RunResult, Tool, UserError
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.sandbox import SandboxAgent
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext

from ..approval import ToolCall
from ..run import Run
from . import items
from .connections import connect
from .model import SteppedModel, SteppedProvider

_NOT_STEPS: Final = (
    agents.ApplyPatchTool,
    agents.ComputerTool,
    agents.CustomTool,
    agents.LocalShellTool,
)
_UNCHECKED: Final = "The call was made. Its result was not kept."

#: Set inside a tool or a guardrail.
_parent: ContextVar["DurableRunner | None"] = ContextVar("a2a_flask_agent_run", default=None)


def refuse_unless_durable(agent: Agent[Any], tools: Iterable[Tool]) -> None:
    local = [x for x in tools if isinstance(x, _NOT_STEPS) or getattr(x, "executor", None)]
    for each in [agent] if isinstance(agent, SandboxAgent) else local:
        raise TypeError(
            f"Agent {agent.name!r} cannot be made durable: a {type(each).__name__} would repeat "
            "its work after a crash or a question. Do that work in a function tool."
        )


class DurableRunner:
    """One call of the SDK's runner.

    :param unsaved: What the first answer of the model adds to the history before itself.
    """

    def __init__(self, run: Run, connections: ExitStack, config: Any, unsaved: list[Any]) -> None:
        self._run = run
        self._connections = connections
        self._unsaved = unsaved
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._has_output_guardrails = False
        self._may_ask = True
        config = config if isinstance(config, RunConfig) else RunConfig(**config or {})
        self._config: RunConfig = replace(
            config,
            model=self._model(config.model),
            model_provider=SteppedProvider(config.model_provider, self._model),
            input_guardrails=self._guardrails(config.input_guardrails),
            output_guardrails=self._guardrails(config.output_guardrails),
        )

    def guard_input(self, guardrails: list[Any]) -> None:
        given = self._config.input_guardrails or []
        self._config.input_guardrails = [*given, *self._guardrails(guardrails)]

    async def finish(self, agent: Agent[Any], given: Any, **options: Any) -> RunResult:
        """Run to the end, and have each call that needs it approved or refused on the way."""
        start = partial(agents.Runner.run, self._agent(agent), run_config=self._config)
        token = _parent.set(None)
        try:
            result = await start(given, **options)
            options.pop("context", None)  # The state has it.
            while result.interruptions:
                state = result.to_state()
                for each in result.interruptions:
                    call = _call(each.call_id, each.qualified_name, each.arguments)
                    if refusal := await self._run.refusal(call):
                        state.reject(each, rejection_message=refusal)
                    else:
                        state.approve(each)
                result = await start(state, **options)
        finally:
            _parent.reset(token)
        return result

    def stream(self, agent: Agent[Any], given: Any, **options: Any) -> Any:
        self._may_ask = False
        return _sdk_runner.run_streamed(
            self._agent(agent), given, run_config=self._config, **options
        )

    def nested(self, config: Any) -> "DurableRunner":
        return DurableRunner(self._run, self._connections, config, [])

    def _agent(self, agent: Agent[Any]) -> Agent[Any]:
        if known := self._copies.get(id(agent)):
            return known[1]  # type: ignore[no-any-return]
        own: Any = copy.copy(agent)
        self._copies[id(agent)] = agent, own
        own.model = self._model(agent.model)
        own.input_guardrails = self._guardrails(agent.input_guardrails)
        own.output_guardrails = self._guardrails(agent.output_guardrails)
        own.handoffs = [self._handoff(each) for each in agent.handoffs]
        unconnected = list(agent.mcp_servers)

        async def get_all_tools(context: Any) -> list[Tool]:
            """The runner calls this before each call of the agent's model."""
            self._has_output_guardrails = bool(agent.output_guardrails)
            while unconnected:
                await connect(unconnected.pop(), self._connections)
            tools = await type(agent).get_all_tools(own, context)
            refuse_unless_durable(agent, tools)
            return [self._tool(x) if isinstance(x, FunctionTool) else x for x in tools]

        own.get_all_tools = get_all_tools
        return own  # type: ignore[no-any-return]

    def _handoff(self, way: Any) -> Any:
        if not isinstance(way, Handoff):
            return self._agent(way)

        async def hand_off(context: Any, arguments: str) -> Agent[Any]:
            return self._agent(await way.on_invoke_handoff(context, arguments))

        return replace(way, on_invoke_handoff=hand_off)

    def _model(self, model: Any) -> Any:
        def is_guarded() -> bool:
            return self._has_output_guardrails or bool(self._config.output_guardrails)

        is_named = not isinstance(model, Model)
        return model if is_named else SteppedModel(model, self._run, self._unsaved, is_guarded)

    def _tool(self, tool: FunctionTool) -> FunctionTool:
        if known := self._copies.get(id(tool)):
            return known[1]  # type: ignore[no-any-return]
        run = self._run

        async def invoke(context: ToolContext[Any], arguments: str) -> object:
            raw, results = context.tool_call, []
            assert raw is not None

            async def work() -> Any:
                call = partial(invoke_function_tool, function_tool=tool, context=context)
                results.append(await self._as_parent(partial(call, arguments=arguments)))
                seen = _UNCHECKED if tool.tool_output_guardrails else items.shown(raw, results[0])
                run.remember(items.result_item(raw.call_id, seen))
                return items.flatten_result(raw, results[0])

            flat = await run.tool(_call(raw.call_id, tool.qualified_name, arguments), work)
            has_schema = tool.output_json_schema is not None
            return results[0] if results else items.rebuild_result(raw, flat, has_schema)

        async def needs_approval(context: Any, arguments: Any, call_id: str) -> bool:
            async def decide() -> bool:
                rule: Any = tool.needs_approval
                return bool(await self._as_parent(partial(rule, context, arguments, call_id)))

            # A rule that changed its mind in a replay would let a refused call through.
            return await run.step(f"rule of {tool.name}", decide, key=call_id, is_private=True)

        if tool.needs_approval and not self._may_ask:
            raise UserError(
                f"{tool.name} needs approval, which a nested run that streams cannot ask."
            )
        own = copy.copy(tool)
        self._copies[id(tool)] = tool, own
        # The timeout is inside the step, so that a replay has the same outcome.
        own.on_invoke_tool, own.timeout_seconds = invoke, None
        own.needs_approval = (
            needs_approval if callable(tool.needs_approval) else tool.needs_approval
        )
        own.tool_input_guardrails = self._guardrails(tool.tool_input_guardrails)
        own.tool_output_guardrails = self._guardrails(tool.tool_output_guardrails)
        return own

    def _guardrails(self, guardrails: list[Any] | None) -> list[Any]:
        return [self._guardrail(each) for each in guardrails or ()]

    def _guardrail(self, guardrail: Any) -> Any:
        is_tools = isinstance(guardrail, agents.ToolInputGuardrail | agents.ToolOutputGuardrail)
        verdict = agents.ToolGuardrailFunctionOutput if is_tools else agents.GuardrailFunctionOutput

        async def check(*given: Any) -> Any:
            async def work() -> Any:
                return items.as_json(
                    await self._as_parent(partial(guardrail.guardrail_function, *given))
                )

            key = type(guardrail).__name__, given[0].context.tool_call_id if is_tools else None
            return verdict(
                **await self._run.step(f"guardrail {name}", work, key=key, is_private=True)
            )

        own, name = copy.copy(guardrail), guardrail.get_name()
        own.name, own.guardrail_function = name, check
        if isinstance(own, agents.InputGuardrail):
            # Or text would stream, and tools would run, for a message that it then refuses.
            own.run_in_parallel = False
        return own

    async def _as_parent(self, function: Callable[[], Any]) -> Any:
        token = _parent.set(self)
        try:
            result = function()
            return await result if inspect.isawaitable(result) else result
        finally:
            _parent.reset(token)


def _call(call_id: str | None, name: str | None, arguments: str | None) -> ToolCall:
    try:
        return ToolCall(call_id or "", name or "", json.loads(arguments or "{}"))
    except ValueError:
        return ToolCall(call_id or "", name or "", arguments)


class _NestingRunner(AgentRunner):
    """Makes durable the agents that a durable one's tools run, and passes on all other runs.

    There is no other way to reach the agent inside ``as_tool()``.
    """

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if parent := _parent.get():
            nested = parent.nested(options.pop("run_config", None))
            return await nested.finish(starting_agent, input, **options)
        return await _sdk_runner.run(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if parent := _parent.get():
            nested = parent.nested(options.pop("run_config", None))
            return nested.stream(starting_agent, input, **options)
        return _sdk_runner.run_streamed(starting_agent, input, **options)

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        return _sdk_runner.run_sync(starting_agent, input, **options)


_sdk_runner = get_default_agent_runner()
set_default_agent_runner(_NestingRunner())
