"""Many asyncio loops among the greenlets of one thread.

Python keeps the running loop, its task and the async generator hooks for each OS thread, so one
greenlet's loop would seem to run in all of them. Here a greenlet takes that state with it when it
yields to gevent's hub. A direct switch, as into a ``Portal``, leaves the state in place.
"""

import gc
import itertools
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any, Final

from greenlet import gettrace, settrace

from .concurrency import has_asyncio, under_gevent

_LOOPS_A_COLLECTION: Final = 50

_left = itertools.count(1)


def _policy() -> Any:
    """Return what keeps the default loops, in ``_local``. None until asyncio is imported."""
    if not has_asyncio():
        return None
    events: Any = sys.modules["asyncio.events"]
    return (getattr(events, "_get_event_loop_policy", None) or events.get_event_loop_policy)()


class LeftLoopSweep:
    """Sees to it that a default loop which is set in the block does not stay open for ever."""

    def __enter__(self) -> None:
        self._before = _default_loop()

    def __exit__(self, *_: object) -> None:
        loop = _default_loop()
        if loop is None or loop is self._before or loop.is_closed() or loop.is_running():
            return
        if under_gevent() and (selector := getattr(loop, "_selector", None)):
            # The hub holds a loop by its watchers. New ones start only if the loop runs again.
            for key in list(selector.get_map().values()):
                selector.unregister(key.fd)
                with suppress(ValueError):  # its socket has been closed
                    selector.register(key.fileobj, key.events, key.data)
        # Left to itself, the collector may come only after the descriptors have run out.
        if next(_left) % _LOOPS_A_COLLECTION == 0:
            gc.collect()


def _default_loop() -> Any:
    """Unlike ``get_event_loop()``, this makes none."""
    return getattr(getattr(_policy(), "_local", None), "_loop", None)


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

    policy = _policy()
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


_SHARED_CLIENT: Final = (
    "An async client is being used from several event loops: asyncio.run() and run_sync() make a "
    "loop for each turn. Write the handler as 'async def', which runs every turn on one loop, or "
    "make the client inside the handler."
)
_NESTED_LOOP: Final = (
    "An async handler is in an event loop already, and cannot start another with asyncio.run() or "
    "run_sync(). Await the async form of the call."
)
#: By words in the message of asyncio's ``RuntimeError``.
_ADVICE: Final = {
    "Event loop is closed": _SHARED_CLIENT,
    "is bound to a different event loop": _SHARED_CLIENT,
    "attached to a different loop": _SHARED_CLIENT,
    "cannot be called from a running event loop": _NESTED_LOOP,
    "event loop is already running": _NESTED_LOOP,
}


def advice_on(error: BaseException) -> str | None:
    """Return the fix for an error, or for one that a library has wrapped in it."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        if (each := pending.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        if type(each) is RuntimeError:
            for words, advice in _ADVICE.items():
                if words in str(each):
                    return advice
        pending += [each.__cause__, each.__context__]
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
    return None
