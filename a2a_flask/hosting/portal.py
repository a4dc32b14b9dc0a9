"""What lets a plain call suspend its asyncio task: each task runs in a greenlet of its own."""

import logging
import os
import sys
import time
import traceback
from collections.abc import Awaitable, Coroutine, Generator
from contextvars import ContextVar
from types import FrameType
from typing import Any, Final, NamedTuple, TypeVar

from greenlet import getcurrent, greenlet

logger = logging.getLogger("a2a_flask")

T = TypeVar("T")


LIMIT_SECONDS: Final = 1.0
_FRAMES_SHOWN: Final = 12


class TurnName(NamedTuple):
    """The turn that an asyncio task works for."""

    task_id: str
    function: str


served_turn: ContextVar[TurnName | None] = ContextVar("a2a_turn", default=None)


class StallDetector:
    """Times each step of each task. A long one is logged once: while it lasts, or else after."""

    def __init__(self) -> None:
        #: The OS thread of the loop.
        self.thread = 0
        self._step: tuple[greenlet, TurnName | None, float] | None = None

    def begin(self, portal: greenlet, whose: TurnName | None, now: float) -> None:
        self._step = portal, whose, now

    def end(self) -> None:
        step, self._step = self._step, None
        if step and (seconds := time.monotonic() - step[2]) > LIMIT_SECONDS:
            _report(step[1], seconds, None)

    def watch(self) -> None:
        # Greenlets, unlike threads, live on in a forked child.
        pid = os.getpid()
        while os.getpid() == pid:
            time.sleep(LIMIT_SECONDS / 2)
            self._look()

    def _look(self) -> None:
        """Runs in another thread. Under gevent it gets no turn while a step only computes."""
        step = self._step
        if step and (seconds := time.monotonic() - step[2]) > LIMIT_SECONDS:
            frame = step[0].gr_frame or sys._current_frames().get(self.thread)
            if self._step is step:
                self._step = None
                _report(step[1], seconds, frame)


def _report(whose: TurnName | None, seconds: float, frame: FrameType | None) -> None:
    stack = "".join(traceback.format_stack(frame, _FRAMES_SHOWN)).rstrip() if frame else ""
    logger.warning(
        "%s has blocked the asyncio loop for %.1f s, and with it every async turn of this process. "
        "Await an async library, or move the blocking call into asyncio.to_thread().%s",
        f"Task {whose.task_id}: {whose.function}" if whose else "A background asyncio task",
        seconds,
        stack and f" It is at:\n{stack}",
        extra={"task_id": whose.task_id} if whose else None,
    )


_Steppable = Coroutine[Any, Any, T] | Generator[Any, Any, T]
_CANCEL_SECONDS: Final = 0.1


class Stopped(BaseException):
    """Tells blocking code that its turn is over. A task in a portal gets a cancel in its place."""


class Portal(greenlet):  # type: ignore[misc]
    """The greenlet of one task. It lasts as long as the task, as SQLAlchemy's own need it to."""

    __slots__ = ("overdue", "resumed")

    #: When the task last got the loop.
    resumed: float
    #: Whether it was canceled long ago. Each task that it starts is then canceled at once.
    overdue: bool


class InPortal(Coroutine[Any, Any, T]):
    """A coroutine that takes each step of another inside a ``Portal``."""

    __slots__ = ("_coroutine", "_detector", "_portal", "turn")

    def __init__(self, coroutine: _Steppable[T], detector: StallDetector) -> None:
        self._coroutine = coroutine
        self._portal = Portal(_drive)
        self._portal.overdue = False
        #: The turn under which its task was made, if any.
        self.turn = served_turn.get()
        self._detector = detector

    def mark_overdue(self) -> None:
        self._portal.overdue = True

    def send(self, value: Any) -> Any:
        return self._step(value, None)

    def throw(self, error: Any, *_: Any) -> Any:
        return self._step(None, error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, T]:
        raise TypeError("Await the task, not its coroutine.")

    def __getattr__(self, name: str) -> Any:
        # asyncio and anyio read ``cr_frame`` and the like.
        return getattr(self._coroutine, name)

    def _step(self, value: Any, error: BaseException | None) -> Any:
        portal, loop = self._portal, getcurrent()
        portal.parent, portal.gr_context = loop, loop.gr_context
        portal.resumed = time.monotonic()
        self._detector.begin(portal, self.turn, portal.resumed)
        try:
            awaited = portal.switch((value, error) if portal else (self._coroutine, error))
        finally:
            self._detector.end()
            error = None  # its traceback holds this frame
        if portal.dead:
            raise StopIteration(awaited)
        return awaited


def suspend(awaitable: Awaitable[T]) -> T:
    """Do as ``await`` does, from a plain function that runs in a ``Portal``."""
    return _drive((awaitable.__await__(), None))


def cancellation() -> BaseException:
    """Return the ``CancelledError`` that ends the present task, whose turn has been stopped."""
    import asyncio

    task = asyncio.current_task()
    if task and not task.cancelling():
        # The turn's cancel is on its way. Overtaken, it would land in the ``finally`` block.
        try:
            suspend(asyncio.sleep(_CANCEL_SECONDS))
        except asyncio.CancelledError as canceled:
            return canceled
    return asyncio.CancelledError()


def _drive(start: tuple[_Steppable[T], BaseException | None]) -> T:
    """Step a coroutine to its end, and hand the loop each thing that it waits for."""
    (coroutine, error), value, portal = start, None, getcurrent()
    while True:
        try:
            awaited = coroutine.send(value) if error is None else coroutine.throw(error)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            error = None
        value, error = portal.parent.switch(awaited)
        if isinstance(error, Stopped):
            error = cancellation()
