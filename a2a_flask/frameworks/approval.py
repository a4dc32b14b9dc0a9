"""Asking whether a tool may be called."""

import json
from dataclasses import dataclass
from typing import Any, Final

from marshmallow import Schema, fields

from ..protocol.messages import Message, Part, Role
from ..skills import schema_of
from ..skills.form import Form, NoAnswerError
from ..store.records import digest
from ..turn.turn import Turn

_YES: Final = {"yes", "y"}
_NO: Final = {"no", "n", ""}
_REFUSED: Final = "The call was not approved, and was not made."


@dataclass(frozen=True)
class ToolCall:
    """A model's wish to call a tool."""

    #: The model's own id for it. ``approve`` gets one that no other call of any task has.
    id: str
    #: The tool's name.
    tool: str
    arguments: Any


class _Approval(Schema):
    accept = fields.Boolean(required=True, metadata={"description": "Whether to make this call."})


def ask_the_caller(turn: Turn, call: ToolCall) -> bool | str:
    """Return the answer in the form, or else the caller's words."""
    arguments = json.dumps(call.arguments, ensure_ascii=False, default=str)
    text = f"Allow {call.tool} with {arguments}? Answer yes or no."
    question = Message(role=Role.AGENT, parts=[Part(text=text)])
    form = Form(schema_of(_Approval), digest(call.id, text))
    complaint: list[Part] = []
    while True:
        reply = turn.ask(form.added_to(question, complaint), name=call.id)
        words = " ".join(part.text for part in reply.parts if part.text).strip()
        if all(part.data is None for part in reply.parts):
            return words
        try:
            accepts: bool = form.load(reply, form.accept(reply))["accept"]
        except NoAnswerError as error:
            complaint = error.parts
        else:
            # Words beside a form may take back what it says.
            return words if words and (accepts or refusal_in(words)) else accepts


def refusal_in(answer: object) -> str | None:
    """Return what the model is told of an answer that does not approve, and None if it does."""
    if isinstance(answer, Message):
        answer = answer.text
    if answer is None or isinstance(answer, bool):
        return None if answer else _REFUSED
    if not isinstance(answer, str):
        raise TypeError(
            f"approve must give True, False or the words of an answer, not {type(answer).__name__}."
        )
    word = answer.strip().rstrip(".!").casefold()
    if word in _YES:
        return None
    return _REFUSED if word in _NO else f"{_REFUSED} The answer was: {answer}"
