"""What a skill takes and gives: finding its input in a message, and labelling its output."""

import re
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from ..protocol import forms, jsontext
from ..protocol.card import mode_covers
from ..protocol.errors import A2AError, InvalidParamsError, JSONParseError
from ..protocol.json_schema import pointer
from ..protocol.messages import JSON_NULL, Message, Part
from .schema import DataSchema, MisfitError

#: An object or an array begins, after any byte order mark, in any of JSON's encodings.
_OPENING: Final = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{[]")
_HEAD: Final = 1000


class Side(NamedTuple):
    """A skill's input or its output."""

    schema: DataSchema
    #: What the card publishes the schema under.
    media_type: str


class CarriedJson(NamedTuple):
    """What a message carries as JSON."""

    data: Any
    #: Where in the request it is.
    place: str
    #: Why it cannot be read, if it cannot.
    fault: str = ""


def json_carried_by(message: Message, media_type: str = "") -> CarriedJson | None:
    """Read the part that is meant as JSON, if there is one. No other stands in for a broken one.

    That is the part with this media type, or else the first that is data, that is labelled as
    JSON, or that begins like it.
    """

    def signs(at: int) -> tuple[bool, ...]:
        part = message.parts[at]
        head = part.raw[:_HEAD] if part.raw else (part.text or "").lstrip()[:_HEAD].encode()
        return (
            is_typed(part, media_type),
            part.data is not None,
            not part.url and forms.is_json(part.media_type),
            bool(_OPENING.match(head)),
        )

    at = max(range(len(message.parts)), key=signs, default=None)
    return _read(message, at) if at is not None and any(signs(at)) else None


def is_typed(part: Part, media_type: str) -> bool:
    return bool(media_type) and forms.essence(part.media_type) == media_type


def _read(message: Message, at: int) -> CarriedJson:
    part, place = message.parts[at], f"message.parts[{at}]"
    if part.data is not None:
        return CarriedJson(None if part.data is JSON_NULL else part.data, f"{place}.data")
    if part.url:
        return CarriedJson(None, f"{place}.url", "Not JSON but a link, which is not fetched")
    body = (part.text or "").removeprefix("\ufeff") if part.raw is None else part.raw
    place += ".text" if part.raw is None else ".raw"
    try:
        return CarriedJson(jsontext.decode(body), place)
    except A2AError as error:
        why = error.message.removeprefix(f"{JSONParseError.summary}: ")
    start = body[:_HEAD].decode(errors="replace") if isinstance(body, bytes) else body[:_HEAD]
    if not body.strip():
        why = "it is empty"
    elif not _OPENING.match(body[:_HEAD] if isinstance(body, bytes) else start.encode()):
        why += f", where it begins {start.lstrip()[:20]!r}"
    return CarriedJson(None, place, f"Not JSON: {why}")


@dataclass(frozen=True)
class Skill:
    """The part of ``@agent.skill`` that a plain handler lacks."""

    id: str
    input: Side | None = None
    output: Side | None = None

    def accept(self, message: Message) -> object:
        """Check a message, or raise the caller's error. Returns what ``DataSchema.accept`` does."""
        if self.input is None:
            return None
        carried = self._input_in(message)
        if carried.fault:
            raise InvalidParamsError(
                f"The skill {self.id!r} takes JSON, best as a data part. "
                f"{carried.place}: {carried.fault}",
                violations={carried.place: carried.fault},
                metadata={forms.SKILL_ID: self.id},
            )
        try:
            return self.input.schema.accept(carried.data)
        except MisfitError as misfit:
            raise InvalidParamsError(
                f"The input does not fit the skill {self.id!r}: {misfit}",
                violations={carried.place + pointer(keys): text for keys, text in misfit.problems},
                metadata={forms.SKILL_ID: self.id},
            ) from None

    def arguments(self, first: Message, completed: object) -> list[object]:
        """Return what its function is given after the turn, in every turn of a task."""
        if self.input is None:
            return []
        if completed is None:
            carried = self._input_in(first)
            # A task of stored format 2 may have begun with no JSON, which stood for an empty input.
            completed = {} if carried.fault else carried.data
        try:
            return [self.input.schema.load(completed)]
        except MisfitError as misfit:
            raise InvalidParamsError(
                f"The task's input fits the skill {self.id!r} no more: {misfit}"
            ) from None

    def result(self, value: object, accepted_modes: list[str]) -> Part:
        """Return one of its results as a part. What does not fit is the author's error."""
        assert self.output
        try:
            if value is None:
                raise ValueError(f"The skill {self.id!r} has an output schema, but gave no result.")
            data = self.output.schema.dump(value)
        except MisfitError as misfit:
            raise ValueError(
                f"The result of the skill {self.id!r} does not fit its output schema: {misfit}"
            ) from None
        labels = (self.output.media_type, forms.JSON)
        wanted = (each for each in labels for mode in accepted_modes if mode_covers(mode, each))
        return Part(data=data, media_type=next(wanted, labels[0]))

    def _input_in(self, message: Message) -> CarriedJson:
        assert self.input
        return json_carried_by(message, self.input.media_type) or _read(message, 0)
