"""Every legal move of a task between phases, as one table. Nothing here does I/O.

A row is made by ``new_row`` and changed by ``Move.apply``, and in no other way. A move only says
what the row becomes: it happens when a ``Change`` with that row is committed.
"""

from collections.abc import Set
from enum import StrEnum
from typing import Final

from msgspec import Struct

from ..protocol.messages import random_hex
from ..protocol.states import PAUSED, TRANSITIONS, TaskState
from ..store.records import OPEN_PHASES, Phase, Scope, TaskRow, now


class Effect(StrEnum):
    """What a move does to the row's fence, owner or count of attempts."""

    KEEP = "stays as it is"
    NEW = "a fresh fence, so every write of the former holder is refused"
    TAKE = "the moving process becomes the owner"
    DROP = "no process is the owner"
    SPEND = "one more attempt is counted"
    REFUND = "the attempt is not counted, since the handler never began"
    RESET = "the count starts again"
    FIRST = "the running attempt counts as the first"


class Move(Struct, frozen=True):
    """A row of the table."""

    sources: Set[Phase]
    target: Phase
    #: The states that it may announce, in a status update. Empty if it announces none.
    states: Set[TaskState]
    fence: Effect
    owner: Effect
    attempt: Effect

    def apply(
        self,
        row: TaskRow,
        state: TaskState | None = None,
        *,
        worker: str = "",
        entries: int = 0,
        not_before: int = 0,
        due: int = 0,
    ) -> TaskRow:
        """Return the row after the move.

        :param state: What its status update says. That update becomes the log's last entry.
        :param worker: The process that takes the task.
        :param entries: How many other entries are added.
        :param not_before: The earliest time that the status may bear.
        :param due: When a queue is next reminded of the turn.
        """
        was, phase, updated, seq, fence, owner, turn, attempt = row[3:11]
        legal = state in self.states and state in TRANSITIONS[was] if state else not self.states
        if phase not in self.sources or not legal:
            raise RuntimeError(
                f"A task cannot go from {phase.name} ({was}) "
                f"to {self.target.name} ({state or was})."
            )
        if state:
            updated, seq = max(now(), updated, not_before), seq + 1
            turn += state in _SUBMITTED
        if self.fence is NEW:
            fence = random_hex()
        if self.owner is not KEEP:
            owner = worker if self.owner is TAKE else ""
        if self.attempt is not KEEP:
            attempt = _SETS.get(self.attempt, attempt) + _ADDS.get(self.attempt, 0)
        return row._replace(
            state=state or was,
            phase=self.target,
            updated=updated,
            seq=seq + entries,
            fence=fence,
            owner=owner,
            turn=turn,
            attempt=attempt,
            due=due,
        )


KEEP, NEW, TAKE, DROP, SPEND, REFUND, RESET, FIRST = Effect
_SETS: Final = {RESET: 0, FIRST: 1}
_ADDS: Final = {SPEND: 1, REFUND: -1}

_WAITING, _RUNNING, _PAUSED = Phase.WAITING, Phase.RUNNING, Phase.PAUSED
_PARKED, _ASKING, _HELD = Phase.PARKED, Phase.ASKING, Phase.HELD
_OWING, _CLEANING = Phase.OWING, Phase.CLEANING
_SILENT: Final[set[TaskState]] = set()
_SUBMITTED, _WORKING, _CANCELED = {TaskState.SUBMITTED}, {TaskState.WORKING}, {TaskState.CANCELED}
_REJECTED: Final = {TaskState.REJECTED}
_DONE: Final = {TaskState.COMPLETED, TaskState.FAILED, TaskState.REJECTED}

# fmt: off
#              from                to               announces   fence owner attempt
# A new task is given the artifacts of the failed one that it takes up.
INHERIT = Move({_WAITING},         _WAITING,        _SILENT,    KEEP, KEEP, KEEP)
# A new task finds its context busy: it is turned away, or held until that is free.
REJECT  = Move({_WAITING},         Phase.ENDED,     _REJECTED,  NEW,  DROP, KEEP)
HOLD    = Move({_WAITING},         _HELD,           _SILENT,    NEW,  KEEP, KEEP)
ADMIT   = Move({_HELD},            _WAITING,        _SILENT,    NEW,  KEEP, KEEP)
# A process starts a turn; until one does, a queue is told of it now and then.
CLAIM   = Move({_WAITING},         _RUNNING,        _WORKING,   NEW,  TAKE, SPEND)
REMIND  = Move({_WAITING},         _WAITING,        _SILENT,    KEEP, KEEP, KEEP)
# The turn writes and finishes steps, and then pauses or ends its task.
APPEND  = Move({_RUNNING},         _RUNNING,        _SILENT,    KEEP, KEEP, KEEP)
REPORT  = Move({_RUNNING},         _RUNNING,        _WORKING,   KEEP, KEEP, KEEP)
STEP    = Move({_RUNNING},         _RUNNING,        _SILENT,    KEEP, KEEP, FIRST)
PAUSE   = Move({_RUNNING},         _PAUSED,         PAUSED,     NEW,  DROP, KEEP)
END     = Move({_RUNNING},         Phase.ENDED,     _DONE,      NEW,  DROP, KEEP)
# The turn reaches a wait, and in time that wait is over.
PARK    = Move({_RUNNING},         _PARKED,         _WORKING,   NEW,  DROP, RESET)
ASK     = Move({_RUNNING},         _ASKING,         PAUSED,     NEW,  DROP, RESET)
RESUME  = Move({_PARKED},          _WAITING,        _SILENT,    NEW,  KEEP, KEEP)
WAKE    = Move({_ASKING},          _PARKED,         _WORKING,   NEW,  KEEP, KEEP)
UNPAUSE = Move({_ASKING},          _WAITING,        _WORKING,   NEW,  KEEP, KEEP)
# The turn loses its process, after the handler began or before.
REQUEUE = Move({_RUNNING},         _WAITING,        _SILENT,    NEW,  DROP, KEEP)
UNCLAIM = Move({_RUNNING},         _WAITING,        _SILENT,    NEW,  DROP, REFUND)
# It has lost a process before, and now one that died. That stays its owner, which marks it.
SUSPECT = Move({_RUNNING},         _WAITING,        _SILENT,    NEW,  KEEP, KEEP)
# The caller answers, or gives up.
REPLY   = Move({_PAUSED, _ASKING}, _WAITING,        _SUBMITTED, NEW,  DROP, RESET)
CANCEL  = Move(OPEN_PHASES,        Phase.ENDED,     _CANCELED,  NEW,  DROP, KEEP)
# An ended task owes its cleanup. A process tries that, and is done or leaves it for later.
# One that was canceled in mid-turn may turn out to owe nothing.
OWE     = Move({Phase.ENDED},      _OWING,          _SILENT,    NEW,  KEEP, KEEP)
CLEAN   = Move({_OWING},           _CLEANING,       _SILENT,    NEW,  TAKE, KEEP)
UNDO    = Move({_CLEANING},        _CLEANING,       _SILENT,    KEEP, KEEP, KEEP)
DEFER   = Move({_OWING, _CLEANING}, _OWING,         _SILENT,    NEW,  DROP, KEEP)
CLEAR   = Move({_CLEANING},        Phase.ENDED,     _SILENT,    NEW,  DROP, KEEP)
EXCUSE  = Move({_OWING},           Phase.ENDED,     _SILENT,    NEW,  KEEP, KEEP)
# Housekeeping folds the log into one entry.
COMPACT = Move({Phase.ENDED},      Phase.COMPACTED, _SILENT,    NEW,  KEEP, KEEP)
# fmt: on


def new_row(
    task_id: str,
    scope: Scope,
    context_id: str,
    created: int,
    *,
    answered: bool = False,
    turn: int = 1,
) -> TaskRow:
    """Return the row of a new task or, if it was ``answered`` directly, of that answer."""
    state = TaskState.COMPLETED if answered else TaskState.SUBMITTED
    phase = Phase.ANSWERED if answered else Phase.WAITING
    return TaskRow(
        task_id, scope, context_id, state, phase, created, seq=1, fence=random_hex(), turn=turn
    )
