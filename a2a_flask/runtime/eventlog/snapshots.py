"""A task read from the store: its snapshot, if it has one, and the tail of its log."""

from dataclasses import replace
from functools import partial

from msgspec import Struct, field

from ...protocol import jsontext
from ...protocol.codec import dump_raw, load
from ...protocol.errors import TaskNotFoundError
from ...protocol.fold import with_history
from ...protocol.messages import Task
from ...protocol.states import TaskState
from ...store.base import Store
from ...store.records import Change, Phase, TaskRow
from .. import lifecycle
from . import notes
from .entries import EPOCH, MILLISECOND, entry_for
from .folding import (
    PAGE_MESSAGES,
    SHORT_LOG,
    Origins,
    Snapshot,
    Tail,
    messages_in,
    origins_in,
)
from .notes import Envelope, Saved, Workflow
from .timeline import turns


class Recap(Struct):
    """All that a turn needs to know of its task's past."""

    #: Its history lacks the oldest ``pages``, which ``recall`` reads.
    task: Task
    origins: Origins = {}
    envelope: Envelope = field(default_factory=Envelope)
    saved: Saved = field(default_factory=Saved)
    workflow: Workflow = field(default_factory=Workflow)
    #: Every note as it is stored, those three included, but not the snapshot's.
    notes: dict[str, bytes] = {}
    pages: int = 0
    tail: Tail = Tail()

    @property
    def status_time(self) -> int:
        """In Unix milliseconds."""
        return ((self.task.status.timestamp or EPOCH) - EPOCH) // MILLISECOND

    def recall(self, store: Store, row: TaskRow, length: int | None = None) -> Task:
        """Return the task with its last ``length`` messages, or with all."""
        return _with_earlier(store, row, self.task, self.pages, length)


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
        return with_history(load(Task, jsontext.parse(outline)), history)
    then = row if up_to is None else row._replace(seq=up_to)
    snapshot = Snapshot.from_notes(stored_snapshot(store, then, artifacts), then.seq)
    task = catch_up(store, then, snapshot, artifacts)
    if not artifacts:
        task.artifacts = []
    return _with_earlier(store, then, task, snapshot.pages, history)


def read_with_origins(store: Store, row: TaskRow) -> tuple[Task, Origins]:
    snapshot = Snapshot.from_notes(stored_snapshot(store, row), row.seq)
    task = catch_up(store, row, snapshot)
    return _with_earlier(store, row, task, snapshot.pages), snapshot.origins


def read_recap(store: Store, row: TaskRow) -> Recap:
    snapshot = Snapshot.from_notes(stored_snapshot(store, row), row.seq)
    behind = row.seq - snapshot.seq
    task = catch_up(store, row, snapshot)
    stored = store.notes(row.id, bulky=False)
    envelope = notes.read(Envelope, stored.get(notes.ENVELOPE))
    saved = notes.read(Saved, stored.get(notes.CHECKPOINT) or stored.get(notes.SAVED))
    workflow = notes.read(Workflow, stored.get(notes.WORKFLOW))
    tail = Tail(behind, snapshot.added_bytes)
    return Recap(task, snapshot.origins, envelope, saved, workflow, stored, snapshot.pages, tail)


def stored_snapshot(store: Store, row: TaskRow, artifacts: bool = True) -> dict[str, bytes]:
    """Return the notes of a snapshot's head and artifacts. They are read at one moment."""
    if row.seq <= SHORT_LOG or row.phase is Phase.COMPACTED:
        return {}
    names = [notes.SNAPSHOT, notes.ARTIFACTS] if artifacts else [notes.SNAPSHOT]
    return store.named_notes(row.id, names)


def catch_up(store: Store, row: TaskRow, snapshot: Snapshot, artifacts: bool = True) -> Task:
    """Bring a snapshot up to the row's last entry, and return its task."""
    tail = store.log(row, after=snapshot.seq, artifacts=artifacts)
    snapshot.add(tail, partial(_compacted_origins, store, row))
    if snapshot.task is None:
        raise TaskNotFoundError(metadata={"taskId": row.id})
    return snapshot.task


def _with_earlier(
    store: Store, row: TaskRow, task: Task, pages: int, length: int | None = None
) -> Task:
    """Return a task that lacks its oldest ``pages`` with its last ``length`` messages, or all."""
    lacking = pages * PAGE_MESSAGES
    first = 0 if length is None else max(lacking + len(task.history) - length, 0)
    if first >= lacking:
        return with_history(task, length)
    names = list(map(notes.history_page, range(first // PAGE_MESSAGES, pages)))
    stored = store.named_notes(row.id, names)
    if len(stored) == len(names):
        earlier = [message for name in names for message in messages_in(stored[name])]
    else:  # compacted since its head was read
        earlier = catch_up(store, row, Snapshot()).history[:lacking]
    return with_history(replace(task, history=earlier + task.history), length)


def compaction(store: Store, row: TaskRow) -> Change:
    """Return the change that replaces an ended task's log and snapshot with one entry."""
    task, origins = read_with_origins(store, row)
    compacted = lifecycle.COMPACT.apply(row, entries=1)
    whole = entry_for(task, compacted.seq)
    outline = jsontext.encode(dump_raw(replace(task, artifacts=[])))
    kept = {notes.OUTLINE: outline} if 2 * len(outline) < len(whole.body) else {}
    failed = row.state is TaskState.FAILED
    if failed:
        # It may yet be looked into, or retried.
        stored = store.notes(row.id, bulky=False)
        kept = {**stored, **kept, notes.TURNS: jsontext.encode(turns(store, row, stored))}
    elif row.turn > 1:
        stored = store.notes(row.id, bulky=False)
        kept |= {name: note for name, note in stored.items() if name.startswith(notes.REPLY_PREFIX)}
    if origins and (row.turn > 1 or failed):
        kept[notes.ORIGINS] = jsontext.encode(origins)
    return Change(compacted, row.fence, row.seq, [whole], kept, compacts=True)


def _compacted_origins(store: Store, row: TaskRow) -> Origins:
    noted = (row.turn > 1 or row.state is TaskState.FAILED) and store.note(row.id, notes.ORIGINS)
    return origins_in(jsontext.parse(noted)) if noted else {}
