"""The ``a2a`` group, and what its commands share: choosing tasks, and printing them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click
from flask.cli import AppGroup

from ...log import lineage
from ...protocol.errors import A2AError, TaskNotFoundError
from ...store.base import StoreError
from ...store.records import Phase, TaskRow
from ..site import current_site


class _Group(AppGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (A2AError, StoreError, ImportError) as error:
            raise click.ClickException(str(error)) from None


commands = _Group("a2a", help="Look after this app's A2A agents.")


agent_option = click.option("--agent", help="Only the agent with this id.")


def agent_ids(only: str | None) -> list[str]:
    known = list(current_site().runtime.agents)
    if only is not None and only not in known:
        raise click.BadParameter(f"This app's agents are {known}.", param_hint="--agent")
    return known if only is None else [only]


def find_task(task_id: str) -> TaskRow:
    """Return the row of a task of one of this app's agents, whoever's it is."""
    runtime = current_site().runtime
    row = runtime.tasks.find(None, task_id)
    if row.scope.agent not in runtime.agents:
        raise TaskNotFoundError
    return row


def find_latest(task_id: str) -> TaskRow:
    """The same, but of the task's latest retry if it has had any."""
    return lineage.latest(current_site().runtime.store, find_task(task_id))


def task_rows(
    agent: str | None, phases: Iterable[Phase], caller: str | None, newest_first: bool = False
) -> Iterator[TaskRow]:
    merged = current_site().runtime.store.each_of(agent_ids(agent), phases, newest_first)
    return (row for row in merged if caller in (None, row.scope.caller))


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Callers choose some of these texts, so control characters are shown as escapes."""
    cells = [header, *([repr(str(cell))[1:-1] or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
