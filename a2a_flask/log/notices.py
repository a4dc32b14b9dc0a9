"""What the server says when it ends a task itself. None of it is the agent's speech.

Stored tasks have only the words to tell them by, so a wording that was released must stay known.
"""

import re
from typing import Final

from ..protocol.messages import Task
from ..protocol.states import TaskState

BUSY: Final = "Another task in this conversation is still in progress."
SUPERSEDED: Final = "A newer task in this conversation took the place of this one."
PROCESS_STOPPED: Final = "The agent's process stopped before the task was done."
UNSTORABLE: Final = "The agent made a result that its store cannot hold, such as one too large."

#: Finds the reference in an ``internal_error``.
REFERENCE: Final = re.compile(r"\(reference ([0-9a-f]{12})\)")
_NUMBER: Final = re.compile(r"\d[\d.e+-]*")


def internal_error(reference: str) -> str:
    return f"The agent ran into an internal error (reference {reference})."


def out_of_time(seconds: float) -> str:
    return f"The task ran longer than its limit of {seconds:g} seconds."


def unanswered(days: float) -> str:
    return f"The task got no answer in {days:g} {'day' if days == 1 else 'days'}."


def _wording(text: str) -> str:
    return _NUMBER.sub("0", REFERENCE.sub("(reference 0)", text))


_FIXED: Final = (BUSY, SUPERSEDED, PROCESS_STOPPED, UNSTORABLE)
_SAMPLES: Final = (internal_error("0"), out_of_time(1), unanswered(1), unanswered(2))
_WORDINGS: Final = frozenset(map(_wording, _FIXED + _SAMPLES))


def ends_with_notice(task: Task) -> bool:
    """Whether the last message of a task is one of the server's."""
    last = task.status.message
    is_setback = task.state.ended and task.state is not TaskState.COMPLETED
    return is_setback and last is not None and _wording(last.text) in _WORDINGS
