"""Turning a handler's file into a part that links to a stored copy."""

import hashlib
import io
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, Final, TypeAlias

from ..log import notes
from ..log.claim import Claim, TurnCanceled
from ..log.snapshots import read_task
from ..protocol import jsontext
from ..protocol.codec import dump_raw
from ..protocol.content import media_type_for_name, round_trip
from ..protocol.messages import Part
from ..store.base import Store, StoreError
from .file_store import FileStore
from .journal.journal import Journal

logger = logging.getLogger("a2a_flask")

Source: TypeAlias = str | os.PathLike[str] | IO[bytes]

#: Under an agent's address.
FILE_PATH: Final = "/tasks/{task_id}/files/{key}"
#: Stands for the task in a link, since its id would open all of it to whoever is given one file.
ANY_TASK: Final = "-"

_PIECE: Final = 1024 * 1024
_MAX_LABEL: Final = 255


class TaskFiles:
    """One attempt's view of its task's files.

    Each has a note, named after its content and labels, so a later run gets the same link.
    """

    def __init__(
        self, files: FileStore, store: Store, claim: Claim, journal: Journal, agent_url: str
    ) -> None:
        self._files = files
        self._store = store
        self._claim = claim
        self._task_id = claim.row.id
        self._follows_a_crash = claim.row.attempt > 1
        self._agent_url = agent_url
        self._began = journal.workflow.began
        self._journal = journal
        self._earlier = {
            name: notes.read(notes.File, note)
            for name, note in journal.notes.items()
            if name.startswith(notes.FILE_PREFIX)
        }
        #: The key of each file that this run has made, by its note's name.
        self._made: dict[str, str] = {}
        #: The keys of those whose links have always named the task.
        self._of_format_2: set[str] = set()

    def add(self, source: Source, name: str | None, media_type: str | None) -> Part:
        self._claim.check()
        if not self._agent_url:
            raise RuntimeError(
                "turn.file needs the agent's address, and this task did not come by HTTP. "
                "Set A2A_PUBLIC_URL."
            )
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(source, "rb"))
            _check_source(source)
            part = _labelled(source, name, media_type)
            key = self._key_for(source, part)
        task_id = self._task_id if key in self._of_format_2 else ANY_TASK
        part.url = self._agent_url + FILE_PATH.format(task_id=task_id, key=key)
        return part

    def drop_withdrawn(self) -> None:
        """Delete what a dead attempt left that was not saved, made again or shown."""
        kept = [file.key for file in self._earlier.values() if file.unsaved_in != self._began]
        if len(kept) == len(self._earlier) and not self._follows_a_crash:
            return
        try:
            if left := self._files.keys(self._task_id).difference(kept, self._made.values()):
                # It also proves that no successor made any of those.
                self._claim.note({})
                self._claim.flush()
                shown = jsontext.encode(dump_raw(read_task(self._store, self._claim.row)))
                self._files.discard(self._task_id, [k for k in left if k.encode() not in shown])
        except StoreError as error:
            logger.warning("Task %s keeps its withdrawn files: %s", self._task_id, error)

    def _key_for(self, source: IO[bytes], part: Part) -> str:
        labels = hashlib.sha256(json.dumps([part.filename, part.media_type]).encode())
        if self._earlier and _can_seek(source):
            # Reading it twice costs less than storing it again after each wait.
            start, digest = source.tell(), labels.copy()
            for _ in self._pieces(source, digest):
                pass
            if known := self._known(name := notes.file(digest.hexdigest())):
                return self._noted(name, known)
            source.seek(start)
        if not (self._earlier or self._made):
            # First, so that a task without this note can be deleted while the files are away.
            self._claim.note({notes.FILED: b"1"})
            self._claim.flush()
        pieces, size = self._pieces(source, labels), _size_on_disk(source)
        new = self._files.put(self._task_id, pieces, part.filename, part.media_type, size).key
        name = notes.file(labels.hexdigest())
        key = self._noted(name, self._known(name) or new)
        if key != new:
            try:
                self._files.discard(self._task_id, [new])
            except StoreError as error:
                logger.warning("Task %s keeps a second copy of a file: %s", self._task_id, error)
        return key

    def _known(self, name: str) -> str | None:
        earlier = self._earlier.get(name)
        if earlier is None:
            return None
        if self._files.find(earlier.key, self._task_id):
            self._of_format_2.add(earlier.key)
        elif not self._files.find(earlier.key):
            return None
        return earlier.key

    def _noted(self, name: str, key: str) -> str:
        """Return the file's key. It is another's, if this run has made the same file before."""
        key = self._made.setdefault(name, key)
        if name not in self._earlier or self._earlier[name].key != key:
            try:
                self._claim.note({name: notes.write(notes.File(key, self._began))})
                self._claim.flush()
            except TurnCanceled:
                # A purge may have looked for the task's files before this one was there.
                if self._store.task(self._task_id) is None:
                    self._files.discard(self._task_id, [key])
                    self._files.delete([self._task_id])
                raise
        self._journal.defer_note(name, notes.write(notes.File(key)))
        return key

    def _pieces(self, source: IO[bytes], digest: Any) -> Iterator[bytes]:
        while piece := source.read(_PIECE):
            self._claim.check()
            digest.update(piece)
            yield piece
            # A disk never blocks, so other greenlets run only if this yields.
            time.sleep(0)


def _check_source(source: Any) -> None:
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise TypeError(
            f"turn.file takes a path or a binary file, not {type(source).__name__}. "
            "Open a file with 'rb', or wrap bytes in io.BytesIO."
        )
    if _can_seek(source) and (start := source.tell()):
        if not source.read(1):
            raise ValueError("This file is at its end, so it would be empty. Call seek(0) first.")
        source.seek(start)


def _can_seek(source: IO[bytes]) -> bool:
    return hasattr(source, "seekable") and source.seekable()


def _labelled(source: IO[bytes], name: str | None, media_type: str | None) -> Part:
    """Return the file's part, with no link yet."""
    if name is None:
        own = getattr(source, "name", None)
        name = os.path.basename(own) if isinstance(own, str) else ""
    media_type = media_type or media_type_for_name(name)
    if max(len(name), len(media_type)) > _MAX_LABEL:
        raise ValueError(f"A file's name and media type may have at most {_MAX_LABEL} characters.")
    return round_trip(Part(url="unknown", filename=name, media_type=media_type))


def _size_on_disk(source: IO[bytes]) -> int:
    on_disk = isinstance(getattr(source, "raw", None), io.FileIO)
    return os.fstat(source.fileno()).st_size if on_disk else 0
