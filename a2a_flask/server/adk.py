"""Streams for Google's ADK, which keeps only the update that closes an artifact."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from ..log.entries import entry_for, event_in
from ..log.snapshots import read_task
from ..log.subscription import Subscription
from ..protocol.fold import fold, withdrawn_artifacts
from ..protocol.messages import Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..protocol.states import PAUSED, TaskState
from ..store.records import Entry
from .call import Call

_EXTENSION: Final = "https://google.github.io/adk-docs/a2a/a2a-extension/"
_WITH_ANSWER: Final = PAUSED | {TaskState.COMPLETED}


def adapt(call: Call, subscription: Subscription, message: Message | None) -> None:
    """Close a stream's artifacts as ADK wants, if ADK is the caller or the settings say so."""
    wanted = call.runtime.settings.whole_last_chunk
    if wanted is None:
        parts = message.parts if message else ()
        marked = any("is_user_input" in part.metadata for part in parts if part.metadata)
        wanted = marked or _EXTENSION in call.asked_extensions
    if wanted:
        runtime = call.runtime

        def task_at(seq: int) -> Task:
            row = runtime.tasks.find(None, subscription.task_id)
            return read_task(runtime.store, row, up_to=seq)

        subscription.rewrite = _WholeLastChunks(task_at)


class _WholeLastChunks:
    """Rewrites one stream, so that the update which closes an artifact holds all of it.

    :param task_at: Reads the task as it was at an entry, for an artifact that began earlier than
        the stream.
    """

    def __init__(self, task_at: Callable[[int], Task]) -> None:
        self._task_at = task_at
        #: The updates so far of each artifact that is not closed.
        self._open: dict[str, list[TaskArtifactUpdateEvent]] = {}

    def __call__(self, entries: list[Entry], finished: bool) -> list[Entry]:
        shown = [self._rewritten(entry) for entry in entries]
        last = shown[-1]
        if finished and last.state in _WITH_ANSWER:
            # An artifact that is open at a pause, or that another agent never closed.
            shown[-1:-1] = [self._closing(each, last.seq - 1) for each in list(self._open)]
        return shown

    def _rewritten(self, entry: Entry) -> Entry:
        event = event_in(entry)
        if isinstance(event, TaskStatusUpdateEvent):
            for artifact_id in withdrawn_artifacts(event):
                self._open.pop(artifact_id, None)
        elif isinstance(event, Task):
            self._open.clear()
        elif isinstance(event, TaskArtifactUpdateEvent):
            artifact_id = event.artifact.artifact_id
            if not event.append:
                self._open[artifact_id] = []
            self._open.setdefault(artifact_id, []).append(event)
            if event.last_chunk and event.append:
                return self._closing(artifact_id, entry.seq)
            if event.last_chunk:
                del self._open[artifact_id]
        return entry

    def _closing(self, artifact_id: str, seq: int) -> Entry:
        updates = self._open.pop(artifact_id)
        task = self._task_at(seq) if updates[0].append else fold(None, updates)
        whole = {each.artifact_id: each for each in task.artifacts} if task else {}
        if artifact_id not in whole:
            return entry_for(updates[-1], seq)
        closing = replace(updates[-1], artifact=whole[artifact_id], append=False, last_chunk=True)
        return entry_for(closing, seq)
