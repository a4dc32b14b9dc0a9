"""Following one task's log, for one stream or one blocking request."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

from ..hosting.concurrency import brief_lock, new_event
from ..protocol.errors import MAYBE_ACCEPTED, TaskNotFoundError, UnavailableError
from ..protocol.messages import Message, Task
from ..protocol.states import AT_REST, ENDED
from ..store.base import Store, StoreError
from ..store.records import Entry, Head, Phase, TaskRow
from .drain import Drain
from .watcher import Watcher
from .writer import Writer

_OUTAGE_SECONDS: Final = 5


class MovedOnError(UnavailableError):
    """This process can follow the task no further. Another can take over."""

    def __init__(self, task_id: str, *, shutdown: bool = False) -> None:
        self.shutdown = shutdown
        reason = "This worker is shutting down." if shutdown else "The store is unavailable."
        super().__init__(
            f"{reason} Task {task_id} is stored; ask for it again.",
            metadata={"taskId": task_id, MAYBE_ACCEPTED: "true"},
            retry_after=1,
        )


class Subscription:
    """One caller's place in a task's log: what it is shown first, and then each new entry.

    It is made before the commit or the read that it follows, so that nothing falls between.
    """

    def __init__(
        self,
        store: Store,
        watcher: Watcher,
        writer: Writer,
        drain: Drain,
        task_id: str,
        *,
        for_send: bool,
    ) -> None:
        self.task_id = task_id
        #: What the caller is shown before any entry. None if it resumes a stream.
        self.first: Task | Message | None = None
        #: The last entry that the caller has, or that ``first`` stands for.
        self.cursor = 0
        self.finished = False
        #: Whether it follows what an earlier send of the same message began.
        self.is_repeat = False
        #: A send is answered when its task pauses; any other subscription goes on to the end.
        self.until = AT_REST if for_send else ENDED
        self.on_close: Callable[[], None] | None = None
        #: Changes what this caller is shown of some entries. It is told if they are the last.
        self.rewrite: Callable[[list[Entry], bool], list[Entry]] | None = None
        self._store = store
        self._watcher = watcher
        self._writer = writer
        self._drain = drain
        self._for_send = for_send
        self._closed = False
        self._closing = brief_lock()
        self._woken = new_event()
        self._channel = watcher.watch(task_id, self._wake)
        if for_send:
            drain.awaited[self] = task_id

    def catch_up_with(self, row: TaskRow) -> None:
        """Learn how far the log reaches, from a row that was read after this was made."""
        self._watcher.publish(row.id, Head(row.seq, row.fence), [])

    def take(self, timeout: float) -> list[Entry]:
        """Return the next entries, or none if nothing comes in time."""
        channel, drain = self._channel, self._drain
        while True:
            self._woken.clear()
            if channel.head.seq > self.cursor:
                return self._up_to_the_end(channel.after(self.cursor) or self._from_store())
            if channel.tail_is_large:
                channel.drop_tail(self.cursor)
            idle = drain.begun and self.task_id not in drain.running and self._may_be_sent_away()
            if idle or drain.over or self._closed:
                raise MovedOnError(self.task_id, shutdown=True)
            if not self._woken.wait(timeout):
                blind = self._watcher.blind_for() > _OUTAGE_SECONDS
                if blind or self._writer.is_stuck(self.task_id):
                    raise MovedOnError(self.task_id)
                return []

    def close(self) -> None:
        with self._closing:
            if self._closed:
                return
            self._closed = True
        self._watcher.unwatch(self.task_id, self._wake)
        self._drain.awaited.pop(self, None)
        self._woken.set()
        if self.on_close:
            self.on_close()

    def _may_be_sent_away(self) -> bool:
        """A send stays for its turn, unless that may be days away."""
        if not self._for_send:
            return True
        with suppress(StoreError):
            row = self._store.task(self.task_id)
            if row and row.seq <= self.cursor:
                return row.phase in (Phase.PARKED, Phase.HELD)
        return False

    def _wake(self, head: Head) -> None:
        self._woken.set()

    def _up_to_the_end(self, entries: list[Entry]) -> list[Entry]:
        for count, entry in enumerate(entries, 1):
            if entry.state in self.until:
                self.finished = True
                entries = entries[:count]
                break
        self.cursor = entries[-1].seq
        return self.rewrite(entries, self.finished) if self.rewrite else entries

    def _from_store(self) -> list[Entry]:
        channel = self._channel
        # One of a task's subscribers reads, and the others find it in the tail.
        with channel.reading:
            try:
                entries = channel.after(self.cursor) or self._store.entries(
                    self.task_id, self.cursor
                )
            except StoreError:
                raise MovedOnError(self.task_id) from None
            channel.keep(entries)
        if not entries:
            raise TaskNotFoundError(metadata={"taskId": self.task_id})
        return entries
