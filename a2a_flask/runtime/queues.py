"""The turns that wait in the store: whether one more may join them, and which are next.

Each handler has a queue for each kind of turn, and in a queue each caller has a lane. Queues take
turns, and so do a queue's lanes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..hosting.concurrency import brief_lock
from ..skills.routing import Router
from ..store.base import Store
from ..store.records import PAST_LANES, Kind, TaskRow
from .places import is_within_share


@dataclass
class Queue:
    """One that is known to have turns in it."""

    #: Any of its rows. The queue's next turn is looked for after this one's lane.
    last_served: TaskRow
    #: How often this process has heard of a turn in it.
    news: int = 0


class Queues:
    """What this process knows of the queues. It hears of its own turns, and looks for the rest."""

    def __init__(self, store: Store, routers: Mapping[str, Router], max_backlog: int) -> None:
        self._store = store
        self._routers = routers
        self._max_backlog = max_backlog
        self._lock = brief_lock()
        #: By agent and name, the one that has been passed over longest first.
        self._known: dict[tuple[str, str], Queue] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def has_turns_before(self, row: TaskRow) -> bool:
        return (row.scope.agent, row.queue) in self._known

    def has_room_for(self, row: TaskRow, arriving: Collection[TaskRow]) -> bool:
        """Whether a turn may wait, after some that are not stored yet. Only new work is refused."""
        if row.kind is not Kind.NEW:
            return True
        store, scope = self._store, row.scope
        ahead = [r.scope for r in arriving if r.kind is Kind.NEW and r.scope.agent == scope.agent]
        total = store.count_waiting(scope.agent, Kind.NEW) + len(ahead)
        free = self._max_backlog - total
        if free <= 0 or not scope.caller or is_within_share(total, free):
            return free > 0
        lanes = [row._replace(handler=key).lane for key in self._routers[scope.agent].by_key]
        own = sum(store.count_waiting(scope.agent, lane) for lane in lanes) + ahead.count(scope)
        return is_within_share(own, free)

    def note(self, row: TaskRow) -> None:
        """Hear of a turn that is stored to wait."""
        with self._lock:
            self._known.setdefault((row.scope.agent, row.queue), Queue(row)).news += 1

    def look(self) -> None:
        """Find the queues that other processes have filled, with one query for each."""
        for agent in self._routers:
            start = ""
            while found := self._store.waiting(agent, start, PAST_LANES, 1):
                self.note(found[0])
                start = found[0].queue + PAST_LANES

    def in_order(self) -> list[Queue]:
        with self._lock:
            return list(self._known.values())

    def next_in(self, queue: Queue, limit: int) -> list[TaskRow]:
        """Return some of a queue's turns, from its next lane on. An empty queue is forgotten."""
        last, news = queue.last_served, queue.news
        agent, end = last.scope.agent, last.queue + PAST_LANES
        rows = self._store.waiting(agent, last.lane + PAST_LANES, end, limit)
        rows = rows or self._store.waiting(agent, last.queue, end, limit)
        with self._lock:
            if not rows and queue.news == news:
                self._known.pop((agent, last.queue), None)
        return rows

    def served(self, queue: Queue, row: TaskRow) -> None:
        """Send the row's lane and its queue to the back."""
        queue.last_served, name = row, (row.scope.agent, row.queue)
        with self._lock:
            self._known[name] = self._known.pop(name, queue)
