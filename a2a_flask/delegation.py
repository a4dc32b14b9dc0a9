"""Handing a turn's work to another agent: where the runtime and the client meet."""

import hashlib
from collections.abc import Sequence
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
from .protocol.errors import A2AError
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
    turn: Turn, agent: Client | Sequence[Client], content: Content | None = None
) -> Outcome:
    """Have another agent do the work, and return its outcome for the handler to return.

    Its progress and chunks are relayed as they come, and canceling this task cancels its task.
    If it asks a question, the outcome asks our caller; in the next turn, the same call takes the
    answer to it. A retried turn finds the other agent's task again, if that agent is one of ours.

    :param agent: A client, or several to fall back through, as ``Registry.find`` returns them.
    :param content: What to send, as the request or as the answer to its question. By default,
        the parts of the turn's own message.
    """
    attempt = turn._attempt
    attempt.claim.check()
    agents = [agent] if isinstance(agent, Client) else list(agent)
    asking = attempt.saved.delegated
    parts = turn.message.parts if content is None else as_parts(content)
    name = _name(attempt, parts)

    def offer(client: Client, has_fallback: bool) -> Follower:
        options = SendOptions(
            task=asking.get(client.url),
            accepted_output_modes=turn.accepted_output_modes,
            idempotency_key=f"{turn.message.task_id}:{name}",
            headers=tracing.trace_headers(attempt.envelope.trace),
        )
        return exchanges.stream(client._connection, parts, options, has_fallback=has_fallback)

    client, stream = first_to_take([a for a in agents if a.url in asking][:1] or agents, offer)
    asking.pop(client.url, None)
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
        asking[client.url] = result.id
    said = result.status.message.parts if result.status.message else None
    if result.state is TaskState.CANCELED:
        return Failed(said or "The agent that had the work canceled it.")
    return _OUTCOMES[result.state](said)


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
        row = attempt.store.task(attempt.task.id)
        return row is not None and not row.state.ended
    return True


class _Relay:
    """The other agent's events, as our own task's."""

    def __init__(self, attempt: Attempt, name: str, before: Task | None) -> None:
        self._attempt = attempt
        self._name = name
        earlier = before.artifacts if before else []
        #: What the last snapshot showed, or earlier turns have relayed.
        self._known = {artifact.artifact_id: artifact for artifact in earlier}
        self._relayed: dict[str, None] = {}

    def pass_on(self, event: Event) -> None:
        if isinstance(event, TaskArtifactUpdateEvent):
            self._send(event.artifact, event.append, event.last_chunk)
        elif isinstance(event, Task):
            present = {self._own_id(artifact.artifact_id) for artifact in event.artifacts}
            self._withdraw([own_id for own_id in self._relayed if own_id not in present])
            for artifact in event.artifacts:
                if self._known.get(artifact.artifact_id) != artifact:
                    self._known[artifact.artifact_id] = artifact
                    self._send(artifact, append=False, last_chunk=event.state in AT_REST)
        elif not isinstance(event, Message):
            self._withdraw(list(map(self._own_id, withdrawn_artifacts(event))))
            note = event.status.message
            if note and note.role is Role.AGENT and event.status.state not in AT_REST:
                self._attempt.claim.progress(self._attempt.say(note.parts))

    def keep(self) -> None:
        """Not every agent marks an artifact's end."""
        self._attempt.whole_artifacts.update(self._relayed)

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
            self._attempt.whole_artifacts.pop(own_id, None)
        if own_ids:
            self._attempt.claim.progress(None, {WITHDRAWN_ARTIFACTS: own_ids})
