"""One process's way to the tasks' logs, and the events by which its parts hear of each other."""

from collections.abc import Callable
from dataclasses import dataclass

from ..store.base import Store
from ..store.records import Change, Entry, Head, TaskRow
from .claim import Claim
from .drain import Drain
from .subscription import Subscription
from .watcher import Watcher
from .writer import Writer


@dataclass(frozen=True)
class Events:
    """What a part calls when something has happened. ``Runtime`` decides who hears of it."""

    #: A group commit took so many seconds, and this task's entries were in one.
    commit_timed: Callable[[float], None]
    entries_committed: Callable[[str, list[Entry]], None]
    #: This process has committed a task's new state.
    state_changed: Callable[[TaskRow], None]
    turn_ended: Callable[[Claim], None]
    #: Each with the id of the task's agent.
    step_retried: Callable[[str], None]
    cleanup_failed: Callable[[str], None]
    #: An agent's model has read and written so many.
    tokens_used: Callable[[str, int, int], None]
    #: A wake is stored, so a timer may be due.
    task_woken: Callable[[], None]


class Clock:
    """The store's clock, on which all processes agree. A test may set it forward."""

    def __init__(self, store: Store) -> None:
        #: Milliseconds that ``testing.pass_time`` has added.
        self.ahead = 0
        self._store = store

    def now(self) -> int:
        """Return the time in Unix milliseconds."""
        return self._store.clock() + self.ahead


class Log:
    """Reads go to the ``store``, writes through the ``writer``, and news from the ``watcher``."""

    def __init__(self, store: Store, events: Events) -> None:
        self.store = store
        self.events = events
        self.clock = Clock(store)
        self.drain = Drain()
        self.writer = Writer(store, self._publish, events.commit_timed)
        self.watcher = Watcher(store, self.writer.is_committing)

    def commit(self, change: Change) -> int | None:
        """Return where the task's log ends once the change is applied, or None if it is refused."""
        return self.writer.commit(change)

    def follow(self, task_id: str, *, for_send: bool) -> Subscription:
        """Return a caller's place in a task's log. The caller must close it."""
        return Subscription(
            self.store, self.watcher, self.writer, self.drain, task_id, for_send=for_send
        )

    def claim(self, row: TaskRow, retries: int) -> Claim:
        """Return the hold by which a running turn writes."""
        return Claim(row, retries, self.writer, self.watcher)

    def _publish(self, task_id: str, head: Head, entries: list[Entry]) -> None:
        self.watcher.publish(task_id, head, entries)
        self.events.entries_committed(task_id, entries)
