"""JSON text: strict on the way in, and sparing with memory on the way out."""

import io
import json
import math
import secrets
from binascii import b2a_base64
from collections.abc import Callable, Iterator
from typing import Any, Final

from .errors import InvalidRequestError, JSONParseError

MAX_DEPTH: Final = 64

_BASE64_SLICE: Final = 3 * 65536
_FILE_MARKER: Final = secrets.token_hex(16)
# Legal in JSON, but line breaks to an SSE reader that uses str.splitlines.
_LINE_BREAKS: Final = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}


class TooDeepError(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"JSON may be nested at most {limit} levels deep")


def decode(body: bytes | str, max_depth: int = MAX_DEPTH) -> Any:
    """Parse a peer's JSON, refusing what could not be stored or written back."""
    try:
        value = json.loads(body)
        check(value, max_depth)
    except (RecursionError, TooDeepError):
        raise InvalidRequestError(str(TooDeepError(max_depth))) from None
    except ValueError as error:
        raise JSONParseError(f"{JSONParseError.summary}: {error}") from None
    return value


def check(value: object, max_depth: int = MAX_DEPTH) -> None:
    """Raise ``ValueError`` or ``TypeError`` unless the value is plain, finite, shallow JSON."""
    level: list[Any] = [value]
    outer: list[Any] = []
    depth = 0
    while level:
        depth += 1
        inner: list[Any] = []
        for item in level:
            if isinstance(item, str):
                if not item.isascii():
                    _check_text(item)
            elif isinstance(item, (dict, list, tuple)):
                if depth > max_depth:
                    raise TooDeepError(max_depth)
                inner += item
                if isinstance(item, dict):
                    inner += item.values()
            elif isinstance(item, float):
                if not math.isfinite(item):
                    raise ValueError("JSON has no NaN or infinity")
            elif item is not None and not isinstance(item, int):
                raise TypeError(f"JSON cannot hold a {_describe(item, outer)}")
        outer, level = level, inner


def _describe(item: object, outer: list[Any]) -> str:
    """Its type and, if one of the outer values is a dict that holds it, its key."""
    kind = f"{type(item).__module__}.{type(item).__name__}".removeprefix("builtins.")
    dicts = (each for each in outer if isinstance(each, dict))
    keys = (key for each in dicts for key, value in each.items() if value is item)
    return next((f"{kind}, as under {key!r}" for key in keys), kind)


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair") from None


class _LargeFileError(Exception):
    """The value holds a file that is too large to encode in one piece."""


def _small_file(raw: object) -> str:
    if not isinstance(raw, bytes):
        raise TypeError(f"JSON cannot hold a {type(raw).__name__}")
    if len(raw) > _BASE64_SLICE:
        raise _LargeFileError
    return b2a_base64(raw, newline=False).decode()


def _encoder(sort_keys: bool, default: Callable[[Any], str]) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=False,
        allow_nan=False,
        check_circular=False,
        separators=(",", ":"),
        sort_keys=sort_keys,
        default=default,
    )


# Making an encoder costs as much as encoding a small event.
_ENCODERS: Final = {sort_keys: _encoder(sort_keys, _small_file) for sort_keys in (False, True)}


def _one_line(text: str) -> str:
    if not text.isascii():
        for line_break, escape in _LINE_BREAKS.items():
            text = text.replace(line_break, escape)
    return text


def encode(value: object, *, sort_keys: bool = False) -> bytes:
    """One line of UTF-8 JSON. ``bytes`` in the value are written as base64."""
    try:
        return _one_line(_ENCODERS[sort_keys].encode(value)).encode()
    except _LargeFileError:
        # Joining the pieces would hold the text twice.
        buffer = io.BytesIO()
        buffer.writelines(_pieces(value, sort_keys))
        return buffer.getvalue()


def encode_in_pieces(value: object, *, sort_keys: bool = False) -> Iterator[bytes]:
    """The same text as ``encode``, never holding the whole base64 of a large file."""
    try:
        return iter([_one_line(_ENCODERS[sort_keys].encode(value)).encode()])
    except _LargeFileError:
        return _pieces(value, sort_keys)


def _pieces(value: object, sort_keys: bool) -> Iterator[bytes]:
    files: list[bytes] = []

    def set_aside(raw: Any) -> str:
        try:
            return _small_file(raw)
        except _LargeFileError:
            files.append(raw)
            return _FILE_MARKER

    first, *rest = _one_line(_encoder(sort_keys, set_aside).encode(value)).split(_FILE_MARKER)
    yield first.encode()
    for raw, following in zip(files, rest, strict=True):
        for start in range(0, len(raw), _BASE64_SLICE):
            yield b2a_base64(raw[start : start + _BASE64_SLICE], newline=False)
        yield following.encode()
