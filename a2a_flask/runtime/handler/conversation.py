"""A context's tasks as the messages of one conversation."""

from ...protocol.errors import TaskNotFoundError
from ...protocol.messages import Artifact, Message, Role, Task
from ...protocol.states import TaskState
from ...store.base import PAGE, Store
from ...store.records import Entry, Phase, Position, Scope, Search, TaskRow
from ..eventlog import notes
from ..eventlog.entries import event_in
from ..eventlog.folding import Origin, Origins
from ..eventlog.snapshots import read_task, read_with_origins
from ..lineage import retried_as
from ..notices import ends_with_notice


class Conversations:
    """Reads a caller's other tasks for a handler. One that is purged meanwhile is left out."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def rows(self, scope: Scope, context_id: str) -> list[TaskRow]:
        """Return the rows of a context's tasks, and of its direct messages."""
        searches = (Search(scope, context_id, answers=answers) for answers in (False, True))
        return [row for search in searches for row in self._all(search)]

    def task(self, scope: Scope, task_id: str) -> Task | None:
        row = self._store.task(task_id, scope)
        try:
            return read_task(self._store, row) if row else None
        except TaskNotFoundError:
            return None

    def exchanges(self, row: TaskRow) -> list[Message]:
        """Return a task as messages. One that was retried has none: its retry has them."""
        if retried_as(self._store, row):
            return []
        if row.phase is Phase.ANSWERED:
            asked = self._store.note(row.id, notes.QUESTION)
            entries = [Entry(0, row.state, asked), *self._store.log(row)] if asked else []
            return [each for each in map(event_in, entries) if isinstance(each, Message)]
        try:
            return exchanges(*read_with_origins(self._store, row))
        except TaskNotFoundError:
            return []

    def _all(self, search: Search) -> list[TaskRow]:
        rows: list[TaskRow] = []
        while True:
            position = Position(rows[-1].updated, rows[-1].id) if rows else None
            rows += (page := self._store.search(search, position, PAGE))
            if len(page) < PAGE:
                return rows


def exchanges(task: Task, origins: Origins) -> list[Message]:
    """A task's history, with each turn's artifacts after the message that began the turn.

    The server's own notice is left out, and so is what a failure cut short.
    """
    made_in: dict[int, list[Artifact]] = {}
    for artifact in task.artifacts:
        origin = origins.get(artifact.artifact_id, Origin(seq=1, turn=1))
        if not (origin.unfinished and task.state is TaskState.FAILED):
            made_in.setdefault(origin.turn, []).append(artifact)
    messages, turn = [], 0
    for message in task.history[:-1] if ends_with_notice(task) else task.history:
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
