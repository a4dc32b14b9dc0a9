"""A turn that no process has claimed, and what its start must undo of a dead attempt."""

import json

from msgspec import Struct, field
from msgspec.json import decode

from ..log import lifecycle, notes
from ..log.entries import chunk_entry, event_in, join_runs, status_entry
from ..log.snapshots import MOST_NOTE_BYTES, SHORT_LOG, LoadedTask, Origin, read_task
from ..protocol import jsontext
from ..protocol.fold import WITHDRAWN_ARTIFACTS, fold
from ..protocol.messages import Artifact
from ..protocol.states import TaskState
from ..store.base import Store
from ..store.records import Change, Entry, Phase, TaskRow, handler_key
from ..turn.journal import format_2
from ..turn.output import Replay, Sent
from .budget import Loan, weight_of


class Job(Struct):
    """A turn that is ready to start, with all that its handler will need."""

    #: Leaves the task ready. For a turn that is stored already, it changes nothing.
    change: Change
    loaded: LoadedTask
    #: The artifacts that a dead attempt made, or left half written, after its last checkpoint.
    to_withdraw: list[str] = []
    #: The artifacts as they were at that checkpoint, of those that it changed afterwards.
    to_restore: list[Artifact] = []
    #: Instead of those two, for a handler with steps or waits: what it may well send again.
    replay: Replay = field(default_factory=Replay)
    #: False if all this is not known, so that the turn must be stored and then loaded.
    is_complete: bool = True
    #: The memory that its request has borrowed.
    loan: Loan | None = None

    @classmethod
    def load(cls, store: Store, row: TaskRow, change: Change | None = None) -> "Job":
        """Read a task whose turn is ready, or is made ready by the ``change``."""
        loaded, change = LoadedTask.read(store, row), change or Change(row, row.fence, row.seq)
        if change.entries:
            loaded.snapshot.task = (
                fold(loaded.snapshot.task, map(event_in, change.entries)) or loaded.snapshot.task
            )
        change.notes.update(format_2.upgrade(loaded, change.row.turn))
        saved, unfinished = loaded.saved, set(loaded.saved.unfinished)
        job = cls(change, loaded)
        for artifact_id, made in list(loaded.snapshot.origins.items()):
            if made.seq > saved.seq or artifact_id in unfinished:
                job.to_withdraw.append(artifact_id)
                del loaded.snapshot.origins[artifact_id]
        if loaded.workflow.began:
            job.to_withdraw = []
            sent = job._sent(store, row)
            job.replay = Replay(loaded.snapshot.task.artifacts, sent, kept=loaded.snapshot.origins)
        elif change.row.attempt and saved.seq:
            kept = {
                a.artifact_id: a
                for a in loaded.snapshot.task.artifacts
                if a.artifact_id in loaded.snapshot.origins
            }
            job.to_restore = [
                artifact
                for artifact in read_task(store, row, history=0, up_to=saved.seq).artifacts
                if artifact.artifact_id not in unfinished
                and kept.get(artifact.artifact_id) != artifact
            ]
        return job

    def _sent(self, store: Store, row: TaskRow) -> Sent:
        """Return what the earlier runs sent. If that took many entries, the start will note it."""
        after, stored = self.loaded.saved.seq, self.loaded.notes.get(notes.SENT)
        sent = decode(stored, type=Sent) if stored else None
        if sent is None or sent.after != after or sent.seq > row.seq:
            sent = Sent(after, after)
        sent.add(map(event_in, join_runs(store.log(row, after=sent.seq))))
        unnoted, sent.seq = row.seq - sent.seq, row.seq
        if unnoted > SHORT_LOG and len(note := jsontext.encode_checked(sent)) <= MOST_NOTE_BYTES:
            self.change.notes[notes.SENT] = note
        return sent

    def label(self) -> None:
        """Put in the row what the dispatcher must know of a new message without loading it."""
        change, handler = self.change, handler_key(self.loaded.envelope.skill)
        weight = max(change.row.weight, *(weight_of(entry.body) for entry in change.entries))
        change.row = change.row._replace(handler=handler, weight=weight)

    def start(self, worker: str) -> tuple[Change, list[Entry]]:
        """Return the change with a process's claim added to it, and the entries that this adds."""
        if self.change.row.phase is Phase.OWING:
            cleaning = lifecycle.CLEAN.apply(self.change.row, worker=worker)
            return Change.between(self.change.row, cleaning), []
        row = lifecycle.CLAIM.apply(self.change.row, TaskState.WORKING, worker=worker)
        metadata = {WITHDRAWN_ARTIFACTS: self.to_withdraw} if self.to_withdraw else None
        start = [status_entry(row, metadata=metadata)]
        if row.attempt > 1:
            earlier = json.loads(self.loaded.notes.get(notes.RETRIES, b"[]"))
            self.change.notes[notes.RETRIES] = jsontext.encode([*earlier, row.seq])
        for artifact in self.to_restore:
            row = lifecycle.APPEND.apply(row, entries=1)
            start.append(chunk_entry(row, artifact, append=False, last=True))
            self.loaded.snapshot.origins.setdefault(artifact.artifact_id, Origin(row.seq, row.turn))
        return self.change.followed_by(row, start), start
