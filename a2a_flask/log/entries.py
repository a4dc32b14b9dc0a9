"""Events as the entries of a log, and back."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Final

import msgspec

from ..protocol import jsontext
from ..protocol.codec import dump_raw, load
from ..protocol.content import as_parts, checked
from ..protocol.messages import (
    Artifact,
    Event,
    Message,
    Metadata,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from ..protocol.states import TaskState
from ..store.records import Entry, TaskRow

EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND: Final = timedelta(milliseconds=1)

#: The member of a ``StreamResponse`` in which each kind of event travels.
_MEMBERS: Final = {
    Task: "task",
    Message: "message",
    TaskStatusUpdateEvent: "statusUpdate",
    TaskArtifactUpdateEvent: "artifactUpdate",
}


@lru_cache(maxsize=8)  # neighbouring events often share a millisecond
def as_datetime(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=milliseconds)


def entry_for(event: Event, seq: int) -> Entry:
    """Serialise an event. That is done once: the store and every subscriber get these bytes."""
    body = jsontext.encode_checked({_MEMBERS[type(event)]: dump_raw(event)})
    if isinstance(event, (Task, TaskStatusUpdateEvent)):
        return Entry(seq, event.status.state, body, event)
    return Entry(seq, TaskState.UNSPECIFIED, body, event)


def event_in(entry: Entry) -> Event:
    return entry.event or load(StreamResponse, jsontext.parse(entry.body)).event


def status_entry(
    row: TaskRow, message: Message | None = None, metadata: Metadata | None = None
) -> Entry:
    """Return the status update that announces the move which made this row."""
    status = TaskStatus(state=row.state, message=message, timestamp=as_datetime(row.updated))
    event = TaskStatusUpdateEvent(
        task_id=row.id, context_id=row.context_id, status=status, metadata=metadata
    )
    return entry_for(event, row.seq)


def chunk_entry(row: TaskRow, artifact: Artifact, append: bool, last: bool) -> Entry:
    """Return the artifact update that is this row's last entry."""
    event = TaskArtifactUpdateEvent(
        task_id=row.id, context_id=row.context_id, artifact=artifact, append=append, last_chunk=last
    )
    return entry_for(event, row.seq)


class TextChunks:
    """Makes the entries that add plain text to one artifact, from a template of their bytes."""

    def __init__(self, row: TaskRow, artifact_id: str) -> None:
        self.artifact_id = artifact_id
        empty = chunk_entry(row, self.artifact(""), append=True, last=False)
        self._before, _, self._after = empty.body.rpartition(b'""')

    def artifact(self, text: str) -> Artifact:
        return Artifact(artifact_id=self.artifact_id, parts=[Part(text=text)])

    def entry(self, seq: int, text: str) -> Entry:
        body = b"".join((self._before, jsontext.encode_checked(text), self._after))
        return Entry(seq, TaskState.UNSPECIFIED, body)


def agent_message(content: object, context_id: str, task_id: str = "") -> Message:
    """Return content, or an author's own message, as a checked message from the agent."""
    if isinstance(content, str):  # only its part needs a check
        message = Message(parts=as_parts(Part(text=content)))
    else:
        given = content if isinstance(content, Message) else Message(parts=as_parts(content))
        message = checked(given)
    message.role, message.context_id, message.task_id = Role.AGENT, context_id, task_id
    return message


class _Exactly(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """A JSON object with these members and no others."""


class _Text(_Exactly):
    text: str
    media_type: str = ""


class _Artifact(_Exactly):
    artifact_id: str
    parts: tuple[_Text]


class _Update(_Exactly):
    task_id: str
    context_id: str
    artifact: _Artifact
    append: bool


class _Body(_Exactly):
    artifact_update: _Update


_decode: Final = msgspec.json.Decoder(_Body).decode


def join_runs(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield entries that fold to the same task. A run has its first chunk's number, and no body."""
    run: list[_Update] = []
    began, target = 0, None
    for entry in entries:
        update = _plain_chunk(entry)
        goes_to = update and (update.artifact.artifact_id, update.artifact.parts[0].media_type)
        if goes_to != target:
            if run:
                yield _joined(began, run)
            run, began, target = [], entry.seq, goes_to
        if update:
            run.append(update)
        else:
            yield entry
    if run:
        yield _joined(began, run)


def _plain_chunk(entry: Entry) -> _Update | None:
    """Return the entry's update if all that it does is to append some text."""
    if not entry.body.endswith(b'"append":true}}'):
        return None
    try:
        return _decode(entry.body).artifact_update
    except msgspec.ValidationError:
        return None


def _joined(seq: int, run: list[_Update]) -> Entry:
    first, text = run[0], "".join([update.artifact.parts[0].text for update in run])
    part = Part(text=text, media_type=first.artifact.parts[0].media_type)
    artifact = Artifact(artifact_id=first.artifact.artifact_id, parts=[part])
    event = TaskArtifactUpdateEvent(
        task_id=first.task_id, context_id=first.context_id, artifact=artifact, append=True
    )
    return Entry(seq, TaskState.UNSPECIFIED, b"", event)
