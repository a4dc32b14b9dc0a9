"""What happens to the turns of a process whose lease runs out."""

import logging
from collections import Counter
from functools import partial
from typing import Final

from ..hosting.concurrency import spawn
from ..log import notes
from ..log.claim import interrupted
from ..log.log import Log
from ..store.records import CLAIMED_PHASES, Change, Phase, TaskRow
from .dispatcher import Dispatcher
from .lease import Lease
from .roster import Roster
from .supervisor import Supervisor

logger = logging.getLogger("a2a_flask")

#: The attempt that a suspect makes alone among suspects, and so its last if it is the cause.
_ATTEMPT_ALONE: Final = 4


def recover(
    log: Log,
    lease: Lease,
    supervisor: Supervisor,
    roster: Roster,
    dispatcher: Dispatcher,
    *,
    is_server: bool,
) -> None:
    """Fail, or queue again, each running turn that no living process is running.

    That takes at most a lease, a third of one in grace, and two sweeps a sixth apart. A Celery
    worker sees only to the turns that it has let go of itself, which no server can tell.
    """
    store, unsettled = log.store, list(supervisor.unsettled)
    if is_server:
        # In this order: a process that appears between the two reads owns none of these rows.
        running = list(store.each_of(supervisor.routers, CLAIMED_PHASES))
        living = store.leases.living(lease.seconds / 3)
    else:
        running = [row for row in map(store.task, unsettled) if row and row.phase in CLAIMED_PHASES]

    def orphaned(row: TaskRow) -> bool:
        if row.owner == lease.worker:
            return row.fence not in supervisor.claims
        return is_server and row.owner not in living

    lost, writes = list(filter(orphaned, running)), []
    suspects = Counter(row.owner for row in lost if row.phase is Phase.RUNNING and row.attempt > 1)
    for row in lost:
        if not (handler := roster.handler_of(row)):
            continue
        retries, begun = handler.retries, row.fence not in supervisor.never_ran
        if retries and suspects[row.owner] > 1:  # another may be what keeps killing their process
            retries = max(retries, _ATTEMPT_ALONE - 1)
        owes = notes.owes(store.notes(row.id, [notes.WORKFLOW, notes.SAVED]))
        after, entries = interrupted(row, retries, begun=begun, owes=owes, has_died=True)
        writes.append(log.writer.enqueue(Change(after, row.fence, row.seq, entries)))
    for write in writes:
        row = write.change.row
        if write.result() is None or (row.seq == write.change.after and row.state.ended):
            continue  # another process was first, or it was only a cleanup
        fate = "it has failed" if row.state.ended else "it will run again"
        logger.warning("Task %s: its turn was lost; %s", row.id, fate, extra={"task_id": row.id})
        if row.state.ended:
            # Aside, so that a receiver that hangs holds up no other task's recovery.
            spawn(partial(log.events.state_changed, row), "signal")
        else:
            dispatcher.requeued(row)
    supervisor.note_a_look(unsettled)
