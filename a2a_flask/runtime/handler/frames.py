"""Where in a handler a call is made: at its top, or inside one of its steps."""

import itertools
from collections import defaultdict
from contextvars import ContextVar
from typing import Protocol

from ...concurrency import brief_lock
from ...protocol.messages import TaskArtifactUpdateEvent


class MisuseError(RuntimeError):
    """A mistake in a handler's code. A step neither retries it nor saves it."""


class _Closable(Protocol):
    def close(self) -> None: ...


class Frame:
    """The handler, or one try of a step. Each numbers its own steps and artifacts.

    So a run that skips a finished step gives all that follows the same names as before.
    """

    def __init__(self, key: str = "", name: str = "", *, keeps_chunks: bool = False) -> None:
        #: The name of the step's note, and the step's own. Both are empty for the handler.
        self.key = key
        self.name = name
        self.artifact_numbers = itertools.count(1)
        self.issued_ids: set[str] = set()
        self.open_artifacts: dict[_Closable, None] = {}
        #: What a step has sent: its artifacts' ids, and its progress notes' fingerprints.
        self.artifacts: dict[str, list[TaskArtifactUpdateEvent]] = {}
        self.progress: list[str] = []
        #: Whether ``artifacts`` lists each one's chunks, which another try must not repeat.
        self.keeps_chunks = keeps_chunks
        self._counts: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._lock = brief_lock()

    def count(self, kind: str, name: str) -> int:
        """Return how often a step or wait of this name has come up, this time included."""
        with self._lock:
            self._counts[kind, name] += 1
            return self._counts[kind, name]

    def adopt(self, artifacts: list[str], progress: list[str]) -> None:
        """Count an inner step's output as this step's too, since both are skipped together."""
        if self.key:
            self.artifacts.update((artifact_id, []) for artifact_id in artifacts)
            self.progress += progress

    def close_artifacts(self) -> None:
        for writer in list(self.open_artifacts):
            writer.close()


_current: ContextVar[tuple["Frames", Frame] | None] = ContextVar("a2a_frame", default=None)


class Frames:
    """The frames of one attempt."""

    def __init__(self) -> None:
        self.top = Frame()
        #: The steps and delegations that have begun and are not yet saved, in any thread or task.
        self.unsaved_steps: set[object] = set()
        self.entered: list[Frame] = []

    @property
    def current(self) -> Frame:
        found = _current.get()
        return found[1] if found and found[0] is self else self.top

    @property
    def sending(self) -> Frame:
        """The frame that output belongs to.

        A thread that a step starts has no context of its own. Taken for the handler's, its
        output would be lost when the step is skipped.
        """
        found = _current.get()
        if found and found[0] is self:
            return found[1]
        return next(reversed(self.entered), self.top)

    def inside(self, frame: Frame) -> "_Visit":
        """Return a context manager that makes the frame the current one."""
        return _Visit(self, frame)


class _Visit:
    def __init__(self, frames: Frames, frame: Frame) -> None:
        self._frames = frames
        self._frame = frame

    def __enter__(self) -> None:
        self._token = _current.set((self._frames, self._frame))
        self._frames.entered.append(self._frame)

    def __exit__(self, *_: object) -> None:
        self._frames.entered.remove(self._frame)
        _current.reset(self._token)
