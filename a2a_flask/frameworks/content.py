"""A caller's message, as a model can take it."""

import json
from collections.abc import Container
from dataclasses import replace
from typing import Final

from werkzeug.http import parse_options_header

from ..client.downloading import inlined
from ..protocol.content import media_type_for_name
from ..protocol.errors import A2AError, ContentTypeNotSupportedError, InvalidParamsError
from ..protocol.forms import essence, is_json
from ..protocol.messages import JSON_NULL, Message, Part

IMAGES_AND_PDFS: Final = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_UNKNOWN: Final = ("", "application/octet-stream")
_MISSPELLED: Final = {"image/jpg": "image/jpeg"}


def content_of(message: Message, takes: Container[str]) -> list[str | Part]:
    """Return a message's texts and files in order. Data, and files of text, become texts."""
    read = [_read(part, place, takes) for place, part in enumerate(message.parts, 1)]
    if content := [each for each in read if not isinstance(each, str) or each.strip()]:
        return content
    raise InvalidParamsError("The message is empty.")


def name_of(file: Part) -> str:
    return f"{file.filename!r:.100} ({file.media_type:.100})"


def _read(part: Part, place: int, takes: Container[str]) -> str | Part:
    if part.text is not None:
        return part.text
    if part.data is not None:
        return json.dumps(None if part.data is JSON_NULL else part.data, ensure_ascii=False)
    name = part.filename or f"part {place}"
    try:
        part = inlined(part)
    except A2AError as error:
        raise InvalidParamsError(f"{name!r:.100}: {error.message}") from None
    if part.raw is None:
        raise ContentTypeNotSupportedError(
            f"{name!r:.100} is a link, and this agent fetches none. Send the file's bytes."
        )
    kind = essence(part.media_type)
    kind = media_type_for_name(name) if kind in _UNKNOWN else _MISSPELLED.get(kind, kind)
    file = replace(part, filename=name, media_type=kind)
    if kind.startswith("text/") or is_json(kind):
        charset = parse_options_header(part.media_type)[1].get("charset", "utf-8")
        try:
            text = part.raw.decode(charset).removeprefix("\ufeff")
        except (UnicodeError, LookupError):
            problem = f"is not in {charset:.40}. Name its charset in its media type"
            raise ContentTypeNotSupportedError(f"{name_of(file)} {problem}.") from None
        return f"{name}:\n{text}"
    if kind not in takes:
        raise ContentTypeNotSupportedError(f"The model cannot take {name_of(file)}.")
    return file
