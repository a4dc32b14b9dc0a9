"""The handler's view of its task."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import TracebackType
from typing import Any, Final, Self

from ..protocol import jsontext
from ..protocol.content import Content, as_parts, checked, clone, round_trip
from ..protocol.messages import Artifact, Message, Part, Role, Task, TaskArtifactUpdateEvent
from ..store.base import Store
from . import log
from .claim import Claim
from .incoming import Envelope, Incoming, artifact_id, exchanges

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


class Turn(Incoming):
    """One run of the handler, for one incoming message."""

    def __init__(
        self, store: Store, claim: Claim, task: Task, envelope: Envelope, saved: Saved
    ) -> None:
        message = next(m for m in reversed(task.history) if m.role is Role.USER)
        super().__init__(store, claim.row.scope, clone(message), envelope)
        #: 1, or more when the turn is run again after its process died.
        self.attempt = claim.row.attempt
        #: A JSON dict private to the task, saved at a pause and at each ``checkpoint()``.
        self.memory = saved.memory
        self._claim = claim
        self._task = task
        self._saved = saved
        self._whole = dict.fromkeys(saved.artifacts)
        self._open: dict[ArtifactWriter, None] = {}
        self._numbers = itertools.count(1)
        self._delegations: Counter[str] = Counter()

    @cached_property
    def task(self) -> Task:
        """The task as it was when the turn began."""
        return clone(self._task)

    @property
    def canceled(self) -> bool:
        """Whether the turn should stop: it was canceled, timed out or lost its task."""
        return self._claim.stopped.is_set()

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise ``TurnCanceled`` as soon as the turn is canceled."""
        self._claim.stopped.wait(max(seconds, 0))
        self._claim.check()

    def progress(self, content: Content | Message) -> None:
        """Tell listeners how the work is going. The note is not kept in the history."""
        self._claim.progress(log.agent_message(content, self._task.context_id, self._task.id))

    def artifact(
        self,
        content: Content | Artifact,
        *,
        name: str = "",
        description: str = "",
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Add a whole artifact to the task."""
        if isinstance(content, Artifact):
            artifact = checked(content)
        else:
            artifact = Artifact(parts=as_parts(content))
        if name or description or metadata:
            labels = round_trip(Artifact(name=name, description=description, metadata=metadata))
            artifact.name = labels.name or artifact.name
            artifact.description = labels.description or artifact.description
            artifact.metadata = labels.metadata or artifact.metadata
        artifact.artifact_id = artifact.artifact_id or self._next_artifact_id()
        self._send(artifact, append=False, last_chunk=True)

    def open_artifact(
        self, name: str = "", *, description: str = "", metadata: dict[str, Any] | None = None
    ) -> "ArtifactWriter":
        """Start an artifact that is written in chunks. Several may be open at once."""
        self._claim.check()
        header = Artifact(name=name, description=description, metadata=metadata)
        writer = ArtifactWriter(self, round_trip(header))
        self._open[writer] = None
        return writer

    def checkpoint(self) -> None:
        """Commit ``memory`` and the artifacts finished so far. A retry starts from there."""
        self._claim.save(self._notes())

    def conversation(self, limit: int | None = None) -> list[Message]:
        self._claim.check()
        return super().conversation(limit)

    def _earlier_in_this_task(self) -> list[Message]:
        messages = exchanges(clone(self._task))
        return messages[: max(i for i, m in enumerate(messages) if m.role is Role.USER)]

    def _notes(self) -> dict[str, bytes]:
        saved = vars(replace(self._saved, memory=self.memory, artifacts=list(self._whole)))
        try:
            jsontext.check(saved)
        except (TypeError, ValueError) as error:
            raise type(error)(f"turn.memory must be JSON: {error}.") from None
        return {SAVED_NOTE: jsontext.encode(saved)}

    def _next_artifact_id(self) -> str:
        ids = (artifact_id(self._claim.row.turn, number) for number in self._numbers)
        return next(new for new in ids if new not in self._whole)

    def _send(self, artifact: Artifact, *, append: bool, last_chunk: bool) -> None:
        self._claim.append(
            TaskArtifactUpdateEvent(
                task_id=self._task.id,
                context_id=self._task.context_id,
                artifact=artifact,
                append=append,
                last_chunk=last_chunk,
            )
        )
        if last_chunk:
            self._whole[artifact.artifact_id] = None

    def _close_artifacts(self) -> None:
        for writer in list(self._open):
            writer.close()


class ArtifactWriter:
    """One chunked artifact. Use it in a ``with`` block, or leave it for the turn's end to close."""

    def __init__(self, turn: Turn, header: Artifact) -> None:
        self._turn = turn
        self._header = header
        self._id = ""
        self._closed = False

    def write(self, content: Content | None) -> None:
        """Send one chunk. None and the empty string, common in an LLM's stream, are skipped."""
        self._turn._claim.check()
        if self._closed:
            raise ValueError("This artifact is closed.")
        if content is None or content == "":
            return
        parts = as_parts(content)
        if self._id:
            chunk = Artifact(artifact_id=self._id, parts=parts)
            self._turn._send(chunk, append=True, last_chunk=False)
        else:
            first = replace(self._header, artifact_id=self._turn._next_artifact_id(), parts=parts)
            self._turn._send(first, append=False, last_chunk=False)
            self._id = first.artifact_id

    def close(self) -> None:
        """Mark the end. An artifact that got no chunk is not created."""
        if self._id and not self._closed:
            # The protocol has no artifact without parts, so an empty text carries the mark.
            end = Artifact(artifact_id=self._id, parts=[Part(text="")])
            self._turn._send(end, append=True, last_chunk=True)
        self._abandon()

    def _abandon(self) -> None:
        self._closed = True
        self._turn._open.pop(self, None)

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
            self._abandon()
