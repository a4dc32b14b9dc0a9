"""The journal: do this once, or return what it gave.

Each step, wait and exchange with another agent is a call with one ``Record``. ``begin`` finds the
record of that very call, or makes a new one. If it has not ended, the caller does the work and
calls ``end``. ``hand_back`` then returns in the order of the first run.
"""

import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from types import TracebackType
from typing import Final, NoReturn

from msgspec.structs import replace

from ...hosting.branches import Branch, current_branch, own_paths, with_ancestors
from ...hosting.calls import Lock, Pausing, see_through
from ...log import lifecycle, notes
from ...log.claim import Claim
from ...log.notes import Record, Workflow
from ...log.snapshots import LoadedTask
from ...protocol.messages import Message
from ...protocol.states import TaskState
from ...store.records import NEVER, now
from .frames import Frame, MisuseError, RunEnded
from .identity import Inputs, is_same_call
from .ledger import Call, Ledger, Older

MAX_STEPS: Final = 50_000

_NOTABLE_LAG: Final = 0.1
_REFUSALS_BEFORE_PAUSING: Final = 100


@dataclass(frozen=True)
class Wait:
    """How a task is parked."""

    #: The note that ends the wait.
    key: str
    state: TaskState
    message: Message | None
    until: int = NEVER
    takes_reply: bool = False
    #: If no note ends it: after how many rings of the task's bell it is worth a look.
    rings: int = 0
    #: The record of its question, and by name the numbers of the wakes that it waits for.
    question: str = ""
    events: Mapping[str, int] = field(default_factory=dict)
    #: When it next looks at another server.
    poll: int = NEVER


#: Any process goes on with the task at once.
HANDOVER: Final = Wait(notes.HANDOVER, TaskState.WORKING, None, until=0)


class Journal:
    """One run's view of its task's records, and of how the run ends."""

    def __init__(self, claim: Claim, loaded: LoadedTask) -> None:
        #: The handler's frame.
        self.top = Frame()
        #: The task's notes, with those that are not saved yet.
        self.notes = loaded.notes
        self.workflow: Workflow = loaded.workflow
        #: Whether the handler has come to a step or a wait, in this run or an earlier one.
        self.is_open = bool(loaded.workflow.began)
        if not self.is_open:
            self.workflow = replace(loaded.workflow, began=claim.row.turn, since=loaded.status_time)
        #: Whether the task has ended, and the handler is only replayed for its cleanup.
        self.is_cleaning = self.top.only_replays = claim.row.state.ended
        #: By a frame's key, the records at any depth in it that such a replay must come to.
        self.sought: dict[str, set[str]] = {}
        #: The waits that the handler's branches have come to.
        self.waits: list[Wait] = []
        #: What has ended the run, if the handler's own return has not: those waits, or a mistake.
        self.is_parked = False
        self.fault: MisuseError | None = None
        #: The names of the records that this run's calls have taken.
        self.claimed: set[str] = set()
        #: How many steps this run has done, and how many setbacks it has handed back.
        self.steps_done = self.setbacks = 0
        self._claim = claim
        #: The sought records that a cleanup has gone past.
        self._passed: set[str] = set()
        #: The paths of the branches that are at ``waits``.
        self._waiting: dict[Call, list[str]] = {}
        self._unsaved: dict[str, bytes] = {}
        self._ledgers: dict[Frame, Ledger] = {}
        self._writing = Lock()
        self._is_closed = False
        self._calls = self._refusals = 0

    @property
    def frame(self) -> Frame:
        """The frame of the caller."""
        return self.top.current()

    @cached_property
    def records(self) -> dict[str, Record]:
        return notes.records(self.notes)

    @property
    def has_caught_up(self) -> bool:
        """Whether the handler has made every call that its earlier runs made."""
        keys = list(self._keys_within[str(self.workflow.began)]) if self.is_open else ()
        return all(key in self.claimed or self.records[key].void for key in keys)

    def has_calls(self, frame: Frame) -> bool:
        """Whether a frame has come to a step or a wait, in this run or an earlier one."""
        return self.is_open and (frame is self.top or bool(self._keys_within.get(frame.key)))

    def begin(
        self,
        kind: str,
        name: str,
        inputs: Inputs,
        *,
        acts: bool = False,
        is_aside: bool = False,
        older: Older | None = None,
    ) -> Pausing[Call]:
        """Return a call with its record, which is a new one if no earlier run made this call.

        :param acts: Whether its work acts on the world. The run then lasts until ``finish``.
        """
        frame, branch = self.frame, current_branch()
        if branch is None or branch.owner is not frame:
            if branch and not branch.may_be_shared and frame in branch.owner.lineage:
                raise RunEnded  # its step has ended, and no later run would make this call
            branch = Branch(frame, "/")
        path = branch.path or ("/" if is_aside or branch.is_aside else "")
        lag = time.monotonic() - branch.idle_since
        yield from self._admit(frame)
        ledger = self.ledger(frame)
        among = ledger.unclaimed(kind, name, older)
        while True:
            try:
                slot = yield from ledger.find(among, inputs, path, acts and not frame.only_replays)
            except MisuseError as error:
                self.fail(error)
            with ledger.lock:
                self.check(frame)
                if slot and among.has_given(slot):
                    continue  # another thread was quicker
                call = ledger.claim(frame, branch, among, slot)
                self.claimed.add(call.key)
                record = call.record
                if frame.only_replays and not record.ended:
                    return call
                if not record.ended:
                    record.within, record.branch, record.began = ledger.within, path, now()
                    record.lag = round(lag, 3) if lag > _NOTABLE_LAG else 0
                    record.may_be_outdated = False
                    record.in_except = acts and isinstance(sys.exception(), Exception)
                    if acts:
                        ledger.running.add(call)
                if not record.ended or record.inputs is None:
                    record.inputs = inputs
                    self._keys_within[ledger.within][call.key] = None
                    self.defer(call)
                return call

    def reopen_failures(self, step: str) -> None:
        """Let a step's next try do again what failed in it, unless a later call followed."""
        inner = {key: self.records[key] for key in list(self._keys_within.get(step, ()))}
        acted_on = {key for record in inner.values() for key in record.after}
        for key, record in inner.items():
            if key in acted_on or record.void:
                continue
            if record.error:
                self._replace(key, record.reopened())
                self.reopen_failures(key)
            elif notes.TIMED_OUT in record.detail:
                self._replace(key, replace(record, void=True))
            elif first := record.detail.get("failed"):  # a delegation, which needs a new task
                for each in {key, *first}:
                    self._replace(each, replace(self.records[each], void=True))

    def seek(self, key: str) -> None:
        """Have a cleanup's replay go as far as this record, and into the steps that it is in."""
        self.sought.setdefault(self.top.key, set()).add(key)
        record = self.records.get(key)
        while record and (step := self.records.get(record.within)):
            self.sought.setdefault(record.within, set()).add(key)
            record = step

    def has_found_all(self, frame: Frame) -> bool:
        return self.sought[frame.key] <= self.claimed

    def may_yet_find(self, frame: Frame, undoable: Inputs | None) -> bool:
        """Whether a cleanup may pass over a step with no record, and not come to code never run.

        :param undoable: The step's inputs, if it has an undo. It may then be a sought one, renamed.
        """
        within, records = self.ledger(frame).within, dict(self.records)
        line = {key: r.number for key, r in records.items() if r.within == within and not r.branch}
        reached = max((line[key] for key in self.claimed & line.keys()), default=0)
        left = self.sought[frame.key] - self.claimed
        for key in left & records.keys():
            is_renamed = undoable and is_same_call(undoable, records[key].inputs or {})
            if is_renamed or 0 < line.get(key, 0) < reached:
                self._passed.add(key)
        return not left <= self._passed

    def end_replay(self, frame: Frame) -> Pausing[None]:
        """Leave a frame that only replays, once its other branches have come to what is sought."""
        yield from self.await_sought(frame)
        if frame is self.top:
            self.end_run()
        frame.is_stopped = True
        raise RunEnded

    def end(self, call: Call) -> None:
        """Give a call's record its number. It is written with the next ``save``."""
        call.record.ended = now()
        if call.place is None:
            call.record.number, call.place = self._ledgers[call.frame].next_place(call)
        self.defer(call)

    def finish(self, call: Call) -> None:
        """Note that a call's work is saved, or never will be."""
        self._ledgers[call.frame].running.discard(call)

    def hand_back(self, call: Call) -> Pausing[None]:
        """Wait until it is a call's turn to return. ``leave`` lets the next one go."""
        if call.place:
            yield from self._ledgers[call.frame].order.wait(call.place)

    def leave(self, call: Call) -> None:
        self.setbacks += call.record.setback
        self._ledgers[call.frame].leave(call)

    def reach(self, call: Call) -> Pausing[None]:
        """Let the other branches catch up with the earlier runs, before a wait ends this one."""
        for each in _with_its_steps(call):
            ledger = self._ledgers[each.frame]
            number, place = ledger.next_place(each)
            each.record.reached = each.record.reached or number
            self.defer(each)
            try:
                yield from ledger.order.wait(place)
            finally:
                place.leave()

    def ledger(self, frame: Frame) -> Ledger:
        if frame not in self._ledgers:
            within = frame.key or str(self.workflow.began)
            keys = list(self._keys_within[within])
            ledger = Ledger(within, self.records, keys, partial(self._check_all, frame))
            self._ledgers.setdefault(frame, ledger)
        return self._ledgers[frame]

    def defer(self, call: Call) -> None:
        """Have a call's record written, as it is now, with whatever is saved next."""
        self._replace(call.key, call.record)

    def defer_note(self, name: str, note: bytes) -> None:
        self.notes[name] = self._unsaved[name] = note

    def save(self, move: lifecycle.Move = lifecycle.APPEND) -> None:
        """Queue all that was deferred. ``Claim.flush`` waits until it is committed."""
        # Under the lock, or an older state of a record could be written over a newer.
        with self._writing:
            self._claim.note(self.take_unsaved(), move)

    def is_unsaved(self, call: Call) -> bool:
        with self._writing:
            return call.key in self._unsaved

    def take_unsaved(self) -> dict[str, bytes]:
        return {name: self._unsaved.pop(name) for name in list(self._unsaved)}

    def missing_from(self, stored: dict[str, bytes]) -> dict[str, bytes]:
        """Return what a cleanup needs of this run, and a task's stored notes lack."""
        ended = {key for key, record in notes.records(stored).items() if record.ended}
        late = {key: record for key, record in list(self.records.items()) if key not in ended}
        ends = notes.of_kind(self.notes, notes.REMOTE_END)
        found = {name: note for name, note in ends if name not in stored}
        if any(record.undo or "open" in record.detail for record in late.values()):
            # All of them, since a replay comes to a step only past the calls before it.
            found.update(notes.of_kind(self.notes, notes.FORM))
            found |= {key: notes.write(record) for key, record in late.items()}
        return found

    def check(self, frame: Frame) -> None:
        """Let the handler begin nothing once its run is over. Running steps go on."""
        if frame.is_stopped or (self._is_closed if frame is self.top else frame.is_left):
            raise RunEnded

    def park(self, call: Call, wait: Wait) -> Pausing[None]:
        """End the run at a wait, once the other branches have come to waits of their own.

        The steps that the wait is in are left unfinished, for a later run to call again.
        """
        calls = _with_its_steps(call)
        host = calls[-2].frame.host if calls[1:] else None
        branch = host or call.branch

        def is_alone() -> bool:
            return branch.unfinished <= with_ancestors(chain(*self._waiting.values()))

        self.waits.append(wait)
        self._waiting[call] = [host.path] if host else own_paths(branch)
        for each in calls:
            self.finish(each)
        try:
            if any(each.record.branch for each in calls) or not is_alone():
                yield from self._ledgers[self.top].await_calm(
                    lambda: self.waits[0] is wait, is_alone, self._claim.reads, self._ended
                )
        except GeneratorExit:
            if not self.is_parked:  # it was canceled, as the loser of a race is
                del self._waiting[call]
                self.waits[:] = [each for each in self.waits if each is not wait]
            raise
        for each in calls[:-1]:
            each.frame.is_stopped = True
        self.end_run()

    @property
    def has_changed_question(self) -> bool:
        """Whether this run has not come to the question that was last shown."""
        return bool(self.workflow.question) and self.workflow.question not in self.claimed

    def end_run(self) -> None:
        """Have the task parked, unless the handler has returned already."""
        with self.ledger(self.top).lock:
            if not (self.is_parked or self._is_closed):
                self.is_parked = self.top.is_stopped = True
                self._ended.set_result(None)

    def owe(self) -> None:
        """Note, with whatever is saved next, that the task may need a cleanup when it ends."""
        self._claim.owes = True
        if not self.workflow.owes:
            self.workflow.owes = True
            self.defer_note(notes.WORKFLOW, notes.write(self.workflow))

    def fail(self, error: MisuseError) -> NoReturn:
        """End the run, and fail the task."""
        if self.fault is None:
            self.fault = error.with_traceback(_traceback_of_caller())
        for frame in self.frame.lineage:
            frame.is_stopped = True
        raise RunEnded

    def await_inner_steps(self, frame: Frame) -> Pausing[None]:
        """Wait until the steps that a step has left running are saved."""
        while frame in self._ledgers and _is_busy(self._ledgers[frame]):
            yield 0.005, None
            self._claim.check()

    def close(self) -> None:
        """Return once every step that has begun is saved. The handler may begin no other."""
        if self.is_cleaning and not self.top.is_stopped:
            with suppress(RunEnded):
                see_through(self.await_sought(self.top))
        self._is_closed = True
        while any(map(_is_busy, list(self._ledgers.values()))):
            self._claim.sleep(0.005)

    @cached_property
    def _ended(self) -> "Future[None]":
        return Future()

    def _replace(self, key: str, record: Record) -> None:
        self.records[key] = record
        self._unsaved[key] = notes.write(record)

    def await_sought(self, frame: Frame) -> Pausing[None]:
        sought = (self.sought[frame.key] | self.sought.keys()) & self.records.keys()
        lag = max((self.records[key].lag for key in sought), default=0)
        yield from self.ledger(frame).patience.until(partial(self.has_found_all, frame), lag)

    def _check_all(self, frame: Frame) -> None:
        self._claim.check()
        self.check(frame)

    def _admit(self, frame: Frame) -> Pausing[None]:
        self._refusals += frame.is_stopped
        if frame.is_stopped and self._refusals > _REFUSALS_BEFORE_PAUSING:
            yield 0.001, None  # the handler may be catching this, in a loop that never yields
        self._check_all(frame)
        self._calls += 1
        if self._calls > MAX_STEPS:
            fix = "Do more in each step, or go on in a new task with agent.tasks.submit."
            self.fail(MisuseError(f"A handler may have {MAX_STEPS:,} steps and waits. {fix}"))
        frame.calls_depend_on_memory |= frame.uses_memory
        if not self.is_open:
            # From here on, a run after a crash withdraws no output.
            self.is_open = True
            self._claim.note({notes.WORKFLOW: notes.write(self.workflow)})

    @cached_property
    def _keys_within(self) -> defaultdict[str, dict[str, None]]:
        keys: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for key, record in list(self.records.items()):
            keys[record.within][key] = None
        return keys


def _traceback_of_caller() -> TracebackType | None:
    """The error is raised only after the handler has ended, but should point into it."""
    found = None
    for frame, line in traceback.walk_stack(sys._getframe(2)):
        found = TracebackType(found, frame, frame.f_lasti, line)
    return found


def _with_its_steps(call: Call) -> list[Call]:
    """Return a call, and those of the steps that it is in, the outermost last."""
    return [call, *(frame.call for frame in call.frame.lineage if frame.call)]


def _is_busy(ledger: Ledger) -> bool:
    with ledger.lock:
        return bool(ledger.running)
