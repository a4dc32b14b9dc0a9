"""gevent's events and greenlets, made cheaper for a busy path. Only for use under gevent."""

import sys
import weakref
from collections.abc import Callable
from typing import Any, Final

import gevent.event
from gevent import get_hub
from greenlet import getcurrent, greenlet

_MOST_IDLE: Final = 64

_plain_wait: Final = gevent.event.Event.wait


class _OutOfTime(BaseException):
    """Ends the wait whose timer has run out."""


class Event(gevent.event.Event):  # type: ignore[misc]
    """It times a wait by a bare timer: a ``gevent.Timeout`` costs as much as all the rest."""

    __slots__ = ()

    def wait(self, timeout: float | None = None) -> bool:
        # gevent has a latecomer queue behind the waiters that it has yet to wake, and forgets
        # it for good if those time out first.
        if self.is_set():
            return True
        if timeout is None:
            return bool(_plain_wait(self))
        with get_hub().loop.timer(max(timeout, 0)) as timer:
            timer.start(getcurrent().throw, _OutOfTime, update=True)
            try:
                return bool(_plain_wait(self))
            except _OutOfTime:
                return False


class _Reusable(greenlet):  # type: ignore[misc]
    """Does one piece of work after another, for as long as none leaves a trace on it.

    Python maps memory for each new greenlet's frames, which takes a twentieth of a send.
    """

    # Not in its ``vars``, where gevent notes the thread-locals that it has used.
    __slots__ = ("own_references",)

    def run(self, idle: list[Any]) -> None:
        while True:
            self.parent.switch()()
            # A thread-local's value must go now, and with it the greenlet.
            if vars(self) or weakref.getweakrefcount(self) or len(idle) >= _MOST_IDLE:
                return
            getcurrent().gr_context = None
            idle.append(self)


def spawn(work: Callable[[], object]) -> None:
    """Run ``work`` in a greenlet that is as good as new."""
    get_hub().loop.run_callback(_start, work)


def _start(work: Callable[[], object]) -> None:
    idle = vars(getcurrent()).setdefault("a2a_flask_idle", [])
    while idle:
        runner = idle.pop()
        # One more holder, such as a timeout that was left running, could end this work.
        if not runner.dead and sys.getrefcount(runner) <= runner.own_references:
            break
    else:
        runner = _Reusable()
        runner.switch(idle)
        runner.own_references = sys.getrefcount(runner)
    runner.switch(work)
