"""All that the command prints. No control character gets past here."""

import json
import re
import sys
from typing import Final

import click

# With the two overrides that make text read backwards. A pipe may end in a terminal too.
_CONTROLS: Final = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]|\r(?!\n)")


def visible(text: str) -> str:
    """Tabs and line ends stay; other controls are spelled out, as in ``\\x1b``."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """So that an agent cannot forge a row of a table or a line of ours."""
    return " ".join(visible(text).split())


class Terminal:
    """Standard output for answers, and standard error for notes about them."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._mid_line = False
        self._held_return = ""
        self._shared = sys.stdout.isatty() and sys.stderr.isatty()

    def write(self, piece: str) -> None:
        # The next piece tells whether a carriage return is half of a line end.
        piece = self._held_return + piece
        self._held_return = "\r" if piece.endswith("\r") else ""
        if text := visible(piece.removesuffix("\r")):
            self._mid_line = not text.endswith("\n")
            click.echo(text, nl=False)

    def end_line(self) -> None:
        if self._mid_line or self._held_return:
            self.write("\n")

    def line(self, text: str = "") -> None:
        self.end_line()
        self.write(text if text.endswith("\n") else f"{text}\n")

    def json(self, document: object, *, indented: bool = False) -> None:
        """In ASCII, which escapes every control and is valid in any locale."""
        self.line(json.dumps(document, indent=2 if indented and sys.stdout.isatty() else None))

    def progress(self, text: str) -> None:
        if not self._quiet:
            self._aside(click.style(one_line(text), dim=True))

    def warn(self, text: str) -> None:
        self._aside(click.style(one_line(text), fg="yellow"))

    def error(self, text: str) -> None:
        self._aside(click.style(f"Error: {one_line(text)}", fg="red"))

    def _aside(self, styled: str) -> None:
        if self._shared:
            self.end_line()
        click.echo(styled, err=True)
