"""JSON text: strict on the way in, and sparing with memory on the way out.

msgspec does the bulk of the work, several times faster than ``json``. But it reads only plain
UTF-8, and writes NaN as null and a set as a list, so ``json`` sees to whatever is in doubt.
"""

import io
import json
import math
import secrets
import time
from binascii import b2a_base64
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any, Final, TypeVar

import msgspec

from .errors import InvalidRequestError, JSONParseError

T = TypeVar("T")

MAX_DEPTH: Final = 64

#: JSON that is written already. ``encode_checked`` copies it into its text as it is.
Verbatim = msgspec.Raw

_LONG_TEXT_BYTES: Final = 4 * 1024 * 1024
_BASE64_SLICE: Final = 3 * 65536
_FILE_MARKER: Final = secrets.token_hex(16)
# Legal in JSON, but line breaks to an SSE reader that uses str.splitlines.
_LINE_BREAKS: Final = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}
_BRACKETS_AS_STEPS: Final = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_STRUCTURE: Final = bytes(set(range(256)) - set(b'[{]}"'))

_strict_encoder = partial(
    json.JSONEncoder, ensure_ascii=False, allow_nan=False, separators=(",", ":")
)
_PLAIN: Final = _strict_encoder()


class TooDeepError(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"JSON may be nested at most {limit} levels deep")


def decode(body: bytes | str, max_depth: int = MAX_DEPTH) -> Any:
    """Parse a peer's JSON, refusing what could not be stored or written back."""
    try:
        return _parse_within(body.encode() if isinstance(body, str) else body, max_depth)
    except (ValueError, RecursionError):
        pass
    # It has a byte order mark, or a fault that is best put in the words of these two.
    try:
        value = json.loads(body)
        check(value, max_depth)
    except (RecursionError, TooDeepError):
        raise InvalidRequestError(str(TooDeepError(max_depth))) from None
    except ValueError as error:
        raise JSONParseError(f"{JSONParseError.summary}: {error}") from None
    return value


def parse(text: bytes) -> Any:
    """Parse JSON that this module wrote."""
    return msgspec.json.decode(text)


def checked_copy(value: object) -> Any:
    """Return a value as it would come back from the wire. Raises as ``check`` does."""
    try:
        text = _PLAIN.encode(value).encode()
        if len(text) > _LONG_TEXT_BYTES:
            # Writing it held up the whole process, as reading it will. Others get a turn between.
            time.sleep(0.02)
        return _parse_within(text, MAX_DEPTH)
    except (TypeError, ValueError, RecursionError) as error:
        fault = error
    check(value)
    raise fault


def copy(value: T) -> T:
    """Return a deep copy of a value that is known to be JSON."""
    copied: T = msgspec.to_builtins(value)
    return copied


def _parse_within(text: bytes, max_depth: int) -> Any:
    if _may_nest_deeper(text, max_depth) and _depth(text) > max_depth:
        raise TooDeepError(max_depth)
    return parse(text)


def _may_nest_deeper(text: bytes, levels: int) -> bool:
    return text.count(b"[") + text.count(b"{") > levels


def _depth(text: bytes) -> int:
    """Return how deeply JSON is nested. Counting its brackets is far quicker than a walk."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text
    marks = unescaped.translate(_BRACKETS_AS_STEPS, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(marks.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)


def check(value: object, max_depth: int = MAX_DEPTH) -> None:
    """Raise ``ValueError`` or ``TypeError`` unless the value is plain, finite, shallow JSON."""
    _check(value, None, [], max_depth)


def _check(item: object, key: object, holders: list[int], max_depth: int) -> None:
    if isinstance(item, str):
        if not item.isascii():
            _check_text(item)
    elif isinstance(item, (dict, list, tuple)):
        holders.append(id(item))
        if len(holders) > max_depth:
            if len(set(holders)) < len(holders):
                raise ValueError("JSON cannot hold a dict or list that contains itself")
            raise TooDeepError(max_depth)
        if isinstance(item, dict):
            for name, member in item.items():
                _check(name, None, holders, max_depth)
                _check(member, name, holders, max_depth)
        else:
            for member in item:
                _check(member, None, holders, max_depth)
        holders.pop()
    elif isinstance(item, float):
        if not math.isfinite(item):
            raise ValueError("JSON has no NaN or infinity")
    elif item is not None and not isinstance(item, int):
        kind = f"{type(item).__module__}.{type(item).__name__}".removeprefix("builtins.")
        raise TypeError(f"JSON cannot hold a {kind}" + (f", as under {key!r}" if key else ""))


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair") from None


class _LargeFile:
    """Bytes whose base64 is made a slice at a time."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw


def file(raw: bytes) -> object:
    """Return what stands for a file in a value that is to be encoded."""
    return _LargeFile(raw) if len(raw) > _BASE64_SLICE else raw


def encode(value: object, *, sort_keys: bool = False) -> bytes:
    """Return one line of UTF-8 JSON, or raise if JSON cannot hold the value. Files are base64."""
    if not sort_keys:
        try:
            return _one_line(_PLAIN.encode(value).encode())
        except TypeError:  # it has a file
            pass
    return _joined(encode_in_pieces(value, sort_keys=sort_keys))


def encode_in_pieces(value: object, *, sort_keys: bool = False) -> Iterator[bytes]:
    """Return the same text as ``encode``, never holding the whole base64 of a large file."""
    files: list[bytes] = []
    encoder = _strict_encoder(sort_keys=sort_keys, default=partial(_stand_in, files))
    return _with_files(_one_line(encoder.encode(value).encode()), files)


def encode_checked(value: object) -> bytes:
    """Like ``encode``, but only for what came from the wire or has passed a check."""
    try:
        return _one_line(msgspec.json.encode(value))
    except TypeError:  # it has a large file, or a subclass of str
        return _joined(encode_checked_in_pieces(value))


def encode_checked_in_pieces(value: object) -> Iterator[bytes]:
    """Like ``encode_in_pieces``, for what ``encode_checked`` takes."""
    files: list[bytes] = []
    text = msgspec.json.encode(value, enc_hook=partial(_stand_in, files))
    return _with_files(_one_line(text), files)


def _stand_in(files: list[bytes], item: object) -> object:
    """Return what is written for an item that an encoder does not know."""
    if isinstance(item, _LargeFile):
        files.append(item.raw)
        return _FILE_MARKER
    if isinstance(item, bytes):
        return b2a_base64(item, newline=False).decode()
    if isinstance(item, (str, int, float)):
        return json.loads(json.dumps(item))
    raise TypeError(f"JSON cannot hold a {type(item).__name__}")


def _one_line(text: bytes) -> bytes:
    if not text.isascii():
        for line_break, escape in _LINE_BREAKS.items():
            text = text.replace(line_break, escape)
    return text


def _with_files(text: bytes, files: list[bytes]) -> Iterator[bytes]:
    first, *rest = text.split(_FILE_MARKER.encode()) if files else [text]
    yield first
    for raw, following in zip(files, rest, strict=True):
        for start in range(0, len(raw), _BASE64_SLICE):
            yield b2a_base64(raw[start : start + _BASE64_SLICE], newline=False)
        yield following


def _joined(pieces: Iterator[bytes]) -> bytes:
    # bytes.join would hold the text twice.
    buffer = io.BytesIO(next(pieces))
    buffer.seek(0, io.SEEK_END)
    buffer.writelines(pieces)
    return buffer.getvalue()
