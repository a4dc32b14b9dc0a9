"""The guarantees, as rules that a history keeps or breaks."""

from collections import Counter, defaultdict
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from a2a_flask import Task, TaskState
from a2a_flask.protocol.fold import fold, state_after
from a2a_flask.protocol.messages import Role
from a2a_flask.protocol.states import AT_REST, TRANSITIONS
from a2a_flask.store.records import OWING_PHASES

RETRIES = 1
#: A turn that keeps dying beside others gets up to four attempts, to tell who is to blame.
MOST_ATTEMPTS = max(RETRIES + 1, 4)


class Violation(NamedTuple):
    rule: str
    context_id: str
    detail: str


def check(history):
    in_context, children_of = defaultdict(list), defaultdict(list)
    for stored in history.tasks.values():
        row = stored.row
        (children_of[row.parent] if row.parent else in_context[row.context_id]).append(stored)
    violations = []
    for job in history.jobs:
        broken = [("served", error) for error in job.errors]
        broken += _existence(job, in_context[job.context_id])
        for stored in in_context[job.context_id]:
            deliveries = history.deliveries.get(stored.row.id, [])
            for rule in (_log, _sightings, _outcome):
                broken += rule(job, stored)
            witnessed = history.witnessed.get(job.context_id, {})
            broken += [*_steps(witnessed), *_wakes(job, stored, witnessed)]
            children = children_of[stored.row.id]
            broken += [fault for child in children for fault in _log(job, child)]
            broken += [*_children(stored, children, witnessed), *_ends(stored, children, witnessed)]
            broken += _undos(stored, witnessed)
            broken += _webhook(stored, deliveries) if job.has_webhook else []
        violations += [Violation(rule, job.context_id, detail) for rule, detail in broken]
    return violations


def _task_id(event):
    return event.id if isinstance(event, Task) else event.task_id


def _existence(job, tasks):
    acknowledged = {_task_id(event) for events in job.sightings for event in events}
    if lost := acknowledged - {stored.row.id for stored in tasks}:
        yield "exists", f"{sorted(lost)} were acknowledged and are not stored"
    if len(tasks) > 1:
        yield "one key", f"it made {len(tasks)} tasks"


def _log(job, stored):
    row = stored.row
    if stored.seqs != list(range(1, row.seq + 1)):
        yield "stored in order", f"the row ends at {row.seq}, and the log has {stored.seqs}"
    if any(state_after(event).ended for event in stored.events[:-1]):
        yield "final", "the log goes on after a terminal state"
    states = [TaskState.UNSPECIFIED, *filter(None, map(state_after, stored.events))]
    for before, after in pairwise(states):
        if after not in TRANSITIONS[before]:
            yield "one writer", f"the log goes from {before} to {after}"
    if row.state is not states[-1]:
        yield "one writer", f"the row says {row.state}, and the log {states[-1]}"
    if row.attempt > MOST_ATTEMPTS:
        yield "few attempts", f"the last turn of {row.id} had {row.attempt}"


def _sightings(job, stored):
    """A stream has no gap and no repeat. A whole task is what some start of the log folds to."""
    log = stored.events
    so_far = list(accumulate([None, *log], lambda task, event: fold(task, [event])))
    for events in job.sightings:
        places = range(len(log) + 1)
        for event in events:
            if _task_id(event) != stored.row.id:
                break
            if (state := state_after(event)).ended and state is not stored.row.state:
                yield "final", f"a client saw {state}, and the task is {stored.row.state}"
            if isinstance(event, Task):
                places = [n for n in range(min(places), len(so_far)) if so_far[n] == event]
            else:
                places = [n + 1 for n in places if log[n : n + 1] == [event]]
            if not places:
                yield "stored in order", f"a client saw {event}, which is not next in the log"
                break


def _outcome(job, stored):
    task = fold(None, stored.events)
    if task.state not in AT_REST:
        yield "at rest", f"the task is still {task.state}"
    if job.cancel_acknowledged and task.state is not TaskState.CANCELED:
        yield "cancel", f"a cancel was acknowledged, and the task is {task.state}"
    if task.state is TaskState.COMPLETED and task.text.replace("\n", "") != job.answer:
        yield "one writer", f"the answer is {task.text!r}, not {job.answer!r}"
    if (taken := sum(message.role is Role.USER for message in task.history)) > job.keys:
        yield "one key", f"{job.keys} keys made {taken} messages"


def _steps(witnessed):
    """A step returns the number of the run that did it, and only once that is committed."""
    for (kind, name), results in witnessed.items():
        if kind == "returned":
            runs = witnessed["ran", name]
            if len(set(results)) > 1 or sum(run >= min(results) for run in runs) != 1:
                yield "step once", f"{name} ran in the runs {runs}, and returned {results}"


def _wakes(job, stored, witnessed):
    for name in {name for name, _ in job.wakes} | {
        n for kind, n in witnessed if kind == "received"
    }:
        acknowledged = [value for each, value in job.wakes if each == name]
        received = list(dict.fromkeys(witnessed.get(("received", name), [])))
        # A wake whose reply was lost may have been taken too, and a task may end before a wait.
        excused = not acknowledged or not (received or stored.row.state is TaskState.COMPLETED)
        if len(acknowledged) > 1 or len(received) > 1 or not (excused or received == acknowledged):
            yield "wake once", f"{name} acknowledged {acknowledged}, and received {received}"


def _of_kind(witnessed, kind):
    return {name: values for (each, name), values in witnessed.items() if each == kind}


def _children(parent, children, witnessed):
    """A child's request starts with its number."""
    ids = defaultdict(list)
    for child in children:
        ids[child.events[0].history[0].text.split()[0]].append(child.row.id)
        if parent.row.state.ended and not child.row.state.ended:
            yield "no orphan", f"the parent has ended, and {child.row.id} is {child.row.state}"
    spawned = _of_kind(witnessed, "spawned")
    for number in ids.keys() | spawned.keys():
        given = set(spawned.get(number, ()))
        if len(ids[number]) != 1 or not given <= set(ids[number]):
            yield "child once", f"child {number} is stored as {ids[number]}, and runs got {given}"


def _ends(parent, children, witnessed):
    """An end is heard as a child's id, and the id and state of the task that came with it."""
    true = {
        (child.row.id, child.row.id, child.row.state.name)
        for child in children
        if child.row.state.ended
    }
    heard = Counter()
    for place, ends in _of_kind(witnessed, "heard").items():
        heard.update(distinct := set(map(tuple, ends)))
        if len(distinct) > 1:
            yield "end once", f"in place {place}, runs heard of {distinct}"
    if wrong := heard - Counter(true):
        yield "end once", f"{list(wrong)} were heard again, or never happened"
    if parent.row.state is TaskState.COMPLETED and (unheard := true - heard.keys()):
        yield "end once", f"{unheard} were not heard"


def _undos(stored, witnessed):
    """The steps that have an undo are done in the order of their names."""
    calls = sorted(witnessed.get(("undid", "steps"), []))
    if stored.row.phase in OWING_PHASES:
        yield "undo once", "the task still owes its cleanup"
    is_due = stored.row.state.ended and stored.row.state is not TaskState.COMPLETED
    returned = {n: v for n, v in _of_kind(witnessed, "returned").items() if n.startswith("book")}
    undone = []
    for name, repeats in groupby(calls, lambda call: call[2]):
        _, cleanups, _, values = zip(*repeats, strict=True)
        # A cleanup that is lost leaves the next one to repeat the undo that was in flight.
        if name in undone or len(set(cleanups)) < len(cleanups):
            yield "undo once", f"{name} was undone again, in {calls}"
        # A step can be committed, and its run end before it returns.
        results = returned.get(name) or witnessed.get(("ran", name), [])
        if not (is_due and set(values) <= set(results)):
            yield "undo once", f"{name} gave {results} and was undone with {values}"
        undone.append(name)
    if is_due and (left := returned.keys() - set(undone)):
        yield "undo once", f"{sorted(left)} were not undone"
    order = [name for name in dict.fromkeys(undone) if name in returned]
    if order != sorted(order, reverse=True):
        yield "last first", f"the steps were undone as {order}"


def _webhook(stored, deliveries):
    firsts = {}
    for seq, event in deliveries:
        if seq not in firsts and seq < max(firsts, default=0):
            yield "webhook", f"delivery {seq} first came after {max(firsts)}"
        if firsts.setdefault(seq, event) != event:
            yield "webhook", f"a repeat of delivery {seq} differs"
    states = [state for state in map(state_after, firsts.values()) if state]
    if states != [state for state in map(state_after, stored.events) if state]:
        yield "webhook", f"the receiver got the states {list(map(str, states))}"
    elif fold(None, firsts.values()) != fold(None, stored.events):
        yield "webhook", "the deliveries do not add up to the task"
