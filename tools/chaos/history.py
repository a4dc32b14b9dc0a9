"""What clients and webhook receivers were told, and what the store holds afterwards."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from a2a_flask.log.entries import event_in
from a2a_flask.protocol.messages import Event
from a2a_flask.store.records import Phase, TaskRow


@dataclass
class Job:
    """One client's dealings with what should be one task, alone in its context."""

    context_id: str
    #: The task's text, should it complete.
    answer: str = ""
    #: How many idempotency keys its messages had between them.
    keys: int = 1
    has_webhook: bool = False
    #: For each request, its events in order. A plain reply is a single task.
    sightings: list[list[Event]] = field(default_factory=list)
    cancel_acknowledged: bool = False
    #: The name and value of each wake that returned True.
    wakes: list[tuple[str, str]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Delivery(NamedTuple):
    """A post that a receiver accepted."""

    seq: int
    event: Event


@dataclass
class Stored:
    row: TaskRow
    seqs: list[int]
    events: list[Event]


@dataclass
class History:
    jobs: list[Job]
    #: By task id, as are the deliveries.
    tasks: dict[str, Stored]
    deliveries: dict[str, list[Delivery]]
    #: By context, what the handlers witnessed: for each kind and name, the values in order.
    witnessed: dict[str, dict[tuple[str, str], list]] = field(default_factory=dict)


def read_witness(path):
    witnessed = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        context_id, kind, name, value = json.loads(line)
        witnessed.setdefault(context_id, {}).setdefault((kind, name), []).append(value)
    return witnessed


def stored_tasks(store, agent):
    tasks = {}
    for row in (row for phase in Phase for row in store.each_in_phase(agent, phase)):
        # Read past the row's end, where there must be nothing.
        entries = list(store.log(row._replace(seq=row.seq + 1_000_000)))
        tasks[row.id] = Stored(row, [e.seq for e in entries], list(map(event_in, entries)))
    return tasks
