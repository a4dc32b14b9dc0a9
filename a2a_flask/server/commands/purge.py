"""``flask a2a purge``."""

from contextlib import suppress

import click

from ...protocol.errors import TaskNotCancelableError, TaskNotFoundError
from ...runtime.execution import housekeeping
from ...store.records import ENDED_PHASES, NEVER, OPEN_PHASES, Phase, now
from ..site import current_site
from .group import commands
from .selection import agent_option, task_rows


@commands.command()
@agent_option
@click.option(
    "--days", type=click.FloatRange(min=0), help="Tasks that ended this long ago or more."
)
@click.option("--caller", help="This caller's tasks. Without --days, open ones go too.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def purge(agent: str | None, days: float | None, caller: str | None, yes: bool) -> None:
    """Delete tasks by age or by caller, with their events, files and webhooks."""
    if days is None and not caller:
        raise click.UsageError("Give --days, --caller or both.")
    if not yes:
        click.confirm("Delete these tasks for good?", abort=True)
    runtime = current_site().runtime
    # Canceled first, so that their turns stop and their listeners are told. Then listed again,
    # since a task that changes phase can slip between two lists.
    while days is None and (still_open := list(task_rows(agent, OPEN_PHASES, caller))):
        # The held ones first, or each would start as its forerunner is canceled.
        for row in sorted(still_open, key=lambda row: row.phase is not Phase.HELD):
            with suppress(TaskNotCancelableError, TaskNotFoundError):
                runtime.tasks.cancel(row.scope, row.id)
    cutoff = NEVER if days is None else now() - days * housekeeping.DAY * 1000

    def delete(*phases: Phase) -> int:
        rows = housekeeping.over_by(runtime.store, task_rows(agent, phases, caller), cutoff)
        return housekeeping.delete(runtime.store, runtime.files, rows)

    delete(Phase.ANSWERED)
    count = sum(map(delete, ENDED_PHASES))
    click.echo(f"Deleted {count} {'task' if count == 1 else 'tasks'}.")
