"""Waits: where a run of the handler ends, and a later one goes on."""

import json
import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Final, NoReturn

from msgspec.structs import replace

from ..hosting.calls import see_through
from ..log import notes
from ..log.claim import Claim
from ..log.entries import EPOCH, MILLISECOND, agent_message, as_datetime
from ..log.log import Clock
from ..protocol import jsontext
from ..protocol.content import Content
from ..protocol.fields import rfc_3339
from ..protocol.messages import WAITING, Message, Role
from ..protocol.states import TaskState
from ..skills.form import Form, NoAnswerError
from ..skills.schema import DataSchema
from ..store.base import Store
from ..store.records import NEVER
from . import wording
from .journal import format_2
from .journal.frames import MisuseError, RunEnded
from .journal.identity import HINT, Inputs, digest_of, question_inputs
from .journal.journal import Journal, Wait
from .journal.ledger import Call, Older
from .outcomes import AuthRequired, Outcome

Duration = float | timedelta
#: What ended a wait: see ``notes.ASK``.
Ending = dict[str, Any]

_LAST_DATE: Final = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MILLISECOND
_UNANSWERED: Final = "The question got no answer in time."
_MOST_CHANGES: Final = 3


def milliseconds(duration: Duration, what: str) -> float:
    if isinstance(duration, timedelta):
        return duration / MILLISECOND
    if isinstance(duration, bool) or not isinstance(duration, int | float) or math.isnan(duration):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {duration!r}.")
    return duration * 1000


class Waits:
    """One attempt's waits. Each returns what ended it in the past, or else ends the run.

    :param exchange: Gives the caller's message that began a turn, and the one that it answered.
    """

    def __init__(
        self,
        claim: Claim,
        journal: Journal,
        store: Store,
        clock: Clock,
        exchange: Callable[[int, Role], Message],
    ) -> None:
        #: By name, how many ``wait_for``s the work on this message has come to.
        self.events: dict[str, int] = {}
        self._journal = journal
        self._claim = claim
        self._store = store
        self._clock = clock
        self._exchange = exchange

    def ask(
        self,
        question: Content | Message,
        timeout: Duration | None = None,
        name: str | None = None,
        *,
        asker: str = "",
        state: TaskState = TaskState.INPUT_REQUIRED,
    ) -> Message:
        """Return the caller's reply.

        :param asker: The id of another agent's task, if the question is that one's.
        """
        limit, message = _limit(timeout), self._say(question)
        call, key = self._begin_question(message, name, asker)
        if ending := self._read(key):
            return self._exchange(
                self._hand_back(call, key, ending, _UNANSWERED)["turn"], Role.USER
            )
        until = self._after(limit)
        raise self._park(call, Wait(key, state, _labelled(message, until), until, takes_reply=True))

    def ask_form(
        self,
        question: Content | Message,
        schema: DataSchema,
        timeout: Duration | None,
        name: str | None,
    ) -> Any:
        """Return the loaded value of the first reply that fits. Each reply is judged only once."""
        journal, limit, message = self._journal, _limit(timeout), self._say(question)
        call, form_id = self._begin_question(Form(schema, "").added_to(message, []), name, "")
        form, form_key = Form(schema, form_id), notes.record(notes.FORM, form_id, "", 0)
        progress = self._read(form_key) or {"repeats": 0}
        key, complaint = notes.record(notes.ASK, form_id, "", progress.get("repeats", 0)), []
        if "turn" not in progress and (ending := self._read(key)):
            if notes.TIMED_OUT in ending:
                self._hand_back(call, key, ending, _UNANSWERED)
            try:
                data = form.accept(self._exchange(ending["turn"], Role.USER))
                progress = {"turn": ending["turn"], "data": data}
            except NoAnswerError as error:
                progress, complaint = {"repeats": progress["repeats"] + 1}, error.parts
                key = notes.record(notes.ASK, form_id, "", progress["repeats"])
            journal.defer_note(form_key, jsontext.encode(progress))
            if progress.get("data") is not None:
                # A default that was just made up is saved before anything is done with it.
                journal.save()
                self._claim.flush()
        if "turn" in progress:
            self._hand_back(call, key, progress, _UNANSWERED)
            return form.load(self._exchange(progress["turn"], Role.USER), progress.get("data"))
        until = journal.workflow.until if complaint else NEVER
        if until == NEVER:
            until = self._after(limit)
        message = form.added_to(_labelled(message, until), complaint)
        raise self._park(
            call, Wait(key, TaskState.INPUT_REQUIRED, message, until, takes_reply=True)
        )

    def for_event(
        self, name: str, timeout: Duration | None, status: Content | Message | Outcome | None
    ) -> Any:
        if not isinstance(name, str) or not name:
            raise TypeError('Name what is waited for, as in turn.wait_for("approval").')
        if isinstance(status, Outcome) and not isinstance(status, AuthRequired):
            raise TypeError("status must be content or AuthRequired(...). To ask, use turn.ask.")
        state, said = TaskState.WORKING, status
        if isinstance(said, Outcome):
            state, said = said.state, said.message
        limit, message = (
            _limit(timeout),
            self._say(f"Waiting for {name}." if said is None else said),
        )
        call = self._begin(notes.EVENT, name, {})
        self.events[name] = max(call.slot, self.events.get(name, 0))
        number = self._journal.workflow.events_before.get(name, 0) + call.slot
        key, record = notes.event(name, number), call.record
        if not record.ended:
            self._refuse_if_spent(name, number - 1)
            record.detail["event"] = [name, number]
        if ending := self._read(key) or self._late_wake(key):
            if said is not None and "status" in record.detail and "value" in ending:
                self._refuse_if_other_status(call, name, message)
            return self._hand_back(call, key, ending, f"No wake for {name!r} came in time.")[
                "value"
            ]
        if said is not None:
            record.detail["status"] = wording.summary(message)
        until = self._after(limit)
        raise self._park(call, Wait(key, state, _labelled(message, until, name), until))

    def until(self, when: datetime | Duration, name: str | None) -> None:
        if isinstance(when, datetime) and when.utcoffset() is None:
            raise ValueError(
                "wait_until was given a datetime with no time zone. Give it one, as in "
                "datetime.now(UTC) or when.replace(tzinfo=ZoneInfo('Europe/Oslo'))."
            )
        if isinstance(when, datetime):
            length, inputs = None, {"length": "", f"{HINT}time": digest_of(when)}
        else:
            given = milliseconds(when, "The time to wait until, if not a datetime,")
            length = self._length_of_timer(name, float(min(max(given, 0), NEVER)))
            inputs = {"length": digest_of(length)}
        call = self._begin(notes.TIMER, name, inputs)
        key, call.record.detail["length"] = self._ending_key(notes.TIMER, name, call), length
        if self._read(key):
            self._hand_back(call, key, {}, "")
            return
        if isinstance(when, datetime):
            until = _deadline((when - EPOCH) / MILLISECOND)
        else:
            until = self._after(length or 0)
        time = "further notice" if until == NEVER else f"{as_datetime(until):%Y-%m-%d %H:%M:%S} UTC"
        message = _labelled(self._say(f"Waiting until {time}."), until)
        raise self._park(call, Wait(key, TaskState.WORKING, message, until))

    def for_authorization(self, outcome: AuthRequired) -> Wait:
        """Return the wait that stands for this outcome, so that the reply goes on with the work."""
        key = notes.record(notes.ASK, "", "authorization", self._claim.row.turn)
        message = None if outcome.message is None else self._say(outcome.message)
        return Wait(key, outcome.state, message, takes_reply=True)

    def _begin(
        self, kind: str, name: str | None, inputs: Inputs, older: Older | None = None
    ) -> Call:
        if not isinstance(name, str | None):
            raise TypeError(f"A wait's name must be a string, not {type(name).__name__}.")
        if step := self._journal.frame.name:
            self._fail(
                f"A wait cannot be inside a step, as this one is in {step!r}. End the step "
                "before the wait, and begin another after it."
            )
        return see_through(
            self._journal.begin(notes.WAIT, f"{kind} {name or ''}", inputs, older=older)
        )

    def _begin_question(self, message: Message, name: str | None, asker: str) -> tuple[Call, str]:
        journal = self._journal
        older = partial(format_2.question, journal, name or "", self._exchange)
        call = self._begin(notes.ASK, name, {**question_inputs(message), "asker": asker}, older)
        return call, self._ending_key(notes.ASK, name, call)

    def _ending_key(self, kind: str, name: str | None, call: Call) -> str:
        return notes.record(kind, str(self._journal.workflow.began), name or "", call.slot)

    def _read(self, key: str) -> Ending | None:
        note = self._journal.notes.get(key)
        return json.loads(note) if note else None

    def _late_wake(self, key: str) -> Ending | None:
        """Return a wake that has come since the attempt began, which spares it the parking."""
        if note := self._claim.patiently(lambda: self._store.note(self._claim.row.id, key)):
            self._journal.notes[key] = note
        return self._read(key)

    def _hand_back(self, call: Call, key: str, ending: Ending, complaint: str) -> Ending:
        journal, timed_out = self._journal, notes.TIMED_OUT in ending
        try:
            if not call.record.ended:
                call.record.setback, call.record.detail["awaits"] = timed_out, key
                journal.end(call)
            see_through(journal.hand_back(call))
        finally:
            journal.leave(call)
        if timed_out:
            raise TimeoutError(complaint)
        return ending

    def _park(self, call: Call, wait: Wait) -> RunEnded:
        journal = self._journal
        see_through(journal.reach(call))
        before, changes = journal.workflow, 0
        if wait.takes_reply and before.question and before.question not in journal.claimed:
            changes = before.changed_questions + 1
        if changes >= _MOST_CHANGES:
            self._fail(
                f"The question has read differently in {changes} runs in a row, so no answer "
                "can be used. Put whatever decides the question, such as a call to a model, in a "
                "step."
            )
        if journal.end_run(wait):
            call.record.detail["awaits"] = wait.key
            journal.defer(call)
            journal.workflow = replace(
                before,
                events=before.events | dict(filter(None, [call.record.detail.get("event")])),
                question=call.key if wait.takes_reply else "",
                changed_questions=changes,
            )
        return RunEnded()

    def _refuse_if_spent(self, name: str, previous: int) -> None:
        key = notes.event(name, previous)
        if (self._read(key) or {}).get("key", "of format 2") is None:
            records = list(self._journal.records.values())
            if not any(each.void and each.detail.get("awaits") == key for each in records):
                self._fail(
                    f"The task waits for {name!r} again, after a wake with no key. A second wake "
                    "could not be told from a repeat of the first. Give each wake a key, as in "
                    "agent.tasks.wake(..., key=vote_id), or give the waits distinct names."
                )

    def _refuse_if_other_status(self, call: Call, name: str, status: Message) -> None:
        if not wording.is_reworded(call.record.detail["status"], wording.summary(status)):
            # A retry shows the new status, and waits for a wake of its own.
            call.record.void = True
            self._journal.defer(call)
            self._fail(
                f"The status of the wait for {name!r} shows other values than it did when the wake "
                "came, so the wake may not hold for them. Put whatever the status shows in a step."
            )

    def _length_of_timer(self, name: str | None, length: float) -> float:
        """A length that varies, as with jitter, has passed if an earlier run waited longer."""
        ledger, longer = self._journal.ledger(self._journal.top), None
        with ledger.lock:
            for record in ledger.unclaimed(
                notes.WAIT, f"{notes.TIMER} {name or ''}"
            ).records.values():
                if (waited := record.detail.get("length")) == length:
                    return length
                if longer is None and (waited or -math.inf) > length:
                    longer = waited
        return length if longer is None else longer

    def _after(self, duration: float) -> int:
        if duration == math.inf:
            return NEVER
        return _deadline(self._claim.patiently(self._clock.now) + duration)

    def _say(self, content: Content | Message) -> Message:
        return agent_message(content, self._claim.row.context_id, self._claim.row.id)

    def _fail(self, why: str) -> NoReturn:
        self._journal.fail(MisuseError(why))


def _labelled(message: Message, until: int, name: str = "") -> Message:
    waiting = {"name": name} if name else {}
    if until != NEVER:
        waiting["until"] = rfc_3339(as_datetime(until))
    if waiting:
        message.metadata = {**(message.metadata or {}), WAITING: waiting}
    return message


def _limit(timeout: Duration | None) -> float:
    return math.inf if timeout is None else milliseconds(timeout, "timeout")


def _deadline(time: float) -> int:
    """One later, since a clock's reading may be rounded either way, and a timer is never early."""
    return NEVER if time >= _LAST_DATE else math.ceil(max(time, 0)) + 1
