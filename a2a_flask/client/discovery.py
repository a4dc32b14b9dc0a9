"""Fetching an agent's card, and keeping it for as long as its headers allow."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import urljoin, urlsplit

from werkzeug.datastructures import ResponseCacheControl
from werkzeug.http import parse_cache_control_header

from ..protocol import legacy
from ..protocol.card import CARD_PATH, AgentCard
from ..protocol.codec import load
from ..protocol.errors import InvalidAgentResponseError, InvalidParamsError, TransportError
from ..protocol.operations import VERSION, VERSION_HEADER
from ..protocol.signing import Jwk, verify_card
from .http import Http, Reply, seconds_until

_DEFAULT_FRESHNESS: Final = 300
_MAX_REDIRECTS: Final = 5
#: A card is static; an agent that thinks for minutes still serves it at once.
_READ_SECONDS: Final = 30


@dataclass
class FetchedCard:
    card: AgentCard
    url: str
    validators: dict[str, str]
    fresh_until: float


def read_card(document: Any, trusted_keys: Sequence[Jwk] | None) -> AgentCard:
    try:
        card = load(AgentCard, legacy.upgrade_card(document))
    except InvalidParamsError as error:
        raise InvalidAgentResponseError(f"That is not an agent card. {error}") from None
    return card if trusted_keys is None else verify_card(document, trusted_keys)


class Discovery:
    def __init__(
        self,
        url: str,
        http: Http,
        headers: Mapping[str, str],
        auths: Sequence[Any],
        trusted_keys: Sequence[Jwk] | None,
    ) -> None:
        self._url = url
        self._http = http
        self._headers = {**headers, VERSION_HEADER: VERSION, "Accept": "application/json"}
        #: Tried in turn. A card is public as a rule, so a token is shown only after a refusal.
        self._auths = auths
        self._trusted_keys = trusted_keys

    def fetch(self, known: FetchedCard | None = None) -> FetchedCard:
        if known:
            reply = self._get(known.url, known.validators)
            if reply.status == 304:
                reply.close()
                return FetchedCard(known.card, known.url, known.validators, _fresh_until(reply))
            return self._read(reply, known.url)
        for url, at_root in self._places():
            reply = self._get(url, {})
            if reply.status in (404, 405):
                reply.close()
                continue
            fetched = self._read(reply, url)
            # The site's own card will do only if it is the card of the endpoint that was named.
            paths = [interface.url.rstrip("/") for interface in fetched.card.supported_interfaces]
            named = urlsplit(self._url).path.rstrip("/")
            if not at_root or any(path.endswith(named) for path in paths):
                return fetched
        where = urlsplit(next(self._places())[0])._replace(query="").geturl()
        raise TransportError(f"There is no agent card at {where}.", maybe_delivered=False)

    def _places(self) -> Iterator[tuple[str, bool]]:
        parts = urlsplit(self._url)._replace(fragment="")
        base = parts.path.rstrip("/")
        if base.endswith(".json"):
            yield parts.geturl(), False
            return
        for prefix in dict.fromkeys((base, "")):
            for path in (CARD_PATH, legacy.CARD_PATH):
                yield parts._replace(path=prefix + path).geturl(), prefix != base

    def _get(self, url: str, validators: Mapping[str, str]) -> Reply:
        http, auths = self._http, list(self._auths)
        seconds = min(http.timeout[1] or _READ_SECONDS, _READ_SECONDS)
        for _ in range(_MAX_REDIRECTS + len(auths)):
            reply = http.send(
                http.prepare("GET", url, {**self._headers, **validators}, auths[0]), seconds
            )
            if reply.status in (401, 403) and len(auths) > 1:
                del auths[0]
            elif reply.status in (301, 302, 303, 307, 308) and "Location" in reply.headers:
                url = urljoin(url, reply.headers["Location"])
            else:
                return reply
            reply.close()
        raise TransportError(
            "The agent's card is behind too many redirects.", maybe_delivered=False
        )

    def _read(self, reply: Reply, url: str) -> FetchedCard:
        if reply.status != 200:
            reply.close()
            raise reply.http_error()
        conditions = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
        validators = {ask: reply.headers[h] for h, ask in conditions.items() if h in reply.headers}
        card = read_card(reply.json(), self._trusted_keys)
        return FetchedCard(card, url, validators, _fresh_until(reply))


def _fresh_until(reply: Reply) -> float:
    headers = reply.headers
    control = parse_cache_control_header(headers.get("Cache-Control"), cls=ResponseCacheControl)
    seconds: float = _DEFAULT_FRESHNESS
    if control.no_cache or control.no_store:
        seconds = 0
    elif control.max_age is not None:
        seconds = min(control.max_age, 10**9) - (seconds_until(headers.get("Age")) or 0)
    elif "Expires" in headers:
        seconds = seconds_until(headers["Expires"]) or 0
    return time.monotonic() + seconds
