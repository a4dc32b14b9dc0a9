"""One start of a turn, from the inside: what it was given, and what it has made so far."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from flask import Flask
from msgspec.structs import replace

from .. import tracing
from ..hosting.calls import blocking
from ..log import notes
from ..log.claim import Claim
from ..log.entries import agent_message
from ..log.log import Log
from ..log.notes import Saved, Workflow
from ..log.snapshots import LoadedTask, Snapshotter
from ..log.writer import Write
from ..protocol import jsontext
from ..protocol.codec import clone
from ..protocol.content import Content
from ..protocol.messages import Artifact, Message, Role, Task
from ..protocol.states import PAUSED, TaskState
from ..skills.routing import Handler
from ..store.base import StoreError
from ..store.records import Entry, Timer, digest
from .file_store import FileStore
from .files import TaskFiles
from .journal import format_2
from .journal.identity import Variables
from .journal.journal import HANDOVER, Journal, Wait
from .journal.ledger import Call
from .journal.memory import Memory
from .outcomes import Outcome
from .output import Output, Replay
from .waits import Waits


@dataclass(frozen=True)
class Surroundings:
    """What all the turns of a process work with."""

    app: Flask
    log: Log
    files: FileStore
    #: By its id, each agent's URL, if the settings give that.
    public_urls: Mapping[str, str]


class Past(NamedTuple):
    """What came before a handler is called."""

    loaded: LoadedTask
    #: The output of earlier runs, which this one may well make again.
    replay: Replay
    #: The entries that started this attempt.
    start: list[Entry]


class Attempt:
    """The state behind a ``Turn``, which is the author's view of it."""

    def __init__(self, claim: Claim, handler: Handler, past: Past, around: Surroundings) -> None:
        (loaded, replay, start), log, store = past, around.log, around.log.store
        self.handler = handler
        self.claim = claim
        self.start = start
        #: As it was just before the attempt's own first entries, ``start``. Its history may lack
        #: the older messages, which ``whole_task`` has.
        self.task = loaded.snapshot.task
        #: Of the artifacts that it keeps from then.
        self.origins = loaded.snapshot.origins
        self.envelope = loaded.envelope
        self.skill = handler.skill
        self.app = around.app
        self.log = log
        self.memory = Memory(loaded.saved.memory)
        self.journal = Journal(claim, loaded)
        #: The number of the message that the handler is given. A reply to ``ask`` is a later one.
        self.began = self.journal.workflow.began
        #: The task's id for the handler, which a retry takes over from the task that failed.
        self.work_id = self.journal.workflow.first_task or self.task.id
        prefix = f"{self.work_id[-12:]}-{self.began}"
        self.output = Output(claim, replay, prefix, self.origins)
        self.waits = Waits(claim, self.journal, store, log.clock, self.message_of)
        agent_url = around.public_urls.get(claim.row.scope.agent) or self.envelope.address
        self.files = TaskFiles(around.files, store, claim, self.journal, agent_url)
        #: The results of steps that the caller has had as a stream.
        self.streamed: set[str] = set()
        self.snapshotter = Snapshotter(store, claim, loaded.snapshot)
        self._loaded = loaded
        self._store = store

    @cached_property
    def whole_task(self) -> Task:
        """The same as ``task``, with all of its history."""
        if not self._loaded.snapshot.pages:
            return self.task
        recall = partial(self._loaded.snapshot.recall, self._store, self.claim.row)
        # A turn that has been stopped may still look at its task, but waits out no outage.
        return blocking(recall) if self.claim.stopped.is_set() else self.claim.patiently(recall)

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.handler.function, self.envelope.secrets, lambda: self.memory.content)

    @cached_property
    def older_exchanges(self) -> format_2.Exchanges:
        return format_2.Exchanges(self.journal, [a.artifact_id for a in self.task.artifacts])

    @property
    def should_hand_over(self) -> bool:
        """Whether to leave the next step to another process. Secrets would be lost on the way."""
        return self.log.drain.begun and self.journal.steps_done > 0 and not self.envelope.secrets

    def message_of(self, turn: int, role: Role = Role.USER) -> Message:
        """Return the caller's message that began a turn, or the agent's that it answered."""
        turns_ago, history = self.claim.row.turn - turn, self.task.history
        places = _places_of_replies(history)
        if turns_ago >= len(places) - (role is Role.AGENT):
            places = _places_of_replies(history := self.whole_task.history)
        return clone(history[places[-1 - turns_ago] - (role is Role.AGENT)])

    def say(self, content: Content | Message) -> Message:
        return agent_message(content, self.task.context_id, self.task.id)

    def add_artifact(self, artifact: Artifact) -> None:
        frame = self.journal.frame
        artifact.artifact_id = artifact.artifact_id or self.output.next_id(frame, artifact)
        self.output.send(frame, artifact, append=False, last_chunk=True)

    def step_key(self, call: Call) -> str:
        """Return a running step's key for other systems.

        Its record is committed first, since a later run must find the same one.
        """
        if self.journal.is_unsaved(call):
            self.journal.save()
        self.claim.flush()
        return digest(self.work_id, call.key)

    def checkpoint(self) -> None:
        """Commit all that is deferred, and where it is safe, a later start for after a crash.

        It is not safe if a run that started from this memory might skip a call, since the next
        call of that name would then be given the skipped one's record.
        """
        journal, frame, saved = self.journal, self.journal.frame, self._saved()
        frame.check()
        if frame.calls_depend_on_memory:
            pass
        elif call := frame.call:
            whole = [each for each in list(frame.artifacts) if each not in self.output.unfinished]
            call.record.memory, call.record.sent = self.memory.changes(call.key), (whole, [])
            journal.defer(call)
        elif journal.has_caught_up:
            journal.defer_note(notes.CHECKPOINT, saved)
        journal.save()
        self.claim.flush()

    def finish(self, outcome: Outcome | Wait, cause: dict[str, str] | None = None) -> Write:
        """Queue the attempt's last write. A failure by an exception has a ``cause``."""
        self.snapshotter.finish()
        self.files.drop_withdrawn()
        if isinstance(outcome, Wait):
            return self._park(outcome)
        message = None if outcome.message is None else self.say(outcome.message)
        kept = {notes.FAILURE: jsontext.encode(cause)} if cause else {}
        if outcome.state is TaskState.FAILED and self.journal.is_open:
            kept |= self.journal.take_unsaved()
        elif outcome.state in PAUSED:
            # The caller is shown all that there is, so the next turn withdraws nothing.
            self.output.unfinished.clear()
            kept = {notes.SAVED: self._saved(), **self._without_checkpoint()}
            if self.journal.is_open:
                # The reply starts afresh, but wakes are numbered for the whole task.
                before = self.journal.workflow
                passed = dict(Counter(before.events_before) + Counter(self.waits.events))
                afresh = Workflow(0, 0, before.first_task, before.events, passed)
                kept[notes.WORKFLOW] = notes.write(afresh)
        return self.claim.finish(outcome.state, message, kept)

    def will_be_retried(self) -> bool:
        """Whether the attempt was stopped while its task lives on."""
        if not self.claim.stopped.is_set() or self.claim.row.state.ended:
            return False
        with suppress(StoreError):
            row = blocking(lambda: self._store.task(self.task.id))
            return row is not None and not row.state.ended
        return True

    def _park(self, wait: Wait) -> Write:
        workflow = replace(
            self.journal.workflow, awaits=wait.key, until=wait.until, takes_reply=wait.takes_reply
        )
        kept = {**self.journal.take_unsaved(), notes.WORKFLOW: notes.write(workflow)}
        if wait is not HANDOVER:
            kept |= self._without_checkpoint()
        if not self.envelope.trace and (trace := tracing.trace_headers()):
            # The task came with no trace, so its later runs join this one's.
            kept[notes.ENVELOPE] = replace(self.envelope, trace=trace).to_note()
        return self.claim.finish(wait.state, wait.message, kept, Timer(wait.until, wait.key))

    def _without_checkpoint(self) -> dict[str, bytes]:
        return {notes.CHECKPOINT: b""} if self.journal.notes.get(notes.CHECKPOINT) else {}

    def _saved(self) -> bytes:
        try:
            memory = jsontext.checked_copy(self.memory.content)
        except (TypeError, ValueError) as error:
            raise type(error)(f"turn.memory must be JSON: {error}.") from None
        return notes.write(Saved(memory, self.claim.row.seq, list(self.output.unfinished)))


def _places_of_replies(history: list[Message]) -> list[int]:
    return [place for place, message in enumerate(history) if message.role is Role.USER]
