"""Running a turn's async code from blocking code."""

import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

from ..hosting.branches import current_branch, follow_branches, following, starting
from ..hosting.calls import on_loop
from ..hosting.portal import InPortal, TurnName, served_turn, suspend
from ..log.claim import Claim

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_CLEANUP_SECONDS: Final = 5
_INSISTING_SECONDS: Final = 1


def resolve(awaitable: Awaitable[T], claim: Claim, *, named_after: object = None) -> T:
    """Await something on the shared loop, from any thread or from a task of that loop.

    It sees the caller's context variables, and is canceled when the claim stops.

    :param named_after: The author's coroutine or generator that it wraps, for the log.
    """
    if on_loop():
        return suspend(awaitable)
    return _Errand(awaitable, awaitable if named_after is None else named_after, claim).result()


async def drain(items: AsyncIterable[T], consume: Callable[[T], object]) -> None:
    """Pass each item to ``consume``, and close the iterator. All of it happens in one task."""
    import asyncio

    iterator = aiter(items)
    try:
        async for item in iterator:
            try:
                consume(item)
            except asyncio.CancelledError as canceled:
                if isinstance(iterator, AsyncGenerator):
                    with suppress(StopAsyncIteration):
                        await iterator.athrow(canceled)
                raise
    finally:
        if close := getattr(iterator, "aclose", None):
            await close()


class _Errand(Generic[T]):
    """One asyncio task, run for a thread or greenlet that waits for it."""

    _task: "asyncio.Task[T]"

    def __init__(self, awaitable: Awaitable[T], authors: object, claim: Claim) -> None:
        from ..hosting.shared_loop import shared_loop

        self._awaitable = awaitable
        self._claim = claim
        self._authors = authors
        self._branch = current_branch()
        self._loop = shared_loop()
        follow_branches()
        self._done = threading.Event()
        self._canceled = False
        self._error: BaseException | None = None

    def result(self) -> T:
        self._loop.call_soon_threadsafe(self._start, context=contextvars.copy_context())
        with self._claim.interrupting(self._cancel):
            self._done.wait()
        if self._task.cancelled():
            # It may not have begun, and Python warns of a coroutine that is just dropped.
            for coroutine in filter(inspect.iscoroutine, (self._awaitable, self._authors)):
                coroutine.close()
        if self._task.cancelled() or _is_cancel(self._error):
            self._claim.check()
        if self._error is None:
            return self._task.result()
        raise _unwrapped(self._error)

    def _start(self) -> None:
        name = getattr(self._authors, "__qualname__", "its handler")
        self._turn = TurnName(self._claim.row.id, name)
        served_turn.set(self._turn)
        # It is no new branch, since it goes on with the caller's.
        self._task = starting(
            None, self._loop.create_task, self._run(), name=f"a2a-{self._claim.row.id}"
        )
        self._task.add_done_callback(lambda _: self._done.set())
        if self._claim.stopped.is_set():
            self._cancel_once()

    async def _run(self) -> Any:
        try:
            with following(self._branch):
                return await self._awaitable
        except BaseException as error:
            self._error = error

    def _cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel_once)

    def _cancel_once(self) -> None:
        if not self._canceled:
            self._canceled = self._task.cancel()
            self._loop.call_later(_CLEANUP_SECONDS, self._insist)

    def _insist(self) -> None:
        """Cancel again the inner tasks that were canceled and go on, while they hold this one up.

        Python 3.11's ``wait_for`` drops a cancel if its result is ready, which in a stream with a
        backlog is always. So the tasks that those start are canceled too.
        """
        import asyncio

        if self._task.done():
            return
        for task in asyncio.all_tasks(self._loop) - {self._task}:
            steps = task.get_coro()
            if task.cancelling() and isinstance(steps, InPortal) and steps.turn is self._turn:
                steps.mark_overdue()
                task.cancel()
        self._loop.call_later(_INSISTING_SECONDS, self._insist)


def _is_cancel(error: BaseException | None) -> bool:
    import asyncio

    return isinstance(error, asyncio.CancelledError)


def _unwrapped(error: BaseException) -> BaseException:
    """Take out of a task group's errors the only one, or else one that is meant to end the run."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = list(map(_unwrapped, error.exceptions))
    if len(members) == 1:
        return members[0]
    return next((m for m in members if not isinstance(m, Exception) and not _is_cancel(m)), error)
