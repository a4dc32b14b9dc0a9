"""What can be done to a task that exists: find it, follow it, wake it and cancel it."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from ..protocol import jsontext
from ..protocol.errors import TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError
from ..protocol.states import AT_REST, TaskState
from ..store.base import Store, StoreError
from ..store.records import Change, Phase, Scope, TaskRow, Timer, now
from . import lifecycle
from .clock import Clock
from .eventlog import notes
from .eventlog.entries import agent_message, status_entry
from .eventlog.notes import Workflow
from .eventlog.snapshots import read_task
from .eventlog.subscription import Subscription
from .eventlog.writer import Writer
from .handler.journal import storable
from .signals import Announce


class Tasks:
    """Does what a caller or the app asks of a task, whichever way the request came."""

    def __init__(
        self,
        *,
        store: Store,
        writer: Writer,
        clock: Clock,
        follow: Callable[..., Subscription],
        announce: Announce,
        on_woken: Callable[[], None],
    ) -> None:
        self._store = store
        self._writer = writer
        self._clock = clock
        self._follow = follow
        self._announce = announce
        self._on_woken = on_woken

    def find(self, scope: Scope | None, task_id: str) -> TaskRow:
        row = self._store.task(task_id, scope)
        if row is None or row.phase is Phase.ANSWERED:
            raise TaskNotFoundError(metadata={"taskId": task_id})
        return row

    def subscribe(self, scope: Scope | None, task_id: str, after: int | None) -> Subscription:
        """Follow a task from its present state or, to resume, from a place in its log."""
        subscription = self._follow(task_id, for_send=False)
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

    def await_rest(self, row: TaskRow, seconds: float) -> TaskRow:
        """Return the task's row once it has paused or ended, or the time is up."""
        deadline = time.monotonic() + seconds
        with closing(self._follow(row.id, for_send=False)) as subscription:
            row = self.find(row.scope, row.id)
            subscription.catch_up_with(row)
            subscription.cursor, subscription.until = row.seq, AT_REST
            subscription.finished = row.state in AT_REST
            while not subscription.finished and (left := deadline - time.monotonic()) > 0:
                subscription.take(min(left, 1))
        return self.find(row.scope, row.id)

    def wake(self, row: TaskRow, name: str, value: object, key: str | None = None) -> bool:
        """End the latest wait of this name that the task has come to, or else its first.

        False if that wait is over already, or the task has ended.
        """
        value = storable(value, "A wake's value")
        note = jsontext.encode({"name": name, "value": value, "at": now()})
        workflow = notes.read(Workflow, self._store.note(row.id, notes.WORKFLOW))
        key = notes.event(name, workflow.events.get(name, 1))
        if key == workflow.awaits and workflow.until <= self._clock.now():
            return False
        woken = self._store.settle(row, key, note)
        if woken:
            if key == workflow.awaits and row.phase is Phase.ASKING:
                self._show_as_working(row, key)
            self._on_woken()
        return woken

    def _show_as_working(self, row: TaskRow, key: str) -> None:
        """Until a server resumed it, a woken task would pass for one that is paused."""
        working = lifecycle.WAKE.apply(row, TaskState.WORKING)
        change = Change.between(row, working, status_entry(working))
        change.timer = Timer(0, key)
        with suppress(StoreError):  # its timer is due in any case
            self._writer.commit(change)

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
        change = Change.between(row, canceled, status_entry(canceled, message))
        # Wherever the log ends by then: a turn that streams fast must not outrun a cancel.
        change.after = None
        head = self._writer.commit(change)
        if head is None:
            return None
        self._announce(canceled)
        return canceled._replace(seq=head)
