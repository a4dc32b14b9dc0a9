"""A failed task and the chain of its retries, which are all one piece of work."""

from ..protocol.states import TaskState
from ..store.base import Store
from ..store.records import TaskRow


def receipt_key(failed: TaskRow) -> str:
    """A task has one successor, so that a command given twice does not do the work twice."""
    return failed.scope.key_for("retry", failed.id)


def retried_as(store: Store, row: TaskRow) -> str | None:
    """Return the id of the task that took up this one's work, if any did."""
    receipt = store.receipt(receipt_key(row)) if row.state is TaskState.FAILED else None
    return receipt.task_id if receipt else None


def latest(store: Store, row: TaskRow) -> TaskRow:
    """Return the task that has the work now: this one, or the last of its retries."""
    while (task_id := retried_as(store, row)) and (successor := store.task(task_id)):
        row = successor
    return row
