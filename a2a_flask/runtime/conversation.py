"""A context's tasks as the messages of one conversation."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from ..protocol import jsontext
from ..protocol.codec import dump_raw, load
from ..protocol.messages import Artifact, Message, Role, Task
from ..store.base import PAGE, Store
from ..store.records import Change, Phase, Position, Search, TaskRow
from .origins import Origins, read_with_origins
from .writer import Write

if TYPE_CHECKING:
    from .runtime import Runtime

_NOTE: Final = "exchanges"
_LONG_LOG: Final = 50
_MAX_NOTE_BYTES: Final = 1024 * 1024


def matching_rows(store: Store, search: Search) -> Iterator[TaskRow]:
    position = None
    while True:
        page = store.search(search, position, PAGE)
        yield from page
        if len(page) < PAGE:
            return
        position = Position(page[-1].updated, page[-1].id)


def read_exchanges(runtime: "Runtime", row: TaskRow) -> list[Message]:
    """A streamed answer is folded once and noted, or every later turn would parse each chunk."""
    is_long = row.phase is Phase.ENDED and row.seq > _LONG_LOG
    if is_long and (note := runtime.store.notes(row.id).get(_NOTE)):
        return [load(Message, message) for message in json.loads(note)]
    messages = exchanges(*read_with_origins(runtime.store, row))
    if is_long:
        note = jsontext.encode(list(map(dump_raw, messages)))
        if len(note) <= _MAX_NOTE_BYTES:
            runtime.writer.enqueue(Write(Change(row, row.fence, row.seq, notes={_NOTE: note})))
    return messages


def exchanges(task: Task, origins: Origins) -> list[Message]:
    """A task's history, with each turn's artifacts after the message that began the turn."""
    made_in: dict[int, list[Artifact]] = {}
    for artifact in task.artifacts:
        origin = origins.get(artifact.artifact_id)
        made_in.setdefault(origin.turn if origin else 1, []).append(artifact)
    messages, turn = [], 0
    for message in task.history:
        messages.append(message)
        if message.role is Role.USER:
            turn += 1
            messages += (_as_message(artifact, task) for artifact in made_in.get(turn, ()))
    return messages


def _as_message(artifact: Artifact, task: Task) -> Message:
    return Message(
        message_id=f"{task.id}/{artifact.artifact_id}",
        context_id=task.context_id,
        task_id=task.id,
        role=Role.AGENT,
        parts=artifact.parts,
    )
