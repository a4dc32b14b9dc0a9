"""A model whose calls are steps."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Final

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, Usage
from agents.exceptions import ModelTimeoutError
from openai.types.responses import Response, ResponseCompletedEvent

from ..run import Run
from . import items

_THOUGHTS: Final = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
#: What the runner gives a model by position, when it streams.
_POSITIONAL: Final = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)


@Model.register
class SteppedModel:
    """It does not inherit from ``Model``, so that all else is left to the real one."""

    def __init__(
        self, model: Any, run: Run, unsaved: list[Any], is_guarded: Callable[[], bool]
    ) -> None:
        # An agent that is a tool inherits its parent's config.
        self._model: Any = model._model if isinstance(model, SteppedModel) else model
        self._run = run
        self._unsaved = unsaved
        self._is_guarded = is_guarded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def get_response(self, **request: Any) -> ModelResponse:
        response, usage = await self._step(request), Usage(requests=1)
        if response.usage:
            usage = Usage(requests=1, **{name: getattr(response.usage, name) for name in _USAGE})
        return ModelResponse(response.output, usage, response.id)

    async def stream_response(self, *given: Any, **request: Any) -> AsyncIterator[Any]:
        response = await self._step(dict(zip(_POSITIONAL, given, strict=False)) | request)
        yield ResponseCompletedEvent.construct(
            type="response.completed", response=response, sequence_number=0
        )

    async def _step(self, request: dict[str, Any]) -> Response:
        settings = request["model_settings"]
        if settings.include_usage is None:
            # Other providers than OpenAI report a stream's tokens only if they are asked.
            request["model_settings"] = replace(settings, include_usage=True)
        # The runner's own timeout is a cancel, which a step outlasts.
        deadline = settings.timeout and asyncio.get_running_loop().time() + settings.timeout

        async def ask() -> dict[str, Any]:
            try:
                async with asyncio.timeout_at(deadline) as limit:
                    return await self._ask(request)
            except TimeoutError:
                if limit.expired():
                    raise ModelTimeoutError(settings.timeout) from None
                raise

        # An agent with a policy for retries gets each failure, and decides.
        saved = await self._run.model(ask, retry=not settings.retry)
        self._unsaved.clear()
        return Response.construct(**saved)

    async def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        run, is_guarded = self._run, self._is_guarded()
        is_answer = not (is_guarded or request["output_schema"])
        response, done, said = None, [], []
        async with aclosing(self._model.stream_response(**request)) as events:
            async for event in events:
                if event.type == "response.output_text.delta" and is_answer:
                    run.say(event.delta)
                    said.append(event.delta)
                elif event.type in _THOUGHTS and not is_guarded:
                    run.think(event.delta)
                elif event.type == "response.output_item.done":
                    done.append(event.item)
                elif event.type in ("response.completed", "response.incomplete", "response.failed"):
                    if usage := event.response.usage:
                        run.count(usage.input_tokens or 0, usage.output_tokens or 0)
                    response = event.response if event.type == "response.completed" else None
        if response is None:
            raise ModelBehaviorError("The model did not finish its answer.")
        output = [item.to_dict(mode="json", warnings=False) for item in response.output or done]
        text = {"role": "assistant", "content": "".join(said)}
        run.remember(*self._unsaved, text, *items.calls_in(output))
        kept = response.model_dump(mode="json", include={"id", "usage"}, warnings=False)
        saved: dict[str, Any] = kept | {"output": output}
        return saved


_USAGE: Final = (
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
    "total_tokens",
)


class SteppedProvider(ModelProvider):
    """For models that are given by name."""

    def __init__(self, provider: ModelProvider, stepped: Callable[[Model], Model]) -> None:
        self._provider = provider
        self._stepped = stepped

    def get_model(self, model_name: str | None) -> Model:
        return self._stepped(self._provider.get_model(model_name))
