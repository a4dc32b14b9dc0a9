"""Calls that wait. In a coroutine on the shared loop they suspend only its task.

Anywhere else they block as usual, so one method serves plain handlers, coroutines and the
frameworks' worker threads. Hold no ``threading`` lock across them: another task may want it.
"""

import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent import futures
from contextlib import closing
from typing import Final, TypeAlias, TypeVar

from greenlet import getcurrent

from .portal import Portal, cancellation, suspend

T = TypeVar("T")

#: Work that serves blocking and async callers alike. It yields each pause that it needs: for so
#: many seconds, or until a future is done if that is sooner. It is sent whether the caller holds
#: up an event loop, whose other tasks it is then no use waiting for.
Pausing: TypeAlias = Generator[tuple[float, "futures.Future[None] | None"], bool | None, T]

_HOG_SECONDS: Final = 0.005
#: An event loop's timers are no finer. A shorter pause is a few rounds of the loop instead.
_SHORTEST_TIMER: Final = 0.001
_ROUNDS: Final = 8


def on_loop() -> bool:
    """Whether the caller is a task of the shared loop, or a plain function that one called."""
    return type(getcurrent()) is Portal


def blocking(work: Callable[[], T]) -> T:
    """Return ``work()``. For a coroutine it runs in a thread, which a cancel leaves running."""
    return suspend(ablocking(work)) if on_loop() else work()


async def ablocking(work: Callable[[], T]) -> T:
    """Run ``work`` in a thread or greenlet, with the caller's context variables."""
    import asyncio

    return await asyncio.to_thread(work)


def pause(seconds: float) -> None:
    """Sleep."""
    if on_loop():
        import asyncio

        suspend(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)


def see_through(work: Pausing[T]) -> T:
    """Make the pauses that some work asks for, and return its result."""
    if on_loop():
        return suspend(asee_through(work))
    holds_up_a_loop = None
    with closing(work):
        while True:
            try:
                seconds, future = work.send(holds_up_a_loop)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            events = sys.modules.get("asyncio.events")
            holds_up_a_loop = bool(events and events._get_running_loop())
            if not future:
                time.sleep(seconds)
            elif not holds_up_a_loop:
                futures.wait([future], seconds)


async def asee_through(work: Pausing[T]) -> T:
    """The same as ``see_through``, on any event loop."""
    import asyncio

    with closing(work):
        while True:
            try:
                seconds, future = next(work)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            if future:
                await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)
            elif seconds >= _SHORTEST_TIMER:
                await asyncio.sleep(seconds)
            else:
                for _ in range(_ROUNDS):
                    await asyncio.sleep(0)


def give_way() -> None:
    """Let others run, for a caller that may never wait of its own accord."""
    if not on_loop() or time.monotonic() - getcurrent().resumed > _HOG_SECONDS:
        pause(0)


def raise_if_coroutine() -> None:
    """End a coroutine of a stopped turn with ``CancelledError``. Do nothing to other callers."""
    if on_loop():
        raise cancellation()


class Lock:
    """A lock that may be held across the calls of this module."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        while not self._lock.acquire(blocking=not on_loop()):
            pause(0.001)

    def __exit__(self, *_: object) -> None:
        self._lock.release()
