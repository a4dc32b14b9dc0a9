"""JSON text: strict on the way in, and sparing with memory on the way out."""

import json
import math
import secrets
from binascii import b2a_base64
from collections.abc import Iterator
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
                raise TypeError(f"JSON cannot hold a {type(item).__name__}")
        level = inner


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair") from None


def encode(value: object, *, sort_keys: bool = False) -> bytes:
    """One line of UTF-8 JSON. ``bytes`` in the value are written as base64."""
    return b"".join(encode_in_pieces(value, sort_keys=sort_keys))


def encode_in_pieces(value: object, *, sort_keys: bool = False) -> Iterator[bytes]:
    """The same text as ``encode``, never holding the whole base64 of a large file."""
    files: list[bytes] = []

    def set_aside(raw: object) -> str:
        if not isinstance(raw, bytes):
            raise TypeError(f"JSON cannot hold a {type(raw).__name__}")
        if len(raw) <= _BASE64_SLICE:
            return b2a_base64(raw, newline=False).decode()
        files.append(raw)
        return _FILE_MARKER

    text = json.JSONEncoder(
        ensure_ascii=False,
        allow_nan=False,
        check_circular=False,
        separators=(",", ":"),
        sort_keys=sort_keys,
        default=set_aside,
    ).encode(value)
    if not text.isascii():
        for line_break, escape in _LINE_BREAKS.items():
            text = text.replace(line_break, escape)
    first, *rest = text.split(_FILE_MARKER) if files else (text,)
    yield first.encode()
    for raw, following in zip(files, rest, strict=True):
        for start in range(0, len(raw), _BASE64_SLICE):
            yield b2a_base64(raw[start : start + _BASE64_SLICE], newline=False)
        yield following.encode()
