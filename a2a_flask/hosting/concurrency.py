"""Greenlets under gevent, threads elsewhere. ``threading``'s locks and events serve both."""

import _thread
import contextvars
import importlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


#: Changes in a handler's forked child, and costs no system call. A fork in C may leave it stale.
pid = os.getpid()
_patched = False


def _note_fork() -> None:
    global pid
    pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def under_gevent() -> bool:
    global _patched  # which is never undone
    if not _patched and (monkey := sys.modules.get("gevent.monkey")):
        _patched = monkey.is_module_patched("threading")
    return _patched


def unpatched(module: str, name: str) -> Any:
    """Return a member of the standard library as it was before any patch of gevent's."""
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


def spawn(work: Callable[[], object], name: str) -> None:
    """Run ``work`` in the background. It must handle its own errors."""
    if under_gevent():
        # A patched Thread works too, at several times the cost.
        _greenlets().spawn(work)
    else:
        threading.Thread(target=work, name=f"a2a-{name}", daemon=True).start()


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
    """Return an event for a busy path. gevent's own costs a fifth of a patched one."""
    event: threading.Event = _greenlets().Event() if under_gevent() else threading.Event()
    return event


@cache
def _greenlets() -> Any:
    return importlib.import_module(".greenlets", __package__)


def fall_in_step() -> None:
    """Let the other greenlets that are ready come as far, before this one goes on.

    A request's code outgrows the processor's cache, but each stage of it does not. So requests
    that go through the stages together cost less.
    """
    if under_gevent():
        sys.modules["gevent"].sleep(0)


def loop_round() -> float:
    """Return a value that stays the same for as long as one greenlet keeps the others waiting."""
    return float(sys.modules["gevent"].get_hub().loop.now()) if under_gevent() else 0


def brief_lock() -> AbstractContextManager[object]:
    """For a section that never blocks: no greenlet switches there, so a native lock will do."""
    return _thread.RLock()


class Slots:
    """A semaphore that never waits, and so is far cheaper than ``threading``'s."""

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
