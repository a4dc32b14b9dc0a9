"""Pydantic AI's agents: one capability, for one run, makes steps of the model and the tools.

Its classes for durable engines would refuse an ordinary agent, whose toolsets have no ids.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, get_args

from pydantic_ai import RunContext, capabilities, exceptions, messages, models
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolReturnPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, WrapperToolset
from pydantic_core import to_jsonable_python

from ...protocol.messages import Part
from ..approval import ToolCall
from ..run import Run
from .operations import make_steps_of_operations
from .outcome import Outcome, call_apart

_FILES: Final = {
    *get_args(messages.ImageMediaType),
    *get_args(messages.DocumentMediaType),
    *get_args(messages.AudioMediaType),
    *get_args(messages.VideoMediaType),
}
_RETRYING: Final = (capabilities.ModelFallback, capabilities.RetryOnModelErrors)
#: The hooks that can refuse or rewrite what the model has said.
_JUDGING_HOOKS: Final = (
    "get_wrapper_model",
    *(f"{when}_{what}" for when in ("wrap", "after") for what in ("model_request", "run")),
    *(
        f"{when}_output_{what}"
        for when in ("before", "wrap", "after")
        for what in ("validate", "process")
    ),
)
_NO_RESULT: Final = "The call was interrupted, and has no result."


async def drive(agent: Any, run: Run) -> object:
    ids = {"run_id": run.id, "conversation_id": run.conversation_id}
    options = {"deps": run.context, "infer_name": False, **ids, **run.options}
    steps = _Steps(run, agent)
    options["capabilities"] = [
        capabilities.ReinjectSystemPrompt(),
        *(options.get("capabilities") or ()),
        steps,
    ]
    prompt = [each if isinstance(each, str) else _file(each) for each in run.content(_FILES)]
    history = [message for items in run.history() for message in _closed(_load(items))]
    result = await agent.run(
        prompt[0] if len(prompt) == 1 and isinstance(prompt[0], str) else prompt,
        message_history=history,
        **options,
    )
    output = result.output
    if isinstance(output, DeferredToolRequests):
        tools = ", ".join(call.tool_name for call in output.calls)
        raise exceptions.UserError(f"Nothing gives the results of the deferred calls of {tools}.")
    await run.conclude(_dump(*map(_without_instructions, result.new_messages())))
    if isinstance(output, messages.BinaryContent):
        return Part(raw=output.data, media_type=output.media_type)
    if isinstance(output, str) and steps.streams_text:
        # Pydantic AI leaves out the text before a native tool's call, which the caller has had.
        return "".join(p.content for p in result.response.parts if isinstance(p, messages.TextPart))
    return to_jsonable_python(output)


@dataclass
class _Steps(capabilities.AbstractCapability[Any]):
    run: Run
    agent: Any
    is_judged: bool = False
    streams_text: bool = False
    retries_by_itself: bool = False
    #: That of the latest request, and whether the model has answered any.
    context: RunContext[Any] | None = None
    has_answered: bool = False

    def get_ordering(self) -> capabilities.CapabilityOrdering:
        return capabilities.CapabilityOrdering(position="innermost")

    def _prepare_run_context(self, ctx: RunContext[Any]) -> None:
        make_steps_of_operations(self.run, ctx)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        others = _members(ctx.root_capability)
        # No public name tells of validators. Should this one go, text is held back.
        has_validators = bool(getattr(ctx.agent, "_output_validators", True))
        self.is_judged = has_validators or any(_judges(each) for each in others)
        self.retries_by_itself = any(isinstance(each, _RETRYING) for each in others)
        wanted = self.run.options.get("output_type") or self.agent.output_type
        kinds = wanted if isinstance(wanted, list | tuple) else [wanted]
        is_text = all(kind in (str, DeferredToolRequests) for kind in kinds)
        self.streams_text = is_text and not self.is_judged

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: models.ModelRequestContext
    ) -> models.ModelRequestContext:
        self.context = ctx
        return request_context

    def get_wrapper_model(self, model: models.Model) -> models.Model:
        return _Model(model, self)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Tools(toolset, self.run)

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        if self.context and isinstance(error, Exception) and _is_unsupported(error):
            self.run.blame_the_files(error)
        raise error

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        results = DeferredToolResults()
        for each in requests.approvals:
            call = ToolCall(each.tool_call_id, each.tool_name, each.args_as_dict())
            refusal = await self.run.refusal(call)
            results.approvals[call.id] = ToolDenied(refusal) if refusal else True
        return results if results.approvals else None

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """Output functions and validators have effects, and may judge otherwise in a replay."""
        if not (self.is_judged or output_context.has_function):
            return await handler(output)
        made: list[Any] = []

        async def process() -> Any:
            outcome, before = Outcome(), copy(ctx.usage)
            with outcome.recording(self.run, ctx.usage):
                made.append(await handler(output))
                outcome.returned = messages.ToolReturn(made[0])
            # Like a tool's, what it has used is added below, in every run.
            vars(ctx.usage).update(vars(before))
            return outcome.dump()

        saved = Outcome.load(await self.run.step("output", process, is_private=True)).replay(ctx)
        if made:
            return made[0]
        return output if to_jsonable_python(output, fallback=repr) == saved else saved


class _Model(WrapperModel):
    def __init__(self, wrapped: models.Model, steps: _Steps) -> None:
        super().__init__(wrapped)
        self._steps = steps

    async def request(self, *request: Any, **named: Any) -> ModelResponse:
        steps, ask = self._steps, partial(self._ask, *request, **named)
        (response,) = _load(await steps.run.model(ask, retry=not steps.retries_by_itself))
        assert isinstance(response, ModelResponse)
        steps.has_answered = True
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: models.ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[models.StreamedResponse]:
        """For the agent's own listeners, which get each part whole."""
        response = await self.request(messages, model_settings, model_request_parameters)
        _, parameters = self.prepare_request(model_settings, model_request_parameters)
        yield models.CompletedStreamedResponse(
            response, model_request_parameters=parameters, replay_events=True
        )

    async def _ask(
        self, messages: list[ModelMessage], model_settings: Any, model_request_parameters: Any
    ) -> list[Any]:
        steps, run = self._steps, self._steps.run
        request = messages, model_settings, model_request_parameters
        if _can_stream(self.wrapped):
            async with self.wrapped.request_stream(*request, steps.context) as stream:
                async for event in stream:
                    self._pass_on(getattr(event, "delta", None) or _started(event))
            response = stream.get()
        else:
            response = await self.wrapped.request(*request)
            for part in response.parts:
                self._pass_on(part)
        for usage in (response.usage, *(each.usage for each in response.failed_attempts or ())):
            if usage:
                run.count(usage.input_tokens, usage.output_tokens)
        saved = _dump(response)
        if steps.context and not steps.has_answered:
            run.remember(*_dump(ModelRequest.user_text_prompt(steps.context.prompt)))  # type: ignore[arg-type]
        if not steps.is_judged or response.tool_calls:
            run.remember(*saved)
        return saved

    def _pass_on(self, piece: object) -> None:
        match piece:
            case messages.TextPart(content=text) | messages.TextPartDelta(content_delta=text):
                self._steps.run.say(text if self._steps.streams_text else "")
            case messages.ThinkingPart(content=it) | messages.ThinkingPartDelta(content_delta=it):
                self._steps.run.think(it or "")
            case messages.NativeToolCallPart(tool_name=name):
                self._steps.run.announce(name)


@dataclass
class _Tools(WrapperToolset[Any]):
    run: Run

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any
    ) -> Any:
        # Loading a capability changes the run itself, which a replay must do again.
        if tool.tool_def.durable is False or tool.tool_def.tool_kind == "capability-load":
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        # Validated arguments may have new defaults in each run, so the id alone is the key.
        call = ToolCall(ctx.tool_call_id or "", name, None)

        async def make(own: RunContext[Any]) -> Any:
            result = await self.wrapped.call_tool(name, tool_args, own, tool)
            value = result.return_value if isinstance(result, messages.ToolReturn) else result
            self.run.remember(*_dump(ModelRequest([ToolReturnPart(name, value, call.id)])))
            return result

        return await call_apart(self.run, ctx, partial(self.run.tool, call), make)


def _members(capability: Any) -> list[Any]:
    members: list[Any] = []
    capability.apply(members.append)
    return members


def _judges(capability: Any) -> bool:
    """Whether it may refuse an answer, which then must not stream."""
    if isinstance(capability, _Steps | capabilities.Instrumentation):
        return False
    if type(capability) is capabilities.Hooks:
        return any(hook in getattr(capability, "_registry", hook) for hook in _JUDGING_HOOKS)
    base: type = capabilities.AbstractCapability
    if isinstance(capability, capabilities.WrapperCapability):
        base = capabilities.WrapperCapability
        if any(map(_judges, _members(capability.wrapped))):
            return True
    return any(getattr(type(capability), h) is not getattr(base, h) for h in _JUDGING_HOOKS)


def _can_stream(model: models.Model) -> bool:
    if isinstance(model, WrapperModel):
        # One that has only its own ``request`` would be passed over.
        own = vars(type(model))
        return ("request_stream" in own or "request" not in own) and _can_stream(model.wrapped)
    if isinstance(model, FallbackModel):
        # It judges only whole responses.
        judges = getattr(getattr(model, "_predicates", None), "response_handlers", True)
        return not judges and all(map(_can_stream, model.models))
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not models.Model.request_stream


def _is_unsupported(error: Exception) -> bool:
    """Whether it is what a model raises at a file that its provider has no place for."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return all(map(_is_unsupported, error.exceptions))
    is_plain = type(error) is RuntimeError and "Unsupported" in str(error)
    return is_plain or isinstance(error, NotImplementedError | exceptions.UserError)


def _started(event: object) -> object:
    return event.part if isinstance(event, messages.PartStartEvent) else None


def _file(part: Part) -> messages.BinaryContent:
    return messages.BinaryContent(part.raw or b"", media_type=part.media_type)


def _dump(*said: ModelMessage) -> list[Any]:
    dumped: list[Any] = messages.ModelMessagesTypeAdapter.dump_python(list(said), mode="json")
    return dumped


def _load(items: list[Any]) -> list[ModelMessage]:
    return messages.ModelMessagesTypeAdapter.validate_python(items)


def _without_instructions(message: ModelMessage) -> ModelMessage:
    """Each run has today's."""
    if isinstance(message, ModelResponse):
        return message
    parts = [part for part in message.parts if not isinstance(part, messages.SystemPromptPart)]
    return replace(message, parts=parts, instructions=None)


def _closed(said: list[ModelMessage]) -> Iterator[ModelMessage]:
    """Yield a run's messages as a strict provider takes them: none empty, each call answered."""
    unanswered: dict[str, str] = {}
    for message in (*said, ModelResponse([])):
        if isinstance(message, ModelResponse):
            if unanswered:
                yield ModelRequest(
                    [ToolReturnPart(t, _NO_RESULT, i) for i, t in unanswered.items()]
                )
            unanswered = {call.tool_call_id: call.tool_name for call in message.tool_calls}
            if any(getattr(part, "content", None) != "" for part in message.parts):
                yield message
        # A call that one tool made of another has a result, and the model never made it.
        elif parts := [
            part
            for part in message.parts
            if unanswered.pop(getattr(part, "tool_call_id", ""), None)
            or not isinstance(part, ToolReturnPart)
        ]:
            yield replace(message, parts=parts)
