"""The process's one asyncio loop, on which every async turn runs."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from greenlet import getcurrent

from .branches import QuietEnd, doing, fork_for, on_branch
from .concurrency import brief_lock, spawn
from .own_loops import keep_loops_apart
from .portal import InPortal, Portal, StallDetector

T = TypeVar("T")

_lock = brief_lock()
_by_process: dict[int, "_SharedLoop"] = {}


def shared_loop() -> asyncio.AbstractEventLoop:
    """Return the loop, started if need be. A forked process gets one of its own."""
    with _lock:
        if (loop := _by_process.get(os.getpid())) is None:
            keep_loops_apart()
            loop = _SharedLoop()
            spawn(loop.serve, "asyncio")
            _by_process[os.getpid()] = loop
        return loop


class _SharedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._detector = StallDetector()
        self.set_task_factory(self._task_in_portal)
        self.set_default_executor(_ThreadPerCall())

    def serve(self) -> None:
        self._detector.thread, pid = threading.get_ident(), os.getpid()
        spawn(self._detector.watch, "stall-detector")
        # Greenlets, unlike threads, live on in a forked child.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.stop)
        # A handler may stop the loop too, and asyncio lets a task's ``sys.exit()`` out through it.
        while os.getpid() == pid:
            with suppress(SystemExit, KeyboardInterrupt):
                self.run_forever()

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), QuietEnd):
            super().call_exception_handler(context)

    def _task_in_portal(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
    ) -> "asyncio.Task[Any]":
        steps = InPortal(coroutine, self._detector) if asyncio.iscoroutine(coroutine) else coroutine
        task = asyncio.Task(steps, loop=loop, **options)
        if type(maker := getcurrent()) is Portal and maker.overdue:
            task.cancel()
        return task

    def _check_thread(self) -> None:
        """Debug mode's check, which under gevent would take each portal for another thread."""


class _ThreadPerCall(ThreadPoolExecutor):
    """asyncio's own pool has a few threads, so a few slow tools would hold up every turn's."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future: Future[T] = Future()
        branch = fork_for(work)

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(on_branch(branch, work, *args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        doing(future, branch)
        spawn(run, "blocking")
        return future
