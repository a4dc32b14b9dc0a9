"""Every query, as a function from its shape to a peewee query with named slots for its values."""

from collections.abc import Collection
from typing import Any, Final

from peewee import SQL, Select, Value, fn

from ..base import BULKY
from ..records import Crowd, Receipt, Webhook
from .models import (
    IS_OPEN,
    Changes,
    Counters,
    Events,
    Notes,
    Receipts,
    Tallies,
    Tasks,
    Timers,
    Webhooks,
    Workers,
)

ROW_COLUMNS: Final = (
    *("id", "agent", "tenant", "caller", "context_id"),
    *("state", "phase", "updated", "seq", "fence", "owner", "turn", "attempt", "due"),
)
_MUTABLE: Final = ("state", "phase", "updated", "fence", "owner", "turn", "attempt", "due")
_PROGRESS: Final = ("fence", "delivered", "sending", "due", "failures", "failing_since")
WEBHOOK_COLUMNS: Final = tuple("name" if name == "key" else name for name in Webhook._fields)
RECEIPT_COLUMNS: Final = ("id", *Receipt._fields[1:])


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


def _insert(table: Any) -> Any:
    """A row, with a slot for each column in the model's order."""
    fields = [field for field in table._meta.sorted_fields if not field.auto_increment]
    return table.insert_many([[_slot(field.name) for field in fields]], fields)


def _assign(table: Any, names: Collection[str]) -> dict[Any, Any]:
    return {getattr(table, name): _slot(name) for name in names}


def insert_task() -> Any:
    return _insert(Tasks).on_conflict_ignore()


def update_task(exact: bool) -> Any:
    condition = (Tasks.id == _slot("id")) & (Tasks.fence == _slot("expect"))
    if exact:
        condition &= Tasks.seq == _slot("after")
    grown = {Tasks.seq: Tasks.seq + _slot("added")}
    return Tasks.update({**_assign(Tasks, _MUTABLE), **grown}).where(condition)


def extend_log() -> Any:
    held = (Tasks.id == _slot("id")) & (Tasks.fence == _slot("expect"))
    return Tasks.update({Tasks.seq: _slot("head")}).where(held & (Tasks.seq == _slot("after")))


def lock_tasks(size: int) -> Any:
    return Tasks.update({Tasks.seq: Tasks.seq}).where(_any_of(Tasks.id, size))


def select_scope_keys(size: int) -> Any:
    return Tasks.select(Tasks.scope_key).where(_any_of(Tasks.id, size))


def add_to_tally(names_conflict: bool) -> Any:
    """One statement: on MySQL, two that insert-or-ignore and then update would deadlock."""
    key = {Tallies.scope_key: _slot("key"), Tallies.shard: _slot("shard")}
    return Tallies.insert({**key, Tallies.tasks: _slot("added")}).on_conflict(
        conflict_target=list(key) if names_conflict else None,
        update={Tallies.tasks: Tallies.tasks + _slot("added")},
    )


def sum_tallies() -> Any:
    return Tallies.select(fn.SUM(Tallies.tasks)).where(Tallies.scope_key == _slot("key"))


def select_task(scoped: bool) -> Any:
    query = Tasks.select(*_columns(Tasks, ROW_COLUMNS)).where(Tasks.id == _slot("id"))
    return query.where(Tasks.scope_key == _slot("key")) if scoped else query


def select_heads(size: int) -> Any:
    return Tasks.select(Tasks.id, Tasks.seq, Tasks.fence).where(_any_of(Tasks.id, size))


def _matching(query: Any, by_context: bool, by_state: bool, since: bool) -> Any:
    query = query.where((Tasks.context_key if by_context else Tasks.scope_key) == _slot("key"))
    if by_state:
        query = query.where(Tasks.state == _slot("state"))
    return query.where(Tasks.updated >= _slot("since")) if since else query


def _page(query: Any, newest_first: bool) -> Any:
    """The rows past a position. The first test alone is what lets every planner seek."""
    updated, task_id = _slot("updated"), _slot("id")
    order: tuple[Any, Any]
    if newest_first:
        past = (Tasks.updated <= updated) & ((Tasks.updated < updated) | (Tasks.id < task_id))
        order = (Tasks.updated.desc(), Tasks.id.desc())
    else:
        past = (Tasks.updated >= updated) & ((Tasks.updated > updated) | (Tasks.id > task_id))
        order = (Tasks.updated, Tasks.id)
    return query.where(past).order_by(*order).limit(_slot("limit"))


def search_tasks(*filters: bool) -> Any:
    return _page(_matching(Tasks.select(*_columns(Tasks, ROW_COLUMNS)), *filters), True)


def count_tasks(*filters: bool) -> Any:
    return _matching(Tasks.select(fn.COUNT(SQL("*"))), *filters)


def select_in_phase(newest_first: bool) -> Any:
    in_phase = (Tasks.agent_key == _slot("key")) & (Tasks.phase == _slot("phase"))
    return _page(Tasks.select(*_columns(Tasks, ROW_COLUMNS)).where(in_phase), newest_first)


def count_in_phase() -> Any:
    in_phase = (Tasks.agent_key == _slot("key")) & (Tasks.phase == _slot("phase"))
    return Tasks.select(fn.COUNT(SQL("*"))).where(in_phase)


def _in_crowd(query: Any, crowd: Crowd) -> Any:
    query = query.where(IS_OPEN, Tasks.scope_key == _slot("scope_key"))
    if crowd is Crowd.OPEN:
        return query
    in_context = Tasks.context_key == _slot("context_key")
    return query.where(Tasks.phase.in_(list(map(int, crowd.value))), in_context)


def count_crowd(crowd: Crowd) -> Any:
    return _in_crowd(Tasks.select(fn.COUNT(SQL("*"))), crowd)


def select_first_held() -> Any:
    held = _in_crowd(Tasks.select(*_columns(Tasks, ROW_COLUMNS)), Crowd.HELD)
    return held.order_by(Tasks.id).limit(1)


def lock_open_task() -> Any:
    return Tasks.update({Tasks.seq: Tasks.seq}).where(Tasks.id == _slot("id"), IS_OPEN)


def delete_tasks(size: int) -> Any:
    return Tasks.delete().where(_any_of(Tasks.id, size))


def select_belongings(table: Any, columns: tuple[str, ...], size: int) -> Any:
    return table.select(*_columns(table, columns)).where(_any_of(table.task_id, size))


def delete_belongings(table: Any, size: int) -> Any:
    return table.delete().where(_any_of(table.task_id, size))


def insert_event() -> Any:
    return _insert(Events)


def select_events(artifacts: bool) -> Any:
    query = Events.select(Events.seq, Events.piece, Events.state, Events.body)
    query = query.where((Events.task_id == _slot("id")) & (Events.seq > _slot("after")))
    if not artifacts:
        query = query.where(Events.state != 0)
    return query.order_by(Events.seq, Events.piece).limit(_slot("limit"))


def select_pieces() -> Any:
    whole = (Events.task_id == _slot("id")) & (Events.seq == _slot("seq"))
    query = Events.select(Events.body).where(whole & (Events.piece > _slot("piece")))
    return query.order_by(Events.piece)


def insert_note() -> Any:
    return _insert(Notes)


def delete_note() -> Any:
    return Notes.delete().where((Notes.task_id == _slot("id")) & (Notes.name == _slot("name")))


def select_notes(bulky: bool = True) -> Any:
    query = Notes.select(Notes.name, Notes.body).where(Notes.task_id == _slot("id"))
    if not bulky:
        query = query.where(Notes.name < BULKY)
    return query.order_by(Notes.name, Notes.piece)


def select_note() -> Any:
    return select_notes().where(Notes.name == _slot("name"))


def select_named_notes(size: int) -> Any:
    return select_notes().where(_any_of(Notes.name, size))


def insert_timer() -> Any:
    return _insert(Timers)


def ring_timer() -> Any:
    awaiting = (Timers.task_id == _slot("id")) & (Timers.awaits == _slot("name"))
    return Timers.update({Timers.due: 0}).where(awaiting)


def select_due_timers(now: str) -> Any:
    # In a subquery, or PostgreSQL would read its clock for each row and use no index.
    due = Timers.due <= SQL(f"(SELECT {now})") + _slot("ahead")
    query = Timers.select(Timers.task_id, Timers.due).where(Timers.agent_key == _slot("key"), due)
    return query.order_by(Timers.due).limit(_slot("limit"))


def select_clock(now: str) -> Any:
    return Select(columns=[SQL(now)])


def insert_receipt() -> Any:
    return _insert(Receipts).on_conflict_ignore()


def select_receipt() -> Any:
    return Receipts.select(*_columns(Receipts, RECEIPT_COLUMNS)).where(Receipts.id == _slot("id"))


def delete_receipt() -> Any:
    return Receipts.delete().where(Receipts.id == _slot("id"))


def _this_webhook() -> Any:
    return (Webhooks.task_id == _slot("task_id")) & (Webhooks.name == _slot("name"))


def insert_webhook() -> Any:
    return _insert(Webhooks).on_conflict_ignore()


def update_webhook() -> Any:
    unchanged = _this_webhook() & (Webhooks.fence == _slot("expect"))
    return Webhooks.update(_assign(Webhooks, ("config", *_PROGRESS))).where(unchanged)


def replace_webhook() -> Any:
    replaced = ("origin", "config", "fence", "due", "failures", "failing_since")
    return Webhooks.update(_assign(Webhooks, replaced)).where(_this_webhook())


def rewind_webhook() -> Any:
    just_delivered = _this_webhook() & (Webhooks.delivered == _slot("sending"))
    return Webhooks.update(_assign(Webhooks, ("delivered", "sending"))).where(just_delivered)


def count_other_webhooks() -> Any:
    others = (Webhooks.task_id == _slot("task_id")) & (Webhooks.name != _slot("name"))
    return Webhooks.select(fn.COUNT(SQL("*"))).where(others)


def delete_webhook() -> Any:
    return Webhooks.delete().where(_this_webhook())


def wake_webhooks(size: int) -> Any:
    # Wrapped so that no planner prefers the index on due, where idle webhooks pile up.
    idle = fn.COALESCE(Webhooks.due, -1) == -1
    woken = Webhooks.update({Webhooks.due: _slot("now")})
    return woken.where(_any_of(Webhooks.task_id, size) & idle)


def select_webhooks() -> Any:
    query = Webhooks.select(*_columns(Webhooks, WEBHOOK_COLUMNS))
    return query.where(Webhooks.task_id == _slot("id")).order_by(Webhooks.name)


def select_due_webhooks(skipped: int) -> Any:
    return (
        Webhooks.select(*_columns(Webhooks, WEBHOOK_COLUMNS))
        .where((Webhooks.agent == _slot("agent")) & (Webhooks.due <= _slot("until")))
        .where(~_any_of(Webhooks.origin, skipped))
        .order_by(Webhooks.due)
        .limit(_slot("limit"))
    )


def count_due_webhooks() -> Any:
    due = Webhooks.due.between(_slot("earliest"), _slot("latest"))
    return Webhooks.select(fn.COUNT(SQL("*"))).where(Webhooks.agent == _slot("agent"), due)


def select_counters() -> Any:
    return Counters.select(Counters.name, Counters.amount)


def add_to_counter(names_conflict: bool) -> Any:
    return _insert(Counters).on_conflict(
        conflict_target=[Counters.id] if names_conflict else None,
        update={Counters.amount: Counters.amount + _slot("amount")},
    )


def delete_counter() -> Any:
    return Counters.delete().where(Counters.id == _slot("id"))


def insert_worker(now: str) -> Any:
    row = {Workers.id: _slot("id"), Workers.expires: SQL(now) + _slot("for"), Workers.suspect: 0}
    return Workers.insert(row).on_conflict_ignore()


def renew_worker(now: str) -> Any:
    renewed = {Workers.expires: SQL(now) + _slot("for"), Workers.suspect: 0}
    return Workers.update(renewed).where(Workers.id == _slot("id"))


def _this_lease() -> Any:
    unchanged = (Workers.expires == _slot("expires")) & (Workers.suspect == _slot("suspect"))
    return (Workers.id == _slot("worker")) & unchanged


def suspect_worker(now: str) -> Any:
    suspected = {Workers.expires: SQL(now) + _slot("for"), Workers.suspect: 1}
    return Workers.update(suspected).where(_this_lease())


def delete_suspect() -> Any:
    return Workers.delete().where(_this_lease())


def delete_worker() -> Any:
    return Workers.delete().where(Workers.id == _slot("id"))


def select_workers(now: str) -> Any:
    return Workers.select(Workers.id, Workers.expires, Workers.suspect, SQL(now))


def insert_change() -> Any:
    return _insert(Changes)


def select_changes() -> Any:
    query = Changes.select(Changes.id, Changes.heads).where(Changes.id > _slot("after"))
    return query.order_by(Changes.id)


def select_last_change() -> Any:
    return Changes.select(fn.MAX(Changes.id))


def delete_changes() -> Any:
    return Changes.delete().where(Changes.id < _slot("before"))
