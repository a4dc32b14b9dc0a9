"""Choosing tasks by when and why they failed, for ``tasks`` and ``retry``."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, TypeVar

import click

from ...log import notes
from ...log.lineage import retried_as
from ...protocol.states import TaskState
from ...store.records import TaskRow, now, phases_of
from ..site import current_site
from .group import agent_option, task_rows

F = TypeVar("F", bound=Callable[..., Any])

_SECONDS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SPAN: Final = re.compile(r"(\d+(?:\.\d+)?) *([smhd]) *")


class Cause(NamedTuple):
    """Both are None for a task that has not failed, or has failed without an exception."""

    exception: str | None = None
    step: str | None = None


class Found(NamedTuple):
    row: TaskRow
    cause: Cause
    retried_as: str | None

    @property
    def is_left(self) -> bool:
        """Whether it has failed, and is still to be retried. A child's parent is that instead."""
        return self.row.state is TaskState.FAILED and not (self.retried_as or self.row.parent)


@dataclass(frozen=True)
class Filters:
    agent: str | None
    caller: str | None
    exception: str | None
    step: str | None
    #: In Unix milliseconds.
    since: int | None

    def tasks(self, state: TaskState | None) -> Iterator[Found]:
        """Yield those that match, the most recently updated first."""
        store, exception = current_site().runtime.store, (self.exception or "").rpartition(".")[2]
        rows = task_rows(self.agent, phases_of(state), self.caller, newest_first=True)
        for row in itertools.takewhile(lambda row: row.updated >= (self.since or 0), rows):
            if state not in (None, row.state):
                continue
            noted = row.state is TaskState.FAILED and store.note(row.id, notes.FAILURE)
            cause = Cause(**json.loads(noted or b"{}"))
            if exception in ("", cause.exception) and self.step in (None, cause.step):
                yield Found(row, cause, retried_as(store, row))


def filter_options(command: F) -> F:
    """Add the options that make ``Filters``."""
    for option in (
        click.option("--since", callback=_time_ago, help="Updated in the last 30m, 2h or 1d."),
        click.option("--step", help="Only those that failed in a step of this name."),
        click.option("--exception", help="Only those that failed by an exception of this class."),
        click.option("--caller", help="Only this caller's."),
        agent_option,
    ):
        command = option(command)
    return command


def _time_ago(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    spans = text.strip().lower()
    if not spans or _SPAN.sub("", spans):
        raise click.BadParameter("give a number and one of s, m, h and d, as in 2h or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(spans))
    return now() - round(min(seconds * 1000, now()))
