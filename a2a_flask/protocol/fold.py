"""Events to a task: the one function by which the store and the client both know a task."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final

from .messages import (
    Artifact,
    Event,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from .states import AT_REST, TaskState

#: In a status update's metadata: the ids of a dead attempt's artifacts, which a retry withdraws.
WITHDRAWN_ARTIFACTS: Final = "urn:a2a-flask:withdrawn-artifacts:v1"


def fold(task: Task | None, events: Iterable[Event]) -> Task | None:
    """The task after some more events. Nothing passed in is changed.

    Its cost is linear in the events: appended plain text is joined once, at the end.
    """
    history = list(task.history) if task else []
    drafts, status = _drafts(task), None
    for event in events:
        if isinstance(event, Task):
            task, history, drafts, status = event, list(event.history), _drafts(event), None
        elif isinstance(event, Message):
            history.append(event)
        else:
            if task is None:
                task = Task(id=event.task_id, context_id=event.context_id, status=TaskStatus())
            if isinstance(event, TaskArtifactUpdateEvent):
                _add_chunk(drafts, event)
            else:
                for artifact_id in withdrawn_artifacts(event):
                    drafts.pop(artifact_id, None)
                status = _record(event.status, history)
    if task is None:
        return None
    return Task(
        id=task.id,
        context_id=task.context_id,
        status=status or task.status,
        artifacts=[draft.finish() for draft in drafts.values()],
        history=history,
        metadata=task.metadata,
    )


def with_history(task: Task, length: int | None) -> Task:
    return (
        task if length is None else replace(task, history=task.history[-length:] if length else [])
    )


def withdrawn_artifacts(event: TaskStatusUpdateEvent) -> list[str]:
    ids = event.metadata.get(WITHDRAWN_ARTIFACTS) if event.metadata else None
    return [str(artifact_id) for artifact_id in ids] if isinstance(ids, list) else []


def state_after(event: Event) -> TaskState:
    """The state that an event puts its task in; UNSPECIFIED if it says nothing of that."""
    if isinstance(event, (Task, TaskStatusUpdateEvent)):
        return event.status.state
    return TaskState.UNSPECIFIED


def _record(status: TaskStatus, history: list[Message]) -> TaskStatus:
    """Replies, questions and last words join the history. Progress notes do not."""
    message = status.message
    if message is None:
        return status
    if message.role is Role.USER:
        history.append(message)
        return replace(status, message=None)
    if status.state in AT_REST and history[-1:] != [message]:
        history.append(message)
    return status


class _Draft:
    """An artifact that may still grow."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._appended: list[Part] = []

    def extend(self, chunk: Artifact) -> None:
        self._appended += chunk.parts
        if chunk.metadata or chunk.name or chunk.description or chunk.extensions:
            old = self._artifact
            self._artifact = replace(
                old,
                name=chunk.name or old.name,
                description=chunk.description or old.description,
                metadata={**(old.metadata or {}), **(chunk.metadata or {})} or None,
                extensions=chunk.extensions or old.extensions,
            )

    def finish(self) -> Artifact:
        if not self._appended:
            return self._artifact
        runs: list[tuple[Part, list[str]]] = [(part, []) for part in self._artifact.parts]
        for part in self._appended:
            if runs and is_plain(part):
                last, texts = runs[-1]
                if is_plain(last) and part.media_type == last.media_type:
                    texts.append(part.text or "")
                    continue
                # An empty chunk is there only to carry lastChunk.
                if not part.text:
                    continue
            runs.append((part, []))
        parts = [
            replace(part, text="".join([part.text or "", *texts])) if texts else part
            for part, texts in runs
        ]
        return replace(self._artifact, parts=parts)


def growth(old: list[Part], new: list[Part]) -> list[Part]:
    """The parts that make ``new`` when appended to ``old``. Empty if there are none such."""
    if not old or len(new) < len(old) or new[: len(old) - 1] != old[:-1]:
        return []
    last, grown, rest = old[-1], new[len(old) - 1], new[len(old) :]
    if grown == last:
        return rest
    text = grown.text or ""
    plain = all(p == Part(text=p.text or "", media_type=last.media_type) for p in (last, grown))
    if plain and text.startswith(last.text or ""):
        return [replace(grown, text=text[len(last.text or "") :]), *rest]
    return []


def is_plain(part: Part) -> bool:
    """Whether a part is text that is joined to its neighbours in an artifact."""
    return part.text is not None and not part.metadata and not part.filename


def _drafts(task: Task | None) -> dict[str, _Draft]:
    drafts: dict[str, _Draft] = {}
    for artifact in task.artifacts if task else ():
        # Some peers leave ids empty or repeat them; no artifact may be lost to that.
        taken = artifact.artifact_id in drafts
        drafts[f"{len(drafts)}\0" if taken else artifact.artifact_id] = _Draft(artifact)
    return drafts


def _add_chunk(drafts: dict[str, _Draft], event: TaskArtifactUpdateEvent) -> None:
    artifact = event.artifact
    if event.append and artifact.artifact_id in drafts:
        drafts[artifact.artifact_id].extend(artifact)
    else:
        drafts[artifact.artifact_id] = _Draft(artifact)
