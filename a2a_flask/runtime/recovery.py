"""What happens to the turns of a process whose lease runs out."""

import logging
from functools import partial

from ..hosting.concurrency import spawn
from ..log import notes
from ..log.claim import interrupted
from ..log.log import Log
from ..store.records import CLAIMED_PHASES, Change, TaskRow
from .lease import Lease
from .runner import Runner
from .supervisor import Supervisor

logger = logging.getLogger("a2a_flask")


def recover(log: Log, lease: Lease, supervisor: Supervisor, runner: Runner) -> None:
    """Fail, or queue again, each running turn that no living process is running.

    That takes at most a lease, a third of one in grace, and two sweeps a sixth apart.
    """
    store, routers = log.store, supervisor.routers
    # In this order: a process that appears between the two reads owns none of these rows.
    running = list(store.each_of(routers, CLAIMED_PHASES))
    living = store.leases.living(lease.seconds / 3)

    def orphaned(row: TaskRow) -> bool:
        if row.owner == lease.worker:
            return row.fence not in supervisor.claims
        return row.owner not in living

    writes = []
    for row in filter(orphaned, running):
        begun = row.fence not in supervisor.never_ran
        retries = routers[row.scope.agent].of_row(store, row).retries
        owes = notes.owes(store.notes(row.id, [notes.WORKFLOW, notes.SAVED]))
        after, entries = interrupted(row, retries, begun=begun, owes=owes)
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
            runner.loop.poke()
