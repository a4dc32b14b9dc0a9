"""Children: tasks that a handler starts, and waits for while it is parked.

One in this app rings its parent's bell in the commit that ends or pauses it. One on another server
is looked at again on a timer.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..client.client import Client
from ..client.options import SendOptions
from ..log import notes
from ..log.snapshots import read_task
from ..protocol import jsontext
from ..protocol.codec import dump, load
from ..protocol.content import Content, as_parts
from ..protocol.errors import A2AError, TaskNotFoundError, UnsupportedOperationError
from ..protocol.forms import ANSWERS, SKILL_ID, relayed_answer, relayed_form
from ..protocol.messages import Artifact, Message, Part, Task, TaskStatus
from ..protocol.states import TaskState
from .attempt import Attempt, identity
from .journal.identity import HINT, Inputs, digest_of
from .journal.ledger import Call
from .outcomes import AuthRequired
from .remote import TaskStep, await_news, look_at, next_look, question_of
from .waits import Duration, News


@dataclass(frozen=True)
class Child:
    """A task that ``turn.spawn`` has started."""

    id: str
    #: The client of its server, if it is not in this app.
    _client: Client | None = field(default=None, repr=False, compare=False)


class _Spawn(TaskStep):
    kind = notes.CHILD

    def __init__(self, attempt: Attempt, message: Message, to: Any) -> None:
        self._message = message
        self._client = attempt.meet(to) if isinstance(to, Client) else None
        is_other = to is not None and not self._client
        self._agent = to._definition.id if is_other else attempt.claim.row.scope.agent
        self._skill = (message.metadata or {}).get(SKILL_ID)
        super().__init__(attempt, f"spawn {self._skill or ''}".strip())

    def _inputs(self) -> Inputs:
        content = {"content": digest_of(self._message.parts)}
        if self._client:  # its address may change while the task waits
            return {**content, f"{HINT}agent": digest_of(identity(self._client))}
        return {**content, "agent": digest_of(self._agent)}

    def _client_of(self, agent: str) -> Client | None:
        return self._client

    def _work(self) -> str:
        attempt, client = self._attempt, self._client
        headers, key = self._headers(), self._key()
        if client is None:
            return attempt.submit(self._agent, self._message, key)
        options = SendOptions(skill=self._skill, idempotency_key=key, headers=headers)
        answer = client.send(self._message.parts, wait=False, **options)
        if isinstance(answer, Message):
            status = TaskStatus(state=answer.state)
            answer = Task(id=key, status=status, artifacts=[Artifact(parts=answer.parts)])
        if answer.state.ended:
            _remember(attempt, answer)
        self._note_open(client, answer.id)
        return answer.id


class _Answer(TaskStep):
    """Takes our caller's reply to the child that asked."""

    def __init__(self, attempt: Attempt, child: Child, question: str, parts: list[Part]) -> None:
        super().__init__(attempt, f"answer {child.id} {question}")
        self._child = child
        self._question = question
        self._parts = [relayed_answer(part, child.id) for part in parts]

    def _work(self) -> None:
        child, client, key = self._child, self._child._client, self._key()
        named = Message(parts=self._parts, task_id=child.id, metadata={ANSWERS: self._question})
        # It may have ended since, or gone on to another question.
        with suppress(UnsupportedOperationError), self._attempt.claim.waiting_for_a_task():
            if client is None:
                self._attempt.submit("", named, key)
            elif question_of(task := client.get_task(child.id), client) == self._question:
                client.send(self._parts, task=task, wait=False, idempotency_key=key)
            elif task.state is TaskState.WORKING and client._connection.is_ours:
                # It may be running for another of its waits.
                client.send(named, wait=False, idempotency_key=key)


def spawn(attempt: Attempt, content: Content, skill: str | None, to: object) -> Child:
    if not (to is None or isinstance(to, Client) or hasattr(to, "_definition")):
        raise TypeError(f"to must be an Agent of this app or a Client, not {type(to).__name__}.")
    message = Message(parts=as_parts(content), metadata={SKILL_ID: skill} if skill else None)
    step = _Spawn(attempt, message, to)
    return Child(step.result(), step._client)


class Gathering:
    """One ``join`` or ``wait_any``: waits for children or wakes, and passes on their questions."""

    def __init__(self, attempt: Attempt, things: Iterable[Child | str], *, for_all: bool) -> None:
        self._attempt = attempt
        self._things = list(things)
        self._for_all = for_all
        self._children = [each for each in self._things if isinstance(each, Child)]
        self._names = [each for each in self._things if isinstance(each, str) and not for_all]
        if len(self._children) + len(self._names) != len(self._things):
            takes = "children" if for_all else "children and the names of wakes"
            raise TypeError(f"Only {takes} can be waited for here. turn.spawn returns a child.")

    def all(self, timeout: Duration | None) -> list[Task]:
        count = len(self._children)
        if count:
            self._wait(timeout, f"Waiting for {count} {'task' if count == 1 else 'tasks'}.")
        return list(map(self._task_of, self._children))

    def first(
        self, timeout: Duration | None, status: Content | Message | AuthRequired | None
    ) -> tuple[Any, Any]:
        if not self._things:
            raise ValueError("wait_any needs something to wait for.")
        first = self._things[self._wait(timeout, status)["first"]]
        if isinstance(first, Child):
            return first, self._task_of(first)
        return first, self._attempt.waits.for_event(first, None, None)

    def _wait(
        self, timeout: Duration | None, status: Content | Message | AuthRequired | None
    ) -> dict[str, Any]:
        attempt, waits, until = self._attempt, self._attempt.waits, None
        things = digest_of([getattr(each, "id", each) for each in self._things])
        while True:
            name = "join" if self._for_all else "any"
            found, until = await_news(attempt, name, things, self._look, status, timeout, until)
            if "asks" not in found:
                return found
            child, said = self._children[found["asks"]], [load(Part, p) for p in found["said"]]
            question = said or "A task that was started for this one waits for a reply."
            watch, state = partial(self._watch, child, found["question"]), TaskState[found["state"]]
            if reply := waits.ask_for_task(question, child.id, state, until, watch):
                _Answer(attempt, child, found["question"], reply.parts).result()

    def _watch(self, child: Child, question: str) -> News | None:
        """Return what to wait for beside a child's question, or None if that needs no answer."""
        try:
            return self._beside(child, question)
        except A2AError:  # the wait for the children meets it too, and ends with it
            return None

    def _beside(self, child: Child, question: str) -> News | None:
        attempt, news = self._attempt, News(rings=1)
        if self._for_all:
            # Each look takes the question from the caller for a moment: only the last end counts.
            near = {each for each in self._children if not each._client}
            pending = sum(not self._status_of(each)[0].ended for each in near)
            news.rings = 0 if child._client else pending
        elif any(self._status_of(each)[0].ended for each in self._children) or any(
            attempt.waits.peek(name, news) is not None for name in self._names
        ):
            return None
        task = self._latest(child)
        if task and not (task.state.paused and question_of(task, child._client) == question):
            return None
        news.due = next_look(attempt, task, polls=bool(child._client))
        return news

    def _latest(self, child: Child) -> Task | None:
        client = child._client
        return look_at(self._attempt, client, child.id) if client else self._task_of(child)

    def _look(self, call: Call) -> dict[str, Any] | News:
        """Return what has happened that ends the wait, or else what to wait for."""
        states = [self._status_of(child) for child in self._children]
        ended = {
            c: at for c, (state, at) in zip(self._children, states, strict=True) if state.ended
        }
        news = News(polls=any(c._client and c not in ended for c in self._children))
        times: dict[Child | str, int] = dict(ended.items())
        for name in self._names:
            if (at := self._attempt.waits.peek(name, news)) is not None:
                times[name] = at
        if self._for_all and len(ended) == len(set(self._children)):
            failed = [
                c.id
                for c, (state, _) in zip(self._children, states, strict=True)
                if state.name != "COMPLETED"
            ]
            call.record.setback, call.record.detail["failed"] = bool(failed), failed
            return {}
        if times and not self._for_all:
            return {"first": self._things.index(min(times, key=times.__getitem__))}
        for place, (state, _) in enumerate(states):
            if state.paused and (question := self._question_of(self._children[place])):
                return {"asks": place, **question}
        pending = {child for child in self._children if not (child in ended or child._client)}
        news.rings = len(pending) if self._for_all else 1
        return news

    def _status_of(self, child: Child) -> tuple[TaskState, int]:
        """Return its state, and since when it has had that."""
        attempt = self._attempt
        if child._client is None:
            row = attempt.row_of_child(child.id)
            return (row.state, row.updated) if row else (TaskState.CANCELED, 0)
        task = _remembered(attempt, child.id) or look_at(attempt, child._client, child.id)
        if task is None:
            return TaskState.WORKING, 0
        if task.state.ended:
            _remember(attempt, task)
        return task.state, round(
            task.status.timestamp.timestamp() * 1000
        ) if task.status.timestamp else 0

    def _question_of(self, child: Child) -> dict[str, Any] | None:
        attempt, client = self._attempt, child._client
        task = self._latest(child)
        if not (task and task.state.paused):
            return None
        shown = task.status.message
        asker = client.card.name if client else attempt.claim.row.scope.agent
        said = [dump(relayed_form(part, child.id, asker)) for part in shown.parts] if shown else []
        return {"state": task.state.name, "said": said, "question": question_of(task, client)}

    def _task_of(self, child: Child) -> Task:
        attempt = self._attempt
        if child._client and (task := _remembered(attempt, child.id)):
            return task
        if row := None if child._client else attempt.row_of_child(child.id):
            with suppress(TaskNotFoundError):
                return attempt.claim.patiently(lambda: read_task(attempt.log.store, row))
        gone = Message(parts=as_parts("The task has been deleted."))
        return Task(id=child.id, status=TaskStatus(state=TaskState.CANCELED, message=gone))


def _remember(attempt: Attempt, task: Task) -> None:
    """Another server may forget its task before ours has ended."""
    if (name := notes.remote_end(task.id)) not in attempt.journal.notes:
        attempt.journal.defer_note(name, jsontext.encode(dump(task)))


def _remembered(attempt: Attempt, task_id: str) -> Task | None:
    note = attempt.journal.notes.get(notes.remote_end(task_id))
    return load(Task, jsontext.parse(note)) if note and note[:1] == b"{" else None
