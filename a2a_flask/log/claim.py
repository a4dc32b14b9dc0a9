"""A process's hold on a running turn: the only way by which the turn writes."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Final, TypeVar

from ..hosting.calls import blocking, give_way, on_loop, pause, raise_if_coroutine
from ..hosting.concurrency import brief_lock, counted_in, loop_round, new_event, spawn
from ..hosting.portal import Stopped
from ..protocol.messages import Artifact, Message, Metadata
from ..protocol.states import PAUSED, TaskState
from ..store.base import StoreError
from ..store.records import Change, Entry, Head, Phase, TaskRow, Timer
from . import lifecycle, notices
from .entries import TextChunks, agent_message, chunk_entry, status_entry
from .lifecycle import Move
from .watcher import Watcher
from .writer import Write, Writer

logger = logging.getLogger("a2a_flask")

T = TypeVar("T")

_BUFFER_BYTES: Final = 128 * 1024
_HOG_SECONDS: Final = 0.005


class TurnCanceled(Stopped):
    """Raised in a handler whose task was canceled, timed out or passed to another process.

    Like ``KeyboardInterrupt``, it gets past ``except Exception``. Clean up in ``finally``.
    """


def interrupted(
    row: TaskRow, retries: int, *, begun: bool, owes: bool, has_died: bool = False
) -> tuple[TaskRow, list[Entry]]:
    """Return what becomes of a turn that lost its process: it waits for another, or it fails."""
    if row.phase is Phase.CLEANING:
        return lifecycle.DEFER.apply(row), []
    if not begun:
        return lifecycle.UNCLAIM.apply(row), []
    if row.attempt <= retries:
        move = lifecycle.SUSPECT if has_died and row.attempt > 1 else lifecycle.REQUEUE
        return move.apply(row), []
    return _failed(row, notices.PROCESS_STOPPED, owes)


def _failed(row: TaskRow, reason: str, owes: bool) -> tuple[TaskRow, list[Entry]]:
    row = lifecycle.END.apply(row, TaskState.FAILED)
    entry = status_entry(row, agent_message(reason, row.context_id, row.id))
    return lifecycle.OWE.apply(row) if owes else row, [entry]


class _Held:
    """The claim's lock, taken for a write. It refuses a stopped turn.

    A coroutine may be suspended on its way to being refused, so the lock is let go first.
    """

    def __init__(self, lock: AbstractContextManager[object], stopped: threading.Event) -> None:
        self._lock = lock
        self._stopped = stopped
        self._pid = os.getpid()

    def __enter__(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("A forked child cannot write to the task. Let its parent do that.")
        self._lock.__enter__()
        if self._stopped.is_set():
            self.__exit__()
            raise_if_coroutine()
            raise TurnCanceled

    def __exit__(self, *_: object) -> None:
        self._lock.__exit__(None, None, None)


class Claim:
    """Queues a running turn's writes under its fence, and stops the turn when that is lost.

    A write returns before it is committed, up to a bounded buffer. Once the claim is stopped,
    every write raises ``TurnCanceled``, or in a coroutine ``asyncio.CancelledError``.
    """

    def __init__(self, row: TaskRow, retries: int, writer: Writer, watcher: Watcher) -> None:
        #: The task as it will be once everything written so far is committed.
        self.row = row
        self.fence = row.fence
        #: How often the turn may be run again after losing its process.
        self.retries = retries
        self.started = self._last_yield = time.monotonic()
        #: Set once the turn may write no more, for whatever reason.
        self.stopped = new_event()
        #: The write that fails the task, if the store would never take one of the turn's own.
        self.failure: Write | None = None
        #: The bytes of all the entries that the turn has written.
        self.written = 0
        #: Whether the handler has been called. A claim that loses its race never gets so far.
        self.begun = False
        #: Whether the task needs a cleanup when it ends.
        self.owes = False
        #: How many of the turn's branches are blocked until another task moves.
        self.waits_for_tasks = 0
        #: One for each of its reads of the store that is under way.
        self.reads: set[object] = set()
        self._first_row = row
        #: The replay for a cleanup shows nothing.
        self._is_mute = row.state.ended
        self._round = 0.0
        self._writer = writer
        self._watcher = watcher
        self._lock = brief_lock()
        self._held = _Held(self._lock, self.stopped)
        self._interrupts: set[Callable[[], object]] = set()
        self._latest: Write | None = None
        self._on_stop: list[Callable[[], None]] = []
        watcher.watch(row.id, self._check_fence)

    def check(self) -> None:
        if self.stopped.is_set():
            with self._held:  # raises, once ``stop`` is through with the interrupts
                pass

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise as soon as the turn is stopped."""
        self.check()
        (pause if on_loop() else self.stopped.wait)(max(seconds, 0))
        self.check()

    def patiently(self, read: Callable[[], T]) -> T:
        """Read from the store, waiting out an outage."""
        self.check()
        with counted_in(self.reads):
            while True:
                try:
                    return blocking(read)
                except StoreError:
                    self.sleep(0.25)

    @contextmanager
    def waiting_for_a_task(self) -> Iterator[None]:
        """Lend out the turn's place, which the task that it waits for may need."""
        with self._lock:
            self.waits_for_tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self.waits_for_tasks -= 1

    def begin(self) -> None:
        """Note that the handler is about to run. Until then, a release uses up no attempt."""
        with self._held:
            self.begun, self._last_yield = True, time.monotonic()

    def append(self, artifact: Artifact, *, append: bool, last_chunk: bool) -> None:
        if self._is_mute:
            return
        with self._held:
            row = lifecycle.APPEND.apply(self.row, entries=1)
            entries = [chunk_entry(row, artifact, append, last_chunk)]
            write = self._queue(Change(row, self.fence, self.row.seq, entries, keeps_row=True))
        self._pace(write)

    def append_text(self, chunks: TextChunks, text: str) -> None:
        """Do as ``append`` does for a chunk of plain text, at half of the cost."""
        if self._is_mute:
            return
        with self._held:
            row = lifecycle.APPEND.apply(self.row, entries=1)
            entries = [chunks.entry(row.seq, text)]
            write = self._queue(Change(row, self.fence, self.row.seq, entries, keeps_row=True))
        self._pace(write)

    def progress(self, message: Message | None, metadata: Metadata | None = None) -> None:
        if self._is_mute:
            return
        with self._held:
            row = lifecycle.REPORT.apply(self.row, TaskState.WORKING)
            write = self._write(row, [status_entry(row, message, metadata)], {})
        self._pace(write)

    def note(self, notes: dict[str, bytes], move: Move = lifecycle.APPEND) -> None:
        """Queue notes, to be committed before all that is written after them."""
        with self._held:
            self._write((lifecycle.UNDO if self._is_mute else move).apply(self.row), [], notes)

    def flush(self) -> TaskRow:
        """Return the task's row once all that was written before the call is committed."""
        with self._held:
            row, write = self.row, self._latest
        if write:
            self._await(write)
        return row

    def finish(
        self,
        state: TaskState,
        message: Message | None,
        notes: dict[str, bytes],
        timer: Timer | None = None,
    ) -> Write:
        """Queue the turn's last write, which pauses or ends its task, or with a timer parks it."""
        if timer:
            move = lifecycle.ASK if state in PAUSED else lifecycle.PARK
        else:
            move = lifecycle.PAUSE if state in PAUSED else lifecycle.END
        with self._held:
            row = move.apply(self.row, state)
            if self.owes and state.ended:
                row = lifecycle.OWE.apply(row)
            write = self._write(row, [status_entry(row, message)], notes, timer)
            self.stop()
        return write

    def finish_cleanup(self, notes: dict[str, bytes], again_at: int | None) -> Write:
        """Queue a cleanup's last write. It is done, or is tried again at this time."""
        with self._held:
            if again_at is None:
                write = self._write(lifecycle.CLEAR.apply(self.row), [], notes)
            else:
                write = self._write(lifecycle.DEFER.apply(self.row), [], notes, Timer(again_at, ""))
            self.stop()
        return write

    def release(self) -> Write:
        """Queue a last write that gives the turn up, as if its process had died."""
        with self._held:
            write = self._write(
                *interrupted(self.row, self.retries, begun=self.begun, owes=self.owes), {}
            )
            self.stop()
        return write

    def on_stop(self, callback: Callable[[], None]) -> None:
        """Run ``callback`` in the background when the turn is stopped."""
        self._on_stop.append(callback)
        if self.stopped.is_set():
            self.stop()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call ``interrupt`` at a stop, before any write is refused. It must not block."""
        with self._lock:
            interrupt() if self.stopped.is_set() else self._interrupts.add(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.discard(interrupt)

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            while self._interrupts:
                self._interrupts.pop()()
        while self._on_stop:
            # Another thread may take the last, and Python 3.12 starts no thread at exit.
            with suppress(IndexError, RuntimeError):
                spawn(self._on_stop.pop(), "on-stop")

    def close(self) -> None:
        self.stop()
        self._watcher.unwatch(self.row.id, self._check_fence)
        # The write refers back to the claim; left so, both would wait for the garbage collector.
        self._latest = None

    def _check_fence(self, head: Head) -> None:
        # A cleanup begins with no entry, so news of the task's end may only now be coming in.
        if head.fence != self.fence and head.seq >= self._first_row.seq + self._is_mute:
            self.stop()

    def _lost(self, refusal: StoreError | None) -> None:
        if refusal:
            logger.error("Task %s: the store refuses a write: %s", self.row.id, refusal)
            if self._is_mute:  # recovery takes the cleanup up again
                return self.stop()
            row, entries = _failed(self._first_row, notices.UNSTORABLE, self.owes)
            self.failure = self._writer.enqueue(Change(row, self.fence, None, entries))
        return self.stop()

    def _write(
        self,
        row: TaskRow,
        entries: list[Entry],
        notes: dict[str, bytes],
        timer: Timer | None = None,
    ) -> Write:
        change = Change(row, self.fence, self.row.seq, entries, dict(notes), timer=timer)
        change.keeps_row = row == self.row
        return self._queue(change)

    def _queue(self, change: Change) -> Write:
        write, self.row = self._latest, change.row
        for entry in change.entries:
            self.written += len(entry.body)
        if write is None or not self._writer.extend(write, change):
            change.by_owner = True
            write = self._latest = self._writer.enqueue(change, on_lost=self._lost)
        return write

    def _pace(self, write: Write) -> None:
        if write.size >= _BUFFER_BYTES:
            self._await(write)
        elif (now := time.monotonic()) - self._last_yield > _HOG_SECONDS:
            # A handler that never blocks would keep the writer's greenlet from running.
            last_round, self._round, self._last_yield = self._round, loop_round(), now
            if self._round == last_round or on_loop():
                give_way()

    def _await(self, write: Write) -> None:
        def wait() -> None:
            while not write.done.wait(0.1) and not self.stopped.is_set():
                pass

        self._writer.hurry()
        blocking(wait)
        self.check()
