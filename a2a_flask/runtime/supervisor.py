"""The turns that this process is running: claiming them, running them and giving them up."""

import json
import logging
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Final

from .. import tracing
from ..hosting.concurrency import brief_lock, spawn
from ..log import lifecycle, notes, notices
from ..log.claim import Claim, TurnCanceled
from ..log.entries import agent_message
from ..log.log import Log
from ..log.writer import Write
from ..protocol import jsontext
from ..protocol.states import AT_REST, TaskState
from ..settings import Settings
from ..skills.routing import Router
from ..store.base import StoreError
from ..store.records import CLAIMED_PHASES, Change, Phase, Quota
from ..turn.attempt import Attempt, Past, Surroundings
from ..turn.calling import cause_of, failure, log_error, run_cleanup, run_handler
from .jobs import Job
from .lease import Lease
from .places import Place

logger = logging.getLogger("a2a_flask")

_RELEASE_SECONDS: Final = 2
#: Milliseconds between the tries of a cleanup.
_FIRST_PAUSE: Final = 500
_LONGEST_PAUSE: Final = 300_000
#: Two leases' worth. A commit whose answer was lost may land until the database ends it, after one.
_LOOKS: Final = 12


class NoRoomError(Exception):
    """The process is on its way out."""


class Supervisor:
    """Sees each turn of this process through, from its claim to its last write."""

    def __init__(
        self,
        log: Log,
        settings: Settings,
        routers: Mapping[str, Router],
        lease: Lease,
        surroundings: Surroundings,
    ) -> None:
        self.routers = routers
        #: By fence, from before the claim is committed until after the turn's last write is.
        self.claims: dict[str, Claim] = {}
        #: The fences of claims that may have been committed, though no turn followed.
        self.never_ran: deque[str] = deque(maxlen=10_000)
        #: The tasks that may still be this process's in the store, though it has let go of them.
        #: With each, how many more times recovery is to look.
        self.unsettled: dict[str, int] = {}
        self._settings = settings
        self._log = log
        self._store = log.store
        self._lease = lease
        self._surroundings = surroundings
        self._drain = log.drain
        self._lock = brief_lock()
        self._closed = False
        self._attempts: set[Attempt] = set()
        self._places: dict[Claim, Place] = {}
        #: The stopped turns whose handlers are still running, and since when.
        self._told_to_stop: dict[Claim, float] = {}

    def claim(self, job: Job, place: Place) -> Attempt | None:
        """Commit the job together with the turn's start. None if the store refused that.

        The place is given back with the turn's end, or at once if there is no turn.
        """
        handler = self.routers[place.row.scope.agent].of_task(job.loaded.envelope.skill)
        drain, head, is_settled = self._drain, None, False
        try:
            self._lease.ensure()
            change, start = job.start(self._lease.worker)
            row = change.row
            if handler.concurrency and row.phase is Phase.RUNNING:
                change.limits += ((Quota.RUNNING, handler.concurrency),)
            with self._lock:
                # Without a caller's open request, a draining process may be gone at any moment.
                if self._closed or (drain.begun and row.id not in drain.awaited_tasks()):
                    raise NoRoomError
                claim = place.claim = self._log.claim(row, handler.retries)
                self.claims[row.fence], self._places[claim] = claim, place
                # Under the lock, so that a release at shutdown is queued behind it.
                write = self._log.writer.enqueue(change)
            head, is_settled = write.result(), True
        except StoreError:
            if place.claim:
                self.never_ran.append(place.claim.fence)
            raise
        finally:
            if head is None:
                self._forget(place.claim, is_settled) if place.claim else place.release()
        if head is None:
            return None
        drain.running[row.id] = claim
        return Attempt(claim, handler, Past(job.loaded, job.replay, start), self._surroundings)

    def start(self, attempt: Attempt) -> None:
        """Run a claimed turn in the background. If there is no thread, recovery queues it again."""
        claim = attempt.claim
        try:
            spawn(partial(self.run, attempt), "turn")
        except RuntimeError as error:
            logger.warning("Task %s: %s", claim.row.id, error, extra={"task_id": claim.row.id})
            self.never_ran.append(claim.fence)
            self._forget(claim)

    def run(self, attempt: Attempt) -> None:
        """Run a claimed turn to its end. Raises nothing."""
        claim, row = attempt.claim, attempt.claim.row
        if row.phase is Phase.CLEANING:
            return self._clean_up(attempt)
        attributes: dict[str, str | int] = {
            "a2a.agent": row.scope.agent,
            "a2a.task.id": row.id,
            "gen_ai.conversation.id": row.context_id,
            "a2a.attempt": row.attempt,
        }
        self._attempts.add(attempt)
        finished = False
        try:
            with tracing.span("a2a.turn", "CONSUMER", attempt.envelope.trace, attributes):
                self._log.events.state_changed(row)
                try:
                    claim.begin()
                    with attempt.app.app_context():
                        outcome = run_handler(attempt)
                    write = attempt.finish(outcome)
                except BaseException as error:
                    if isinstance(error, TurnCanceled) and claim.stopped.is_set():
                        return None
                    tracing.mark_failed(error)
                    failed = failure(error, row.id, attempt.envelope.secrets)
                    write = attempt.finish(failed, cause_of(error))
                tracing.annotate({"a2a.task.state": claim.row.state.name})
                self._see_through(claim, write)
                finished = write.head is not None
        except TurnCanceled:
            return None
        finally:
            self._attempts.discard(attempt)
            # One that timed out or was released is forgotten by whoever ended it.
            if claim.row.phase is Phase.RUNNING:
                self._forget(claim)
            if claim.owes and not finished:
                with suppress(StoreError):  # its cleanup then comes a little later
                    self._call_for_cleanup(attempt)

    def _clean_up(self, attempt: Attempt) -> None:
        """One that fails is tried again, after a pause that doubles up to five minutes."""
        claim, task_id, again_at, is_settled = attempt.claim, attempt.claim.row.id, None, False
        try:
            try:
                claim.begin()
                with attempt.app.app_context():
                    run_cleanup(attempt)
                report = {}
            except BaseException as error:
                claim.check()
                what = f"Task {task_id}: its cleanup raised, and is tried again"
                log_error(error, what, task_id, attempt.envelope.secrets)
                earlier = json.loads(attempt.journal.notes.get(notes.CLEANUP, b"{}"))
                failures = earlier.get("failures", 0) + 1
                report = {"failures": failures, **cause_of(error)}
                pause = min(_FIRST_PAUSE * 2 ** min(failures - 1, 20), _LONGEST_PAUSE)
                again_at = claim.patiently(self._log.clock.now) + pause
                self._log.events.cleanup_failed(claim.row.scope.agent)
            kept = {**attempt.journal.take_unsaved(), notes.CLEANUP: jsontext.encode(report)}
            write = claim.finish_cleanup(kept, again_at)
            write.done.wait()
            is_settled = write.head is not None
        except TurnCanceled:
            pass
        finally:
            self._forget(claim, is_settled)

    def _call_for_cleanup(self, attempt: Attempt) -> None:
        """The task may have ended under its turn. Steps that finished since must be undone too."""
        task_id = attempt.claim.row.id
        while (
            (row := self._store.task(task_id))
            and row.state.ended
            and row.phase is not Phase.COMPACTED
        ):
            late = attempt.journal.missing_from(self._store.notes(task_id, bulky=False))
            if row.phase is Phase.CLEANING and not late:
                return
            move = lifecycle.OWE if row.phase is Phase.ENDED else lifecycle.DEFER
            change = Change.between(row, move.apply(row))
            change.notes = late
            if self._log.commit(change) is not None:
                return

    def note_a_look(self, task_ids: Iterable[str]) -> None:
        """Hear that recovery has looked at these unsettled tasks."""
        with self._lock:
            for task_id in task_ids:
                if left := self.unsettled.pop(task_id) - 1:
                    self.unsettled[task_id] = left

    def take_snapshots(self) -> None:
        """Keep the tasks of long turns quick to read."""
        for attempt in list(self._attempts):
            with suppress(TurnCanceled):
                attempt.snapshotter.keep_up()

    def expire(self) -> None:
        """Fail the turns that are out of time. A handler that hangs on keeps no slot."""
        timeout, grace = self._settings.turn_timeout, self._settings.lease_seconds / 6
        claims, now = list(self.claims.values()), time.monotonic()
        self._told_to_stop = {
            claim: self._told_to_stop.get(claim, now)
            for claim in claims
            if claim.begun and claim.stopped.is_set() and claim.row.phase is Phase.RUNNING
        }
        for claim in claims:
            row = claim.row
            if claim in self._told_to_stop and now - self._told_to_stop[claim] > grace:
                logger.warning(
                    "Task %s: its handler has not returned %g seconds after it was told to stop",
                    row.id,
                    grace,
                    extra={"task_id": row.id},
                )
                self._forget(claim)
            elif now - claim.started > timeout and row.phase is Phase.CLEANING:
                self._forget(claim)  # recovery takes it up again
            elif now - claim.started > timeout:
                # The failure would wait behind a write that may never succeed.
                self._log.writer.abandon_if_stuck(row.id)
                reason = notices.out_of_time(timeout)
                try:
                    message = agent_message(reason, row.context_id, row.id)
                    write = claim.finish(TaskState.FAILED, message, {})
                except TurnCanceled:
                    if claim.row.phase is Phase.RUNNING:
                        self._forget(claim)
                    continue
                logger.warning("Task %s: %s", row.id, reason, extra={"task_id": row.id})
                spawn(partial(self._see_through, claim, write), "timeout")

    def release(self, claims: Iterable[Claim]) -> None:
        """Give up turns now, rather than leave them for the lease to run out."""
        deadline, writes = time.monotonic() + _RELEASE_SECONDS, {}
        for claim in claims:
            row = claim.row
            with suppress(TurnCanceled):
                writes[claim] = claim.release()
                logger.warning(
                    "Task %s: its turn is cut short by shutdown", row.id, extra={"task_id": row.id}
                )
        # Not in the background: this also runs at exit, when no thread can be started.
        for claim, write in writes.items():
            if write.done.wait(max(deadline - time.monotonic(), 0)):
                self._see_through(claim, write)

    def close(self) -> None:
        """Release every turn, and claim no more."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        with self._lock:
            self._closed = True
            claims = list(self.claims.values())
        self.release(claims)
        while self._last_writes_pending() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _last_writes_pending(self) -> bool:
        return any(claim.row.phase not in CLAIMED_PHASES for claim in list(self.claims.values()))

    def _see_through(self, claim: Claim, last_write: Write) -> None:
        try:
            self._announce_once_committed(last_write)
        finally:
            self._forget(claim, is_settled=last_write.head is not None)

    def _announce_once_committed(self, write: Write) -> None:
        write.done.wait()
        if (
            write.head is not None
            and write.change.row.state in AT_REST
            and write.head != write.change.after
        ):
            self._log.events.state_changed(write.change.row)

    def _forget(self, claim: Claim, is_settled: bool = False) -> None:
        with self._lock:
            if self.claims.pop(claim.fence, None) is None:
                return
            if not is_settled:
                self.unsettled[claim.row.id] = _LOOKS
            if self._drain.running.get(claim.row.id) is claim:
                del self._drain.running[claim.row.id]
        self._places.pop(claim).release()
        claim.close()
        if claim.failure:
            spawn(partial(self._announce_once_committed, claim.failure), "signal")
        self._log.events.turn_ended(claim)
