"""Noticing that a wait for a handler's threads, greenlets or asyncio tasks has run out of time.

A replay's steps take no time, so it would not run out again by itself. The wrappers change nothing
for a wait with no timeout, or for work that no turn started.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any, NamedTuple

from .branches import has_asyncio, paths_of
from .calls import Pausing, asee_through, see_through
from .concurrency import under_gevent

#: A timer may fire this much before its time.
_EARLY_SECONDS = 0.002


class Race(NamedTuple):
    """One wait with a timeout."""

    #: Whether it is known to run out, and so need not last.
    is_decided: bool
    #: To be seen through if it runs out.
    lose: Callable[[], Pausing[None]]


#: Is given the paths of the branches that are waited for. It gives None outside a turn.
Judge = Callable[[list[str]], Race | None]


def follow_timed_waits(judge: Judge) -> None:
    """Wrap each way to wait that this process has imported so far."""
    _follow_threads(judge)
    if under_gevent():
        _follow_greenlets(judge)
    if has_asyncio():
        _follow_tasks(judge)


def _race(judge: Judge, workers: Iterable[object], timeout: float | None) -> Race | None:
    paths = [] if timeout is None else paths_of(workers)
    return judge(paths) if paths else None


def _wait(race: Race | None, wait: Callable[[Any], bool], timeout: float | None) -> bool:
    """Return whether it was in time. A step that was saved just before the end still counts."""
    if race is None:
        return wait(timeout)
    if wait(0 if race.is_decided else timeout):
        return True
    see_through(race.lose())
    return wait(0)


@cache
def _follow_threads(judge: Judge) -> None:
    # ``wait`` and ``as_completed`` are mostly imported by name, before anything can wrap them.
    base: Any = futures._base
    install, result, join = (
        base._create_and_install_waiters,
        futures.Future.result,
        threading.Thread.join,
    )

    def install_timed(workers: Any, return_when: str) -> Any:
        waiter, workers = install(workers, return_when), list(workers)
        event = waiter.event

        def wait(timeout: float | None) -> bool:
            race = _race(judge, workers, timeout)
            if race and return_when == base._AS_COMPLETED:  # it reads the clock itself
                race = race._replace(is_decided=False)
            return _wait(race, event.wait, timeout)

        waiter.event = SimpleNamespace(set=event.set, clear=event.clear, wait=wait)
        return waiter

    @wraps(result)
    def timed_result(future: Any, timeout: float | None = None) -> Any:
        if _race(judge, [future], timeout) and not future.done():
            futures.wait([future], timeout)
            timeout = 0
        return result(future, timeout)

    @wraps(join)
    def timed_join(thread: Any, timeout: float | None = None) -> None:
        def wait(seconds: float | None) -> bool:
            join(thread, seconds)
            return not thread.is_alive()

        _wait(_race(judge, [thread], timeout), wait, timeout)

    base._create_and_install_waiters = install_timed
    futures.Future.result = timed_result  # type: ignore[method-assign, assignment]
    threading.Thread.join = timed_join  # type: ignore[method-assign, assignment]


@cache
def _follow_greenlets(judge: Judge) -> None:
    gevent: Any = sys.modules["gevent"]
    joinall = gevent.joinall

    @wraps(joinall)
    def timed_joinall(
        greenlets: Any, timeout: float | None = None, raise_error: bool = False, count: Any = None
    ) -> Any:
        if race := _race(judge, greenlets := list(greenlets), timeout):

            def wait(seconds: float) -> bool:
                done = joinall(greenlets, seconds, raise_error, count)
                return len(done) >= min(count or len(greenlets), len(greenlets))

            _wait(race, wait, timeout)
            timeout = 0
        return joinall(greenlets, timeout, raise_error, count)

    gevent.joinall = timed_joinall


@cache
def _follow_tasks(judge: Judge) -> None:
    asyncio: Any = sys.modules["asyncio"]
    wait = asyncio.wait

    @wraps(wait)
    async def timed_wait(fs: Any, *, timeout: Any = None, **options: Any) -> Any:
        is_plain = timeout is None or asyncio.isfuture(fs) or not isinstance(fs, Iterable)
        if not is_plain and (race := _race(judge, fs := list(fs), timeout)):
            timeout = 0 if race.is_decided else timeout
            deadline = time.monotonic() + timeout - _EARLY_SECONDS
            done, pending = await wait(fs, timeout=timeout, **options)
            if not pending or time.monotonic() < deadline:
                return done, pending
            await asee_through(race.lose())
            timeout = 0
        return await wait(fs, timeout=timeout, **options)

    asyncio.wait = timed_wait
