"""When each of a task's artifacts was made. A ``Task`` does not say, but its log does."""

import json
from collections.abc import Iterator
from typing import Final, NamedTuple

from ..protocol import jsontext
from ..protocol.errors import TaskNotFoundError
from ..protocol.fold import fold, withdrawn_artifacts
from ..protocol.messages import Event, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..protocol.states import TaskState
from ..store.base import Store
from ..store.records import TaskRow
from .log import event_in

_NOTE: Final = "origins"


class Origin(NamedTuple):
    #: The entry that began the artifact.
    seq: int
    #: The turn that last wrote to it.
    turn: int


#: By artifact id.
Origins = dict[str, Origin]


def read_with_origins(store: Store, row: TaskRow) -> tuple[Task, Origins]:
    origins: Origins = {}

    def events() -> Iterator[Event]:
        turn = 0
        for entry in store.log(row):
            turn += entry.state is TaskState.SUBMITTED
            event = event_in(entry)
            if isinstance(event, TaskArtifactUpdateEvent):
                earlier = origins.get(artifact_id := event.artifact.artifact_id)
                origins[artifact_id] = Origin(earlier.seq if earlier else entry.seq, turn)
            elif isinstance(event, TaskStatusUpdateEvent):
                for artifact_id in withdrawn_artifacts(event):
                    origins.pop(artifact_id, None)
            elif entry.seq > 1 and row.turn > 1:  # the snapshot of a compacted log
                noted = json.loads(store.notes(row.id).get(_NOTE, b"{}"))
                origins.update((name, Origin(*origin)) for name, origin in noted.items())
            yield event

    task = fold(None, events())
    if task is None:
        raise TaskNotFoundError(metadata={"taskId": row.id})
    return task, origins


def origins_note(row: TaskRow, origins: Origins) -> dict[str, bytes]:
    """What compaction must keep. After a single turn, there is no doubt."""
    return {_NOTE: jsontext.encode(origins)} if origins and row.turn > 1 else {}
