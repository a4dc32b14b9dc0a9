"""What can be done to a task that exists: find it, follow it, wake it and cancel it."""

import json
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Final

from ..log import lifecycle, notes
from ..log.entries import agent_message, status_entry
from ..log.log import Log
from ..log.notes import Workflow
from ..log.snapshots import read_task
from ..log.subscription import Subscription
from ..protocol import jsontext
from ..protocol.errors import TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError
from ..protocol.states import AT_REST, TaskState
from ..store.base import StoreError
from ..store.records import NEVER, Change, Phase, Scope, TaskRow, Timer, now

MAX_WAKE_BYTES: Final = 2 * 1024 * 1024
#: Of the wakes that a task keeps for waits that it has not come to.
MAX_EARLY_WAKES: Final = 1000
MAX_EARLY_BYTES: Final = 64 * 1024 * 1024


class Tasks:
    """Does what a caller or the app asks of a task, whichever way the request came."""

    def __init__(self, log: Log, lease_seconds: float) -> None:
        self._grace = round(lease_seconds * 1000)
        self._log = log
        self._store = log.store

    def find(self, scope: Scope | None, task_id: str) -> TaskRow:
        row = self._store.task(task_id, scope)
        if row is None or row.phase is Phase.ANSWERED:
            raise TaskNotFoundError(metadata={"taskId": task_id})
        return row

    def subscribe(self, scope: Scope | None, task_id: str, after: int | None) -> Subscription:
        """Follow a task from its present state or, to resume, from a place in its log."""
        subscription = self._log.follow(task_id, for_send=False)
        try:
            row = self.find(scope, task_id)
            subscription.catch_up_with(row)
            if after is not None and after <= row.seq:
                subscription.cursor = after
                subscription.finished = row.state.ended and after == row.seq
            elif row.state.ended:
                raise UnsupportedOperationError(
                    f"The task has ended as {row.state}; get it instead",
                    metadata={"taskId": task_id},
                )
            else:
                subscription.first, subscription.cursor = read_task(self._store, row), row.seq
        except BaseException:
            subscription.close()
            raise
        return subscription

    def await_rest(self, row: TaskRow, deadline: float, check: Callable[[], None]) -> TaskRow:
        """Return the task's row once it has paused or ended, or the monotonic deadline has come.

        :param check: Is called every second, and raises to give up.
        """
        with closing(self._log.follow(row.id, for_send=False)) as subscription:
            row = self.find(None, row.id)
            subscription.catch_up_with(row)
            subscription.cursor, subscription.until = row.seq, AT_REST
            subscription.finished = row.state in AT_REST
            while not subscription.finished and (left := deadline - time.monotonic()) > 0:
                check()
                subscription.take(min(left, 1))
        return self.find(None, row.id)

    def wake(self, row: TaskRow, name: str, value: object, key: str | None = None) -> bool:
        """End a wait of this name, or keep the wake for one that is to come.

        With a ``key`` it joins the name's queue, unless that has had the key. With none it goes to
        the latest wait that the task has come to, or else to its first. False if it changed
        nothing.
        """
        note = _wake_note(name, value, key)
        workflow = notes.read(Workflow, self._store.note(row.id, notes.WORKFLOW))
        number = workflow.events.get(name, 1)
        awaited = notes.event(name, number)
        deadlines = {
            workflow.awaits: NEVER if workflow.bell else workflow.until
        } | workflow.deadlines
        is_late = awaited in deadlines and deadlines[awaited] <= self._log.clock.now()
        if key is None:
            ended = awaited
            if is_late or not self._keep_wake(row, workflow, ended, note):
                return False
        else:
            if is_late:
                self._store.settle(row, awaited, jsontext.encode({notes.TIMED_OUT: now()}))
            if not (ended := self._queue_wake(row, workflow, name, key, note)):
                return False
        if ended == workflow.awaits and row.phase is Phase.ASKING:
            self._show_as_working(row, ended)
        self._log.events.task_woken()
        return True

    def _queue_wake(
        self, row: TaskRow, workflow: Workflow, name: str, key: str, note: bytes
    ) -> str:
        """Return the note that it has set, the first free one of its name, if any.

        A key is marked as seen before the next note is set. So of two wakes with one key, the one
        that loses the race for a note finds the mark.
        """
        store, taken = self._store, workflow.events.get(name, 1) - 1
        while True:
            taken = _last_where(lambda n: store.note(row.id, notes.event(name, n)), taken)
            last = json.loads(store.note(row.id, notes.event(name, taken)) or b"{}")
            if last.get("key"):
                store.settle(row, notes.record(notes.WAKE_KEY, name, last["key"], 0), b"{}")
            if store.note(row.id, notes.record(notes.WAKE_KEY, name, key, 0)):
                return ""
            if self._keep_wake(row, workflow, free := notes.event(name, taken + 1), note):
                return free
            if self.find(None, row.id).state.ended:
                return ""

    def _keep_wake(self, row: TaskRow, workflow: Workflow, name: str, note: bytes) -> bool:
        """Set a wake's note, unless it is set. One that is waited for is never refused."""
        awaited = {notes.event(*each) for each in workflow.events.items()}
        if name not in awaited and not row.state.ended:
            sizes = self._store.wake_sizes(row.id)
            if name in sizes:
                return False
            _refuse_if_too_many(row, workflow, sizes | {name: len(note)})
        return self._store.settle(row, name, note)

    def _show_as_working(self, row: TaskRow, key: str) -> None:
        """Until a server resumed it, a woken task would pass for one that is paused."""
        working = lifecycle.WAKE.apply(row, TaskState.WORKING)
        change = Change.between(row, working, status_entry(working))
        change.timer = Timer(0, key)
        with suppress(StoreError):  # its timer is due in any case
            self._log.commit(change)

    def cancel(self, scope: Scope | None, task_id: str) -> TaskRow:
        """Cancel a task, and return its row."""
        while True:
            row = self.find(scope, task_id)
            if row.state.ended:
                raise TaskNotCancelableError(
                    f"The task has already ended as {row.state}", metadata={"taskId": task_id}
                )
            if canceled := self.try_to_cancel(row):
                return canceled

    def try_to_cancel(self, row: TaskRow, reason: str = "") -> TaskRow | None:
        """Cancel an open task, unless it has changed hands since its row was read."""
        canceled = lifecycle.CANCEL.apply(row, TaskState.CANCELED)
        message = agent_message(reason, row.context_id, row.id) if reason else None
        entry = status_entry(canceled, message)
        # A running turn may come to owe something until the very commit.
        is_running = row.phase is Phase.RUNNING
        if is_running or self._owes(row):
            canceled = lifecycle.OWE.apply(canceled)
        change = Change.between(row, canceled, entry)
        if is_running:
            # A step may be about to finish. Its process calls for the cleanup when it has.
            change.timer = Timer(self._log.clock.now() + self._grace, "")
        # Wherever the log ends by then: a turn that streams fast must not outrun a cancel.
        change.after = None
        head = self._log.commit(change)
        if head is None:
            return None
        canceled = canceled._replace(seq=head)
        with suppress(StoreError):  # then a cleanup finds nothing to do
            if is_running and not self._owes(row):
                self._log.commit(Change.between(canceled, lifecycle.EXCUSE.apply(canceled)))
        self._log.events.state_changed(canceled)
        return canceled

    def _owes(self, row: TaskRow) -> bool:
        return notes.owes(self._store.notes(row.id, [notes.WORKFLOW, notes.SAVED]))


def _wake_note(name: str, value: object, key: str | None) -> bytes:
    try:
        jsontext.check(value)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"A wake's value must be JSON: {error}. Make it of dicts, lists, strings, numbers and "
            "None."
        ) from None
    if (size := len(jsontext.encode(value))) > MAX_WAKE_BYTES:
        raise ValueError(
            f"A wake's value has {size:,} bytes as JSON, and the limit is {MAX_WAKE_BYTES:,}. "
            "Store it elsewhere, and pass its key or address."
        )
    return jsontext.encode({"name": name, "value": value, "key": key, "at": now()})


def _refuse_if_too_many(row: TaskRow, workflow: Workflow, sizes: dict[str, int]) -> None:
    """:param sizes: Of all the task's wakes, the new one included."""

    def fit() -> bool:
        return len(sizes) <= MAX_EARLY_WAKES and sum(sizes.values()) <= MAX_EARLY_BYTES

    if fit():
        return
    for name, reached in (workflow.events_before | workflow.events_reached).items():
        for number in range(1, reached + 1):
            sizes.pop(notes.event(name, number), None)
    if not fit():
        raise UnsupportedOperationError(
            f"A task keeps at most {MAX_EARLY_WAKES:,} wakes, of {MAX_EARLY_BYTES >> 20} MiB "
            "in all, for waits that it has not come to. This one was not kept: send it again "
            "once the task has taken some",
            metadata={"taskId": row.id},
        )


def _last_where(exists: Callable[[int], object], start: int) -> int:
    """Return the end of the unbroken run of numbers after ``start`` that exist, in few probes."""
    stride = 1
    while stride:
        if exists(start + stride):
            start, stride = start + stride, stride * 2
        else:
            stride = int(stride > 1)
    return start
