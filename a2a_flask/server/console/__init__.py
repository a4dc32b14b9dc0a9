"""A page for trying an agent. It is static: all it does goes through the ordinary endpoint."""

from importlib.resources import files
from typing import Final

from flask import Response, request

from ..site import Site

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


def is_on(site: Site) -> bool:
    """Asked at each request, since ``app.run(debug=True)`` comes after the blueprint."""
    return site.app.debug if site.settings.console is None else site.settings.console


def serve(asset: str = "", **_: str) -> Response:
    if asset:
        body, mimetype = (_FOLDER / asset).read_bytes(), _TYPES[asset.rpartition(".")[2]]
    else:
        # Every address is relative, so the page works wherever a proxy puts it.
        folder = b"" if request.path.endswith("/") else b"console/"
        body = (_FOLDER / "index.html").read_bytes().replace(b"{folder}", folder)
        mimetype = "text/html"
    response = Response(body, mimetype=mimetype, headers=_HEADERS)
    response.add_etag()
    response.make_conditional(request)
    return response
