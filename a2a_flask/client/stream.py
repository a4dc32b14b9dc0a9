"""A task's events as they happen, and its text with nothing repeated or lost."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from typing import Final, Self

from ..protocol.errors import TextReplacedError
from ..protocol.fold import withdrawn_artifacts
from ..protocol.messages import Artifact, Event, Message, Part, Task, TaskArtifactUpdateEvent
from ..protocol.states import TaskState
from .follower import Follower, Resumable

#: A retry that differs later than this is found out only when it has said as much again.
_HEAD_CHARACTERS: Final = 4096


class _Delivered:
    """One artifact's text as the caller has it: its beginning, its length and its digest."""

    def __init__(self) -> None:
        self._head = ""
        self._length = 0
        self._digest = hashlib.sha256()
        self.doubt()

    def doubt(self) -> None:
        """Begin another version of the artifact, which must say the same again."""
        self._confirmed = 0
        self._again = hashlib.sha256()

    @property
    def in_doubt(self) -> bool:
        return self._confirmed < self._length

    def take(self, text: str) -> str | None:
        """The part of the text that is new. None if it contradicts what was delivered."""
        if self.in_doubt:
            at = self._confirmed
            overlap, text = text[: self._length - at], text[self._length - at :]
            if not overlap.startswith(self._head[at : at + len(overlap)]):
                return None
            self._again.update(overlap.encode(errors="surrogatepass"))
            self._confirmed += len(overlap)
            if self._confirmed == self._length and self._again.digest() != self._digest.digest():
                return None
        if text:
            self._head += text[: _HEAD_CHARACTERS - len(self._head)]
            self._digest.update(text.encode(errors="surrogatepass"))
            self._length = self._confirmed = self._length + len(text)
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
        self._of_a_task = False

    def catch_up(self, so_far: Task | Message) -> list[str] | None:
        """Take the whole answer so far, of which some may have been delivered."""
        if isinstance(so_far, Message):
            return self._chunk(_as_artifact(so_far), append=False)
        return self.advance(so_far)

    def advance(self, event: Event) -> list[str] | None:
        if isinstance(event, Message):
            # Within a task it may be a progress note. If not, it comes again in the last status.
            return [] if self._of_a_task else self._chunk(_as_artifact(event), append=True)
        if not self._of_a_task:
            self._of_a_task = True
            self._artifacts.clear()  # a message before the task is not withdrawn by it
        if isinstance(event, TaskArtifactUpdateEvent):
            return self._chunk(event.artifact, event.append)
        if isinstance(event, Task):
            return self._snapshot(event)
        for artifact_id in withdrawn_artifacts(event):
            if artifact_id in self._artifacts:
                self._artifacts[artifact_id].doubt()
        return []

    def finish(self, task: Task | None, *, whole: bool = True) -> list[str] | None:
        """The status message, if it is all the answer. Unless ``whole``, the task may go on."""
        if any(delivered.in_doubt for delivered in self._artifacts.values()):
            return None
        if not (task and task.status.message and task.status.message.text) or self._said_anything:
            return []
        state = task.state
        if not (state.paused or state is TaskState.COMPLETED or (whole and not state.ended)):
            return []
        self._said_anything = True
        return [task.status.message.text]

    def _snapshot(self, task: Task) -> list[str] | None:
        for delivered in self._artifacts.values():
            delivered.doubt()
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
            delivered.doubt()
        if (new := delivered.take(text)) is None:
            return None
        self._said_anything = True
        return [separator + new] if new else []


def _as_artifact(message: Message) -> Artifact:
    return Artifact(parts=[Part(text=message.text)])


class Stream:
    """Iterate it for typed events: a ``Task`` or ``Message`` first, then updates.

    It ends only once the task has paused or ended, or after ``close()``. A broken connection is
    resumed or else raises, and so is a read that an exception interrupted. Where the agent cannot
    resume or stream, whole tasks stand in for the updates. An agent that answers, says that this
    is final and then leaves its task working also ends it.
    """

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._text = TextCursor(follower.before)

    @property
    def task(self) -> Task | None:
        """The task so far. None if the answer is a direct message.

        Past 64 MiB it is not kept: this raises until the stream is over, and then asks the agent.
        """
        return self._follower.task

    @property
    def message(self) -> Message | None:
        """The agent's answer, if it came as a direct message rather than a task."""
        return self._follower.message

    def result(self) -> Task | Message:
        """Read to the end, and return what ``send`` would have."""
        return self._follower.result()

    def iter_text(self, on_replace: Callable[[], object] | None = None) -> Iterator[str]:
        """The answer's text, piece by piece; or the agent's question, if that is all it says.

        Text that a retried turn says again is not repeated. If the retry says something else,
        ``on_replace`` is called and the text starts over. Without one, ``TextReplacedError`` is
        raised, and calling this again starts over.
        """
        return Resumable(lambda: self._pieces(on_replace))

    def _pieces(self, on_replace: Callable[[], object] | None) -> Generator[str, None, None]:
        so_far = self._follower.so_far()
        pieces = self._text.catch_up(so_far) if so_far else []
        while True:
            if pieces is None:
                self._text.restart()
                if on_replace is None:
                    raise TextReplacedError(
                        "The agent replaced text that was already delivered. Pass on_replace, "
                        "or call iter_text() again for the new text from its start."
                    )
                on_replace()
                pieces = self._text.advance(self.task) if self.task else []
            yield from pieces or ()
            if (event := next(self, None)) is not None:
                pieces = self._text.advance(event)
            elif (
                pieces := self._text.finish(self._follower.outline)
                if self._follower.finished
                else []
            ) is not None:
                yield from pieces
                return

    def close(self) -> None:
        """Stop listening, from any thread. The task goes on."""
        self._follower.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return next(self._follower)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
