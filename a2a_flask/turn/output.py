"""All that a handler shows its caller goes through here. A run from the top repeats none of it."""

import hashlib
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Final

from msgspec import Struct

from ..log.claim import Claim
from ..log.entries import TextChunks
from ..protocol import jsontext
from ..protocol.codec import dump_raw
from ..protocol.fold import WITHDRAWN_ARTIFACTS, fold, growth, is_plain
from ..protocol.messages import (
    Artifact,
    Event,
    Message,
    Part,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from ..protocol.states import TaskState
from .journal.frames import Frame

_END: Final = Part(text="")


def chunk_of(artifact: Artifact, append: bool, last_chunk: bool) -> TaskArtifactUpdateEvent:
    return TaskArtifactUpdateEvent(
        task_id="", context_id="", artifact=artifact, append=append, last_chunk=last_chunk
    )


def fingerprint(sent: Message | Artifact) -> str:
    """Return a digest of the content, whatever its id."""
    document = {**dump_raw(sent), "messageId": None, "artifactId": None}
    return hashlib.blake2b(jsontext.encode(document, sort_keys=True), digest_size=8).hexdigest()


def _folded(chunks: list[TaskArtifactUpdateEvent]) -> Artifact:
    if len(chunks) == 1:
        return chunks[0].artifact
    task = fold(None, chunks)
    assert task is not None
    return task.artifacts[0]


class Sent(Struct):
    """What listeners got from a stretch of the log. It is stored, to spare reading that again."""

    #: The stretch follows the first of these entries, and ends with the second.
    after: int = 0
    seq: int = 0
    #: By its id, whether each artifact has had its last chunk.
    closed: dict[str, bool] = {}
    #: By fingerprint, the ids under which a whole artifact was sent, and how often a progress note.
    wholes: dict[str, list[str]] = {}
    progress: dict[str, int] = {}

    def add(self, events: Iterable[Event]) -> "Sent":
        for event in events:
            if isinstance(event, TaskArtifactUpdateEvent):
                self.closed[artifact_id := event.artifact.artifact_id] = event.last_chunk
                if event.last_chunk and not event.append:
                    self.wholes.setdefault(fingerprint(event.artifact), []).append(artifact_id)
            elif (
                isinstance(event, TaskStatusUpdateEvent)
                and event.status.state is TaskState.WORKING
                and event.status.message
            ):
                note = fingerprint(event.status.message)
                self.progress[note] = self.progress.get(note, 0) + 1
        return self


class _Echo:
    """An artifact as listeners have it, and how much of it this run has written again."""

    def __init__(self, stored: Artifact, closed: bool) -> None:
        self.stored = stored
        self.closed = closed
        self._parts = [part for part in stored.parts if part != _END]
        self.rewind()

    def rewind(self) -> None:
        self.chunks: list[TaskArtifactUpdateEvent] = []
        #: Plain text that follows those chunks.
        self._texts: list[str] = []
        self._index = self._offset = 0

    def add(self, chunk: TaskArtifactUpdateEvent) -> None:
        self._join_texts()
        self.chunks.append(chunk)

    def takes_text(self, text: str) -> bool:
        """Add a chunk of plain text if it comes next in what listeners have."""
        if is_next := self.continues_with(Part(text=text)):
            self._texts.append(text)
        return is_next

    def _join_texts(self) -> None:
        if texts := self._texts:
            self._texts, parts = [], [Part(text="".join(texts))]
            joined = Artifact(artifact_id=self.stored.artifact_id, parts=parts)
            self.chunks.append(chunk_of(joined, True, False))

    def continues_with(self, part: Part) -> bool:
        """Whether the part comes next in what listeners have. Text may be cut anywhere."""
        if self._index == len(self._parts):
            return False
        old, text = self._parts[self._index], part.text or ""
        if is_plain(old) and is_plain(part) and old.media_type == part.media_type:
            if not (old.text or "").startswith(text, self._offset):
                return False
            self._offset += len(text)
            if self._offset < len(old.text or ""):
                return True
        elif self._offset or part != old:
            return False
        self._index, self._offset = self._index + 1, 0
        return True

    def difference(self) -> TaskArtifactUpdateEvent | None:
        """Return the chunk that gives listeners what this run wrote, if they lack any of it."""
        self._join_texts()
        stored, mine, last = self.stored, _folded(self.chunks), self.chunks[-1].last_chunk
        if mine == stored and self.closed == last:
            return None
        if not self.closed and replace(mine, parts=stored.parts) == stored:
            more = [Part(text="")] if mine == stored else growth(stored.parts, mine.parts)
            if more:
                return chunk_of(Artifact(artifact_id=mine.artifact_id, parts=more), True, last)
        return chunk_of(mine, False, last)


class Replay:
    """Holds back each write that listeners already have, and lets through what differs."""

    def __init__(
        self,
        artifacts: Iterable[Artifact] = (),
        sent: Sent | None = None,
        kept: Container[str] = (),
    ) -> None:
        """Take a task's artifacts, what the earlier runs sent, and the ids from before them."""
        sent = sent or Sent()
        self.progress = Counter(sent.progress)
        self._wholes = sent.wholes
        self._last_whole: tuple[Artifact | None, list[str]] = None, []
        #: The artifacts that this run is expected to write again.
        self.echoes = {
            each.artifact_id: _Echo(each, sent.closed.get(each.artifact_id, False))
            for each in artifacts
            if each.artifact_id in sent.closed or each.artifact_id not in kept
        }

    def has_said(self, note: str) -> bool:
        """Whether listeners have this progress note. Each that they have excuses one repeat."""
        said = self.progress[note] > 0
        self.progress[note] -= said
        return said

    def ids_of(self, artifact: Artifact) -> list[str]:
        """Return the ids under which listeners were sent this very content."""
        known, ids = self._last_whole  # an artifact is looked up for its id, and again to be sent
        if known is not artifact and self._wholes:
            self._last_whole = _, ids = artifact, self._wholes.get(fingerprint(artifact), [])
        return ids

    def filter(self, chunk: TaskArtifactUpdateEvent) -> TaskArtifactUpdateEvent | None:
        """Return what to send for a chunk of one of the ``echoes``, if anything."""
        artifact = chunk.artifact
        echo = self.echoes[artifact.artifact_id]
        if not chunk.append:
            echo.rewind()
        echo.add(chunk)
        if not chunk.last_chunk:
            if all(map(echo.continues_with, artifact.parts)):
                return None
        elif not chunk.append and artifact.artifact_id in (ids := self.ids_of(artifact)):
            # It may be a draft, which this run too will replace.
            ids.remove(artifact.artifact_id)
            return None
        return self.echoes.pop(artifact.artifact_id).difference()

    def expect_again(self, artifact_id: str, chunks: list[TaskArtifactUpdateEvent]) -> None:
        """Note that a step which wrote these chunks will be tried again."""
        if echo := self.echoes.get(artifact_id):
            echo.rewind()
        elif chunks:
            self.echoes[artifact_id] = _Echo(_folded(chunks), chunks[-1].last_chunk)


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
        frame.check()
        echo = self._replay.echoes.get(chunks.artifact_id)
        self.unfinished.add(chunks.artifact_id)
        if frame.keeps_chunks or (echo and not echo.takes_text(text)):
            self.send(frame, chunks.artifact(text), append=True, last_chunk=False)
        elif not echo:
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
