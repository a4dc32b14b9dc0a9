"""Every query, as a function from its shape to a peewee query with named slots for its values."""

from collections.abc import Collection
from typing import Any, Final

from peewee import SQL, Table, Value, fn

from ..records import Phase, Receipt, Webhook

ROW_COLUMNS: Final = (
    *("id", "agent", "tenant", "caller", "context_id"),
    *("state", "phase", "updated", "seq", "fence", "owner", "turn", "attempt", "due"),
)
_MUTABLE: Final = ("state", "phase", "updated", "fence", "owner", "turn", "attempt", "due")
_PROGRESS: Final = ("fence", "delivered", "sending", "due", "failures", "failing_since")
# "key" is a reserved word in MySQL, which makes for awkward queries by hand.
_WEBHOOK_COLUMNS: Final = tuple("name" if name == "key" else name for name in Webhook._fields)
_RECEIPT_COLUMNS: Final = ("id", *Receipt._fields[1:])

tasks: Any = Table("a2a_tasks", (*ROW_COLUMNS, "agent_key", "scope_key", "context_key"))
events: Any = Table("a2a_events", ("task_id", "seq", "piece", "state", "body"))
notes: Any = Table("a2a_notes", ("task_id", "name", "piece", "body"))
receipts: Any = Table("a2a_receipts", _RECEIPT_COLUMNS)
webhooks: Any = Table("a2a_webhooks", _WEBHOOK_COLUMNS)
workers: Any = Table("a2a_workers", ("id", "expires", "suspect"))
tallies: Any = Table("a2a_tallies", ("scope_key", "shard", "tasks"))
changes: Any = Table("a2a_changes", ("id", "heads"))

BELONGINGS: Final = ("events", "notes", "receipts", "webhooks")
_TABLES: Final = {"events": events, "notes": notes, "receipts": receipts, "webhooks": webhooks}


class Slot:
    """A value to be given when the statement runs."""

    def __init__(self, name: str) -> None:
        self.name = name


def _slot(name: str) -> Any:
    return Value(Slot(name), converter=False)


def _any_of(column: Any, size: int) -> Any:
    return column.in_([_slot(str(index)) for index in range(size)])


def in_values(items: Collection[object]) -> tuple[dict[str, object], int]:
    """Values and a size for ``IN``, padded to a power of two so that few shapes are compiled."""
    size = 1 << (len(items) - 1).bit_length()
    padded = [*items, *[next(iter(items))] * (size - len(items))]
    return {str(index): item for index, item in enumerate(padded)}, size


def _columns(table: Any, names: Collection[str]) -> list[Any]:
    return [getattr(table, name) for name in names]


def _insert(table: Any, names: Collection[str]) -> Any:
    return table.insert([[_slot(name) for name in names]], columns=_columns(table, names))


def _assign(table: Any, names: Collection[str]) -> dict[Any, Any]:
    return {getattr(table, name): _slot(name) for name in names}


def insert_task() -> Any:
    names = (*ROW_COLUMNS, "agent_key", "scope_key", "context_key")
    return _insert(tasks, names).on_conflict_ignore()


def update_task(exact: bool) -> Any:
    condition = (tasks.id == _slot("id")) & (tasks.fence == _slot("expect"))
    if exact:
        condition &= tasks.seq == _slot("after")
    grown = {tasks.seq: tasks.seq + _slot("added")}
    return tasks.update({**_assign(tasks, _MUTABLE), **grown}).where(condition)


def lock_tasks(size: int) -> Any:
    return tasks.update({tasks.seq: tasks.seq}).where(_any_of(tasks.id, size))


def select_scope_keys(size: int) -> Any:
    return tasks.select(tasks.scope_key).where(_any_of(tasks.id, size))


def add_to_tally(names_conflict: bool) -> Any:
    """One statement: on MySQL, two that insert-or-ignore and then update would deadlock."""
    key = {tallies.scope_key: _slot("key"), tallies.shard: _slot("shard")}
    return tallies.insert({**key, tallies.tasks: _slot("added")}).on_conflict(
        conflict_target=list(key) if names_conflict else None,
        update={tallies.tasks: tallies.tasks + _slot("added")},
    )


def sum_tallies() -> Any:
    return tallies.select(fn.SUM(tallies.tasks)).where(tallies.scope_key == _slot("key"))


def select_task(scoped: bool) -> Any:
    query = tasks.select(*_columns(tasks, ROW_COLUMNS)).where(tasks.id == _slot("id"))
    return query.where(tasks.scope_key == _slot("key")) if scoped else query


def select_heads(size: int) -> Any:
    return tasks.select(tasks.id, tasks.seq, tasks.fence).where(_any_of(tasks.id, size))


def _matching(query: Any, by_context: bool, by_state: bool, since: bool) -> Any:
    query = query.where((tasks.context_key if by_context else tasks.scope_key) == _slot("key"))
    if by_state:
        query = query.where(tasks.state == _slot("state"))
    return query.where(tasks.updated >= _slot("since")) if since else query


def _page(query: Any, newest_first: bool) -> Any:
    """The rows past a position. The first test alone is what lets every planner seek."""
    updated, task_id = _slot("updated"), _slot("id")
    if newest_first:
        past = (tasks.updated <= updated) & ((tasks.updated < updated) | (tasks.id < task_id))
        order = (tasks.updated.desc(), tasks.id.desc())
    else:
        past = (tasks.updated >= updated) & ((tasks.updated > updated) | (tasks.id > task_id))
        order = (tasks.updated, tasks.id)
    return query.where(past).order_by(*order).limit(_slot("limit"))


def search_tasks(*filters: bool) -> Any:
    return _page(_matching(tasks.select(*_columns(tasks, ROW_COLUMNS)), *filters), True)


def count_tasks(*filters: bool) -> Any:
    return _matching(tasks.select(fn.COUNT(SQL("*"))), *filters)


def select_in_phase(newest_first: bool) -> Any:
    in_phase = (tasks.agent_key == _slot("key")) & (tasks.phase == _slot("phase"))
    return _page(tasks.select(*_columns(tasks, ROW_COLUMNS)).where(in_phase), newest_first)


def count_waiting() -> Any:
    waiting = (tasks.agent_key == _slot("key")) & (tasks.phase == int(Phase.WAITING))
    return tasks.select(fn.COUNT(SQL("*"))).where(waiting)


def delete_tasks(size: int) -> Any:
    return tasks.delete().where(_any_of(tasks.id, size))


def delete_belongings(table: str, size: int) -> Any:
    return _TABLES[table].delete().where(_any_of(_TABLES[table].task_id, size))


def insert_event() -> Any:
    return _insert(events, ("task_id", "seq", "piece", "state", "body"))


def select_events(artifacts: bool) -> Any:
    query = events.select(events.seq, events.piece, events.state, events.body)
    query = query.where((events.task_id == _slot("id")) & (events.seq > _slot("after")))
    if not artifacts:
        query = query.where(events.state != 0)
    return query.order_by(events.seq, events.piece).limit(_slot("limit"))


def select_pieces() -> Any:
    whole = (events.task_id == _slot("id")) & (events.seq == _slot("seq"))
    query = events.select(events.body).where(whole & (events.piece > _slot("piece")))
    return query.order_by(events.piece)


def insert_note() -> Any:
    return _insert(notes, ("task_id", "name", "piece", "body"))


def delete_note() -> Any:
    return notes.delete().where((notes.task_id == _slot("id")) & (notes.name == _slot("name")))


def select_notes() -> Any:
    query = notes.select(notes.name, notes.body).where(notes.task_id == _slot("id"))
    return query.order_by(notes.name, notes.piece)


def insert_receipt() -> Any:
    return _insert(receipts, _RECEIPT_COLUMNS).on_conflict_ignore()


def select_receipt() -> Any:
    return receipts.select(*_columns(receipts, _RECEIPT_COLUMNS)).where(receipts.id == _slot("id"))


def delete_receipt() -> Any:
    return receipts.delete().where(receipts.id == _slot("id"))


def _this_webhook() -> Any:
    return (webhooks.task_id == _slot("task_id")) & (webhooks.name == _slot("name"))


def insert_webhook() -> Any:
    return _insert(webhooks, _WEBHOOK_COLUMNS).on_conflict_ignore()


def update_webhook() -> Any:
    unchanged = _this_webhook() & (webhooks.fence == _slot("expect"))
    return webhooks.update(_assign(webhooks, _PROGRESS)).where(unchanged)


def replace_webhook() -> Any:
    replaced = ("origin", "config", "fence", "due", "failures", "failing_since")
    return webhooks.update(_assign(webhooks, replaced)).where(_this_webhook())


def rewind_webhook() -> Any:
    just_delivered = _this_webhook() & (webhooks.delivered == _slot("sending"))
    return webhooks.update(_assign(webhooks, ("delivered", "sending"))).where(just_delivered)


def count_other_webhooks() -> Any:
    others = (webhooks.task_id == _slot("task_id")) & (webhooks.name != _slot("name"))
    return webhooks.select(fn.COUNT(SQL("*"))).where(others)


def delete_webhook() -> Any:
    return webhooks.delete().where(_this_webhook())


def wake_webhooks(size: int) -> Any:
    # Wrapped so that no planner prefers the index on due, where idle webhooks pile up.
    idle = fn.COALESCE(webhooks.due, -1) == -1
    woken = webhooks.update({webhooks.due: _slot("now")})
    return woken.where(_any_of(webhooks.task_id, size) & idle)


def select_webhooks() -> Any:
    query = webhooks.select(*_columns(webhooks, _WEBHOOK_COLUMNS))
    return query.where(webhooks.task_id == _slot("id")).order_by(webhooks.name)


def select_due_webhooks(skipped: int) -> Any:
    return (
        webhooks.select(*_columns(webhooks, _WEBHOOK_COLUMNS))
        .where((webhooks.agent == _slot("agent")) & (webhooks.due <= _slot("until")))
        .where(~_any_of(webhooks.origin, skipped))
        .order_by(webhooks.due)
        .limit(_slot("limit"))
    )


def insert_worker(now: str) -> Any:
    row = {workers.id: _slot("id"), workers.expires: SQL(now) + _slot("for"), workers.suspect: 0}
    return workers.insert(row).on_conflict_ignore()


def renew_worker(now: str) -> Any:
    renewed = {workers.expires: SQL(now) + _slot("for"), workers.suspect: 0}
    return workers.update(renewed).where(workers.id == _slot("id"))


def suspect_worker(now: str) -> Any:
    suspected = {workers.expires: SQL(now) + _slot("for"), workers.suspect: 1}
    expired = (workers.expires < SQL(now)) & (workers.suspect == 0)
    return workers.update(suspected).where((workers.id == _slot("id")) & expired)


def delete_worker(now: str | None) -> Any:
    query = workers.delete().where(workers.id == _slot("id"))
    return query.where((workers.expires < SQL(now)) & (workers.suspect == 1)) if now else query


def select_workers(now: str) -> Any:
    return workers.select(workers.id, workers.expires < SQL(now), workers.suspect)


def insert_change() -> Any:
    return _insert(changes, ("heads",))


def select_changes() -> Any:
    query = changes.select(changes.id, changes.heads).where(changes.id > _slot("after"))
    return query.order_by(changes.id)


def select_last_change() -> Any:
    return changes.select(fn.MAX(changes.id))


def delete_changes() -> Any:
    return changes.delete().where(changes.id < _slot("before"))
