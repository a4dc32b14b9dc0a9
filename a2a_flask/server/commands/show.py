"""``flask a2a show``."""

import re
from contextlib import suppress
from typing import Any

import click

from ...protocol.errors import TaskNotFoundError
from ...protocol.states import TaskState
from ...runtime.runtime import Runtime
from ...store.records import ENDED_PHASES, TaskRow
from ..report import reference_in, report_on, status_of
from ..site import current_site
from .group import commands, find_task, json_option, print_json, print_table, task_rows


@commands.command()
@click.argument("task")
@json_option
def show(task: str, as_json: bool) -> None:
    """Show what happened to a task. TASK is its id, or the reference in its failure's message."""
    runtime = current_site().runtime
    is_reference = re.fullmatch("[0-9a-f]{12}", task := task.strip())
    row = _by_reference(runtime, task) if is_reference else find_task(task)
    report = report_on(runtime, row)
    print_json(report) if as_json else _print(report)


def _by_reference(runtime: Runtime, reference: str) -> TaskRow:
    for row in task_rows(None, ENDED_PHASES, None, newest_first=True):
        with suppress(TaskNotFoundError):  # purged meanwhile
            if row.state is TaskState.FAILED and reference_in(status_of(runtime, row)) == reference:
                return row
    raise click.ClickException(f"No failed task has the reference {reference}.")


def _print(report: dict[str, Any]) -> None:
    moments, webhooks = report.pop("timeline"), report.pop("webhooks")
    children = report.pop("children")
    facts = [(name, _words(value)) for name, value in report.items() if value]
    print_table(facts[0], facts[1:])
    click.echo()
    print_table(
        ("TIME", "EVENT", "DETAILS"),
        ((moment.pop("at"), moment.pop("event"), _words(moment)) for moment in moments),
    )
    if children:
        click.echo()
        print_table(("CHILD", "STATE"), (child.values() for child in children))
    if webhooks:
        click.echo()
        print_table(("WEBHOOK", "RECEIVER", "STATUS", "FAILURES"), (h.values() for h in webhooks))


def _words(value: object) -> str:
    if not isinstance(value, dict):
        return str(value)
    return ", ".join(f"{name}: {each}" for name, each in value.items() if each is not None)
