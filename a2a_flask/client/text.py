"""Which of a task's text has been delivered, so that nothing is repeated, lost or wrong."""

from ..protocol.fold import withdrawn_artifacts
from ..protocol.messages import Artifact, Event, Message, Task, TaskArtifactUpdateEvent
from ..protocol.states import TaskState


class _Delivered:
    """One artifact's text as the caller has it."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0
        #: How much of it the artifact's present version has confirmed.
        self.confirmed = 0

    @property
    def in_doubt(self) -> bool:
        return self.confirmed < self._length

    def take(self, text: str) -> str | None:
        """The part of the text that is new. None if it contradicts what was delivered."""
        if self.in_doubt:
            if len(self._pieces) > 1:
                self._pieces = ["".join(self._pieces)]
            overlap = self._pieces[0][self.confirmed : self.confirmed + len(text)]
            if not text.startswith(overlap):
                return None
            self.confirmed += len(overlap)
            text = text[len(overlap) :]
        if text:
            self._pieces.append(text)
            self._length = self.confirmed = self._length + len(text)
        return text


class TextCursor:
    """Its methods return the pieces to deliver, or None if delivered text has been replaced."""

    def __init__(self, before: Task | None) -> None:
        """The artifacts of ``before``, which earlier turns made, are left out."""
        self._earlier = {a.artifact_id: a.text for a in before.artifacts} if before else {}
        self.restart()

    def restart(self) -> None:
        self._artifacts: dict[str, _Delivered] = {}
        self._said_anything = False

    def advance(self, event: Event) -> list[str] | None:
        if isinstance(event, TaskArtifactUpdateEvent):
            return self._chunk(event.artifact, event.append)
        if isinstance(event, Message):
            return self._unless_anything_was_said(event.text)
        if isinstance(event, Task):
            return self._snapshot(event)
        for artifact_id in withdrawn_artifacts(event):
            if artifact_id in self._artifacts:
                self._artifacts[artifact_id].confirmed = 0
        return []

    def finish(self, task: Task | None) -> list[str] | None:
        if any(delivered.in_doubt for delivered in self._artifacts.values()):
            return None
        answered = task and (task.state.paused or task.state is TaskState.COMPLETED)
        if task and answered and task.status.message:
            return self._unless_anything_was_said(task.status.message.text)
        return []

    def _unless_anything_was_said(self, text: str) -> list[str]:
        pieces = [text] if text and not self._said_anything else []
        self._said_anything = self._said_anything or bool(text)
        return pieces

    def _snapshot(self, task: Task) -> list[str] | None:
        for delivered in self._artifacts.values():
            delivered.confirmed = 0
        pieces, seen = [], set()
        for artifact in task.artifacts:
            if self._earlier.get(artifact.artifact_id) != artifact.text:
                if (new := self._chunk(artifact, artifact.artifact_id in seen)) is None:
                    return None
                pieces += new
                seen.add(artifact.artifact_id)
        return pieces

    def _chunk(self, artifact: Artifact, append: bool) -> list[str] | None:
        text = artifact.text
        delivered = self._artifacts.get(artifact.artifact_id)
        separator = ""
        if delivered is None:
            if not text:
                return []
            delivered = self._artifacts[artifact.artifact_id] = _Delivered()
            separator = "\n" if self._said_anything else ""
        if not append:
            delivered.confirmed = 0
        if (new := delivered.take(text)) is None:
            return None
        self._said_anything = True
        return [separator + new] if new else []
