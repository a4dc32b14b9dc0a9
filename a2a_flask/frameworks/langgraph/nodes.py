"""Each node, route and tool call of a graph as a step, so that a replay walks the same way.

A node may call a graph or a ``ToolNode`` that only its own code knows of. So the methods that run
those are wrapped for the whole process. Outside a run the wrappers change nothing.
"""

import asyncio
from dataclasses import replace
from functools import wraps
from typing import Any, Final
from weakref import WeakKeyDictionary

from langchain_core.runnables import Runnable
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.constants import END, START
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from .state import MESSAGES, with_messages
from .steps import PLACE, Place, current_place

#: Middleware that looks at a model's answer, but never at its text.
_NO_GUARDRAILS: Final = ("HumanInTheLoop", "ModelCallLimit", "ToolCallLimit", "TodoList")

_copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class _Node(Runnable[Any, Any]):
    """A node's work or a route's, as a step."""

    def __init__(self, name: str, bound: Any, channels: list[str] | None, is_quiet: bool) -> None:
        self.name: str = name
        self._bound, self._channels, self._is_quiet = bound, channels, is_quiet
        #: Its own nodes or calls are the steps.
        self._has_steps = isinstance(bound, CompiledStateGraph | ToolNode)

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        place = self._place(config)
        if self._has_steps:
            with place.entered():
                return self._bound.invoke(input, config)
        return place.wait_for(
            self.name, lambda own: self._output(self._bound.invoke(input, own)), input, config
        )

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        async def work(own: Any) -> Any:
            return self._output(await self._bound.ainvoke(input, own))

        place = self._place(config)
        if self._has_steps:
            with place.entered():
                return await self._bound.ainvoke(input, config)
        return await place.step(self.name, work, input, config)

    def _place(self, config: Any) -> Place:
        outer, about = config["configurable"][PLACE], config["metadata"]
        name = f"{about['langgraph_step']} {self.name} {about['langgraph_path'][1]}"
        return Place.inside(outer, name, may_speak=outer.may_speak and not self._is_quiet)

    def _output(self, output: Any) -> Any:
        return output if self._channels is None else with_messages(output, self._channels)


def stepped(graph: Any) -> Any:
    """Return a copy of a graph whose nodes and routes are steps."""
    if not isinstance(graph, CompiledStateGraph) or "__root__" in graph.channels:
        raise TypeError("Give a compiled StateGraph whose state has keys, as create_agent makes.")
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise ValueError("Nothing would resume at a breakpoint. Call interrupt() in the node.")
    if graph.checkpointer is True:
        raise ValueError("A subgraph keeps no state of its own. Share keys with its parent.")
    if graph in _copies:
        return _copies[graph]
    chats = [name for name, each in graph.builder.channels.items() if _takes_messages(name, each)]
    is_quiet = MESSAGES not in graph.channels or any(
        name.endswith((".after_model", ".after_agent")) and not name.startswith(_NO_GUARDRAILS)
        for name in graph.nodes
    )
    nodes, routes = {}, graph.builder.branches
    for name, node in graph.nodes.items():
        bound = node.bound
        if name != START:
            is_held = is_quiet or not _may_be_last(graph.builder, name)
            bound = _Node(f"node {name}", bound, chats, is_held)
        # Its routes are its last writers.
        writers = node.writers[: len(node.writers) - len(routes.get(name, ()))]
        nodes[name] = node.copy({"bound": bound, "writers": writers})
    copy = graph.copy({"nodes": nodes, "checkpointer": False, "cache": None})
    for start, branches in routes.items():
        for name, branch in branches.items():
            module = getattr(getattr(branch.path, "func", None), "__module__", None) or ""
            # The framework's own routes only look at the state. An author's may ask a model.
            is_pure = module.startswith(("langchain.", "langgraph."))
            path: Any = branch.path if is_pure else _Node(f"route {name}", branch.path, None, True)
            copy.attach_branch(start, name, branch._replace(path=path))
    _copies[graph] = copy
    return copy


def _may_be_last(builder: Any, name: str) -> bool:
    """The text of any other node may be for the graph's own use, or have a judge still to pass."""
    following = {end for start, end in builder.edges if start == name}
    following |= {end for starts, end in builder.waiting_edges if name in starts}
    following |= set(getattr(builder.nodes.get(name), "ends", None) or ())
    for branch in builder.branches.get(name, {}).values():
        following |= set(branch.ends.values()) if branch.ends else {END}
    return not following or any(each.startswith((END, *_NO_GUARDRAILS)) for each in following)


def _takes_messages(name: str, channel: Any) -> bool:
    if isinstance(channel, BinaryOperatorAggregate):
        return getattr(channel.operator, "func", channel.operator) is add_messages
    return name == MESSAGES and not isinstance(channel, LastValue)


def _place_of_graph(graph: Any, config: Any) -> Place | None:
    """Return the place for a graph that a node or a tool is calling, if it needs one."""
    outer = current_place.get(None)
    if not outer or any(isinstance(node.bound, _Node) for node in graph.nodes.values()):
        return None
    given = (config or {}).get("configurable", {})
    if graph.checkpointer and "thread_id" in given and PLACE not in given:
        # It has a thread of its own, in its author's checkpointer.
        return None
    # What a function makes of a graph's text is not known until it returns.
    return outer.of_next("graph", may_speak=outer.may_speak and outer.is_open)


def _refuse_to_block(place: Place, what: str) -> None:
    if asyncio._get_running_loop() is place.loop:
        raise TypeError(f"An async node or tool must await {what}'s ainvoke, not call its invoke.")


def _wrap_the_framework() -> None:
    graphs: Any = Pregel
    tools: Any = ToolNode
    stream, astream = graphs.stream, graphs.astream
    run_one, arun_one = tools._run_one, tools._arun_one

    @wraps(stream)
    def stream_in_steps(graph: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        if not (place := _place_of_graph(graph, config)):
            return stream(graph, input, config, **kwargs)
        _refuse_to_block(place, "a graph")
        return stream(stepped(graph), input, place.added_to(config), **kwargs)

    @wraps(astream)
    def astream_in_steps(graph: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        if not (place := _place_of_graph(graph, config)):
            return astream(graph, input, config, **kwargs)
        return astream(stepped(graph), input, place.added_to(config), **kwargs)

    def as_step(place: Place, method: Any, node: Any, call: Any, kind: Any, runtime: Any) -> Any:
        def work(config: Any) -> Any:
            return method(node, call, kind, replace(runtime, config=config))

        inner = place.of_next(f"call {call['id']}", may_speak=False)
        step = inner.step if method is arun_one else inner.wait_for
        return step(call["name"], work, runtime.state, runtime.config, call)

    @wraps(run_one)
    def run_as_step(*args: Any) -> Any:
        place = current_place.get(None)
        return as_step(place, run_one, *args) if place else run_one(*args)

    @wraps(arun_one)
    def arun_as_step(*args: Any) -> Any:
        place = current_place.get(None)
        return as_step(place, arun_one, *args) if place else arun_one(*args)

    invoke = tools.invoke

    @wraps(invoke)
    def invoke_off_the_loop(*args: Any, **kwargs: Any) -> Any:
        if place := current_place.get(None):
            _refuse_to_block(place, "a ToolNode")
        return invoke(*args, **kwargs)

    graphs.stream, graphs.astream = stream_in_steps, astream_in_steps
    tools._run_one, tools._arun_one, tools.invoke = run_as_step, arun_as_step, invoke_off_the_loop


_wrap_the_framework()
