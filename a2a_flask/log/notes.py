"""Every kind of note: the private values that are stored beside a task's log.

A name has at most 40 ASCII characters. Compaction drops all notes but those that it writes, and a
failed task's.
"""

import json
from collections.abc import Iterator
from typing import Any, Final, TypeVar
from urllib.parse import quote_plus

import msgspec
from msgspec import Raw, Struct, field, structs

from ..protocol import jsontext
from ..store.base import BULKY, WAKE
from ..store.records import NEVER, digest

#: An ``Envelope``, written with each message that has one.
ENVELOPE: Final = "envelope"
#: The ``Saved`` from which the work on the latest message began. Each pause writes it.
SAVED: Final = "saved"
#: A later ``Saved``, from which a run starts after a crash. A wait or a pause empties it.
CHECKPOINT: Final = "checkpoint"
#: A ``Workflow``, written at the first step or wait, and whenever the task is parked.
WORKFLOW: Final = "workflow"
#: What a workflow's listeners have got, up to some entry: see ``Sent`` in ``turn/output.py``.
SENT: Final = "sent"
#: The numbers of the entries at which a turn was started again after it was lost.
RETRIES: Final = "retries"
#: The class of the ``exception`` that failed the task, and the ``step`` that raised it.
FAILURE: Final = "failure"
#: The caller's message, for a direct message that answered it.
QUESTION: Final = "question"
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
#: What a compacted task keeps of a framework's agent: see ``transcripts.py``.
TRANSCRIPT: Final = "transcript"
#: Begins the name of each ``File``.
FILE_PREFIX: Final = "file-"
#: Written before a task's first file is, and kept by compaction.
FILED: Final = "filed"
#: Begins the name of the note that a reply to ``ask`` leaves: the number of its entry. It outlives
#: compaction, as a receipt does.
REPLY_PREFIX: Final = "reply-"
#: How often the task's cleanup has failed, and the last ``exception`` and ``step``, as for FAILURE.
CLEANUP: Final = "cleanup"
#: The kinds of the journal's ``Record``: for a step, for an exchange with another agent, for a
#: wait, for the start of a child, and for the undoing of a step.
STEP: Final = "step"
EXCHANGE: Final = "leg"
WAIT: Final = "wait"
CHILD: Final = "child"
UNDO: Final = "undo"
#: Says that a task on another server has ended. For a child it holds that task.
REMOTE_END: Final = "ended"
CANCELED_BY_US: Final = b"canceled"
#: Since when another server has refused every look at one of its tasks, in Unix ms.
REFUSED: Final = "refused"
#: What ends a wait is set once, by whoever comes first, and so is a note of its own. It is a JSON
#: object: the ``turn`` that answered a question; a wake's ``name``, ``value``, ``key`` and time,
#: ``at``; and for a timer, or either of those whose time ran out, just when it ``TIMED_OUT``.
ASK: Final = "ask"
EVENT: Final = WAKE
TIMER: Final = "timer"
TIMED_OUT: Final = "timed out"
#: How many ``repeats`` a form has needed, or the ``turn`` that filled it in, and its ``data``.
FORM: Final = "form"
#: Says that a wake had this key.
WAKE_KEY: Final = "woken"
#: Ends at once the wait by which a run is handed to another process.
HANDOVER: Final = "handover"

_NO_VALUE: Final = Raw()


def record(kind: str, within: str, name: str, count: int) -> str:
    """Return the name of a record, by the step or the turn that it is ``within``."""
    return f"{kind}-{digest(within, name, str(count))}"


def of_kind(stored: dict[str, bytes], *kinds: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each of a task's records of these kinds."""
    prefixes = tuple(f"{kind}-" for kind in kinds)
    return ((name, note) for name, note in list(stored.items()) if name.startswith(prefixes))


def records(stored: dict[str, bytes]) -> dict[str, "Record"]:
    """Return the journal's records among a task's notes."""
    return {
        name: _read_record(note)
        for name, note in of_kind(stored, STEP, EXCHANGE, WAIT, CHILD, UNDO)
    }


def event(name: str, number: int) -> str:
    """Return the name of a wake's record. A wake knows no turn, so it is numbered in the task."""
    return record(EVENT, "", name, number)


def remote_end(task_id: str) -> str:
    return record(REMOTE_END, "", task_id, 0)


def history_page(number: int) -> str:
    return f"{BULKY}history-{number}"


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
    carried: dict[str, Any] = {}
    extensions: list[str] = []
    accepted_output_modes: list[str] = []
    trace: dict[str, str] = {}
    #: These stay for the whole task: its skill's id, and its input if defaults had to be saved.
    skill: str = ""
    input: Any = None
    #: The agent's URL as the caller reached it, unless the settings give that.
    address: str = ""
    #: How many tasks of children and delegations the message has come through.
    depth: int = 0
    #: Never stored, so only a turn that starts at once, in this process, has them.
    secrets: Secrets = field(default_factory=Secrets)

    def to_note(self) -> bytes:
        members = structs.asdict(self).items()
        stored = {name: value for name, value in members if value and name != "secrets"}
        # A hook or a schema may have put anything into these.
        in_doubt = self.metadata or self.carried or self.input
        return jsontext.encode(stored) if in_doubt else jsontext.encode_checked(stored)


class Saved(Struct):
    """What a checkpoint or a pause keeps for later attempts and turns."""

    memory: dict[str, Any] = {}
    #: Where the log ended then, and which artifacts were half written.
    seq: int = 0
    unfinished: list[str] = []


class Workflow(Struct):
    """The work that a handler's steps and waits belong to, and what it last waited for."""

    #: The turn whose message the handler is given, and that message's time. 0 if there is none.
    began: int = 0
    since: int = 0
    #: The failed task in which it began, if this one takes that up.
    first_task: str = ""
    #: By name, the number of the last ``wait_for`` at which the task was parked, and how many
    #: it had passed before it ``began``.
    events: dict[str, int] = {}
    events_before: dict[str, int] = {}
    #: By name, how many it had come to in all when it was last parked. Later wakes are early.
    events_reached: dict[str, int] = {}
    #: The note that ends the wait that is shown, and whether a message from the caller makes it.
    awaits: str = ""
    takes_reply: bool = False
    #: What its timer has: when the task is due, and what makes it due sooner, if not that note.
    until: int = NEVER
    bell: int = 0
    #: By the note that ends it, the deadline of each wait that has one.
    deadlines: dict[str, int] = {}
    #: Whether the task may have something to undo or to cancel when it ends.
    owes: bool = False
    #: The record of the question that is shown, and how many runs in a row have put another in
    #: place of the one that was answered.
    question: str = ""
    changed_questions: int = 0


class Record(Struct, omit_defaults=True):
    """One call in the journal. Until it has ``ended``, it only says that the call was made."""

    name: str = ""
    #: What tells it from other calls of its name: see ``turn/journal/identity.py``.
    inputs: dict[str, str] | None = None
    #: The step's record or the turn that it is in, and the branch of that if it was made aside.
    within: str = ""
    branch: str = ""
    #: Unix milliseconds.
    began: int = 0
    ended: int = 0
    tries: int = 1
    #: Its outcome: a value, an error, or for how many milliseconds its run had lasted when a
    #: timeout cut it off.
    value: Raw = _NO_VALUE
    encoding: str = ""
    streamed: bool = False
    error: dict[str, Any] | None = None
    cut: int = 0
    #: The ids of its artifacts, the fingerprints of its progress notes, and its changes to memory.
    sent: tuple[list[str], list[str]] | None = None
    memory: tuple[Raw, str] | None = None
    #: Its place in the order of its run, and a wait's if it parked: see ``turn/journal/order.py``.
    number: int = 0
    reached: int = 0
    lag: float = 0
    gap: float | None = None
    #: For a retry: whether it went wrong, the setbacks that the handler had met when it made the
    #: call, whether it was handling an exception then, and whether the record counts no more.
    setback: bool = False
    after: list[str] = []
    in_except: bool = False
    void: bool = False
    #: Whether it has an undo, and whether it came after a step that was undone. A retry does that
    #: anew, so this one may be left out.
    undo: bool = False
    may_be_outdated: bool = False
    #: What only its kind of call needs.
    detail: dict[str, Any] = {}

    def reopened(self) -> "Record":
        """Return a step's record without its setback. It keeps its slot, and so its key."""
        if self.value:  # it was done, though too late for its timeout
            return structs.replace(self, cut=0, setback=False)
        kept = ("name", "inputs", "within", "branch", "lag", "after", "undo", "detail")
        return Record(**{name: getattr(self, name) for name in kept})


_read_record: Final = msgspec.json.Decoder(Record).decode


class File(Struct):
    """Where a file that the handler made is stored."""

    key: str
    #: The turn that made it, until a checkpoint, a step or a wait saves it from retries.
    unsaved_in: int = 0


def owes(stored: dict[str, bytes]) -> bool:
    """Whether a task may need a cleanup, by its WORKFLOW and SAVED notes."""
    is_of_format_2 = b'"delegated":{"' in stored.get(SAVED, b"")
    return is_of_format_2 or read(Workflow, stored.get(WORKFLOW)).owes


def tell_of_files(stored: dict[str, bytes]) -> bool:
    """Whether a task may have files, by its notes."""
    return any(name == FILED or name.startswith(FILE_PREFIX) for name in stored)


NoteT = TypeVar("NoteT", Saved, Envelope, Workflow, File)


def write(note: Saved | Workflow | Record | File) -> bytes:
    return jsontext.encode_checked(note)


def read(kind: type[NoteT], note: bytes | str | None) -> NoteT:
    """Load a note, leaving out the keys that only an earlier format had."""
    stored = json.loads(note) if note else {}
    return kind(**{name: stored[name] for name in stored.keys() & kind.__struct_fields__})
