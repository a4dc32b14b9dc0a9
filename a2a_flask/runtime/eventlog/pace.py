"""When the writer commits next."""

import time
from typing import Final

from ...concurrency import new_event

_SECONDS_A_STREAM: Final = 0.001
LONGEST_GAP_SECONDS: Final = 0.06
_SHORTEST_PAUSE_SECONDS: Final = 0.002
#: A task counts as streaming if it wrote a chunk in the last period of this length.
_PERIOD_SECONDS: Final = 0.25


class Pace:
    """Spaces out the commits of chunks, the more the more tasks are streaming.

    A commit costs as much as a dozen chunks in it, so many streams are far cheaper if they share
    a few. The chunks of a few streams, and any write that somebody waits for, go at once.
    """

    def __init__(self) -> None:
        self._hurried = new_event()
        self._streaming: set[str] = set()
        self._gap = self._counted = self._last_commit = 0.0

    def note_chunk(self, task_id: str) -> None:
        self._streaming.add(task_id)

    def hurry(self) -> None:
        self._hurried.set()

    def wait(self) -> None:
        """Return when the next commit is due."""
        now = time.monotonic()
        if now - self._counted > _PERIOD_SECONDS:
            self._gap = min(len(self._streaming) * _SECONDS_A_STREAM, LONGEST_GAP_SECONDS)
            self._streaming, self._counted = set(), now
        pause = self._last_commit + self._gap - now
        if pause > _SHORTEST_PAUSE_SECONDS:
            self._hurried.wait(pause)
        self._hurried.clear()
        self._last_commit = time.monotonic()
