"""Callers that stop sending or reading, each of which would hold a connection for ever."""

import os
import socket
from contextlib import suppress
from typing import Any, Final

from .concurrency import Slots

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
        self.transfers: dict[Transfer, int] = {}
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


class Transfer:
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
