"""Another agent's events, passed on as a turn's own."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from ..protocol.fold import growth, withdrawn_artifacts
from ..protocol.messages import Artifact, Event, Message, Part, Role, Task, TaskArtifactUpdateEvent
from ..protocol.states import AT_REST
from .attempt import Attempt


class Relay:
    """Writes the artifacts and progress of another agent's task to our own."""

    def __init__(self, attempt: Attempt, name: str) -> None:
        self._attempt = attempt
        self._frame = attempt.journal.frame
        self._name = name
        #: What the last snapshot showed, or earlier exchanges have relayed.
        self._known: dict[str, Artifact] = {}
        self._relayed: dict[str, None] = {}

    def resume(self, theirs: Task, ours: Task, relayed: Container[str]) -> None:
        """Go on from what our task has of theirs, so that an artifact which grows stays one."""
        copies = {each.artifact_id: each for each in ours.artifacts}
        for artifact_id, artifact in _by_id(theirs).items():
            if copy := copies.get(own_id := self._own_id(artifact_id)):
                self._known[artifact_id] = replace(copy, artifact_id=artifact_id)
                self._relayed[own_id] = None
            elif artifact_id in relayed:  # under another name, by stored format 2
                self._known[artifact_id] = artifact
        self._attempt.output.keep(list(self._relayed), [])
        self._frame.adopt(list(self._relayed), [])

    def pass_on(self, event: Event) -> None:
        if isinstance(event, TaskArtifactUpdateEvent):
            self._known.pop(event.artifact.artifact_id, None)
            self._send(event.artifact, event.append, event.last_chunk)
        elif isinstance(event, Task):
            self._catch_up(_by_id(event), whole=event.state in AT_REST)
        elif not isinstance(event, Message):
            self._withdraw(list(map(self._own_id, withdrawn_artifacts(event))))
            note = event.status.message
            if note and note.role is Role.AGENT and event.status.state not in AT_REST:
                self._attempt.output.progress(self._frame, self._attempt.say(note.parts))

    def keep(self) -> None:
        """Not every agent marks an artifact's end."""
        self._attempt.output.unfinished.difference_update(self._relayed)

    def _catch_up(self, artifacts: dict[str, Artifact], *, whole: bool) -> None:
        present = set(map(self._own_id, artifacts))
        self._withdraw([own_id for own_id in self._relayed if own_id not in present])
        for artifact_id, artifact in artifacts.items():
            known, self._known[artifact_id] = self._known.get(artifact_id), artifact
            if known != artifact:
                relayed = self._own_id(artifact_id) in self._relayed
                more = growth(known.parts, artifact.parts) if known and relayed else []
                self._send(replace(artifact, parts=more or artifact.parts), bool(more), whole)

    def _own_id(self, artifact_id: str) -> str:
        return f"{self._name}-{artifact_id}"

    def _send(self, artifact: Artifact, append: bool, last_chunk: bool) -> None:
        own_id = self._own_id(artifact.artifact_id)
        own = replace(artifact, artifact_id=own_id, parts=artifact.parts or [Part(text="")])
        append = append and own_id in self._relayed
        self._attempt.output.send(self._frame, own, append=append, last_chunk=last_chunk)
        self._relayed[own_id] = None

    def _withdraw(self, own_ids: list[str]) -> None:
        for own_id in own_ids:
            self._relayed.pop(own_id, None)
        self._attempt.output.withdraw(own_ids)


def _by_id(task: Task) -> dict[str, Artifact]:
    """Some agents leave ids empty, or repeat them."""
    seen: Counter[str] = Counter()
    artifacts = {}
    for artifact in task.artifacts:
        repeats = seen[artifact.artifact_id]
        seen[artifact.artifact_id] += 1
        unique = f"{artifact.artifact_id}#{repeats}" if repeats else artifact.artifact_id
        artifacts[unique] = replace(artifact, artifact_id=unique)
    return artifacts
