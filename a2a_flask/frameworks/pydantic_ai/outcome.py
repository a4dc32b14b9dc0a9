"""What a step has done to the agent's run, which a replay must do too."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import is_
from typing import Any, Final

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import RunContext, exceptions, messages
from pydantic_ai._enqueue import UnitSideEffects, recording_unit_side_effects, unit_bodies_run_here
from pydantic_ai._run_context import set_current_run_context
from pydantic_ai.durable_exec._toolset import apply_unit_side_effects, guard_run_context
from pydantic_ai.usage import RunUsage

from ..run import Run

#: With these a tool or a validator speaks to the agent. They are results, not failures.
_SIGNALS: Final = (
    exceptions.ModelRetry,
    exceptions.ToolFailed,
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
)


@dataclass
class Outcome:
    """That of a tool, an output function or a capability's operation."""

    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    returned: messages.ToolReturn[Any] | None = None
    is_plain: bool = True
    signal: tuple[str, dict[str, Any]] | None = None
    #: By the agents that it ran with ``usage=ctx.usage``.
    used: RunUsage | None = None
    #: Its queued messages, its events, and its changes to capabilities' state.
    effects: UnitSideEffects | None = None
    #: The start and the end of what it replaced in ``ctx.messages``, and what it put there.
    history: tuple[int, int, list[messages.ModelMessage]] | None = None

    @contextmanager
    def recording(self, run: Run, usage: RunUsage) -> Iterator[None]:
        before = copy(usage)
        try:
            yield
        except _SIGNALS as error:
            kind = next(kind for kind in _SIGNALS if isinstance(error, kind))
            told = {k: v for k, v in vars(error).items() if k in ("message", "metadata", "kind")}
            self.signal = kind.__name__, told
        finally:
            if usage != before:
                self.used = usage - before
                run.count(self.used.input_tokens, self.used.output_tokens)

    def dump(self) -> Any:
        return _OUTCOME.dump_python(self, mode="json", by_alias=True)

    @staticmethod
    def load(saved: Any) -> "Outcome":
        return _OUTCOME.validate_python(saved)

    def replay(self, ctx: RunContext[Any]) -> Any:
        if self.used:
            ctx.usage.incr(self.used)
        if self.history:
            start, end, written = self.history
            ctx.messages[start:end] = written
        if self.signal:
            kind, told = self.signal
            raise getattr(exceptions, kind)(**told)
        assert self.returned
        return self.returned.return_value if self.is_plain else self.returned


_OUTCOME: Final = TypeAdapter(Outcome)


async def call_apart(
    run: Run,
    ctx: RunContext[Any],
    step: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]],
    function: Callable[[RunContext[Any]], Awaitable[Any]],
) -> Any:
    """Call a function in a step, with a context of its own, and pass on what it did to that.

    The context refuses whatever a replay would lose, as it does in Pydantic AI's own engines.
    """

    async def record() -> Any:
        outcome, before = Outcome(), list(ctx.messages)
        own = replace(ctx, usage=copy(ctx.usage), messages=list(before))
        own = guard_run_context(own, unit_noun="step", container_noun="task")
        with (
            set_current_run_context(own),
            recording_unit_side_effects() as effects,
            outcome.recording(run, own.usage),
        ):
            result = await function(own)
            outcome.is_plain = not isinstance(result, messages.ToolReturn)
            outcome.returned = messages.ToolReturn(result) if outcome.is_plain else result
        outcome.effects = effects or None
        kept = sum(takewhile(bool, map(is_, before, own.messages)))
        if not kept == len(before) == len(own.messages):
            outcome.history = kept, len(before), own.messages[kept:]
        return outcome.dump()

    with unit_bodies_run_here() as run_here:
        outcome = Outcome.load(await step(record))
    await apply_unit_side_effects(ctx, outcome.effects, run_here=run_here)
    return outcome.replay(ctx)
