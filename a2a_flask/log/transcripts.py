"""What a framework's agent leaves of a task: its own messages, and the tokens that it used.

Each step's part is in that step's record, so it is stored with it, once. Compaction keeps the sum.
"""

from collections.abc import Iterable
from typing import Any, Final

import msgspec
from msgspec import Struct

from ..protocol import jsontext
from . import notes

#: In the ``detail`` of a record: a ``Contribution``.
CONTRIBUTION: Final = "transcript"
#: And of a tool's call that was made in debug mode: its arguments, as JSON text.
ARGUMENTS: Final = "arguments"


class Contribution(Struct, omit_defaults=True):
    """One step's part, or all of one run's."""

    #: Names the run within its task, and the kind of agent whose messages these are.
    run: str
    label: str
    #: Its place among the task's others.
    number: int
    items: list[Any] = []
    #: Whether its items stand for all those of its run.
    is_whole: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    #: A digest of the text that it streamed.
    said: str = ""


def contributions(records: Iterable[notes.Record]) -> list[Contribution]:
    found = (each.detail[CONTRIBUTION] for each in records if CONTRIBUTION in each.detail)
    return sorted((Contribution(**each) for each in found), key=lambda each: each.number)


def by_run(parts: Iterable[Contribution]) -> list[Contribution]:
    """Return one for each run, in the order in which they began."""
    runs: dict[str, Contribution] = {}
    for part in parts:
        whole = runs.setdefault(part.run, Contribution(part.run, part.label, part.number))
        if part.is_whole:
            whole.items.clear()
        whole.items += part.items
        whole.input_tokens += part.input_tokens
        whole.output_tokens += part.output_tokens
    return list(runs.values())


def runs_in(stored: dict[str, bytes]) -> list[Contribution]:
    """Return the runs of a task, from its notes."""
    if compacted := stored.get(notes.TRANSCRIPT):
        return msgspec.json.decode(compacted, type=list[Contribution])
    return by_run(contributions(notes.records(stored).values()))


def lasting_notes(stored: dict[str, bytes]) -> dict[str, bytes]:
    """Return the note that stands for a task's records once they are dropped, if it needs one."""
    runs = runs_in(stored)
    return {notes.TRANSCRIPT: jsontext.encode_checked(runs)} if runs else {}
