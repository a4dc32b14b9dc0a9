"""A task as its log has it up to some entry, and the notes in which that is stored.

A snapshot only saves time. The log up to an entry never changes, so a snapshot stays true whatever
is appended, and by whom, and a task without one is read from its first entry.

It has three parts, so that a reader takes only what it needs and a writer only what has changed:
the head, the artifacts, and the older messages in pages that are written once.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final, NamedTuple

from ...protocol.codec import dump_raw, load
from ...protocol.fold import fold, withdrawn_artifacts
from ...protocol.jsontext import encode_checked, parse
from ...protocol.messages import (
    Artifact,
    Event,
    Message,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from ...protocol.states import TaskState
from ...store.records import Entry
from . import notes
from .entries import event_in
from .runs import join_runs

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


class Tail(NamedTuple):
    """How much of a log follows its stored snapshot."""

    entries: int = 0
    size: int = 0


@dataclass(slots=True)
class Snapshot:
    """A stored snapshot, or the start of a log, and the entries that were added to it since."""

    #: None before the first entry.
    task: Task | None = None
    origins: Origins = field(default_factory=dict)
    #: How many pages of messages come before those in the task's ``history``.
    pages: int = 0
    #: The entry and the turn that it reaches to.
    seq: int = 0
    turn: int = 0
    #: Of the entries that were added: their bytes, and whether any of them changed an artifact.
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
        if made := stored.get(notes.ARTIFACTS):
            artifacts, origins = parse(made)
            task.artifacts = [load(Artifact, artifact) for artifact in artifacts]
            snapshot.origins = origins_in(origins)
        return snapshot

    def to_notes(self) -> dict[str, bytes]:
        """Return the notes that bring the stored snapshot up to this one."""
        assert self.task is not None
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

    def add(self, entries: Iterable[Entry], compacted_origins: Callable[[], Origins]) -> None:
        """Fold in the log's next entries."""
        self.task = fold(self.task, self._events(entries, compacted_origins))

    def _events(
        self, entries: Iterable[Entry], compacted_origins: Callable[[], Origins]
    ) -> Iterator[Event]:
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
                self.origins.update(compacted_origins())
                self.pages = 0
            yield event

    def _counted(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self.seq = entry.seq
            self.added_bytes += len(entry.body)
            yield entry


def origins_in(document: dict[str, list[Any]]) -> Origins:
    return {name: Origin(*origin) for name, origin in document.items()}


def messages_in(page: bytes) -> list[Message]:
    return [load(Message, message) for message in parse(page)]
