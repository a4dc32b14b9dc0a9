"""Where in a handler a call is made: at its top, or inside one of its steps."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from ...hosting.branches import Branch, QuietEnd, current_branch, following
from ...protocol.messages import TaskArtifactUpdateEvent


class MisuseError(RuntimeError):
    """A mistake in a handler's code. It fails the task, whatever the handler catches."""


class RunEnded(QuietEnd):
    """Takes a handler out of a run that is over, as by a wait. Catching it changes nothing."""


class _Closable(Protocol):
    def close(self) -> None: ...


class Frame:
    """The handler, or one try of a step. Each names its own steps and artifacts.

    So a run that skips a finished step gives all that follows the same names as before.
    """

    def __init__(self, parent: "Frame | None" = None, key: str = "", name: str = "") -> None:
        self.parent = parent
        #: The name of the step's record, and the step's own. Both are empty for the handler.
        self.key = key
        self.name = name
        #: The handler's frame has the ``Turn`` while it runs, and a step's has its ``Call``.
        self.turn: Any = None
        self.call: Any = None
        #: The branch of the parent frame on which a step's function was called.
        self.host: Branch | None = None
        #: Whether its function has returned, and whether it may do nothing more.
        self.is_left = False
        self.is_stopped = False
        #: Whether it is run for a cleanup, and so goes only as far as its records do.
        self.only_replays: bool = parent.only_replays if parent else False
        self.artifact_numbers = itertools.count(1)
        #: How many runs of frameworks' agents it has begun.
        self.agent_runs = 0
        #: The ids of a nested agent's tool calls, whose approvals this step may wait for.
        self.approvals: set[str] = set()
        #: The paths of the branches that it has waited for.
        self.awaited: set[str] = set()
        self.issued_ids: set[str] = set()
        self.open_artifacts: dict[_Closable, None] = {}
        #: What a step has sent: its artifacts' ids, and its progress notes' fingerprints.
        self.artifacts: dict[str, list[TaskArtifactUpdateEvent]] = {}
        self.progress: list[str] = []
        #: Whether ``artifacts`` lists each one's chunks, which another try must not repeat.
        self.keeps_chunks = False
        #: Whether it has looked at memory, and made a call since. A run that began with other
        #: memory might skip that call.
        self.uses_memory = False
        self.calls_depend_on_memory = False

    @property
    def lineage(self) -> Iterator["Frame"]:
        """This frame, and each that it is inside."""
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def check(self) -> None:
        if self.is_stopped:
            raise RunEnded

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make it the frame of the caller, and of all that the caller starts."""
        self.host = current_branch()
        try:
            with following(Branch(self)):
                yield
        finally:
            self.is_left = True

    def current(self) -> "Frame":
        """Return the caller's frame, of the run whose handler's frame this is."""
        frame = current_frame()
        return frame if frame and self in frame.lineage else self

    def adopt(self, artifacts: list[str], progress: list[str]) -> None:
        """Count an inner step's output as this step's too, since both are skipped together."""
        if self.key:
            self.artifacts.update((artifact_id, []) for artifact_id in artifacts)
            self.progress += progress

    def close_artifacts(self) -> None:
        for writer in list(self.open_artifacts):
            writer.close()


def current_frame() -> Frame | None:
    """Return the caller's frame, in any run. A thread that outlives its step goes to the next."""
    branch = current_branch()
    frame: Frame | None = branch.owner if branch else None
    while frame and frame.parent and frame.is_left and not frame.is_stopped:
        frame = frame.parent
    return frame
