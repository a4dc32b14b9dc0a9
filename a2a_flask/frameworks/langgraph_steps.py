"""Each node, route and tool call of a graph as a step, so that a replay walks the same way.

A node may call a graph or a ``ToolNode`` that only its own code knows of. So the methods that run
those are wrapped for the whole process. Outside a run the wrappers change nothing.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, Final
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.constants import START, TAG_NOSTREAM
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from pydantic_core import ValidationError, to_jsonable_python

from ..protocol.messages import Part
from .approval import ToolCall
from .errors import with_causes
from .langgraph_state import MESSAGES, Given, decode, encode, fields_of, messages_in, with_messages
from .run import Run

#: Where in a node's config ``interrupt`` finds its answers, and ``@task`` the way to start one.
_SCRATCHPAD, _CALL = "__pregel_scratchpad", "__pregel_call"
#: Where it has the place of its graph.
_PLACE: Final = "__a2a_place"
#: Middleware that looks at a model's answer, but never at its text.
_NO_GUARDRAILS: Final = ("HumanInTheLoop", "ModelCallLimit", "ToolCallLimit", "TodoList")

_place: ContextVar["Place"] = ContextVar("a2a_langgraph_place")
_copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

#: Runs a node or a tool with a config.
Work = Callable[[Any], Awaitable[Any]]


@dataclass
class Place:
    """Where in a run some code is: at its top, or in a node or a tool call."""

    run: Run
    loop: asyncio.AbstractEventLoop
    #: The caller's message, until the history has it.
    unanswered: list[Any]
    #: Whether what is written here is the conversation's, and whether its text may be streamed.
    is_open: bool
    may_speak: bool
    #: The same in every replay.
    path: str = ""
    called: Counter[str] = field(default_factory=Counter)
    #: By path, what has finished inside a node, which begins anew after an interrupt or an error.
    finished: dict[str, Any] = field(default_factory=dict)
    speaker: UUID | None = None
    has_streamed: bool = False
    said: list[str] = field(default_factory=list)
    model_errors: list[BaseException] = field(default_factory=list)

    @classmethod
    def of(cls, run: Run, messages: Any) -> "Place":
        unanswered = list(map(encode, messages or ()))
        return cls(run, asyncio.get_running_loop(), unanswered, bool(messages), bool(messages))

    def inside(self, name: object, **changes: Any) -> "Place":
        fresh: Any = {"called": Counter(), "said": [], "model_errors": []}
        return replace(self, path=f"{self.path}/{name}", **fresh | changes)

    def of_next(self, name: str, may_speak: bool) -> "Place":
        """Return the place of a graph or a tool that is called from here."""
        self.called[name] += 1
        return self.inside(f"{name} {self.called[name]}", may_speak=may_speak)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _place.set(self)
        try:
            yield
        finally:
            _place.reset(token)

    def added_to(self, config: Any) -> Any:
        """Return the config for a graph that runs here."""
        return merge_configs(config, {"configurable": {_PLACE: self}})

    def unsay(self) -> None:
        if self.said:
            self.said.clear()
            self.run.unsay()

    async def step(self, name: str, work: Work, state: Any, config: Any, call: Any = None) -> Any:
        """Do a node's or a tool's work once, and once more for each question that it asks."""
        if asyncio.get_running_loop() is not self.loop:
            again = self.step(name, work, state, config, call)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(again, self.loop))
        given, answers = Given(state), list[Any]()
        outcome = self.finished.get(self.path, {})
        while not outcome or "asks" in outcome:
            if outcome:
                if outcome.get("is_misfit"):
                    answers.pop()
                else:
                    asks = outcome["asks"]
                answers.append(await _answer(self.run, asks, state, self.path))
            inner = self.inside("", is_open=False, finished=dict(outcome.get("finished", ())))
            attempt = partial(self._try, inner, work, given, _answering(config, answers))
            if call:
                outcome = await self.run.tool(ToolCall(*map(call.get, _CALL_KEYS)), attempt)
            else:
                key = self.path, len(answers)
                outcome = await self.run.step(name, attempt, key=key, is_models=inner.is_models)
        self.finished[self.path] = outcome
        if self.is_open and messages_in(outcome["gives"]):
            self.unanswered.clear()
        output = decode(outcome["gives"], given)
        if outcome.get("is_for_parent"):
            raise ParentCommand(replace(output, graph=config["configurable"]["checkpoint_ns"]))
        return output

    async def _try(
        self, inner: "Place", work: Work, given: Given, config: Callable[[], Any]
    ) -> Any:
        inner.called, inner.said = Counter(), []
        token = var_child_runnable_config.set(own := config())
        try:
            with inner.entered():
                outcome = {"gives": encode(await work(own), given)}
        except ParentCommand as command:
            outcome = {"gives": encode(command.args[0], given), "is_for_parent": True}
        except GraphInterrupt as interrupt:
            inner.unsay()
            asks = to_jsonable_python(interrupt.args[0][0].value)
            return {"asks": asks, "finished": inner.finished}
        except ValidationError as error:
            if not is_invalid_resume(error):
                raise
            inner.unsay()
            return {"asks": None, "is_misfit": True, "finished": inner.finished}
        finally:
            var_child_runnable_config.reset(token)
        messages = messages_in(outcome["gives"])
        if self.is_open and messages:
            self.run.remember(*self.unanswered, *messages)
        if inner.said:
            texts = [each.text for each in map(decode, messages) if isinstance(each, AIMessage)]
            if "".join(inner.said) not in texts:
                inner.unsay()
        return outcome

    def is_models(self, error: Exception) -> bool:
        return any(each in self.model_errors for each in with_causes(error))

    def wait_for(self, name: str, work: Callable[[Any], Any], *rest: Any) -> Any:
        """``step``, for a graph that was called from a thread."""

        async def in_thread(config: Any) -> Any:
            # Not the loop's own threads, which may all be waiting here.
            pool = ThreadPoolExecutor(1)
            done = pool.submit(copy_context().run, work, config)
            pool.shutdown(wait=False)
            return await asyncio.wrap_future(done)

        step = self.step(name, in_thread, *rest)
        return asyncio.run_coroutine_threadsafe(step, self.loop).result()


_CALL_KEYS: Final = ("id", "name", "args")


def _answering(config: Any, answers: list[Any]) -> Callable[[], Any]:
    """LangGraph counts a whole node's interrupts, so parallel tools would swap their answers."""

    def make() -> Any:
        held = config["configurable"]
        count = itertools.count().__next__
        own = replace(held[_SCRATCHPAD], resume=list(answers), interrupt_counter=count)
        return {**config, "configurable": {**held, _SCRATCHPAD: own, _CALL: _refuse_task}}

    return make


def _refuse_task(*_: Any, **__: Any) -> None:
    raise TypeError("A @task would run again in a replay. Make it a node, or a turn.step.")


async def _answer(run: Run, asks: Any, state: Any, path: str) -> Any:
    """Return what ``interrupt(asks)`` returns."""

    async def decision(call: ToolCall, allowed: Any = ("reject",)) -> dict[str, str]:
        if (refusal := await run.refusal(call)) is None:
            return {"type": "approve"}
        return {"type": "reject" if "reject" in allowed else "respond", "message": refusal}

    request = fields_of(asks)
    if request.get("type") == "tool_approval":
        return await decision(ToolCall(request["tool_call_id"], request["name"], request["args"]))
    if request.keys() >= {"action_requests", "review_configs"}:
        # The middleware leaves out the calls' ids.
        said = (each for each in reversed(fields_of(state).get(MESSAGES, ())) if each.type == "ai")
        calls, decisions = list(getattr(next(said, None), "tool_calls", ())), list[Any]()
        for action, review in zip(asks["action_requests"], asks["review_configs"], strict=True):
            wanted = action["name"], action["args"]
            made = next((each for each in calls if (each["name"], each["args"]) == wanted), None)
            calls = [each for each in calls if each is not made]
            call = ToolCall(made["id"] if made else f"{path} {len(decisions)}", *wanted)
            decisions.append(await decision(call, review["allowed_decisions"]))
        return {"decisions": decisions}
    question = Part(text=asks) if isinstance(asks, str) and asks else Part(data=asks or {})
    reply = await run.wait(lambda: run.turn.ask(question, name=path))
    return reply.text if reply.data is None else reply.data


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
        outer, about = config["configurable"][_PLACE], config["metadata"]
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
        bound = node.bound if name == START else _Node(f"node {name}", node.bound, chats, is_quiet)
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


def _takes_messages(name: str, channel: Any) -> bool:
    if isinstance(channel, BinaryOperatorAggregate):
        return getattr(channel.operator, "func", channel.operator) is add_messages
    return name == MESSAGES and not isinstance(channel, LastValue)


def _place_of_graph(graph: Any, config: Any) -> Place | None:
    """Return the place for a graph that a node or a tool is calling, if it needs one."""
    outer = _place.get(None)
    if not outer or any(isinstance(node.bound, _Node) for node in graph.nodes.values()):
        return None
    given = (config or {}).get("configurable", {})
    if graph.checkpointer and "thread_id" in given and _PLACE not in given:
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
        place = _place.get(None)
        return as_step(place, run_one, *args) if place else run_one(*args)

    @wraps(arun_one)
    def arun_as_step(*args: Any) -> Any:
        place = _place.get(None)
        return as_step(place, arun_one, *args) if place else arun_one(*args)

    invoke = tools.invoke

    @wraps(invoke)
    def invoke_off_the_loop(*args: Any, **kwargs: Any) -> Any:
        if place := _place.get(None):
            _refuse_to_block(place, "a ToolNode")
        return invoke(*args, **kwargs)

    graphs.stream, graphs.astream = stream_in_steps, astream_in_steps
    tools._run_one, tools._arun_one, tools.invoke = run_as_step, arun_as_step, invoke_off_the_loop


class Listener(BaseCallbackHandler):
    """Hears every model, inside the step that calls it."""

    run_inline = raise_error = ignore_chain = True

    def on_chat_model_start(self, *_: Any, run_id: UUID, tags: Any = None, **kwargs: Any) -> None:
        place = _place.get()
        options = (kwargs.get("options") or {}) | (kwargs.get("invocation_params") or {})
        is_data = options.get("ls_structured_output_format") or options.get("response_format")
        if place.may_speak and not is_data and TAG_NOSTREAM not in (tags or ()):
            # A draft, or the words of a model that has failed.
            place.unsay()
            place.speaker, place.has_streamed = run_id, False

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if (place := _place.get()).speaker == run_id and chunk:
            _pass_on(place, chunk.message)

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        place, message = _place.get(), getattr(response.generations[0][0], "message", None)
        if usage := getattr(message, "usage_metadata", None):
            place.run.count(usage["input_tokens"], usage["output_tokens"])
        if message and place.speaker == run_id and not place.has_streamed:
            _pass_on(place, message)

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        _place.get().model_errors.append(error)

    # A model streams only if one of its handlers has these two.
    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _pass_on(place: Place, message: BaseMessage) -> None:
    place.has_streamed = True
    if message.additional_kwargs or not isinstance(message.content, str):
        for block in message.content_blocks:
            if block["type"] == "reasoning":
                place.run.think(block.get("reasoning", ""))
    if text := str(message.text):
        place.said.append(text)
        place.run.say(text)


_wrap_the_framework()
