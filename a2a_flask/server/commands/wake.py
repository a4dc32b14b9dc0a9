"""``flask a2a wake``."""

import json

import click

from ..site import current_site
from .group import commands
from .selection import find_latest


@commands.command()
@click.argument("task_id")
@click.argument("name")
@click.argument("value", default="null")
@click.option("--key", help="Wakes with a key queue for the waits of NAME, and each counts once.")
def wake(task_id: str, name: str, value: str, key: str | None) -> None:
    """End the wait for NAME of a task, or of its latest retry. The handler gets VALUE, in JSON."""
    if key == "":
        raise click.BadParameter("it is empty.", param_hint="--key")
    try:
        parsed = json.loads(value)
    except ValueError as error:
        hint = """Quote it for the shell, as in '{"approved": true}' or '"yes"'."""
        raise click.BadParameter(f"it is not JSON ({error}). {hint}", param_hint="VALUE") from None
    row = find_latest(task_id)
    try:
        woken = current_site().runtime.tasks.wake(row, name, parsed, key)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="VALUE") from None
    if not woken:
        why = "that key was used" if key else "that wait is over"
        raise click.ClickException(f"Nothing changed: {why}, or the task has ended.")
    click.echo(f"Woke {row.id}.")
