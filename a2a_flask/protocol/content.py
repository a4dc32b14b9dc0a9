"""Plain Python values as parts."""

import dataclasses
import mimetypes
from collections.abc import Mapping
from typing import Any, Final, TypeAlias, TypeVar

from . import jsontext
from .codec import dump, load
from .errors import InvalidParamsError
from .messages import Artifact, Message, Part

#: ``str`` is text, ``bytes`` a file, parts stay as they are, and any other dict or list is data.
Content: TypeAlias = str | bytes | Part | Mapping[str, Any] | list[Any]

T = TypeVar("T")
_Holder = TypeVar("_Holder", Message, Artifact)
_COMPRESSED: Final = {"gzip": "application/gzip", "bzip2": "application/x-bzip2"}
_CONTENT_TYPES: Final = "a str, bytes, a dict, a list, a Part or a list of Parts"


def as_parts(content: object) -> list[Part]:
    """Content as checked parts that share nothing mutable with it."""
    if isinstance(content, str):
        return [Part(text=content)]
    if isinstance(content, (bytes, bytearray, memoryview)):
        return [Part(raw=bytes(content), media_type="application/octet-stream")]
    if isinstance(content, Part):
        return [_checked_part(content)]
    if isinstance(content, list) and _holds_parts(content):
        return [part for item in content for part in as_parts(item)]
    if isinstance(content, (Mapping, list)):
        data = content if isinstance(content, list) else dict(content)
        return [_checked_part(Part(data=data, media_type="application/json"))]
    raise TypeError(f"Content must be {_CONTENT_TYPES}, not {type(content).__name__}.")


def _holds_parts(items: list[Any]) -> bool:
    # A list may be long, but has few kinds of item.
    return any(issubclass(kind, Part) for kind in set(map(type, items)))


def checked(holder: _Holder) -> _Holder:
    """A checked copy of a message or artifact that a user built."""
    if not holder.parts or not all(isinstance(part, Part) for part in holder.parts):
        raise ValueError(f"{type(holder).__name__}.parts must be a list of one or more Parts.")
    copy = round_trip(dataclasses.replace(holder, parts=[Part(text="")] * len(holder.parts)))
    copy.parts = [_checked_part(part) for part in holder.parts]
    return copy


def _checked_part(part: Part) -> Part:
    # Most parts are plain text, which the wire cannot change.
    if type(part.text) is str and part.text.isascii() and part == (plain := Part(text=part.text)):
        return plain
    if part.raw is None:
        return round_trip(part)
    if not isinstance(part.raw, (bytes, bytearray, memoryview)):
        raise TypeError(f"Part.raw must be bytes, not {type(part.raw).__name__}.")
    # A file is not sent through base64 just to be checked.
    copy = round_trip(dataclasses.replace(part, raw=b""))
    copy.raw = bytes(part.raw)
    return copy


def round_trip(message: T) -> T:
    """A copy by way of the wire. Dumping checks nothing; this proves it can be read back."""
    document = jsontext.checked_copy(dump(message))
    try:
        return load(type(message), document)
    except InvalidParamsError as error:
        problems = error.message.removeprefix(f"{error.summary}: ")
        raise ValueError(f"Invalid {type(message).__name__}: {problems}.") from None


def media_type_for_name(name: str) -> str:
    """Guess a file's media type from its name or URL."""
    media_type, compression = mimetypes.guess_type(name)
    return (
        _COMPRESSED.get(compression) if compression else media_type
    ) or "application/octet-stream"


def media_type_of(part: Part) -> str:
    """The part's own media type, or the one its kind implies."""
    if part.media_type:
        return part.media_type
    if part.text is not None:
        return "text/plain"
    return "application/octet-stream" if part.data is None else "application/json"
