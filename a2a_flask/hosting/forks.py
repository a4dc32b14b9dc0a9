"""What a child that a handler forks must leave behind, so that it does only its own work.

Threads end at a fork, but greenlets do not: the child would run every other turn again. And with
either, it would ignore TERM as its server does, and keep the callers' connections open.
"""

import _socket
import os
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, NoReturn

from greenlet import gettrace, settrace

from .concurrency import under_gevent

#: The process whose children are seen to. Theirs are their own affair.
_guarded_pid = 0
_served_at: set[object] = set()
#: The signal mask of a guarded process's thread, while that forks.
_mask: ContextVar[Iterable[int] | None] = ContextVar("a2a_flask.fork", default=None)
#: Were they collected, their greenlets would run their ``finally`` blocks.
_abandoned: list[object] = []


@cache
def expect_forks() -> None:
    """Register the hooks, which do nothing until a handler has run.

    Not left until then: a child runs hooks in the order of registration, and an earlier one that
    starts a thread would let the parent's greenlets run.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before, after_in_parent=_restore_mask, after_in_child=_in_child)


class Guard:
    """Goes around a handler. From the first on, every child of this process is seen to."""

    def __enter__(self) -> None:
        global _guarded_pid
        self._pid = os.getpid()
        if self._pid != _guarded_pid:
            _guarded_pid = self._pid
            if under_gevent():
                _refuse_process_pools()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if os.getpid() != self._pid:
            _end_child(error)


def withhold(listeners: Iterable[Any]) -> None:
    """Keep a server's sockets, and the connections that they accept, from the children."""
    _served_at.update(_port_or_path(listener) for listener in listeners)


@contextmanager
def as_prefork_child() -> Iterator[None]:
    """Leave a TERM to the Celery worker's main process, and let the handler have children."""
    from multiprocessing import current_process

    # Not SIG_IGN, which the programs that a handler starts would inherit.
    usual = signal.signal(signal.SIGTERM, lambda *_: None)
    # multiprocessing refuses children to a daemon.
    current_process().daemon = False
    try:
        yield
    finally:
        current_process().daemon = True
        signal.signal(signal.SIGTERM, usual)


def _refuse_process_pools() -> None:
    """Fail the one task that makes such a pool. Its first read would block every greenlet."""
    from multiprocessing.pool import Pool

    def refuse(_: object) -> NoReturn:
        raise RuntimeError(
            "Under gevent, multiprocessing.Pool hangs the whole worker. "
            "Use concurrent.futures.ProcessPoolExecutor."
        )

    # ThreadPool, which works, has a method of its own by this name.
    Pool._setup_queues = refuse  # type: ignore[attr-defined]


def _end_child(error: BaseException | None) -> NoReturn:
    """End a child that has left the handler, as the interpreter would: the turn is its parent's."""
    status = 1
    try:
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = code or 0
        else:
            traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(status)


def _before() -> None:
    if os.getpid() == _guarded_pid:
        # A TERM that reached the child before its handler is reset would be lost.
        _mask.set(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]))


def _restore_mask() -> None:
    if (mask := _mask.get()) is not None:
        _mask.set(None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    if _mask.get() is None:
        return
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _restore_mask()
    if under_gevent():
        _abandon_hub()
    if _served_at:
        _drop_served_sockets()


def _abandon_hub() -> None:
    """Go on with a new hub, and leave every other greenlet and timer suspended for good."""
    hubs = sys.modules["gevent.hub"]
    old = hubs.get_hub()
    _abandoned.extend([old, old.loop, *old.loop._callbacks])
    hubs.set_hub(None)
    hubs.set_loop(None)
    # There is one default loop, and only it can wait for children.
    old.loop.destroy()
    hub = hubs.get_hub()

    def wait_on_new_hub(watcher: Any) -> None:
        with hub.loop.io(watcher.fd, watcher.events) as successor:
            hub.wait(successor)

    # A socket from before the fork still turns to the old hub, to wait and to close.
    old.loop, old.wait = hub.loop, wait_on_new_hub
    old.cancel_waits_close_and_then = lambda _watchers, _error, then, *arguments: then(*arguments)
    earlier = gettrace()

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        if greenlets[1] is old:  # The greenlet that forked has ended.
            _end_child(None)
        if earlier is not None:
            earlier(event, greenlets)

    settrace(on_switch)


def _drop_served_sockets() -> None:
    """A caller is told that its connection is closed only when the last copy of it is."""
    # This says that it is non-blocking. Otherwise it might be made so, for the parent too.
    kind = _socket.SOCK_STREAM | getattr(_socket, "SOCK_NONBLOCK", 0)
    with open(os.devnull) as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # not a socket
                found = _socket.socket(_socket.AF_UNIX, kind, 0, descriptor)
                try:
                    if _port_or_path(found) in _served_at:
                        # Not closed: the inherited objects still have its number.
                        os.dup2(nothing.fileno(), descriptor, inheritable=False)
                finally:
                    found.detach()


def _port_or_path(connection: Any) -> object:
    address = connection.getsockname()
    return address[1] if isinstance(address, tuple) else address
