"""The process's one writer: it commits in groups, and tells subscribers only afterwards."""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from ..background import Loop
from ..hosting.concurrency import brief_lock, new_event
from ..store.base import Store, StoreError, StoreRefusedError
from ..store.records import Change, Entry, Head

logger = logging.getLogger("a2a_flask")


_SECONDS_A_STREAM: Final = 0.001
LONGEST_GAP_SECONDS: Final = 0.06
_SHORTEST_PAUSE_SECONDS: Final = 0.002
#: A task counts as streaming if it wrote a chunk in the last period of this length.
_PERIOD_SECONDS: Final = 0.25


class Pace:
    """Spaces out the commits of chunks, the more the more tasks are streaming.

    A commit costs as much as a dozen chunks in it, so many streams are far cheaper if they share
    a few. The chunks of a few streams, and any write that somebody waits for, go at once.
    """

    def __init__(self) -> None:
        self._hurried = new_event()
        self._streaming: set[str] = set()
        self._gap = self._counted = self._last_commit = 0.0

    def note_chunk(self, task_id: str) -> None:
        self._streaming.add(task_id)

    def hurry(self) -> None:
        self._hurried.set()

    def wait(self) -> None:
        """Return when the next commit is due."""
        now = time.monotonic()
        if now - self._counted > _PERIOD_SECONDS:
            self._gap = min(len(self._streaming) * _SECONDS_A_STREAM, LONGEST_GAP_SECONDS)
            self._streaming, self._counted = set(), now
        pause = self._last_commit + self._gap - now
        if pause > _SHORTEST_PAUSE_SECONDS:
            self._hurried.wait(pause)
        self._hurried.clear()
        self._last_commit = time.monotonic()


_GROUP_BYTES: Final = 4 * 1024 * 1024
_GROUP_WRITES: Final = 256
_PATIENCE_SECONDS: Final = 10
_STUCK_SECONDS: Final = 5
_RETRY_PAUSE: Final = 0.05

#: Called when a turn's write is not applied, with the error if the store will never take it.
OnLost = Callable[[StoreError | None], None]


class Write:
    """A change on its way to the store."""

    __slots__ = (
        "change",
        "done",
        "error",
        "has_failed",
        "head",
        "on_lost",
        "size",
        "taken",
        "wanted",
        "writer",
    )

    def __init__(self, writer: "Writer", change: Change, on_lost: OnLost | None) -> None:
        self.writer = writer
        self.change = change
        #: A turn's write has this callback. It is retried through an outage; others fail.
        self.on_lost = on_lost
        self.size = _size(change)
        self.done = new_event()
        self.taken = self.has_failed = False
        self.wanted = True
        #: Where the log ends once the change is applied; None if it is not.
        self.head: int | None = None
        self.error: StoreError | None = None

    def result(self) -> int | None:
        """Wait for the outcome: the log's new end, or None if the change was refused."""
        seen = self.writer.groups_committed
        while not self.done.wait(_PATIENCE_SECONDS):
            # A queue that moves is no outage, however long it is.
            if self.has_failed or seen == (seen := self.writer.groups_committed):
                self.wanted = False
                raise StoreError("The store did not answer in time.")
        if self.error:
            raise self.error
        return self.head


class Writer:
    """Commits all of this process's changes, as many to a transaction as are waiting.

    Writes that failed are tried again one by one, in a second lane, so they delay no other.
    """

    def __init__(
        self,
        store: Store,
        publish: Callable[[str, Head, list[Entry]], None],
        on_commit_time: Callable[[float], None],
    ) -> None:
        self.groups_committed = 0
        self._store = store
        self._on_commit_time = on_commit_time
        self._publish = publish
        self._lock = brief_lock()
        self._queue: list[Write] = []
        self._retries: deque[Write] = deque()
        #: Each turn's write in the second lane, and since when. The task's later ones wait.
        self._stuck: dict[str, tuple[Write, float]] = {}
        self._committing: set[str] = set()
        self._pace = Pace()
        self._main_lane = Loop("writer", self._commit_queue, 60)
        self._retry_lane = Loop("retries", self._commit_retries, 60)
        self.loops = [self._main_lane, self._retry_lane]

    def commit(self, change: Change) -> int | None:
        """Return where the log ends once the change is applied, or None if it is refused."""
        return self.enqueue(change).result()

    def enqueue(self, change: Change, on_lost: OnLost | None = None) -> Write:
        write = Write(self, change, on_lost)
        with self._lock:
            self._queue.append(write)
        if change.is_chunks:
            self._pace.note_chunk(change.row.id)
        else:
            self._pace.hurry()
        self._main_lane.poke()
        return write

    def extend(self, write: Write, later: Change) -> bool:
        """Add a turn's next change to a write that is still queued. False if it is too late."""
        with self._lock:
            if write.taken:
                return False
            change = write.change
            change.row, change.timer = later.row, later.timer
            change.entries += later.entries
            change.notes.update(later.notes)
            change.keeps_row &= later.keeps_row
            write.size += _size(later)
        if not later.is_chunks:
            self._pace.hurry()
        return True

    def hurry(self) -> None:
        """Have what is queued committed at once, since somebody waits for it."""
        self._pace.hurry()

    def is_committing(self, fence: str) -> bool:
        return fence in self._committing

    def is_stuck(self, task_id: str) -> bool:
        return self._long_stuck(task_id) is not None

    def abandon_if_stuck(self, task_id: str) -> None:
        """Stop trying a turn's write that keeps failing. Recovery then sees to the task."""
        if write := self._long_stuck(task_id):
            write.wanted = False

    def _long_stuck(self, task_id: str) -> Write | None:
        write, since = self._stuck.get(task_id, (None, 0.0))
        return write if time.monotonic() - since > _STUCK_SECONDS else None

    def _commit_queue(self) -> None:
        while self._queue:
            self._pace.wait()
            if not (group := self._take_group()):
                return
            self._committing = {write.change.row.fence for write in group}
            try:
                heads = self._timed_commit([write.change for write in group])
            except Exception:
                # The second lane finds out whose fault it was, and reports it.
                self._retry_singly(group)
            else:
                self.groups_committed += 1
                for write, head in zip(group, heads, strict=True):
                    self._settle(write, head)
            self._committing = set()
            # Those just woken get to add to the next group.
            time.sleep(0)

    def _timed_commit(self, changes: list[Change]) -> list[int | None]:
        began = time.monotonic()
        try:
            return self._store.commit(changes)
        finally:
            self._on_commit_time(time.monotonic() - began)

    def _take_group(self) -> list[Write]:
        group: list[Write] = []
        later: list[Write] = []
        tasks: set[str] = set()
        size = 0
        with self._lock:
            for write in self._queue:
                task_id = write.change.row.id
                blocked = task_id in tasks or (write.on_lost and task_id in self._stuck)
                if not write.wanted:
                    write.done.set()
                elif blocked or size >= _GROUP_BYTES or len(group) >= _GROUP_WRITES:
                    later.append(write)
                else:
                    write.taken = True
                    group.append(write)
                    tasks.add(task_id)
                    size += write.size
            self._queue = later
        if later and group:
            self._pace.hurry()
        return group

    def _retry_singly(self, group: list[Write]) -> None:
        with self._lock:
            for write in group:
                write.has_failed = True
                if write.on_lost:
                    self._stuck[write.change.row.id] = write, time.monotonic()
                    self._retries.append(write)
                else:
                    self._retries.appendleft(write)
        self._retry_lane.poke()

    def _commit_retries(self) -> None:
        while self._retries and not self._retry_lane.stopped:
            write = self._retries.popleft()
            head = None
            try:
                head = self._commit_again(write) if write.wanted else None
            except StoreError as error:
                if write.on_lost and not isinstance(error, StoreRefusedError):
                    self._retry_lane.report(error)
                    self._retries.append(write)
                    time.sleep(_RETRY_PAUSE)
                    continue
                write.error = error
            except Exception as error:
                logger.exception("Task %s: the store raised", write.change.row.id)
                write.error = StoreRefusedError(type(error).__name__)
            # First, so that a turn learns of a refusal before its later writes fail too.
            self._settle(write, head)
            if write.on_lost:
                del self._stuck[write.change.row.id]
                self._main_lane.poke()

    def _commit_again(self, write: Write) -> int | None:
        change = write.change
        (head,) = self._timed_commit([change])
        if head is not None:
            return head
        # The failed try may have been committed after all, and be what refuses this one.
        row = self._store.task(change.row.id)
        if (
            row
            and row.fence == change.row.fence
            and (change.after is None or row.seq == change.row.seq)
        ):
            return row.seq
        if row and not write.on_lost:
            raise StoreError("The store failed, and the task has changed since.")
        return None

    def _settle(self, write: Write, head: int | None) -> None:
        write.head = head
        change = write.change
        entries, change.entries = change.entries, []
        if head is None:
            if write.on_lost:
                write.on_lost(write.error)
        elif entries or not change.keeps_row:  # Notes alone, such as a step's, are no news.
            if entries and entries[-1].seq != head:
                first = head - len(entries) + 1
                entries = [entry._replace(seq=seq) for seq, entry in enumerate(entries, first)]
            self._publish(change.row.id, Head(head, change.row.fence), entries)
        write.done.set()


def _size(change: Change) -> int:
    size = sum(map(len, change.notes.values())) if change.notes else 0
    for entry in change.entries:
        size += len(entry.body)
    return size
