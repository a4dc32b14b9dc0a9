"""Handing a turn's work to another agent: where the runtime and the client meet."""

import hashlib
import logging
import uuid
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final

from . import tracing
from .client.client import Client
from .client.delegating import cancel, hand_over, identity, is_ours, rejoin
from .client.follower import Follower
from .client.registry import first_to_take
from .client.sending import SendOptions
from .protocol import forms, jsontext
from .protocol.codec import dump, dump_raw, load
from .protocol.content import Content, as_parts
from .protocol.errors import A2AError, TransportError
from .protocol.messages import WAITING, Message, Part, Task
from .protocol.states import AT_REST, TaskState
from .runtime.bridge.calls import blocking
from .runtime.eventlog import notes
from .runtime.handler.attempt import Attempt
from .runtime.handler.frames import Frame
from .runtime.handler.journal import Record
from .runtime.handler.outcomes import (
    AuthRequired,
    Completed,
    Failed,
    InputRequired,
    Outcome,
    Rejected,
)
from .runtime.handler.output import Sent
from .runtime.handler.relay import Relay, extent_of
from .runtime.handler.skill import is_typed
from .runtime.handler.turn import Turn
from .store.records import now

logger = logging.getLogger("a2a_flask")

_OUTCOMES: Final = {
    kind.state: kind for kind in (Completed, Failed, Rejected, InputRequired, AuthRequired)
}


def delegate(
    turn: Turn,
    agent: Client | Iterable[Client],
    content: Content | None = None,
    *,
    skill: str | None = None,
    keep_context: bool = False,
) -> Outcome:
    """Have another agent do the work, and return its outcome for the handler to return.

    Its progress and chunks are relayed as they come, and canceling this task cancels its task.
    If it asks a question, the outcome asks our caller; in the next turn, the same call takes the
    answer to it. A retried turn finds the other agent's task again, if that agent is one of ours.
    Like a step, it is not done again after a wait. In an async handler it is a plain call too.

    :param agent: A client, or several to fall back through, as ``Registry.find`` returns them.
    :param content: What to send, as the request or as the answer to its question. By default,
        the parts of the turn's own message.
    :param skill: The id of the other agent's skill that the request is for.
    :param keep_context: Give the other agent one conversation for each of ours, so that it
        remembers earlier tasks. It must accept a context id that its caller chose.
    """
    attempt = turn._attempt
    attempt.claim.check()
    chosen = isinstance(agent, Client)
    agents = {identity(each): each for each in ([agent] if isinstance(agent, Client) else agent)}
    parts = _own_request(turn) if content is None else as_parts(content)
    request = (
        f"turn-{attempt.began}-delegated-{_digest([*parts, Part(text=skill)] if skill else parts)}"
    )
    work = partial(_delegate, turn, agents, chosen, parts, request, skill, keep_context)
    return blocking(lambda: _once(attempt, request, agents, work))


def cancel_delegated(task_id: str, questions: dict[str, Any]) -> None:
    """Cancel the tasks whose questions were passed on to a task that has now ended."""
    for agent, question in questions.items():
        try:
            cancel(agent, question["task"])
        except A2AError as error:
            logger.warning(
                "Task %s: the task that it delegated to %s is not canceled (%s). If that needs "
                "a credential, make the Client when the app is imported.",
                *(task_id, agent.strip(), type(error).__name__),
                extra={"task_id": task_id},
            )


def _own_request(turn: Turn) -> list[Part]:
    """The media type of our skill's input means nothing to another agent, which may refuse it."""
    skill = turn._attempt.skill
    ours = skill.input.media_type if skill and skill.input else ""
    parts = turn.message.parts
    return [replace(p, media_type=forms.JSON) if is_typed(p, ours) else p for p in parts]


def _once(
    attempt: Attempt, request: str, agents: Collection[str], work: Callable[[], Outcome]
) -> Outcome:
    """Delegate, unless an earlier run has. The record is written with the next step or wait."""
    parent, questions = attempt.frames.current, attempt.saved.delegated
    if not parent.key:
        attempt.waits.refuse_if_waiting()
    # By its agents, since threads that ask several agents the same come in any order. Failing
    # that by its place, since an agent's address may change while the task waits.
    names = (" ".join([request, *sorted(agents)]), request)
    keys = [attempt.journal.key(parent, notes.RELAY, name) for name in names]
    if record := next(filter(None, map(attempt.journal.read, keys)), None):
        attempt.output.keep(Sent(*record["sent"]))
        for agent, question in record["questions"].items():
            questions.pop(agent, None)
            if question:
                questions[agent] = {**question, "attempt": attempt.claim.row.attempt}
    else:
        attempt.frames.unsaved_steps.add(frame := Frame(keys[0]))
        try:
            record = _recorded(attempt, frame, agents, work)
            for key in keys:
                attempt.journal.defer(key, record)
        finally:
            attempt.frames.unsaved_steps.discard(frame)
    parent.adopt(*record["sent"])
    said = [load(Part, part) for part in record["said"]]
    return _OUTCOMES[TaskState[record["state"]]](said or None)


def _recorded(
    attempt: Attempt, frame: Frame, agents: Collection[str], work: Callable[[], Outcome]
) -> Record:
    with attempt.frames.inside(frame):
        outcome = work()
    said = [] if outcome.message is None else as_parts(outcome.message)
    return {
        "state": outcome.state.name,
        "said": list(map(dump, said)),
        "ended": now(),
        "questions": {agent: attempt.saved.delegated.get(agent) for agent in agents},
        "sent": Sent(list(frame.artifacts), frame.progress),
    }


def _delegate(
    turn: Turn,
    agents: dict[str, Client],
    chosen: bool,
    parts: list[Part],
    request: str,
    skill: str | None,
    keep_context: bool,
) -> Outcome:
    attempt = turn._attempt
    row, questions = attempt.claim.row, attempt.saved.delegated
    asker = next((key for key in agents if key in questions), None)
    if asker is None:
        if not chosen:
            _refuse_to_misdirect_an_answer(attempt, agents)
    elif questions[asker]["request"] == request and questions[asker]["attempt"] < row.attempt:
        # This is what a dead attempt sent to get the question, so it is not the answer.
        return _rejoin(attempt, agents[asker], questions[asker], f"{request}-rejoined")
    name, cause = _name(attempt, request), {"request": request, "among": list(agents)}
    if asker and not _still_asks(agents[asker], questions[asker]):
        outcome = _rejoin(attempt, agents[asker], questions[asker] | cause, name)
        _note_done(attempt, name)
        return outcome
    if asker:
        parts = [forms.relayed_answer(part, questions[asker]["task"]) for part in parts]
    options = SendOptions(
        skill=None if asker else skill,
        task=questions[asker]["task"] if asker else None,
        context_id=_context_id(attempt) if keep_context and not asker else None,
        accepted_output_modes=turn.accepted_output_modes,
        idempotency_key=f"{row.id}:{name}",
        headers=tracing.trace_headers(attempt.envelope.trace),
    )

    def offer(client: Client, has_fallback: bool) -> Follower:
        if not (chosen or asker) and attempt.claim.retries:
            attempt.claim.save({name: identity(client).encode()})
        return hand_over(client, parts, options, has_fallback=has_fallback)

    # A retry turns first to the agent that may have the work already.
    keys = sorted(agents, key=lambda key: key.encode() != attempt.stored_notes.get(name))
    client, stream = first_to_take([agents[key] for key in ([asker] if asker else keys)], offer)
    questions.pop(identity(client), None)
    result = _follow(attempt, Relay(attempt, name, stream.before), client, stream)
    if isinstance(result, Message):
        turn.artifact(result.parts)
    elif result.state.paused:
        _note_question(attempt, client, result, cause)
    _note_done(attempt, name)
    return _outcome(result, client)


def _note_done(attempt: Attempt, name: str) -> None:
    attempt.unsaved_notes[name] = attempt.journal.deferred[name] = notes.DELEGATION_DONE


def _still_asks(client: Client, question: dict[str, Any]) -> bool:
    """Whether an answer would go to the question that our caller saw.

    A task of ours may have gone on without one, or take none and wait for a wake.
    """
    if "message" not in question:
        return True
    status = client.get_task(question["task"], history_length=0).status
    shown = status.message or Message(message_id="", parts=[])
    awaits_a_wake = "name" in (shown.metadata or {}).get(WAITING, ())
    return status.state.paused and shown.message_id == question["message"] and not awaits_a_wake


def _rejoin(attempt: Attempt, client: Client, question: dict[str, Any], name: str) -> Outcome:
    """Follow the task that asked, and send it nothing. It may be going on already."""
    stream, relay = rejoin(client, question["task"]), Relay(attempt, name, None)
    if stream.task:
        relay.recall(stream.task, question.get("relayed", ()), question.get("extents", {}))
    result = _follow(attempt, relay, client, stream)
    del attempt.saved.delegated[identity(client)]
    if isinstance(result, Task) and result.state.paused:
        _note_question(attempt, client, result, question)
    return _outcome(result, client)


def _note_question(attempt: Attempt, client: Client, task: Task, cause: dict[str, Any]) -> None:
    question = attempt.saved.delegated[identity(client)] = {
        **cause,
        "task": task.id,
        "turn": attempt.claim.row.turn,
        "attempt": attempt.claim.row.attempt,
        "relayed": [artifact.artifact_id for artifact in task.artifacts],
    }
    # Other servers may word a task differently each time that it is read.
    if is_ours(client):
        question["message"] = task.status.message.message_id if task.status.message else ""
        question["extents"] = {each.artifact_id: extent_of(each) for each in task.artifacts}


def _refuse_to_misdirect_an_answer(attempt: Attempt, agents: dict[str, Client]) -> None:
    """An answer means nothing to the agents that stood by, and may be a secret."""
    for question in attempt.saved.delegated.values():
        if question["turn"] < attempt.claim.row.turn and agents.keys() & question["among"]:
            raise TransportError("The agent that asked is not available.", maybe_delivered=False)


def _follow(attempt: Attempt, relay: Relay, client: Client, stream: Follower) -> Task | Message:
    attempt.claim.on_stop(stream.close)
    try:
        with closing(stream):
            for event in stream:
                relay.pass_on(event)
            attempt.claim.check()
            result = stream.result()
    finally:
        task = None if stream.finished else stream.task
        if task and task.state not in AT_REST and not attempt.will_be_retried():
            with suppress(A2AError):
                client.cancel(task)
    relay.keep()
    return result


def _outcome(result: Task | Message, client: Client) -> Outcome:
    if isinstance(result, Message):
        return Completed()
    parts = result.status.message.parts if result.status.message else []
    said = [forms.relayed_form(part, result.id, client.card.name) for part in parts]
    if result.state is TaskState.CANCELED:
        return Failed(said or "The agent that had the work canceled it.")
    # Some agents give their answer, and leave the task working.
    return _OUTCOMES.get(result.state, Completed)(said or None)


def _context_id(attempt: Attempt) -> str:
    """Not our own id: two of our callers may choose the same, and are one caller over there."""
    row = attempt.claim.row
    return str(uuid.UUID(row.scope.key_for("delegated context", row.context_id)))


def _digest(parts: list[Part]) -> str:
    text = jsontext.encode(list(map(dump_raw, parts)), sort_keys=True)
    return hashlib.sha256(text).hexdigest()[:12]


def _name(attempt: Attempt, request: str) -> str:
    """Return what tells this delegation from the turn's others. It is the same in a retry."""
    while True:
        count = attempt.delegations[request] = attempt.delegations.get(request, 0) + 1
        name = notes.delegation(request, count)
        if attempt.stored_notes.get(name) != notes.DELEGATION_DONE:
            return name
