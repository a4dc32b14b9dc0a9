"""Letting a coroutine finish through any cancel but a timeout's.

A task group cancels its tasks when one of them raises, and that looks to each of them just as a
timeout does. Only the caller of ``cancel`` differs, so that is what is looked at.
"""

import asyncio
import sys
import traceback
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from enum import Enum
from typing import Any

from .calls import on_loop

#: asyncio's own, and LangGraph's for a node's timeout.
_TIMING_CALLERS = {"wait_for", "_arun_with_timeout"}


class Cause(Enum):
    """Why a task was canceled."""

    TIMEOUT = "an asyncio.timeout ran out"
    DEADLINE = "the deadline of one of anyio's scopes has come"
    PASSED_ON = "by a task that may itself have run out of time"
    OTHER = "a task beside it failed, or won a race"


class Shielded:
    """A coroutine in a task of its own, which cancels reach only if they are let through."""

    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self.task = asyncio.create_task(work) if on_loop() else _OutlivesItsRun(work)
        #: The cause of the cancel that was let through, if one was.
        self.cut_by: Cause | None = None

    async def finish(self, lets_through: Callable[[Cause], bool]) -> None:
        """Wait until the task has ended. A cancel that came meanwhile is raised only then."""
        canceled = None
        while not self.task.done():
            waiter = _Waiter()
            self.task.add_done_callback(waiter.wake)
            try:
                # anyio would repeat its cancel in every round of the loop.
                anyio = sys.modules.get("anyio") if canceled else None
                with anyio.CancelScope(shield=True) if anyio else nullcontext():
                    await waiter
            except asyncio.CancelledError as error:
                canceled = error
                if not self.cut_by and lets_through(waiter.cause):
                    self.cut_by = waiter.cause
                    self.task.cancel()
        if canceled and (self.task.cancelled() or self.task.exception() is None):
            raise canceled
        self.task.result()


def hasten_timeout() -> None:
    """If just one ``asyncio.timeout`` is running for the present task, let it run out now."""
    timers = getattr(asyncio.get_running_loop(), "_scheduled", ())
    owners = (getattr(timer._callback, "__self__", None) for timer in timers)
    timeouts = [each for each in owners if isinstance(each, asyncio.Timeout)]
    own = [each for each in timeouts if getattr(each, "_task", None) is asyncio.current_task()]
    if len(own) == 1:
        own[0].reschedule(0)


class _Waiter(asyncio.Future[None]):
    """Canceling a task cancels the future that it awaits, in the same call."""

    cause = Cause.OTHER

    def wake(self, _: object) -> None:
        if not self.done():
            self.set_result(None)

    def cancel(self, msg: Any = None) -> bool:
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
        canceler = asyncio.current_task(self.get_loop())
        if "_on_timeout" in callers:
            self.cause = Cause.TIMEOUT
        elif "_timeout" in callers:
            self.cause = Cause.DEADLINE
        elif callers & _TIMING_CALLERS or (canceler and canceler.cancelling()):
            self.cause = Cause.PASSED_ON
        return super().cancel(msg)


class _OutlivesItsRun(asyncio.Task[None]):
    """``asyncio.run`` stops its loop, cancels every task, and then waits for them."""

    def cancel(self, msg: Any = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)
