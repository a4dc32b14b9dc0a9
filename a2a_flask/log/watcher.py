"""The process's one watcher: it follows every task that has a subscriber or a turn here."""

import threading
import time
from collections.abc import Callable
from typing import Final

from ..background import Loop
from ..hosting.concurrency import brief_lock
from ..store.base import Feed, Store, StoreError
from ..store.records import Entry, Head

_BUSY_PAUSE: Final = 0.01
_QUIET_PAUSE: Final = 0.035
_IDLE_PAUSE: Final = 0.125
_BUSY_SECONDS: Final = 2
_QUIET_SECONDS: Final = 5
_PARK_AFTER_SECONDS: Final = 2
_TAIL_BYTES: Final = 1024 * 1024
_UNKNOWN: Final = Head(0, "")

Alarm = Callable[[Head], None]


class Channel:
    """What this process knows of one task's log."""

    __slots__ = ("alarms", "head", "reading", "tail", "tail_is_large")

    def __init__(self) -> None:
        self.head = _UNKNOWN
        #: The latest batch of entries. A subscriber that is further behind reads the store.
        self.tail: list[Entry] = []
        self.tail_is_large = False
        self.alarms: list[Alarm] = []
        self.reading = threading.Lock()

    def keep(self, entries: list[Entry]) -> None:
        if entries and (not self.tail or entries[-1].seq > self.tail[-1].seq):
            self.tail = entries
            self.tail_is_large = sum([len(entry.body) for entry in entries]) > _TAIL_BYTES

    def after(self, seq: int) -> list[Entry]:
        """Return the entries that follow ``seq``, if the tail has them."""
        tail = self.tail
        return tail[seq + 1 - tail[0].seq :] if tail and tail[0].seq <= seq + 1 else []

    def drop_tail(self, read_up_to: int) -> None:
        """Free a large file, which is kept just long enough to spare reading it back."""
        tail = self.tail
        if tail and tail[-1].seq <= read_up_to:
            self.tail, self.tail_is_large = [], False


class Watcher:
    """Tells this process's subscriptions and claims of commits, whichever process made them."""

    def __init__(self, store: Store, being_written: Callable[[str], bool]) -> None:
        self._store = store
        self._being_written = being_written
        self._lock = brief_lock()
        self._channels: dict[str, Channel] = {}
        self._feed: Feed | None = None
        self._needed = threading.Event()
        self._last_needed = self._last_news = self._next_check = 0.0
        self._blind_since: float | None = None
        self.loop = Loop("watcher", self._follow, 0)

    def watch(self, task_id: str, alarm: Alarm) -> Channel:
        """Have ``alarm``, which must not block, called whenever the task changes."""
        with self._lock:
            channel = self._channels.get(task_id)
            if channel is None:
                channel = self._channels[task_id] = Channel()
            channel.alarms.append(alarm)
        self._last_needed = time.monotonic()
        if self._feed is None:
            self._needed.set()
        return channel

    def unwatch(self, task_id: str, alarm: Alarm) -> None:
        with self._lock:
            channel = self._channels[task_id]
            channel.alarms.remove(alarm)
            if not channel.alarms:
                del self._channels[task_id]

    def publish(self, task_id: str, head: Head, entries: list[Entry]) -> bool:
        """Pass on a commit. Returns whether it was news to anyone here."""
        with self._lock:
            channel = self._channels.get(task_id)
            if channel is None:
                return False
            channel.keep(entries)
            if head.seq < channel.head.seq or head == channel.head:
                return False
            channel.head = head
            alarms = channel.alarms[:]
        for alarm in alarms:
            alarm(head)
        return True

    def wake_all(self) -> None:
        with self._lock:
            calls = [(alarm, c.head) for c in self._channels.values() for alarm in c.alarms]
        for alarm, head in calls:
            alarm(head)

    def blind_for(self) -> float:
        """How many seconds the store has been out of sight."""
        since = self._blind_since
        return 0 if since is None else time.monotonic() - since

    def _follow(self) -> None:
        try:
            self._follow_once()
        except StoreError:
            self._blind_since = self._blind_since or time.monotonic()
            self._close_feed()
            raise
        self._blind_since = None
        if self.loop.stopped:
            self._close_feed()

    def _follow_once(self) -> None:
        now = time.monotonic()
        if not self._channels and now - self._last_needed > _PARK_AFTER_SECONDS:
            self._close_feed()
            # A task may have come while the feed was still open, and so have set nothing.
            if not self._channels:
                self._needed.wait(1)
            self._needed.clear()
            return
        if self._feed is None:
            self._feed, self._next_check = self._store.feed(), 0
        if now >= self._next_check:
            # The feed only hints. This finds what came before it, or slipped past it.
            with self._lock:
                known = {task_id: channel.head.seq for task_id, channel in self._channels.items()}
            self._next_check = now + 1 + len(known) / 500
            # A deleted task seems to have moved on: its turn stops, and its subscribers find out.
            news = {task_id: Head(seq + 1, "") for task_id, seq in known.items() if seq}
            news.update(self._store.heads(list(known)))
        else:
            news = self._feed.poll(self._pause(now))
        for task_id, head in news.items():
            channel = self._channels.get(task_id)
            # Most news is of our own commits, which the store can show before the writer does.
            is_news = channel and head != channel.head and not self._being_written(head.fence)
            if is_news and self.publish(task_id, head, []):
                self._last_news = now

    def _pause(self, now: float) -> float:
        if now - self._last_news < _BUSY_SECONDS:
            return _BUSY_PAUSE
        quiet_for = now - max(self._last_news, self._last_needed)
        return _QUIET_PAUSE if quiet_for < _QUIET_SECONDS else _IDLE_PAUSE

    def _close_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()
