"""Flask signals for a task's life.

Each is sent after its change is committed, by the process that made it, with the app as sender
and the keywords ``task_id``, ``context_id``, ``state``, ``agent``, ``tenant`` and ``caller``.
"""

import logging

from blinker import NamedSignal, Namespace
from flask import Flask

from ..store.records import TaskRow

logger = logging.getLogger("a2a_flask")

_signals = Namespace()

task_submitted = _signals.signal("a2a-task-submitted", "A message was accepted for a task.")
turn_started = _signals.signal("a2a-turn-started", "The handler is about to run.")
task_paused = _signals.signal("a2a-task-paused", "A task now waits for its caller.")
task_ended = _signals.signal("a2a-task-ended", "A task reached a terminal state.")


def announce(signal: NamedSignal, app: Flask, row: TaskRow) -> None:
    """A receiver's error is logged. It cannot undo what is already committed."""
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
    except Exception:
        logger.exception("Task %s: a receiver of %s raised", row.id, signal.name)


def announce_rest(app: Flask, row: TaskRow) -> None:
    if row.state.ended or row.state.paused:
        announce(task_ended if row.state.ended else task_paused, app, row)
