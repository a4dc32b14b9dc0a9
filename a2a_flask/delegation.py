"""Handing a turn's work to another agent: where the runtime and the client meet."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Final

from . import tracing
from .client import exchanges
from .client.client import Client
from .client.follower import Follower
from .client.registry import first_to_take
from .client.sending import SendOptions
from .protocol import jsontext
from .protocol.codec import dump_raw
from .protocol.content import Content, as_parts
from .protocol.errors import A2AError, TransportError
from .protocol.fold import WITHDRAWN_ARTIFACTS, withdrawn_artifacts
from .protocol.messages import Artifact, Event, Message, Part, Role, Task, TaskArtifactUpdateEvent
from .protocol.states import AT_REST, TaskState
from .runtime.attempt import Attempt
from .runtime.outcomes import AuthRequired, Completed, Failed, InputRequired, Outcome, Rejected
from .runtime.turn import Turn
from .store.base import StoreError

_OUTCOMES: Final = {
    kind.state: kind for kind in (Completed, Failed, Rejected, InputRequired, AuthRequired)
}


def delegate(
    turn: Turn,
    agent: Client | Iterable[Client],
    content: Content | None = None,
    *,
    keep_context: bool = False,
) -> Outcome:
    """Have another agent do the work, and return its outcome for the handler to return.

    Its progress and chunks are relayed as they come, and canceling this task cancels its task.
    If it asks a question, the outcome asks our caller; in the next turn, the same call takes the
    answer to it. A retried turn finds the other agent's task again, if that agent is one of ours.

    :param agent: A client, or several to fall back through, as ``Registry.find`` returns them.
    :param content: What to send, as the request or as the answer to its question. By default,
        the parts of the turn's own message.
    :param keep_context: Give the other agent one conversation for each of ours, so that it
        remembers earlier tasks. It must accept a context id that its caller chose.
    """
    attempt = turn._attempt
    attempt.claim.check()
    agents = {_key(each): each for each in ([agent] if isinstance(agent, Client) else agent)}
    questions = attempt.saved.delegated
    asker = next((key for key in agents if key in questions), None)
    # An answer means nothing to the agents that stood by, and may be a secret.
    stood_by = {key for question in questions.values() for key in question["among"]}
    if asker is None and not isinstance(agent, Client) and stood_by & agents.keys():
        raise TransportError("The agent that asked is not available.", maybe_delivered=False)
    parts = turn.message.parts if content is None else as_parts(content)
    name = _name(attempt, parts)
    options = SendOptions(
        task=questions[asker]["task"] if asker else None,
        context_id=_context_id(attempt) if keep_context and not asker else None,
        accepted_output_modes=turn.accepted_output_modes,
        idempotency_key=f"{turn.message.task_id}:{name}",
        headers=tracing.trace_headers(attempt.envelope.trace),
    )

    def offer(client: Client, has_fallback: bool) -> Follower:
        return exchanges.stream(client._connection, parts, options, has_fallback=has_fallback)

    client, stream = first_to_take([agents[asker]] if asker else list(agents.values()), offer)
    questions.pop(_key(client), None)
    relay = _Relay(attempt, name, stream.before)
    attempt.claim.on_stop(stream.close)
    try:
        with closing(stream):
            for event in stream:
                relay.pass_on(event)
            attempt.claim.check()
            result = stream.result()
    finally:
        if stream.task and stream.task.state not in AT_REST and not _will_be_retried(attempt):
            with suppress(A2AError):
                client.cancel(stream.task)
    if isinstance(result, Message):
        turn.artifact(result.parts)
        return Completed()
    relay.keep()
    if result.state.paused:
        questions[_key(client)] = {"task": result.id, "among": list(agents)}
    said = result.status.message.parts if result.status.message else None
    if result.state is TaskState.CANCELED:
        return Failed(said or "The agent that had the work canceled it.")
    return _OUTCOMES[result.state](said)


def _key(client: Client) -> str:
    return f"{client.url} {client._tenant}"


def _context_id(attempt: Attempt) -> str:
    """Not our own id: two of our callers may choose the same, and are one caller over there."""
    row = attempt.claim.row
    return str(uuid.UUID(row.scope.key_for("delegated context", row.context_id)))


def _name(attempt: Attempt, parts: list[Part]) -> str:
    """Tells this delegation from the turn's others, and is the same in a retry."""
    content = hashlib.sha256(
        jsontext.encode(list(map(dump_raw, parts)), sort_keys=True)
    ).hexdigest()[:12]
    attempt.delegations[content] = attempt.delegations.get(content, 0) + 1
    return f"turn-{attempt.claim.row.turn}-delegated-{content}-{attempt.delegations[content]}"


def _will_be_retried(attempt: Attempt) -> bool:
    if not attempt.claim.stopped.is_set() or attempt.claim.row.state.ended:
        return False
    with suppress(StoreError):
        row = attempt.runtime.store.task(attempt.task.id)
        return row is not None and not row.state.ended
    return True


class _Relay:
    """The other agent's events, as our own task's."""

    def __init__(self, attempt: Attempt, name: str, before: Task | None) -> None:
        self._attempt = attempt
        self._name = name
        #: What the last snapshot showed, or earlier turns have relayed.
        self._known = _by_id(before) if before else {}
        self._relayed: dict[str, None] = {}

    def pass_on(self, event: Event) -> None:
        if isinstance(event, TaskArtifactUpdateEvent):
            self._known.pop(event.artifact.artifact_id, None)
            self._send(event.artifact, event.append, event.last_chunk)
        elif isinstance(event, Task):
            self._catch_up(_by_id(event), whole=event.state in AT_REST)
        elif not isinstance(event, Message):
            self._withdraw(list(map(self._own_id, withdrawn_artifacts(event))))
            note = event.status.message
            if note and note.role is Role.AGENT and event.status.state not in AT_REST:
                self._attempt.claim.progress(self._attempt.say(note.parts))

    def keep(self) -> None:
        """Not every agent marks an artifact's end."""
        self._attempt.unfinished.difference_update(self._relayed)

    def _catch_up(self, artifacts: dict[str, Artifact], *, whole: bool) -> None:
        present = set(map(self._own_id, artifacts))
        self._withdraw([own_id for own_id in self._relayed if own_id not in present])
        for artifact_id, artifact in artifacts.items():
            known, self._known[artifact_id] = self._known.get(artifact_id), artifact
            if known != artifact:
                relayed = self._own_id(artifact_id) in self._relayed
                more = _growth(known.parts, artifact.parts) if known and relayed else []
                self._send(replace(artifact, parts=more or artifact.parts), bool(more), whole)

    def _own_id(self, artifact_id: str) -> str:
        return f"{self._name}-{artifact_id}"

    def _send(self, artifact: Artifact, append: bool, last_chunk: bool) -> None:
        own_id = self._own_id(artifact.artifact_id)
        own = replace(artifact, artifact_id=own_id, parts=artifact.parts or [Part(text="")])
        self._attempt.send(own, append=append and own_id in self._relayed, last_chunk=last_chunk)
        self._relayed[own_id] = None

    def _withdraw(self, own_ids: list[str]) -> None:
        for own_id in own_ids:
            self._relayed.pop(own_id, None)
            self._attempt.unfinished.discard(own_id)
        if own_ids:
            self._attempt.claim.progress(None, {WITHDRAWN_ARTIFACTS: own_ids})


def _by_id(task: Task) -> dict[str, Artifact]:
    """Some agents leave ids empty, or repeat them."""
    seen: Counter[str] = Counter()
    artifacts = {}
    for artifact in task.artifacts:
        repeats = seen[artifact.artifact_id]
        seen[artifact.artifact_id] += 1
        unique = f"{artifact.artifact_id}#{repeats}" if repeats else artifact.artifact_id
        artifacts[unique] = replace(artifact, artifact_id=unique)
    return artifacts


def _growth(old: list[Part], new: list[Part]) -> list[Part]:
    """The parts that make ``new`` when appended to ``old``. Empty if there are none such."""
    if not old or len(new) < len(old) or new[: len(old) - 1] != old[:-1]:
        return []
    last, grown, rest = old[-1], new[len(old) - 1], new[len(old) :]
    if grown == last:
        return rest
    text = grown.text or ""
    plain = all(p == Part(text=p.text or "", media_type=last.media_type) for p in (last, grown))
    if plain and text.startswith(last.text or ""):
        return [replace(grown, text=text[len(last.text or "") :]), *rest]
    return []
