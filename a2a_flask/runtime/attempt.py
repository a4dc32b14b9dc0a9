"""One start of a turn, from the inside: what it was given, and what it has made so far."""

import itertools
import threading
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import TYPE_CHECKING, Any, Final, Self

from ..protocol import jsontext
from ..protocol.content import Content, as_parts
from ..protocol.messages import Artifact, Message, Part, Task
from ..store.records import Entry
from . import log
from .claim import Claim
from .incoming import Envelope
from .origins import Origins
from .outcomes import Outcome
from .writer import Write

if TYPE_CHECKING:
    from .runtime import Runtime

ENVELOPE_NOTE: Final = "envelope"
SAVED_NOTE: Final = "saved"


@dataclass
class Saved:
    """What a checkpoint or a pause keeps for later attempts and turns."""

    memory: dict[str, Any] = field(default_factory=dict)
    #: Where the log ended then, and which artifacts were half written.
    seq: int = 0
    unfinished: list[str] = field(default_factory=list)
    #: For each agent that was delegated to and asked a question, what its answer needs.
    delegated: dict[str, Any] = field(default_factory=dict)

    def not_kept(self, origins: Origins) -> list[str]:
        """The artifacts that a retry withdraws."""
        unfinished = set(self.unfinished)
        return [name for name, made in origins.items() if made.seq > self.seq or name in unfinished]

    def changed_since(self, then: Task, now: Task, origins: Origins) -> list[Artifact]:
        """The artifacts that were whole at the checkpoint, and that a retry must put back."""
        withdrawn, unfinished = set(self.not_kept(origins)), set(self.unfinished)
        kept = {a.artifact_id: a for a in now.artifacts if a.artifact_id not in withdrawn}
        whole = (a for a in then.artifacts if a.artifact_id not in unfinished)
        return [artifact for artifact in whole if kept.get(artifact.artifact_id) != artifact]


class Attempt:
    def __init__(
        self,
        runtime: "Runtime",
        claim: Claim,
        start: list[Entry],
        task: Task,
        origins: Origins,
        envelope: Envelope,
        saved: Saved,
        stored_notes: dict[str, bytes],
    ) -> None:
        self.runtime = runtime
        self.claim = claim
        self.start = start
        #: As it was just before the attempt's own first entries, ``start``.
        self.task = task
        #: Of the artifacts that it keeps from then.
        self.origins = origins
        self.envelope = envelope
        self.saved = saved
        self.stored_notes = stored_notes
        #: To be written with the next checkpoint.
        self.unsaved_notes: dict[str, bytes] = {}
        self.unfinished: set[str] = set()
        self.open_artifacts: dict[ArtifactWriter, None] = {}
        #: How often each request has been delegated.
        self.delegations: dict[str, int] = {}
        self._numbers = itertools.count(1)

    def next_artifact_id(self) -> str:
        """The same in every attempt, so that a retry's artifact replaces its forerunner's.

        And in no other task, whose artifacts a handler may pass on beside its own.
        """
        while True:
            new = f"{self.task.id[-12:]}-{self.claim.row.turn}-{next(self._numbers)}"
            if new not in self.origins:
                return new

    def send(self, artifact: Artifact, *, append: bool, last_chunk: bool) -> None:
        self.unfinished.add(artifact.artifact_id)
        self.claim.append(log.chunk(self.claim.row, artifact, append, last_chunk))
        if last_chunk:
            self.unfinished.discard(artifact.artifact_id)

    def close_artifacts(self) -> None:
        for writer in list(self.open_artifacts):
            writer.close()

    def say(self, content: Content | Message) -> Message:
        return log.agent_message(content, self.task.context_id, self.task.id)

    def finish(self, outcome: Outcome) -> Write:
        message = None if outcome.message is None else self.say(outcome.message)
        if not outcome.state.paused:
            return self.claim.finish(outcome.state, message, {})
        # The caller is shown all that there is, so the next turn withdraws nothing.
        self.unfinished.clear()
        self.unsaved_notes.clear()
        return self.claim.finish(outcome.state, message, self.notes())

    def notes(self) -> dict[str, bytes]:
        saved = vars(replace(self.saved, seq=self.claim.row.seq, unfinished=list(self.unfinished)))
        try:
            jsontext.check(saved)
        except (TypeError, ValueError) as error:
            raise type(error)(f"turn.memory must be JSON: {error}.") from None
        unsaved = {name: self.unsaved_notes.pop(name) for name in list(self.unsaved_notes)}
        return {**unsaved, SAVED_NOTE: jsontext.encode(saved)}


class ArtifactWriter:
    """One chunked artifact. Use it in a ``with`` block, or leave it for the turn's end to close."""

    def __init__(self, attempt: Attempt, header: Artifact) -> None:
        self._attempt = attempt
        self._header = header
        self._id = ""
        self._lock = threading.Lock()
        attempt.open_artifacts[self] = None

    def write(self, content: Content | None) -> None:
        """Send one chunk. None and the empty string, common in an LLM's stream, are skipped."""
        attempt = self._attempt
        attempt.claim.check()
        if self not in attempt.open_artifacts:
            raise ValueError("This artifact is closed.")
        if content is None or (isinstance(content, str) and not content):
            return
        parts = as_parts(content)
        if self._id or not self._begin(parts):
            attempt.send(Artifact(artifact_id=self._id, parts=parts), append=True, last_chunk=False)

    def _begin(self, parts: list[Part]) -> bool:
        """Send the first chunk. False if another thread has."""
        with self._lock:
            if self._id:
                return False
            first = replace(self._header, artifact_id=self._attempt.next_artifact_id(), parts=parts)
            self._attempt.send(first, append=False, last_chunk=False)
            self._id = first.artifact_id
            return True

    def close(self) -> None:
        """Mark the end. An artifact that got no chunk is not created."""
        with self._lock:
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
