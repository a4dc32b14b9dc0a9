"""What a developer may see of a workflow in debug mode, and do to it."""

import json
from typing import Any, Final

from marshmallow import Schema, fields, validate

from ...log import notes
from ...log.transcripts import ARGUMENTS, contributions
from ...protocol.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from ...store.records import Phase, TaskRow
from ...turn.journal import values
from ..call import MAX_ID_LENGTH, Call
from ..report import report_on

#: Of each result, since the page asks again and again while a task is open.
_MOST_CHARACTERS: Final = 10_000


class _Task(Schema):
    id = fields.String(required=True, validate=validate.Length(max=MAX_ID_LENGTH))
    tenant = fields.String(load_default="")


class _Wake(_Task):
    name = fields.String(required=True)
    #: Which wait of that name, so that a repeat does not end the next one.
    number = fields.Integer(required=True)
    value = fields.Raw(load_default=None)


def timeline(call: Call, body: Any) -> dict[str, Any]:
    row = _find(call, _Task().load(body))
    report = report_on(call.runtime, row, _private)
    return {**report, "wakes": _awaited_wakes(call, row)}


def wake(call: Call, body: Any) -> None:
    row = _find(call, given := _Wake().load(body))
    name, number = given["name"], given["number"]
    try:
        woken = {"name": name, "number": number} in _awaited_wakes(call, row) and (
            call.runtime.tasks.wake(row, name, given["value"], key=f"console {number}")
        )
    except ValueError as error:
        raise InvalidParamsError(violations={"value": str(error)}) from None
    if not woken:
        raise UnsupportedOperationError("Nothing changed: that wait is over")


def retry(call: Call, body: Any) -> str:
    return call.runtime.intake.retry(_find(call, _Task().load(body))).id


def _find(call: Call, given: dict[str, Any]) -> TaskRow:
    """Return a task of the caller's, or one that descends from it, which may be another agent's."""
    scope = call.scope(given["tenant"])
    row = ancestor = call.runtime.tasks.find(None, given["id"])
    while ancestor.scope != scope:
        if not (parent := ancestor.parent and call.runtime.store.task(ancestor.parent)):
            raise TaskNotFoundError(metadata={"taskId": row.id})
        ancestor = parent
    return row


def _awaited_wakes(call: Call, row: TaskRow) -> list[dict[str, Any]]:
    if row.phase not in (Phase.PARKED, Phase.ASKING):
        return []
    store = call.runtime.store
    workflow = notes.read(notes.Workflow, store.note(row.id, notes.WORKFLOW))
    ended = store.wake_sizes(row.id)
    return [
        {"name": name, "number": number}
        for name, number in workflow.events.items()
        if (key := notes.event(name, number)) not in ended
        and (workflow.bell or key == workflow.awaits)
    ]


def _private(step: notes.Record) -> dict[str, Any]:
    details: dict[str, Any] = {}
    if ARGUMENTS in step.detail:
        details["arguments"] = _shown(json.loads(step.detail[ARGUMENTS]))
    if step.value:
        details["result"] = _shown(values.readable(bytes(step.value), step.encoding))
    if step.error:
        details["message"] = step.error["message"]
    for part in contributions([step]):
        if part.input_tokens or part.output_tokens:
            details["tokens"] = {"input": part.input_tokens, "output": part.output_tokens}
    return details


def _shown(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False).encode(errors="replace").decode()
    if (more := len(text) - _MOST_CHARACTERS) > 0:
        return f"{text[:_MOST_CHARACTERS]}… and {more:,} more characters"
    return text
