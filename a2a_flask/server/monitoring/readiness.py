"""The readiness probe: whether a load balancer should send this process any work."""

import json
from collections.abc import Iterable
from typing import Final
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Response

from ...runtime.deployment import SetUpError
from ...runtime.runtime import Runtime
from ...store.base import StoreError, UnfitError
from ...store.records import Phase
from ..site import Site
from .inquiry import Inquiry

_PATIENCE_SECONDS: Final = 1


class Readiness:
    """WSGI middleware that answers at ``A2A_HEALTH_PATH``, in words that hold no secret."""

    def __init__(self, site: Site, app: WSGIApplication) -> None:
        self._site = site
        self._app = app
        self._path = site.settings.health_path
        self._store_check = Inquiry(self._use_store)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ.get("PATH_INFO") != self._path:
            return self._app(environ, start_response)
        reason = self._problem()
        response = Response(
            json.dumps({"ready": False, "reason": reason} if reason else {"ready": True}),
            503 if reason else 200,
            {"Cache-Control": "no-store"},
            content_type="application/json",
        )
        return response(environ, start_response)

    def _problem(self) -> str | None:
        try:
            runtime = self._site.serving(check=False)
            if runtime.drain.begun:
                return "the process is draining"
            if dead := runtime.dead_loops:
                return f"a background loop has ended: {', '.join(dead)}"
            writable = self._store_check.ask(runtime, _PATIENCE_SECONDS)
        except TimeoutError:
            return "the store does not answer"
        except SetUpError:
            return "the set-up would lose tasks or files"
        except UnfitError:
            return "this version cannot work on the store"
        except StoreError:
            return "the store is failing"
        return None if writable else "the store takes no writes"

    def _use_store(self, runtime: Runtime) -> bool:
        """Read from the store, and return whether the heartbeat gets written to it."""
        self._site.serving()
        runtime.store.in_phase("", Phase.WAITING, None, 1)
        try:
            runtime.lease.ensure()
        except StoreError:
            return False
        return not runtime.lease.loop.failing
