"""Markdown as tokens, of which the page makes elements. Its policy lets it parse no HTML."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from marshmallow import EXCLUDE, Schema, fields, validate

from ..call import Call

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

#: markdown.js leaves the rest of a longer text plain.
_MOST_CHARACTERS: Final = 50_000
_Text: Final = Schema.from_dict(
    {"text": fields.String(required=True, validate=validate.Length(max=_MOST_CHARACTERS))}
)

#: Text, an element's start as its ``tag`` and attributes, or None for the end of one.
_Piece = str | dict[str, Any] | None


def parse(call: Call, body: Any) -> list[list[_Piece]]:
    """Return the pieces of each block."""
    blocks: list[list[_Piece]] = []
    for token in _parser().parse(_Text(unknown=EXCLUDE).load(body)["text"]):
        if token.level == 0 and token.nesting >= 0:
            blocks.append([])
        blocks[-1] += _pieces(token)
    return blocks


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default", {"html": False})


def _pieces(token: "Token") -> Iterator[_Piece]:
    if token.hidden:
        return
    if token.type == "inline":
        for child in token.children or ():
            yield from _pieces(child)
    elif token.nesting:
        yield {"tag": token.tag, **token.attrs} if token.nesting > 0 else None
    elif token.type == "image":  # to load it would tell its host what was read, and when
        address = str(token.attrs["src"])
        yield from ({"tag": "a", "href": address}, token.content or address, None)
    elif token.tag == "br":
        yield "\n"
    elif token.tag:
        tag = "pre" if token.block and token.tag == "code" else token.tag
        yield from ({"tag": tag}, token.content, None)
    else:
        yield token.content
