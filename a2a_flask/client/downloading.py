"""Saving a file part: following its link, with credentials only at the agent's own origin."""

import base64
import errno
import hashlib
import itertools
import mimetypes
import os
import re
import secrets
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Final
from urllib.parse import unquote, unquote_to_bytes, urljoin, urlsplit

import click
from werkzeug.http import parse_content_range_header

from ..protocol.content import media_type_of
from ..protocol.errors import (
    A2AError,
    InvalidAgentResponseError,
    TransportError,
    UntrustedAgentError,
)
from ..protocol.messages import Part
from .connection import Connection
from .credentials import TokenAuth, Trust, card_origin
from .http import MAX_REDIRECTS, Http, Reply, new_session
from .oauth import renewing
from .repairs.applying import as_object
from .retry import Backoff, is_passing

_WINDOWS_DEVICE: Final = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")
_STEM_BYTES: Final = 200
_SUFFIX_LENGTH: Final = 10


class Draft:
    """A file while it is written, under a hidden name that tells its source and version.

    So a later download of the same link finds it, and knows whether it may go on from there.
    """

    def __init__(self, folder: Path, source: str) -> None:
        self.folder = folder
        self._stem = f".a2a-{_digest(source)}"
        self._path = next(folder.glob(f"{self._stem}-*.part"), None) if source else None

    @property
    def size(self) -> int:
        """How much a download need not fetch again."""
        return self._path.stat().st_size if self._path and self._path.suffix == ".part" else 0

    def is_of(self, version: str | None) -> bool:
        return version is not None and self._path == self._path_for(version)

    def open(self, version: str | None, start: int) -> BinaryIO:
        """Open it for writing from ``start``. With no version, it cannot be resumed."""
        if self._path and not start:
            self._path.unlink(missing_ok=True)
        self._path = self._path_for(version)
        # Not by appending: two downloads at once then write the same bytes to the same places.
        file = open(self._path, "wb", opener=_open_in_place)  # noqa: SIM115
        file.seek(start)
        return file

    def keep_as(self, path: Path) -> Path:
        assert self._path
        return self._path.replace(path)

    def keep_as_new(self, name: str) -> Path:
        """Never over a file or through a link: a name that is taken gets a number."""
        stem, suffix = _split(name)
        path, number = self.folder / name, 1
        while True:
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                number += 1
                path = self.folder / f"{stem}-{number}{suffix}"
            else:
                return self.keep_as(path)

    def discard_unless_resumable(self) -> None:
        if self._path and self._path.suffix != ".part":
            self._path.unlink(missing_ok=True)

    def _path_for(self, version: str | None) -> Path:
        ending = f"{secrets.token_hex(8)}.tmp" if version is None else f"{_digest(version)}.part"
        return self.folder / f"{self._stem}-{ending}"


def harmless_name(name: str, media_type: str) -> str:
    """Return a name that is inside its folder, and neither hidden nor a device."""
    last = re.split(r"[/\\]", name)[-1]
    plain = "".join(c if c.isprintable() and c not in "<>:\"|?*$`'&;" else "_" for c in last)
    plain = plain.lstrip(". -~").rstrip(". ")
    if not plain:
        return f"file{mimetypes.guess_extension(media_type.partition(';')[0]) or ''}"
    stem, suffix = _split(f"_{plain}" if _WINDOWS_DEVICE.match(plain) else plain)
    return stem.encode()[:_STEM_BYTES].decode(errors="ignore") + suffix


def _split(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(name)
    return (name, "") if len(suffix) > _SUFFIX_LENGTH else (stem, suffix)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def _open_in_place(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_TRUNC | getattr(os, "O_NOFOLLOW", 0), 0o666)


_REDIRECTS: Final = (301, 302, 303, 307, 308)


def download(
    connection: Connection, part: Part, destination: Path, *, any_origin: bool, progress: bool
) -> Path:
    """Return where the file is. Until it is whole, nothing has its name."""
    if part.data is not None:
        raise ValueError("This part holds data, not a file.")
    part = inlined(part)
    linked_name = unquote(PurePosixPath(urlsplit(part.url).path).name) if part.url else ""
    name = harmless_name(part.filename or linked_name, media_type_of(part))
    into_folder = destination.is_dir()
    draft = Draft(destination if into_folder else destination.parent, part.url or "")
    try:
        if part.url is None:
            with draft.open(None, 0) as file:
                file.write(part.raw if part.raw is not None else (part.text or "").encode())
        else:
            label = name if progress and sys.stderr and sys.stderr.isatty() else None
            with closing(_Fetch(connection, part.url, draft, any_origin, label)) as fetch:
                fetch.complete()
        return draft.keep_as_new(name) if into_folder else draft.keep_as(destination)
    except BaseException:
        draft.discard_unless_resumable()
        raise


def inlined(part: Part) -> Part:
    """Return a part whose link is a ``data:`` URL (RFC 2397) as bytes, and any other as it is."""
    if part.url is None or part.url[:5].lower() != "data:":
        return part
    label, comma, text = part.url[5:].partition(",")
    if not comma:
        raise InvalidAgentResponseError("The file's data: URL has no comma before its content.")
    raw = unquote_to_bytes(text)
    if label.rstrip().lower().endswith(";base64"):
        label, digits = label.rpartition(";")[0], b"".join(raw.split()).rstrip(b"=")
        try:
            raw = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except ValueError:
            raise InvalidAgentResponseError("The file's data: URL is not valid base64.") from None
    media_type = part.media_type or label.partition(";")[0].strip() or "text/plain"
    return replace(part, url=None, raw=raw, media_type=media_type)


class _Fetch:
    """One link's way into a draft, over as many requests as it takes."""

    def __init__(
        self, connection: Connection, url: str, draft: Draft, any_origin: bool, label: str | None
    ) -> None:
        self._connection = connection
        self._url = url
        self._draft = draft
        self._any_origin = any_origin
        self._label = label
        own = connection.http
        # The user's session may hold cookies, headers or a certificate.
        self._anonymous = Http(new_session(), own.timeout, Trust([], guarded=False))
        for setting in ("verify", "proxies", "trust_env"):
            setattr(self._anonymous.session, setting, getattr(own.session, setting))

    def complete(self) -> None:
        """The time for retries starts afresh whenever a request gets further than any before."""
        options, furthest = self._connection.options, 0
        backoff = Backoff(options.retry_for)
        while True:
            try:
                return renewing(options.auth, self._fetch_the_rest)
            except A2AError as error:
                if self._draft.size > furthest:
                    furthest, backoff = self._draft.size, Backoff(options.retry_for)
                if not (is_passing(error) and backoff.wait(error.retry_after)):
                    raise

    def close(self) -> None:
        self._anonymous.session.close()

    def _fetch_the_rest(self) -> None:
        # From the last byte that we have, since a range beyond the end would be refused.
        if (start := self._draft.size - 1) > 0:
            with closing(self._get({"Range": f"bytes={start}-"})) as reply:
                if reply.status not in (206, 416):
                    return self._receive(reply, 0, _length(reply))
                first, total = _range(reply)
                if first == start and self._draft.is_of(_version(reply)):
                    return self._receive(reply, start, total)
        with closing(self._get({})) as reply:
            return self._receive(reply, 0, _length(reply))

    def _get(self, headers: dict[str, str]) -> Reply:
        url, headers = self._url, {**headers, "Accept-Encoding": "identity"}
        for _ in range(MAX_REDIRECTS):
            reply = self._send(url, headers)
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                return reply
            reply.close()
            url = urljoin(url, reply.headers["Location"])
        raise TransportError(f"{reply.origin} redirects again and again.", permanent=True)

    def _send(self, url: str, headers: dict[str, str]) -> Reply:
        if not is_fetchable(url):
            raise InvalidAgentResponseError("The file's link is not an http or https URL.")
        connection, origin = self._connection, card_origin(url)
        http, options = connection.http, connection.options
        if http.trust.covers(origin, guarded=True) or origin == connection.links[0].origin:
            auth = options.auth or (options.token and TokenAuth(options.token, connection.card()))
            return http.send(http.prepare("GET", url, {**options.headers, **headers}, auth))
        if not self._any_origin:
            raise UntrustedAgentError(
                f"The file is at {origin}, which is not the agent's origin. To fetch it from "
                "there, without your credentials, pass any_origin=True."
            )
        return self._anonymous.send(self._anonymous.prepare("GET", url, headers, None))

    def _receive(self, reply: Reply, start: int, total: int | None) -> None:
        if reply.status != (206 if start else 200):
            raise _refusal(reply)
        if total and total - start > shutil.disk_usage(self._draft.folder).free:
            problem = f"The disk has no room for a file of {total:,} bytes"
            raise OSError(errno.ENOSPC, problem, os.fspath(self._draft.folder))
        with self._draft.open(_version(reply), start) as file, self._bar(total) as bar:
            bar.update(start)
            for piece in reply.pieces():
                file.write(piece)
                bar.update(len(piece))
            if total is not None and file.tell() != total:
                raise TransportError(f"{reply.origin} sent {file.tell():,} of {total:,} bytes.")

    def _bar(self, total: int | None) -> Any:
        bar = partial(click.progressbar, label=self._label, hidden=not self._label, file=sys.stderr)
        if total is None:
            return bar(itertools.count(), show_pos=True, update_min_steps=1024 * 1024)
        return bar(length=total, update_min_steps=max(total // 1000, 1))


def is_fetchable(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _is_encoded(reply: Reply) -> bool:
    """Lengths and ranges then count other bytes than those that we write."""
    return reply.headers.get("Content-Encoding", "identity").lower() != "identity"


def _length(reply: Reply) -> int | None:
    length = reply.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and not _is_encoded(reply) else None


def _range(reply: Reply) -> tuple[int | None, int | None]:
    """Where a partial reply starts, and the whole file's size."""
    given = parse_content_range_header(reply.headers.get("Content-Range"))
    return (given.start, given.length) if given and given.length else (None, None)


def _version(reply: Reply) -> str | None:
    """What changes when the file does. Without it, two pieces may not be of one file."""
    version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
    return None if not version or version.startswith("W/") or _is_encoded(reply) else version


def _refusal(reply: Reply) -> A2AError:
    try:
        body = as_object(reply.json()) if reply.status >= 400 else {}
    except A2AError:
        body = {}
    return reply.http_error({**body, **as_object(body.get("error"))})
