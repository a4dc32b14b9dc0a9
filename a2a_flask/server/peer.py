"""The caller's end of an HTTP connection: whether it stalls, and whether it has hung up.

WSGI tells of neither, so this works on the socket, which gunicorn and Werkzeug hand over.
"""

import io
import select
import socket
import ssl
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Final

from flask import Flask
from werkzeug.exceptions import RequestTimeout

from ..hosting.concurrency import unpatched
from ..hosting.stalls import Stalls, Transfer
from .site import Site

#: The WSGI key of a function that says whether the caller has hung up.
HUNG_UP: Final = "a2a_flask.hung_up"
_PEER: Final = "a2a_flask.peer"

# A deadline is for a whole read or write, so a slow caller must not be given a large one.
_READ_BYTES: Final = 64 * 1024
_WRITE_BYTES: Final = 256 * 1024
_CORK: Final = getattr(socket, "TCP_CORK", 0)
_STOPPED_SENDING: Final = getattr(select, "POLLRDHUP", 0)


def watch_request(site: Site, environ: dict[str, Any]) -> None:
    """Put a deadline on each read of the body. It comes before any hook, which may read it."""
    if connection := environ.get("gunicorn.socket") or environ.get("werkzeug.socket"):
        stalls = site.serving().stalls
        peer = environ[_PEER] = _Peer(connection, environ["SERVER_PROTOCOL"], stalls)
        environ[HUNG_UP] = peer.has_hung_up
        environ["wsgi.input"] = _Upload(environ["wsgi.input"], Transfer(stalls, connection))


def watch_replies(app: Flask) -> None:
    """Put a deadline on each write of a watched request's reply, whatever hooks make of it."""
    respond = app.wsgi_app

    def watched(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        body = respond(environ, start_response)
        peer: _Peer | None = environ.get(_PEER)
        return peer.deliver(body) if peer else body

    app.wsgi_app = watched  # type: ignore[method-assign]


class _Peer:
    def __init__(self, connection: Any, protocol: str, stalls: Stalls) -> None:
        self._connection = connection
        self._protocol = protocol
        self._stalls = stalls
        self._probed = False

    def deliver(self, body: Iterable[bytes]) -> Iterable[bytes]:
        return _Download(
            body, self._connection, Transfer(self._stalls, self._connection, writes=True)
        )

    def has_hung_up(self) -> bool:
        """Return whether nobody waits for the reply. Ask only before any of it is written."""
        if not hasattr(select, "poll"):
            return False
        poll = unpatched("select", "poll")()
        poll.register(self._connection, _STOPPED_SENDING)
        events = [event for _, event in poll.poll(0)]
        if events == [_STOPPED_SENDING]:
            return not self._may_still_read()
        return bool(events)

    def _may_still_read(self) -> bool:
        """A caller may close only its sending half. One that is gone answers a write by a reset."""
        if self._protocol != "HTTP/1.1" or isinstance(self._connection, ssl.SSLSocket):
            return False
        if not self._probed:
            self._probed = True
            try:
                with Transfer(self._stalls, self._connection, writes=True):
                    self._connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            except OSError:
                return False
        return True


class _Upload(io.RawIOBase):
    def __init__(self, source: Any, transfer: Transfer) -> None:
        self._source = source
        self._transfer = transfer

    def readinto(self, buffer: Any) -> int:
        try:
            with self._transfer:
                data = self._source.read(min(len(buffer), _READ_BYTES))
        finally:
            if self._transfer.was_cut_off:
                raise RequestTimeout("The body came too slowly, or stopped coming")
        buffer[: len(data)] = data
        return len(data)


class _Download:
    def __init__(self, body: Iterable[bytes], connection: Any, transfer: Transfer) -> None:
        self._body = body
        self._slices = _in_slices(body, connection, transfer)

    def __iter__(self) -> Iterator[bytes]:
        return self._slices

    def close(self) -> None:
        self._slices.close()
        if close := getattr(self._body, "close", None):
            close()


def _in_slices(
    body: Iterable[bytes], connection: Any, transfer: Transfer
) -> Generator[bytes, None, None]:
    # The server writes the headers by themselves, and a packet costs more than its bytes.
    holding = _hold_packets(connection, True)
    for piece in body:
        transfer.held_bytes = len(piece)
        for start in range(0, len(piece), _WRITE_BYTES):
            with transfer:
                yield piece[start : start + _WRITE_BYTES]
            holding = holding and _hold_packets(connection, False)
        del piece  # an idle stream holds none
    if holding:
        _hold_packets(connection, False)


def _hold_packets(connection: Any, hold: bool) -> bool:
    """Return whether they are now held. Only Linux can, and only for TCP."""
    if not _CORK:
        return False
    try:
        connection.setsockopt(socket.IPPROTO_TCP, _CORK, hold)
    except OSError:
        return False
    return hold
