"""Taking in a message: as a new task, as a reply to a paused one, or as a repeat."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Final

from msgspec import Struct, structs

from ..log import lifecycle, notes
from ..log.entries import agent_message, as_datetime, entry_for, event_in, status_entry
from ..log.lineage import retried_as
from ..log.log import Log
from ..log.notes import REPLY_PREFIX, Envelope, Workflow
from ..log.snapshots import LoadedTask, Snapshot, read_task
from ..log.subscription import Subscription
from ..protocol import jsontext
from ..protocol.codec import dump_raw
from ..protocol.errors import (
    InvalidParamsError,
    TaskNotFoundError,
    UnavailableError,
    UnsupportedOperationError,
)
from ..protocol.forms import ANSWERS, question_id
from ..protocol.messages import Message, Task, TaskStatus, TaskStatusUpdateEvent, new_id, time_of
from ..protocol.states import TaskState
from ..skills.routing import Route, Router, stored_envelope
from ..store.records import OWING_PHASES, Change, Phase, Receipt, Scope, Search, TaskRow, now
from ..webhooks.configs import Receiver, WebhookConfigs, erase_spent_secrets
from .admission import Admission
from .budget import Loan
from .jobs import Job
from .retry import successor
from .tasks import Tasks

_CLEANUP_SECONDS: Final = 5
#: How long a reply waits for its question to be shown again. Proxies often give up after 30.
_REPLY_SECONDS: Final = 25


class Submission(Struct):
    """A message for an agent."""

    scope: Scope
    message: Message
    envelope: Envelope
    idempotency_key: str | None = None
    #: With no key, take an equal message id with equal content for the same send.
    dedupe: bool = False
    receiver: Receiver | None = None
    #: How many of the task's last messages the sender wants to see, if not all.
    history_length: int | None = None
    #: Shown each message that is not a repeat, replies included. It raises to refuse one.
    screen: Callable[[Message], None] | None = None
    #: Asked before a new task is made. Content from it is the answer, and no task is made.
    answer_directly: Callable[[Message], object] | None = None
    #: Whether the app itself sends it, and not a caller.
    is_own: bool = False
    #: The id of the task whose handler sends it, to a child.
    parent: str = ""
    #: The note that it is to answer, if it had to wait for its question to be shown again.
    awaited: str = ""
    #: The memory that its request has borrowed.
    loan: Loan | None = None


class Intake:
    """Commits each message, and gives its sender a place in the task's log."""

    def __init__(
        self,
        log: Log,
        routers: Mapping[str, Router],
        admission: Admission,
        tasks: Tasks,
        webhook_configs: WebhookConfigs,
    ) -> None:
        self._routers = routers
        self._log = log
        self._store = log.store
        self._admission = admission
        self._tasks = tasks
        self._webhook_configs = webhook_configs

    def submit(self, submission: Submission) -> Subscription:
        """Return once the message is committed. The caller must close what it gets."""
        submission.message, question = _without_question(submission.message)
        scope, message, key = submission.scope, submission.message, submission.idempotency_key
        owner, blank = None if submission.parent else scope, None
        if key is not None or submission.dedupe:
            blank = blank_receipt(scope, key, message, submission.envelope, submission.receiver)
        while True:
            # The row before the receipt: a twin that took the task has left its receipt by then.
            row = self._tasks.find(owner, message.task_id) if message.task_id else None
            if blank and (receipt := self._store.receipt(blank.key)):
                if receipt.content != blank.content:
                    problem = "was already used for a different message"
                    raise InvalidParamsError(violations={"Idempotency-Key": problem})
                return self._repeat(receipt.task_id, receipt.seq)
            if row is None:
                accepted = self._open(submission, blank)
            elif row.turn > 1 and (seq := self._store.note(row.id, reply_note(row, message))):
                return self._repeat(row.id, int(seq))
            else:
                accepted = self._reply(submission, row, question, blank)
            if accepted:
                return accepted

    def retry(self, failed: TaskRow) -> TaskRow:
        """Start a new task that takes up a failed one's work, and return its row."""
        if failed.state is not TaskState.FAILED:
            raise UnsupportedOperationError(f"The task is {failed.state}, and has not failed")
        if failed.parent:
            raise UnsupportedOperationError(
                f"The task is a child. Retry its parent, {failed.parent}"
            )
        failed = self._once_cleaned_up(failed)
        while not (taken_up := retried_as(self._store, failed)):
            latest = self._latest_in(failed.scope, failed.context_id)
            job = successor(self._store, failed, *_id_and_time_after(latest))
            row = job.change.row
            job.change.inherited = self._webhook_configs.inherited(failed, row)
            handler = self._router(row.scope).of_task(job.loaded.envelope.skill)
            # Old work must not displace newer, nor spend its one retry on being rejected.
            overlap = handler.overlap if handler.overlap in ("allow", "queue") else "refuse"
            if set_going := self._admission.admit(job, overlap):
                self._log.events.state_changed(row)
                set_going()
                erase_spent_secrets(self._store, failed)
                return row
        raise UnsupportedOperationError(f"The task was retried already, as {taken_up}")

    def _once_cleaned_up(self, failed: TaskRow) -> TaskRow:
        """A retry must know what was undone. The cleanup follows the failure within moments."""
        deadline = time.monotonic() + _CLEANUP_SECONDS
        while failed.phase in OWING_PHASES:
            if time.monotonic() > deadline:
                raise UnsupportedOperationError(
                    "The task still owes its cleanup. See flask a2a show"
                )
            time.sleep(0.05)
            failed = self._tasks.find(None, failed.id)
        return failed

    def _router(self, scope: Scope) -> Router:
        router = self._routers.get(scope.agent)
        if router is None:
            raise UnsupportedOperationError("This agent has no answer to that, and runs no tasks")
        return router

    def _open(self, submission: Submission, blank: Receipt | None) -> Subscription | None:
        scope, given = submission.scope, submission.message
        message = replace(given, context_id=given.context_id or new_id())
        envelope, router = submission.envelope, self._routers.get(scope.agent)
        route = router.route(message, envelope.metadata, submission.is_own) if router else Route()
        envelope.skill = route.skill.id if route.skill else ""
        # The hooks come before a refusal: they may forbid the skill, or answer the message.
        _screen_once(submission, message)
        answer = submission.answer_directly(message) if submission.answer_directly else None
        if answer is None:
            submission.answer_directly = None  # a send that loses a race is tried again
            # It may take seconds, in which a later task could come and go before this one.
            self._admission.refuse_if_down()
        latest = self._latest_in(scope, given.context_id) if given.context_id else 0
        task_id, created = _id_and_time_after(latest)
        if answer is not None:
            row = lifecycle.new_row(task_id, scope, message.context_id, created, answered=True)
            return self._answer(row, message, agent_message(answer, row.context_id), blank)
        envelope.input = route.accept(message)
        row = lifecycle.new_row(task_id, scope, message.context_id, created)
        row = row._replace(parent=submission.parent)
        message.task_id = task_id
        status = TaskStatus(state=row.state, timestamp=as_datetime(created))
        task = Task(id=task_id, context_id=row.context_id, status=status, history=[message])
        job = Job(Change(row, None, 0, [entry_for(task, 1)]), LoadedTask(Snapshot(task)))
        _enclose(job, envelope)
        return self._accept(submission, job, blank)

    def _reply(
        self, submission: Submission, row: TaskRow, question: str | None, blank: Receipt | None
    ) -> Subscription | None:
        if submission.message.context_id not in ("", row.context_id):
            raise InvalidParamsError(violations={"message.contextId": "is not the task's context"})
        if not row.state.paused and (asked := self._unanswered(row)):
            # Its twin may be what answers the question, so a repeat is looked for again.
            submission.awaited = submission.awaited or asked
            self._await_question(row, asked)
            return None
        if not row.state.paused:
            why = f"has ended as {row.state}" if row.state.ended else "is still running"
            raise _no_message(row, why)
        if (question is not None and question != self._open_question(row)) or (
            submission.awaited and submission.awaited != self._unanswered(row)
        ):
            raise UnsupportedOperationError(
                "The question that this message answers is closed, and the task now asks another. "
                "Get the task, and answer that",
                metadata={"taskId": row.id},
            )
        message = replace(submission.message, context_id=row.context_id)
        if (router := self._routers.get(row.scope.agent)) and (router.skills or router.private):
            submission.envelope.skill = stored_envelope(self._store, row).skill
        _screen_once(submission, message)
        latest = self._latest_in(row.scope, row.context_id)
        replied = lifecycle.REPLY.apply(row, TaskState.SUBMITTED, not_before=latest)
        change = Change.between(row, replied, status_entry(replied, message))
        job = Job.load(self._store, row, change)
        loaded = job.loaded
        if row.phase is Phase.PAUSED:
            kept, new = loaded.envelope, submission.envelope
            address = new.address or kept.address
            _enclose(job, structs.replace(new, skill=kept.skill, input=kept.input, address=address))
        elif loaded.workflow.takes_reply:
            # The handler runs again for the message that began it, whose envelope stays.
            answer = jsontext.encode({"turn": replied.turn})
            loaded.notes[loaded.workflow.awaits] = change.notes[loaded.workflow.awaits] = answer
            loaded.envelope.secrets = submission.envelope.secrets
            change.notes[reply_note(row, submission.message)] = b"%d" % replied.seq
        elif self._tasks.find(None, row.id).fence == row.fence:
            raise _no_message(row, "waits for an authorization that reaches it another way")
        else:
            return None
        return self._accept(submission, job, blank)

    def _unanswered(self, row: TaskRow) -> str:
        """Return the note that would answer the question last shown, if that is still open."""
        store = self._store
        if row.state.ended or not (workflow := store.note(row.id, notes.WORKFLOW)):
            return ""
        question = notes.read(Workflow, workflow).question
        record = notes.records(store.notes(row.id, [question])).get(question) if question else None
        awaits: str = record.detail["awaits"] if record and not record.ended else ""
        return "" if awaits and store.note(row.id, awaits) else awaits

    def _await_question(self, row: TaskRow, asked: str) -> None:
        """Wait while a task with an open question runs for another of its waits."""
        deadline, pause = time.monotonic() + _REPLY_SECONDS, 0.01
        while not row.state.paused and self._unanswered(row) == asked:
            if time.monotonic() >= deadline or self._log.drain.begun:
                raise UnavailableError(
                    "The question is still open, but the task is busy. Send the reply again",
                    metadata={"taskId": row.id},
                    retry_after=1,
                )
            time.sleep(pause := min(pause * 2, 0.5))
            row = self._tasks.find(None, row.id)

    def _open_question(self, row: TaskRow) -> str | None:
        """Return the id of a paused task's question, which is the last entry of its log."""
        last = next(map(event_in, self._store.log(row, after=row.seq - 1)), None)
        return question_id(last.status) if isinstance(last, TaskStatusUpdateEvent) else None

    def _latest_in(self, scope: Scope, context_id: str) -> int:
        """Return the latest time on any task of a context.

        A new message is dated after it, so a conversation keeps the order in which the store saw
        it, whatever the servers' clocks say.
        """
        rows = self._store.search(Search(scope, context_id), None, 1)
        return rows[0].updated if rows else 0

    def _accept(
        self, submission: Submission, job: Job, blank: Receipt | None
    ) -> Subscription | None:
        change, row, job.loan = job.change, job.change.row, submission.loan
        handler = self._router(row.scope).of_task(job.loaded.envelope.skill)
        if blank:
            change.receipt = blank._replace(task_id=row.id, seq=row.seq)
        if submission.receiver:
            change.webhook = self._webhook_configs.for_message(submission.receiver, row)
        # Before the commit, so that a failure to read leaves the message untaken.
        recalled = job.loaded.snapshot.recall(self._store, row, submission.history_length).history
        subscription, set_going = self._log.follow(row.id, for_send=True), None
        try:
            if change.expect is None:
                # In a context that was just made up, there is nothing to overlap with.
                overlap = handler.overlap if submission.message.context_id else "allow"
                set_going = self._admission.admit(job, overlap)
            else:
                set_going = self._admission.admit_reply(job)
        finally:
            if set_going is None:
                subscription.close()
        if set_going is None:
            return None
        task = job.loaded.snapshot.task
        subscription.first = replace(task, history=recalled) if job.loaded.snapshot.pages else task
        subscription.cursor = job.change.row.seq
        subscription.finished = job.change.row.phase is Phase.ENDED
        self._log.events.state_changed(row)
        set_going()
        return subscription

    def _answer(
        self, row: TaskRow, question: Message, answer: Message, blank: Receipt | None
    ) -> Subscription | None:
        """A direct message is stored for ``conversation()``, and for a repeat of its send."""
        receipt = blank._replace(task_id=row.id, seq=1) if blank else None
        asked = {notes.QUESTION: entry_for(question, 0).body}
        if self._log.commit(Change(row, None, 0, [entry_for(answer, 1)], asked, receipt)) is None:
            return None
        subscription = self._log.follow(row.id, for_send=True)
        subscription.first, subscription.finished = answer, True
        return subscription

    def _repeat(self, task_id: str, seq: int) -> Subscription:
        """Give the same answer as the send at this entry got, or is still waiting for."""
        subscription = self._log.follow(task_id, for_send=True)
        subscription.is_repeat = True
        try:
            row = self._store.task(task_id)
            if row is None:
                raise TaskNotFoundError(metadata={"taskId": task_id})
            if row.phase is Phase.ANSWERED:
                subscription.first, subscription.finished = self._direct_message(row), True
                return subscription
            subscription.first = task = read_task(self._store, row, up_to=seq)
            subscription.catch_up_with(row)
            # If the log has been compacted, the snapshot is of the task's end.
            subscription.finished = task.state.ended
            subscription.cursor = row.seq if task.state.ended else seq
        except BaseException:
            subscription.close()
            raise
        return subscription

    def _direct_message(self, row: TaskRow) -> Message:
        for event in map(event_in, self._store.log(row)):
            if isinstance(event, Message):
                return event
        raise TaskNotFoundError("The answer to that send has just been purged")


def _without_question(message: Message) -> tuple[Message, str | None]:
    """Take off the name of the question that a message answers. It is no part of what was said."""
    if not message.metadata or ANSWERS not in message.metadata:
        return message, None
    rest = dict(message.metadata)
    if not isinstance(question := rest.pop(ANSWERS), str):
        raise InvalidParamsError(violations={f"message.metadata.{ANSWERS}": "must be a string"})
    return replace(message, metadata=rest or None), question


def _enclose(job: Job, envelope: Envelope) -> None:
    """Give the job its envelope. An empty one is stored only to replace an earlier turn's."""
    job.loaded.envelope, note = envelope, envelope.to_note()
    if note != b"{}" or notes.ENVELOPE in job.loaded.notes:
        job.change.notes[notes.ENVELOPE] = note


def _no_message(row: TaskRow, why: str) -> UnsupportedOperationError:
    metadata = {"taskId": row.id}
    return UnsupportedOperationError(f"The task {why}, and takes no message", metadata=metadata)


def _screen_once(submission: Submission, message: Message) -> None:
    """A send that loses a race is tried again, and a quota must not count it twice."""
    screen, submission.screen = submission.screen, None
    if screen:
        screen(message)


def _id_and_time_after(latest: int) -> tuple[str, int]:
    """If this clock is behind, the id is as ``new_id`` would make it just after that time."""
    task_id, created = new_id(), now()
    if not latest or time_of(task_id) > as_datetime(latest):
        return task_id, created
    clock = f"{(created := max(created, latest + 1)):012x}"
    return f"{clock[:8]}-{clock[8:]}{task_id[13:]}", created


def blank_receipt(
    scope: Scope, key: str | None, message: Message, envelope: Envelope, receiver: Receiver | None
) -> Receipt:
    """Return a send's receipt, with no task yet. Without a key, its id and content are the key.

    A repeat under a key may differ in its message id, and in how it waits.
    """
    asked: list[Any] = [{**dump_raw(message), "messageId": None}]
    asked += envelope.metadata, envelope.accepted_output_modes
    if key and receiver:
        asked.append([receiver.config.url, receiver.config.id])
    content = _digest(asked)
    if key is None:
        return Receipt(scope.key_for("message", content + message.message_id), content, "", 0)
    return Receipt(scope.key_for("idempotency", key), content, "", 0)


def reply_note(row: TaskRow, reply: Message) -> str:
    """Return the name of the note that a reply to ``ask`` leaves, by its id and content."""
    whole = replace(reply, context_id=reply.context_id or row.context_id)
    return REPLY_PREFIX + _digest([dump_raw(whole)])


def _digest(documents: list[Any]) -> str:
    hashed = hashlib.blake2b(digest_size=16)
    for piece in jsontext.encode_in_pieces(documents, sort_keys=True):
        hashed.update(piece)
    return hashed.hexdigest()
