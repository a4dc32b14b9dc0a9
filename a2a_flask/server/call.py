"""One authenticated request to an agent, whatever binding it came by."""

import ipaddress
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Final

from flask import Request
from werkzeug.sansio.utils import get_current_url

from ..hosting.concurrency import Slots
from ..hosting.sockets import HUNG_UP
from ..protocol import operations as op
from ..protocol.errors import (
    ExtensionSupportRequiredError,
    InvalidParamsError,
    UnavailableError,
    VersionNotSupportedError,
)
from ..runtime.budget import LIGHT_BYTES, Loan
from ..store.records import Scope
from ..tracing import TRACE_HEADERS
from .auth import authenticate
from .site import Mount

MAX_ID_LENGTH: Final = 255
MAX_REFERENCES: Final = 100
#: The WSGI key of a request that stands for a gRPC call, whose host is made up.
NOT_HTTP: Final = "a2a_flask.not_http"

#: Two strangers may well choose the same id, if it is shorter than this.
_SHORTEST_ANONYMOUS_ID: Final = 16
_PROXY_HEADERS: Final = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP")
_VERSION: Final = re.compile(r"[0-9]{1,4}\.[0-9]{1,4}")


def check_ids(ids: dict[str, str]) -> None:
    if max(map(len, ids.values()), default=0) > MAX_ID_LENGTH:
        too_long = [path for path, value in ids.items() if len(value) > MAX_ID_LENGTH]
        problem = f"may have at most {MAX_ID_LENGTH} characters"
        raise InvalidParamsError(violations=dict.fromkeys(too_long, problem))


def check_history_length(length: int | None, path: str = "historyLength") -> None:
    if length is not None and length < 0:
        raise InvalidParamsError(violations={path: "must not be negative"})


def take_slot(*pools: Slots) -> Slots:
    """Return the pool that has given a place to a request that is to wait.

    A waiting request holds a connection. Past gunicorn's limit, even a cancel would hang.
    """
    for slots in pools:
        if slots.take():
            return slots
    raise UnavailableError("Too many requests are waiting here; try again shortly", retry_after=1)


def _wsgi_key(header: str) -> str:
    return "HTTP_" + header.upper().replace("-", "_")


_KEYS: Final = {
    header: _wsgi_key(header)
    for header in (
        op.VERSION_HEADER,
        op.EXTENSIONS_HEADER,
        op.LEGACY_EXTENSIONS_HEADER,
        op.DEPTH_HEADER,
        op.IDEMPOTENCY_HEADER,
        op.RESUME_HEADER,
        *TRACE_HEADERS,
    )
}


def _header(request: Request, name: str) -> str:
    # request.headers would raise and catch an HTTPException for each one that is missing.
    value: str = request.environ.get(_KEYS[name], "")
    return value.strip()


def asked_version(request: Request) -> str:
    """Empty if the request names none."""
    asked = _header(request, op.VERSION_HEADER) or request.args.get(op.VERSION_HEADER, "")
    return op.minor_version(asked)


class Call:
    """A request, as the operations see it. Making one authenticates it, before any body is read."""

    def __init__(self, mount: Mount, request: Request) -> None:
        self.mount = mount
        self.agent = mount.agent
        self.request = request
        self.runtime = mount.site.serving()
        self.caller = authenticate(mount.agent.authenticators, request)
        self.version = op.VERSION
        #: The memory for a large body. The turn that it starts holds on to it too.
        self.loan: Loan | None = None
        self.trace = {
            name: text[:512] for name in TRACE_HEADERS if (text := _header(request, name))
        }
        self._declared = mount.agent.card.capabilities.extensions
        #: The extensions that are both asked for and declared.
        self.extensions: list[str] = []
        self.asked_extensions: Collection[str] = ()
        if asked := (
            _header(request, op.EXTENSIONS_HEADER) or _header(request, op.LEGACY_EXTENSIONS_HEADER)
        ):
            uris = self.asked_extensions = {uri.strip() for uri in asked.split(",")}
            self.extensions = [each.uri for each in self._declared if each.uri in uris]

    def make_room(self, size: int) -> None:
        """Wait until the process has this many bytes of memory for the request. Then ``close``."""
        runtime = self.runtime
        if size <= LIGHT_BYTES:
            return
        self.loan = runtime.body_budget.borrow(size, timeout=0)
        while self.loan is None:
            if runtime.drain.begun:
                raise UnavailableError("This worker is shutting down; try again", retry_after=1)
            self.check_caller()
            slots = take_slot(runtime.stream_slots)
            try:
                self.loan = runtime.body_budget.borrow(size, timeout=1)
            finally:
                slots.release()

    def check_caller(self) -> None:
        """Raise if the caller has hung up, so that its place is freed."""
        if (hung_up := self.request.environ.get(HUNG_UP)) and hung_up():
            raise UnavailableError("The caller has hung up")

    def close(self) -> None:
        if self.loan:
            self.loan.release()

    def scope(self, tenant: str) -> Scope:
        return Scope(self.agent.id, tenant, self.caller)

    def refuse_common_ids(self, ids: dict[str, str | None]) -> None:
        """Anonymous callers are all one caller, so only their ids keep them apart."""
        if self.caller or self.runtime.settings.open_task_list:
            return
        short = [path for path, each in ids.items() if each and len(each) < _SHORTEST_ANONYMOUS_ID]
        if short and not self._is_from_this_machine():
            problem = (
                f"must have at least {_SHORTEST_ANONYMOUS_ID} characters from an anonymous caller, "
                "or a stranger could choose the same. Send a UUID; or have the server "
                "authenticate its callers, or set A2A_OPEN_TASK_LIST if they may share tasks"
            )
            raise InvalidParamsError(violations=dict.fromkeys(short, problem))

    def _is_from_this_machine(self) -> bool:
        if any(name in self.request.headers for name in _PROXY_HEADERS):
            return False
        try:
            address = ipaddress.ip_address(self.request.remote_addr or "")
        except ValueError:  # a Unix socket, which as a rule has a proxy at its other end
            return False
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    def settle_version(self, implied: str, offered: Collection[str]) -> None:
        """``implied`` is the version that the method or path belongs to."""
        enabled = self.mount.site.settings.versions
        # To the specification, no version means 0.3. We guess only where 0.3 is served.
        unnamed = implied if op.LEGACY_VERSION in enabled else op.LEGACY_VERSION
        asked = asked_version(self.request)
        version = asked or unnamed
        if version not in enabled or version not in offered:
            shown = version if _VERSION.fullmatch(version) else "That version"
            problem = f"{shown} is not served here" if asked else "No version was named"
            raise VersionNotSupportedError(
                f"{problem}. Send the header {op.VERSION_HEADER}: {op.VERSION}",
                metadata={"supportedVersions": ",".join(v for v in enabled if v in offered)},
            )
        self.version = version

    def require_extensions(self) -> None:
        missing = [e.uri for e in self._declared if e.required and e.uri not in self.extensions]
        if missing:
            raise ExtensionSupportRequiredError(
                f"This agent requires the header {op.EXTENSIONS_HEADER}: {','.join(missing)}",
                metadata={"extensions": ",".join(missing)},
            )

    @property
    def response_headers(self) -> dict[str, str]:
        legacy = self.version == op.LEGACY_VERSION
        name = op.LEGACY_EXTENSIONS_HEADER if legacy else op.EXTENSIONS_HEADER
        return {name: ",".join(self.extensions)} if self.extensions else {}

    @property
    def idempotency_key(self) -> str | None:
        # The IETF draft quotes the value; most clients do not.
        key = _header(self.request, op.IDEMPOTENCY_HEADER).strip('"')
        if key:
            check_ids({op.IDEMPOTENCY_HEADER: key})
        return key or None

    @property
    def depth(self) -> int:
        given = _header(self.request, op.DEPTH_HEADER)
        return int(given) if re.fullmatch("[0-9]{1,9}", given) else 0

    @property
    def last_event_id(self) -> int | None:
        given = _header(self.request, op.RESUME_HEADER)
        return int(given) if re.fullmatch("[0-9]{1,18}", given) else None

    @property
    def address(self) -> str:
        """The agent's URL as this caller reached it. Empty if the settings give it, or for gRPC."""
        if self.runtime.settings.public_url or NOT_HTTP in self.request.environ:
            return ""
        return self.root_url + self.mount.prefix

    @property
    def root_url(self) -> str:
        return _root_url(self.request.scheme, self.request.host, self.request.root_path)


@lru_cache(maxsize=16)  # werkzeug takes 2% of a send to put one together
def _root_url(scheme: str, host: str, root_path: str) -> str:
    return get_current_url(scheme, host, root_path).rstrip("/")
