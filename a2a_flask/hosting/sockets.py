"""The caller's end of an HTTP connection: whether it stalls, and whether it has hung up.

WSGI tells of neither, so this works on the socket, which gunicorn and Werkzeug hand over. A caller
that stops sending or reading would otherwise hold its connection for ever.
"""

import io
import os
import select
import socket
import ssl
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any, Final

from flask import Flask
from werkzeug.exceptions import RequestTimeout

from .concurrency import Slots, unpatched

#: The WSGI key of a function that says whether the caller has hung up.
HUNG_UP: Final = "a2a_flask.hung_up"
_PEER: Final = "a2a_flask.peer"

# A deadline is for a whole read or write, so a slow caller must not be given a large one.
_READ_BYTES: Final = 64 * 1024
_WRITE_BYTES: Final = 256 * 1024
_STOPPED_SENDING: Final = getattr(select, "POLLRDHUP", 0)

#: How often ``Stalls.look`` is to be called.
LOOK_SECONDS: Final = 0.25

_CROWDED_PATIENCE_SECONDS: Final = 3
_LEAST_SHARE: Final = 25
_BYTES_A_PLACE: Final = 1024 * 1024


class Stalls:
    """Cuts off a caller that keeps one read or write waiting for too long.

    That is ``patience`` seconds, but only a few when the stalled callers exceed their share: half
    of the places that streams leave free. Time is counted in looks, so that no caller is blamed
    for a while in which the process itself stood still.
    """

    def __init__(self, patience: float, stream_slots: Slots) -> None:
        #: Each transfer under way, and the look at which it began, the oldest first.
        self.transfers: dict[_Transfer, int] = {}
        self.looks = 0
        self._patience = patience
        self._stream_slots = stream_slots

    def look(self) -> None:
        self.looks += 1
        stalled = []
        for transfer, began in self.transfers.copy().items():
            seconds = (self.looks - began - 1) * LOOK_SECONDS
            if seconds >= self._patience:
                transfer.cut_off()
            elif seconds >= _CROWDED_PATIENCE_SECONDS:
                stalled.append(transfer)
        excess = (
            sum(transfer.places for transfer in stalled)
            - _LEAST_SHARE
            - self._stream_slots.free // 2
        )
        # The last is spared, so that no reply is too large for a slow reader.
        for transfer in stalled[:-1]:
            if excess > 0:
                excess -= transfer.places
                transfer.cut_off()


class _Transfer:
    """A context manager for each read from one caller, or for each write to it."""

    def __init__(self, stalls: Stalls, connection: Any, *, writes: bool = False) -> None:
        #: The memory that a stall would tie up.
        self.held_bytes = 0
        self.was_cut_off = False
        self._stalls = stalls
        self._connection = connection
        # A caller that stops sending can still be told why it is refused.
        self._ending = socket.SHUT_RDWR if writes else socket.SHUT_RD

    @property
    def places(self) -> int:
        return 1 + self.held_bytes // _BYTES_A_PLACE

    def __enter__(self) -> None:
        self._stalls.transfers[self] = self._stalls.looks

    def __exit__(self, *_: object) -> None:
        del self._stalls.transfers[self]

    def cut_off(self) -> None:
        self.was_cut_off = True
        # Not the connection's own shutdown: with TLS, that goes on in the clear.
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as bare:
            bare.shutdown(self._ending)


def watch_request(environ: dict[str, Any], get_stalls: Callable[[], Stalls]) -> None:
    """Put a deadline on each read of the body. It comes before any hook, which may read it."""
    if connection := environ.get("gunicorn.socket") or environ.get("werkzeug.socket"):
        stalls = get_stalls()
        peer = environ[_PEER] = _Peer(connection, environ["SERVER_PROTOCOL"], stalls)
        environ[HUNG_UP] = peer.has_hung_up
        environ["wsgi.input"] = _Upload(environ["wsgi.input"], _Transfer(stalls, connection))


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
        return _Download(body, _Transfer(self._stalls, self._connection, writes=True))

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
                with _Transfer(self._stalls, self._connection, writes=True):
                    self._connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            except OSError:
                return False
        return True


class _Upload(io.RawIOBase):
    def __init__(self, source: Any, transfer: _Transfer) -> None:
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
    def __init__(self, body: Iterable[bytes], transfer: _Transfer) -> None:
        self._body = body
        self._slices = _in_slices(body, transfer)

    def __iter__(self) -> Iterator[bytes]:
        return self._slices

    def close(self) -> None:
        self._slices.close()
        if close := getattr(self._body, "close", None):
            close()


def _in_slices(body: Iterable[bytes], transfer: _Transfer) -> Generator[bytes, None, None]:
    for piece in body:
        transfer.held_bytes = len(piece)
        for start in range(0, len(piece), _WRITE_BYTES):
            with transfer:
                yield piece[start : start + _WRITE_BYTES]
        del piece  # an idle stream holds none
