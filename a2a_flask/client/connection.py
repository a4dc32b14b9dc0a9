"""One agent as the client reaches it: its card, and typed calls on an interface that answers."""

import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from .. import tracing
from ..protocol import operations as op
from ..protocol.card import RESUME_EXTENSION, AgentCard
from ..protocol.codec import load
from ..protocol.errors import (
    InvalidAgentResponseError,
    InvalidParamsError,
    TransportError,
    UnsupportedOperationError,
    rebuild,
)
from ..protocol.messages import Event, StreamResponse
from ..protocol.operations import Operation
from ..protocol.requests import GetExtendedAgentCardRequest
from ..protocol.signing import Jwk
from .credentials import Origin
from .discovery import Discovery, FetchedCard, read_card
from .http import Http
from .links import Link, Options, links_to
from .oauth import await_token, renewing
from .repairs.replies import repair_reply
from .repairs.streams import says_final
from .retry import with_retries
from .transports import JsonRpc, Source

T = TypeVar("T")

#: Any other header of a single call may be a credential.
_HARMLESS_HEADERS = {
    op.IDEMPOTENCY_HEADER,
    op.RESUME_HEADER,
    op.EXTENSIONS_HEADER,
    *tracing.TRACE_HEADERS,
    "baggage",
}


class Heard(NamedTuple):
    """An event, with what its stream said about it."""

    event: Event
    id: str | None = None
    #: The agent says that it has no more to send.
    final: bool = False


class Connection:
    """Fetches an agent's card, and makes calls on the first of its interfaces that answers."""

    def __init__(self, source: Discovery | AgentCard, http: Http, options: Options) -> None:
        self.options = options
        self._source = source
        self.http = http
        self._fetching = threading.Lock()
        self._linking = threading.Lock()
        self._fetched: FetchedCard | None = None
        self._extended: AgentCard | None = None
        #: The card, and its links with the one that last answered first.
        self._linked: tuple[AgentCard, list[Link]] | None = None

    def card(self, *, revalidate: bool = False) -> AgentCard:
        """The public card. Fetched once; with ``revalidate``, again if its headers say so."""
        if isinstance(self._source, AgentCard):
            return self._source
        # A card that is known is not held up by a slow fetch of the next.
        if self._fetched and not revalidate:
            return self._fetched.card
        with self._fetching:
            known = self._fetched
            if known is None or (revalidate and not self.card_is_fresh):
                await_token(self.options.auth, self.options.retry_for)
                fetched = renewing(self.options.auth, partial(self._source.fetch, known))
                if known and fetched.card == known.card:
                    fetched.card = known.card
                elif known and fetched.card.version != known.card.version:
                    self._extended = None
                known = self._fetched = fetched
            return known.card

    @property
    def known_card(self) -> AgentCard | None:
        """The extended card if that has been fetched, or else the public one. Fetches nothing."""
        if isinstance(self._source, AgentCard):
            return self._extended or self._source
        return self._extended or (self._fetched.card if self._fetched else None)

    @property
    def card_is_fresh(self) -> bool:
        if self._fetched is None:
            return isinstance(self._source, AgentCard)
        return time.monotonic() < self._fetched.fresh_until

    @property
    def streams(self) -> bool:
        """Whether the agent offers streams, and the user wants them."""
        return bool(self.card().capabilities.streaming) and self.options.streaming

    @property
    def is_ours(self) -> bool:
        """Whether the agent is an a2a_flask server, whose replies need no second guessing."""
        return self.card().supports(RESUME_EXTENSION)

    @property
    def links(self) -> list[Link]:
        card = self.card()
        with self._linking:
            # Calls under way keep an old card's transport, whose channel closes with the last.
            if self._linked is None or self._linked[0] is not card:
                self._linked = card, links_to(card, self.http, self.options)
            return self._linked[1]

    def close(self) -> None:
        linked, self._linked = self._linked, None
        for link in linked[1] if linked else ():
            link.close()

    def retrying(self, attempt: Callable[[], T], *, repeatable: bool = True) -> T:
        """Try again after passing failures. An agent that was never reached is not waited for."""
        self.card()
        return with_retries(attempt, self.options.retry_for, repeatable=repeatable)

    def call(self, operation: Operation, request: Any) -> Any:
        """An operation that does no harm if it is repeated."""
        return self.retrying(lambda: self.call_once(operation, request, {}))

    def call_once(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> Any:
        document = self._document(operation, request, headers)
        return _loaded(operation.response, self._repaired(operation.response, document))

    def extended_card(self, trusted_keys: Sequence[Jwk] | None) -> AgentCard:
        request = GetExtendedAgentCardRequest()
        document = self.retrying(lambda: self._document(op.EXTENDED_CARD, request, {}))
        source = self._fetched.served_from if self._fetched else None
        card = self._extended = read_card(document, source, trusted_keys)
        return card

    def call_custom(self, method: str, params: Any) -> Any:
        def attempt(link: Link) -> Any:
            if not isinstance(link.transport, JsonRpc):
                problem = "Custom methods need binding='JSONRPC'."
                raise rebuild(UnsupportedOperationError, problem, None)
            return link.transport.call_custom(method, params, link.headers({}))

        def on_json_rpc() -> Any:
            links = [link for link in self.links if link.interface.protocol_binding == op.JSONRPC]
            return self._on_first_to_answer(links or self.links, attempt)

        return self.retrying(on_json_rpc, repeatable=False)

    def events(
        self,
        operation: Operation,
        request: Any,
        headers: Mapping[str, str],
        on_open: Callable[[Source], None],
    ) -> Generator[Heard, None, None]:
        """A stream's events. ``on_open`` is given the means to interrupt the reading."""

        def attempt(link: Link) -> tuple[Source, list[tuple[str | None, Any]]]:
            addressed = replace(request, tenant=link.interface.tenant)
            source = link.transport.open(operation, addressed, link.headers(headers))
            on_open(source)
            # A refusal shows only once the stream is read.
            return source, list(islice(source.events, 1))

        source, first = self._on_first_to_answer(self._links_for(headers), attempt)
        with closing(source.events):
            for event_id, document in chain(first, source.events):
                response = self._repaired(StreamResponse, document)
                yield Heard(_loaded(StreamResponse, response).event, event_id, says_final(response))

    def _repaired(self, model: type, document: Any) -> Any:
        return document if self.is_ours else repair_reply(model, document)

    def _document(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> Any:
        def attempt(link: Link) -> Any:
            addressed = replace(request, tenant=link.interface.tenant)
            return link.transport.call(operation, addressed, link.headers(headers))

        return self._on_first_to_answer(self._links_for(headers), attempt)

    def _links_for(self, headers: Mapping[str, str]) -> list[Link]:
        links, trust = self.links, self.http.trust
        if not headers.keys() - _HARMLESS_HEADERS:
            return links
        trust.require(links[0].origin, guarded=True)
        return [link for link in links if trust.covers(link.origin, guarded=True)]

    def _on_first_to_answer(self, links: list[Link], attempt: Callable[[Link], T]) -> T:
        """Go on to the next link only from one that surely got nothing."""
        refusals: dict[Origin, TransportError] = {}
        for link in links:
            if link.origin in refusals:
                continue
            try:
                result = renewing(self.options.auth, partial(attempt, link))
            except TransportError as error:
                if error.maybe_delivered or error.permanent:
                    raise
                refusals[link.origin] = error
                continue
            if refusals:
                self._prefer(link)
            return result
        raise next(iter(refusals.values()))

    def _prefer(self, link: Link) -> None:
        with self._linking:
            if self._linked:
                card, links = self._linked
                self._linked = card, sorted(links, key=lambda other: other is not link)


def _loaded(model: type[T], document: Any) -> T:
    try:
        return load(model, document)
    except InvalidParamsError as error:
        problems = error.message.removeprefix(f"{error.summary}: ")
        raise InvalidAgentResponseError(
            f"The agent sent a bad {model.__name__}: {problems}"
        ) from None
