"""Noticing when a handler waits for its threads, greenlets or asyncio tasks, and if in vain.

A replay's steps take no time, so they would all be done by then. The wrappers change nothing for
work that no turn started.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any, Final, Protocol

from .branches import current_branch, paths_of
from .calls import Pausing, asee_through, see_through
from .concurrency import has_asyncio, under_gevent

#: A timer may fire this much before its time.
_EARLY_SECONDS: Final = 0.002


class Race(Protocol):
    """One wait for some branches."""

    @property
    def is_lost(self) -> bool:
        """Whether it is known to run out of time, and so need not last."""

    def begin(self) -> Pausing[None]: ...

    def run_out(self) -> Pausing[None]: ...


#: Is given the branches' paths. It gives None outside a turn.
RaceFor = Callable[[list[str]], Race | None]


def follow_races(race_for: RaceFor) -> None:
    """Wrap each way to wait that this process has imported so far."""
    _follow_threads(race_for)
    if under_gevent():
        _follow_greenlets(race_for)
    if has_asyncio():
        _follow_tasks(race_for)


def _among(race_for: RaceFor, workers: Iterable[object]) -> Race | None:
    return race_for(paths) if current_branch() and (paths := paths_of(workers)) else None


def _wait(race: Race, wait: Callable[[Any], bool], may_hasten: bool, timeout: float | None) -> bool:
    """Return whether it was in time. A step that was saved just before the end still counts."""
    if wait(0 if timeout and may_hasten and race.is_lost else timeout):
        return True
    see_through(race.run_out())
    return wait(0)


@cache
def _follow_threads(race_for: RaceFor) -> None:
    # ``wait`` and ``as_completed`` are mostly imported by name, before anything can wrap them.
    base: Any = futures._base
    acquiring, install = base._AcquireFutures, base._create_and_install_waiters
    result, join = futures.Future.result, threading.Thread.join

    def acquiring_in_turn(workers: Any) -> Any:
        if race := _among(race_for, workers):
            see_through(race.begin())
        return acquiring(workers)

    def install_timed(workers: Any, return_when: str) -> Any:
        waiter = install(workers, return_when)
        if race := _among(race_for, workers):
            # ``as_completed`` reads the clock itself.
            event, may_hasten = waiter.event, return_when != base._AS_COMPLETED
            wait = partial(_wait, race, event.wait, may_hasten)
            waiter.event = SimpleNamespace(set=event.set, clear=event.clear, wait=wait)
        return waiter

    @wraps(result)
    def timed_result(future: Any, timeout: float | None = None) -> Any:
        if timeout is not None and _among(race_for, [future]) and not future.done():
            futures.wait([future], timeout)
            timeout = 0
        return result(future, timeout)

    @wraps(join)
    def timed_join(thread: Any, timeout: float | None = None) -> None:
        def wait(seconds: float) -> bool:
            join(thread, seconds)
            return not thread.is_alive()

        if timeout is not None and (race := _among(race_for, [thread])):
            _wait(race, wait, True, timeout)
        else:
            join(thread, timeout)

    base._AcquireFutures, base._create_and_install_waiters = acquiring_in_turn, install_timed
    futures.Future.result = timed_result  # type: ignore[method-assign, assignment]
    threading.Thread.join = timed_join  # type: ignore[method-assign, assignment]


@cache
def _follow_greenlets(race_for: RaceFor) -> None:
    gevent: Any = sys.modules["gevent"]
    joinall = gevent.joinall

    @wraps(joinall)
    def timed_joinall(
        greenlets: Any, timeout: float | None = None, raise_error: bool = False, count: Any = None
    ) -> Any:
        def wait(seconds: float) -> bool:
            done[:] = joinall(greenlets, seconds, raise_error, count)
            return len(done) >= min(count or len(greenlets), len(greenlets))

        if not (race := _among(race_for, greenlets := list(greenlets))):
            return joinall(greenlets, timeout, raise_error, count)
        done: list[Any] = []
        see_through(race.begin())
        _wait(race, wait, True, timeout)
        return done

    gevent.joinall = timed_joinall


@cache
def _follow_tasks(race_for: RaceFor) -> None:
    asyncio: Any = sys.modules["asyncio"]
    wait, as_completed = asyncio.wait, asyncio.as_completed

    def is_followed(fs: Any) -> bool:
        """asyncio refuses a lone future in its own words."""
        is_many = isinstance(fs, Iterable) and not asyncio.isfuture(fs)
        return bool(is_many and current_branch() and asyncio._get_running_loop())

    @wraps(wait)
    async def timed_wait(fs: Any, *, timeout: Any = None, **options: Any) -> Any:
        if not (is_followed(fs) and (race := _among(race_for, fs := list(fs)))):
            return await wait(fs, timeout=timeout, **options)
        await asee_through(race.begin())
        began, timeout = time.monotonic(), 0 if timeout and race.is_lost else timeout
        done, pending = await wait(fs, timeout=timeout, **options)
        if timeout is None or not pending or time.monotonic() - began < timeout - _EARLY_SECONDS:
            return done, pending
        await asee_through(race.run_out())
        return await wait(fs, timeout=0, **options)

    @wraps(as_completed)
    def as_completed_in_order(fs: Any, **options: Any) -> Any:
        if is_followed(fs):
            # asyncio makes the tasks in the order of a set, which differs from run to run.
            fs = list(map(asyncio.ensure_future, dict.fromkeys(fs)))
            if race := _among(race_for, fs):
                see_through(race.begin())
        return as_completed(fs, **options)

    asyncio.wait, asyncio.as_completed = timed_wait, as_completed_in_order
