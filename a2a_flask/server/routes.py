"""An agent's blueprint: its URL rules, and JSON for every error under them."""

import copy
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Final

from flask import (
    Blueprint,
    Flask,
    Request,
    Response,
    got_request_exception,
    request,
    request_started,
)
from flask.blueprints import BlueprintSetupState
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound, default_exceptions
from werkzeug.routing import BaseConverter, RoutingException

from ..hosting import app_database, sockets
from ..protocol import legacy
from ..protocol import operations as op
from ..protocol.card import CARD_PATH
from ..turn.files import FILE_PATH
from . import console, downloads
from .bindings import jsonrpc, rest
from .bindings.bodies import limit_body
from .bindings.errors import public_error
from .bindings.sse import OPEN_STREAM
from .call import asked_version, check_ids
from .card import served_card
from .commands import commands
from .definition import Definition
from .gunicorn_worker import follow_worker
from .monitoring import add_monitoring
from .site import EXTENSION, Mount, Site, current_site

_CARD_MAX_AGE: Final = 300
_WELL_KNOWN: Final = "/.well-known/"
_REST_PATH: Final = re.compile(r"(/[^/]+)?/(message:|tasks/[^/]+(:|/pushNotificationConfigs))")


class _TaskId(BaseConverter):
    """Never takes ``x:cancel`` for an id."""

    regex = r"(?![^/]*:(?:cancel|subscribe)\Z)[^/]+"
    part_isolating = True


def make_blueprint(agent: Definition) -> Blueprint:
    blueprint = Blueprint(f"a2a_{agent.id.replace('.', '_')}", __name__)
    blueprint.record(partial(_register, agent))
    # By status too: an app's own page for one would win over a blueprint's general handler.
    kinds: list[Any] = [Exception, *default_exceptions]
    for kind in kinds:
        blueprint.register_error_handler(kind, _error_response)
    return blueprint


def _the_request() -> Request:
    """The request itself: going through Flask's proxy for each attribute adds up."""
    actual: Request = request._get_current_object()  # type: ignore[attr-defined]
    return actual


def _register(agent: Definition, state: BlueprintSetupState) -> None:
    app: Any = state.app
    site = app.extensions.get(EXTENSION) or _set_up(app)
    prefix = f"/{state.url_prefix or ''}".replace("//", "/").rstrip("/")
    mount = site.mount(agent, prefix, f"{state.name_prefix}.{state.name}".lstrip("."))

    # Flask would keep the slash of "/a2a/", and redirect "/a2a" to it.
    state = copy.copy(state)
    state.url_prefix = prefix or None

    def add(rules: list[str], endpoint: str, view: Callable[..., Response], *verbs: str) -> None:
        # Extensions such as Flask-Limiter tell views apart by their names.
        view = partial(view)
        vars(view).update(__name__=endpoint, __qualname__=f"{mount.blueprint_name}.{endpoint}")
        site.endpoints.add(f"{mount.blueprint_name}.{endpoint}")
        for rule in rules:
            state.add_url_rule(rule, endpoint, view, methods=verbs, merge_slashes=False)

    # Without the slash first: the other rule alone would redirect to itself.
    roots = ["", "/"] if prefix else ["/"]
    add(roots, "jsonrpc", lambda: jsonrpc.serve(mount, _the_request()), "POST")
    card = partial(_card, mount, lru_cache(maxsize=64)(served_card))
    add(_card_paths(site), "card", card, "GET")
    for operation in op.OPERATIONS:
        path = _rule(operation)
        view = partial(_rest, mount, operation)
        add([path, f"/<tenant>{path}"], operation.name, view, *operation.verbs)
    file_rule = FILE_PATH.format(task_id="<task_id>", key="<key>")
    add([file_rule], "file", lambda **path: downloads.serve(mount, _the_request(), **path), "GET")
    if site.settings.console is not False:
        # Also with a slash: in debug mode, Werkzeug's debugger takes /console for itself.
        page = f"/{_one_of('page', ['console'])}"
        rules = [page, f"{page}/", f"/console/{_one_of('asset', console.ASSETS)}"]
        add(rules, "console", console.serve, "GET")
        calls = [f"/console/{_one_of('name', console.CALLS)}"]
        add(calls, "console_call", lambda name: console.answer(mount, _the_request(), name), "POST")
    if prefix and len(site.mounts) == 1:
        # In the blueprint, so that its hooks guard this copy of the card too.
        state.url_prefix = None
        names = [path.removeprefix(_WELL_KNOWN) for path in _card_paths(site)]
        add([_WELL_KNOWN + _one_of("name", names)], "root_card", lambda name: card(), "GET")


def _one_of(variable: str, names: Iterable[str]) -> str:
    """Fixed names as a variable, since that yields to a plain rule of the app or another agent."""
    return f"<any({', '.join(map(repr, names))}):{variable}>"


def _rule(operation: op.Operation) -> str:
    # A webhook's id is the caller's choice, and may hold a slash.
    converter = (
        "a2a_task:" if operation is op.GET_TASK else "path:" * ("{task_id}" in operation.path)
    )
    return operation.path.format(id=f"<{converter}id>", task_id="<task_id>")


def _set_up(app: Flask) -> Site:
    site = app.extensions[EXTENSION] = Site(app)
    app.url_map.converters["a2a_task"] = _TaskId
    request_started.connect(_settle_routing, app)
    sockets.watch_replies(app)
    got_request_exception.connect(_close_unsent_stream, app)
    app.cli.add_command(commands)
    add_monitoring(site)
    follow_worker(site)
    return site


def _card_paths(site: Site) -> list[str]:
    older = [legacy.CARD_PATH] if op.LEGACY_VERSION in site.settings.versions else []
    return [CARD_PATH, *older]


def _rest(mount: Mount, operation: op.Operation, **path: str) -> Response:
    return rest.serve(mount, operation, _the_request(), path)


def _card(mount: Mount, card_json: Callable[..., tuple[bytes, str]]) -> Response:
    site, tenant = mount.site, request.args.get("tenant", "")
    site.serving()
    check_ids({"tenant": tenant})
    root_url = site.settings.public_url or request.root_url.rstrip("/")
    body, etag = card_json(mount, root_url, tenant, asked_version(request) == op.VERSION)
    response = Response(body, content_type="application/json", headers={"Vary": op.VERSION_HEADER})
    response.cache_control.max_age = _CARD_MAX_AGE
    # A hook may guard the card by any header or cookie, and a shared cache would not know.
    response.cache_control.private = True
    response.last_modified = site.created
    # Signatures differ from one process to the next, though they say the same.
    response.set_etag(etag, weak=bool(site.settings.signing_keys))
    response.make_conditional(request)
    return response


def _close_unsent_stream(app: Flask, **_: object) -> None:
    """An ``after_request`` function that raises drops the response without closing it."""
    if subscription := request.environ.get(OPEN_STREAM):
        subscription.close()


def _error_response(raised: Exception) -> Response:
    mounts = {mount.blueprint_name: mount for mount in current_site().mounts}
    mount = next(mounts[name] for name in request.blueprints if name in mounts)
    error = public_error(raised)
    if request.path.rstrip("/") == mount.prefix:
        response = jsonrpc.error_response(mount, error)
    else:
        response = rest.error_response(mount, request, error)
    for name, value in raised.get_headers() if isinstance(raised, HTTPException) else ():
        response.headers.setdefault(name, value)
    return response


def _settle_routing(app: Flask) -> None:
    """Flask gives a blueprint no say in a routing error, so ours are handed to it here.

    This runs before any hook, and skips none: the error is still raised where Flask raises it.
    """
    asked, site = _the_request(), app.extensions[EXTENSION]
    if (endpoint := asked.endpoint or "") in site.endpoints:
        if endpoint.endswith((".console", ".console_call")) and not console.is_on(site, asked):
            asked.url_rule, asked.view_args, asked.routing_exception = None, None, NotFound()
        else:
            _prepare(site, asked)
    error = asked.routing_exception
    if isinstance(error, RoutingException):
        # Werkzeug redirects the bare script root, which is the address on a root agent's card.
        if asked.path == "/" and asked.method == "POST" and not site.main_mount.prefix:
            site.main_mount.adopt(asked)
            _prepare(site, asked)
    elif error is not None and (mount := _owner(site, error)):
        missing = isinstance(error, NotFound)
        mount.adopt(asked, NotFound("This agent has no such route") if missing else error)


def _prepare(site: Site, asked: Request) -> None:
    limit_body(asked, site.settings.max_body_bytes)
    sockets.watch_request(asked.environ, lambda: site.serving().stalls)
    app_database.watch(site.app)


def _owner(site: Site, error: HTTPException) -> Mount | None:
    if isinstance(error, MethodNotAllowed):
        blueprints = _blueprints_at_path(site.app, error.valid_methods or ())
        return next((m for m in site.mounts if m.blueprint_name in blueprints), None)
    innermost_first = sorted(site.mounts, key=lambda mount: -len(mount.prefix))
    return next(filter(_is_under, innermost_first), None)


def _blueprints_at_path(app: Flask, verbs: Iterable[str]) -> set[str]:
    adapter, names = app.create_url_adapter(request), set()
    for verb in set(verbs) - {"OPTIONS"}:
        with suppress(HTTPException):
            names.add(adapter.match(method=verb)[0].rpartition(".")[0] if adapter else "")
    return names


def _is_under(mount: Mount) -> bool:
    if mount.prefix:
        return f"{request.path}/".startswith(f"{mount.prefix}/")
    # At the root, the app's own missing pages stay the app's.
    return bool(asked_version(request) or _REST_PATH.match(request.path))
