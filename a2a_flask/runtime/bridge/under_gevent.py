"""Many asyncio loops among the greenlets of one thread.

Python keeps the running loop, its task and the async generator hooks for each OS thread, so one
greenlet's loop would seem to run in all of them. Here a greenlet takes that state with it when it
yields to gevent's hub. A direct switch, as into a ``Portal``, leaves the state in place.
"""

import os
import sys
import threading
import time
from functools import cache, partial
from importlib import import_module
from typing import Any, Final

from greenlet import gettrace, settrace

from ...concurrency import under_gevent
from . import default_loops

_SAVED: Final = "_a2a_asyncio_state"
_CHILD_POLL_SECONDS: Final = 0.05


def expect_loops() -> None:
    """Keep loops apart from when the first one runs. Until then, nothing is imported or traced."""
    if not under_gevent():
        return
    if "asyncio" in sys.modules:
        _adapt_imported_asyncio()
    elif _OnImport not in sys.meta_path:
        sys.meta_path.insert(0, _OnImport)


def keep_loops_apart() -> None:
    """Give each greenlet of this thread an asyncio state of its own, if it has none yet."""
    if under_gevent() and not hasattr(hub := sys.modules["gevent"].get_hub(), _SAVED):
        setattr(hub, _SAVED, None)
        _trace_switches(hub)


class _OnImport:
    """An import finder that finds nothing. It only learns that asyncio is being imported."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name == "asyncio.runners":  # by now, ``asyncio.events`` is whole
            _adapt_asyncio()


@cache
def _adapt_asyncio() -> None:
    events: Any = sys.modules["asyncio.events"]
    set_running_loop = events._set_running_loop

    def on_start_or_stop(loop: object) -> None:
        keep_loops_apart()
        set_running_loop(loop)

    events._set_running_loop = on_start_or_stop
    # uvloop may have been imported already, or be imported later.
    for kind in events.AbstractEventLoop.__subclasses__():
        _replace_if_uvloop(kind)
    events.AbstractEventLoop.__init_subclass__ = classmethod(_replace_if_uvloop)
    if os.name == "posix":
        _adapt_subprocesses()


def _replace_if_uvloop(kind: Any) -> None:
    """uvloop waits in C, which stops every greenlet. Whoever asks for it gets asyncio's loop."""

    def standard_loop(_: type) -> object:
        standard = sys.modules["asyncio"].SelectorEventLoop
        vars(sys.modules["uvloop"])["Loop"] = standard  # ``uvloop.run`` checks its loop's class
        return standard()

    if kind.__module__ == "uvloop":
        kind.__new__ = staticmethod(standard_loop)


def _adapt_subprocesses() -> None:
    # gevent may reap a quick child before asyncio has opened a pidfd for it.
    unix_events: Any = import_module("asyncio.unix_events")
    unix_events.can_use_pidfd = lambda: False
    if hasattr(os, "waitid"):
        os.waitid = partial(_poll_child, os.waitid)


def _poll_child(waitid: Any, kind: int, child: int, options: int, /) -> Any:
    """``os.waitid``, which gevent leaves blocking. asyncio waits for a subprocess with it."""
    while (result := waitid(kind, child, options | os.WNOHANG)) is None:
        if options & os.WNOHANG:
            break
        time.sleep(_CHILD_POLL_SECONDS)
    return result


@cache
def _adapt_imported_asyncio() -> None:
    events: Any = sys.modules["asyncio.events"]
    _adapt_asyncio()
    if events._get_running_loop() is not None:
        keep_loops_apart()

    # gunicorn's master imports asyncio before gevent has patched ``threading.local``. All
    # greenlets would then get one loop from ``get_event_loop()``, which ``run_sync`` calls.
    class Local(threading.local):
        _loop = None
        _set_called = False

    policy = default_loops.policy()
    if hasattr(policy, "_local") and not isinstance(policy._local, threading.local):
        shared, policy._local = policy._local, Local()
        policy._local._loop = shared._loop


def _trace_switches(hub: Any) -> None:
    # Not from ``asyncio.events``, where the setter is hooked.
    from asyncio import _get_running_loop, _set_running_loop, tasks

    def swap_task(loop: Any, task: Any) -> Any:
        if sys.version_info >= (3, 14):  # before that, the current task is kept by loop
            return tasks._swap_current_task(loop, task)
        return None

    def take_state(loop: Any) -> tuple[Any, Any, Any]:
        state = loop, swap_task(loop, None), sys.get_asyncgen_hooks()
        _set_running_loop(None)
        sys.set_asyncgen_hooks(None, None)
        return state

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if target is hub:
            if (loop := _get_running_loop()) is not None:
                setattr(origin, _SAVED, take_state(loop))
        elif origin is hub:
            state: Any = getattr(target, _SAVED, None) or (early and early.pop(id(target), None))
            if state:
                setattr(target, _SAVED, None)
                loop, task, hooks = state
                _set_running_loop(loop)
                swap_task(loop, task)
                sys.set_asyncgen_hooks(*hooks)
        if other_tracer is not None:
            other_tracer(event, greenlets)

    # A loop that the app started as it loaded. Under gevent, a thread's id is its greenlet's.
    early: dict[object, Any] = {}
    running = _get_running_loop()
    if (owner := getattr(running, "_thread_id", None)) not in (None, threading.get_ident()):
        early[owner] = take_state(running)
    other_tracer = gettrace()
    settrace(on_switch)
