"""One start of a turn, from the inside: what it was given, and what it has made so far."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from msgspec.structs import asdict, replace

from ... import tracing
from ...protocol import jsontext
from ...protocol.content import Content
from ...protocol.messages import Artifact, Message, Task
from ...protocol.states import PAUSED, TaskState
from ...store.base import Store, StoreError
from ...store.records import Entry, Timer
from ..bridge.calls import blocking
from ..clock import Clock
from ..eventlog import notes
from ..eventlog.claim import Claim
from ..eventlog.entries import agent_message
from ..eventlog.notes import Saved, Workflow
from ..eventlog.snapshots import Recap
from ..eventlog.snapshotter import Snapshotter
from ..eventlog.writer import Write
from ..file_store import FileStore
from .conversation import Conversations
from .files import TaskFiles
from .frames import Frames
from .journal import Journal
from .outcomes import Outcome
from .output import Output
from .replay import Replay
from .skill import Skill
from .waits import Wait, Waits


class Attempt:
    """The state behind a ``Turn``, which is the author's view of it."""

    def __init__(
        self,
        claim: Claim,
        recap: Recap,
        start: list[Entry],
        replay: Replay,
        skill: Skill | None,
        *,
        store: Store,
        files: FileStore,
        public_url: str,
        clock: Clock,
        conversations: Conversations,
        on_step_retried: Callable[[str], None],
    ) -> None:
        self.claim = claim
        self.start = start
        #: As it was just before the attempt's own first entries, ``start``. Its history may lack
        #: the older messages, which ``whole_task`` has.
        self.task = recap.task
        #: Of the artifacts that it keeps from then.
        self.origins = recap.origins
        self.envelope = recap.envelope
        self.saved = recap.saved
        self.stored_notes = recap.notes
        self.skill = skill
        self.conversations = conversations
        #: To be called with the agent's id.
        self.on_step_retried = on_step_retried
        self.frames = Frames()
        self.journal = Journal(claim, recap)
        #: The number of the message that the handler is given. A reply to ``ask`` is a later one.
        self.began = self.journal.workflow.began
        prefix = f"{(self.journal.workflow.first_task or self.task.id)[-12:]}-{self.began}"
        self.output = Output(claim, self.frames, replay, prefix, self.origins)
        self.waits = Waits(claim, self.journal, self.frames, store, clock)
        #: To be written with the next checkpoint.
        self.unsaved_notes: dict[str, bytes] = {}
        self.files = TaskFiles(
            files,
            store,
            claim,
            recap.notes,
            agent_url=public_url or self.envelope.address,
            began=self.began,
            pending=(self.unsaved_notes, self.journal.deferred),
        )
        #: The results of steps that the caller has had as a stream.
        self.streamed: set[str] = set()
        #: How often each request has been delegated.
        self.delegations: dict[str, int] = {}
        self.snapshotter = Snapshotter(store, claim, recap.tail)
        self._recap = recap
        self._store = store

    @cached_property
    def whole_task(self) -> Task:
        """The same as ``task``, with all of its history."""
        if not self._recap.pages:
            return self.task
        recall = partial(self._recap.recall, self._store, self.claim.row)
        # A turn that has been stopped may still look at its task, but waits out no outage.
        return blocking(recall) if self.claim.stopped.is_set() else self.claim.patiently(recall)

    def say(self, content: Content | Message) -> Message:
        return agent_message(content, self.task.context_id, self.task.id)

    def add_artifact(self, artifact: Artifact) -> None:
        frame = self.frames.sending
        artifact.artifact_id = artifact.artifact_id or self.output.next_id(frame, artifact)
        self.output.send(frame, artifact, append=False, last_chunk=True)

    def checkpoint(self) -> None:
        self.claim.save(self._checkpoint_notes())

    def finish(self, outcome: Outcome | Wait, cause: dict[str, str] | None = None) -> Write:
        """Queue the attempt's last write. A failure by an exception has a ``cause``."""
        self.snapshotter.finish()
        self.files.drop_withdrawn()
        if isinstance(outcome, Wait):
            return self._park(outcome)
        message = None if outcome.message is None else self.say(outcome.message)
        if outcome.state not in PAUSED:
            kept = {notes.FAILURE: jsontext.encode(cause)} if cause else {}
            if outcome.state is TaskState.FAILED and self.journal.is_open:
                # The task that takes this one up must not delegate the same work again.
                kept |= self.journal.take_deferred()
            return self.claim.finish(outcome.state, message, kept)
        # The caller is shown all that there is, so the next turn withdraws nothing.
        self.output.unfinished.clear()
        self.unsaved_notes.clear()
        kept = self._checkpoint_notes()
        if self.journal.is_open:
            # The reply starts afresh, but wakes are numbered for the whole task.
            before = self.journal.workflow
            passed = dict(Counter(before.events_before) + Counter(self.waits.events))
            kept[notes.WORKFLOW] = notes.write(Workflow(events=before.events, events_before=passed))
        return self.claim.finish(outcome.state, message, kept)

    def will_be_retried(self) -> bool:
        """Whether the attempt was stopped while its task lives on."""
        if not self.claim.stopped.is_set() or self.claim.row.state.ended:
            return False
        with suppress(StoreError):
            row = blocking(lambda: self._store.task(self.task.id))
            return row is not None and not row.state.ended
        return True

    def abandoned_questions(self) -> dict[str, Any]:
        """Return the questions of other agents that will get no answer, as the task has ended.

        Not so if it has failed, since it may yet be retried.
        """
        if self.saved.delegated:
            with suppress(StoreError):
                row = self._store.task(self.task.id)
                if row and row.state.ended and row.state is not TaskState.FAILED:
                    return self.saved.delegated
        return {}

    def _park(self, wait: Wait) -> Write:
        before = self.journal.workflow
        workflow = replace(
            before,
            events={**before.events, **wait.event},
            awaits=wait.key,
            until=wait.until,
            takes_reply=wait.takes_reply,
        )
        # The next run is from the top, so it must not start from a checkpoint.
        saved = replace(notes.read(Saved, before.start), delegated=self.saved.delegated)
        kept = self.journal.take_deferred()
        kept.update({notes.WORKFLOW: notes.write(workflow), notes.SAVED: notes.write(saved)})
        if not self.envelope.trace and (trace := tracing.trace_headers()):
            # The task came with no trace, so its later runs join this one's.
            kept[notes.ENVELOPE] = replace(self.envelope, trace=trace).to_note()
        return self.claim.finish(wait.state, wait.message, kept, Timer(wait.until, wait.key))

    def _checkpoint_notes(self) -> dict[str, bytes]:
        unfinished = list(self.output.unfinished)
        saved = asdict(replace(self.saved, seq=self.claim.row.seq, unfinished=unfinished))
        try:
            jsontext.check(saved)
        except (TypeError, ValueError) as error:
            raise type(error)(f"turn.memory must be JSON: {error}.") from None
        unsaved = {name: self.unsaved_notes.pop(name) for name in list(self.unsaved_notes)}
        return {**unsaved, notes.SAVED: jsontext.encode(saved)}
