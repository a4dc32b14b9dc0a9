"""One start of a turn, from the inside: what it was given, and what it has made so far."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

from flask import Flask
from msgspec.structs import replace

from .. import tracing
from ..client.client import Client
from ..hosting.calls import blocking
from ..log import notes
from ..log.claim import Claim
from ..log.entries import agent_message
from ..log.log import Log
from ..log.notes import Envelope, Saved, Workflow, owes
from ..log.snapshots import LoadedTask, Snapshotter
from ..log.writer import Write
from ..protocol import jsontext
from ..protocol.codec import clone
from ..protocol.content import Content
from ..protocol.messages import Artifact, Message, Role, Task
from ..protocol.states import TaskState
from ..skills.routing import Handler
from ..store.records import BELL, NEVER, Entry, TaskRow, Timer, at_bell, digest
from .file_store import FileStore
from .files import TaskFiles
from .journal import format_2
from .journal.frames import MisuseError
from .journal.identity import Variables
from .journal.journal import HANDOVER, Journal, Wait
from .journal.ledger import Call
from .journal.memory import Memory
from .outcomes import Outcome
from .output import Output, Replay
from .waits import Waits


class Family(Protocol):
    """What a turn asks of the runtime for its children."""

    def submit(
        self, parent: TaskRow, agent: str, message: Message, key: str, envelope: Envelope
    ) -> str:
        """Take in a message for a new child, or a reply to one, and return the child's id."""

    def cancel_children(self, parent: TaskRow) -> None: ...


class Debts(NamedTuple):
    """What a task would owe if it ended, but for its children in this app."""

    #: The records of the steps to undo, the last first.
    undos: list[str]
    #: By its record, the agent and the id of each open task on another server.
    remote_tasks: dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Surroundings:
    """What all the turns of a process work with."""

    app: Flask
    log: Log
    files: FileStore
    #: By its id, each agent's URL, if the settings give that.
    public_urls: Mapping[str, str]
    family: Family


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
        self.family = around.family
        #: What a cleanup needs of the handler: its clients, by the records of their calls and by
        #: ``identity``, and by their records the calls that undo its steps.
        self.clients: dict[str, Client] = {}
        self.undos: dict[str, Callable[[], object]] = {}
        self._ended_children: dict[str, TaskRow] = {}
        claim.owes = owes(loaded.notes)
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
        self._replies = _with_places_of_replies(self.task.history)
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

    def should_hand_over(self) -> bool:
        """Whether to leave the next step to a later run. In a drain, secrets would be lost so."""
        may_leave = self.journal.steps_done > 0 and not self.envelope.secrets
        return (self.log.drain.begun and may_leave) or self._is_a_wait_due()

    def _is_a_wait_due(self) -> bool:
        """Whether a branch has a question to show, or could go on, while others are at work."""
        waits, read = list(self.journal.waits), self.claim.patiently
        if not waits:
            return False
        if any(each.state.paused for each in waits):
            return True
        due = min(min(each.until, each.poll) for each in waits)
        if due != NEVER and due <= read(self.log.clock.now):
            return True
        rung = read(partial(self._store.note, self.task.id, BELL))
        return int(rung or 0) >= self._bell_for(waits)

    def _bell_for(self, waits: list[Wait]) -> int:
        """Return the ring of the task's bell at which one of these is worth a look."""
        rung = int(self.journal.notes.get(BELL, 0)) + self.waits.own_rings
        return rung + min(each.rings or 1 for each in waits)

    def meet(self, client: Client) -> Client:
        self.clients[identity(client)] = client
        return client

    def submit(self, agent: str, message: Message, key: str) -> str:
        """Send a message to a child in this app, and return the child's id."""
        ours, trace = self.envelope, tracing.trace_headers(self.envelope.trace)
        envelope = Envelope(
            carried=ours.carried, trace=trace, address=ours.address, depth=ours.depth + 1
        )
        return self.claim.patiently(
            partial(self.family.submit, self.claim.row, agent, message, key, envelope)
        )

    def row_of_child(self, task_id: str) -> TaskRow | None:
        row = self._ended_children.get(task_id) or self.claim.patiently(
            partial(self._store.task, task_id)
        )
        if row and row.state.ended:
            self._ended_children[task_id] = row
        return row

    def debts(self, state: TaskState | None = None) -> Debts:
        """:param state: What the task ends as, if it has not yet."""
        records, stored = dict(self.journal.records), self.journal.notes
        undone = {
            each.name for key, each in records.items() if key.startswith(notes.UNDO) and each.ended
        }
        undos = [
            key
            for key, each in records.items()
            if each.undo and each.value and not each.void and key not in undone
        ]
        remote = {
            f"format 2 {agent}": (agent, each["task"])
            for agent, each in format_2.delegated_questions(stored).items()
        }
        remote |= {
            key: (*each.detail["open"],) for key, each in records.items() if "open" in each.detail
        }
        return Debts(
            []
            if (state or self.claim.row.state) is TaskState.COMPLETED
            else sorted(undos, key=lambda key: -records[key].number),
            {key: task for key, task in remote.items() if notes.remote_end(task[1]) not in stored},
        )

    def refuse_to_forget_debts(self) -> None:
        if any(self.debts(TaskState.CANCELED)):
            raise MisuseError(
                "Returning InputRequired starts the handler afresh, and it could then neither undo "
                "its steps nor cancel its tasks on other servers. Ask with turn.ask."
            )

    def message_of(self, turn: int, role: Role = Role.USER) -> Message:
        """Return the caller's message that began a turn, or the agent's that it answered."""
        turns_ago, (history, places) = self.claim.row.turn - turn, self._replies
        if turns_ago >= len(places) - (role is Role.AGENT):
            history, places = self._replies = _with_places_of_replies(self.whole_task.history)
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
        if frame.calls_depend_on_memory or journal.is_cleaning:
            pass
        elif call := frame.call:
            whole = [each for each in list(frame.artifacts) if each not in self.output.unfinished]
            call.record.memory, call.record.sent = self.memory.changes(call.key), (whole, [])
            journal.defer(call)
        elif journal.has_caught_up:
            journal.defer_note(notes.CHECKPOINT, saved)
        journal.save()
        self.claim.flush()

    def finish(self, outcome: Outcome | list[Wait], cause: dict[str, str] | None = None) -> Write:
        """Queue the attempt's last write. A failure by an exception has a ``cause``."""
        self.snapshotter.finish()
        self.files.drop_withdrawn()
        if isinstance(outcome, list):
            return self._park(outcome)
        message = None if outcome.message is None else self.say(outcome.message)
        kept = {notes.FAILURE: jsontext.encode(cause)} if cause else {}
        if outcome.state.ended:
            self.claim.owes = self.claim.owes and self._is_in_debt(outcome.state)
            if self.claim.owes or (outcome.state is TaskState.FAILED and self.journal.is_open):
                kept |= self.journal.take_unsaved()
        else:
            # The caller is shown all that there is, so the next turn withdraws nothing.
            self.output.unfinished.clear()
            kept = self.journal.take_unsaved() | {notes.SAVED: self._saved()}
            kept |= self._without_checkpoint()
            if self.journal.is_open:
                # The reply starts afresh, but wakes are numbered for the whole task.
                before = self.journal.workflow
                passed = self.waits.events_reached
                afresh = Workflow(0, 0, before.first_task, before.events, passed, owes=before.owes)
                kept[notes.WORKFLOW] = notes.write(afresh)
        return self.claim.finish(outcome.state, message, kept)

    def _is_in_debt(self, state: TaskState) -> bool:
        spawns = (
            each for key, each in list(self.journal.records.items()) if key.startswith(notes.CHILD)
        )
        children = (
            json.loads(bytes(each.value) or b"null") for each in spawns if "open" not in each.detail
        )
        return any(self.debts(state)) or any(each not in self._ended_children for each in children)

    def _park(self, waits: list[Wait]) -> Write:
        """One wait is shown, a question if there is any. Whichever is over first runs the task."""
        journal, before = self.journal, self.journal.workflow
        real = [each for each in waits if each is not HANDOVER]
        # The caller may be answering the question that it was last shown, so that one stays.
        asked = [each for each in real if each.takes_reply and each.question == before.question]
        shown = max(asked or real or [HANDOVER], key=lambda w: (w.takes_reply, w.state.paused))
        times = [each.until for each in (real if shown.state.paused else waits or [shown])]
        if not shown.takes_reply:  # each look would take the question from the caller for a moment
            times += [each.poll for each in real]
        until, bell = min(times), self._bell_for(real) if len(real) > 1 or shown.rings else 0
        workflow = replace(
            before,
            awaits=shown.key,
            takes_reply=shown.takes_reply,
            until=until,
            bell=bell,
            deadlines={each.key: each.until for each in real if each.until != NEVER},
            events=before.events | {name: n for each in real for name, n in each.events.items()},
            events_reached=self.waits.events_reached,
        )
        kept = journal.take_unsaved()
        if real:
            has_changed = shown.question and journal.has_changed_question
            workflow.changed_questions = before.changed_questions + 1 if has_changed else 0
            workflow.question = shown.question
            kept |= self._without_checkpoint()
        kept[notes.WORKFLOW] = notes.write(workflow)
        if not self.envelope.trace and (trace := tracing.trace_headers()):
            # The task came with no trace, so its later runs join this one's.
            kept[notes.ENVELOPE] = replace(self.envelope, trace=trace).to_note()
        timer = Timer(until, at_bell(bell) if bell else shown.key)
        return self.claim.finish(shown.state, shown.message, kept, timer)

    def _without_checkpoint(self) -> dict[str, bytes]:
        return {notes.CHECKPOINT: b""} if self.journal.notes.get(notes.CHECKPOINT) else {}

    def _saved(self) -> bytes:
        try:
            memory = jsontext.checked_copy(self.memory.content)
        except (TypeError, ValueError) as error:
            raise type(error)(f"turn.memory must be JSON: {error}.") from None
        return notes.write(Saved(memory, self.claim.row.seq, list(self.output.unfinished)))


def identity(client: Client) -> str:
    """Tells one agent from another, in any process. It is stored with a task."""
    return f"{client._place} {client._tenant}"


def _with_places_of_replies(history: list[Message]) -> tuple[list[Message], list[int]]:
    return history, [place for place, message in enumerate(history) if message.role is Role.USER]
