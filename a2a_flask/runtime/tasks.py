"""What callers do to tasks: send them messages, follow them and cancel them."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..protocol import jsontext
from ..protocol.codec import dump_raw
from ..protocol.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from ..protocol.fold import fold
from ..protocol.messages import Event, Message, Task, TaskStatus, new_id
from ..protocol.states import TaskState
from ..store.records import Change, Entry, Head, Phase, Receipt, Scope, TaskRow
from . import log, signals
from .attempt import ENVELOPE_NOTE
from .incoming import Envelope
from .listener import Listener
from .turns import DueTurn
from .webhooks.configs import Receiver

if TYPE_CHECKING:
    from .runtime import Runtime


@dataclass
class Submission:
    """A message for an agent."""

    scope: Scope
    message: Message
    envelope: Envelope
    idempotency_key: str | None = None
    #: With no key, take an equal message id with equal content for the same send.
    dedupe: bool = False
    receiver: Receiver | None = None
    #: Asked before a new task is made. Content from it is the answer, and no task is made.
    answer_directly: Callable[[Message], object] | None = None


@dataclass
class Following:
    """Where a stream or a blocking request starts, and the cursor that brings the rest."""

    first: Task | Message | None
    listener: Listener | None = None
    seq: int = 0

    @property
    def is_over(self) -> bool:
        """Whether there is no event at all: it resumed after the task's last."""
        return self.first is None and self.listener is not None and self.listener.finished

    def events(self) -> Iterator[Event]:
        """What follows ``first``, blocking until the last."""
        while self.listener and not self.listener.finished:
            yield from map(log.event_in, self.listener.take(timeout=1))

    def close(self) -> None:
        if self.listener:
            self.listener.close()


class Tasks:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._store = runtime.store

    def find(self, scope: Scope | None, task_id: str) -> TaskRow:
        row = self._store.task(task_id, scope)
        if row is None or row.phase is Phase.ANSWERED:
            raise TaskNotFoundError(metadata={"taskId": task_id})
        return row

    def submit(self, submission: Submission) -> Following:
        """Returns once the message is committed. The caller must close what it gets."""
        message, blank = submission.message, _blank_receipt(submission)
        while True:
            # The row before the receipt: a twin that took the task has left its receipt by then.
            row = self.find(submission.scope, message.task_id) if message.task_id else None
            if blank and (receipt := self._store.receipt(blank.key)):
                if receipt.content != blank.content:
                    problem = "was already used for a different message"
                    raise InvalidParamsError(violations={"Idempotency-Key": problem})
                return self._repeat(receipt)
            following = (
                self._reply(submission, row, blank) if row else self._open(submission, blank)
            )
            if following:
                return following

    def subscribe(self, scope: Scope, task_id: str, after: int | None) -> Following:
        """From the present state or, to resume, from a place in the log."""
        listener = Listener(self._runtime, task_id, for_send=False)
        try:
            row = self.find(scope, task_id)
            self._runtime.watcher.publish(task_id, Head(row.seq, row.fence), [])
            if after is not None and after <= row.seq:
                listener.cursor, listener.finished = after, row.state.ended and after == row.seq
                return Following(None, listener, after)
            if row.state.ended:
                raise UnsupportedOperationError(
                    f"The task has ended as {row.state}; get it instead",
                    metadata={"taskId": task_id},
                )
            listener.cursor = row.seq
            return Following(log.read_task(self._store, row), listener, row.seq)
        except BaseException:
            listener.close()
            raise

    def cancel(self, scope: Scope | None, task_id: str) -> TaskRow:
        while True:
            row = self.find(scope, task_id)
            if row.state.ended:
                raise TaskNotCancelableError(
                    f"The task has already ended as {row.state}", metadata={"taskId": task_id}
                )
            canceled, entry = log.move(row, TaskState.CANCELED)
            # Wherever the log ends by then: a turn that streams fast must not outrun a cancel.
            head = self._runtime.writer.commit(Change(canceled, row.fence, None, [entry]))
            if head is not None:
                signals.announce_rest(self._runtime.app, canceled)
                return canceled._replace(seq=head)

    def _open(self, submission: Submission, blank: Receipt | None) -> Following | None:
        message = replace(submission.message, context_id=submission.message.context_id or new_id())
        row = TaskRow(
            id=new_id(),
            scope=submission.scope,
            context_id=message.context_id,
            state=TaskState.SUBMITTED,
            phase=Phase.WAITING,
            updated=log.now(),
            seq=1,
            fence=log.new_fence(),
        )
        answer = submission.answer_directly(message) if submission.answer_directly else None
        if answer is not None:
            return self._answer(row, log.agent_message(answer, row.context_id), blank)
        self._require_handler(submission.scope)
        message.task_id = row.id
        status = TaskStatus(state=row.state, timestamp=log.as_datetime(row.updated))
        task = Task(id=row.id, context_id=row.context_id, status=status, history=[message])
        change = Change(row, None, 0, [log.entry_for(task, 1)])
        return self._accept(submission, DueTurn(change, task, {}, {}), blank)

    def _reply(
        self, submission: Submission, row: TaskRow, blank: Receipt | None
    ) -> Following | None:
        if submission.message.context_id not in ("", row.context_id):
            raise InvalidParamsError(violations={"message.contextId": "is not the task's context"})
        if not row.state.paused:
            why = f"has ended as {row.state}" if row.state.ended else "is still running"
            raise UnsupportedOperationError(
                f"The task {why}, and takes no message", metadata={"taskId": row.id}
            )
        self._require_handler(submission.scope)
        message = replace(submission.message, context_id=row.context_id)
        next_turn = row._replace(turn=row.turn + 1, attempt=0)
        submitted, entry = log.move(next_turn, TaskState.SUBMITTED, message)
        paused = self._runtime.turns.load(row)
        task = fold(paused.task, [log.event_in(entry)]) or paused.task
        change = Change(submitted, row.fence, row.seq, [entry])
        return self._accept(submission, replace(paused, change=change, task=task), blank)

    def _require_handler(self, scope: Scope) -> None:
        if scope.agent not in self._runtime.handlers:
            raise UnsupportedOperationError("This agent has no answer to that, and runs no tasks")

    def _accept(
        self, submission: Submission, due: DueTurn, blank: Receipt | None
    ) -> Following | None:
        runtime, change = self._runtime, due.change
        row = change.row
        envelope = {name: value for name, value in vars(submission.envelope).items() if value}
        if envelope or ENVELOPE_NOTE in due.notes:
            due.notes[ENVELOPE_NOTE] = change.notes[ENVELOPE_NOTE] = jsontext.encode(envelope)
        if blank:
            change.receipt = blank._replace(task_id=row.id, seq=row.seq)
        if submission.receiver:
            change.webhook = runtime.webhook_configs.for_message(submission.receiver, row)
        listener = Listener(runtime, row.id, for_send=True)
        listener.cursor, set_going = row.seq, None
        try:
            set_going = runtime.runner.submit(due)
        finally:
            if set_going is None:
                listener.close()
        if set_going is None:
            return None
        signals.announce(signals.task_submitted, runtime.app, row)
        set_going()
        return Following(due.task, listener, row.seq)

    def _answer(self, row: TaskRow, answer: Message, blank: Receipt | None) -> Following | None:
        """A direct message is stored only so that a repeat of its send gets the same one."""
        if blank:
            kept = row._replace(state=TaskState.COMPLETED, phase=Phase.ANSWERED)
            receipt = blank._replace(task_id=row.id, seq=1)
            change = Change(kept, None, 0, [log.entry_for(answer, 1)], receipt=receipt)
            if self._runtime.writer.commit(change) is None:
                return None
        return Following(answer)

    def _repeat(self, receipt: Receipt) -> Following:
        """The same answer as the first send got, or is still waiting for."""
        listener = Listener(self._runtime, receipt.task_id, for_send=True)
        try:
            row = self._store.task(receipt.task_id)
            if row is None:
                raise TaskNotFoundError(metadata={"taskId": receipt.task_id})
            if row.phase is Phase.ANSWERED:
                listener.close()
                return Following(_direct_message(list(self._store.log(row))))
            task = log.read_task(self._store, row._replace(seq=receipt.seq))
            self._runtime.watcher.publish(row.id, Head(row.seq, row.fence), [])
            # If the log has been compacted, the snapshot is of the task's end.
            listener.finished = task.state.ended
            listener.cursor = row.seq if task.state.ended else receipt.seq
            return Following(task, listener, listener.cursor)
        except BaseException:
            listener.close()
            raise


def _direct_message(entries: list[Entry]) -> Message:
    for event in map(log.event_in, entries):
        if isinstance(event, Message):
            return event
    raise TaskNotFoundError("The answer to that send has just been purged")


def _blank_receipt(submission: Submission) -> Receipt | None:
    """The key and content of a send. A repeat may differ in its message id and in how it waits."""
    scope, key, envelope = submission.scope, submission.idempotency_key, submission.envelope
    if key is None and not submission.dedupe:
        return None
    message = {**dump_raw(submission.message), "messageId": None}
    hashed = hashlib.blake2b(digest_size=16)
    asked = [message, envelope.metadata, envelope.accepted_output_modes]
    if key and submission.receiver:
        asked.append([submission.receiver.config.url, submission.receiver.config.id])
    for piece in jsontext.encode_in_pieces(asked, sort_keys=True):
        hashed.update(piece)
    content = hashed.hexdigest()
    if key is None:
        return Receipt(
            scope.key_for("message", content + submission.message.message_id), content, "", 0
        )
    return Receipt(scope.key_for("idempotency", key), content, "", 0)
