"""Following a handler's work into the threads, greenlets and asyncio tasks that it starts.

Python tells none of them who started it, and a pool's threads work for anyone. So each way to
start one is wrapped, from the first turn on, to hand it a ``Branch``. Outside a turn the wrappers
change nothing.
"""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, wraps
from itertools import accumulate
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from greenlet import getcurrent, greenlet

from .concurrency import has_asyncio, under_gevent

T = TypeVar("T")

_current: ContextVar["Branch | None"] = ContextVar("a2a_branch", default=None)
current_branch = _current.get


class QuietEnd(BaseException):
    """Ends a branch, and is no error to report if nothing awaits that branch."""


class Branch:
    """One line of work: a handler's or a step's own, or one that was started from that."""

    def __init__(self, owner: Any, path: str = "", parent: "Branch | None" = None) -> None:
        #: The frame of the handler or the step.
        self.owner = owner
        self.parent = parent
        #: How it came from the owner's own line. It is the same in every run.
        self.path = path
        #: Whether it is in a bare thread or greenlet, which may be serving other turns too.
        self.may_be_shared = False
        self.forked = self.idle_since = time.monotonic()
        self._runner = id(getcurrent())
        self._forks: Counter[str] = Counter()
        #: By path, the threads, futures, greenlets and tasks that came from the owner's own line.
        self._workers: WeakValueDictionary[str, Any] = (
            parent._workers if parent else WeakValueDictionary()
        )

    @property
    def is_aside(self) -> bool:
        """Whether the caller may be running beside its owner's own line."""
        return bool(self.path) or self._runner != id(getcurrent())

    @property
    def unfinished(self) -> set[str]:
        """The paths of all that came from the owner's own line, and have not ended."""
        return set(paths_of(filter(_is_unfinished, (ref() for ref in self._workers.valuerefs()))))

    def fork(self, work: object, may_be_shared: bool) -> "Branch":
        # Counted by name, so that a library's own threads do not shift the handler's.
        name = getattr(getattr(work, "func", work), "__name__", "")
        self._forks[name] += 1
        branch = Branch(self.owner, f"{self.path}/{name}{self._forks[name]}", self)
        branch.may_be_shared = may_be_shared or self.may_be_shared
        return branch


@contextmanager
def following(branch: Branch | None) -> Iterator[None]:
    """Make the present thread, greenlet or task the one that does a branch's work."""
    token = _current.set(branch)
    if branch:
        before, branch._runner = branch._runner, id(getcurrent())
        branch.idle_since = time.monotonic()
    try:
        yield
    finally:
        if branch:
            branch._runner = before
        _current.reset(token)


def on_branch(branch: Branch | None, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    if branch:
        getcurrent()._a2a_path = branch.path
    with following(branch):
        return work(*args, **kwargs)


def own_paths(branch: Branch) -> list[str]:
    """Return the caller's path, and its thread's: ``Context.run`` hides a thread's own branch."""
    return [branch.path, *paths_of([getcurrent()])]


def follow_branches() -> None:
    """Wrap each way to start work that this process has imported so far."""
    _follow_threads()
    if under_gevent():
        _follow_greenlets()
    if has_asyncio():
        _follow_tasks()


def paths_of(workers: Iterable[object]) -> list[str]:
    """Return the paths of the threads, futures, greenlets and tasks that a turn started."""
    return [path for each in workers if (path := getattr(each, "_a2a_path", ""))]


def with_ancestors(paths: Iterable[str]) -> set[str]:
    """Return these paths, and those of the branches that they came from."""
    return {each for path in paths for each in accumulate(path.split("/"), "{}/{}".format)}


def doing(worker: Any, branch: Branch | None) -> Any:
    """Note the thread, future, greenlet or task that does a branch's work, and return it."""
    if branch:
        worker._a2a_path, branch._workers[branch.path] = branch.path, worker
    return worker


def _is_unfinished(worker: Any) -> bool:
    if isinstance(worker, threading.Thread):
        return worker.is_alive()
    if isinstance(worker, greenlet):
        return not worker.dead
    return worker is not None and not worker.done()


def fork_for(work: object, may_be_shared: bool = False) -> Branch | None:
    """Return a new branch for work that the caller is starting, if the caller is on one."""
    branch = _current.get()
    return branch.fork(work, may_be_shared) if branch else None


def starting(branch: Branch | None, start: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call what starts work, with this branch as the one that the work inherits."""
    if branch is _current.get():
        return start(*args, **kwargs)
    # In a copy: finalizers start work too, and Python 3.11 crashes if one changes a context that
    # the garbage collector has caught in the middle of a change.
    context = copy_context()
    context.run(_current.set, branch)
    return context.run(start, *args, **kwargs)


@cache
def _follow_threads() -> None:
    start: Any = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_on_branch(thread: Any) -> None:
        if branch := fork_for(getattr(thread, "_target", None) or type(thread), may_be_shared=True):
            run = thread.run

            def run_on_branch() -> None:
                del thread.run
                with suppress(QuietEnd):
                    on_branch(branch, run)

            thread.run = run_on_branch
        # Under gevent this spawns a greenlet, which is no second branch.
        starting(None, start, doing(thread, branch))

    @wraps(submit)
    def submit_on_branch(pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if branch := fork_for(work):
            # The thread that this may start belongs to the pool, and so to no branch.
            future = starting(None, submit, pool, on_branch, branch, work, *args, **kwargs)
            return doing(future, branch)
        return submit(pool, work, *args, **kwargs)

    threading.Thread.start = start_on_branch  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_on_branch  # type: ignore[method-assign]


@cache
def _follow_greenlets() -> None:
    def on_spawn(greenlet: Any) -> None:
        if branch := fork_for(getattr(greenlet, "_run", None), may_be_shared=True):
            given = doing(greenlet, branch).gr_context
            greenlet.gr_context = Context() if given is None else given.copy()
            greenlet.gr_context.run(_current.set, branch)

    gevent = sys.modules["gevent"]
    gevent.Greenlet.add_spawn_callback(on_spawn)
    gevent.hub.Hub.NOT_ERROR += (QuietEnd,)


@cache
def _follow_tasks() -> None:
    asyncio: Any = sys.modules["asyncio"]
    create_task = asyncio.BaseEventLoop.create_task

    @wraps(create_task)
    def create_task_on_branch(loop: Any, coro: Any, **options: Any) -> Any:
        branch = fork_for(coro)
        return doing(starting(branch, create_task, loop, coro, **options), branch)

    asyncio.BaseEventLoop.create_task = create_task_on_branch
