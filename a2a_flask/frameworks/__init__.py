"""Durable handlers from the agents of Pydantic AI, the OpenAI Agents SDK and LangGraph."""

from functools import partial
from typing import Any

from ..extras import require
from .approval import ToolCall
from .run import FrameworkHandler, Run, adapt

__all__ = ["Run", "ToolCall", "adapt", "from_langgraph", "from_openai_agents", "from_pydantic_ai"]


def from_pydantic_ai(agent: Any, /, **options: Any) -> FrameworkHandler:
    """Return a handler that runs a ``pydantic_ai.Agent``. The options are those of ``adapt``."""
    require("pydantic-ai", "pydantic_ai")
    from .pydantic_ai import drive

    return adapt("pydantic-ai", partial(drive, agent), **options)


def from_openai_agents(agent: Any, /, **options: Any) -> FrameworkHandler:
    """Return a handler that runs an ``agents.Agent``. The options are those of ``adapt``."""
    require("openai-agents", "agents")
    from .openai_agents import check, drive

    check(agent, options)
    return adapt("openai-agents", partial(drive, agent), **options)


def from_langgraph(graph: Any, /, **options: Any) -> FrameworkHandler:
    """Return a handler that runs a compiled graph. The options are those of ``adapt``."""
    require("langgraph", "langgraph")
    from .langgraph import drive

    return adapt("langgraph", partial(drive, graph), **options)
