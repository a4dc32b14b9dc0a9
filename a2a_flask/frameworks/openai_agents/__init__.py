"""The adapter for the OpenAI Agents SDK."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Final

from agents import Agent, ToolApprovalItem
from pydantic_core import to_jsonable_python

from ..run import Run
from . import items
from .runner import DurableRunner, refuse_unless_durable

_OTHER_HISTORIES: Final = (
    "session",
    "conversation_id",
    "previous_response_id",
    "auto_previous_response_id",
)


def check(agent: Agent[Any], options: Mapping[str, Any]) -> None:
    """Refuse at the start what could not be run durably."""
    if not isinstance(agent, Agent):
        raise TypeError(f"from_openai_agents takes an agents.Agent, not {type(agent).__name__}.")
    for name in filter(options.get, _OTHER_HISTORIES):
        raise ValueError(
            f"Leave out {name}: all callers would share it. Each conversation's history is kept "
            "for you, and history=N says how much of it the model sees."
        )
    for each in _reachable(agent):
        refuse_unless_durable(each, each.tools)


async def drive(agent: Agent[Any], run: Run) -> object:
    message, earlier = items.message_of(run.content()), run.history()

    async def last_agent() -> str | None:
        return items.last_agent(earlier)

    if agent.handoffs:
        name = await run.step("agent", last_agent)
        first = next((each for each in _reachable(agent) if each.name == name), agent)
    else:
        first = agent
    with ExitStack() as connections:
        runner = DurableRunner(run, connections, run.options.pop("run_config", None), [message])
        if first is not agent:
            # They guard the service, whichever agent has the conversation.
            runner.guard_input(agent.input_guardrails)
        given = [*items.history_of(earlier), message]
        result = await runner.finish(first, given, context=run.context, **run.options)
    new = [x.to_input_item() for x in result.new_items if not isinstance(x, ToolApprovalItem)]
    await run.conclude(items.concluded([message, *new], result.last_agent.name))
    return to_jsonable_python(result.final_output)


def _reachable(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """Yield an agent, and those that it can always hand off to, directly or not."""
    found = [agent]
    for each in found:
        yield each
        for way in each.handoffs:
            # Nothing public gives the agent of a ``handoff()``, short of making the handoff.
            reference = getattr(way, "_agent_ref", None)
            target = reference() if reference and getattr(way, "is_enabled", 0) is True else way
            if isinstance(target, Agent) and not any(target is known for known in found):
                found.append(target)
