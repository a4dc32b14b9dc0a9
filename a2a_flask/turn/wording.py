"""Telling a status that a deploy has reworded from one that now shows other values.

Its wording is what the calling code spells out. All other words in it are values.
"""

import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, Final

from ..protocol import jsontext
from ..protocol.messages import Message
from .journal.identity import digest_of

_WORD: Final = re.compile(r"\w+(?:[.,:/@-]\w+)*")
_PLACEHOLDER: Final = re.compile(r"\{\w*\}|%\(?\w")
_PACKAGE: Final = __name__.partition(".")[0]


def summary(status: Message) -> dict[str, Any]:
    """Return what a later run compares its status with. Call it from the handler's stack."""
    texts = [
        p.text or p.url or jsontext.encode_checked(p.data or None).decode() for p in status.parts
    ]
    spelled = set(_spelled_out(texts))
    wording = {word for text in spelled for word in _WORD.findall(text)}
    words = [word for text in texts for word in _WORD.findall(text)]
    return {
        "text": digest_of(texts),
        "code": digest_of(spelled),
        "values": [digest_of(word) for word in dict.fromkeys(words) if word not in wording],
    }


def is_reworded(shown: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether a status is the one that was shown, but for its wording."""
    if shown["text"] == now["text"]:
        return True
    fewer, more = sorted((set(shown["values"]), set(now["values"])), key=len)
    return bool(shown["code"] != now["code"]) and fewer <= more


def _spelled_out(texts: list[str]) -> Iterator[str]:
    for frame in _authors_frames():
        code, names = frame.f_code, frame.f_globals
        yield from _strings(code.co_consts)
        named = [names.get(name) for name in code.co_names]
        yield from (each for each in named if isinstance(each, str))
        # These may hold a run's values too, so only a whole status or a template counts.
        held = [*named, *(frame.f_locals.get(name) for name in code.co_freevars)]
        for text in (text for each in held for text in _strings(each)):
            if text in texts or _PLACEHOLDER.search(text):
                yield re.sub(r"\S*\d\S*", "", text)


def _authors_frames() -> Iterator[FrameType]:
    """From the call of ``wait_for`` up to the handler, or to the start of its thread or task."""
    has_begun = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != _PACKAGE and package not in sys.stdlib_module_names:
            has_begun = True
            yield frame
        elif has_begun and package == _PACKAGE:
            return


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    members = value if isinstance(value, list | tuple) else [value]
    return [each for each in members if isinstance(each, str)]
