"""A task as its log has it up to some entry, and the notes in which that is stored.

A snapshot only saves time. The log up to an entry never changes, so a snapshot stays true whatever
is appended, and by whom, and a task without one is read from its first entry.

It has three parts, so that a reader takes only what it needs and a writer only what has changed:
the head, the artifacts, and the older messages in pages that are written once.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final, NamedTuple

from msgspec import Struct, field

from ..protocol import jsontext
from ..protocol.codec import dump_raw, load
from ..protocol.errors import TaskNotFoundError
from ..protocol.fold import fold, with_history, withdrawn_artifacts
from ..protocol.jsontext import encode_checked, parse
from ..protocol.messages import (
    Artifact,
    Event,
    Message,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from ..protocol.states import TaskState
from ..store.base import Store, StoreError
from ..store.records import Change, Entry, Phase, TaskRow
from . import lifecycle, notes, transcripts
from .claim import Claim
from .entries import EPOCH, MILLISECOND, entry_for, event_in, join_runs
from .notes import Envelope, Saved, Workflow
from .timeline import turns

#: A log of up to so many entries has no snapshot, and is read without looking for one.
SHORT_LOG: Final = 16
PAGE_MESSAGES: Final = 16


class Origin(NamedTuple):
    """When an artifact was made. A ``Task`` does not say, but its log does."""

    #: The entry that began the artifact.
    seq: int
    #: The turn that last wrote to it.
    turn: int
    #: Whether its last chunk has yet to come.
    unfinished: bool = False


#: By artifact id.
Origins = dict[str, Origin]


_NO_TASK: Final = Task(id="", status=TaskStatus())


class Snapshot(Struct):
    """A stored snapshot, or the start of a log, and the entries that were added to it since."""

    #: Its history lacks the oldest ``pages``, which ``recall`` reads.
    task: Task = _NO_TASK
    origins: Origins = field(default_factory=dict)
    pages: int = 0
    #: The entry and the turn that it reaches to.
    seq: int = 0
    turn: int = 0
    #: The size of each stored note that it was read from.
    stored_sizes: dict[str, int] = {}
    #: Of the entries that were added: their number, their bytes, and if any changed an artifact.
    added: int = 0
    added_bytes: int = 0
    artifacts_changed: bool = False

    @classmethod
    def from_notes(cls, stored: dict[str, bytes], up_to: int) -> "Snapshot":
        """Load what is given of a snapshot. Start afresh if there is none, or it is too new."""
        head = parse(stored[notes.SNAPSHOT]) if stored else None
        if head is None or head["seq"] > up_to:
            return cls()
        task = load(Task, head["task"])
        snapshot = cls(task, pages=head["pages"], seq=head["seq"], turn=head["turn"])
        snapshot.stored_sizes = {name: len(note) for name, note in stored.items()}
        if made := stored.get(notes.ARTIFACTS):
            artifacts, origins = parse(made)
            task.artifacts = [load(Artifact, artifact) for artifact in artifacts]
            snapshot.origins = _origins_in(origins)
        return snapshot

    def to_notes(self) -> dict[str, bytes]:
        """Return the notes that bring the stored snapshot up to this one."""
        changed, history = {}, self.task.history
        # The head keeps the last message, which the fold compares with the next.
        full_pages = max(len(history) - 1, 0) // PAGE_MESSAGES
        for page in range(full_pages):
            messages = history[page * PAGE_MESSAGES : (page + 1) * PAGE_MESSAGES]
            changed[notes.history_page(self.pages + page)] = encode_checked(
                list(map(dump_raw, messages))
            )
        if self.artifacts_changed:
            origins = {name: tuple(origin) for name, origin in self.origins.items()}
            changed[notes.ARTIFACTS] = encode_checked(
                [list(map(dump_raw, self.task.artifacts)), origins]
            )
        rest = replace(self.task, artifacts=[], history=history[full_pages * PAGE_MESSAGES :])
        head = {"seq": self.seq, "turn": self.turn, "pages": self.pages + full_pages}
        changed[notes.SNAPSHOT] = encode_checked({**head, "task": dump_raw(rest)})
        return changed

    def caught_up(self, store: Store, row: TaskRow, artifacts: bool = True) -> "Snapshot":
        """Fold in the log's next entries, up to the row's last."""
        self.added = row.seq - self.seq
        events = self._events(store, row, store.log(row, after=self.seq, artifacts=artifacts))
        if (task := fold(None if self.task is _NO_TASK else self.task, events)) is None:
            raise TaskNotFoundError(metadata={"taskId": row.id})
        self.task = task
        return self

    def recall(self, store: Store, row: TaskRow, length: int | None = None) -> Task:
        """Return the task with its last ``length`` messages, or with all."""
        task, lacking = self.task, self.pages * PAGE_MESSAGES
        first = 0 if length is None else max(lacking + len(task.history) - length, 0)
        if first >= lacking:
            return with_history(task, length)
        names = list(map(notes.history_page, range(first // PAGE_MESSAGES, self.pages)))
        stored = store.notes(row.id, names)
        if len(stored) == len(names):
            earlier = [load(Message, each) for name in names for each in parse(stored[name])]
        else:  # compacted since its head was read
            earlier = Snapshot().caught_up(store, row).task.history[:lacking]
        return with_history(replace(task, history=earlier + task.history), length)

    def _events(self, store: Store, row: TaskRow, entries: Iterable[Entry]) -> Iterator[Event]:
        for entry in join_runs(self._counted(entries)):
            self.turn += entry.state is TaskState.SUBMITTED
            event = event_in(entry)
            if isinstance(event, TaskArtifactUpdateEvent):
                earlier = self.origins.get(artifact_id := event.artifact.artifact_id)
                began = earlier.seq if earlier else entry.seq
                self.origins[artifact_id] = Origin(began, self.turn, not event.last_chunk)
                self.artifacts_changed = True
            elif isinstance(event, TaskStatusUpdateEvent):
                for artifact_id in withdrawn_artifacts(event):
                    self.origins.pop(artifact_id, None)
                    self.artifacts_changed = True
            elif entry.seq == 1 and isinstance(event, Task):  # a successor has earlier turns
                self.turn = sum(message.role is Role.USER for message in event.history)
            elif isinstance(event, Task):  # it stands for the whole of a compacted log
                self.origins.update(_compacted_origins(store, row))
                self.pages = 0
            yield event

    def _counted(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self.seq = entry.seq
            self.added_bytes += len(entry.body)
            yield entry


def _origins_in(document: dict[str, list[Any]]) -> Origins:
    return {name: Origin(*origin) for name, origin in document.items()}


def read(store: Store, row: TaskRow, *, artifacts: bool = True) -> Snapshot:
    """Return a task's stored snapshot, brought up to the row's last entry. All reads go by this."""
    stored = {}
    if row.seq > SHORT_LOG and row.phase is not Phase.COMPACTED:
        names = [notes.SNAPSHOT, notes.ARTIFACTS] if artifacts else [notes.SNAPSHOT]
        stored = store.notes(row.id, names)  # at one moment, so that the two agree
    return Snapshot.from_notes(stored, row.seq).caught_up(store, row, artifacts)


def read_task(
    store: Store,
    row: TaskRow,
    *,
    artifacts: bool = True,
    history: int | None = None,
    up_to: int | None = None,
) -> Task:
    """Return the task as it was when the row was read, or at the entry ``up_to``.

    :param history: How many of the last messages it has. By default, all.
    """
    compacted = row.phase is Phase.COMPACTED
    if not artifacts and compacted and (outline := store.note(row.id, notes.OUTLINE)):
        return with_history(load(Task, parse(outline)), history)
    then = row if up_to is None else row._replace(seq=up_to)
    task = read(store, then, artifacts=artifacts).recall(store, then, history)
    return task if artifacts else replace(task, artifacts=[])


class LoadedTask(Struct):
    """All that a turn needs to know of its task."""

    snapshot: Snapshot
    envelope: Envelope = field(default_factory=Envelope)
    #: Where the turn starts from.
    saved: Saved = field(default_factory=Saved)
    workflow: Workflow = field(default_factory=Workflow)
    #: Every note as it is stored, those three included, but not the bulky ones.
    notes: dict[str, bytes] = {}

    @classmethod
    def read(cls, store: Store, row: TaskRow) -> "LoadedTask":
        snapshot, stored = read(store, row), store.notes(row.id, bulky=False)
        envelope = notes.read(Envelope, stored.get(notes.ENVELOPE))
        saved = notes.read(Saved, stored.get(notes.CHECKPOINT) or stored.get(notes.SAVED))
        return cls(
            snapshot, envelope, saved, notes.read(Workflow, stored.get(notes.WORKFLOW)), stored
        )

    @property
    def status_time(self) -> int:
        """In Unix milliseconds."""
        return ((self.snapshot.task.status.timestamp or EPOCH) - EPOCH) // MILLISECOND


def with_all_wakes(store: Store, row: TaskRow, stored: dict[str, bytes]) -> dict[str, bytes]:
    """Add the large wakes to a task's notes that are not bulky."""
    large = [name for name in store.wake_sizes(row.id) if name not in stored]
    return stored | store.notes(row.id, large) if large else stored


def compaction(store: Store, row: TaskRow) -> Change:
    """Return the change that replaces an ended task's log and snapshot with one entry."""
    snapshot = read(store, row)
    task, origins = snapshot.recall(store, row), snapshot.origins
    compacted = lifecycle.COMPACT.apply(row, entries=1)
    whole = entry_for(task, compacted.seq)
    outline = jsontext.encode(dump_raw(replace(task, artifacts=[])))
    kept = {notes.OUTLINE: outline} if 2 * len(outline) < len(whole.body) else {}
    failed, stored = row.state is TaskState.FAILED, store.notes(row.id, bulky=False)
    if failed:
        stored = with_all_wakes(store, row, stored)
        # It may yet be looked into, or retried.
        kept = {**stored, **kept, notes.TURNS: jsontext.encode(turns(store, row, stored))}
    else:
        kept |= transcripts.lasting_notes(stored)
        kept |= {name: note for name, note in stored.items() if name.startswith(notes.REPLY_PREFIX)}
    if notes.tell_of_files(stored):
        kept[notes.FILED] = b"1"
    if origins and (row.turn > 1 or failed):
        kept[notes.ORIGINS] = jsontext.encode(origins)
    return Change(compacted, row.fence, row.seq, [whole], kept, compacts=True)


def _compacted_origins(store: Store, row: TaskRow) -> Origins:
    noted = (row.turn > 1 or row.state is TaskState.FAILED) and store.note(row.id, notes.ORIGINS)
    return _origins_in(jsontext.parse(noted)) if noted else {}


_LONG_TAIL: Final = 500
#: A larger tail is mostly files, which take as long to read from a snapshot.
_MOST_TAIL_BYTES: Final = 16 * 1024 * 1024
#: Every store takes this much, however it is set up. A refusal would fail the task.
MOST_NOTE_BYTES: Final = 1_000_000


class Snapshotter:
    """Keeps the stored snapshot near the end of a running turn's log.

    It reads back what the turn has committed, so writing a chunk costs no more time or memory.
    """

    def __init__(self, store: Store, claim: Claim, loaded: Snapshot) -> None:
        self._store = store
        self._claim = claim
        self._lock = threading.Lock()
        #: Where the tail begins, by the log's numbers and by the claim's count of bytes.
        self._seq = claim.row.seq - loaded.added
        self._written = claim.written - loaded.added_bytes
        self._long_tail = _LONG_TAIL

    def keep_up(self) -> None:
        """Take a snapshot if the tail is long. After a try in vain, it must be twice as long."""
        if (entries := self._tail) > self._long_tail:
            self._long_tail = _LONG_TAIL if self._take() else 2 * entries

    def finish(self) -> None:
        """Take a snapshot, to be committed with the turn's last write, unless the tail is short."""
        if self._tail > SHORT_LOG:
            self._take()

    @property
    def _tail(self) -> int:
        """How many entries follow the stored snapshot."""
        return self._claim.row.seq - self._seq

    def _take(self) -> bool:
        if self._claim.written - self._written > _MOST_TAIL_BYTES:
            return False
        # The lock keeps an older snapshot from being written over a newer one.
        with self._lock, suppress(StoreError, TaskNotFoundError):
            written, row = self._claim.written, self._claim.flush()
            snapshot = read(self._store, row)
            changed = snapshot.to_notes()
            # So a growing answer is written again no faster than its log grows.
            replaced = sum(snapshot.stored_sizes.get(name, 0) for name in changed)
            largest = max(map(len, changed.values()))
            if replaced <= snapshot.added_bytes and largest <= MOST_NOTE_BYTES:
                self._claim.note(changed)
                self._seq, self._written = row.seq, written
                return True
        return False
