"""Greenlets under gevent, threads elsewhere. ``threading``'s locks and events serve both."""

import _thread
import contextvars
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

from greenlet import greenlet

T = TypeVar("T")


def under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def has_asyncio() -> bool:
    # The last name that the import defines: another thread may be in the middle of it.
    return hasattr(sys.modules.get("asyncio"), "SelectorEventLoop")


def unpatched(module: str, name: str) -> Any:
    """Return a member of the standard library as it was before any patch of gevent's."""
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


@contextmanager
def counted_in(tokens: set[object]) -> Iterator[None]:
    """Keep one token in a set while the block runs. Unlike a counter, that needs no lock."""
    tokens.add(token := object())
    try:
        yield
    finally:
        tokens.discard(token)


def spawn(work: Callable[[], object], name: str) -> None:
    """Run ``work`` in the background. It must handle its own errors."""
    # It takes on nothing of its spawner's, such as a branch or gevent's locals.
    if under_gevent():
        hub = sys.modules["gevent"].get_hub()
        hub.loop.run_callback(greenlet(work, hub).switch)
    else:
        thread = threading.Thread(target=work, name=f"a2a-{name}", daemon=True)
        contextvars.Context().run(thread.start)


def in_background(work: Callable[[], T], name: str) -> "Future[T]":
    """For work that the caller may stop waiting for. It keeps the caller's trace."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except Exception as error:
            future.set_exception(error)

    spawn(run, name)
    return future


def new_event() -> threading.Event:
    """Return gevent's own event under gevent, and ``threading``'s elsewhere."""
    return _gevent_event()() if under_gevent() else threading.Event()


@cache
def _gevent_event() -> Callable[[], Any]:
    import gevent.event

    class Event(gevent.event.Event):  # type: ignore[misc]
        def wait(self, timeout: float | None = None) -> bool:
            # gevent has a latecomer queue behind the waiters that it has yet to wake, and forgets
            # it for good if those time out first.
            return bool(self.is_set() or super().wait(timeout))

    return Event


@cache
def make_grpc_cooperate() -> None:
    """Otherwise, under gevent, a call blocks every greenlet and a stream never returns."""
    importlib.import_module("grpc.experimental.gevent").init_gevent()


def loop_round() -> float:
    """Return a value that stays the same for as long as one greenlet keeps the others waiting."""
    return float(sys.modules["gevent"].get_hub().loop.now()) if under_gevent() else 0


def brief_lock() -> AbstractContextManager[object]:
    """For a section that never blocks: no greenlet switches there, so a native lock will do."""
    return _thread.RLock()


class Slots:
    """A semaphore that never waits, and tells how many places are free."""

    def __init__(self, count: int) -> None:
        self.free = count
        self._lock = brief_lock()

    def take(self) -> bool:
        with self._lock:
            taken = self.free > 0
            self.free -= taken
            return taken

    def release(self) -> None:
        with self._lock:
            self.free += 1
