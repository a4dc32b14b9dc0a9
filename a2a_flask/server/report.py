"""What happened to a task, as ``flask a2a show`` and the console tell it."""

import json
from functools import partial
from typing import Any

from ..log import notes
from ..log.entries import as_datetime
from ..log.lineage import retried_as
from ..log.notices import REFERENCE
from ..log.snapshots import read_task, with_all_wakes
from ..log.timeline import Moment, Private, timeline
from ..protocol.messages import WAITING, TaskStatus
from ..protocol.states import TaskState
from ..runtime.runtime import Runtime
from ..store.base import paged
from ..store.records import NEVER, OWING_PHASES, Phase, Search, TaskRow, Webhook

_AWAITED = {
    Phase.WAITING: "a worker",
    Phase.HELD: "the earlier tasks of its context",
    Phase.PAUSED: "its caller",
    Phase.ASKING: "its caller",
    Phase.PARKED: "a time",
}


def timestamp(milliseconds: int, *, precise: bool = False) -> str:
    fraction = f".{milliseconds % 1000:03}" if precise else ""
    return f"{as_datetime(milliseconds):%Y-%m-%dT%H:%M:%S}{fraction}Z"


def summary(row: TaskRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "state": row.state.name,
        "updated": timestamp(row.updated),
        "agent": row.scope.agent,
        "tenant": row.scope.tenant or None,
        "caller": row.scope.caller or None,
        "contextId": row.context_id,
    }


def status_of(runtime: Runtime, row: TaskRow) -> TaskStatus:
    return read_task(runtime.store, row, artifacts=False).status


def reference_in(status: TaskStatus) -> str | None:
    found = REFERENCE.search(status.message.text) if status.message else None
    return found[1] if found else None


def report_on(runtime: Runtime, row: TaskRow, private: Private | None = None) -> dict[str, Any]:
    """It holds nothing that a caller sent or got, but for what ``private`` adds to each step."""
    store, status = runtime.store, status_of(runtime, row)
    stored = with_all_wakes(store, row, store.notes(row.id, bulky=False))
    children = paged(partial(store.search, Search(row.scope, parent=row.id)))
    waiting = failure = None
    if row.phase in _AWAITED:
        label = (status.message.metadata or {}).get(WAITING, {}) if status.message else {}
        if (
            row.phase is Phase.PARKED
            and notes.read(notes.Workflow, stored.get(notes.WORKFLOW)).bell
        ):
            label = {"for": "its children, or the first of several waits", **label}
        waiting = {"for": "a wake" if "name" in label else _AWAITED[row.phase], **label}
    if row.state is TaskState.FAILED:
        failure = {
            "message": status.message.text if status.message else None,
            "reference": reference_in(status),
            "exception": None,
            "step": None,
            **json.loads(stored.get(notes.FAILURE, b"{}")),
        }
    return {
        **summary(row),
        "worker": row.owner or None,
        "waiting": waiting,
        "failure": failure,
        "retryOf": stored.get(notes.RETRY_OF, b"").decode() or None,
        "retriedAs": retried_as(store, row),
        "parent": row.parent or None,
        "children": [{"id": each.id, "state": each.state.name} for each in children],
        "cleanup": _cleanup(row, stored),
        "timeline": [_dated(moment) for moment in timeline(store, row, stored, private)],
        "webhooks": [_webhook(runtime, hook) for hook in store.webhooks.of_task(row.id)],
    }


def _cleanup(row: TaskRow, stored: dict[str, bytes]) -> dict[str, Any] | None:
    if row.phase not in OWING_PHASES:
        return None
    return {"status": "owed", "failures": 0, **json.loads(stored.get(notes.CLEANUP, b"{}"))}


def _dated(moment: Moment) -> Moment:
    return {**moment, "at": timestamp(moment["at"], precise=True)}


def _webhook(runtime: Runtime, hook: Webhook) -> dict[str, Any]:
    """Only the receiver's origin, since the path and query of its URL may be a secret."""
    receiver = runtime.webhook_configs.describe(hook)
    status = "up to date" if hook.due is None else "failing" if hook.failures else "owed"
    return {
        "id": receiver.config.id,
        "receiver": receiver.origin,
        "status": "gave up" if hook.due == NEVER else status,
        "failures": hook.failures,
    }
