"""Handing a turn's work to another agent: where the runtime and the client meet.

Each exchange with that agent is a step, which sends one message and follows its task until that
is at rest. Between two exchanges, its question is put to our caller by a wait.
"""

import logging
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Final

from .. import tracing
from ..client.client import Client
from ..client.delegating import cancel, hand_over, identity, is_ours, rejoin
from ..client.follower import Follower
from ..client.options import SendOptions
from ..client.registry import first_to_take
from ..log import notes
from ..protocol import errors, forms
from ..protocol.codec import dump, load
from ..protocol.content import Content, as_parts
from ..protocol.errors import A2AError, TransportError
from ..protocol.messages import WAITING, Message, Part, Task
from ..protocol.states import AT_REST, TaskState
from ..skills.skill import is_typed
from .journal.identity import HINT, Inputs, digest_of
from .outcomes import Completed, Failed, Outcome, Rejected
from .relay import Relay, extent_of
from .steps import Step, StepFailed
from .turn import Turn

logger = logging.getLogger("a2a_flask")

#: Where an exchange left the other agent's task: its ``state``, what it ``said``, and for a
#: question the ``agent``, the ``task``, the question's ``message`` id and what was ``relayed``.
_Result = dict[str, Any]

_SETBACKS: Final = {"FAILED": Failed, "CANCELED": Failed, "REJECTED": Rejected}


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

    Its progress and chunks are relayed as they come, and canceling this task cancels its task.
    If it asks a question, this asks our caller, as ``turn.ask`` does, and takes the answer back.
    Like a step, it is done once. In an async handler it is a plain call too.

    :param agent: A client, or several to fall back through, as ``Registry.find`` returns them.
    :param content: What to send. By default, the parts of the turn's own message.
    :param skill: The id of the other agent's skill that the request is for.
    :param keep_context: Give the other agent one conversation for each of ours, so that it
        remembers earlier tasks. It must accept a context id that its caller chose.
    :param metadata: The request's metadata, for each message that is sent.
    """
    attempt = turn._attempt
    agents = {identity(each): each for each in ([agent] if isinstance(agent, Client) else agent)}
    request = _Request(turn, agents, isinstance(agent, Client), skill, keep_context, metadata)
    exchange = _Exchange(request, _own_request(turn) if content is None else as_parts(content))
    while True:
        result = exchange.result()
        said, state = [load(Part, part) for part in result["said"]], TaskState[result["state"]]
        if not state.paused:
            # Some agents give their answer, and leave the task working.
            return _SETBACKS.get(state.name, Completed)(said or None)
        if "reply" in result:  # stored format 2 has asked already
            reply = attempt.message_of(result["reply"])
        else:
            question = said or "The agent that has the work waits for a reply."
            reply = attempt.waits.ask(question, asker=result["task"], state=state)
        exchange = _Exchange(request, reply.parts, exchange, result)


def cancel_delegated(task_id: str, questions: list[tuple[str, str]]) -> None:
    """Cancel the tasks, by agent and id, whose questions were passed on to one that has ended."""
    for agent, their_id in questions:
        try:
            cancel(agent, their_id)
        except A2AError as error:
            logger.warning(
                "Task %s: the task that it delegated to %s is not canceled (%s). If that needs "
                "a credential, make the Client when the app is imported.",
                *(task_id, agent.strip(), type(error).__name__),
                extra={"task_id": task_id},
            )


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


class _Exchange(Step):
    """Sends the request, or the answer to the ``question`` that an ``earlier`` exchange got."""

    kind = notes.EXCHANGE

    def __init__(
        self,
        request: _Request,
        parts: list[Part],
        earlier: "_Exchange | None" = None,
        question: _Result | None = None,
    ) -> None:
        name = earlier.call.key if earlier else f"delegate {request.skill or ''}".strip()
        super().__init__(request.turn._attempt, name, self._work)
        self._request = request
        self._parts = parts
        self._question = question
        self._first: _Exchange = earlier._first if earlier else self
        skill = None if earlier else request.skill
        self._older = self._attempt.older_exchanges.find(parts, skill, request.agents)

    def result(self) -> _Result:
        try:
            result: _Result = self.run()
        except StepFailed as failed:
            error = failed.__cause__ or _rebuilt(failed)
            raise error from error.__cause__
        return result

    def _inputs(self) -> Inputs:
        # An agent's address may change while the task waits, and metadata may hold a credential.
        return {
            "content": digest_of(self._parts),
            f"{HINT}metadata": digest_of(
                self._attempt.envelope.secrets.masked(repr(self._request.metadata))
            ),
            f"{HINT}agents": digest_of(set(self._request.agents)),
        }

    def _lasting(self, inputs: Inputs) -> Inputs:
        return inputs

    def _work(self) -> _Result:
        record, question = self.call.record, self._question
        if result := self._older:
            self._attempt.output.keep(*result["sent"])
            self._journal.frame.adopt(*result["sent"])
        else:
            result = self._answer(question) if question else self._send(self._request.agents, None)
        if TaskState[result["state"]].paused:
            record.detail["asks"] = [result["agent"], result["task"]]
        elif result["state"] in _SETBACKS:
            record.setback, record.detail["redo"] = True, self._first.call.key
        return dict(result)

    def _answer(self, question: _Result) -> _Result:
        """An answer means nothing to the agents that stood by, and may be a secret."""
        agents = self._request.agents
        client, task = agents.get(question["agent"]), None
        if client is None and not self._request.is_chosen:
            raise TransportError("The agent that asked is not available.", maybe_delivered=False)
        # One at a new address shows that it is the same agent by having the task.
        if client is None or "message" in question or "offered" in self.call.record.detail:
            client = client or next(iter(agents.values()))
            task = client.get_task(question["task"], history_length=0)
        if task is None or _still_asks(task, question):
            return self._send({identity(client): client}, task if is_ours(client) else None)
        stream, relay = rejoin(client, question["task"]), self._relay(None)
        if stream.task:
            relay.recall(stream.task, question.get("relayed", ()), question.get("extents", {}))
        return self._follow(relay, client, stream)

    def _send(self, agents: dict[str, Client], asking: Task | None) -> _Result:
        request, attempt, detail = self._request, self._attempt, self.call.record.detail
        parts, task_id = self._parts, self._question["task"] if self._question else None
        if task_id:
            parts = [forms.relayed_answer(part, task_id) for part in parts]
        options = SendOptions(
            skill=None if task_id else request.skill,
            task=asking or task_id,
            context_id=self._context_id() if request.keep_context and not task_id else None,
            metadata=request.metadata,
            accepted_output_modes=request.turn.accepted_output_modes,
            headers=tracing.trace_headers(attempt.envelope.trace),
        )

        def offer(client: Client, has_fallback: bool) -> Follower:
            detail["offered"] = identity(client)
            self._journal.defer(self.call)
            options["idempotency_key"] = attempt.step_key(self.call)
            return hand_over(client, parts, options, has_fallback=has_fallback)

        # A retry turns first to the agent that may have the work already.
        names = sorted(agents, key=lambda name: name != detail.get("offered"))
        client, stream = first_to_take([agents[name] for name in names], offer)
        return self._follow(self._relay(stream.before), client, stream)

    def _relay(self, before: Task | None) -> Relay:
        return Relay(self._attempt, f"delegated-{self.call.key[-12:]}", before)

    def _follow(self, relay: Relay, client: Client, stream: Follower) -> _Result:
        attempt = self._attempt
        attempt.claim.on_stop(stream.close)
        try:
            with closing(stream):
                for event in stream:
                    relay.pass_on(event)
                attempt.claim.check()
                answer = stream.result()
        finally:
            task = None if stream.finished else stream.task
            if task and task.state not in AT_REST and not attempt.will_be_retried():
                with suppress(A2AError):
                    client.cancel(task)
                    self.call.record.detail["redo"] = self._first.call.key
        relay.keep()
        if isinstance(answer, Task):
            return _result_of(answer, client)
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


def _result_of(task: Task, client: Client) -> _Result:
    shown = task.status.message
    said = (
        [forms.relayed_form(part, task.id, client.card.name) for part in shown.parts]
        if shown
        else []
    )
    if task.state is TaskState.CANCELED and not said:
        said = as_parts("The agent that had the work canceled it.")
    result: _Result = {"state": task.state.name, "said": list(map(dump, said))}
    if task.state.paused:
        relayed = [artifact.artifact_id for artifact in task.artifacts]
        result |= {"agent": identity(client), "task": task.id, "relayed": relayed}
        # Other servers may word a task differently each time that it is read.
        if is_ours(client):
            result["message"] = shown.message_id if shown else ""
            result["extents"] = {each.artifact_id: extent_of(each) for each in task.artifacts}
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


def _rebuilt(failed: StepFailed) -> Exception:
    """Return the client's error that an earlier run met, so that the same ``except`` takes it."""
    kind = vars(errors).get(failed.error_type)
    if not (isinstance(kind, type) and issubclass(kind, A2AError)):
        return failed
    error = kind(failed.message)
    error.public = False
    return error
