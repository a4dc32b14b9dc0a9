"""Flask signals for a task's life.

Each is sent after its change is committed, by the process that made it, with the app as sender
and the keywords ``task_id``, ``context_id``, ``state``, ``agent``, ``tenant`` and ``caller``.
"""

import logging
from typing import Final

from blinker import Namespace
from flask import Flask

from .protocol.states import ENDED, PAUSED, TaskState
from .store.records import TaskRow

logger = logging.getLogger("a2a_flask")

_signals = Namespace()

task_submitted = _signals.signal("a2a-task-submitted", "A message was accepted for a task.")
turn_started = _signals.signal("a2a-turn-started", "The handler is about to run.")
task_paused = _signals.signal("a2a-task-paused", "A task now waits for its caller.")
task_ended = _signals.signal("a2a-task-ended", "A task reached a terminal state.")

_BY_STATE: Final = {
    TaskState.SUBMITTED: task_submitted,
    TaskState.WORKING: turn_started,
    **dict.fromkeys(PAUSED, task_paused),
    **dict.fromkeys(ENDED, task_ended),
}


def announce(app: Flask, row: TaskRow) -> None:
    """Send the signal for the row's state. Whatever a receiver raises is only logged."""
    signal = _BY_STATE[row.state]
    if logger.isEnabledFor(logging.INFO):
        happened = signal.name.removeprefix("a2a-").replace("-", " ")
        logger.info("Task %s: %s (%s)", row.id, happened, row.state, extra={"task_id": row.id})
    if not signal.receivers:
        return
    try:
        with app.app_context():
            signal.send(
                app,
                task_id=row.id,
                context_id=row.context_id,
                state=row.state,
                agent=row.scope.agent,
                tenant=row.scope.tenant or None,
                caller=row.scope.caller or None,
            )
    except BaseException:  # such as gevent.Timeout
        logger.exception("Task %s: a receiver of %s raised", row.id, signal.name)
