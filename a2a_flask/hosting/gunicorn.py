"""Getting hold of the gunicorn worker, with no gunicorn config file.

gunicorn tells an app neither that a worker starts nor that it is leaving. So the worker is found
on the stack that loads or forks it, and its ``run`` is wrapped.
"""

import gc
import os
import sys
import weakref
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any, Final, TypeAlias

from . import forks

#: Runs in place of a worker's ``run``. It gets the worker, and the ``run`` that it replaces.
Run: TypeAlias = Callable[[Any, Callable[[], None]], None]

PRELOAD_ADVICE: Final = (
    "Drop --preload, or make this the first line of the app's module: "
    "from gevent import monkey; monkey.patch_all(os=False, signal=False)"
)

_wrapped: "weakref.WeakSet[Any]" = weakref.WeakSet()


def find_worker(run: Run) -> None:
    """Wrap the worker that is loading the app, or else each that this process goes on to fork."""
    if worker := _gunicorn_local("load_wsgi", "self"):
        wrap_worker(worker, run)
        return
    # Refused here, in the master: it would not even notice a worker that refused to start.
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("signal") and _gunicorn_local("setup", "app"):
        raise RuntimeError(
            "gevent has patched the signals of gunicorn's master, which then replaces no dead "
            f"worker. {PRELOAD_ADVICE}"
        )
    _wrap_forked_workers(run)


def wrap_worker(worker: Any, run: Run) -> None:
    if worker not in _wrapped:
        _wrapped.add(worker)
        serve_requests = worker.run

        def run_wrapped() -> None:
            # Not sooner: with --reuse-port, a worker makes its sockets after the fork.
            forks.withhold(worker.sockets)
            run(worker, serve_requests)

        worker.run = run_wrapped


def has_worker() -> bool:
    return bool(_wrapped)


def freeze_heap() -> None:
    """What is loaded by now stays. Searching it for garbage would stall every request in flight."""
    gc.freeze()


@cache
def _wrap_forked_workers(run: Run) -> None:
    def in_child() -> None:
        if worker := _gunicorn_local("spawn_worker", "worker"):
            wrap_worker(worker, run)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def _gunicorn_local(function: str, variable: str) -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith("gunicorn."):
            return frame.f_locals.get(variable)
        frame = frame.f_back
    return None
