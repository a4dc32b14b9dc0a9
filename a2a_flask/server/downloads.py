"""Serving a task's files: to its caller, or to whoever holds a link that has not expired."""

import re
import unicodedata
from contextlib import ExitStack
from typing import Final
from urllib.parse import quote

from flask import Request, Response
from werkzeug.datastructures import ContentRange
from werkzeug.exceptions import NotFound, RequestedRangeNotSatisfiable

from ..store.records import now
from ..turn.file_store import StoredFile
from ..turn.files import ANY_TASK
from .auth import authenticate
from .bindings.sse import OPEN_STREAM
from .call import take_slot
from .site import Mount

#: Types that no browser runs. Any other is served as bytes, since even an attachment is run
#: if a page names it as a script or a style.
_PASSIVE: Final = re.compile(
    r"((image|audio|video)/[a-z0-9.-]+|text/(plain|csv|markdown)|application/(json|pdf|zip))"
    r"(; ?charset=[a-z0-9_-]+)?"
)
_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
    # nginx would spool the file to its own disk.
    "X-Accel-Buffering": "no",
}
_NO_FILE: Final = "There is no such file. It may have been withdrawn, or deleted with its task"


def serve(mount: Mount, request: Request, task_id: str, key: str) -> Response:
    runtime = mount.site.serving()
    if task_id == ANY_TASK:
        file = runtime.files.find(key)
        row = runtime.store.task(file.task_id) if file else None
    else:
        row = runtime.store.task(task_id)
        file = runtime.files.find(key, row.id) if row else None
    if not (file and row and row.scope.agent == mount.agent.id):
        raise NotFound(_NO_FILE)
    expired = now() >= max(file.made, row.updated) + runtime.settings.file_link_seconds * 1000
    if expired and authenticate(mount.agent.authenticators, request) != row.scope.caller:
        raise NotFound(_NO_FILE)
    response = _response_without_body(file, request)
    if response.status_code in (200, 206):
        part = response.content_range
        response.response = runtime.files.read(file, part.start or 0, part.stop or file.size)
        held = request.environ[OPEN_STREAM] = ExitStack()
        held.callback(take_slot(runtime.stream_slots).release)
        response.call_on_close(held.close)
    return response


def _response_without_body(file: StoredFile, request: Request) -> Response:
    passive = _PASSIVE.fullmatch(file.media_type.lower())
    content_type = passive[0] if passive else "application/octet-stream"
    response = Response(headers=_HEADERS, content_type=content_type)
    response.headers.set("Content-Disposition", "attachment", **_name_options(file.name))
    response.content_length = file.size
    # The content at a link never changes.
    response.set_etag(etag := f"{file.made:x}-{file.size:x}")
    response.accept_ranges = "bytes"
    # In the order of RFC 9110, 13.2.2. Werkzeug's make_conditional puts the range first.
    if request.if_match and not request.if_match.contains(etag):
        response.status_code, response.content_length = 412, 0
    elif request.if_none_match.contains_weak(etag):
        response.status_code = 304
    elif span := _span(request, file.size, response.headers["ETag"]):
        response.status_code, response.content_length = 206, len(span)
        response.content_range = ContentRange("bytes", span.start, span.stop, file.size)
    return response


def _span(request: Request, size: int, etag: str) -> range | None:
    """The bytes to send, or None if the request has no range that we honour (RFC 9110, 14.2)."""
    asked = request.range
    if request.method != "GET" or request.headers.get("If-Range", etag) != etag:
        return None
    if not (size and asked and asked.units == "bytes"):
        return None
    spans = [span for start, stop in asked.ranges if (span := range(size)[start:stop])]
    if not spans:
        raise RequestedRangeNotSatisfiable(size)
    return spans[0] if len(spans) == 1 else None


def _name_options(name: str) -> dict[str, str]:
    """A name in ASCII for old clients, and in full for the others (RFC 6266)."""
    plain = re.sub(r"[^\w .-]", "_", unicodedata.normalize("NFC", name), flags=re.ASCII)
    return {"filename": plain, "filename*": f"UTF-8''{quote(name, safe='')}"} if name else {}
