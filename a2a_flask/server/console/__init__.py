"""A page for trying an agent. It talks to the ordinary endpoint, but for a few calls of its own."""

from collections.abc import Callable
from contextlib import closing
from importlib.resources import files
from typing import Any, Final

from flask import Request, Response, current_app, request
from marshmallow import ValidationError

from ...protocol import jsontext
from ...protocol.errors import InvalidParamsError
from ..bindings.bodies import read_json
from ..call import Call
from ..site import Mount, Site
from . import markdown, workflows

_FOLDER: Final = files(__name__) / "static"
# Not left to mimetypes, which on Windows may call a script plain text.
_TYPES: Final = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
ASSETS: Final = sorted(f.name for f in _FOLDER.iterdir() if f.name.rpartition(".")[2] in _TYPES)

_POLICY: Final = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses to turn any string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS: Final = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

#: Steps are private, so these exist only in debug mode.
_DEBUG_CALLS: Final = {
    "timeline": workflows.timeline,
    "wake": workflows.wake,
    "retry": workflows.retry,
}
CALLS: Final[dict[str, Callable[[Call, Any], object]]] = {
    "markdown": markdown.parse,
    **_DEBUG_CALLS,
}


def is_on(site: Site, asked: Request) -> bool:
    """Asked at each request, since ``app.run(debug=True)`` comes after the blueprint."""
    if site.settings.console is None or (asked.view_args or {}).get("name") in _DEBUG_CALLS:
        return site.app.debug
    return site.settings.console


def answer(mount: Mount, asked: Request, name: str) -> Response:
    with closing(Call(mount, asked)) as call:
        try:
            result = CALLS[name](call, read_json(call))
        except ValidationError as error:
            problems = error.messages_dict.items()
            raise InvalidParamsError(violations={k: " ".join(v) for k, v in problems}) from None
    headers = {**_HEADERS, "Cache-Control": "no-store"}
    return Response(
        jsontext.encode({"result": result}), mimetype="application/json", headers=headers
    )


def serve(asset: str = "", **_: str) -> Response:
    if asset:
        body, mimetype = (_FOLDER / asset).read_bytes(), _TYPES[asset.rpartition(".")[2]]
    else:
        # Every address is relative, so the page works wherever a proxy puts it.
        folder = b"" if request.path.endswith("/") else b"console/"
        body = (_FOLDER / "index.html").read_bytes().replace(b"{folder}", folder)
        body = body.replace(b"{debug}", b"true" if current_app.debug else b"false")
        mimetype = "text/html"
    response = Response(body, mimetype=mimetype, headers=_HEADERS)
    response.add_etag()
    response.make_conditional(request)
    return response
