"""Starting with a gunicorn worker and draining with it, with no gunicorn config file.

gunicorn tells an app neither that a worker starts nor that it is leaving. So the worker is found
on the stack that loads or forks it, its ``run`` is wrapped, and its ``alive`` flag is watched:
that one flag shows TERM, HUP and ``max_requests`` alike. Where it is not found, the hook in
``a2a_flask.gunicorn`` hands it over. Under any other server the runtime starts at the first
request and stops at exit.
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

from flask import Flask, request, request_started

from ..background import Loop
from ..hosting import forks
from ..hosting.concurrency import under_gevent
from ..runtime.runtime import Runtime
from ..store.base import StoreError, UnfitError
from .site import Site

logger = logging.getLogger("a2a_flask")

#: Of gunicorn's grace period, this much is kept for releasing turns.
_RESERVED_SECONDS: Final = 3
#: Python looks for garbage after fewer new objects than a busy worker has in flight, and so goes
#: through them again and again. Full searches stay about as frequent. An app's own choice is kept.
_PYTHONS_GC_THRESHOLDS: Final = (700, 2000)
_GC_THRESHOLDS: Final = (10_000, 2, 2)
_PRELOAD_ADVICE: Final = (
    "Drop --preload, or make this the first line of the app's module: "
    "from gevent import monkey; monkey.patch_all(os=False, signal=False)"
)

_sites: "weakref.WeakSet[Site]" = weakref.WeakSet()
_followed_workers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def follow_worker(site: Site) -> None:
    """Have the site start and drain with the gunicorn worker that serves it, if any does."""
    _sites.add(site)
    request_started.connect(_warn_if_not_followed, site.app)
    if worker := _gunicorn_local("load_wsgi", "self"):
        wrap(worker)
        return
    # Refused here, in the master: it would not even notice a worker that refused to start.
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("signal") and _gunicorn_local("setup", "app"):
        raise RuntimeError(
            "gevent has patched the signals of gunicorn's master, which then replaces no dead "
            f"worker. {_PRELOAD_ADVICE}"
        )


def wrap(worker: Any) -> None:
    """Have a worker that is about to serve start every site first, and drain them last."""
    if worker not in _followed_workers:
        _followed_workers.add(worker)
        worker.run = partial(_run, worker, worker.run)


def _after_fork() -> None:
    if _sites and (worker := _gunicorn_local("spawn_worker", "worker")):
        wrap(worker)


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


def _warn_if_not_followed(app: Flask) -> None:
    request_started.disconnect(_warn_if_not_followed, app)
    if "gunicorn.socket" in request.environ and not _followed_workers:
        logger.warning(
            "gunicorn's worker was not found as the app was loaded, so a restart will cut running "
            "turns short instead of draining them. Put this line in gunicorn.conf.py: "
            "from a2a_flask.gunicorn import post_worker_init"
        )


def _run(worker: Any, serve_requests: Callable[[], None]) -> None:
    forks.withhold(worker.sockets)
    try:
        for site in list(_sites):
            _start(worker, site)
    except Exception:
        # So that gunicorn stops with this error rather than forking one worker after another.
        worker.booted = False
        raise
    # What is loaded by now stays. Searching it for garbage would stall every request in flight.
    gc.freeze()
    if gc.get_threshold()[0] in _PYTHONS_GC_THRESHOLDS:
        gc.set_threshold(*_GC_THRESHOLDS)

    def drain() -> list[Runtime]:
        runtimes = [runtime for site in list(_sites) if (runtime := site.started)]
        grace = worker.cfg.graceful_timeout - _RESERVED_SECONDS
        for runtime in runtimes:
            runtime.begin_draining(min(runtime.settings.drain_seconds, grace))
        return runtimes

    lookout = Loop("worker", lambda: worker.alive or drain(), 0.25)
    lookout.start()
    try:
        serve_requests()
        # gunicorn waits for open requests, but knows nothing of turns in the background.
        while not all(runtime.drained for runtime in drain()):
            worker.notify()
            time.sleep(0.05)
    finally:
        lookout.stop()
        for site in list(_sites):
            site.stop()


def _start(worker: Any, site: Site) -> None:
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
        site.runtime.lease.ensure()
    except UnfitError:
        raise
    except StoreError as error:
        logger.warning("The store is unreachable; answering 503 until it is back: %s", error)
        site.serving(check=False)
    else:
        site.serving()
