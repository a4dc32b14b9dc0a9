"""Events as log entries, and a log as its task."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Final

from ..protocol import jsontext
from ..protocol.codec import dump_raw, load
from ..protocol.content import as_parts, checked
from ..protocol.errors import TaskNotFoundError
from ..protocol.fold import fold, state_after
from ..protocol.messages import (
    Artifact,
    Event,
    Message,
    Metadata,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
    random_hex,
)
from ..protocol.states import TRANSITIONS, TaskState
from ..store.base import Store
from ..store.records import Entry, Phase, TaskRow
from ..store.records import now as now

EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_OUTLINE_NOTE: Final = "outline"


@lru_cache(maxsize=8)  # neighbouring events often share a millisecond
def as_datetime(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=milliseconds)


def new_fence() -> str:
    return random_hex()


def entry_for(event: Event, seq: int) -> Entry:
    """The one time an event is serialised: the store and every listener get these bytes."""
    body = jsontext.encode(dump_raw(StreamResponse.of(event)))
    return Entry(seq, state_after(event), body, event)


def event_in(entry: Entry) -> Event:
    return entry.event or load(StreamResponse, json.loads(entry.body)).event


def read_task(store: Store, row: TaskRow, *, artifacts: bool = True) -> Task:
    """The task as it was when the row was read."""
    if not artifacts and row.phase is Phase.COMPACTED:
        outline = store.notes(row.id).get(_OUTLINE_NOTE)
        if outline is not None:
            return load(Task, json.loads(outline))
    task = fold(None, map(event_in, store.log(row, artifacts=artifacts)))
    if task is None:
        raise TaskNotFoundError(metadata={"taskId": row.id})
    if not artifacts:
        task.artifacts = []
    return task


def outline_note(task: Task, snapshot: Entry) -> dict[str, bytes]:
    """The task without its artifacts, if they are the bulk of it, so that listings skip them."""
    outline = jsontext.encode(dump_raw(replace(task, artifacts=[])))
    return {_OUTLINE_NOTE: outline} if 2 * len(outline) < len(snapshot.body) else {}


def agent_message(content: object, context_id: str, task_id: str = "") -> Message:
    message = checked(content if isinstance(content, Message) else Message(parts=as_parts(content)))
    message.role, message.context_id, message.task_id = Role.AGENT, context_id, task_id
    return message


def chunk(row: TaskRow, artifact: Artifact, append: bool, last: bool) -> TaskArtifactUpdateEvent:
    return TaskArtifactUpdateEvent(
        task_id=row.id, context_id=row.context_id, artifact=artifact, append=append, last_chunk=last
    )


def move(
    row: TaskRow, state: TaskState, message: Message | None = None, metadata: Metadata | None = None
) -> tuple[TaskRow, Entry]:
    """The row after a status update, and the update's entry.

    Every state but WORKING takes the task out of its owner's hands.
    """
    if state not in TRANSITIONS[row.state]:
        raise RuntimeError(f"A task cannot go from {row.state} to {state}.")
    updated = max(now(), row.updated)
    status = TaskStatus(state=state, message=message, timestamp=as_datetime(updated))
    event = TaskStatusUpdateEvent(
        task_id=row.id, context_id=row.context_id, status=status, metadata=metadata
    )
    if state is TaskState.WORKING:
        row = row._replace(state=state, updated=updated, seq=row.seq + 1)
    else:
        phase = Phase.ENDED if state.ended else Phase.PAUSED if state.paused else Phase.WAITING
        row = row._replace(
            state=state, updated=updated, seq=row.seq + 1, phase=phase, owner="", fence=new_fence()
        )
    return row, entry_for(event, row.seq)
