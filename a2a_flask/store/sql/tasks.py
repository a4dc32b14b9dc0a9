"""The tasks' rows: finding, listing and counting them. ``commit`` writes them."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Final

from peewee import SQL, fn

from ...protocol.states import TaskState
from ..records import (
    NEVER,
    PAST_LANES,
    Head,
    Label,
    Phase,
    Position,
    Quota,
    Scope,
    Search,
    TaskRow,
    digest,
    is_task_id,
)
from .connection import Builder, Connection
from .database import Database
from .dialects import Dialect, Statement
from .models import IS_OPEN, IS_WAITING, Tallies, Tasks, Timers
from .slots import any_of, columns_of, in_values, slot

_ROW_COLUMNS: Final = (
    *("id", "agent", "tenant", "caller", "context_id"),
    *("state", "phase", "updated", "seq", "fence", "owner", "turn", "attempt", "due"),
    *("parent", "lane", "weight"),
)
STATES: Final = tuple(TaskState)
_SHARDS: Final = 64


def find(database: Database, task_id: str, scope: Scope | None = None) -> TaskRow | None:
    values = {"id": task_id, "key": scope and scope.key}
    rows = database.rows_of_task(_select_task, values, scope is not None)
    return _task_row(rows[0]) if rows else None


def _select_task(scoped: bool) -> Any:
    query = Tasks.select(*columns_of(Tasks, _ROW_COLUMNS)).where(Tasks.id == slot("id"))
    return query.where(Tasks.scope_key == slot("key")) if scoped else query


def _task_row(columns: Sequence[Any]) -> TaskRow:
    *names, context_id = (text.decode(errors="surrogatepass") for text in columns[1:5])
    state, phase, *rest, lane, weight = columns[5:]
    scope, state, phase = Scope(*names), STATES[state], Phase(phase)
    return TaskRow._make((columns[0], scope, context_id, state, phase, *rest, lane[1:17], weight))


def heads(database: Database, task_ids: Sequence[str]) -> dict[str, Head]:
    task_ids = list(filter(is_task_id, task_ids))
    return {
        task_id: Head(seq, fence)
        for start in range(0, len(task_ids), 512)
        for task_id, seq, fence in database.rows(
            _select_heads, *in_values(task_ids[start : start + 512])
        )
    }


def read_head(connection: Connection, task_id: str) -> Statement:
    """Its row, if any, is the task's id, ``seq`` and fence."""
    return connection.run(_select_heads, *in_values([task_id]))


def _select_heads(size: int) -> Any:
    return Tasks.select(Tasks.id, Tasks.seq, Tasks.fence).where(any_of(Tasks.id, size))


def lock(connection: Connection, task_ids: Collection[str]) -> Statement:
    """Hold these rows until the transaction ends."""
    return connection.run(_lock_tasks, *in_values(task_ids))


def _lock_tasks(size: int) -> Any:
    return Tasks.update({Tasks.seq: Tasks.seq}).where(any_of(Tasks.id, size))


def search(
    database: Database, search: Search, before: Position | None, limit: int
) -> list[TaskRow]:
    values, filters = _filters(search)
    values.update((before or Position(NEVER, ""))._asdict(), limit=limit)
    return list(map(_task_row, database.rows(_search_tasks, values, *filters)))


def _search_tasks(*filters: bool) -> Any:
    return _page(_matching(Tasks.select(*columns_of(Tasks, _ROW_COLUMNS)), *filters), True)


def count(database: Database, search: Search) -> int:
    values, filters = _filters(search)
    if any(filters):
        return int(database.rows(_count_tasks, values, *filters)[0][0])
    return int(database.rows(_sum_tallies, values)[0][0] or 0)


def _count_tasks(*filters: bool) -> Any:
    return _matching(Tasks.select(fn.COUNT(SQL("*"))), *filters)


def _filters(search: Search) -> tuple[dict[str, Any], tuple[bool, ...]]:
    values = {"key": search.key, "state": int(search.state or 0), "since": search.since}
    return values, tuple(f is not None for f in (search.context_id, search.state, search.since))


def _matching(query: Any, by_context: bool, by_state: bool, since: bool) -> Any:
    query = query.where((Tasks.context_key if by_context else Tasks.scope_key) == slot("key"))
    if by_state:
        query = query.where(Tasks.state == slot("state"))
    return query.where(Tasks.updated >= slot("since")) if since else query


def _page(query: Any, newest_first: bool) -> Any:
    """The rows past a position. The first test alone is what lets every planner seek."""
    updated, task_id = slot("updated"), slot("id")
    order: tuple[Any, Any]
    if newest_first:
        past = (Tasks.updated <= updated) & ((Tasks.updated < updated) | (Tasks.id < task_id))
        order = (Tasks.updated.desc(), Tasks.id.desc())
    else:
        past = (Tasks.updated >= updated) & ((Tasks.updated > updated) | (Tasks.id > task_id))
        order = (Tasks.updated, Tasks.id)
    return query.where(past).order_by(*order).limit(slot("limit"))


def labelled(
    database: Database, agent: str, label: Label, past: Position | None, limit: int
) -> list[TaskRow]:
    text = label.text.encode(errors="surrogatepass")
    values = {"key": digest(agent), "text": text, "id": past.id if past else "", "limit": limit}
    rows = database.rows(_select_labelled, values, label.column, database.dialect.comparable)
    return list(map(_task_row, rows))


def _select_labelled(column: str, comparable: Callable[[Any], Any]) -> Any:
    query = Tasks.select(*columns_of(Tasks, _ROW_COLUMNS)).where(
        comparable(getattr(Tasks, column)) == comparable(slot("text")),
        Tasks.agent_key == slot("key"),
        Tasks.id > slot("id"),
        Tasks.phase != int(Phase.ANSWERED),
    )
    return query.order_by(Tasks.id).limit(slot("limit"))


def in_phase(
    database: Database,
    agent: str,
    phase: Phase,
    past: Position | None,
    limit: int,
    newest_first: bool = False,
) -> list[TaskRow]:
    start = (past or Position(NEVER if newest_first else -1, ""))._asdict()
    values = {"key": digest(agent), "phase": int(phase), "limit": limit, **start}
    return list(map(_task_row, database.rows(_select_in_phase, values, newest_first)))


def _select_in_phase(newest_first: bool) -> Any:
    in_phase = (Tasks.agent_key == slot("key")) & (Tasks.phase == slot("phase"))
    return _page(Tasks.select(*columns_of(Tasks, _ROW_COLUMNS)).where(in_phase), newest_first)


def count_in_phase(database: Database, agent: str, phase: Phase) -> int:
    return int(database.rows(_count_in_phase, {"key": digest(agent), "phase": int(phase)})[0][0])


def _count_in_phase() -> Any:
    in_phase = (Tasks.agent_key == slot("key")) & (Tasks.phase == slot("phase"))
    return Tasks.select(fn.COUNT(SQL("*"))).where(in_phase)


def waiting(database: Database, agent: str, first_lane: str, end: str, limit: int) -> list[TaskRow]:
    values = {"key": digest(agent), "first": first_lane, "end": end, "limit": limit}
    return list(map(_task_row, database.rows(_select_waiting, values)))


def _select_waiting() -> Any:
    query = _in_lanes(Tasks.select(*columns_of(Tasks, _ROW_COLUMNS)).where(IS_WAITING))
    return query.order_by(Tasks.lane, Tasks.updated, Tasks.id).limit(slot("limit"))


def count_waiting(database: Database, agent: str, lanes: str) -> int:
    return int(database.rows(_count_waiting, _lanes_values(agent, lanes))[0][0])


def _count_waiting() -> Any:
    return _in_lanes(Tasks.select(fn.COUNT(SQL("*"))).where(IS_WAITING))


def _lanes_values(agent: str, lanes: str) -> dict[str, str]:
    return {"key": digest(agent), "first": lanes, "end": lanes + PAST_LANES}


def _in_lanes(query: Any) -> Any:
    lanes = (Tasks.lane >= slot("first")) & (Tasks.lane < slot("end"))
    return query.where(Tasks.agent_key == slot("key"), lanes)


def due_timers(database: Database, agent: str, limit: int, ahead: int) -> dict[TaskRow, int]:
    values = {"key": digest(agent), "ahead": ahead, "limit": limit}
    rows = database.rows(_select_due_timers, values, database.dialect.now)
    return {_task_row(columns): due for *columns, due in rows}


def _select_due_timers(now: str) -> Any:
    # In a subquery, or PostgreSQL would read its clock for each row and use no index.
    due = Timers.due <= SQL(f"(SELECT {now})") + slot("ahead")
    timers = Timers.select(Timers.task_id, Timers.due).where(Timers.agent_key == slot("key"), due)
    first = timers.order_by(Timers.due).limit(slot("limit")).alias("first_timers")
    query = Tasks.select(*columns_of(Tasks, _ROW_COLUMNS), first.c.due)
    return query.join(first, on=Tasks.id == first.c.task_id).order_by(first.c.due)


def quota_query(row: TaskRow, quota: Quota) -> tuple[Builder, dict[str, str], *tuple[Quota, ...]]:
    """Return the statement, values and shape that count the tasks in a quota."""
    if quota is Quota.RUNNING:
        return _count_running, _lanes_values(
            row.scope.agent, row._replace(phase=Phase.RUNNING).queue
        )
    return _count_in_quota, _quota_values(row), quota


def _count_running() -> Any:
    return _in_lanes(Tasks.select(fn.COUNT(SQL("*"))).where(Tasks.phase == int(Phase.RUNNING)))


def _count_in_quota(quota: Quota) -> Any:
    return _in_quota(Tasks.select(fn.COUNT(SQL("*"))), quota)


def later_query(row: TaskRow) -> tuple[Builder, dict[str, object]]:
    """Return the statement and values that find a task with a later id in a row's context."""
    return _select_later_id, {"key": row.listed_under[1], "since": row.created, "id": row.id}


def _select_later_id() -> Any:
    recent = (Tasks.context_key == slot("key")) & (Tasks.updated >= slot("since"))
    return Tasks.select(Tasks.id).where(recent, Tasks.id > slot("id")).limit(1)


def first_held(database: Database, row: TaskRow) -> TaskRow | None:
    rows = database.rows(_select_first_held, _quota_values(row))
    return _task_row(rows[0]) if rows else None


def _select_first_held() -> Any:
    held = _in_quota(Tasks.select(*columns_of(Tasks, _ROW_COLUMNS)), Quota.HELD)
    return held.order_by(Tasks.id).limit(1)


def _quota_values(row: TaskRow) -> dict[str, str]:
    return dict(zip(("scope_key", "context_key"), row.listed_under, strict=True))


def _in_quota(query: Any, quota: Quota) -> Any:
    query = query.where(IS_OPEN, Tasks.scope_key == slot("scope_key"))
    if quota is Quota.OPEN:
        return query
    in_context = Tasks.context_key == slot("context_key")
    return query.where(Tasks.phase.in_(list(map(int, quota.value))), in_context)


def agents(connection: Connection) -> list[str]:
    names = connection.rows(_select_agents, {})
    return sorted(name.decode(errors="surrogatepass") for (name,) in names)


def _select_agents() -> Any:
    """The name is read from one task of each agent, which an index finds."""
    other = Tasks.alias()
    firsts = other.select(fn.MIN(other.id).alias("id")).group_by(other.agent_key).alias("firsts")
    return Tasks.select(Tasks.agent).join(firsts, on=Tasks.id == firsts.c.id)


class TallyShard:
    """Counts new and deleted tasks, in rows for whose locks other processes seldom wait."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.move()

    def move(self) -> None:
        """After a failure: the cause may be a frozen process's lock on our rows."""
        # Not the shared generator, which an app may have seeded alike in every worker.
        self._shard = random.SystemRandom().randrange(_SHARDS)

    def add(self, connection: Connection, added: Counter[str]) -> None:
        for key in sorted(filter(None, added)):
            values = {"key": key, "shard": self._shard, "added": added[key]}
            connection.run(_add_to_tally, values, self._dialect.names_conflict)

    def lock(self, connection: Connection, keys: Iterable[str]) -> None:
        """Make the commits that count the tasks under these keys take turns, in every process."""
        for key in sorted(keys):
            values = {"key": key, "shard": -1, "added": 0}
            connection.run(_add_to_tally, values, self._dialect.names_conflict)

    def drop_spent(self, connection: Connection, keys: Collection[str]) -> None:
        """Remove the rows of those keys that count no task. It locks in the order of a commit."""
        spent = {key for key, _, _ in _spent_shards(connection, keys)}
        self.lock(connection, spent)
        for key, shard, count in _spent_shards(connection, spent):
            # What is taken away sums to nothing, so a task that is added meanwhile stays counted.
            values = {"key": key, "shard": shard, "added": -count}
            connection.run(_add_to_tally, values, self._dialect.names_conflict)
            connection.run(_delete_empty_shard, values)


def _spent_shards(connection: Connection, keys: Collection[str]) -> list[tuple[str, int, int]]:
    shards = connection.rows(_select_shards, *in_values(keys)) if keys else ()
    sums: Counter[str] = Counter()
    for key, _, count in shards:
        sums[key] += count
    return sorted(shard for shard in shards if not sums[shard[0]])


def _select_shards(size: int) -> Any:
    shards = Tallies.select(Tallies.scope_key, Tallies.shard, Tallies.tasks)
    return shards.where(any_of(Tallies.scope_key, size))


def _delete_empty_shard() -> Any:
    shard = (Tallies.scope_key == slot("key")) & (Tallies.shard == slot("shard"))
    return Tallies.delete().where(shard & (Tallies.tasks == 0))


def _add_to_tally(names_conflict: bool) -> Any:
    """One statement: on MySQL, two that insert-or-ignore and then update would deadlock."""
    key = {Tallies.scope_key: slot("key"), Tallies.shard: slot("shard")}
    return Tallies.insert({**key, Tallies.tasks: slot("added")}).on_conflict(
        conflict_target=list(key) if names_conflict else None,
        update={Tallies.tasks: Tallies.tasks + slot("added")},
    )


def _sum_tallies() -> Any:
    return Tallies.select(fn.SUM(Tallies.tasks)).where(Tallies.scope_key == slot("key"))
