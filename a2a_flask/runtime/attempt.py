"""One start of a turn, from the inside: what it was given, and what it has made so far."""

import itertools
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Any, Final, Self

from ..protocol import jsontext
from ..protocol.content import Content, as_parts
from ..protocol.messages import Artifact, Message, Part, Task, TaskArtifactUpdateEvent
from ..store.base import Store
from ..store.records import Entry
from . import log
from .claim import Claim
from .incoming import Envelope, artifact_id
from .outcomes import Outcome
from .writer import Write

ENVELOPE_NOTE: Final = "envelope"
SAVED_NOTE: Final = "saved"


@dataclass
class Saved:
    """What a checkpoint or a pause keeps for later attempts and turns."""

    memory: dict[str, Any] = field(default_factory=dict)
    #: The artifacts that were whole by then. A retry withdraws all others.
    artifacts: list[str] = field(default_factory=list)
    #: For each agent delegated to, the task of its that waits for an answer.
    delegated: dict[str, str] = field(default_factory=dict)


class Attempt:
    def __init__(
        self, store: Store, claim: Claim, task: Task, start: Entry, envelope: Envelope, saved: Saved
    ) -> None:
        self.store = store
        self.claim = claim
        #: As it was just before the attempt's own first entry, ``start``.
        self.task = task
        self.start = start
        self.envelope = envelope
        self.saved = saved
        self.whole_artifacts = dict.fromkeys(saved.artifacts)
        self.open_artifacts: dict[ArtifactWriter, None] = {}
        #: How often each content has been delegated.
        self.delegations: dict[str, int] = {}
        self._numbers = itertools.count(1)

    def next_artifact_id(self) -> str:
        while (
            new := artifact_id(self.claim.row.turn, next(self._numbers))
        ) in self.whole_artifacts:
            pass
        return new

    def send(self, artifact: Artifact, *, append: bool, last_chunk: bool) -> None:
        self.claim.append(
            TaskArtifactUpdateEvent(
                task_id=self.task.id,
                context_id=self.task.context_id,
                artifact=artifact,
                append=append,
                last_chunk=last_chunk,
            )
        )
        if last_chunk:
            self.whole_artifacts[artifact.artifact_id] = None

    def close_artifacts(self) -> None:
        for writer in list(self.open_artifacts):
            writer.close()

    def say(self, content: Content | Message) -> Message:
        return log.agent_message(content, self.task.context_id, self.task.id)

    def finish(self, outcome: Outcome) -> Write:
        message = None if outcome.message is None else self.say(outcome.message)
        return self.claim.finish(
            outcome.state, message, self.notes() if outcome.state.paused else {}
        )

    def notes(self) -> dict[str, bytes]:
        saved = vars(replace(self.saved, artifacts=list(self.whole_artifacts)))
        try:
            jsontext.check(saved)
        except (TypeError, ValueError) as error:
            raise type(error)(f"turn.memory must be JSON: {error}.") from None
        return {SAVED_NOTE: jsontext.encode(saved)}


class ArtifactWriter:
    """One chunked artifact. Use it in a ``with`` block, or leave it for the turn's end to close."""

    def __init__(self, attempt: Attempt, header: Artifact) -> None:
        self._attempt = attempt
        self._header = header
        self._id = ""
        attempt.open_artifacts[self] = None

    def write(self, content: Content | None) -> None:
        """Send one chunk. None and the empty string, common in an LLM's stream, are skipped."""
        attempt = self._attempt
        attempt.claim.check()
        if self not in attempt.open_artifacts:
            raise ValueError("This artifact is closed.")
        if content is None or content == "":
            return
        parts = as_parts(content)
        if self._id:
            attempt.send(Artifact(artifact_id=self._id, parts=parts), append=True, last_chunk=False)
        else:
            first = replace(self._header, artifact_id=attempt.next_artifact_id(), parts=parts)
            attempt.send(first, append=False, last_chunk=False)
            self._id = first.artifact_id

    def close(self) -> None:
        """Mark the end. An artifact that got no chunk is not created."""
        if self._id and self in self._attempt.open_artifacts:
            # The protocol has no artifact without parts, so an empty text carries the mark.
            end = Artifact(artifact_id=self._id, parts=[Part(text="")])
            self._attempt.send(end, append=True, last_chunk=True)
        self._attempt.open_artifacts.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self._attempt.open_artifacts.pop(self, None)
