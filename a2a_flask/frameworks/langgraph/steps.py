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
from langgraph.types import Interrupt
from pydantic_core import ValidationError

from ..approval import ToolCall
from ..errors import with_causes
from ..run import Run
from .questions import answer_to, question_of
from .state import MESSAGES, Given, decode, encode, messages_in

#: Where in a node's config ``interrupt`` finds its answers, and ``@task`` the way to start one.
_SCRATCHPAD, _CALL = "__pregel_scratchpad", "__pregel_call"
#: Where it has the place of its graph.
PLACE: Final = "__a2a_place"
current_place: ContextVar["Place"] = ContextVar("a2a_langgraph_place")
#: Runs a node or a tool with a config.
Work = Callable[[Any], Awaitable[Any]]


@dataclass
class Progress:
    """How far the steps inside a node have come. It begins anew after an interrupt or an error."""

    #: By their paths, their outcomes, and the answers to their questions.
    finished: dict[str, Any] = field(default_factory=dict)
    answers: dict[str, list[Any]] = field(default_factory=dict)
    running: list["asyncio.Future[None]"] = field(default_factory=list)


class _PassedUp(dict[str, Any]):
    """The question of a step inside another."""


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
    is_in_a_step: bool = False
    progress: Progress = field(default_factory=Progress)
    #: The conversation, as its node was given it.
    messages: list[Any] = field(default_factory=list)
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
        given, progress = Given(state), self.progress

        async def begin(within: Progress) -> Any:
            inner = self.inside("", is_open=False, is_in_a_step=True, progress=within)
            attempt = partial(self._try, inner, work, state, given, config)
            if call:
                return await self.run.tool(ToolCall(call["id"], name, call["args"]), attempt)
            return await self.run.step(name, attempt, key=self.path, is_models=inner.is_models)

        if self.path not in progress.finished:
            await (self._pass_questions_up if self.is_in_a_step else self._see_through)(begin)
        outcome = progress.finished[self.path]
        if self.is_open and messages_in(outcome["gives"]):
            self.unanswered.clear()
        output = decode(outcome["gives"], given)
        if outcome.get("is_for_parent"):
            raise ParentCommand(replace(output, graph=config["configurable"]["checkpoint_ns"]))
        return output

    async def _see_through(self, begin: Callable[[Progress], Awaitable[Any]]) -> None:
        within, asked = Progress(), dict[str, Any]()
        while question := (outcome := await begin(within)).get("question"):
            within.finished |= outcome["finished"]
            answers = within.answers.setdefault(path := question["path"], [])
            if question.get("is_misfit"):
                answers.pop()
            else:
                asked[path] = question
            answers.append(await answer_to(asked[path], self.run))
        self.progress.finished[self.path] = outcome

    async def _pass_questions_up(self, begin: Callable[[Progress], Awaitable[Any]]) -> None:
        """No step can wait for an answer, so the outermost one ends with the question."""
        progress, ended = self.progress, self.loop.create_future()
        progress.running.append(ended)
        try:
            outcome = await begin(replace(progress, running=[]))
        finally:
            ended.set_result(None)
        if "question" in outcome:
            progress.finished |= outcome["finished"]
            raise GraphInterrupt([Interrupt(_PassedUp(outcome["question"]))])
        progress.finished[self.path] = outcome

    async def _try(self, inner: "Place", work: Work, state: Any, given: Given, config: Any) -> Any:
        inner.called, inner.said = Counter(), []
        inner.messages = given.lists.get(MESSAGES, [])
        own = _answering(config, inner.progress.answers.get(self.path, []))
        token = var_child_runnable_config.set(own)
        outcome: dict[str, Any]
        try:
            with inner.entered():
                outcome = {"gives": encode(await work(own), given)}
        except ParentCommand as command:
            outcome = {"gives": encode(command.args[0], given), "is_for_parent": True}
        except GraphInterrupt as interrupt:
            value = interrupt.args[0][0].value
            is_own = not isinstance(value, _PassedUp)
            outcome = {"question": question_of(value, state, self.path) if is_own else dict(value)}
        except ValidationError as error:
            if not is_invalid_resume(error):
                raise
            outcome = {"question": {"path": self.path, "is_misfit": True}}
        finally:
            var_child_runnable_config.reset(token)
        if "question" in outcome:
            if inner.progress.running:
                await asyncio.wait(inner.progress.running)
            outcome["finished"] = dict(inner.progress.finished)
        messages = messages_in(outcome.get("gives"))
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


def _answering(config: Any, answers: list[Any]) -> Any:
    """LangGraph counts a whole node's interrupts, so parallel tools would swap their answers."""
    held, count = config["configurable"], itertools.count().__next__
    own = replace(held[_SCRATCHPAD], resume=list(answers), interrupt_counter=count)
    return {**config, "configurable": {**held, _SCRATCHPAD: own, _CALL: _refuse_task}}


def _refuse_task(*_: Any, **__: Any) -> None:
    raise TypeError("A @task would run again in a replay. Make it a node, or a turn.step.")
