"""Sending to Celery's broker: in bounded time, and to whichever of its addresses answers.

Celery's own pool of connections does neither. It waits for ever on a broker that is silent.
"""

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Final

from ..hosting.concurrency import in_background

logger = logging.getLogger("a2a_flask")

_CONNECTIONS: Final = 8
_DEFAULT_TIMEOUT_SECONDS: Final = 4
_PROBE_SECONDS: Final = 1


class Broker:
    """This process's connections to a Celery app's broker, and whether that is known to work."""

    def __init__(self, celery: Any) -> None:
        self._celery = celery
        self._timeout = celery.conf.broker_connection_timeout or _DEFAULT_TIMEOUT_SECONDS
        #: None until it has been tried.
        self._works: bool | None = None
        self._address_in_use = 0
        self._idle: deque[Any] = deque()
        self._slots = threading.Semaphore(_CONNECTIONS)
        self._lock = threading.Lock()
        self._probe: Future[bool] | None = None
        self._last_failure = 0.0

    def is_reachable(self) -> bool:
        """Whether the broker works. If it last did not, look again, but wait little for that."""
        if self._works:
            return True
        with self._lock:
            rested = time.monotonic() - self._last_failure > _PROBE_SECONDS
            if self._probe is None or (self._probe.done() and rested):
                self._probe = in_background(partial(self._on_any_address, lambda _: None), "broker")
        wait([self._probe], None if self._works is None else _PROBE_SECONDS)
        return bool(self._works)

    def send(self, name: str, arguments: tuple[str, ...], **options: object) -> bool:
        """Send a task's message. False if the broker did not take it."""

        def publish(connection: Any) -> None:
            self._celery.send_task(name, arguments, connection=connection, retry=False, **options)

        with self._slots:
            # Those that queued up behind a failure need not each wait for one of their own.
            if self._works is False:
                return False
            with suppress(Exception):  # None is idle, or the broker has dropped it since.
                self._use(self._idle.pop(), publish)
                return True
            return self._on_any_address(publish)

    def _on_any_address(self, work: Callable[[Any], None]) -> bool:
        """Do ``work`` on a new connection, trying first the address that worked last."""
        count, first = len(self._celery.connection_for_write().alt) or 1, self._address_in_use
        failures = []
        for address in [*range(first, count), *range(first)]:
            connection = self._connection_to(address)
            try:
                self._use(connection, work)
            except Exception as error:
                where = connection.as_uri(include_password=False)
                failures.append(f"{where} ({type(error).__name__})")
            else:
                self._works, self._address_in_use = True, address
                return True
        self._works, self._last_failure = False, time.monotonic()
        logger.error(
            "Cannot reach the Celery broker at %s. Accepted tasks wait until it is back.",
            " or ".join(failures),
        )
        return False

    def _connection_to(self, address: int) -> Any:
        theirs = self._celery.conf.broker_transport_options
        options = {
            "socket_timeout": self._timeout,
            "socket_connect_timeout": self._timeout,
            # Without this, AMQP has no reply to a message, and so no silence to notice.
            "confirm_publish": True,
            **theirs,
            # SQS reads only this. botocore would wait a minute, and then try again.
            "client-config": {
                "connect_timeout": self._timeout,
                "read_timeout": self._timeout,
                "retries": {"total_max_attempts": 1},
                **(theirs.get("client-config") or {}),
            },
        }
        connection = self._celery.connection_for_write(
            connect_timeout=self._timeout, transport_options=options
        )
        if address:
            connection.switch(connection.alt[address])
        return connection

    def _use(self, connection: Any, work: Callable[[Any], None]) -> None:
        try:
            connection.ensure_connection(max_retries=0)
            # py-amqp has no option for a timeout that also holds under gevent.
            if amqp_socket := getattr(connection.connection, "sock", None):
                amqp_socket.settimeout(self._timeout)
            work(connection)
        except Exception:
            _drop(connection)
            # They lead to the same place, and each would take as long to fail.
            with suppress(IndexError):
                while True:
                    _drop(self._idle.pop())
            raise
        self._idle.append(connection)


def _drop(connection: Any) -> None:
    """Close a connection without the goodbye, which a silent broker would not answer."""
    with suppress(Exception):
        # kombu makes this the whole process's default for a moment.
        connection.collect(socket_timeout=socket.getdefaulttimeout())
