"""Arguments, files and standard input as the parts of a message."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import click

from ..protocol import jsontext
from ..protocol.content import media_type_for_name
from ..protocol.errors import A2AError, JSONParseError
from ..protocol.messages import JSON_NULL, Part

STDIN: Final = "-"


def message_parts(
    words: Sequence[str],
    files: Sequence[str],
    links: Sequence[str],
    data: Sequence[str],
    media_type: str | None,
    encoding: str,
) -> list[Part]:
    piped = list(words[-1:]) == [STDIN]
    if piped + files.count(STDIN) + data.count(f"@{STDIN}") > 1:
        raise click.UsageError("Standard input can be read only once.")
    if piped:
        words = words[:-1]
    elif not (words or files or links or data):
        if sys.stdin.isatty():
            raise click.UsageError("Give some TEXT, a --file, a --link or --data.")
        piped = True
    return [
        *([Part(text=" ".join(words))] if words else []),
        *([Part(text=_piped_text(encoding))] if piped else []),
        *(file_part(path, media_type) for path in files),
        *(Part(url=url, media_type=media_type or media_type_for_name(url)) for url in links),
        *map(data_part, data),
    ]


def file_part(path: str, media_type: str | None = None) -> Part:
    name = "" if path == STDIN else click.format_filename(path, shorten=True)
    return Part(raw=_read(path), filename=name, media_type=media_type or media_type_for_name(name))


def data_part(given: str) -> Part:
    value = read_json(given)
    return Part(data=JSON_NULL if value is None else value, media_type="application/json")


def read_json(given: str) -> Any:
    """JSON itself, or ``@FILE``, or ``@-`` for standard input."""
    from_file = given.startswith("@")
    try:
        return jsontext.decode(_read(given[1:]) if from_file else given)
    except A2AError as error:
        problem = error.message.removeprefix(f"{JSONParseError.summary}: ")
        if from_file:
            raise click.UsageError(f"{_named(given[1:])} is not JSON: {problem}.") from None
        raise click.UsageError(f"That is not JSON: {problem}. For a file, write @FILE.") from None


def _piped_text(encoding: str) -> str:
    advice = "Name its --encoding, or send it as it is with --file -."
    try:
        text = io.TextIOWrapper(io.BytesIO(_read(STDIN)), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise click.UsageError(f"{encoding!r} is not a text encoding.") from None
    except UnicodeError:
        raise click.UsageError(f"Standard input is not {encoding}. {advice}") from None
    if "\0" in text:
        raise click.UsageError(f"Standard input holds NUL characters. {advice}")
    if not text.strip():
        raise click.UsageError("Standard input is empty, so there is nothing to send.")
    return text.removesuffix("\n")


def _read(path: str) -> bytes:
    try:
        if path == STDIN:
            return sys.stdin.buffer.read()
        return Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        raise click.UsageError(f"Cannot read {_named(path)}: {error.strerror}.") from None


def _named(path: str) -> str:
    return "standard input" if path == STDIN else repr(click.format_filename(path))
