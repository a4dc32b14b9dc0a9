"""Counting what this process does, and adding that to the totals in the store.

Through the store, any process can report for all: gunicorn's workers and Celery's, on any machine.
"""

import json
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from enum import StrEnum
from typing import Final, NamedTuple

from ..background import Loop
from ..hosting.concurrency import brief_lock
from ..protocol.states import TaskState
from ..store.base import CounterStore, Store, StoreError, counter_name
from ..store.records import Entry, Phase, TaskRow
from .lease import Lease

MICROSECONDS: Final = 1_000_000
#: The key of a histogram's total time, in microseconds. Its other keys are its bounds.
SUM: Final = "sum"


class Metric(StrEnum):
    """What is counted in the store. The values are stored."""

    ENDED = "ended"
    RETRIES = "retries"
    WEBHOOK_FAILURES = "webhook_failures"
    TOKENS = "tokens"
    TURN = "turn"
    FIRST_CHUNK = "first_chunk"
    COMMIT = "commit"
    STREAMS = "streams"


_SLOW: Final = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, float("inf"))
_FAST: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, float("inf"))
#: The upper bounds of each histogram's buckets, in seconds.
BOUNDS: Final = {Metric.TURN: _SLOW, Metric.FIRST_CHUNK: _SLOW, Metric.COMMIT: _FAST}


class Series(NamedTuple):
    """A metric of one agent or, with none, of the whole app."""

    metric: str
    agent: str = ""


#: For each series, its counts by key: a state, a bucket's bound, or a process.
Totals = defaultdict[Series, Counter[str | float]]


class Meter:
    """Counts in memory, which is cheap, and flushes the counts six times a lease."""

    def __init__(self, counters: CounterStore, lease: Lease, *, enabled: bool) -> None:
        #: The subscriptions behind the streams that callers have open here.
        self.streams: set[object] = set()
        self._counters = counters
        self._worker = lease.worker
        self._enabled = enabled
        self._lock = brief_lock()
        self._pending: Counter[tuple[str, str, str | float]] = Counter()
        #: When each running turn began, and for which agent: by its fence, and until it has
        #: written to an artifact, by its task.
        self._started: dict[str, tuple[float, str]] = {}
        self._silent: dict[str, tuple[float, str]] = {}
        self._stored_streams = 0
        self.loops = [Loop("metrics", self.flush, lease.seconds / 6)] if enabled else []

    def announced(self, row: TaskRow) -> None:
        """Count a state that this process has committed."""
        if not self._enabled:
            return
        if row.state.ended:
            self._count(Metric.ENDED, row.scope.agent, row.state.name.lower())
        elif row.phase is Phase.RUNNING:
            self._started[row.fence] = self._silent[row.id] = time.monotonic(), row.scope.agent
            if row.attempt > 1:
                self._count(Metric.RETRIES, row.scope.agent, "turn")

    def published(self, task_id: str, entries: list[Entry]) -> None:
        """Note a turn's first output, if it is among these committed entries."""
        is_first = task_id in self._silent and any(
            e.state is TaskState.UNSPECIFIED for e in entries
        )
        if is_first and (start := self._silent.pop(task_id, None)):
            self._observe(Metric.FIRST_CHUNK, start[1], time.monotonic() - start[0])

    def turn_ended(self, row: TaskRow, fence: str) -> None:
        if start := self._started.pop(fence, None):
            self._observe(Metric.TURN, row.scope.agent, time.monotonic() - start[0])
            if self._silent.get(row.id) is start:  # The task's next turn may have begun.
                self._silent.pop(row.id, None)

    def step_retried(self, agent: str) -> None:
        self._count(Metric.RETRIES, agent, "step")

    def cleanup_failed(self, agent: str) -> None:
        self._count(Metric.RETRIES, agent, "cleanup")

    def tokens_used(self, agent: str, read: int, written: int) -> None:
        self._count(Metric.TOKENS, agent, "input", read)
        self._count(Metric.TOKENS, agent, "output", written)
        for loop in self.loops:  # at once, since they stand for money and a crash would lose them
            loop.poke()

    def committed(self, seconds: float) -> None:
        self._observe(Metric.COMMIT, "", seconds)

    def webhook_failed(self, agent: str) -> None:
        self._count(Metric.WEBHOOK_FAILURES, agent, "")

    def flush(self) -> None:
        """Add the counts to the store's. In an outage they are kept for the next time."""
        with self._lock:
            pending, self._pending = self._pending, Counter()
        streams = len(self.streams) if self._enabled else 0
        levels = {}
        if streams or self._stored_streams:
            levels[counter_name(Metric.STREAMS, "", self._worker)] = streams
        if not (pending or levels):
            return
        self._stored_streams += streams  # A write that fails may have been made.
        try:
            self._counters.update({counter_name(*key): n for key, n in pending.items()}, levels)
        except StoreError:
            with self._lock:
                self._pending.update(pending)
            raise
        self._stored_streams = streams

    def _count(self, metric: Metric, agent: str, key: str, amount: int = 1) -> None:
        if self._enabled:
            with self._lock:
                self._pending[metric, agent, key] += amount

    def _observe(self, metric: Metric, agent: str, seconds: float) -> None:
        if self._enabled:
            bounds = BOUNDS[metric]
            with self._lock:
                self._pending[metric, agent, bounds[bisect_left(bounds, seconds)]] += 1
                self._pending[metric, agent, SUM] += round(seconds * MICROSECONDS)


def read_totals(store: Store) -> Totals:
    """Return what all processes have flushed, without the streams of those that have died."""
    totals: Totals = defaultdict(Counter)
    for name, value in store.counters.read().items():
        metric, agent, key = json.loads(name)
        totals[Series(metric, agent)][key] = value
    streams = totals[Series(Metric.STREAMS)]
    living = {worker for worker, left in store.leases.seconds_left().items() if left > 0}
    if dead := streams.keys() - living:
        store.counters.update({}, {counter_name(Metric.STREAMS, "", worker): 0 for worker in dead})
        for worker in dead:
            del streams[worker]
    return totals
