"""An agent's blueprint: its URL rules, and JSON for every error under them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from flask import Blueprint, Flask, Request, Response, request
from flask.blueprints import BlueprintSetupState
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound, default_exceptions
from werkzeug.routing import BaseConverter

from ..protocol import legacy
from ..protocol import operations as op
from ..protocol.card import CARD_PATH
from ..protocol.errors import MethodNotFoundError
from . import jsonrpc, rest
from .call import asked_version, check_ids
from .commands import commands
from .definition import Definition
from .failures import public_error
from .gunicorn_worker import follow_worker
from .site import EXTENSION, Mount, Site, current_site
from .sse import OPEN_STREAM

_CARD_MAX_AGE: Final = 300
_REST_PATH: Final = re.compile(r"(/[^/]+)?/(message:|tasks/[^/]+(:|/pushNotificationConfigs))")


class _TaskId(BaseConverter):
    """Never takes ``x:cancel`` for an id."""

    regex = r"(?![^/]*:(?:cancel|subscribe)\Z)[^/]+"
    part_isolating = True


def make_blueprint(agent: Definition) -> Blueprint:
    blueprint = Blueprint(f"a2a_{agent.id.replace('.', '_')}", __name__)
    blueprint.record(partial(_register, agent))
    blueprint.teardown_request(_close_unsent_stream)
    # By status too: an app's own page for one would win over a blueprint's general handler.
    kinds: list[Any] = [Exception, *default_exceptions]
    for kind in kinds:
        blueprint.register_error_handler(kind, _refused_by_a_hook)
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

    def add(rules: list[str], endpoint: str, view: Callable[..., Response], *verbs: str) -> None:
        for rule in rules:
            state.add_url_rule(rule, endpoint, view, methods=verbs, merge_slashes=False)

    # Without the slash first: the other rule alone would redirect to itself.
    roots = ["", "/"] if prefix else ["/"]
    add(roots, "jsonrpc", lambda: jsonrpc.serve(mount, _the_request()), "POST")
    add(_card_paths(site), "card", partial(_card, mount), "GET")
    for operation in op.OPERATIONS:
        path = _rule(operation)
        view = partial(_rest, mount, operation)
        add([path, f"/<tenant>{path}"], operation.name, view, *operation.verbs)
    if prefix and len(site.mounts) == 1:
        for path in _card_paths(site):
            app.add_url_rule(path, "a2a_card", _root_card)


def _rule(operation: op.Operation) -> str:
    # A webhook's id is the caller's choice, and may hold a slash.
    converter = (
        "a2a_task:" if operation is op.GET_TASK else "path:" * ("{task_id}" in operation.path)
    )
    return operation.path.format(id=f"<{converter}id>", task_id="<task_id>")


def _set_up(app: Flask) -> Site:
    site = app.extensions[EXTENSION] = Site(app)
    app.url_map.converters["a2a_task"] = _TaskId
    app.before_request(_unrouted)
    app.cli.add_command(commands)
    follow_worker(site)
    return site


def _card_paths(site: Site) -> list[str]:
    older = [legacy.CARD_PATH] if op.LEGACY_VERSION in site.settings.versions else []
    return [CARD_PATH, *older]


def _rest(mount: Mount, operation: op.Operation, **path: str) -> Response:
    return rest.serve(mount, operation, _the_request(), path)


def _root_card() -> Response:
    return _card(current_site().main_mount)


def _card(mount: Mount) -> Response:
    site, tenant = mount.site, request.args.get("tenant", "")
    site.serving()
    check_ids({"tenant": tenant})
    root_url = site.settings.public_url or request.root_url.rstrip("/")
    body, etag = site.card_json(mount, root_url, tenant, asked_version(request) == op.VERSION)
    response = Response(body, content_type="application/json", headers={"Vary": op.VERSION_HEADER})
    response.cache_control.public, response.cache_control.max_age = True, _CARD_MAX_AGE
    response.last_modified = site.created
    # Signatures differ from one process to the next, though they say the same.
    response.set_etag(etag, weak=bool(site.settings.signing_keys))
    response.make_conditional(request)
    return response


def _close_unsent_stream(error: BaseException | None) -> None:
    if error is not None and (following := request.environ.get(OPEN_STREAM)):
        following.close()


def _refused_by_a_hook(error: Exception) -> Response:
    mount = next(m for m in current_site().mounts if m.blueprint_name in request.blueprints)
    return _error_response(mount, error)


def _error_response(mount: Mount, raised: Exception) -> Response:
    error = public_error(raised)
    if request.path.rstrip("/") == mount.prefix:
        response = jsonrpc.error_response(mount, error)
    else:
        response = rest.error_response(mount, request, error)
    for name, value in raised.get_headers() if isinstance(raised, HTTPException) else ():
        response.headers.setdefault(name, value)
    return response


def _unrouted() -> Response | None:
    """Flask gives a blueprint no say in a routing error, so it is caught for the whole app."""
    error = request.routing_exception
    if not isinstance(error, NotFound | MethodNotAllowed):
        return None
    site = current_site()
    for mount in sorted(site.mounts, key=lambda mount: -len(mount.prefix)):
        if isinstance(error, MethodNotAllowed):
            if _serves(mount, error.valid_methods or []):
                return _error_response(mount, error)
        elif _is_under(mount):
            return _error_response(mount, MethodNotFoundError("This agent has no such route"))
    return None


def _serves(mount: Mount, verbs: Any) -> bool:
    adapter = mount.site.app.create_url_adapter(request)
    endpoints = [adapter.match(method=verb)[0] for verb in verbs if adapter and verb != "OPTIONS"]
    return any(endpoint.startswith(f"{mount.blueprint_name}.") for endpoint in endpoints)


def _is_under(mount: Mount) -> bool:
    if mount.prefix:
        return request.path.startswith(f"{mount.prefix}/")
    # At the root, the app's own missing pages stay the app's.
    return bool(asked_version(request) or _REST_PATH.match(request.path))
