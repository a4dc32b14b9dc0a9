"""A process's hold on a running turn: the only way by which the turn writes."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from ..concurrency import brief_lock, spawn
from ..protocol.messages import Event, Message, Metadata
from ..protocol.states import TaskState
from ..store.records import Change, Entry, Head, Phase, TaskRow
from . import log
from .watcher import Watcher
from .writer import Write, Writer

_BUFFER_BYTES: Final = 128 * 1024
_HOG_SECONDS: Final = 0.005


class TurnCanceled(BaseException):
    """Raised in a handler whose task was canceled, timed out or passed to another process.

    Like ``KeyboardInterrupt``, it gets past ``except Exception``. Clean up in ``finally``.
    """


def interrupted(row: TaskRow, retries: int) -> tuple[TaskRow, list[Entry]]:
    """What becomes of a turn that lost its process: it waits for another, or it fails."""
    if row.attempt <= retries:
        return row._replace(phase=Phase.WAITING, owner="", fence=log.new_fence(), due=0), []
    reason = "The agent's process stopped before the task was done."
    row, entry = log.move(row, TaskState.FAILED, log.agent_message(reason, row.context_id, row.id))
    return row, [entry]


class Claim:
    def __init__(self, row: TaskRow, writer: Writer, watcher: Watcher) -> None:
        #: The task as it will be once everything written so far is committed.
        self.row = row
        self.fence = row.fence
        self.started = self._last_yield = time.monotonic()
        #: Set once the turn may write no more, for whatever reason.
        self.stopped = threading.Event()
        self._first_seq = row.seq
        self._begun = False
        self._writer = writer
        self._watcher = watcher
        self._lock = brief_lock()
        self._latest: Write | None = None
        self._on_stop: list[Callable[[], None]] = []
        watcher.watch(row.id, self._check_fence)

    def check(self) -> None:
        if self.stopped.is_set():
            raise TurnCanceled

    def begin(self) -> None:
        """The handler is about to run. Until then, a release uses up no attempt."""
        with self._lock:
            self.check()
            self._begun, self._last_yield = True, time.monotonic()

    def append(self, event: Event) -> None:
        with self._lock:
            entry = log.entry_for(event, self.row.seq + 1)
            write = self._write(self.row._replace(seq=entry.seq), [entry], {})
        self._pace(write)

    def progress(self, message: Message | None, metadata: Metadata | None = None) -> None:
        with self._lock:
            self.check()
            row, entry = log.move(self.row, TaskState.WORKING, message, metadata)
            write = self._write(row, [entry], {})
        self._pace(write)

    def save(self, notes: dict[str, bytes]) -> None:
        """Returns once the notes, and all that was written before them, are committed."""
        with self._lock:
            write = self._write(self.row, [], notes)
        self._await(write)
        self.check()

    def finish(self, state: TaskState, message: Message | None, notes: dict[str, bytes]) -> Write:
        with self._lock:
            self.check()
            row, entry = log.move(self.row, state, message)
            write = self._write(row, [entry], notes)
            self.stop()
        return write

    def release(self, retries: int) -> Write:
        with self._lock:
            self.check()
            row = self.row._replace(attempt=self.row.attempt - (not self._begun))
            write = self._write(*interrupted(row, retries), {})
            self.stop()
        return write

    def on_stop(self, callback: Callable[[], None]) -> None:
        """Run ``callback`` in the background when the turn is stopped."""
        self._on_stop.append(callback)
        if self.stopped.is_set():
            self.stop()

    def stop(self) -> None:
        self.stopped.set()
        while self._on_stop:
            # Another thread may take the last, and Python 3.12 starts no thread at exit.
            with suppress(IndexError, RuntimeError):
                spawn(self._on_stop.pop(), "on-stop")

    def close(self) -> None:
        self._watcher.unwatch(self.row.id, self._check_fence)
        # The write refers back to the claim; left so, both would wait for the garbage collector.
        self._latest = None

    def _check_fence(self, head: Head) -> None:
        if head.seq >= self._first_seq and head.fence != self.fence:
            self.stop()

    def _write(self, row: TaskRow, entries: list[Entry], notes: dict[str, bytes]) -> Write:
        self.check()
        write = self._latest
        if write is None or not self._writer.extend(write, row, entries, notes):
            change = Change(row, self.fence, self.row.seq, entries, dict(notes))
            write = self._latest = self._writer.enqueue(Write(change, on_lost=self.stop))
        self.row = row
        return write

    def _pace(self, write: Write) -> None:
        if write.size >= _BUFFER_BYTES:
            self._await(write)
        elif (now := time.monotonic()) - self._last_yield > _HOG_SECONDS:
            # A handler that never blocks would keep the writer's greenlet from running.
            self._last_yield = now
            time.sleep(0)

    def _await(self, write: Write) -> None:
        while not write.done.wait(0.1):
            self.check()
