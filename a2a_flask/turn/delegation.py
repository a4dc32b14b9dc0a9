"""Handing a turn's work to another agent, and passing on what that says.

Each exchange with that agent is a step, which follows its task for as long as it talks. Between
two exchanges there is a wait: for our caller's answer to its question, or for its task to move.
"""

import threading
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

from ..client import exchanges
from ..client.client import Client
from ..client.follower import Follower
from ..client.options import SendOptions
from ..client.registry import first_to_take
from ..hosting.concurrency import spawn
from ..log import notes
from ..log.snapshots import read_task
from ..protocol import forms
from ..protocol.codec import dump, load
from ..protocol.content import Content, as_parts
from ..protocol.errors import A2AError, TransportError, UnsupportedOperationError
from ..protocol.messages import WAITING, Message, Part, Task, TaskStatus, TaskStatusUpdateEvent
from ..protocol.states import AT_REST, TaskState
from ..skills.skill import is_typed
from ..store.records import NEVER
from .attempt import identity
from .journal.identity import HINT, Inputs, digest_of
from .journal.ledger import Call
from .outcomes import Completed, Failed, Outcome, Rejected
from .relay import Relay
from .remote import TaskStep, await_news, look_at, next_look
from .turn import Turn
from .waits import News

#: Where an exchange left the other agent's task: its ``state`` and what it ``said``. If it has not
#: ended, also the ``agent``, the ``task``, the artifacts that were ``relayed``, and the id of its
#: question's ``message``, what names that ``question`` and whether it ``may_lapse`` with no answer,
#: or else how it ``looked``.
_Result = dict[str, Any]

_OUTCOMES: Final = {"COMPLETED": Completed, "REJECTED": Rejected}
#: After so long with no event, the task parks.
QUIET_SECONDS: Final = 3


def delegate(
    turn: Turn,
    agent: Client | Iterable[Client],
    content: Content | None = None,
    *,
    skill: str | None = None,
    keep_context: bool = False,
    metadata: dict[str, Any] | None = None,
) -> Outcome:
    """Have another agent do the work, and return its outcome once its task has ended.

    Its progress and chunks are relayed as they come. While it is quiet, this task is parked. If it
    asks a question, this asks our caller, as ``turn.ask`` does, and takes the answer back. If this
    task ends first, that one is canceled. Like a step, it is done once. In an async handler it is
    a plain call too.

    :param agent: A client, or several to fall back through, as ``Registry.find`` returns them.
    :param content: What to send. By default, the parts of the turn's own message.
    :param skill: The id of the other agent's skill that the request is for.
    :param keep_context: Give the other agent one conversation for each of ours, so that it
        remembers earlier tasks. It must accept a context id that its caller chose.
    :param metadata: The request's metadata, for each message that is sent.
    """
    attempt, is_chosen = turn._attempt, isinstance(agent, Client)
    clients = [agent] if isinstance(agent, Client) else agent
    agents = {identity(each): attempt.meet(each) for each in clients}
    request = _Request(turn, agents, is_chosen, skill, keep_context, metadata)
    exchange = _Exchange(request, _own_request(turn) if content is None else as_parts(content))
    while True:
        result: _Result = exchange.result()
        said, state = [load(Part, part) for part in result["said"]], TaskState[result["state"]]
        if state.ended:
            return _OUTCOMES.get(state.name, Failed)(said or None)
        if not state.paused:
            status = said or "Waiting for the agent that has the work."
            look = partial(request.look, result)
            await_news(attempt, "delegate", result["task"], look, status)
            parts = None
        elif "reply" in result:  # stored format 2 has asked already
            parts = attempt.message_of(result["reply"]).parts
        else:
            question = said or "The agent that has the work waits for a reply."
            watch = partial(request.watch, result)
            reply = attempt.waits.ask_for_task(question, result["task"], state, NEVER, watch)
            parts = reply.parts if reply else None
        exchange = _Exchange(request, parts, exchange, result)


@dataclass(frozen=True)
class _Request:
    """What ``delegate`` was given, but for the content."""

    turn: Turn
    agents: dict[str, Client]
    #: Whether it was given one client, rather than a list to choose from.
    is_chosen: bool
    skill: str | None
    keep_context: bool
    metadata: dict[str, Any] | None

    def client_of(self, result: _Result) -> Client:
        """An answer means nothing to the agents that stood by, and may be a secret."""
        if client := self.find(result["agent"]):
            return client
        raise TransportError("The agent that has the work is not available.", maybe_delivered=False)

    def find(self, agent: str) -> Client | None:
        return next(iter(self.agents.values())) if self.is_chosen else self.agents.get(agent)

    def look(self, result: _Result, call: Call) -> dict[str, Any] | News:
        task = look_at(self.turn._attempt, self.client_of(result), result["task"])
        return {} if task and _looks(task) != result["looked"] else News(polls=True)

    def watch(self, result: _Result) -> News | None:
        """Return what to wait for beside its question, or None if that needs no answer now."""
        if not result.get("may_lapse"):
            return News()
        attempt = self.turn._attempt
        try:
            task = look_at(attempt, self.client_of(result), result["task"])
        except A2AError:  # the next exchange meets it too, and ends with it
            return None
        if task and forms.question_id(task.status) != result["question"]:
            return None
        # Each look would call a step's function again.
        return News(due=next_look(attempt, task, polls=not attempt.journal.frame.key))


class _Exchange(TaskStep):
    """Sends the request. After an ``earlier`` exchange, it sends an answer or only follows."""

    kind = notes.EXCHANGE

    def __init__(
        self,
        request: _Request,
        parts: list[Part] | None,
        earlier: "_Exchange | None" = None,
        left: _Result | None = None,
    ) -> None:
        name = earlier.call.key if earlier else f"delegate {request.skill or ''}".strip()
        super().__init__(request.turn._attempt, name)
        self._request = request
        self._parts = parts or []
        #: Where the earlier exchange left the task.
        self._left = left
        self._first: _Exchange = earlier._first if earlier else self
        skill = None if earlier else request.skill
        self._older = parts and self._attempt.older_exchanges.find(parts, skill, request.agents)

    def _inputs(self) -> Inputs:
        # An agent's address may change while the task waits, and metadata may hold a credential.
        metadata = self._attempt.envelope.secrets.masked(repr(self._request.metadata))
        return {
            "content": digest_of(self._parts),
            f"{HINT}metadata": digest_of(metadata),
            f"{HINT}agents": digest_of(set(self._request.agents)),
        }

    def _client_of(self, agent: str) -> Client | None:
        return self._request.find(agent)

    def _work(self) -> _Result:
        record, left = self.call.record, self._left
        record.detail["first"] = self._first.call.key
        if result := self._older:
            self._attempt.output.keep(*result["sent"])
            self._journal.frame.adopt(*result["sent"])
        else:
            result = self._go_on(left) if left else self._send(self._request.agents, None)
        if not TaskState[result["state"]].ended:
            record.detail["open"] = [result["agent"], result["task"]]
            self._journal.owe()
        elif result["state"] != "COMPLETED":
            record.setback, record.detail["failed"] = True, [self._first.call.key]
        return dict(result)

    def _go_on(self, left: _Result) -> _Result:
        client, task = self._request.client_of(left), None
        # An agent at a new address shows that it is the same one by having the task.
        is_sure = identity(client) == left["agent"] and "offered" not in self.call.record.detail
        if self._parts and ("message" in left or not is_sure):
            task = client.get_task(left["task"], history_length=0)
        if self._parts and (task is None or _still_asks(task, left)):
            named = forms.question_id(task.status) if task and client._connection.is_ours else None
            return self._send({identity(client): client}, named)
        if task and task.state is TaskState.WORKING and is_sure and "question" in left:
            # It may be running for another of its waits. If not, it refuses the answer.
            with suppress(UnsupportedOperationError):
                return self._send({identity(client): client}, left["question"])
        stream = exchanges.subscribe(client._connection, left["task"], AT_REST)
        return self._follow(client, stream, stream.task, left.get("relayed", ()))

    def _send(self, agents: dict[str, Client], question: str | None) -> _Result:
        request, detail = self._request, self.call.record.detail
        parts, task_id = self._parts, self._left["task"] if self._left else None
        if task_id:
            parts = [forms.relayed_answer(part, task_id) for part in parts]
        options = SendOptions(
            skill=None if task_id else request.skill,
            task=task_id,
            context_id=self._context_id() if request.keep_context and not task_id else None,
            metadata=request.metadata,
            accepted_output_modes=request.turn.accepted_output_modes,
            headers=self._headers(),
        )
        message = Message(parts=parts, metadata={forms.ANSWERS: question} if question else None)

        def offer(client: Client, has_fallback: bool) -> Follower:
            detail["offered"] = identity(client)
            options["idempotency_key"] = self._key()
            return exchanges.stream(client._connection, message, options, has_fallback=has_fallback)

        # A retry turns first to the agent that may have the work already.
        names = sorted(agents, key=lambda name: name != detail.get("offered"))
        client, stream = first_to_take([agents[name] for name in names], offer)
        before = stream.before
        return self._follow(
            client, stream, before, [a.artifact_id for a in before.artifacts] if before else ()
        )

    def _follow(
        self, client: Client, stream: Follower, before: Task | None, relayed: Iterable[str]
    ) -> _Result:
        """:param relayed: The ids of the artifacts of ``before`` that our caller has had."""
        attempt, heard = self._attempt, threading.Event()
        relay = Relay(attempt, f"delegated-{self._first.call.key[-12:]}")
        if stream.task:
            self._note_open(client, stream.task.id)
        if before:
            row = attempt.claim.flush()
            ours = attempt.claim.patiently(lambda: read_task(attempt.log.store, row, history=0))
            relay.resume(before, ours, set(relayed))
        attempt.claim.on_stop(stream.close)
        # Each look would call a step's function again. Nor can a direct message be taken up again.
        may_park = self.call.frame is self._journal.top
        with closing(stream), attempt.claim.waiting_for_a_task():
            is_watched = False
            for event in stream:
                heard.set()
                if not is_watched and stream.task:
                    is_watched = True
                    self._note_open(client, stream.task.id)
                    self._journal.save()
                    if may_park:
                        spawn(partial(_close_when_quiet, stream, heard), "quiet")
                relay.pass_on(event)
                if (
                    may_park
                    and isinstance(event, Task | TaskStatusUpdateEvent)
                    and _is_parked(event.status)
                ):
                    break
            attempt.claim.check()
        relay.keep()
        if task := stream.task:
            self._note_open(client, task.id)
            if task.state.ended:
                self._journal.defer_note(notes.remote_end(task.id), b"ended")
            return _result_of(task, client)
        answer = stream.result()
        assert isinstance(answer, Message)
        self._request.turn.artifact(answer.parts)
        return {"state": answer.state.name, "said": []}

    def _context_id(self) -> str:
        """Not our own id: two of our callers may choose the same, and are one caller over there."""
        row = self._attempt.claim.row
        return str(uuid.UUID(row.scope.key_for("delegated context", row.context_id)))


def _own_request(turn: Turn) -> list[Part]:
    """The media type of our skill's input means nothing to another agent, which may refuse it."""
    skill = turn._attempt.skill
    ours = skill.input.media_type if skill and skill.input else ""
    parts = turn.message.parts
    return [replace(p, media_type=forms.JSON) if is_typed(p, ours) else p for p in parts]


def _close_when_quiet(stream: Follower, heard: threading.Event) -> None:
    while not stream.closed.is_set() and heard.wait(QUIET_SECONDS):
        heard.clear()
    stream.close()


def _is_parked(status: TaskStatus) -> bool:
    labels = status.message.metadata if status.message else None
    return status.state is TaskState.WORKING and WAITING in (labels or ())


def _looks(task: Task) -> str:
    """Return what changes when a task moves. Some servers give its status a new id at each read."""
    shown = task.status.message
    return digest_of([task.state.name, shown and shown.parts, [a.parts for a in task.artifacts]])


def _result_of(task: Task, client: Client) -> _Result:
    shown = task.status.message
    parts = shown.parts if shown else []
    said = [forms.relayed_form(part, task.id, client.card.name) for part in parts]
    if task.state is TaskState.CANCELED and not said:
        said = as_parts("The agent that had the work canceled it.")
    result: _Result = {"state": task.state.name, "said": list(map(dump, said))}
    if not task.state.ended:
        relayed = [artifact.artifact_id for artifact in task.artifacts]
        result |= {"agent": identity(client), "task": task.id, "relayed": relayed}
        if not task.state.paused:
            result["looked"] = _looks(task)
        elif client._connection.is_ours:
            result["message"] = shown.message_id if shown else ""
            result["question"] = forms.question_id(task.status)
            result["may_lapse"] = WAITING in ((shown and shown.metadata) or ())
    return result


def _still_asks(task: Task, question: _Result) -> bool:
    """Whether an answer would go to the question that our caller saw.

    The task may have had it from a run that died, have gone on without it, or wait for a wake.
    """
    shown = task.status.message or Message(message_id="", parts=[])
    if "message" in question:
        awaits_a_wake = "name" in (shown.metadata or {}).get(WAITING, ())
        return task.state.paused and shown.message_id == question["message"] and not awaits_a_wake
    asked = Message(parts=[load(Part, part) for part in question["said"]])
    return task.state.paused and asked.text in ("", shown.text)
