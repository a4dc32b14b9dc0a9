"""One process's machinery for one app: put together, started, drained and stopped."""

import threading
import time
from contextlib import suppress
from functools import partial
from typing import Final

from flask import Flask

from .. import signals
from ..background import Loop
from ..hosting.concurrency import Slots
from ..hosting.sockets import LOOK_SECONDS, Stalls
from ..log.claim import Claim
from ..log.log import Events, Log
from ..log.subscription import Subscription
from ..protocol.states import AT_REST
from ..settings import Settings
from ..skills.routing import Router
from ..store import open_store
from ..store.base import StoreError
from ..store.records import Entry, Phase, TaskRow
from ..turn.attempt import Surroundings
from ..turn.file_store import FileStore
from ..webhooks.configs import WebhookConfigs
from ..webhooks.delivery import Deliveries
from . import housekeeping
from .admission import Admission
from .budget import Budget
from .celery_runner import CeleryRunner
from .children import Children
from .deployment import DefaultFolder
from .dispatcher import Dispatcher
from .intake import Intake, Submission
from .lease import Lease
from .metrics import Meter
from .places import Places
from .recovery import recover
from .roster import Roster
from .supervisor import Supervisor
from .tasks import Tasks

_RESERVED_FOR_SENDS: Final = 50
#: Large requests may take this many times ``max_body_bytes`` of memory between them.
_BODIES_IN_MEMORY: Final = 50


class Runtime:
    """Builds the parts, and starts and stops their loops. No part knows of it.

    It is made after any fork and any gevent patch, since its locks and connections depend on both.
    """

    def __init__(self, app: Flask, settings: Settings) -> None:
        self._app = app
        self.settings = settings
        #: Each agent's URL prefix, by its id. The parts share these three, which ``add`` fills.
        self.agents: dict[str, str] = {}
        self._routers: dict[str, Router] = {}
        self._public_urls: dict[str, str] = {}
        agents, routers = self.agents, self._routers
        self.serving = False
        self.stream_slots = Slots(settings.max_streams)
        #: For blocking sends alone, so that open streams never shut them out.
        self.send_slots = Slots(_RESERVED_FOR_SENDS)
        self.stalls = Stalls(settings.lease_seconds, self.stream_slots)
        self.body_budget = Budget(_BODIES_IN_MEMORY * settings.max_body_bytes)
        self._drain_deadline = float("inf")

        seconds = settings.lease_seconds
        self.store = store = open_store(
            settings.database_url, seconds, migrate=settings.auto_migrate
        )
        self.lease = lease = Lease(store, seconds)
        self.meter = meter = Meter(store.counters, lease, enabled=bool(settings.metrics_path))
        events = Events(
            commit_timed=meter.committed,
            entries_committed=self._entries_committed,
            state_changed=self._state_changed,
            turn_ended=self._turn_ended,
            step_retried=meter.step_retried,
            cleanup_failed=meter.cleanup_failed,
            tokens_used=meter.tokens_used,
            task_woken=self._task_woken,
        )
        self.log = log = Log(store, events)
        self.drain, self.clock = log.drain, log.clock
        # The default store is in the instance folder too, so whoever has one has the other.
        apart = app.config.get("A2A_DATABASE_URL") and settings.database_url.kind != "memory"
        self.files = files = (
            DefaultFolder(settings.files_url, store, agents)
            if apart and not app.config.get("A2A_FILES_URL")
            else FileStore(settings.files_url)
        )
        self.webhook_configs = WebhookConfigs(store, settings.push_allow, settings.push_keys)
        self.deliveries = Deliveries(
            store, self.webhook_configs, log.drain, agents, seconds, meter.webhook_failed
        )
        self.tasks = tasks = Tasks(log, seconds)
        family = Children(store, agents, tasks, self._child_sent)
        surroundings = Surroundings(app, log, files, self._public_urls, family)
        self.supervisor = supervisor = Supervisor(log, settings, routers, lease, surroundings)
        roster = Roster(store, routers, seconds)
        places = Places(settings.max_running, self.body_budget, routers)
        on_celery = settings.runner == "celery"
        celery = CeleryRunner(log, settings, routers, roster, app.extensions) if on_celery else None
        self.dispatcher = dispatcher = Dispatcher(log, settings, supervisor, roster, places, celery)
        admission = Admission(log, dispatcher, tasks, settings.max_open_per_caller)
        self.intake = Intake(log, routers, admission, tasks, self.webhook_configs)
        self.tidy = housekeeping.Housekeeper(log, files, settings, agents, tasks, lease).tidy
        rescue = partial(recover, log, lease, supervisor, roster, dispatcher)
        self._recovery = Loop("recovery", lambda: rescue(is_server=self.serving), seconds / 6)

        self._lock = threading.Lock()
        self._started: list[Loop] = []
        self._turn_loops = [
            log.watcher.loop,
            lease.loop,
            roster.loop,
            Loop("deadlines", self._enforce_deadlines, LOOK_SECONDS),
            Loop("snapshots", supervisor.take_snapshots, 1),
            self._recovery,
        ]
        self._serving_loops = [
            dispatcher.loop,
            *([celery.loop] if celery else []),
            self.deliveries.loop,
            Loop("pruning", store.prune_feed, seconds / 6),
            Loop("housekeeping", self.tidy, seconds * 2),
        ]
        self._start([*log.writer.loops, *meter.loops])

    def add(self, agent: str, prefix: str, router: Router) -> None:
        """Take on an agent. One may be registered after another's tasks have been used."""
        self.agents[agent] = prefix
        if router.all:
            self._routers[agent] = router
        if root := self.settings.public_url:
            self._public_urls[agent] = root + prefix

    def watch(self) -> None:
        """Start what a process needs to follow tasks, as a script that waits for one does."""
        self._start([self.log.watcher.loop])

    def run_turns(self) -> None:
        """Start what a process needs to run the turns it is given, as a Celery worker does."""
        self._start(self._turn_loops)

    def serve(self) -> None:
        """Start everything: this process also looks for work that others left."""
        self.run_turns()
        self._start(self._serving_loops)
        self.serving = True
        self._recovery.poke()

    def begin_draining(self, seconds: float) -> None:
        """Send idle subscribers away, and give running turns this long to finish."""
        self._drain_deadline = min(self._drain_deadline, time.monotonic() + seconds)
        if not self.drain.begun:
            self.drain.begun = True
            self.log.watcher.wake_all()

    @property
    def is_busy(self) -> bool:
        return bool(self.supervisor.claims or self.deliveries.busy)

    @property
    def drained(self) -> bool:
        return self.drain.over or not self.is_busy

    @property
    def dead_loops(self) -> list[str]:
        """The names of the loops that were started, and run no more."""
        return [loop.name for loop in self._started if not loop.running]

    def stop(self) -> None:
        """Release whatever still runs, and end all background work."""
        self.begin_draining(0)
        self._close()
        for loop in self._started:
            loop.stop()
        with suppress(StoreError):  # then the lease runs out by itself
            self.meter.flush()
            self.lease.resign()
        self.store.close()

    def _start(self, loops: list[Loop]) -> None:
        with self._lock:
            for loop in loops:
                if loop not in self._started:
                    loop.start()
                    self._started.append(loop)

    def _child_sent(self, submission: Submission) -> Subscription:
        return self.intake.submit(submission)

    def _entries_committed(self, task_id: str, entries: list[Entry]) -> None:
        self.meter.published(task_id, entries)
        self.deliveries.loop.poke()

    def _state_changed(self, row: TaskRow) -> None:
        self.meter.announced(row)
        router = self._routers.get(row.scope.agent)
        # A task of any skill may be what a held one waits for.
        if row.state in AT_REST and router and any(h.overlap == "queue" for h in router.all):
            self.dispatcher.admit_next(row)
        if row.state in AT_REST and (row.parent or row.phase is Phase.OWING):
            self._task_woken()
        signals.announce(self._app, row)

    def _task_woken(self) -> None:
        self.dispatcher.loop.poke()

    def _turn_ended(self, claim: Claim) -> None:
        self.meter.turn_ended(claim.row, claim.fence)
        self.dispatcher.turn_ended()
        if claim.row.phase is Phase.WAITING:
            self.dispatcher.requeued(claim.row)
        if claim.owes or self.drain.after_each_step:
            self._task_woken()
        if self.drain.begun:
            self.log.watcher.wake_all()

    def _enforce_deadlines(self) -> None:
        self.stalls.look()
        self.supervisor.expire()
        if time.monotonic() >= self._drain_deadline:
            self._close()

    def _close(self) -> None:
        self.dispatcher.loop.stop()
        self.supervisor.close()
        self.drain.over = True
        self.log.watcher.wake_all()
