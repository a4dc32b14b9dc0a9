"""The commands that list tasks and webhooks, and that wake, cancel, retry and delete tasks."""

import itertools
import json
from contextlib import suppress

import click

from ...protocol.errors import TaskNotCancelableError, TaskNotFoundError
from ...protocol.states import TaskState
from ...runtime import housekeeping
from ...store.records import ENDED_PHASES, NEVER, OPEN_PHASES, Phase, now, phases_of
from ..site import current_site
from .group import (
    agent_ids,
    agent_option,
    commands,
    find_latest,
    find_task,
    json_option,
    print_json,
    print_table,
    summary,
    task_rows,
    timestamp,
)

_COLUMNS = ("id", "state", "updated", "agent", "tenant", "caller")


@commands.command()
@agent_option
@click.option("--caller", help="Only this caller's.")
@click.option("--state", type=click.Choice([s.name for s in TaskState if s], case_sensitive=False))
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_option
def tasks(
    agent: str | None, caller: str | None, state: str | None, limit: int, as_json: bool
) -> None:
    """List tasks, the most recently updated first."""
    wanted = TaskState[state.upper()] if state else None
    rows = (
        row
        for row in task_rows(agent, phases_of(wanted), caller, newest_first=True)
        if wanted in (None, row.state)
    )
    found = list(map(summary, itertools.islice(rows, limit)))
    if as_json:
        print_json(found)
    else:
        header = ("TASK", *map(str.upper, _COLUMNS[1:]))
        print_table(header, ([task[column] or "" for column in _COLUMNS] for task in found))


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


@commands.command()
@click.argument("task_id")
def cancel(task_id: str) -> None:
    """Cancel a task, whoever's it is, or its latest retry."""
    row = find_latest(task_id)
    current_site().runtime.tasks.cancel(None, row.id)
    click.echo(f"Canceled {row.id}.")


@commands.command()
@click.argument("task_id")
def retry(task_id: str) -> None:
    """Start a failed task anew, as a new task of its caller, with the steps that had finished."""
    row = current_site().runtime.intake.retry(find_task(task_id))
    click.echo(f"Retrying {task_id} as {row.id}.")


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
                runtime.tasks.cancel(None, row.id)
    cutoff = NEVER if days is None else now() - days * housekeeping.DAY * 1000

    def delete(*phases: Phase) -> int:
        rows = housekeeping.over_by(runtime.store, task_rows(agent, phases, caller), cutoff)
        return housekeeping.delete(runtime.store, runtime.files, rows)

    delete(Phase.ANSWERED)
    count = sum(map(delete, ENDED_PHASES))
    click.echo(f"Deleted {count} {'task' if count == 1 else 'tasks'}.")


@commands.command()
@agent_option
def webhooks(agent: str | None) -> None:
    """List the webhooks that are failing or were given up."""
    runtime = current_site().runtime
    pending = (
        h for a in agent_ids(agent) for h in runtime.store.webhooks.due(a, NEVER, (), 100_000)
    )
    print_table(
        ("TASK", "WEBHOOK", "RECEIVER", "FAILURES", "SINCE", "NEXT TRY"),
        (
            (
                hook.task_id,
                (receiver := runtime.webhook_configs.describe(hook)).config.id,
                receiver.origin,
                hook.failures,
                timestamp(hook.failing_since),
                "gave up" if hook.due == NEVER else timestamp(hook.due or 0),
            )
            for hook in pending
            if hook.failures
        ),
    )
