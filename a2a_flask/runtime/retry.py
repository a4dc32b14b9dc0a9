"""A new task that takes up a failed one's work, with all that the failed one had finished."""

import json
from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from ..log import lifecycle, notes
from ..log.entries import as_datetime, chunk_entry, entry_for
from ..log.lineage import receipt_key
from ..log.notes import Record, Workflow
from ..log.snapshots import LoadedTask, Snapshot, with_all_wakes
from ..protocol import jsontext
from ..protocol.messages import Role, Task, TaskStatus
from ..protocol.states import TaskState
from ..store.base import Store
from ..store.records import NEVER, Change, Receipt, TaskRow
from ..turn.journal import format_2
from .jobs import Job


def successor(store: Store, failed: TaskRow, task_id: str, created: int) -> Job:
    """Return the job that stores the new task. It starts as a retry after a crash would."""
    old = LoadedTask.read(store, failed)
    old.notes = with_all_wakes(store, failed, old.notes)
    format_2.upgrade(old, failed.turn)
    row = lifecycle.new_row(task_id, failed.scope, failed.context_id, created, turn=failed.turn)
    said = old.snapshot.recall(store, failed).history
    last_asked = max(i for i, each in enumerate(said) if each.role is Role.USER)
    history = [replace(each, task_id=row.id) for each in said[: last_asked + 1]]
    status = TaskStatus(state=row.state, timestamp=as_datetime(row.updated))
    task = Task(id=row.id, context_id=row.context_id, status=status, history=history)
    entries = [entry_for(task, row.seq)]
    first_task = old.workflow.first_task or failed.id
    workflow = structs.replace(
        old.workflow, first_task=first_task, awaits="", until=NEVER, bell=0, deadlines={}
    )
    kept, carried = _journal_for_a_retry(store, old.notes, workflow), set[str]()

    def carry(artifact_ids: Iterable[str]) -> None:
        nonlocal row
        new = set(artifact_ids) - carried
        carried.update(new)
        for artifact in old.snapshot.task.artifacts:
            if artifact.artifact_id in new:
                row = lifecycle.INHERIT.apply(row, entries=1)
                is_whole = not old.snapshot.origins[artifact.artifact_id].unfinished
                entries.append(chunk_entry(row, artifact, append=False, last=is_whole))

    for name in (notes.SAVED, notes.CHECKPOINT):
        if note := old.notes.get(name):
            start = json.loads(note)
            earlier = {
                each for each, origin in old.snapshot.origins.items() if origin.seq <= start["seq"]
            }
            carry(earlier - set(start["unfinished"]))
            kept[name] = jsontext.encode({**start, "seq": row.seq, "unfinished": []})
    if workflow.began:
        # All of them, so that they keep their order. Replay withdraws those not made again.
        carry(old.snapshot.origins)
    kept |= {notes.WORKFLOW: notes.write(workflow), notes.RETRY_OF: failed.id.encode()}
    receipt = Receipt(receipt_key(failed), "", row.id, row.seq)
    change = Change(row, None, 0, entries, kept, receipt)
    return Job(change, LoadedTask(Snapshot(task), envelope=old.envelope), is_complete=False)


def _journal_for_a_retry(
    store: Store, stored: dict[str, bytes], workflow: Workflow
) -> dict[str, bytes]:
    """Return the notes to carry over, with each setback undone that no call has followed from.

    One that the handler acted on stands: what it did then, such as a refund, cannot be taken back.
    """
    stored = format_2.standing_notes(stored, notes.records(stored))
    records = notes.records(stored)
    acted_on = {key for record in records.values() for key in record.after}
    spawns = {
        json.loads(bytes(r.value)): key
        for key, r in records.items()
        if key.startswith(notes.CHILD) and r.value
    }
    anew = _taken_back(store, stored, records, acted_on)
    for key, record in list(records.items()):
        if not record.setback or key in acted_on:
            continue
        if record.detail.get("failed"):  # a delegation, or the children of a join
            anew |= {key, *(spawns.get(each, each) for each in record.detail["failed"])}
        elif key.startswith(notes.WAIT):
            record.void = True
        else:
            records[key] = record.reopened()
    _void(records, anew)
    for record in records.values():
        if record.void and "event" in record.detail:
            name, number = record.detail["event"]
            workflow.events[name] = max(workflow.events.get(name, 0), number + 1)
    kinds = (
        notes.ASK,
        notes.EVENT,
        notes.TIMER,
        notes.FORM,
        notes.WAKE_KEY,
        notes.REMOTE_END,
        format_2.RELAY,
    )
    kept = dict(notes.of_kind(stored, *kinds))
    if notes.ENVELOPE in stored:
        kept[notes.ENVELOPE] = stored[notes.ENVELOPE]
    return kept | {key: notes.write(record) for key, record in records.items()}


def _taken_back(
    store: Store, stored: dict[str, bytes], records: dict[str, Record], acted_on: set[str]
) -> set[str]:
    """Return the records whose work the cleanup has undone or canceled."""
    found = {
        each.name for key, each in records.items() if key.startswith(notes.UNDO) and each.ended
    }
    for key, record in records.items():
        if key in acted_on:
            continue
        if "open" in record.detail:
            if stored.get(notes.remote_end(record.detail["open"][1])) == notes.CANCELED_BY_US:
                found.add(record.detail.get("first", key))
        elif key.startswith(notes.CHILD) and not record.error:
            child = store.task(json.loads(bytes(record.value))) if record.value else None
            if child is None or child.state is TaskState.CANCELED:
                found.add(key)
    return {key for key in found if not records[key].void}


def _void(records: dict[str, Record], keys: set[str]) -> None:
    """They get new slots, and so new keys. The calls after them may then have other inputs."""
    for key in keys:
        records[key].void = True
    first = min((records[key].number for key in keys if records[key].number), default=None)
    for record in records.values() if first else ():
        record.may_be_outdated |= record.number > (first or 0) or not record.ended
