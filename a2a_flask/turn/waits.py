"""Waits: where a run of the handler ends, and a later one goes on."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any, Final, NoReturn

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
from ..store.records import NEVER, now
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
_OTHER_STATUS: Final = (
    "The status of the wait for {} shows other values than it did when the wake came, so the wake "
    "may not hold for them. Put whatever the status shows in a step."
)
_MOST_CHANGES: Final = 3
#: A look at another server comes after a quarter of the time waited so far, within these ms.
_SOONEST_POLL: Final = 250
_LATEST_POLL: Final = 300_000
#: The same for a turn that stays in its process.
_SOONEST_LOOK: Final = 20
_LATEST_LOOK: Final = 5000


@dataclass
class News:
    """What a wait that no one note ends is to wait for."""

    #: After how many rings of the task's bell it is worth a look: children's ends, and wakes.
    rings: int = 0
    #: Whether it must also look again on a timer, as at a task on another server.
    polls: bool = False
    #: When to look again in any case.
    due: int = NEVER
    #: By name, the numbers of the wakes among those rings.
    events: dict[str, int] = field(default_factory=dict)


def milliseconds(duration: Duration, what: str) -> float:
    if isinstance(duration, timedelta):
        return duration / MILLISECOND
    if isinstance(duration, bool) or not isinstance(duration, int | float) or math.isnan(duration):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {duration!r}.")
    return duration * 1000


def next_poll(time: int, since: int) -> int:
    return time + min(max((time - since) // 4, _SOONEST_POLL), _LATEST_POLL)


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
        #: How often this run has rung the task's bell itself, by settling a timeout.
        self.own_rings = 0
        self._journal = journal
        self._claim = claim
        self._store = store
        self._clock = clock
        self._exchange = exchange

    @property
    def events_reached(self) -> dict[str, int]:
        """The same as ``events``, for the whole task."""
        return dict(Counter(self._journal.workflow.events_before) + Counter(self.events))

    def ask(
        self, question: Content | Message, timeout: Duration | None, name: str | None
    ) -> Message:
        """Return the caller's reply."""
        limit, message = _limit(timeout), self._say(question)
        call, key = self._begin_question(message, name, "")
        if ending := self._ending(call, key, partial(self._after, limit)):
            turn = self._hand_back(call, key, ending, _UNANSWERED)["turn"]
            return self._exchange(turn, Role.USER)
        raise self._park_on_question(call, key, TaskState.INPUT_REQUIRED, message)

    def ask_for_task(
        self,
        question: Content,
        asker: str,
        state: TaskState,
        until: int,
        watch: Callable[[], News | None],
    ) -> Message | None:
        """Return the reply to another task's question, or None once ``watch`` needs none."""
        message = self._say(question)
        call, key = self._begin_question(message, None, asker)
        if not call.record.detail.get("withdrawn"):
            ending = self._ending(call, key, lambda: until)
            # Before a timeout counts, a last look: other servers' tasks may have ended long since.
            if ending and ("turn" in ending or call.record.ended or watch()):
                turn = self._hand_back(call, key, ending, _UNANSWERED)["turn"]
                return self._exchange(turn, Role.USER)
            if not ending and (news := watch()):
                raise self._park_on_question(call, key, state, message, news)
            call.record.detail["withdrawn"] = True
        self._hand_back(call, key, {}, "")
        return None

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
        if "turn" not in progress and (
            ending := self._ending(call, key, partial(self._after, limit))
        ):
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
        if complaint:  # with the same deadline, as a new message
            self._deadline_of(
                call,
                notes.record(notes.ASK, form_id, "", progress["repeats"] - 1),
                partial(self._after, limit),
            )
            call.record.detail.pop("message", None)
        message = form.added_to(message, complaint)
        raise self._park_on_question(call, key, TaskState.INPUT_REQUIRED, message)

    def for_event(
        self, name: str, timeout: Duration | None, status: Content | Message | Outcome | None
    ) -> Any:
        if not isinstance(name, str) or not name:
            raise TypeError('Name what is waited for, as in turn.wait_for("approval").')
        limit, (state, said) = _limit(timeout), _state_and_content(status)
        message = self._say(f"Waiting for {name}." if said is None else said)
        call = self._begin(notes.EVENT, name, {})
        self.events[name] = max(call.slot, self.events.get(name, 0))
        number = self._journal.workflow.events_before.get(name, 0) + call.slot
        key, record = notes.event(name, number), call.record
        if not record.ended:
            self._refuse_if_spent(name, number - 1)
            record.detail["event"] = [name, number]
        self._load_wake(key)
        if ending := self._ending(call, key, partial(self._after, limit)):
            if said is not None and "value" in ending and self._shows_other_values(call, message):
                # A retry shows the new status, and waits for a wake of its own.
                record.void = True
                self._journal.defer(call)
                self._fail(_OTHER_STATUS.format(repr(name)))
            complaint = f"No wake for {name!r} came in time."
            return self._hand_back(call, key, ending, complaint)["value"]
        if said is not None:
            record.detail["status"] = wording.summary(message)
        until = record.detail["until"]
        message = _labelled(message, until, name)
        raise self._park(call, Wait(key, state, message, until, events={name: number}))

    def for_news(
        self,
        kind: str,
        subject: str,
        look: Callable[[Call], dict[str, Any] | News],
        status: Content | Message | Outcome | None,
        timeout: Duration | None = None,
        until: int | None = None,
    ) -> tuple[dict[str, Any], int]:
        """Return what ``look`` finds once it finds anything, and the wait's deadline.

        :param subject: Tells it from other waits of its kind.
        :param until: A deadline, in place of a ``timeout``.
        """
        limit, (state, said) = _limit(timeout), _state_and_content(status)
        message = self._say("Waiting." if said is None else said)
        call = self._begin(kind, None, {"subject": subject}, is_for_a_task=True)
        key, detail = self._ending_key(kind, None, call), call.record.detail
        deadline = self._deadline_of(call, key, lambda: until or self._after(limit))
        if not call.record.ended:
            found = self._look_on(call, look, deadline) if call.frame.name else look(call)
            if isinstance(found, News):
                time = self._claim.patiently(self._clock.now)
                if time < deadline and not call.frame.name:
                    poll = next_poll(time, detail.setdefault("since", time))
                    if found.events and said is not None:
                        detail["status"] = wording.summary(message)
                    shown = _labelled(message, deadline, next(iter(found.events), ""))
                    wait = Wait(
                        key,
                        state,
                        shown,
                        deadline,
                        rings=found.rings,
                        events=found.events,
                        poll=poll if found.polls else NEVER,
                    )
                    raise self._park(call, wait)
                found = {notes.TIMED_OUT: time}
            detail["found"] = found
        if notes.TIMED_OUT not in detail["found"] and self._shows_other_values(call, message):
            self._fail(_OTHER_STATUS.format("the first of several"))
        complaint = "Nothing that was waited for came in time."
        return self._hand_back(call, key, detail["found"], complaint), deadline

    def _look_on(
        self, call: Call, look: Callable[[Call], dict[str, Any] | News], deadline: int
    ) -> dict[str, Any] | News:
        """Inside a step the turn stays, since each run would call the step's function again."""
        claim = self._claim
        since = time = claim.patiently(self._clock.now)
        with claim.waiting_for_a_task():
            while isinstance(found := look(call), News) and time < deadline:
                pause = min(max((time - since) // 4, _SOONEST_LOOK), _LATEST_LOOK, deadline - time)
                claim.sleep(pause / 1000)
                self._journal.check(call.frame)
                time = claim.patiently(self._clock.now)
        return found

    def peek(self, name: str, news: News) -> int | None:
        """Return when the next wake of a name came, or else add it to what is waited for."""
        journal = self._journal
        self._refuse_inside_a_step()
        among = journal.ledger(journal.top).unclaimed(notes.WAIT, f"{notes.EVENT} {name}")
        slot = min(among.records, default=among.slots + 1)  # a retry has the wakes that were taken
        number = news.events[name] = journal.workflow.events_before.get(name, 0) + slot
        self._refuse_if_spent(name, number - 1)
        key = notes.event(name, number)
        self._load_wake(key)
        wake = self._read(key)
        return wake["at"] if wake else None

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

        def deadline() -> int:
            if isinstance(when, datetime):
                return _deadline((when - EPOCH) / MILLISECOND)
            return self._after(length or 0)

        if self._ending(call, key, deadline):
            self._hand_back(call, key, {}, "")
            return
        until = call.record.detail["until"]
        time = "further notice" if until == NEVER else f"{as_datetime(until):%Y-%m-%d %H:%M:%S} UTC"
        message = _labelled(self._say(f"Waiting until {time}."), until)
        raise self._park(call, Wait(key, TaskState.WORKING, message, until))

    def for_authorization(self, outcome: AuthRequired) -> Wait:
        """Return the wait that stands for this outcome, so that the reply goes on with the work."""
        key = notes.record(notes.ASK, "", "authorization", self._claim.row.turn)
        message = None if outcome.message is None else self._say(outcome.message)
        return Wait(key, outcome.state, message, takes_reply=True)

    def _refuse_inside_a_step(self) -> None:
        if name := self._journal.frame.name:
            self._fail(
                f"A wait cannot be inside a step, as this one is in {name!r}. End the step "
                "before the wait, and begin another after it."
            )

    def _begin(
        self,
        kind: str,
        name: str | None,
        inputs: Inputs,
        older: Older | None = None,
        is_for_a_task: bool = False,
    ) -> Call:
        journal, frame = self._journal, self._journal.frame
        if not isinstance(name, str | None):
            raise TypeError(f"A wait's name must be a string, not {type(name).__name__}.")
        # Another task's end or question cannot be moved out of the step that began that task.
        is_in_an_undo = frame.only_replays != journal.is_cleaning
        # Nor can an approval. Wakes are counted within a frame, so its name must be its own.
        is_approval = any(kind == notes.ASK or each in (name or "") for each in frame.approvals)
        if not (is_for_a_task or is_approval or (inputs.get("asker") and not is_in_an_undo)):
            self._refuse_inside_a_step()
        call = see_through(journal.begin(notes.WAIT, f"{kind} {name or ''}", inputs, older=older))
        if frame.only_replays and not call.record.ended:
            see_through(journal.end_replay(frame))
        return call

    def _begin_question(self, message: Message, name: str | None, asker: str) -> tuple[Call, str]:
        journal = self._journal
        older = partial(format_2.question, journal, name or "", self._exchange)
        inputs = {**question_inputs(message), "asker": asker}
        call = self._begin(notes.ASK, name, inputs, None if journal.frame.key else older)
        return call, self._ending_key(notes.ASK, name, call)

    def _ending_key(self, kind: str, name: str | None, call: Call) -> str:
        within = call.frame.key or str(self._journal.workflow.began)
        return notes.record(kind, within, name or "", call.slot)

    def _read(self, key: str) -> Ending | None:
        note = self._journal.notes.get(key)
        return json.loads(note) if note else None

    def _ending(self, call: Call, key: str, deadline: Callable[[], int]) -> Ending | None:
        """Return what has ended a wait. If nothing has by its deadline, a timeout does."""
        if ending := self._read(key):
            return ending
        until, claim = self._deadline_of(call, key, deadline), self._claim
        if until == NEVER or claim.patiently(self._clock.now) < until:
            return None
        # A wake may come at this very moment. The store says which of the two was first.
        timeout = jsontext.encode({notes.TIMED_OUT: now()})
        self.own_rings += claim.patiently(lambda: self._store.settle(claim.row, key, timeout))
        self._load_notes([key])
        return self._read(key)

    def _deadline_of(self, call: Call, key: str, deadline: Callable[[], int]) -> int:
        """It counts from the first run that came to the wait."""
        detail, before = call.record.detail, self._journal.workflow
        if "until" not in detail:  # a wait of stored format 2 has it only in its workflow
            detail["until"] = before.until if key == before.awaits else deadline()
        return int(detail["until"])

    def _load_wake(self, key: str) -> None:
        """A task is loaded without its large wakes, and one may have come since.

        Those that earlier runs took are read together, since this one will come to them too.
        """
        if key not in self._journal.notes:
            self._load_notes(list({key, *(self._taken_wakes - self._journal.notes.keys())}))

    @cached_property
    def _taken_wakes(self) -> set[str]:
        workflow, records = self._journal.workflow, list(self._journal.records.values())
        taken = (each for each in records if each.ended and "event" in each.detail)
        return {each.detail["awaits"] for each in taken if each.within == str(workflow.began)}

    def _load_notes(self, names: list[str]) -> None:
        read = partial(self._store.notes, self._claim.row.id, names)
        self._journal.notes.update(self._claim.patiently(read))

    def _hand_back(self, call: Call, key: str, ending: Ending, complaint: str) -> Ending:
        journal, timed_out = self._journal, notes.TIMED_OUT in ending
        try:
            if not call.record.ended:
                call.record.setback |= timed_out
                call.record.detail["awaits"] = key
                journal.end(call)
            see_through(journal.hand_back(call))
        finally:
            journal.leave(call)
        if timed_out:
            raise TimeoutError(complaint)
        return ending

    def _park_on_question(
        self, call: Call, key: str, state: TaskState, message: Message, news: News | None = None
    ) -> RunEnded:
        journal, detail, news = self._journal, call.record.detail, news or News()
        # Shown again after another branch's wait, it is the same question to the caller.
        message.message_id = detail.setdefault("message", message.message_id)
        message = _labelled(message, detail["until"])
        due = min(detail["until"], news.due)
        wait = Wait(key, state, message, due, True, news.rings, call.key, news.events)
        ended, before = self._park(call, wait), journal.workflow
        if journal.has_changed_question and before.changed_questions + 1 >= _MOST_CHANGES:
            self._fail(
                f"The question has read differently in {_MOST_CHANGES} runs in a row, so no answer "
                "can be used. Put whatever decides the question, such as a call to a model, in a "
                "step."
            )
        return ended

    def _park(self, call: Call, wait: Wait) -> RunEnded:
        journal = self._journal
        see_through(journal.reach(call))
        call.record.detail["awaits"] = wait.key
        journal.defer(call)
        see_through(journal.park(call, wait))
        return RunEnded()

    def _refuse_if_spent(self, name: str, previous: int) -> None:
        key = notes.event(name, previous)
        if previous:
            self._load_wake(key)
        if (self._read(key) or {}).get("key", "of format 2") is None:
            records = list(self._journal.records.values())
            if not any(each.void and each.detail.get("awaits") == key for each in records):
                self._fail(
                    f"The task waits for {name!r} again, after a wake with no key. A second wake "
                    "could not be told from a repeat of the first. Give each wake a key, as in "
                    "agent.tasks.wake(..., key=vote_id), or give the waits distinct names."
                )

    def _shows_other_values(self, call: Call, status: Message) -> bool:
        shown = call.record.detail.get("status")
        return bool(shown) and not wording.is_reworded(shown or {}, wording.summary(status))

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


def _state_and_content(
    status: Content | Message | Outcome | None,
) -> tuple[TaskState, Content | Message | None]:
    if isinstance(status, AuthRequired):
        return status.state, status.message
    if isinstance(status, Outcome):
        raise TypeError("status must be content or AuthRequired(...). To ask, use turn.ask.")
    return TaskState.WORKING, status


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
