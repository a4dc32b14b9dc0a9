"""Writing an artifact chunk by chunk."""

from dataclasses import replace
from types import TracebackType
from typing import Self

from ..hosting.calls import Lock
from ..log.entries import TextChunks
from ..protocol.content import Content, as_parts
from ..protocol.messages import Artifact, Part
from .attempt import Attempt
from .journal.frames import MisuseError


class ArtifactWriter:
    """One chunked artifact. Use it in a ``with`` block, or leave it for the turn's end to close."""

    def __init__(self, attempt: Attempt, header: Artifact) -> None:
        self._attempt = attempt
        self._header = header
        self._id = ""
        self._text_chunks: TextChunks | None = None
        self._lock = Lock()
        self._frame = attempt.journal.frame
        self._frame.open_artifacts[self] = None

    def write(self, content: Content | None) -> None:
        """Send one chunk. None and the empty string, common in an LLM's stream, are skipped."""
        attempt = self._attempt
        attempt.claim.check()
        if self not in self._frame.open_artifacts:
            raise ValueError("This artifact is closed.")
        if (frame := attempt.journal.frame).key and frame is not self._frame:
            mistake = MisuseError(
                f"Step {frame.name!r} writes to an artifact that was opened outside it, and a "
                "later run would lack those chunks. Open the artifact inside the step."
            )
            attempt.journal.fail(mistake)
        if content is None or (isinstance(content, str) and not content):
            return
        if self._text_chunks and isinstance(content, str):
            attempt.output.send_text(self._frame, self._text_chunks, content)
            return
        parts = as_parts(content)
        if self._id or not self._begin(parts):
            chunk = Artifact(artifact_id=self._id, parts=parts)
            attempt.output.send(self._frame, chunk, append=True, last_chunk=False)

    def _begin(self, parts: list[Part]) -> bool:
        """Send the first chunk. False if another thread has."""
        with self._lock:
            if self._id:
                return False
            output = self._attempt.output
            first = replace(self._header, artifact_id=output.next_id(self._frame), parts=parts)
            output.send(self._frame, first, append=False, last_chunk=False)
            self._id = first.artifact_id
            self._text_chunks = TextChunks(self._attempt.claim.row, self._id)
            return True

    def close(self) -> None:
        """Mark the end. An artifact that got no chunk is not created."""
        with self._lock:
            if self._id and self in self._frame.open_artifacts:
                # The protocol has no artifact without parts, so an empty text carries the mark.
                end = Artifact(artifact_id=self._id, parts=[Part(text="")])
                self._attempt.output.send(self._frame, end, append=True, last_chunk=True)
            self._frame.open_artifacts.pop(self, None)

    def _withdraw(self) -> None:
        self._frame.open_artifacts.pop(self, None)
        if self._id:
            self._frame.artifacts.pop(self._id, None)
            self._attempt.output.withdraw([self._id])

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
            self._frame.open_artifacts.pop(self, None)
