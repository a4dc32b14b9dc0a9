"""A question whose answer must fit a schema, as the Structured Input extension has it."""

from dataclasses import dataclass, replace
from typing import Any

from ..protocol import forms
from ..protocol.errors import InvalidParamsError
from ..protocol.json_schema import pointer
from ..protocol.messages import JSON_NULL, Message, Part
from .schema import DataSchema, MisfitError, Problem


class NoAnswerError(Exception):
    """A reply does not answer the form. The parts tell the caller why."""

    def __init__(self, why: str, *more: Part) -> None:
        self.parts = [Part(text=why), *more]


@dataclass(frozen=True)
class Form:
    schema: DataSchema
    #: Tells its answer from a late one to another form. It stays when the form is repeated.
    id: str

    def added_to(self, question: Message, complaint: list[Part]) -> Message:
        schema = Part(data=self.schema.json_schema.root, media_type="application/schema+json")
        parts = [*question.parts, forms.tagged(schema, forms.SCHEMA, id=self.id), *complaint]
        return replace(
            question, parts=parts, extensions=[*question.extensions, forms.INPUT_EXTENSION]
        )

    def accept(self, reply: Message) -> object:
        """Check a reply, or raise ``NoAnswerError``. Returns what ``DataSchema.accept`` does."""
        data = self._answer_in(reply)
        try:
            return self.schema.accept(data)
        except MisfitError as misfit:
            units = [self._unit(problem, data) for problem in misfit.problems]
            report = Part(data={"valid": False, "errors": units}, media_type=forms.JSON)
            errors = forms.tagged(report, forms.ERRORS)
            raise NoAnswerError(f"That answer does not fit: {misfit}.", errors) from None

    def load(self, reply: Message, completed: object) -> Any:
        """Return the value of a reply that was accepted."""
        try:
            return self.schema.load(self._answer_in(reply) if completed is None else completed)
        except MisfitError as misfit:
            raise InvalidParamsError(f"An earlier answer fits its form no more: {misfit}") from None

    def _answer_in(self, reply: Message) -> object:
        # A caller that does not know the extension cannot mark its data.
        unmarked = [part for part in reply.parts if part.data is not None]
        answers = forms.parts_in_role(reply, forms.ANSWER) or unmarked
        if len(answers) != 1:
            raise NoAnswerError("Answer with one data part that fits the schema.")
        if forms.tag_of(answers[0]).get("id") not in (None, self.id):
            raise NoAnswerError("That is the answer to another question.")
        return None if answers[0].data is JSON_NULL else answers[0].data

    def _unit(self, problem: Problem, data: Any) -> dict[str, str]:
        """Return a problem in JSON Schema's basic output format."""
        keys, text, keyword = problem.keys, problem.text, list[str]()
        if keys and _lacks(data, problem):
            # There, a missing member is an error of the object that lacks it.
            keys, text, keyword = keys[:-1], f"{keys[-1]}: {text}", ["required"]
        return {
            "keywordLocation": pointer([*self.schema.json_schema.way_to(keys), *keyword]),
            "instanceLocation": pointer(keys),
            "error": text,
        }


def substance_of(question: Message) -> list[object]:
    """Return what identifies a question: what it says and its form, but no id or complaint."""
    said: list[object] = []
    for part in question.parts:
        is_form = forms.tag_of(part).get("type") == forms.SCHEMA
        said.append(_without_spelling(part.data) if is_form else part)
        if is_form:
            break
    return said


def _without_spelling(schema: object) -> object:
    """Leave out what our version or apispec's may write otherwise for the same form."""
    if isinstance(schema, dict):
        return {
            key: _without_spelling(value)
            for key, value in schema.items()
            if (key, type(value)) not in (("pattern", str), ("additionalProperties", bool))
        }
    return list(map(_without_spelling, schema)) if isinstance(schema, list) else schema


def _lacks(data: Any, problem: Problem) -> bool:
    *way, last = problem.keys
    try:
        for key in way:
            data = data[key]
    except (LookupError, TypeError):
        return False
    return isinstance(data, dict) and last not in data
