"""``flask a2a show``."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from ...log import notes
from ...log.lineage import retried_as
from ...log.notices import REFERENCE
from ...log.snapshots import read_task, with_all_wakes
from ...log.timeline import Moment, timeline
from ...protocol.errors import TaskNotFoundError
from ...protocol.messages import WAITING, TaskStatus
from ...protocol.states import TaskState
from ...runtime.runtime import Runtime
from ...store.base import PAGE, Store
from ...store.records import (
    ENDED_PHASES,
    NEVER,
    OWING_PHASES,
    Phase,
    Position,
    Search,
    TaskRow,
    Webhook,
)
from ..site import current_site
from .group import (
    commands,
    find_task,
    json_option,
    print_json,
    print_table,
    summary,
    task_rows,
    timestamp,
)

_AWAITED = {
    Phase.WAITING: "a worker",
    Phase.HELD: "the earlier tasks of its context",
    Phase.PAUSED: "its caller",
    Phase.ASKING: "its caller",
    Phase.PARKED: "a time",
}


@commands.command()
@click.argument("task")
@json_option
def show(task: str, as_json: bool) -> None:
    """Show what happened to a task. TASK is its id, or the reference in its failure's message."""
    runtime = current_site().runtime
    is_reference = re.fullmatch("[0-9a-f]{12}", task := task.strip())
    report = _report(runtime, _by_reference(runtime, task) if is_reference else find_task(task))
    print_json(report) if as_json else _print(report)


def _by_reference(runtime: Runtime, reference: str) -> TaskRow:
    for row in task_rows(None, ENDED_PHASES, None, newest_first=True):
        with suppress(TaskNotFoundError):  # purged meanwhile
            if row.state is TaskState.FAILED and _reference(_status(runtime, row)) == reference:
                return row
    raise click.ClickException(f"No failed task has the reference {reference}.")


def _status(runtime: Runtime, row: TaskRow) -> TaskStatus:
    return read_task(runtime.store, row, artifacts=False).status


def _reference(status: TaskStatus) -> str | None:
    found = REFERENCE.search(status.message.text) if status.message else None
    return found[1] if found else None


def _report(runtime: Runtime, row: TaskRow) -> dict[str, Any]:
    store, status = runtime.store, _status(runtime, row)
    stored = with_all_wakes(store, row, store.notes(row.id, bulky=False))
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
            "reference": _reference(status),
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
        "children": [
            {"id": each.id, "state": summary(each)["state"]} for each in _children(store, row)
        ],
        "cleanup": _cleanup(row, stored),
        "timeline": [_dated(moment) for moment in timeline(store, row, stored)],
        "webhooks": [_webhook(runtime, hook) for hook in store.webhooks.of_task(row.id)],
    }


def _children(store: Store, row: TaskRow) -> Iterator[TaskRow]:
    search, position = Search(row.scope, parent=row.id), None
    while page := store.search(search, position, PAGE):
        yield from page
        position = Position(page[-1].updated, page[-1].id)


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


def _print(report: dict[str, Any]) -> None:
    moments, webhooks = report.pop("timeline"), report.pop("webhooks")
    children = report.pop("children")
    facts = [(name, _words(value)) for name, value in report.items() if value]
    print_table(facts[0], facts[1:])
    click.echo()
    print_table(
        ("TIME", "EVENT", "DETAILS"),
        ((moment.pop("at"), moment.pop("event"), _words(moment)) for moment in moments),
    )
    if children:
        click.echo()
        print_table(("CHILD", "STATE"), (child.values() for child in children))
    if webhooks:
        click.echo()
        print_table(("WEBHOOK", "RECEIVER", "STATUS", "FAILURES"), (h.values() for h in webhooks))


def _words(value: object) -> str:
    if not isinstance(value, dict):
        return str(value)
    return ", ".join(f"{name}: {each}" for name, each in value.items() if each is not None)
