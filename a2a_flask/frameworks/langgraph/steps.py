"""A node's or a tool's work as a step, and its interrupts as questions."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final
from uuid import UUID

from langchain_core.messages import AIMessage
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.errors import GraphInterrupt, ParentCommand, is_invalid_resume
from pydantic_core import ValidationError, to_jsonable_python

from ...protocol.messages import Part
from ..approval import ToolCall
from ..errors import with_causes
from ..run import Run
from .state import MESSAGES, Given, decode, encode, fields_of, messages_in

#: Where in a node's config ``interrupt`` finds its answers, and ``@task`` the way to start one.
_SCRATCHPAD, _CALL = "__pregel_scratchpad", "__pregel_call"
#: Where it has the place of its graph.
PLACE: Final = "__a2a_place"
current_place: ContextVar["Place"] = ContextVar("a2a_langgraph_place")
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
        token = current_place.set(self)
        try:
            yield
        finally:
            current_place.reset(token)

    def added_to(self, config: Any) -> Any:
        """Return the config for a graph that runs here."""
        return merge_configs(config, {"configurable": {PLACE: self}})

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
