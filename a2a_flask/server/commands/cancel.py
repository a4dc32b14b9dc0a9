"""``flask a2a cancel``."""

import click

from ..site import current_site
from .group import commands
from .selection import find_latest


@commands.command()
@click.argument("task_id")
def cancel(task_id: str) -> None:
    """Cancel a task, whoever's it is, or its latest retry."""
    row = find_latest(task_id)
    current_site().runtime.tasks.cancel(row.scope, row.id)
    click.echo(f"Canceled {row.id}.")
