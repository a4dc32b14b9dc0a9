"""All that a handler shows its caller goes through here, on its way to the claim."""

from collections.abc import Container, Iterable

from ...protocol.fold import WITHDRAWN_ARTIFACTS
from ...protocol.messages import Artifact, Message, TaskArtifactUpdateEvent
from ..eventlog.claim import Claim
from ..eventlog.entries import TextChunks
from .frames import Frame
from .replay import Replay, chunk_of, fingerprint


class Output:
    """Names a turn's artifacts, and sends its artifacts and progress, each only once."""

    def __init__(self, claim: Claim, replay: Replay, prefix: str, kept: Container[str]) -> None:
        #: The artifacts that are half written.
        self.unfinished: set[str] = set()
        self._claim = claim
        self._replay = replay
        self._prefix = prefix
        self._kept = kept

    def next_id(self, frame: Frame, whole: Artifact | None = None) -> str:
        """Return the id for a frame's next artifact.

        It is the same in every run, so a retry replaces what the last one wrote. No other task
        has it, since a handler may pass on another's artifacts beside its own.
        """
        prefix = f"{self._prefix}-{frame.key[-12:]}-" if frame.key else f"{self._prefix}-"
        # Threads and tasks finish in any order, so content is the better guide where it is known.
        known = iter(self._replay.ids_of(whole) if whole else ())
        while True:
            new = next(known, None) or f"{prefix}{next(frame.artifact_numbers)}"
            is_own = new.removeprefix(prefix).isdigit()
            if is_own and new not in self._kept and new not in frame.issued_ids:
                frame.issued_ids.add(new)
                return new

    def send(self, frame: Frame, artifact: Artifact, *, append: bool, last_chunk: bool) -> None:
        frame.check()
        artifact_id = artifact.artifact_id
        self.unfinished.add(artifact_id)
        if artifact_id in self._replay.echoes:
            self._claim.check()
            self._send_chunk(self._replay.filter(chunk_of(artifact, append, last_chunk)))
        else:
            self._claim.append(artifact, append=append, last_chunk=last_chunk)
        if last_chunk:
            self.unfinished.discard(artifact_id)
        if frame.key:
            chunks = frame.artifacts.setdefault(artifact_id, [])
            if frame.keeps_chunks:
                chunks.append(chunk_of(artifact, append, last_chunk))

    def send_text(self, frame: Frame, chunks: TextChunks, text: str) -> None:
        """Add plain text to an artifact that the frame has begun."""
        if frame.keeps_chunks or chunks.artifact_id in self._replay.echoes:
            self.send(frame, chunks.artifact(text), append=True, last_chunk=False)
        else:
            frame.check()
            self.unfinished.add(chunks.artifact_id)
            self._claim.append_text(chunks, text)

    def progress(self, frame: Frame, message: Message) -> None:
        frame.check()
        if frame.key or self._replay.progress:
            note = fingerprint(message)
            if frame.key:
                frame.progress.append(note)
            if self._replay.has_said(note):
                return self._claim.check()
        return self._claim.progress(message)

    def withdraw(self, artifact_ids: list[str]) -> None:
        for artifact_id in artifact_ids:
            self.unfinished.discard(artifact_id)
            self._replay.echoes.pop(artifact_id, None)
        if artifact_ids:
            self._claim.progress(None, {WITHDRAWN_ARTIFACTS: artifact_ids})

    def settle(self, artifact_ids: Iterable[str] | None = None) -> None:
        """Make these artifacts, or all, just what this run has written of them."""
        echoes, unwritten = self._replay.echoes, []
        if not echoes:
            return
        for artifact_id in list(echoes if artifact_ids is None else artifact_ids):
            if (echo := echoes.pop(artifact_id, None)) and echo.chunks:
                self._send_chunk(echo.difference())
            elif echo and artifact_id not in self._kept:
                unwritten.append(artifact_id)
        self.withdraw(unwritten)

    def expect_again(self, failed_try: Frame) -> None:
        self._replay.progress.update(failed_try.progress)
        for artifact_id, chunks in failed_try.artifacts.items():
            self._replay.expect_again(artifact_id, chunks)

    def keep(self, artifact_ids: list[str], progress: list[str]) -> None:
        """Let the output of a step that is skipped stand."""
        for artifact_id in artifact_ids:
            self._replay.echoes.pop(artifact_id, None)
        for note in progress:
            self._replay.has_said(note)

    def _send_chunk(self, chunk: TaskArtifactUpdateEvent | None) -> None:
        if chunk:
            self._claim.append(chunk.artifact, append=chunk.append, last_chunk=chunk.last_chunk)
