"""Choosing the agents and tasks that a command is about."""

from collections.abc import Iterable, Iterator

import click

from ...protocol.errors import TaskNotFoundError
from ...runtime import lineage
from ...store.records import Phase, TaskRow
from ..site import current_site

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
