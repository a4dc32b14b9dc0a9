"""Writing an agent's file into a folder, whatever it calls it."""

import mimetypes
import os
import re
from pathlib import Path
from typing import Final

_WINDOWS_DEVICE: Final = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")
_STEM_BYTES: Final = 200
_SUFFIX_LENGTH: Final = 10


def save(folder: Path, name: str, media_type: str, content: bytes) -> Path:
    """Never outside the folder, never over a file or through a link, and never hidden."""
    folder.mkdir(parents=True, exist_ok=True)
    stem, suffix = _harmless(name, media_type)
    path, number = folder / f"{stem}{suffix}", 1
    while True:
        try:
            file = path.open("xb")
        except FileExistsError:
            number += 1
            path = folder / f"{stem}-{number}{suffix}"
            continue
        try:
            with file:
                file.write(content)
        except BaseException:
            path.unlink()
            raise
        return path


def _harmless(name: str, media_type: str) -> tuple[str, str]:
    last = re.split(r"[/\\]", name)[-1]
    plain = "".join(c if c.isprintable() and c not in "<>:\"|?*$`'&;" else "_" for c in last)
    plain = plain.lstrip(". -~").rstrip(". ")
    stem, suffix = os.path.splitext(f"_{plain}" if _WINDOWS_DEVICE.match(plain) else plain)
    if not plain:
        stem, suffix = "file", mimetypes.guess_extension(media_type.partition(";")[0]) or ""
    elif len(suffix) > _SUFFIX_LENGTH:
        stem, suffix = stem + suffix, ""
    return stem.encode()[:_STEM_BYTES].decode(errors="ignore"), suffix
