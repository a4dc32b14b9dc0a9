"""The interface between the runtime and a database."""

import heapq
import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Final

from .leases import LeaseStore
from .records import (
    Attachments,
    Change,
    Entry,
    Head,
    Label,
    Phase,
    Position,
    Quota,
    Receipt,
    Scope,
    Search,
    TaskRow,
    Webhook,
)

#: How long a server has to accept a connection, log us in and answer once.
CONNECT_SECONDS: Final = 5
PAGE: Final = 200
#: A page of a log ends by this size, unless one entry is larger.
PAGE_BYTES: Final = PAGE * 32 * 1024
#: Begins the name of a note that most readers leave out. It sorts after all other ASCII.
BULKY: Final = "~"
#: With a hyphen, begins the name of a wake's note. One that is larger than this is bulky too.
WAKE: Final = "event"
SMALL_WAKE_BYTES: Final = 1024


class StoreError(Exception):
    """The store failed. A write that raises this may have been committed all the same."""


class StoreRefusedError(StoreError):
    """The store works, and will never take this write."""


class UnfitError(StoreError):
    """This version cannot work on the database, and waiting will not change that."""


class FormatError(UnfitError):
    """The stored format is not the one that this version reads."""


def require_version(product: str, version: str, lowest: tuple[int, ...]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[: len(lowest)])) < lowest:
        needed = ".".join(map(str, lowest))
        raise UnfitError(f"a2a-flask needs {product} {needed} or later, and this is {version}.")


def bad_option(error: Exception, names: Iterable[str]) -> UnfitError:
    """A complaint of the driver's or the server's, which only the URL can have caused."""
    cause = str(error).partition("\n")[0]
    options = ", ".join(names) or "none"
    return UnfitError(f"Mend the database's URL (its options: {options}): {cause}")


class Feed(ABC):
    """News of commits by any process, from the moment the feed was opened."""

    @abstractmethod
    def poll(self, pause: float) -> dict[str, Head]:
        """Wait for news: ``pause`` seconds if the store must be polled, and at most a second."""

    @abstractmethod
    def close(self) -> None: ...


class WebhookStore(ABC):
    """The tasks' webhooks, and when each is due. A ``Change`` can add them too."""

    @abstractmethod
    def of_task(self, task_id: str) -> list[Webhook]:
        """A task's webhooks, ordered by key."""

    @abstractmethod
    def put(self, webhook: Webhook) -> bool:
        """Add a webhook, or replace that of its key. False if the task has too many others.

        A replacement keeps the stored cursor, which may be moving, so that nothing is skipped or
        merged anew. It goes back only to repeat the last delivery, if its ``sending`` names that.
        """

    @abstractmethod
    def update(self, webhook: Webhook, expect: str) -> bool:
        """Save a webhook's progress and config if its fence is still ``expect``.

        One that would go idle although its task's log has grown is left due instead.
        """

    @abstractmethod
    def delete(self, task_id: str, key: str) -> None: ...

    @abstractmethod
    def due(
        self, agent: str, until: int, skip_origins: Collection[str], limit: int
    ) -> list[Webhook]:
        """The longest overdue first."""

    @abstractmethod
    def count_due(self, agent: str, earliest: int, latest: int) -> int:
        """How many webhooks are due between two times, both included."""


def counter_name(kind: str, agent: str, key: str | float) -> str:
    """Every counter is named so, since each reader takes all the names apart as JSON."""
    return json.dumps([kind, agent, key])


class CounterStore(ABC):
    """Named counters that all processes share."""

    @abstractmethod
    def read(self) -> dict[str, int]: ...

    @abstractmethod
    def update(self, added: Mapping[str, int], levels: Mapping[str, int]) -> None:
        """Add to some counters and set others, all at once. One that is set to 0 is removed."""


class Store(ABC):
    """Tasks with their logs, notes and timers. Webhooks, leases and counters are parts of it.

    Its methods and its parts' are safe in any thread or greenlet, and raise only ``StoreError``.
    """

    webhooks: WebhookStore
    leases: LeaseStore
    counters: CounterStore

    @abstractmethod
    def migrate(self) -> int:
        """Bring the stored format up to date, under a lock, and return its version."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def commit(self, changes: Sequence[Change]) -> list[int | None]:
        """Durably apply each change whose conditions hold; at most one for each task.

        Returns where each log now ends, or None for a change that was refused. Appending makes
        the task's idle webhooks due, and a child's rest rings its parent's bell. If one change is
        too large for the database, none is applied, and ``StoreRefusedError`` names the limit.
        """

    @abstractmethod
    def delete(self, task_ids: Collection[str]) -> None:
        """Remove tasks and everything that belongs to them."""

    @abstractmethod
    def task(self, task_id: str, scope: Scope | None = None) -> TaskRow | None:
        """A task's row. With a scope, someone else's task is as good as none."""

    @abstractmethod
    def heads(self, task_ids: Sequence[str]) -> dict[str, Head]: ...

    @abstractmethod
    def entries(self, task_id: str, after: int, *, artifacts: bool = True) -> list[Entry]:
        """The next page of a log; empty at its end."""

    @abstractmethod
    def notes(
        self, task_id: str, names: Sequence[str] | None = None, *, bulky: bool = True
    ) -> dict[str, bytes]:
        """Those of the named notes that a task has. Up to ``PAGE`` are read at one moment.

        With no names: all its notes, with or without the ``BULKY`` ones and the large wakes.
        """

    @abstractmethod
    def wake_sizes(self, task_id: str) -> dict[str, int]:
        """The bytes of each of a task's ``WAKE`` notes, by its name."""

    def note(self, task_id: str, name: str) -> bytes | None:
        return self.notes(task_id, [name]).get(name)

    @abstractmethod
    def settle(self, row: TaskRow, name: str, body: bytes) -> bool:
        """Set a note once, whoever holds the task, and ring its bell. A timer for either is due.

        False if the note is there already, or the task has ended.
        """

    @abstractmethod
    def clock(self) -> int:
        """The store's own time, in Unix milliseconds."""

    @abstractmethod
    def due_timers(self, agent: str, limit: int, ahead: int = 0) -> dict[TaskRow, int]:
        """The earliest timers that are due ``ahead`` ms from now: their tasks and their times."""

    @abstractmethod
    def waiting(self, agent: str, first_lane: str, end: str, limit: int) -> list[TaskRow]:
        """The waiting turns of the lanes from one up to ``end``, by lane and then by age."""

    @abstractmethod
    def count_waiting(self, agent: str, lanes: str) -> int:
        """How many turns wait in the lanes that begin with this text."""

    @abstractmethod
    def quota_used(self, row: TaskRow, quota: Quota) -> int:
        """How many tasks count towards this quota of the row's caller, context or handler."""

    @abstractmethod
    def first_held(self, row: TaskRow) -> TaskRow | None:
        """The held task that came first, of this task's context."""

    @abstractmethod
    def receipt(self, key: str) -> Receipt | None: ...

    @abstractmethod
    def attachments(self, task_ids: Sequence[str]) -> dict[str, Attachments]:
        """The receipts, webhooks and timer of each of at most ``PAGE`` tasks."""

    @abstractmethod
    def agents(self) -> list[str]:
        """The id of every agent that has a task, of this app or another. It reads all keys."""

    @abstractmethod
    def search(self, search: Search, before: Position | None, limit: int) -> list[TaskRow]:
        """Matching tasks, the most recently updated first."""

    @abstractmethod
    def count(self, search: Search) -> int: ...

    @abstractmethod
    def labelled(
        self, agent: str, label: Label, past: Position | None, limit: int
    ) -> list[TaskRow]:
        """An agent's tasks with a label, in an order of the store's own.

        A task that changes between two pages may be on both, and is never on neither.
        """

    @abstractmethod
    def in_phase(
        self,
        agent: str,
        phase: Phase,
        past: Position | None,
        limit: int,
        newest_first: bool = False,
    ) -> list[TaskRow]:
        """An agent's tasks of every caller, by the time of their last update."""

    @abstractmethod
    def count_in_phase(self, agent: str, phase: Phase) -> int: ...

    @abstractmethod
    def feed(self) -> Feed: ...

    @abstractmethod
    def prune_feed(self) -> None:
        """Drop the news that was already there at the previous call, if the store keeps any."""

    def log(self, row: TaskRow, *, after: int = 0, artifacts: bool = True) -> Iterator[Entry]:
        """A log up to the row's last entry, a page at a time.

        If it is compacted meanwhile, the entry that stands for all the others comes last.
        """
        cursor = after
        while cursor < row.seq and (page := self.entries(row.id, cursor, artifacts=artifacts)):
            for entry in page:
                if entry.seq > row.seq and not entry.body.startswith(b'{"task":'):
                    return
                yield entry
                cursor = entry.seq
            if len(page) == PAGE:
                # Reading SQLite never blocks, so other greenlets run only if this yields.
                time.sleep(0)

    def each_of(
        self, agents: Iterable[str], phases: Iterable[Phase], newest_first: bool = False
    ) -> Iterator[TaskRow]:
        """These agents' tasks in these phases, by the time of their last update."""
        lists = [self.each_in_phase(*pair, newest_first) for pair in product(agents, phases)]
        return heapq.merge(*lists, key=lambda row: row.updated, reverse=newest_first)

    def each_in_phase(
        self, agent: str, phase: Phase, newest_first: bool = False
    ) -> Iterator[TaskRow]:
        return paged(partial(self.in_phase, agent, phase, newest_first=newest_first))


def paged(
    read: Callable[[Position | None, int], list[TaskRow]], size: int = PAGE
) -> Iterator[TaskRow]:
    """Yield all rows of a listing, which is read a page at a time."""
    position = None
    while True:
        page = read(position, size)
        yield from page
        if len(page) < size:
            return
        position = Position(page[-1].updated, page[-1].id)
        time.sleep(0)  # as in ``Store.log``
