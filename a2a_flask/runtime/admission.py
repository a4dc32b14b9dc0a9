"""Whether a new task may start: its caller's limit, and its handler's ``overlap``.

The store decides, by the limits on a change, so the rules hold across processes.
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Final

from msgspec.structs import replace

from ..log import lifecycle, notices
from ..log.entries import agent_message, event_in, status_entry
from ..log.log import Log
from ..protocol.errors import RateLimitedError, UnavailableError
from ..protocol.fold import fold
from ..protocol.states import TaskState
from ..store.base import PAGE, paged
from ..store.records import Quota, Search, TaskRow
from .dispatcher import ALONE, Dispatcher
from .jobs import Job
from .tasks import Tasks

MAX_HELD: Final = 1000
_RACES: Final = 50
_RULES: Final = {"allow": (), "queue": (ALONE, (Quota.HELD, 1))}


class Admission:
    """Stores each new task: as one that may run, one that is held back, or one that is rejected."""

    def __init__(
        self, log: Log, dispatcher: Dispatcher, tasks: Tasks, max_open: int | None
    ) -> None:
        self._max_open = max_open
        self._own_limit = () if max_open is None else ((Quota.OPEN, max_open),)
        self._log = log
        self._store = log.store
        self._dispatcher = dispatcher
        self._tasks = tasks

    def admit(self, job: Job, overlap: str) -> Callable[[], object] | None:
        """Return what sets the stored task going, or None if the send must be taken in anew.

        :param overlap: A handler's, or "refuse", which stores nothing while there is a rival.
        """
        job.label()
        change, row = job.change, job.change.row
        rule = _RULES.get(overlap, (ALONE,))
        change.limits = () if row.parent else self._own_limit + rule
        # A conversation is in the order of its ids, so one that was overtaken needs a later id.
        change.is_latest = bool(rule) and not row.parent
        if not change.limits:
            return self._dispatcher.submit(job)
        try:
            return self._admit_within_limits(job, overlap, has_rule=bool(rule))
        except RateLimitedError:
            if self._has_twin(job):  # it may have taken the last place a moment ago
                return None
            raise

    def _admit_within_limits(
        self, job: Job, overlap: str, has_rule: bool
    ) -> Callable[[], object] | None:
        change, row = job.change, job.change.row
        for _ in range(_RACES):
            # A copy, since the writer empties the change that it is given, even if that is refused.
            set_going = self._dispatcher.submit(replace(job, change=replace(change)))
            if set_going:
                return set_going
            # The rivals before the receipt: a twin of this send is no rival, and has left one.
            rivals = self._rivals(row) if has_rule else []
            if self._has_twin(job):
                return None
            if rivals and overlap == "refuse":
                raise UnavailableError(notices.BUSY, retry_after=1)
            if rivals and overlap == "reject":
                return self._reject(job)
            if rivals and overlap == "cancel":
                for rival in rivals:
                    self._tasks.try_to_cancel(rival, notices.SUPERSEDED)
                continue
            self._refuse_if_full(row, Quota.OPEN, self._max_open, "tasks that have not ended")
            if rivals and (set_going := self._hold(job)):
                return set_going
            if change.is_latest and self._is_overtaken(row):
                return None
        raise UnavailableError("The conversation is too busy; try again shortly", retry_after=1)

    def refuse_if_down(self) -> None:
        if self._dispatcher.celery:
            self._dispatcher.celery.refuse_if_down()

    def admit_reply(self, job: Job) -> Callable[[], object] | None:
        """The same for a reply, which no limit holds back."""
        job.label()
        return self._dispatcher.submit(job)

    def _has_twin(self, job: Job) -> bool:
        receipt = job.change.receipt
        return bool(receipt and self._store.receipt(receipt.key))

    def _rivals(self, row: TaskRow) -> list[TaskRow]:
        states = (TaskState.SUBMITTED, TaskState.WORKING)
        searches = (Search(row.scope, row.context_id, state) for state in states)
        return [rival for search in searches for rival in self._store.search(search, None, PAGE)]

    def _is_overtaken(self, row: TaskRow) -> bool:
        rows = paged(partial(self._store.search, Search(row.scope, row.context_id)))
        recent = takewhile(lambda each: each.updated >= row.created, rows)
        return any(each.id > row.id for each in recent)

    def _refuse_if_full(self, row: TaskRow, quota: Quota, most: int | None, what: str) -> None:
        if most is not None and self._store.quota_used(row, quota) >= most:
            raise RateLimitedError(f"You have reached the limit of {most} {what}", retry_after=5)

    def _reject(self, job: Job) -> Callable[[], object] | None:
        row = lifecycle.REJECT.apply(job.change.row, TaskState.REJECTED)
        entry = status_entry(row, agent_message(notices.BUSY, row.context_id, row.id))
        job.change = job.change.followed_by(row, [entry])
        job.change.limits, job.change.is_latest = (), False
        job.loaded.snapshot.task = (
            fold(job.loaded.snapshot.task, [event_in(entry)]) or job.loaded.snapshot.task
        )
        return (
            None
            if self._log.commit(job.change) is None
            else partial(self._log.events.state_changed, row)
        )

    def _hold(self, job: Job) -> Callable[[], object] | None:
        # Secrets are never stored, so a turn that would have had them must start here and now.
        if job.loaded.envelope.secrets and not self._dispatcher.celery:
            raise UnavailableError(notices.BUSY, retry_after=1)
        change = job.change
        self._refuse_if_full(change.row, Quota.HELD, MAX_HELD, "tasks queued in one conversation")
        held = change.followed_by(lifecycle.HOLD.apply(change.row), [])
        held.limits = (*self._own_limit, (Quota.HELD, MAX_HELD))
        admit = self._dispatcher.admit_next
        # Its forerunner may have come to rest just too early to see it.
        return None if self._log.commit(held) is None else partial(admit, held.row)
