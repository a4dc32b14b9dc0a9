"""Every kind of note: the private values that are stored beside a task's log.

A name has at most 40 ASCII characters. Compaction drops all notes but those that it writes, and a
failed task's.
"""

import json
from collections.abc import Iterator
from typing import Any, Final, TypeVar
from urllib.parse import quote_plus

from msgspec import Struct, field, structs

from ...protocol import jsontext
from ...store.base import BULKY
from ...store.records import NEVER, digest

#: An ``Envelope``, written with each message that has one.
ENVELOPE: Final = "envelope"
#: A ``Saved``, written at each checkpoint and pause.
SAVED: Final = "saved"
#: A ``Workflow``, written at the first step or wait, and whenever the task is parked.
WORKFLOW: Final = "workflow"
#: The numbers of the entries at which a turn was started again after it was lost.
RETRIES: Final = "retries"
#: The class of the ``exception`` that failed the task, and the ``step`` that raised it.
FAILURE: Final = "failure"
#: The id of the failed task that this one takes up.
RETRY_OF: Final = "retry-of"
#: A compacted failed task's messages, attempts and waits, for its timeline.
TURNS: Final = "turns"
#: When a parked or held task joined the backlog, which its status does not show. In Unix ms.
QUEUED: Final = "queued"
#: The head of a long log's ``Snapshot``, and its artifacts. It may have a ``history_page`` too.
SNAPSHOT: Final = f"{BULKY}snapshot"
ARTIFACTS: Final = f"{BULKY}artifacts"
#: A compacted task without its artifacts, if they are the bulk of it, for listings.
OUTLINE: Final = "outline"
#: A compacted task's ``Origins``, if it had several turns.
ORIGINS: Final = "origins"
#: Begins the name of each ``File``.
FILE_PREFIX: Final = "file-"
#: A delegation's note holds the agent that it was last offered to, or after a checkpoint this.
DELEGATION_DONE: Final = b"done"
#: The kinds of record that a handler with steps or waits leaves. Each is a JSON object:
#: a step's ``name``, ``began``, ``ended``, ``tries``, ``value`` or ``error``, and what it ``sent``;
STEP: Final = "step"
#: the outcome of a delegation, when it ``ended``, and what it ``sent``;
RELAY: Final = "relay"
#: how many ``repeats`` a form has needed, or the ``turn`` that filled it in, and its ``data``;
FORM: Final = "form"
#: the ``turn`` that answered a question; a wake's ``name``, ``value`` and time, ``at``;
ASK: Final = "ask"
EVENT: Final = "event"
#: and for a timer, or either of those whose time ran out, just when it ``TIMED_OUT``.
TIMER: Final = "timer"
TIMED_OUT: Final = "timed out"


def record(kind: str, within: str, name: str, count: int) -> str:
    """Return the name of a record, by the step or the turn that it is ``within``."""
    return f"{kind}-{digest(within, name, str(count))}"


def records(stored: dict[str, bytes]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the kind, name and content of each record among a task's notes."""
    for name, note in stored.items():
        if (kind := name.partition("-")[0]) in (STEP, RELAY, FORM, ASK, EVENT, TIMER):
            yield kind, name, json.loads(note)


def event(name: str, number: int) -> str:
    """Return the name of a wake's record. A wake knows no turn, so it is numbered in the task."""
    return record(EVENT, "", name, number)


def history_page(number: int) -> str:
    return f"{BULKY}history-{number}"


def delegation(request: str, count: int) -> str:
    """Return the name of the note for a turn's ``count``-th delegation of one request."""
    return f"{request}-{count}"


def file(checksum: str) -> str:
    """Return the name of a file's note, by the hex digest of its content and labels."""
    return FILE_PREFIX + checksum[:32]


class Secrets(dict[str, str]):
    """A dict that shows no value in a log or an error report."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "***"))

    def masked(self, text: str) -> str:
        """Return the text without any of the values, as they are or as a URL spells them."""
        values = [value for value in self.values() if value and isinstance(value, str)]
        for value in sorted([*values, *map(quote_plus, values)], key=len, reverse=True):
            text = text.replace(value, "***")
        return text


class Envelope(Struct):
    """What came with a message. It is stored, since the turn may run in another process."""

    metadata: dict[str, Any] = {}
    extensions: list[str] = []
    accepted_output_modes: list[str] = []
    trace: dict[str, str] = {}
    #: These stay for the whole task: its skill's id, and its input if defaults had to be saved.
    skill: str = ""
    input: Any = None
    #: The agent's URL as the caller reached it, unless the settings give that.
    address: str = ""
    #: Never stored, so only a turn that starts at once, in this process, has them.
    secrets: Secrets = field(default_factory=Secrets)

    def to_note(self) -> bytes:
        members = structs.asdict(self).items()
        stored = {name: value for name, value in members if value and name != "secrets"}
        # A hook or a schema may have put anything into these two.
        in_doubt = self.metadata or self.input
        return jsontext.encode(stored) if in_doubt else jsontext.encode_checked(stored)


class Saved(Struct):
    """What a checkpoint or a pause keeps for later attempts and turns."""

    memory: dict[str, Any] = {}
    #: Where the log ended then, and which artifacts were half written.
    seq: int = 0
    unfinished: list[str] = []
    #: For each agent that was delegated to and asked a question, what its answer needs.
    delegated: dict[str, Any] = {}


class Workflow(Struct):
    """Where each run of a handler with steps or waits starts from, and what it last waited for."""

    #: The turn whose message the handler is given, and that message's time. 0 if there is none.
    began: int = 0
    since: int = 0
    #: The ``Saved`` note as it was then.
    start: str = ""
    #: The failed task in which it began, if this one takes that up. Artifacts keep their ids.
    first_task: str = ""
    #: By name, the number of the last ``wait_for`` at which the task was parked, and how many
    #: it had passed before it ``began``.
    events: dict[str, int] = {}
    events_before: dict[str, int] = {}
    #: The record that ends the wait, its deadline, and whether a message from the caller makes it.
    awaits: str = ""
    until: int = NEVER
    takes_reply: bool = False


class File(Struct):
    """Where a file that the handler made is stored."""

    key: str
    #: The turn that made it, until a checkpoint, a step or a wait saves it from retries.
    unsaved_in: int = 0


NoteT = TypeVar("NoteT", Saved, Envelope, Workflow, File)


def write(note: Saved | Workflow | File) -> bytes:
    return jsontext.encode(structs.asdict(note))


def read(kind: type[NoteT], note: bytes | str | None) -> NoteT:
    """Load a note, leaving out keys that a later version added during a rolling deploy."""
    stored = json.loads(note) if note else {}
    return kind(**{name: stored[name] for name in stored.keys() & kind.__struct_fields__})
