"""Several agents: finding the right one, falling back to the next, asking many at once."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Self, TypeVar, Unpack

from ..hosting.concurrency import in_background
from ..protocol.card import AgentCard, AgentSkill, mode_covers
from ..protocol.content import Content
from ..protocol.errors import A2AError, DeadlineError, TransportError, UnavailableError
from ..protocol.messages import Message, Task
from ..protocol.states import TaskState
from . import exchanges
from .client import Client
from .options import MessageOptions, SendOptions, as_list
from .retry import checked_timeout, may_have_run

T = TypeVar("T")

_DOWN_SECONDS: Final = 30
#: After this, an agent counts as down. Its card goes on loading, and may be there next time.
_CARD_SECONDS: Final = 5
#: A script may exit as soon as it has its answers, so late tasks are canceled before that.
_CANCEL_SECONDS: Final = 0.5


@dataclass(frozen=True)
class Answer:
    """What one agent made of a message: a result or an error."""

    #: Send any follow-up through this.
    agent: Client
    result: Task | Message | None = None
    error: A2AError | None = None

    @property
    def completed(self) -> bool:
        """Whether there is a result, and it is neither a question nor a failure."""
        return self.result is not None and self.result.state is TaskState.COMPLETED

    @property
    def text(self) -> str:
        """The result's text, whatever its state. Raises the error, if that is what there is."""
        if self.result is None:
            raise self.error or A2AError()
        return self.result.text


def first_to_take(
    agents: Sequence[Client], attempt: Callable[[Client, bool], T]
) -> tuple[Client, T]:
    """Try each agent in turn, going on only from one that surely did not run the work."""
    if not agents:
        raise TransportError("No agent that matches is available.", maybe_delivered=False)
    for agent in agents[:-1]:
        try:
            _ = agent.card
        except A2AError:
            continue
        try:
            return agent, attempt(agent, True)
        except A2AError as error:
            if may_have_run(error):
                raise
    return agents[-1], attempt(agents[-1], False)


class Registry:
    """The agents that a program knows, in order of preference. Threads may share one.

    :param agents: URLs, cards or clients. Nothing is fetched until an agent is looked for.
    :param options: Keywords for each ``Client`` that the registry makes. A credential given here
        goes to every agent; give one for a single agent to ``add``.
    """

    def __init__(self, agents: Iterable[str | AgentCard | Client] = (), **options: Any) -> None:
        self._options = options
        self._agents: list[Client] = []
        self._failures: dict[Client, tuple[float, A2AError]] = {}
        self._lock = threading.Lock()
        #: The latest fetch of each card, and until when it is worth waiting for.
        self._fetches: dict[Client, tuple[futures.Future[None], float]] = {}
        for agent in as_list(agents):
            self.add(agent)

    def add(self, agent: str | AgentCard | Client, **options: Any) -> Client:
        """Add an agent, last in preference."""
        client = (
            agent if isinstance(agent, Client) else Client(agent, **{**self._options, **options})
        )
        self._agents.append(client)
        return client

    def remove(self, agent: Client) -> None:
        """Forget an agent."""
        self._agents.remove(agent)
        self._fetches.pop(agent, None)
        self._failures.pop(agent, None)

    def __iter__(self) -> Iterator[Client]:
        return iter(self._agents[:])

    @property
    def down(self) -> dict[Client, A2AError]:
        """The agents that could not be reached in the last 30 seconds, with the reason."""
        since = time.monotonic() - _DOWN_SECONDS
        return {agent: error for agent, (at, error) in self._failures.copy().items() if at > since}

    def find(
        self,
        *,
        skill: str | None = None,
        tag: str | None = None,
        input_mode: str | None = None,
        output_mode: str | None = None,
    ) -> list[Client]:
        """The agents with a skill that fits everything given. Those that are down come last.

        Cards are fetched again once their caching headers say so.
        """
        agents, down = list(self), self.down
        matches = partial(_has_skill, skill, tag, input_mode, output_mode)
        self._refresh([agent for agent in agents if agent not in down])
        # Those that were down may be back, and are worth the wait only if nobody else fits.
        if not any(map(matches, agents)):
            self._refresh([agent for agent in agents if agent in down])
        return sorted(filter(matches, agents), key=self.down.__contains__)

    def send(
        self,
        content: Content | Message,
        *,
        skill: str | None = None,
        tag: str | None = None,
        allow_rerun: bool = False,
        **options: Unpack[MessageOptions],
    ) -> Answer:
        """Send to the first matching agent that takes the message, and wait for its result.

        The next agent is tried only if this one surely did not run the work. With
        ``allow_rerun``, it is tried after any error, and after a task that failed or was rejected.
        """
        named: SendOptions = {**options, "skill": skill}

        def attempt(agent: Client, has_fallback: bool) -> Task | Message:
            return self._tracked(
                agent,
                partial(
                    exchanges.send, agent._connection, content, named, has_fallback=has_fallback
                ),
            )

        agents = self.find(skill=skill, tag=tag)
        while allow_rerun and len(agents) > 1:
            agent = agents.pop(0)
            with suppress(A2AError):
                result = attempt(agent, True)
                if result.state not in (TaskState.FAILED, TaskState.REJECTED):
                    return Answer(agent, result)
        return Answer(*first_to_take(agents, attempt))

    def ask_all(
        self,
        content: Content | Message,
        *,
        timeout: float,
        skill: str | None = None,
        tag: str | None = None,
        **options: Unpack[MessageOptions],
    ) -> list[Answer]:
        """Send to every matching agent at once, and return an answer for each within ``timeout``.

        A task that is not done by then is canceled, which gets half a second more, and its answer
        holds a ``DeadlineError``.
        """
        named: SendOptions = {**options, "skill": skill}
        deadline = time.monotonic() + timeout
        wait = checked_timeout(timeout + _CANCEL_SECONDS if timeout >= 0 else timeout)

        def matches(agent: Client) -> bool:
            return not (skill or tag) or _has_skill(skill, tag, None, None, agent)

        def ask(agent: Client) -> Answer | None:
            # Each on its own, so that one agent's slow card takes no time from the others.
            self._refresh([agent] if skill or tag else [])
            if not matches(agent) or time.monotonic() > deadline + _CANCEL_SECONDS:
                return None
            try:
                call = partial(_ask_by, deadline, agent, content, named)
                return Answer(agent, self._tracked(agent, call))
            except A2AError as error:
                return Answer(agent, error=error)

        asked = {agent: in_background(partial(ask, agent), "registry") for agent in self}
        futures.wait(asked.values(), wait)
        late = DeadlineError(f"The agent gave no result within {timeout:g} seconds.")
        answers = {agent: each.done() and each.result() for agent, each in asked.items()}
        return [
            answer or Answer(agent, error=late)
            for agent, answer in answers.items()
            if answer or matches(agent)
        ]

    def close(self) -> None:
        """Close every client."""
        for agent in self:
            agent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _refresh(self, agents: list[Client]) -> None:
        """Fetch the stale cards at once. One that hangs is waited for only the first time."""
        stale = [agent for agent in agents if not agent._connection.card_is_fresh]
        with self._lock:
            for agent in stale:
                if agent not in self._fetches or self._fetches[agent][0].done():
                    fetch = in_background(partial(self._fetch_card, agent), "registry")
                    self._fetches[agent] = fetch, time.monotonic() + _CARD_SECONDS
            fetches = {agent: self._fetches[agent] for agent in stale}
        for agent, (fetch, deadline) in fetches.items():
            try:
                fetch.result(deadline - time.monotonic())
            except TimeoutError:
                slow = DeadlineError(f"The card did not come within {_CARD_SECONDS} seconds.")
                self._failures[agent] = (time.monotonic(), slow)

    def _fetch_card(self, agent: Client) -> None:
        try:
            agent._connection.card(revalidate=True)
            self._failures.pop(agent, None)
        except A2AError as error:
            self._failures[agent] = (time.monotonic(), error)

    def _tracked(self, agent: Client, call: Callable[[], T]) -> T:
        try:
            result = call()
        except (TransportError, UnavailableError) as error:
            if not isinstance(error, DeadlineError):
                self._failures[agent] = (time.monotonic(), error)
            raise
        self._failures.pop(agent, None)
        return result


def _ask_by(
    deadline: float, agent: Client, content: Content | Message, options: SendOptions
) -> Task | Message:
    accepted = exchanges.send(
        agent._connection, content, options, blocking=False, has_fallback=True
    )
    try:
        return agent.wait(accepted, max(deadline - time.monotonic(), 0))
    except DeadlineError:
        if isinstance(accepted, Task):
            with suppress(A2AError):
                agent.cancel(accepted)
        raise


def _has_skill(
    skill_id: str | None,
    tag: str | None,
    input_mode: str | None,
    output_mode: str | None,
    agent: Client,
) -> bool:
    def covers(modes: list[str], wanted: str | None) -> bool:
        return wanted is None or any(
            mode_covers(m, wanted) or mode_covers(wanted, m) for m in modes
        )

    card = agent._connection.known_card
    return card is not None and any(
        skill_id in (None, skill.id)
        and (tag is None or tag.casefold() in map(str.casefold, skill.tags))
        and covers(skill.input_modes or card.default_input_modes, input_mode)
        and covers(skill.output_modes or card.default_output_modes, output_mode)
        for skill in card.skills or [AgentSkill(id="")]
    )
