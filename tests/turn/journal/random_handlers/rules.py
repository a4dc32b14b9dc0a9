"""What must hold of a trial. Each fault starts with the name of its rule, and a colon."""

from collections import Counter, defaultdict
from itertools import combinations, groupby, pairwise

from a2a_flask import TaskState

from .runs import Undisturbed


def faults(trial):
    right = Undisturbed(trial.program, trial.world.winners)
    found = [*trial.world.faults, *_outcome(trial, right), *_steps(trial)]
    found += [*_delegations(trial), *_children(trial), *_hearing(trial.world)]
    for retries, ending in enumerate(trial.endings):
        found += _undos(trial.world, retries, ending)
    return found


def _outcome(trial, right):
    """Each way in which the task differs from an undisturbed one."""

    def effects(world):
        return {effect[:2] for effect in world.effects if effect.label != trial.program.wavering}

    task, said = trial.task, trial.task.status.message
    children = {request for ending in trial.endings for request, _ in ending.children}
    questions = [each for each in trial.questions if each.removesuffix("?") not in children]
    for request, states in trial.requests.items():
        if len(states) > 1 and questions.count(f"{request}?") > 1:  # it was delegated anew
            questions.remove(f"{request}?")
    done = {
        "question": (_steady(questions), _steady(right.questions)),
        "delegation": (list(trial.requests), right.requests),
        "child": (children, right.children),
        "effect": (effects(trial.world), effects(right.world)),
    }
    for what, (got, wanted) in done.items():
        yield from (f"wrong {what}: {each}" for each in Counter(got) - Counter(wanted))

    if trial.was_canceled:
        if task.state is not TaskState.CANCELED:
            yield f"cancel lost: {task.state}"
    elif task.state is TaskState.COMPLETED:
        for what, (got, wanted) in done.items():
            yield from (f"missing {what}: {each}" for each in Counter(wanted) - Counter(got))
        if said.data != right.result:
            yield f"wrong result: {said.data} for {right.result}"
        artifacts = sorted(artifact.text for artifact in task.artifacts)
        if artifacts != sorted(right.artifacts):
            yield f"wrong artifacts: {artifacts} for {sorted(right.artifacts)}"
    elif task.state is not TaskState.FAILED:
        yield f"never ends: {said and said.text}"
    elif trial.program.sound:
        yield f"sound, but failed: {said.text}"


def _steady(questions):
    return [each for each in questions if not each.startswith("Pay")]


def _steps(trial):
    world, runs = trial.world, defaultdict(list)
    for effect in list(world.effects):
        runs[effect.edition].append(effect.run)
    for step, numbers in runs.items():
        for number in sorted(numbers)[:-1]:
            lost = world.runs[number].lost or "each step" in trial.mishaps
            if not lost or number >= world.settled.get(step, len(world.runs)):
                yield f"repeated, though not in flight: {step} in runs {numbers}"
    keys = {step: set(keys) for step, keys in list(world.keys.items())}
    for step in keys.keys() - {trial.program.wavering}:
        if len(keys[step]) > 1:
            yield f"several keys: {step}"
    owners = Counter(key for each in keys.values() for key in each)
    yield from (f"shared key: {key}" for key, count in owners.items() if count > 1)


def _delegations(trial):
    """A retry may delegate anew only what the failed task's cleanup has canceled."""
    for request, states in trial.requests.items():
        if len(states) > 1 + min(trial.world.retries, states.count(TaskState.CANCELED)):
            yield f"delegated twice: {request}"
        if not all(state.ended for state in states):
            yield f"delegation left open: {request}"


def _children(trial):
    """A retry may start a child anew only if that has not completed."""
    started = Counter()
    for ending in trial.endings:
        started += Counter(request for request, _ in ending.children)
        yield from (f"child started twice: {each}" for each, n in started.items() if n > 1)
        started = Counter({r for r, state in ending.children if state is TaskState.COMPLETED})
        yield from (f"child left open: {r}" for r, state in ending.children if not state.ended)


def _hearing(world):
    """Every run of a task hears of the same ends in the same order, as far as it gets."""
    orders = defaultdict(list)
    for run in world.runs:
        for node, heard in list(run.heard.items()):
            orders[run.retries, node].append(heard)
    for (_, node), each in orders.items():
        longest = max(each, key=len)
        if len(set(longest)) < len(longest):
            yield f"end heard twice: {longest}"
        if any(heard != longest[: len(heard)] for heard in each):
            yield f"ends heard in another order: {node} in {each}"


def _undos(world, retries, ending):
    calls = [each for each in world.undoings if world.runs[each.run].retries == retries]
    if ending.owes:
        yield f"still owes: after {calls}"
    finishes, due = {}, set()
    for label, step in world.program.steps.items():
        finish = world.finishes.get(edition := world.edition(label, retries))
        if step.undo and finish and ending.state is not TaskState.COMPLETED:
            finishes[label], run = finish, world.runs[finish.run]
            # What a lost run had not handed back may not have been committed.
            if run.retries == retries and (edition in world.settled or not run.lost):
                due.add(label)

    order = [label for label, _ in groupby(each.label for each in calls)]
    yield from (f"not undone: {label}" for label in due - {c.label for c in calls if not c.raised})
    for call in calls:
        if call.label not in finishes or call.given != finishes[call.label].value:
            yield f"wrongly undone: {call}"
    yield from (f"undone twice: {label}" for label, n in Counter(order).items() if n > 1)
    for call, following in pairwise(calls):
        was_cut_short = call.raised or world.runs[call.run].lost
        if call.label == following.label and not (was_cut_short and call.run < following.run):
            yield f"undone twice: {call.label}"
    for first, second in combinations(
        [each for each in dict.fromkeys(order) if each in finishes], 2
    ):
        returned = world.settled_at.get(world.edition(first, retries))
        if returned is not None and returned < finishes[second].began:
            yield f"undone out of order: {first} before {second}"
