"""One process's machinery for one app: put together, started, drained and stopped."""

import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Final

from flask import Flask

from ..concurrency import Slots
from ..store import open_store
from ..store.base import StoreError
from ..store.records import Entry, Head
from . import housekeeping
from .celery_runner import CeleryRunner
from .handler import Handler
from .listener import Listener
from .loop import Loop
from .recovery import Leases, recover
from .runner import LocalRunner, Runner
from .settings import Settings
from .tasks import Tasks
from .turns import Turns
from .watcher import Watcher
from .webhooks.configs import WebhookConfigs
from .webhooks.delivery import Deliveries
from .writer import Writer

_RESERVED_FOR_SENDS: Final = 50


class Runtime:
    """Made after any fork and any gevent patch, since its locks and connections depend on both."""

    def __init__(
        self,
        app: Flask,
        settings: Settings,
        agents: Collection[str],
        handlers: Mapping[str, Handler],
    ) -> None:
        self.app = app
        self.settings = settings
        self.agents = agents
        self.handlers = handlers
        #: The worker is on its way out: it hands new turns to others.
        self.draining = False
        #: The time for draining is over: listeners leave.
        self.closing = False
        #: The tasks for whose turns callers are waiting in this process.
        self.awaited: dict[Listener, str] = {}
        self.stream_slots = Slots(settings.max_streams)
        #: For blocking sends alone, so that open streams never shut them out.
        self.send_slots = Slots(_RESERVED_FOR_SENDS)
        self._drain_deadline = float("inf")

        lease = settings.lease_seconds
        self.store = open_store(settings.database_url, lease, migrate=settings.auto_migrate)
        self.writer = Writer(self.store, self._committed)
        self.watcher = Watcher(self.store, self.writer.is_committing)
        self.leases = Leases(self.store, lease)
        self.turns = Turns(self)
        self.runner: Runner = (CeleryRunner if settings.runner == "celery" else LocalRunner)(self)
        self.tasks = Tasks(self)
        self.webhook_configs = WebhookConfigs(self.store, settings)
        self.deliveries = Deliveries(self)

        self._lock = threading.Lock()
        self._started: list[Loop] = []
        self._turn_loops = [
            self.watcher.loop,
            self.leases.loop,
            Loop("deadlines", self._enforce_deadlines, 0.25),
        ]
        self._serving_loops = [
            self.runner.loop,
            self.deliveries.loop,
            Loop("recovery", partial(recover, self), lease / 6),
            Loop("housekeeping", partial(housekeeping.tidy, self), lease * 2),
        ]
        self.serving = False
        self._start(self.writer.loops)

    def run_turns(self) -> None:
        """Start what a process needs to run the turns it is given, as a Celery worker does."""
        self._start(self._turn_loops)

    def serve(self) -> None:
        """Start everything: this process also looks for work that others left."""
        self.run_turns()
        self._start(self._serving_loops)
        self.serving = True

    def drain(self, seconds: float) -> None:
        """Send idle subscribers away, and give running turns this long to finish."""
        self._drain_deadline = min(self._drain_deadline, time.monotonic() + seconds)
        if not self.draining:
            self.draining = True
            self.watcher.wake_all()

    @property
    def drained(self) -> bool:
        return self.closing or not (self.turns.claims or self.deliveries.busy)

    def stop(self) -> None:
        """Release whatever still runs, and end all background work."""
        self.drain(0)
        self._close()
        for loop in self._started:
            loop.stop()
        with suppress(StoreError):  # then the lease runs out by itself
            self.leases.resign()
        self.store.close()

    def turn_ended(self) -> None:
        self.runner.turn_ended()
        if self.draining:
            self.watcher.wake_all()

    def _start(self, loops: list[Loop]) -> None:
        with self._lock:
            for loop in loops:
                if loop not in self._started:
                    self._started.append(loop)
                    loop.start()

    def _committed(self, task_id: str, head: Head, entries: list[Entry]) -> None:
        self.watcher.publish(task_id, head, entries)
        self.deliveries.loop.poke()

    def _enforce_deadlines(self) -> None:
        self.turns.expire()
        if time.monotonic() >= self._drain_deadline:
            self._close()

    def _close(self) -> None:
        self.runner.loop.stop()
        self.turns.close()
        self.closing = True
        self.watcher.wake_all()
