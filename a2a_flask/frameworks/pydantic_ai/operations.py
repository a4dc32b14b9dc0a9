"""A capability's ``@durable_operation`` methods, as steps."""

import json
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import RunContext, messages
from pydantic_ai._run_context import in_durable_unit
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import JSON_CODEC, CapabilityMethodDeclaration
from pydantic_ai.durable_exec import _capability_operation as private
from pydantic_ai.models import Model, ModelRequestContext

from ..run import Run
from .outcome import call_apart

#: By a capability's class. Their schemas take up to a quarter of a second to build.
_declared: dict[type, dict[str, CapabilityMethodDeclaration]] = {}


def make_steps_of_operations(run: Run, ctx: RunContext[Any]) -> None:
    assert ctx._durable_operations is not None
    for owner, capability in (ctx._run_capabilities_by_id or {}).items():
        declaring = private.operation_capability(capability)
        if (kind := type(declaring)) not in _declared:
            _declared[kind] = private.collect_capability_operations(declaring)
        for name, declaration in _declared[kind].items():
            ctx._durable_operations[owner, name] = _Operation(run, capability, declaration)


@dataclass
class _Operation:
    run: Run
    capability: AbstractCapability[Any]
    declaration: CapabilityMethodDeclaration

    async def __call__(
        self, ctx: RunContext[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        declaration = self.declaration
        body = private.bind_declaration_body(declaration, self.capability)
        if in_durable_unit():  # it asks for a wait that lasts only as long as this run
            return await body(*args, **kwargs)
        call = declaration.signature.bind(*args, **kwargs)
        key = ctx.run_step, ctx.tool_call_id, self._telling(call.arguments)
        chosen: list[Model] = []

        async def make(own: RunContext[Any]) -> str:
            if declaration.ctx_parameter:
                call.arguments[declaration.ctx_parameter] = own
            if declaration.returns_model_request_context:
                name = declaration.model_request_parameter or ""
                given = call.arguments[name]
                call.arguments[name] = request = copy(given)
                watch = private.HookHistoryWatch(request)
                request = await body(*call.args, **call.kwargs)
                if request.model is not given.model:
                    chosen.append(request.model)
                result = watch.result(request)
            else:
                result = await body(*call.args, **call.kwargs)
            # As text, since JSON would be searched for files, like a tool's result.
            return json.dumps([JSON_CODEC.dump(declaration.result_type, result), bool(chosen)])

        name = f"{self.capability.id} {declaration.name}"
        step = partial(self.run.step, name, key=key, is_private=True)
        saved, chose_a_model = json.loads(await call_apart(self.run, ctx, step, make))
        if chose_a_model and not chosen:  # no record can hold a model
            return await body(*args, **kwargs)
        result = JSON_CODEC.load(declaration.result_type, saved)
        if declaration.returns_model_request_context:
            return private._ResolvedModelRequestContext(result, model=next(iter(chosen), None))
        return result

    def _telling(self, arguments: dict[str, Any]) -> list[object]:
        """The arguments that tell this call from another at the same place in the run."""
        if hasattr(AbstractCapability, self.declaration.function.__name__):
            return []  # a hook is called once there
        return [each for each in arguments.values() if not _is_of_the_run(each)]


def _is_of_the_run(value: object) -> bool:
    """Its context and its messages have new timestamps in a replay."""
    if isinstance(value, list | tuple):
        return any(map(_is_of_the_run, value))
    kinds = RunContext, ModelRequestContext, messages.ModelRequest, messages.ModelResponse
    return isinstance(value, kinds)
