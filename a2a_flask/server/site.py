"""An app's share of the library: its settings, its agents and this process's runtime."""

import atexit
import os
import socket
import threading
import weakref
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final

from flask import Flask, Request, current_app, has_request_context, request
from werkzeug.exceptions import HTTPException

from ..hosting.concurrency import under_gevent
from ..hosting.own_loops import expect_loops
from ..runtime import deployment
from ..runtime.runtime import Runtime
from ..settings import PLACES, Settings
from ..store.base import StoreError
from ..store.records import digest
from .definition import Definition

EXTENSION: Final = "a2a_flask"

# A forked child must neither use its parent's connections nor close them.
_inherited: list[Runtime] = []
# This process's, until they are stopped.
_sites: "weakref.WeakSet[Site]" = weakref.WeakSet()


class Site:
    """All of an app's agents, and the runtime that they share in each process."""

    def __init__(self, app: Flask) -> None:
        self.app = app
        self.settings = Settings.from_config(app.config, app.instance_path)
        self.mounts: list[Mount] = []
        self.endpoints: set[str] = set()
        self.created = datetime.now(UTC)
        self.created_under_gevent = under_gevent()
        #: Set by ``a2a_flask.testing``, once it has found the store to be a test's.
        self.under_test = False
        self._places = {key: app.config.get(key) for key in PLACES}
        self._lock = threading.Lock()
        self._runtime: Runtime | None = None
        self._checked: Runtime | None = None
        self._pid = 0
        _sites.add(self)
        expect_loops()
        if self.settings.runner == "celery":
            from ..runtime.celery_worker import at_child_exit, register

            register(_run_turn_on_celery)
            at_child_exit(self.stop)

    def mount(self, agent: Definition, prefix: str, blueprint_name: str) -> "Mount":
        if "<" in prefix:
            raise ValueError("An agent's url_prefix cannot have variables. Use tenants instead.")
        for other in self.mounts:
            if other.agent.id == agent.id and other.agent is not agent:
                raise ValueError(f"Two agents have the id {agent.id!r}. Give one another id.")
            if other.prefix == prefix:
                raise ValueError(f"Two agents are at {prefix or '/'!r}. Give each a url_prefix.")
        if agent.extended_card and not agent.authenticators:
            raise ValueError("An extended card is for authenticated callers: add authenticate.")
        self.mounts.append(Mount(self, agent, prefix, blueprint_name))
        if runtime := self.started:
            self._add_agents(runtime)
        return self.mounts[-1]

    @property
    def main_mount(self) -> "Mount":
        """The agent whose card is at the site's root."""
        return next((mount for mount in self.mounts if not mount.prefix), self.mounts[0])

    @property
    def runtime(self) -> Runtime:
        """This process's runtime. It claims no work until it is told to serve."""
        runtime = self._runtime
        if runtime is not None and self._pid == os.getpid():
            return runtime
        with self._lock:
            if self._runtime is not None and self._pid != os.getpid():
                _inherited.append(self._runtime)
                self._runtime = None
            if self._runtime is None:
                self.refuse_late_settings()
                runtime = Runtime(self.app, self.settings)
                self._add_agents(runtime)
                self._runtime, self._pid = runtime, os.getpid()
                atexit.register(self.stop)
            return self._runtime

    @property
    def started(self) -> Runtime | None:
        """This process's runtime, if anything has needed it yet."""
        return self._runtime if self._pid == os.getpid() else None

    def serving(self, *, check: bool = True) -> Runtime:
        """Return this process's runtime, with all its loops running.

        :param check: First refuse a set-up that would lose work. That waits for the store.
        """
        runtime = self.runtime
        if check and self._checked is not runtime:
            self._add_agents(runtime)  # a handler may have been declared since
            try:
                self._check_set_up(runtime)
            except deployment.SetUpError:
                raise
            except StoreError:
                pass  # whatever needs the store reports that, and the next start checks
            self._checked = runtime
        if not runtime.serving:
            runtime.serve()
        return runtime

    def refuse_late_settings(self) -> None:
        for key, value in self._places.items():
            if self.app.config.get(key) != value:
                raise RuntimeError(
                    f"{key} was set too late to count. Set it before you register the blueprint."
                )

    def _add_agents(self, runtime: Runtime) -> None:
        for mount in self.mounts:
            runtime.add(mount.agent.id, mount.prefix, mount.agent.router)

    def _check_set_up(self, runtime: Runtime) -> None:
        if self.settings.database_url.kind == "memory":
            return
        if isinstance(runtime.files, deployment.DefaultFolder):
            runtime.files.check()
        with_own_id = [mount.agent.id for mount in self.mounts if mount.agent.has_own_id]
        present = {mount.agent.id for site in [self, *_sites] for mount in site.mounts}
        traits = {mount.agent.id: mount.traits for mount in self.mounts}
        deployment.enrol(runtime.store, traits, with_own_id, present)
        by_test_client = has_request_context() and "SERVER_SOFTWARE" not in request.environ
        if not (self.under_test or self.app.testing or by_test_client):
            deployment.note_served(runtime.store, runtime.agents)

    def stop(self) -> None:
        _sites.discard(self)
        if runtime := self.started:
            runtime.stop()
            self._runtime = None
            atexit.unregister(self.stop)


@dataclass(frozen=True, eq=False)
class Mount:
    """An agent at a path of an app."""

    site: Site
    agent: Definition
    #: Empty, or with a slash before and none after.
    prefix: str
    blueprint_name: str

    @property
    def grpc_url(self) -> str | None:
        urls = self.site.settings.grpc_url
        if isinstance(urls, dict):
            return urls.get(self.agent.id)
        return urls if self.agent is self.site.mounts[0].agent else None

    @property
    def traits(self) -> deployment.Traits:
        app, root = self.site.app, self.site.settings.public_url
        handlers = [getattr(each.function, "__name__", "") for each in self.agent.router.all]
        return deployment.Traits(
            app.name,
            root + self.prefix if root else "",
            place=digest(socket.gethostname(), app.instance_path, self.prefix),
            description=digest(self.agent.card.description),
            handlers=digest(*sorted(handlers)) if set(handlers) - {"", "<lambda>"} else "",
        )

    def adopt(self, request: Request, error: HTTPException | None = None) -> None:
        """Make a request the blueprint's, whatever routing found, so that its hooks apply."""
        rule = next(self.site.app.url_map.iter_rules(f"{self.blueprint_name}.jsonrpc"))
        request.url_rule, request.view_args, request.routing_exception = rule, {}, error


def current_site() -> Site:
    site: Site = current_app.extensions[EXTENSION]
    return site


def _run_turn_on_celery(task_id: str) -> None:
    from ..runtime.celery_worker import refuse_another_store, run_waiting_turn

    runtime = current_site().runtime
    refuse_another_store(runtime.store, runtime.settings, task_id)
    runtime.run_turns()
    run_waiting_turn(runtime, task_id)
