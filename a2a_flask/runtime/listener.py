"""A cursor on a task's log, for one stream or one blocking request."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from ..protocol.errors import MAYBE_ACCEPTED, TaskNotFoundError, UnavailableError
from ..protocol.states import AT_REST, ENDED
from ..store.base import StoreError
from ..store.records import Entry, Head

if TYPE_CHECKING:
    from .runtime import Runtime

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


class Listener:
    """Made before the commit or the read that it follows, so that nothing falls between."""

    def __init__(self, runtime: "Runtime", task_id: str, *, for_send: bool) -> None:
        self.task_id = task_id
        self.cursor = 0
        self.finished = False
        #: A send is answered when its task pauses; a subscription goes on to the end.
        self.until = AT_REST if for_send else ENDED
        self.on_close: Callable[[], None] | None = None
        self._runtime = runtime
        self._for_send = for_send
        self._closed = False
        self._woken = threading.Event()
        self._channel = runtime.watcher.watch(task_id, self._wake)
        if for_send:
            runtime.awaited[self] = task_id

    def take(self, timeout: float) -> list[Entry]:
        """The next entries, or none if nothing comes in time."""
        runtime = self._runtime
        while True:
            self._woken.clear()
            if self._channel.head.seq > self.cursor:
                return self._advance()
            self._channel.drop_large_tail(self.cursor)
            idle = not self._for_send and runtime.draining and not runtime.turns.runs(self.task_id)
            if idle or runtime.closing or self._closed:
                raise MovedOnError(self.task_id, shutdown=True)
            if not self._woken.wait(timeout):
                blind = runtime.watcher.blind_for() > _OUTAGE_SECONDS
                if blind or runtime.writer.is_stuck(self.task_id):
                    raise MovedOnError(self.task_id)
                return []

    def close(self) -> None:
        with self._channel.reading:
            if self._closed:
                return
            self._closed = True
        self._runtime.watcher.unwatch(self.task_id, self._wake)
        self._runtime.awaited.pop(self, None)
        self._woken.set()
        if self.on_close:
            self.on_close()

    def _wake(self, head: Head) -> None:
        self._woken.set()

    def _advance(self) -> list[Entry]:
        entries = self._from_tail() or self._from_store()
        for count, entry in enumerate(entries, 1):
            if entry.state in self.until:
                self.finished = True
                entries = entries[:count]
                break
        self.cursor = entries[-1].seq
        return entries

    def _from_tail(self) -> list[Entry]:
        tail = self._channel.tail
        if tail and tail[0].seq <= self.cursor + 1:
            return tail[self.cursor + 1 - tail[0].seq :]
        return []

    def _from_store(self) -> list[Entry]:
        # One of a task's listeners reads, and the others find it in the tail.
        with self._channel.reading:
            try:
                entries = self._from_tail() or self._runtime.store.entries(
                    self.task_id, self.cursor
                )
            except StoreError:
                raise MovedOnError(self.task_id) from None
            self._channel.keep(entries)
        if not entries:
            raise TaskNotFoundError(metadata={"taskId": self.task_id})
        return entries
