"""Records to and from the values that the scripts take and Redis holds."""

import json
from typing import Any, Final

from ...protocol.states import PAUSED, TaskState
from .. import records
from ..leases import LeaseRow
from ..records import (
    Change,
    Label,
    Phase,
    Position,
    Quota,
    Scope,
    Search,
    TaskRow,
    Webhook,
    digest,
    now,
)
from .scripts import TASK_KEYS
from .server import ScriptCall

OPEN_PHASES: Final = f" {' '.join(str(int(phase)) for phase in records.OPEN_PHASES)} "


def position(place: Position) -> str:
    """Text that sorts as the listing does."""
    return f"{place.updated:016d}:{place.id}"


def read_position(text: bytes) -> Position:
    updated, _, task_id = text.decode().partition(":")
    return Position(int(updated), task_id)


def task_keys(task_id: str) -> list[str]:
    return [f"{kind}:{task_id}" for kind in TASK_KEYS]


def phase_index(agent_key: str, phase: Phase) -> str:
    return f"{agent_key}:phase:{int(phase)}"


def _state_index(key: str, state: TaskState) -> str:
    return f"{key}:state:{int(state)}"


def search_index(search: Search) -> str:
    return search.key if search.state is None else _state_index(search.key, search.state)


def label_index(agent: str, label: Label) -> str:
    return f"{digest(agent, label.text)}:{label.column}"


def label_indexes(row: TaskRow) -> list[str]:
    return [label_index(row.scope.agent, label) for label in row.labels if row.is_listed]


def held_index(row: TaskRow) -> str:
    return f"{row.listed_under[1]}:held"


def _running_index(row: TaskRow) -> str:
    return f"{digest(row.scope.agent)}:running:{row.handler}"


def quota_indexes(row: TaskRow, quota: Quota) -> dict[str, int]:
    """The indexes whose sizes, each with its sign, add up to the quota's."""
    if quota is Quota.HELD:
        return {held_index(row): 1}
    if quota is Quota.RUNNING:
        return {_running_index(row): 1}
    caller, context = row.listed_under
    busy = [TaskState.SUBMITTED, TaskState.WORKING]
    if quota is Quota.OPEN:
        return {_state_index(caller, state): 1 for state in [*busy, *PAUSED]}
    return {**{_state_index(context, state): 1 for state in busy}, held_index(row): -1}


def _indexes(agent_key: str, lists: list[str], phase: Phase, state: TaskState) -> list[str]:
    return [phase_index(agent_key, phase), *lists, *[_state_index(key, state) for key in lists]]


def _likely_origin(change: Change) -> tuple[Phase, TaskState]:
    """Where the task stands before the change. A wrong guess costs a second round trip."""
    if change.row.phase is Phase.RUNNING and change.row.fence != change.expect:
        return Phase.WAITING, TaskState.SUBMITTED
    return Phase.RUNNING, TaskState.WORKING


def commit_call(change: Change) -> ScriptCall:
    row, scope = change.row, change.row.scope
    agent_key, listed_under = digest(scope.agent), row.listed_under
    lists = [key for key in listed_under if key]
    indexes = _indexes(agent_key, lists, row.phase, row.state) + label_indexes(row)
    if row.phase is Phase.HELD:
        indexes.append(held_index(row))
    if row.phase is Phase.RUNNING:
        indexes.append(_running_index(row))
    touched = {*indexes, _running_index(row)}
    if change.expect is not None:
        touched.update(_indexes(agent_key, lists, *_likely_origin(change)))
    keys = [*task_keys(row.id), f"due:{agent_key}", f"waiting:{agent_key}"]
    keys += [f"index:{name}" for name in touched]
    stored = {**row._asdict(), "scope": [scope.agent, scope.tenant, scope.caller], "seq": None}
    header: dict[str, Any] = {
        "id": row.id,
        "expect": change.expect or "",
        "after": "" if change.after is None else str(change.after),
        "fence": row.fence,
        "row": json.dumps(stored),
        "scope": listed_under[0],
        "lane": row.lane,
        "indexes": " ".join(indexes),
        "position": position(Position(row.updated, row.id)),
        "states": [int(entry.state) for entry in change.entries],
        "notes": list(change.notes),
        "compacts": change.compacts,
        "now": str(now()),
    }
    bodies = [*(entry.body for entry in change.entries), *change.notes.values()]
    if change.receipt:
        header.update(receipt_key=change.receipt.key, receipt=json.dumps(change.receipt))
        keys.append(f"receipt:{change.receipt.key}")
    if change.limits:
        header["limits"] = [(quota_indexes(row, quota), most) for quota, most in change.limits]
        keys += [f"index:{name}" for signs, _ in header["limits"] for name in signs]
    if change.is_latest:
        header.update(context=listed_under[1], since=position(Position(row.created, "")))
    if change.timer:
        header.update(due=str(change.timer.due), awaits=change.timer.awaits, agent=agent_key)
    if change.timer or change.drops_timer:
        keys.append(f"timers:{agent_key}")
    if change.rings:
        header.update(parent=row.parent, rings=change.rings, open_phases=OPEN_PHASES)
        keys += [f"task:{row.parent}", f"notes:{row.parent}", f"timers:{agent_key}"]
    if change.webhook:
        header.update(webhook=_webhook_progress(change.webhook), most_webhooks=change.most_webhooks)
    if webhooks := change.webhooks:
        header["webhooks"] = list(map(_webhook_progress, webhooks))
        bodies += (webhook.config for webhook in webhooks)
    return ScriptCall(keys, [json.dumps(header), *bodies])


def read_row(stored: bytes, seq: bytes) -> TaskRow:
    row = TaskRow(**json.loads(stored))
    names: Any = row.scope
    return row._replace(
        scope=Scope(*names), state=TaskState(row.state), phase=Phase(row.phase), seq=int(seq)
    )


def read_lease(worker: bytes, stored: bytes) -> LeaseRow:
    expires, suspect = stored.split()
    return LeaseRow(worker.decode(), int(expires), suspect == b"1")


def webhook_call(webhook: Webhook, *arguments: object) -> ScriptCall:
    keys = [*task_keys(webhook.task_id), f"due:{webhook.agent}"]
    return ScriptCall(keys, [json.dumps(_webhook_progress(webhook)), *arguments])


def _webhook_progress(webhook: Webhook) -> dict[str, str]:
    fields = webhook._asdict().items()
    return {name: "" if value is None else str(value) for name, value in fields if name != "config"}


def read_webhook(progress: bytes, config: bytes) -> Webhook:
    fields = json.loads(progress)
    for name in ("delivered", "sending", "due", "failures", "failing_since"):
        fields[name] = int(fields[name]) if fields[name] else None
    return Webhook(*map({**fields, "config": config}.__getitem__, Webhook._fields))
