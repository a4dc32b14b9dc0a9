"""A credential that renews itself: OAuth 2.0's client credentials flow."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeVar

import requests
from requests.auth import AuthBase

from ..extras import require
from ..protocol.errors import TransportError, UnauthenticatedError, rebuild
from .credentials import Origin, checked_token
from .http import seconds_until, transport_error
from .options import as_list
from .retry import Backoff

T = TypeVar("T")

_TIMEOUT: Final = 30
#: A token is replaced this long before it expires, or halfway through a shorter life.
_MARGIN_SECONDS: Final = 60
#: The errors of RFC 6749 that stand for a 500 and a 503.
_PASSING: Final = ("server_error", "temporarily_unavailable")


class _BusyError(TransportError):
    """The token server has answered, and may give a token later."""


class ClientCredentials(AuthBase):
    """A client's ``auth`` that gets its token from an OAuth 2.0 server, and keeps it fresh.

    The token is replaced a minute before it expires. If the agent refuses it, the call is tried
    once more with a new one. A token server that is busy is asked again within the client's
    ``retry_for``, as its ``Retry-After`` says. Threads and clients may share one. It needs the
    ``oauth`` extra.

    :param token_url: The only address that gets the id and secret, by HTTP Basic.
    :param scopes: The scopes to ask for.
    :param parameters: More fields for the token request, such as ``audience``.
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        *,
        scopes: Iterable[str] = (),
        **parameters: str,
    ) -> None:
        require("oauth", "authlib")
        if not token_url.startswith(("http://", "https://")):
            raise ValueError("A token URL must start with http:// or https://.")
        self._origin = Origin.of(token_url)
        self._url = token_url
        self._client = client_id, client_secret
        self._scope = " ".join(as_list(scopes)) or None
        self._parameters: dict[str, Any] = parameters
        self._lock = threading.Lock()
        self._token = ""
        self._fresh_until = 0.0

    def __call__(self, request: Any) -> Any:
        request.headers["Authorization"] = f"Bearer {self._current()}"
        return request

    def _current(self, refused: str | None = None) -> str:
        # Of many calls that were refused one token, only the first fetches another.
        with self._lock:
            if self._token == refused or time.monotonic() >= self._fresh_until:
                self._token, lifetime = self._fetch()
                self._fresh_until = time.monotonic() + max(lifetime - _MARGIN_SECONDS, lifetime / 2)
            return self._token

    def _fetch(self) -> tuple[str, float]:
        from authlib.integrations.requests_client import OAuth2Session, OAuthError

        server, retry_after = f"The token server {self._origin}", None

        def check_status(response: requests.Response) -> requests.Response:
            nonlocal retry_after
            retry_after = seconds_until(response.headers.get("Retry-After"))
            if response.status_code == 429 or response.status_code >= 500:
                raise _BusyError(f"{server} failed with HTTP {response.status_code}.")
            return response

        try:
            with OAuth2Session(*self._client, scope=self._scope) as session:
                session.register_compliance_hook("access_token_response", check_status)
                granted = session.fetch_token(
                    self._url,
                    grant_type="client_credentials",
                    timeout=_TIMEOUT,
                    allow_redirects=False,
                    **self._parameters,
                )
            lifetime = float(granted.get("expires_in") or "inf")
            return checked_token(granted["access_token"]), lifetime
        except OAuthError as error:
            refusal = f"{server} says {error.error}"
            if error.error not in _PASSING:
                raise rebuild(UnauthenticatedError, refusal, None) from None
            failure: TransportError = _BusyError(refusal)
        except _BusyError as error:
            failure = error
        except (requests.HTTPError, ValueError, KeyError, TypeError, AttributeError):
            failure = TransportError(f"{server} sent no token.", permanent=True)
        except requests.RequestException as error:
            failure = transport_error(error, self._origin)
        failure.maybe_delivered = False  # to the agent
        failure.retry_after = retry_after
        raise failure


def await_token(auth: Any, seconds: float) -> None:
    """Wait out a busy token server, ahead of a call that is not tried again."""
    backoff = Backoff(seconds)
    while isinstance(auth, ClientCredentials):
        try:
            auth._current()
            return
        except _BusyError as error:
            if not backoff.wait(error.retry_after):
                raise


def renewing(auth: Any, attempt: Callable[[], T]) -> T:
    """Make a call. If the agent refuses a token that can be replaced, make it once more."""
    if not isinstance(auth, ClientCredentials):
        return attempt()
    token = auth._current()
    try:
        return attempt()
    except UnauthenticatedError:
        auth._current(refused=token)
        return attempt()
