"""The turns that this process is running: claiming them, running them and giving them up."""

import json
import logging
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Final, TypeVar

from .. import tracing
from ..concurrency import brief_lock, spawn
from ..protocol.fold import WITHDRAWN_ARTIFACTS
from ..protocol.messages import Artifact, Task
from ..protocol.states import TaskState
from ..store.base import StoreError
from ..store.records import Change, Phase, TaskRow
from . import log, signals
from .attempt import ENVELOPE_NOTE, SAVED_NOTE, Attempt, Saved
from .claim import Claim, TurnCanceled
from .handler import failure
from .incoming import Envelope
from .origins import Origin, Origins, read_with_origins
from .writer import Write

if TYPE_CHECKING:
    from .runtime import Runtime

logger = logging.getLogger("a2a_flask")

_RELEASE_SECONDS: Final = 2

NoteT = TypeVar("NoteT", Saved, Envelope)


class NoRoomError(Exception):
    """The process is running as many turns as it may, or is on its way out."""


@dataclass
class DueTurn:
    """A turn that no process has claimed."""

    #: Leaves the task WAITING. For a turn that is stored already, it changes nothing.
    change: Change
    task: Task
    origins: Origins
    notes: dict[str, bytes]
    #: The artifacts as they were at the checkpoint, of those that a dead attempt changed after it.
    to_restore: list[Artifact] = field(default_factory=list)


class Turns:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._lock = brief_lock()
        #: By fence, from before the claim is committed until after the turn's last write is.
        self.claims: dict[str, Claim] = {}
        #: The fences of claims that may have been committed, though no turn followed.
        self.never_ran: deque[str] = deque(maxlen=10_000)
        self._running_tasks: dict[str, Claim] = {}
        self._closed = False

    def runs(self, task_id: str) -> bool:
        return task_id in self._running_tasks

    def load(self, row: TaskRow) -> DueTurn:
        store = self._runtime.store
        task, origins = read_with_origins(store, row)
        due = DueTurn(Change(row, row.fence, row.seq), task, origins, store.notes(row.id))
        saved = _read_note(Saved, due.notes.get(SAVED_NOTE))
        if row.phase is Phase.WAITING and row.attempt and saved.seq:
            then = log.read_task(store, row._replace(seq=saved.seq))
            due.to_restore = saved.changed_since(then, task, origins)
        return due

    def claim(self, due: DueTurn) -> Attempt | None:
        """Commit the change together with the turn's start. None if another process was first."""
        runtime, waiting = self._runtime, due.change.row
        runtime.leases.ensure()
        saved = _read_note(Saved, due.notes.get(SAVED_NOTE))
        envelope = _read_note(Envelope, due.notes.get(ENVELOPE_NOTE))
        withdrawn = saved.not_kept(due.origins)
        for artifact_id in withdrawn:
            del due.origins[artifact_id]
        mine = waiting._replace(
            phase=Phase.RUNNING,
            owner=runtime.leases.worker,
            fence=log.new_fence(),
            attempt=waiting.attempt + 1,
        )
        metadata = {WITHDRAWN_ARTIFACTS: withdrawn} if withdrawn else None
        row, started = log.move(mine, TaskState.WORKING, metadata=metadata)
        start = [started]
        for artifact in due.to_restore:
            start.append(log.entry_for(log.chunk(row, artifact, False, True), row.seq + 1))
            row = row._replace(seq=row.seq + 1)
            due.origins.setdefault(artifact.artifact_id, Origin(row.seq, row.turn))
        change = due.change.followed_by(row, start)
        with self._lock:
            if not self._has_room_for(row.id):
                raise NoRoomError
            claim = self.claims[row.fence] = Claim(row, runtime.writer, runtime.watcher)
            # Under the lock, so that a release at shutdown is queued behind it.
            write = runtime.writer.enqueue(Write(change))
        head = None
        try:
            head = write.result()
        except StoreError:
            self.never_ran.append(row.fence)
            raise
        finally:
            if head is None:
                self._forget(claim)
        if head is None:
            return None
        self._running_tasks[row.id] = claim
        return Attempt(runtime, claim, start, due.task, due.origins, envelope, saved, due.notes)

    def run(self, attempt: Attempt) -> None:
        """Run a claimed turn to its end. Raises nothing."""
        claim, app = attempt.claim, self._runtime.app
        row = claim.row
        attributes: dict[str, str | int] = {
            "a2a.agent": row.scope.agent,
            "a2a.task.id": row.id,
            "a2a.attempt": row.attempt,
        }
        try:
            with tracing.span("a2a.turn", "CONSUMER", attempt.envelope.trace, attributes):
                signals.announce(signals.turn_started, app, row)
                try:
                    claim.begin()
                    with app.app_context():
                        outcome = self._runtime.handlers[row.scope.agent].run(attempt)
                    write = attempt.finish(outcome)
                except BaseException as error:
                    if isinstance(error, TurnCanceled) and claim.stopped.is_set():
                        return
                    tracing.mark_failed(error)
                    write = attempt.finish(failure(error, row.id))
                tracing.annotate({"a2a.task.state": str(claim.row.state)})
                self._see_through(claim, write)
        except TurnCanceled:
            return
        finally:
            # One that timed out or was released is forgotten by whoever ended it.
            if claim.row.phase is Phase.RUNNING:
                self._forget(claim)

    def expire(self) -> None:
        """Fail the turns that are out of time. A handler that hangs on keeps no slot."""
        timeout = self._runtime.settings.turn_timeout
        for claim in list(self.claims.values()):
            if time.monotonic() - claim.started > timeout:
                row = claim.row
                # The failure would wait behind a write that may never succeed.
                self._runtime.writer.abandon_if_stuck(row.id)
                reason = f"The task ran longer than its limit of {timeout:g} seconds."
                try:
                    message = log.agent_message(reason, row.context_id, row.id)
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
                writes[claim] = claim.release(self._runtime.handlers[row.scope.agent].retries)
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

    def _has_room_for(self, task_id: str) -> bool:
        runtime = self._runtime
        # Without a caller's open request, a draining process may be gone at any moment.
        leaving = runtime.draining and task_id not in runtime.awaited.copy().values()
        return not (self._closed or leaving) and len(self.claims) < runtime.settings.max_running

    def _last_writes_pending(self) -> bool:
        return any(claim.row.phase is not Phase.RUNNING for claim in list(self.claims.values()))

    def _see_through(self, claim: Claim, last_write: Write) -> None:
        last_write.done.wait()
        try:
            if last_write.head is not None:
                signals.announce_rest(self._runtime.app, claim.row)
        finally:
            self._forget(claim)

    def _forget(self, claim: Claim) -> None:
        with self._lock:
            if self.claims.pop(claim.fence, None) is None:
                return
            if self._running_tasks.get(claim.row.id) is claim:
                del self._running_tasks[claim.row.id]
        claim.stop()
        claim.close()
        self._runtime.turn_ended()


def _read_note(kind: type[NoteT], note: bytes | None) -> NoteT:
    """During a rolling deploy, a later version may have added keys."""
    if not note:
        return kind()
    stored = json.loads(note)
    return kind(**{name: stored[name] for name in stored.keys() & kind.__dataclass_fields__.keys()})
