"""A new task that takes up a failed one's work, with all that the failed one had finished."""

import json
from dataclasses import replace
from typing import Any, Final

from msgspec import structs

from ..protocol.messages import Role, Task, TaskStatus, new_id
from ..protocol.states import TaskState
from ..store.base import Store
from ..store.records import NEVER, Change, Receipt, TaskRow, now
from . import lifecycle
from .eventlog import notes
from .eventlog.entries import as_datetime, chunk_entry, entry_for
from .eventlog.notes import Saved
from .eventlog.snapshots import Recap, read_recap
from .execution.jobs import Job

_SETBACKS: Final = (TaskState.FAILED.name, TaskState.REJECTED.name)


def receipt_key(failed: TaskRow) -> str:
    """A task has one successor, so that a command given twice does not do the work twice."""
    return failed.scope.key_for("retry", failed.id)


def successor(store: Store, failed: TaskRow) -> Job:
    """Return the job that stores the new task. It starts as a retry after a crash would."""
    old = read_recap(store, failed)
    row = lifecycle.new_row(new_id(), failed.scope, failed.context_id, now(), turn=failed.turn)
    said = old.recall(store, failed).history
    last_asked = max(i for i, each in enumerate(said) if each.role is Role.USER)
    history = [replace(each, task_id=row.id) for each in said[: last_asked + 1]]
    status = TaskStatus(state=row.state, timestamp=as_datetime(row.updated))
    task = Task(id=row.id, context_id=row.context_id, status=status, history=history)
    entries = [entry_for(task, row.seq)]

    saved = notes.read(Saved, old.workflow.start) if old.workflow.began else old.saved
    records = _standing_records(old.notes)
    checkpointed = {name for name, origin in old.origins.items() if origin.seq <= saved.seq}
    checkpointed -= set(saved.unfinished)

    def carry(artifact_ids: set[str]) -> None:
        nonlocal row
        for artifact in old.task.artifacts:
            if artifact.artifact_id in artifact_ids:
                row = lifecycle.INHERIT.apply(row, entries=1)
                entries.append(chunk_entry(row, artifact, append=False, last=True))

    carry(checkpointed)
    start = notes.write(structs.replace(saved, seq=row.seq, unfinished=[]))
    workflow = structs.replace(old.workflow, start=start.decode(), awaits="", until=NEVER)
    if workflow.began:
        # All of them, so that they keep their order. Replay withdraws those not made again.
        carry(old.origins.keys() - checkpointed)
        workflow.first_task = workflow.first_task or failed.id

    kept = {key: old.notes[key] for key in (*records, notes.ENVELOPE) if key in old.notes}
    kept.update({notes.SAVED: start, notes.RETRY_OF: failed.id.encode()})
    kept[notes.WORKFLOW] = notes.write(workflow)
    receipt = Receipt(receipt_key(failed), "", row.id, row.seq)
    change = Change(row, None, 0, entries, kept, receipt)
    return Job(change, Recap(task, envelope=old.envelope), is_loaded=False)


def _standing_records(stored: dict[str, bytes]) -> dict[str, dict[str, Any]]:
    """Return all that succeeded, and the setbacks that the handler had caught and gone on from."""
    records = list(notes.records(stored))
    cause = json.loads(stored.get(notes.FAILURE, b"{}")).get("step")
    finished = (record for kind, _, record in records if kind == notes.STEP and "value" in record)
    went_on = max((record["began"] for record in finished), default=0)

    def stands(kind: str, record: dict[str, Any]) -> bool:
        if "error" in record:
            return bool(record["name"] != cause and record["ended"] <= went_on)
        if kind == notes.RELAY and record["state"] in _SETBACKS:
            return bool(record["ended"] <= went_on)
        return bool(kind == notes.TIMER or record.get(notes.TIMED_OUT, 0) <= went_on)

    return {key: record for kind, key, record in records if stands(kind, record)}
