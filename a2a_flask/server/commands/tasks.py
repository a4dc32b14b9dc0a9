"""The commands that list tasks and webhooks, and that wake, cancel, retry and delete tasks."""

import itertools
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from ...protocol.errors import A2AError, TaskNotCancelableError, TaskNotFoundError
from ...protocol.states import TaskState
from ...runtime import housekeeping
from ...store.records import NEVER, OPEN_PHASES, OWING_PHASES, Phase, TaskRow, now
from ..report import summary, timestamp
from ..site import current_site
from .failures import Cause, Filters, Found, filter_options
from .group import (
    agent_ids,
    agent_option,
    commands,
    find_latest,
    find_task,
    json_option,
    print_json,
    print_table,
    task_rows,
)

_COLUMNS = ("id", "state", "updated", "agent", "tenant", "caller")
_OF_FAILURES = {"exception": "EXCEPTION", "step": "STEP", "retriedAs": "RETRIED AS"}


@commands.command()
@filter_options
@click.option("--state", type=click.Choice([s.name for s in TaskState if s], case_sensitive=False))
@click.option("--by-cause", is_flag=True, help="Count the failed tasks by exception and step.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_option
def tasks(state: str | None, by_cause: bool, limit: int, as_json: bool, **given: Any) -> None:
    """List tasks, the most recently updated first."""
    filters, wanted = Filters(**given), TaskState[state.upper()] if state else None
    if by_cause or filters.exception or filters.step:
        if wanted not in (None, TaskState.FAILED):
            raise click.UsageError("Only a failed task has an exception, a step or a cause.")
        wanted = TaskState.FAILED
    found = filters.tasks(wanted)
    if by_cause:
        shown = _causes(found)[:limit]
        columns = {name: name.upper() for name in (*Cause._fields, "failed", "left", "latest")}
    else:
        shown = [
            {**summary(row), **cause._asdict(), "retriedAs": retried_as}
            for row, cause, retried_as in itertools.islice(found, limit)
        ]
        columns = {name: name.upper() for name in _COLUMNS} | {"id": "TASK"}
        columns |= _OF_FAILURES if any(task["state"] == "FAILED" for task in shown) else {}
    if as_json:
        print_json(shown)
    else:
        cells = (["" if each[name] is None else each[name] for name in columns] for each in shown)
        print_table(list(columns.values()), cells)


def _causes(failures: Iterable[Found]) -> list[dict[str, Any]]:
    """Return a line for each cause, the one with most tasks left to retry first."""
    lines: dict[Cause, dict[str, Any]] = {}
    for each in failures:
        blank = {"failed": 0, "left": 0, "latest": timestamp(each.row.updated)}
        line = lines.setdefault(each.cause, {**each.cause._asdict(), **blank})
        line["failed"] += 1
        line["left"] += each.is_left
    return sorted(lines.values(), key=lambda line: (-line["left"], -line["failed"]))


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
@click.argument("task_id", required=False)
@filter_options
@click.option("--yes", is_flag=True, help="Do not ask.")
def retry(task_id: str | None, yes: bool, **given: Any) -> None:
    """Start a failed task anew, as a new task of its caller, with the steps that had finished.

    With filters in place of TASK_ID, do that for each that matches and has not been retried.
    """
    if bool(task_id) == any(value not in (None, "") for value in given.values()):
        raise click.UsageError("Give either a task's id or filters, such as --since 2h.")
    if task_id:
        row = current_site().runtime.intake.retry(find_task(task_id))
        click.echo(f"Retrying {task_id} as {row.id}.")
        return
    rows = [each.row for each in Filters(**given).tasks(TaskState.FAILED) if each.is_left]
    click.echo(f"{_counted(len(rows))} to retry.")
    if rows and (yes or click.confirm("Go on?", abort=True)):
        _retry_all(rows[::-1])


def _retry_all(rows: list[TaskRow]) -> None:
    intake, refusals = current_site().runtime.intake, {}
    with click.progressbar(rows, label="Retrying", show_pos=True) as progress:
        for row in progress:
            try:
                intake.retry(row)
            except A2AError as error:
                refusals[row.id] = error.message
    click.echo(f"Retried {_counted(len(rows) - len(refusals))}.")
    if refusals:
        print_table(("TASK", "NOT RETRIED, SINCE"), refusals.items())
        raise click.ClickException("Run this again for the rest. It retries no task twice.")


def _counted(count: int) -> str:
    return f"{count:,} {'task' if count == 1 else 'tasks'}"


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

    def delete(phase: Phase) -> int:
        rows = housekeeping.over_by(runtime.store, task_rows(agent, [phase], caller), cutoff)
        return housekeeping.delete(runtime.store, runtime.files, rows)

    delete(Phase.ANSWERED)
    count = 0
    # These first, a generation in each round: a child is kept while its parent owes a cleanup.
    while deleted := sum(map(delete, OWING_PHASES)):
        count += deleted
    count += sum(map(delete, (Phase.ENDED, Phase.COMPACTED)))
    click.echo(f"Deleted {_counted(count)}.")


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
