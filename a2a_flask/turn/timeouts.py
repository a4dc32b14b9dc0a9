"""A timeout that ran out while a handler waited for its own branches, as a record.

It has a place in the journal's order. So a replay holds back the steps that ended after it, and the
same wait runs out again.
"""

from contextlib import suppress
from functools import partial
from typing import Final

from ..hosting.calls import Pausing
from ..hosting.timed_waits import Race
from ..log import notes
from ..log.claim import TurnCanceled
from .journal.frames import RunEnded, current_frame
from .journal.identity import digest_of
from .journal.journal import Journal

#: For the branches whose steps came before it to end.
_SETTLING_SECONDS: Final = 0.01
#: For the handler to see which are unfinished, before the next step is let go.
_HEAD_START_SECONDS: Final = 0.2


def race_for(paths: list[str]) -> Race | None:
    """Return the race of a wait for these branches."""
    frame = current_frame()
    if not (frame and (turn := list(frame.lineage)[-1].turn)):
        return None
    journal, name = turn._attempt.journal, f"{notes.TIMED_OUT} {digest_of(sorted(paths))}"
    earlier = journal.has_calls(frame) and journal.ledger(frame).unclaimed(notes.WAIT, name)
    # The first lasts, since the branches may need that time. A loop of them then goes quickly.
    is_decided = bool(earlier) and 0 < len(earlier.records) < earlier.live
    return Race(is_decided, partial(_record, journal, name))


def _record(journal: Journal, name: str) -> Pausing[None]:
    if not journal.has_calls(journal.frame):
        return
    # The wait may be in a ``finally``, and the handler's next call will stop it.
    with suppress(RunEnded, TurnCanceled):
        call = yield from journal.begin(notes.WAIT, name, {})
        try:
            if not call.record.ended:
                if call.frame.only_replays:
                    return
                call.record.setback = call.record.detail[notes.TIMED_OUT] = True
                journal.end(call)
            yield from journal.hand_back(call)
            yield _SETTLING_SECONDS, None
            if call.place:
                call.place.leave(_HEAD_START_SECONDS)
        finally:
            journal.leave(call)
