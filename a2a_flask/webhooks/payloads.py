"""What the next delivery to a webhook holds."""

from dataclasses import replace
from typing import Final, NamedTuple

from ..log.entries import entry_for, event_in
from ..log.snapshots import read_task
from ..protocol import jsontext, legacy
from ..protocol.codec import dump_raw
from ..protocol.fold import fold
from ..protocol.messages import StreamResponse, TaskArtifactUpdateEvent
from ..protocol.operations import LEGACY_VERSION
from ..protocol.states import AT_REST
from ..store.base import Store
from ..store.records import Entry, Webhook

#: Under the 100 kB that some receivers take by default: a post that is refused blocks the rest.
_MERGED_BYTES: Final = 64 * 1024


class Payload(NamedTuple):
    #: The last entry that it covers.
    seq: int
    #: None if the receiver is to be told nothing of those entries.
    body: bytes | None


def next_payload(store: Store, webhook: Webhook, version: str) -> Payload | None:
    """A delivery that was tried before comes out the same, so that receivers can drop repeats."""
    entries = store.entries(webhook.task_id, webhook.delivered)
    if not entries:
        return None
    if webhook.sending > webhook.delivered:
        # After compaction there is just the snapshot, which lies beyond.
        entries = [entry for entry in entries if entry.seq <= webhook.sending] or entries
    if version == LEGACY_VERSION:
        return _whole_task(store, webhook.task_id, entries)
    return _merged_chunks(entries) or Payload(entries[0].seq, entries[0].body)


def _merged_chunks(entries: list[Entry]) -> Payload | None:
    chunks: list[TaskArtifactUpdateEvent] = []
    size = 0
    for entry in entries:
        size += len(entry.body)
        event = event_in(entry) if not entry.state and size <= _MERGED_BYTES else None
        if not isinstance(event, TaskArtifactUpdateEvent):
            break
        if chunks and not (event.append and _same_artifact(event, chunks[0])):
            break
        chunks.append(event)
    joined = fold(None, chunks)
    if len(chunks) < 2 or joined is None:
        return None
    merged = replace(chunks[0], artifact=joined.artifacts[0], last_chunk=chunks[-1].last_chunk)
    seq = entries[len(chunks) - 1].seq
    return Payload(seq, entry_for(merged, seq).body)


def _same_artifact(one: TaskArtifactUpdateEvent, other: TaskArtifactUpdateEvent) -> bool:
    return one.artifact.artifact_id == other.artifact.artifact_id


def _whole_task(store: Store, task_id: str, entries: list[Entry]) -> Payload | None:
    """Protocol 0.3 posts the task itself. That is done at each status, not at each chunk."""
    statuses = [entry for entry in entries if entry.state]
    if not statuses:
        return Payload(entries[-1].seq, None)
    # Of a backlog of progress notes, only the last is worth a whole task.
    seq = next((entry for entry in statuses if entry.state in AT_REST), statuses[-1]).seq
    row = store.task(task_id)
    if row is None:
        return None
    task = read_task(store, row, up_to=seq)
    return Payload(
        seq, jsontext.encode(legacy.downgrade_event(dump_raw(StreamResponse(task=task))))
    )
