"""Which turn starts next. One that cannot start at once waits in the store, for any process."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from ..background import Loop
from ..hosting.concurrency import spawn
from ..log import lifecycle, notes
from ..log.entries import status_entry
from ..log.log import Log
from ..protocol.errors import TaskNotFoundError, UnavailableError
from ..protocol.states import TaskState
from ..settings import Settings
from ..store.base import PAGE, StoreError
from ..store.records import TIMED_PHASES, Change, Kind, Phase, Quota, TaskRow, Timer, now
from ..turn.attempt import Attempt
from .budget import Loan
from .celery_runner import CeleryRunner
from .jobs import Job
from .places import Place, Places
from .queues import Queue, Queues
from .roster import Roster
from .supervisor import NoRoomError, Supervisor

#: The limit on a change that admits a task only while no other of its context is active.
ALONE: Final = (Quota.ACTIVE, 1)

_TICK_SECONDS: Final = 0.125
#: Few enough that a crowd of timers or a long queue leaves the process time for its callers.
_AT_ONCE: Final = 25
#: How many pages of a queue one tick reads past callers who have their share.
_PAGES_A_TICK: Final = 3
_HANDOVER_MILLISECONDS: Final = 1000
_CLEANUP_PAUSE_MILLISECONDS: Final = 1000
_AT_CAPACITY: Final = "The agent is at capacity; try again shortly"


class Dispatcher:
    """Starts new turns, waiting ones, those whose timers are due and those that were held.

    With Celery a server only queues them, and a worker asks for the next at each wake-up.
    """

    def __init__(
        self,
        log: Log,
        settings: Settings,
        supervisor: Supervisor,
        roster: Roster,
        places: Places,
        celery: CeleryRunner | None,
    ) -> None:
        self.loop = Loop("dispatcher", self._tick, min(_TICK_SECONDS, settings.lease_seconds / 6))
        self.celery = celery
        self._lease_seconds = settings.lease_seconds
        self._log = log
        self._store = log.store
        self._drain = log.drain
        self._supervisor = supervisor
        self._routers = supervisor.routers
        self._roster = roster
        self._places = places
        self._queues = Queues(log.store, supervisor.routers, settings.max_backlog)
        #: By id, the turns that are on their way into a queue, out of one, and from a timer.
        self._arriving: dict[str, TaskRow] = {}
        self._leaving: dict[str, TaskRow] = {}
        self._resuming: dict[str, TaskRow] = {}
        self._more_are_due = False
        self._next_look = self._next_sweep = 0.0

    def submit(self, job: Job) -> Callable[[], object] | None:
        """Store a new turn, and return what sets it going. None if the store refused it."""
        row = job.change.row
        if self.celery:
            self.celery.refuse_if_down()
            return self._enqueue(job.change)
        # Secrets are never stored, so a turn that has some must start here and now.
        can_wait = not job.loaded.envelope.secrets
        is_next = job.is_complete and not (can_wait and self._queues.has_turns_before(row))
        is_open = self.loop.running and not self._drain.begun
        if is_next and is_open and (place := self._place_for(row, job.loan)):
            with suppress(NoRoomError):
                if attempt := self._supervisor.claim(job, place):
                    return partial(self._supervisor.start, attempt)
                # Unless ``concurrency`` refused it, the store would refuse it a queue as well.
                if not self._is_limited(row) or (not can_wait and self._vacancies(row) > 0):
                    return None
        if not can_wait:
            raise UnavailableError(_AT_CAPACITY, retry_after=1)
        return self._enqueue(job.change)

    def requeued(self, row: TaskRow) -> None:
        """Hear of a turn that has lost its process, and waits again."""
        if self.celery:
            self.celery.loop.poke()
        elif row.phase is Phase.WAITING:
            self._queues.note(row)
            self.loop.poke()

    def turn_ended(self) -> None:
        if self._queues or self._more_are_due:
            self.loop.poke()

    def admit_next(self, row: TaskRow) -> None:
        """Queue the first held task of the row's context, if no other is active there."""
        store = self._store
        with suppress(StoreError):  # left to the sweep
            while (first := store.first_held(row)) and not store.quota_used(row, Quota.ACTIVE):
                change = Change.between(first, lifecycle.ADMIT.apply(first))
                change.limits = (ALONE,)
                if set_going := self._queue(change):
                    set_going()
                    return

    def claim_for_wake_up(self, row: TaskRow) -> Attempt | None:
        """For a Celery worker: the cleanup that it names, or the next turn of its Celery queue."""
        handler = self._roster.handler_of(row)
        if handler is None:
            return None
        if row.phase is Phase.OWING:
            return self._claim_now(row)
        # A wake-up that came at once had no queue before it, and so passes nobody.
        is_fresh = self.celery and self.celery.is_fresh(row) and not handler.concurrency
        is_first = row.phase is Phase.WAITING and (is_fresh or not row.handler)
        if is_first and (attempt := self._claim_now(row)):
            return attempt
        self._queues.look()
        for queue in self._queues.in_order():
            theirs = self._roster.handler_of(queue.last_served)
            is_ours = theirs and theirs.queue == handler.queue
            if is_ours and (
                attempt := self._claim_next(queue, None if handler.concurrency else row)
            ):
                return attempt
        return None

    def pass_on(self, ended: TaskRow) -> None:
        """After a Celery worker's turn: wake-ups for turns that it kept waiting are used up."""
        handler = self._roster.handler_of(ended)
        if self.celery and handler and (handler.concurrency or ended.weight):
            self._queues.look()
            for row in [queue.last_served for queue in self._queues.in_order()]:
                if row.handler == ended.handler or row.weight:
                    self.celery.wake(row)

    def _tick(self) -> None:
        if self._drain.begun:
            self._start_unwanted()
            return
        if not self.celery:
            if (moment := time.monotonic()) >= self._next_look:
                self._next_look = moment + min(0.5, self._lease_seconds / 6)
                self._queues.look()
            for queue in self._queues.in_order():
                self._serve(queue)
        self._resume_due()
        if (moment := time.monotonic()) >= self._next_sweep:
            self._next_sweep = moment + self._lease_seconds
            self._sweep_held()

    def _serve(self, queue: Queue) -> None:
        sample, leaving = queue.last_served, self._leaving.copy()
        # A place that comes free from here on is left to the next tick, and so to the next caller.
        if (free := self._places.free) <= 0 or len(leaving) >= 4 * _AT_ONCE:
            return
        on_their_way = Counter((row.scope.agent, row.handler) for row in leaving.values())
        vacant = self._vacancies(sample) - on_their_way[sample.scope.agent, sample.handler]
        wanted = min(free, vacant)
        for _ in range(_PAGES_A_TICK if wanted > 0 else 0):
            rows = self._queues.next_in(queue, _AT_ONCE + len(leaving))
            fresh, started = [row for row in rows if row.id not in leaving], 0
            for row in fresh:
                # An unsorted turn needs no place, since it only moves to its handler's queue.
                if (place := self._place_for(row)) or row.kind is Kind.UNSORTED:
                    self._queues.served(queue, row)
                    self._set_off(row, place, self._leaving)
                    if (started := started + 1) >= wanted:
                        break
            if started or not rows or rows[-1].lane == queue.last_served.lane:
                return
            queue.last_served = rows[-1]

    def _claim_next(self, queue: Queue, named: TaskRow | None) -> Attempt | None:
        lanes: set[str] = set()
        while rows := self._queues.next_in(queue, _AT_ONCE):
            # Its own turn first, if that is about to come: or all workers would race for one.
            for row in sorted(rows, key=lambda row: row != named or row.lane != rows[0].lane):
                if self._vacancies(row) <= 0:
                    return None
                if attempt := self._claim_now(row):
                    self._queues.served(queue, row)
                    return attempt
            if rows[-1].lane in lanes:
                break
            lanes.add(rows[-1].lane)
            queue.last_served = rows[-1]
        return None

    def _resume_due(self) -> None:
        more_are_due = False
        for agent in self._routers:
            resuming = self._resuming.copy()
            timers = self._store.due_timers(agent, PAGE, self._log.clock.ahead)
            due = [row for row in timers if row.phase in TIMED_PHASES and row.id not in resuming]
            # Each agent has as many, so that one's crowd of timers holds up no other's.
            room = _AT_ONCE - sum(row.scope.agent == agent for row in resuming.values())
            more_are_due |= len(due) > room
            # At random, or every process would race for the same ones.
            for row in random.sample(due, min(room, len(due))):
                ready = _readied(self._roster.labelled(row)).row
                is_next = not (self.celery or self._queues.has_turns_before(ready))
                self._set_off(row, self._place_for(ready) if is_next else None, self._resuming)
        self._more_are_due = more_are_due

    def _sweep_held(self) -> None:
        """Admit the held tasks whose forerunner's process died before it could."""
        for agent in self._routers:
            held = self._store.each_in_phase(agent, Phase.HELD)
            for row in {(row.scope, row.context_id): row for row in held}.values():
                self.admit_next(row)

    def _start_unwanted(self) -> None:
        """A draining worker runs a turn only if its caller waits here and nobody else takes it.

        gunicorn may not start the next worker until this one has gone.
        """
        stale, leaving = now() - _HANDOVER_MILLISECONDS, self._leaving.copy()
        awaited = () if self.celery else self._drain.awaited_tasks() - leaving.keys()
        for row in filter(None, map(self._store.task, awaited)):
            is_unwanted = row.phase is Phase.WAITING and row.updated < stale
            if is_unwanted and (place := self._place_for(self._roster.labelled(row))):
                self._set_off(row, place, self._leaving)

    def _place_for(self, row: TaskRow, loan: Loan | None = None) -> Place | None:
        can_run = row.handler and self._roster.handler_of(row)
        return self._places.take(row, loan) if can_run else None

    def _is_limited(self, row: TaskRow) -> bool:
        handler = self._roster.handler_of(row)
        return bool(handler and handler.concurrency)

    def _vacancies(self, row: TaskRow) -> int:
        """How many more turns of the row's handler may start. The claim itself checks again."""
        if not row.handler:
            return _AT_ONCE
        handler = self._roster.handler_of(row)
        if handler is None or handler.concurrency is None:
            return _AT_ONCE if handler else 0
        return handler.concurrency - self._store.quota_used(row, Quota.RUNNING)

    def _set_off(self, row: TaskRow, place: Place | None, among: dict[str, TaskRow]) -> None:
        def see_to_it() -> None:
            try:
                attempt = self._claim(row, place) if place else None
                if not attempt and (not place or self._is_limited(place.row)):
                    self._put_off(row)
            except (StoreError, NoRoomError, TaskNotFoundError):
                return  # it is still due, or gone
            finally:
                del among[row.id]
            if self._queues or (self._more_are_due and not self._resuming):
                self.loop.poke()
            if attempt:
                self._supervisor.run(attempt)

        among[row.id] = row
        try:
            spawn(see_to_it, "turn")
        except RuntimeError:  # out of threads, so it is left to a later tick
            del among[row.id]
            if place:
                place.release()
            raise

    def _claim_now(self, row: TaskRow) -> Attempt | None:
        place = self._place_for(row := self._roster.labelled(row))
        return self._claim(row, place) if place else None

    def _claim(self, row: TaskRow, place: Place) -> Attempt | None:
        try:
            job = Job.load(self._store, row, _readied(row._replace(handler=place.row.handler)))
        except BaseException:
            place.release()
            raise
        return self._supervisor.claim(job, place)

    def _put_off(self, row: TaskRow) -> None:
        """Move a task that cannot start here and now from the timers, where it hides others."""
        if row.phase is Phase.OWING:
            # With Celery it comes due again after a lease, in case the wake-up is lost.
            pause = self._lease_seconds * 1000 if self.celery else _CLEANUP_PAUSE_MILLISECONDS
            change = Change.between(row, lifecycle.DEFER.apply(row))
            change.timer = Timer(self._log.clock.now() + round(pause), "")
            if self._log.commit(change) is not None and self.celery:
                self.celery.wake(change.row)
            return
        is_in_its_queue = row.phase is Phase.WAITING and row.handler
        if not is_in_its_queue and (set_going := self._queue(_readied(self._roster.labelled(row)))):
            set_going()

    def _enqueue(self, change: Change) -> Callable[[], object] | None:
        row, ahead = change.row, self._arriving.copy()
        self._arriving[row.fence] = row
        try:
            if not self._queues.has_room_for(row, ahead.values()):
                raise UnavailableError(_AT_CAPACITY, retry_after=1)
            return self._queue(change)
        finally:
            del self._arriving[row.fence]

    def _queue(self, change: Change) -> Callable[[], object] | None:
        if not change.entries:
            change.notes[notes.QUEUED] = b"%d" % now()
        if self.celery:
            return self.celery.queue(change)
        row = change.row
        if self._log.commit(change) is None:
            return None
        self._queues.note(row)
        return self.loop.poke


def _readied(row: TaskRow) -> Change:
    """Return the change that ends the wait of a task that is due, if it is at one."""
    if row.phase is Phase.PARKED:
        return Change.between(row, lifecycle.RESUME.apply(row))
    if row.phase is Phase.ASKING:
        working = lifecycle.UNPAUSE.apply(row, TaskState.WORKING)
        return Change.between(row, working, status_entry(working))
    return Change(row, row.fence, row.seq)
