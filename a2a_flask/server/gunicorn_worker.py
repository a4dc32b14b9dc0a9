"""Starting with a gunicorn worker and draining with it, with no gunicorn config file.

gunicorn tells an app neither that a worker starts nor that it is leaving. So the worker is found
on the stack that loads or forks it, its ``run`` is wrapped, and its ``alive`` flag is watched:
that one flag shows TERM, HUP and ``max_requests`` alike. Under any other server the runtime
starts at the first request and stops at exit.
"""

import gc
import logging
import os
import sys
import time
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, Final

from ..concurrency import under_gevent
from ..runtime.loop import Loop
from ..runtime.runtime import Runtime
from ..store.base import FormatError, StoreError
from .site import Site

logger = logging.getLogger("a2a_flask")

#: Of gunicorn's grace period, this much is kept for releasing turns.
_RESERVED_SECONDS: Final = 3
_PRELOAD_ADVICE: Final = (
    "Drop --preload, or make this the first line of the app's module: "
    "from gevent import monkey; monkey.patch_all(os=False, signal=False)"
)

_awaiting_fork: "weakref.WeakSet[Site]" = weakref.WeakSet()


def follow_worker(site: Site) -> None:
    if worker := _gunicorn_local("load_wsgi", "self"):
        _wrap(worker, site)
        return
    # Refused here, in the master: it would not even notice a worker that refused to start.
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("signal") and _gunicorn_local("setup", "app"):
        raise RuntimeError(
            "gevent has patched the signals of gunicorn's master, which then replaces no dead "
            f"worker. {_PRELOAD_ADVICE}"
        )
    _awaiting_fork.add(site)


def _after_fork() -> None:
    if worker := _gunicorn_local("spawn_worker", "worker"):
        while _awaiting_fork:
            _wrap(worker, _awaiting_fork.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _gunicorn_local(function: str, variable: str) -> Any:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith("gunicorn."):
            return frame.f_locals.get(variable)
        frame = frame.f_back
    return None


def _wrap(worker: Any, site: Site) -> None:
    worker.run = partial(_run, worker, site, worker.run)


def _run(worker: Any, site: Site, serve_requests: Callable[[], None]) -> None:
    try:
        runtime = _start(worker, site)
    except Exception:
        # So that gunicorn stops with this error rather than forking one worker after another.
        worker.booted = False
        raise
    # What is loaded by now stays. Searching it for garbage would stall every request in flight.
    gc.freeze()
    seconds = min(site.settings.drain_seconds, worker.cfg.graceful_timeout - _RESERVED_SECONDS)

    def drain_if_leaving() -> None:
        if not worker.alive:
            runtime.drain(seconds)

    lookout = Loop("worker", drain_if_leaving, 0.2)
    lookout.start()
    try:
        serve_requests()
        # gunicorn waits for open requests, but knows nothing of turns in the background.
        runtime.drain(seconds)
        while not runtime.drained:
            worker.notify()
            time.sleep(0.05)
    finally:
        lookout.stop()
        site.stop()


def _start(worker: Any, site: Site) -> Runtime:
    if under_gevent() and not site.created_under_gevent:
        raise RuntimeError(
            "The app was loaded before gevent patched the standard library, which breaks TLS and "
            f"database drivers. {_PRELOAD_ADVICE}"
        )
    if site.settings.database_url.kind == "memory" and worker.cfg.workers > 1:
        raise RuntimeError("A2A_DATABASE_URL: workers cannot share memory://. Use -w 1, or a file.")
    if type(worker).__name__ == "SyncWorker":
        logger.warning(
            "gunicorn's sync worker serves one request at a time, and is killed when a stream or "
            "a send lasts past --timeout. Start gunicorn with -k gevent."
        )
    try:
        site.runtime.leases.ensure()
    except FormatError:
        raise
    except StoreError as error:
        logger.warning("The store is unreachable; answering 503 until it is back: %s", error)
    return site.serving()
