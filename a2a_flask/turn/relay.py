"""Another agent's events, passed on as a turn's own."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace

from ..log.notes import Record
from ..protocol.fold import growth, withdrawn_artifacts
from ..protocol.messages import Artifact, Event, Message, Part, Role, Task, TaskArtifactUpdateEvent
from ..protocol.states import AT_REST
from .attempt import Attempt
from .journal.format_2 import delegated_questions
from .output import fingerprint

#: An artifact's number of parts, the length of the last one's text, and its fingerprint.
Extent = tuple[int, int, str]


class Relay:
    """Writes the artifacts and progress of another agent's task to our own."""

    def __init__(self, attempt: Attempt, name: str, before: Task | None) -> None:
        self._attempt = attempt
        self._frame = attempt.journal.frame
        self._name = name
        #: What the last snapshot showed, or earlier turns have relayed.
        self._known = _by_id(before) if before else {}
        self._relayed: dict[str, None] = {}
        #: The artifacts whose beginning an earlier delegation has relayed.
        self._begun: set[str] = set()

    def recall(self, task: Task, relayed: Container[str], extents: Mapping[str, Extent]) -> None:
        """Note how much of a task was relayed when it paused. It may have gone on since."""
        self._known = {key: each for key, each in _by_id(task).items() if key in relayed}
        for artifact_id in self._known.keys() & extents.keys():
            count, length, digest = extents[artifact_id]
            artifact = self._known.pop(artifact_id)
            parts = artifact.parts[:count]
            if parts and (text := parts[-1].text):
                parts[-1] = replace(parts[-1], text=text[:length])
            if fingerprint(then := replace(artifact, parts=parts)) == digest:
                self._known[artifact_id] = then
                self._begun.add(artifact_id)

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
                relayed = self._own_id(artifact_id) in self._relayed or artifact_id in self._begun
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


def open_questions(stored: dict[str, bytes], records: dict[str, Record]) -> list[tuple[str, str]]:
    """Return the agent and the id of each task whose question has not been answered."""
    answered = {record.name for record in records.values() if record.value}
    asked = {
        key: record.detail["asks"] for key, record in records.items() if "asks" in record.detail
    }
    known = {task_id for _, task_id in asked.values()}
    older = [(agent, each["task"]) for agent, each in delegated_questions(stored).items()]
    unanswered = [tuple(asks) for key, asks in asked.items() if key not in answered]
    return unanswered + [each for each in older if each[1] not in known]


def extent_of(artifact: Artifact) -> Extent:
    last = artifact.parts[-1].text if artifact.parts else None
    return len(artifact.parts), len(last or ""), fingerprint(artifact)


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
