"""Testing an agent with the real client, and no sockets.

::

    with connect(app, caller="alice") as client:
        task = client.send("Book Oslo")
        assert client.send("Friday", task=task).text == "Booked for Friday"
"""

import io
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from typing import Any, Final
from urllib.parse import quote, urlencode, urlsplit

import requests
import urllib3
from flask import Flask
from werkzeug.test import EnvironBuilder, run_wsgi_app

from .client.client import Client
from .runtime.deployment import was_served
from .runtime.runtime import Runtime
from .server.agent import Agent
from .server.auth import CALLER_OVERRIDE
from .server.bindings.sse import OPEN_STREAM
from .server.site import EXTENSION, Site
from .store import open_store
from .store.base import StoreError
from .store.records import Phase, now
from .turn.cleanup import IN_PROCESS
from .turn.waits import milliseconds

__all__ = ["connect", "crash_after_each_step", "pass_time", "shutdown"]

_PATIENCE_SECONDS: Final = 10
_TESTS_BEGAN: Final = now()
_BUSY_PHASES: Final = (Phase.WAITING, Phase.RUNNING, Phase.CLEANING)


def connect(
    app: Flask,
    agent: Agent | None = None,
    *,
    caller: str | None = None,
    tenant: str | None = None,
    url: str | None = None,
    **options: Any,
) -> Client:
    """A ``Client`` whose requests go straight to the app.

    The app needs a store of the test's own, such as ``A2A_DATABASE_URL = "memory://"``. Like
    ``pass_time`` and ``crash_after_each_step``, this refuses the default store in the usual
    instance folder, and any store that a server without ``TESTING`` served before the tests began.

    :param agent: Which of the app's agents; by default the one whose card is at the root.
    :param caller: Be this caller, with no credential and without asking ``authenticate``.
    :param tenant: The tenant that requests name.
    :param url: The agent's address, if it is on a subdomain, behind WSGI middleware that routes by
        path, or limited by ``TRUSTED_HOSTS``. Nothing is sent there.
    :param options: Keywords for ``Client``, such as a ``token`` to test authentication itself.
    """
    site = _site_under_test(app)
    mounts = [m for m in site.mounts if agent is not None and m.agent is agent._definition]
    if agent is not None and not mounts:
        raise ValueError(f"{agent!r} is not registered on this app.")
    host = app.config["SERVER_NAME"] or "localhost"
    root = site.settings.public_url or f"{app.config['PREFERRED_URL_SCHEME']}://{host}"
    session = requests.Session()
    session.trust_env = False
    for scheme in ("http://", "https://"):
        session.mount(scheme, _WsgiAdapter(app, "" if url else urlsplit(root).path, caller))
    mount = mounts[0] if mounts else site.main_mount
    query = f"?{urlencode({'tenant': tenant})}" if tenant else ""
    address = (url or root + mount.prefix) + query
    client = Client(address, session=session, **{"retry_for": 0, **options})
    # With the agent's id, since every app's address is the same by default.
    client._place = f"{IN_PROCESS}{quote(mount.agent.id)}:{client.url}"
    return client


def pass_time(app: Flask, duration: float | timedelta) -> None:
    """Let seconds or a ``timedelta`` pass at once for the app's waits, and run what comes due.

    It first lets running turns finish or park, and returns when the resumed ones have too. Each
    timer fires at its own time, so a daily loop runs three times in three days. Only waits see
    this clock: ``datetime.now()`` does not.
    """
    runtime = _site_under_test(app).serving()
    clock, store = runtime.clock, runtime.store
    end = clock.ahead + max(math.ceil(milliseconds(duration, "The time to pass")), 0)
    while True:
        _await_calm(runtime)
        # A little more, since a deadline is rounded up.
        coming = [due for a in runtime.agents for due in store.due_timers(a, 1, end + 2).values()]
        if not coming:
            clock.ahead = max(clock.ahead, end)
            return
        clock.ahead = max(clock.ahead, min(coming) - store.clock())


def _await_calm(runtime: Runtime) -> None:
    store, began = runtime.store, time.monotonic()

    def is_busy(agent: str) -> bool:
        # In the order in which a task passes through them.
        due = store.due_timers(agent, 1, runtime.clock.ahead)
        return bool(due or any(store.in_phase(agent, p, None, 1) for p in _BUSY_PHASES))

    # Twice, since a task that has just parked may be due at once.
    while any(map(is_busy, [*runtime.agents] * 2)) or runtime.supervisor.claims:
        if (waited := time.monotonic() - began) > _PATIENCE_SECONDS:
            raise TimeoutError(f"A turn was still running after {_PATIENCE_SECONDS} seconds.")
        runtime.dispatcher.loop.poke()
        # Ever less often, since looking takes the processor from the turns.
        time.sleep(min(0.002 + waited / 5, 0.02))


@contextmanager
def crash_after_each_step(app: Flask) -> Iterator[None]:
    """Inside the block, every run is lost as soon as it has committed a new step.

    That spends no retry. A handler that is not safe to replay so shows it in its first test.
    """
    drain = _site_under_test(app).serving().drain
    before, drain.after_each_step = drain.after_each_step, True
    try:
        yield
    finally:
        drain.after_each_step = before


def shutdown(app: Flask) -> None:
    """Stop the app's background work, as a process's exit does. Call it in a fixture's teardown.

    A handler that is still running is canceled, and not waited for.
    """
    _site(app).stop()


def _site(app: Flask) -> Site:
    if EXTENSION not in app.extensions:
        raise ValueError("No agent's blueprint is registered on this app.")
    site: Site = app.extensions[EXTENSION]
    return site


def _site_under_test(app: Flask) -> Site:
    """A test runs every waiting turn and webhook in its store, so that must not be a real one."""
    site = _site(app)
    site.refuse_late_settings()
    if not site.under_test and _has_real_store(site):
        raise RuntimeError(
            f"{site.settings.database_url} is the app's real store, whose tasks a test would run. "
            'Set A2A_DATABASE_URL to "memory://", or to a database that only tests use, before '
            "you register the blueprint. A server that a test starts on it needs TESTING = True."
        )
    site.under_test = True
    return site


def _has_real_store(site: Site) -> bool:
    app, address = site.app, site.settings.database_url
    if address.kind == "memory":
        return False
    if app.config.get("A2A_DATABASE_URL") is None and (
        app.instance_path == app.auto_find_instance_path()
    ):
        return True
    # Not the runtime's store, which would migrate the database.
    store = open_store(address, site.settings.lease_seconds, migrate=False)
    with closing(store), suppress(StoreError):
        return was_served(store, [mount.agent.id for mount in site.mounts], _TESTS_BEGAN)
    return False


class _WsgiAdapter(requests.adapters.HTTPAdapter):
    def __init__(self, app: Flask, script_root: str, caller: str | None) -> None:
        super().__init__()
        self._app = app
        self._script_root = script_root
        self._environ = {
            "REMOTE_ADDR": "127.0.0.1",
            **({CALLER_OVERRIDE: caller} if caller else {}),
        }

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        url = urlsplit(request.url or "")
        environ = EnvironBuilder(
            path=url.path.removeprefix(self._script_root),
            base_url=f"{url.scheme}://{url.netloc}{self._script_root}",
            query_string=url.query,
            method=request.method or "GET",
            headers=list(request.headers.items()),
            data=request.body,
            environ_overrides=self._environ,
        ).get_environ()
        seen: list[dict[str, Any]] = []

        def app(copy: dict[str, Any], start_response: Any) -> Iterable[bytes]:
            seen.append(copy)
            return self._app(copy, start_response)

        chunks, status, headers = run_wsgi_app(app, environ)
        stream = seen[0].get(OPEN_STREAM)
        raw = urllib3.HTTPResponse(
            io.BufferedReader(_Body(chunks)),
            headers=urllib3.HTTPHeaderDict(list(headers)),
            status=int(status[:3]),
            preload_content=False,
        )
        if stream:  # urllib3's own way to wake a reader needs a connection
            raw.shutdown = stream.close  # type: ignore[method-assign]
        return self.build_response(request, raw)


class _Body(io.RawIOBase):
    """A WSGI response as a file that gives each chunk as soon as there is one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self._unread = (chunk for chunk in chunks if chunk)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._unread, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        if close := getattr(self._chunks, "close", None):
            close()
        super().close()
