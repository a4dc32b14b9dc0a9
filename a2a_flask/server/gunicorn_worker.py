"""Starting with a gunicorn worker, and draining with it.

The worker's ``alive`` flag is watched: that one flag shows TERM, HUP and ``max_requests`` alike.
A worker that is not found is handed over by the hook in ``a2a_flask.gunicorn``. Under any other
server the runtime starts at the first request and stops at exit.
"""

import logging
import time
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, Final

from flask import Flask, request, request_started

from ..background import Loop
from ..hosting import gunicorn
from ..hosting.concurrency import under_gevent
from ..runtime.runtime import Runtime
from ..store.base import StoreError, UnfitError
from .site import Site

logger = logging.getLogger("a2a_flask")

#: Of gunicorn's grace period, this much is kept for releasing turns.
_RESERVED_SECONDS: Final = 3

_sites: "weakref.WeakSet[Site]" = weakref.WeakSet()


def follow_worker(site: Site) -> None:
    """Have the site start and drain with the gunicorn worker that serves it, if any does."""
    _sites.add(site)
    request_started.connect(_warn_if_not_followed, site.app)
    gunicorn.find_worker(_run)


def wrap(worker: Any) -> None:
    """Have a worker that is about to serve start every site first, and drain them last."""
    gunicorn.wrap_worker(worker, _run)


def _warn_if_not_followed(app: Flask) -> None:
    request_started.disconnect(_warn_if_not_followed, app)
    if "gunicorn.socket" in request.environ and not gunicorn.has_worker():
        _warn_once()


@cache
def _warn_once() -> None:
    logger.warning(
        "gunicorn's worker was not found as the app was loaded, so a restart will cut running "
        "turns short instead of draining them. Put this line in gunicorn.conf.py: "
        "from a2a_flask.gunicorn import post_worker_init"
    )


def _run(worker: Any, serve_requests: Callable[[], None]) -> None:
    try:
        for site in list(_sites):
            _start(worker, site)
    except Exception:
        # So that gunicorn stops with this error rather than forking one worker after another.
        worker.booted = False
        raise
    gunicorn.freeze_heap()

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
            f"database drivers. {gunicorn.PRELOAD_ADVICE}"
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
