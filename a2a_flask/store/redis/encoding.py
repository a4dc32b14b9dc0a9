"""Records to and from the values that the scripts take and Redis holds."""

import json
from typing import Any

from ...protocol.states import TaskState
from ..records import Change, Phase, Position, Scope, Search, TaskRow, Webhook, digest, now


def position(place: Position) -> str:
    """Text that sorts as the listing does."""
    return f"{place.updated:016d}:{place.id}"


def phase_index(agent_key: str, phase: Phase) -> str:
    return f"{agent_key}:phase:{int(phase)}"


def _state_index(key: str, state: TaskState) -> str:
    return f"{key}:state:{int(state)}"


def search_index(search: Search) -> str:
    return search.key if search.state is None else _state_index(search.key, search.state)


def change_arguments(change: Change) -> list[str | bytes]:
    row, scope = change.row, change.row.scope
    lists = [key for key in row.listed_under if key]
    indexes = [phase_index(digest(scope.agent), row.phase), *lists]
    indexes += [_state_index(key, row.state) for key in lists]
    stored = {**row._asdict(), "scope": [scope.agent, scope.tenant, scope.caller], "seq": None}
    header: dict[str, Any] = {
        "id": row.id,
        "expect": change.expect or "",
        "after": "" if change.after is None else str(change.after),
        "fence": row.fence,
        "row": json.dumps(stored),
        "scope": row.listed_under[0],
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
    if change.webhook:
        header["webhook"] = webhook_progress(change.webhook)
        bodies.append(change.webhook.config)
    return [json.dumps(header), *bodies]


def read_row(stored: bytes, seq: bytes) -> TaskRow:
    row = TaskRow(*map(json.loads(stored).get, TaskRow._fields))
    names: Any = row.scope
    return row._replace(
        scope=Scope(*names), state=TaskState(row.state), phase=Phase(row.phase), seq=int(seq)
    )


def webhook_progress(webhook: Webhook) -> dict[str, str]:
    fields = webhook._asdict().items()
    return {name: "" if value is None else str(value) for name, value in fields if name != "config"}


def read_webhook(progress: bytes, config: bytes) -> Webhook:
    fields = json.loads(progress)
    for name in ("delivered", "sending", "due", "failures", "failing_since"):
        fields[name] = int(fields[name]) if fields[name] else None
    return Webhook(*map({**fields, "config": config}.__getitem__, Webhook._fields))
