"""What happened to a task and when, for an operator."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..protocol.messages import WAITING, Task, TaskStatusUpdateEvent
from ..protocol.states import TaskState
from ..store.base import Store
from ..store.records import TaskRow
from . import notes
from .entries import EPOCH, MILLISECOND, event_in

#: ``at`` in Unix milliseconds, the ``event``, and its details.
Moment = dict[str, Any]
#: Gives further details of a step. No others hold anything that a caller sent or got.
Private = Callable[[notes.Record], dict[str, Any]]


def timeline(
    store: Store, row: TaskRow, stored: dict[str, bytes], private: Private | None = None
) -> list[Moment]:
    """Return a task's moments in order. Of a compacted task that did not fail, just its end."""
    moments = [*turns(store, row, stored), *_records(stored, private)]
    return sorted(moments, key=lambda moment: moment["at"])


def turns(store: Store, row: TaskRow, stored: dict[str, bytes]) -> list[Moment]:
    """Return the moments that only the log has: messages, attempts, waits and the end."""
    if kept := stored.get(notes.TURNS):
        return list(json.loads(kept))
    retries = set(json.loads(stored.get(notes.RETRIES, b"[]")))
    moments: list[Moment] = []
    running = paused = False
    attempt = 0
    for entry in store.log(row, artifacts=False):
        event = event_in(entry)
        if not isinstance(event, Task | TaskStatusUpdateEvent):
            continue
        status = event.status
        moment: Moment = {"at": ((status.timestamp or EPOCH) - EPOCH) // MILLISECOND}
        waiting = (status.message.metadata or {}).get(WAITING) if status.message else None
        if status.state is not TaskState.WORKING or waiting is not None:
            name = "waiting" if status.state is TaskState.WORKING else status.state.name.lower()
            moments.append({**moment, "event": name.replace("_", " "), **(waiting or {})})
            running, paused, attempt = False, status.state.paused, 0
        elif paused:
            paused = False  # its wait is over, and the next entry starts it
        elif not running or entry.seq in retries:
            running, attempt = True, attempt + 1
            moments.append({**moment, "event": "started", "attempt": attempt})
    return moments


def _records(stored: dict[str, bytes], private: Private | None) -> Iterator[Moment]:
    for key, step in notes.records(stored).items():
        if key.startswith(notes.STEP) and step.ended:
            error = "TimeoutError" if step.cut else step.error and step.error["error_type"]
            yield {
                "at": step.began,
                "event": "step",
                "name": step.name,
                "seconds": (step.ended - step.began) / 1000,
                "tries": step.tries,
                **({"error": error} if error else {}),
                **(private(step) if private else {}),
            }
    for _, note in notes.of_kind(stored, notes.ASK, notes.EVENT):
        ending = json.loads(note)
        if notes.TIMED_OUT in ending:
            yield {"at": ending[notes.TIMED_OUT], "event": "timed out"}
        elif "name" in ending:
            yield {"at": ending["at"], "event": "woken", "name": ending["name"]}
