"""When a handler began to wait for its own branches, and when it gave up, as records.

Each has a place in the journal's order. So a replay holds back the steps that ended after it: the
same branch comes first, and the same timeout runs out.
"""

from contextlib import suppress
from typing import Final

from ..hosting.branches import with_ancestors
from ..hosting.calls import Pausing
from ..log import notes
from ..log.claim import TurnCanceled
from .journal.frames import Frame, RunEnded, current_frame
from .journal.identity import Unclaimed, digest_of
from .journal.journal import Journal

#: For the branches whose steps came before a record to end.
_SETTLING_SECONDS: Final = 0.01
#: For the handler to see which branches are unfinished, before the next step is let go.
_HEAD_START_SECONDS: Final = 0.2


def race_for(paths: list[str]) -> "Race | None":
    frame = current_frame()
    turn = list(frame.lineage)[-1].turn if frame else None
    return Race(turn._attempt.journal, frame, paths) if frame and turn else None


class Race:
    """One wait for the branches with these paths."""

    def __init__(self, journal: Journal, frame: Frame, paths: list[str]) -> None:
        self._journal, self._frame, self._paths = journal, frame, set(paths)

    @property
    def is_lost(self) -> bool:
        """The first timeout lasts, since the branches may need that time. A loop goes quickly."""
        if not self._journal.has_calls(self._frame):
            return False
        timeouts = self._records(notes.TIMED_OUT)
        return 0 < len(timeouts.records) < timeouts.live

    def begin(self) -> Pausing[None]:
        """Only the first wait for a branch counts, since a loop's later ones vary in number."""
        journal, frame = self._journal, self._frame
        is_first = not self._paths & frame.awaited
        frame.awaited |= self._paths
        # A framework's tasks differ from run to run.
        if is_first and len(self._paths) > 1 and not frame.agent_runs and journal.has_calls(frame):
            ledger = journal.ledger(frame)
            # If an earlier run came here before any step had begun, this one must not come later.
            is_new = self._is_among(ledger.branches) and not self._is_among(ledger.earlier_branches)
            if is_new or self._records("race").records:
                yield from self._record("race")

    def run_out(self) -> Pausing[None]:
        if self._journal.has_calls(self._frame):
            yield from self._record(notes.TIMED_OUT)

    def _is_among(self, branches: set[str]) -> bool:
        return not self._paths.isdisjoint(with_ancestors(list(branches)))

    def _name(self, what: str) -> str:
        return f"{what} {digest_of(self._paths)}"

    def _records(self, what: str) -> Unclaimed:
        return self._journal.ledger(self._frame).unclaimed(notes.WAIT, self._name(what))

    def _record(self, what: str) -> Pausing[None]:
        journal, is_timeout = self._journal, what == notes.TIMED_OUT
        # The wait may be in a ``finally``, and the handler's next call will stop it.
        with suppress(RunEnded, TurnCanceled):
            call = yield from journal.begin(notes.WAIT, self._name(what), {})
            try:
                is_replayed = call.record.ended
                if not is_replayed:
                    if call.frame.only_replays:
                        return
                    call.record.setback = call.record.detail[what] = is_timeout
                    journal.end(call)
                yield from journal.hand_back(call)
                if is_timeout or is_replayed:
                    yield _SETTLING_SECONDS, None
                if is_timeout and call.place:
                    call.place.leave(_HEAD_START_SECONDS)
            finally:
                journal.leave(call)
