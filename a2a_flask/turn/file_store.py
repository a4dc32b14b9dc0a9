"""The files that handlers return, in any file system that fsspec knows."""

import json
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Final, NamedTuple

from ..hosting.concurrency import under_gevent
from ..hosting.own_loops import keep_loops_apart
from ..store.base import StoreError
from ..store.records import now

#: A slow reader holds one piece. A remote store needs large ones, since each is a request.
_LOCAL_PIECE: Final = 256 * 1024
_REMOTE_PIECE: Final = 4 * 1024 * 1024
#: S3 takes a file in at most 10,000 blocks, of 5 MiB or more.
_MIN_BLOCK: Final = 6 * 1024 * 1024
_MAX_BLOCKS: Final = 9_000
#: Ids begin with the time, so the tasks of about five hours share a folder.
_SHELF_DIGITS: Final = 6

_is_key: Final = re.compile(r"[0-9a-f]{32}").fullmatch
_is_shelf: Final = re.compile(r"[0-9a-f]{6}").fullmatch


class FileStoreError(StoreError):
    """The file system at ``A2A_FILES_URL`` failed."""


class StoredFile(NamedTuple):
    task_id: str
    #: Random: whoever knows it holds the file's link.
    key: str
    name: str
    media_type: str
    size: int
    #: Unix milliseconds.
    made: int


class FileStore:
    """Keeps each file as ``SHELF/TASK/KEY``, with a description that is written last.

    The key alone leads to the description, so that a link need not name the task. Files of stored
    format 2 have theirs beside them, and their links do name it.

    :param address: A folder, or an fsspec URL.
    """

    def __init__(self, address: str) -> None:
        scheme, _, path = address.partition("://")
        self._address = (
            os.path.expanduser(path) if path and scheme in ("file", "local") else address
        )
        self._is_folder = "://" not in self._address

    def put(
        self, task_id: str, pieces: Iterable[bytes], name: str, media_type: str, size_hint: int
    ) -> StoredFile:
        """Durably store a file. If reading the pieces raises, nothing is left."""
        key, size = secrets.token_hex(16), 0
        block = max(_MIN_BLOCK, size_hint // _MAX_BLOCKS)
        with self._writing(self._path(task_id, key), block) as file:
            for piece in pieces:
                with _failures():
                    file.write(piece)
                size += len(piece)
        stored = StoredFile(task_id, key, name, media_type, size, now())
        with self._writing(self._description(key), _MIN_BLOCK) as file, _failures():
            file.write(json.dumps(stored._asdict()).encode())
        return stored

    def find(self, key: str, task_id: str | None = None) -> StoredFile | None:
        """With a task's id, look for a file of stored format 2."""
        if not _is_key(key):
            return None
        path = self._path(task_id, f"{key}.json") if task_id else self._description(key)
        with _failures(), suppress(FileNotFoundError):
            described = json.loads(self._system.cat_file(path))
            return StoredFile(*(described[field] for field in StoredFile._fields))
        return None

    def read(self, file: StoredFile, start: int, stop: int) -> Iterator[bytes]:
        """Yield a range of a file. Nothing is held open between two pieces."""
        step = _LOCAL_PIECE if self._is_folder else _REMOTE_PIECE
        for offset in range(start, stop, step):
            end = min(offset + step, stop)
            with _failures():
                piece = self._system.cat_file(
                    self._path(file.task_id, file.key), start=offset, end=end
                )
            if len(piece) != end - offset:
                raise FileStoreError(f"A file of task {file.task_id} has lost its end.")
            yield piece
            # A disk and a fast reader never block, so other greenlets run only if this yields.
            time.sleep(0)

    def keys(self, task_id: str) -> set[str]:
        """The keys of a task's files, half-written ones included."""
        return {name.removesuffix(".json") for name in self._names_in(_folder_of(task_id))}

    def discard(self, task_id: str, keys: Iterable[str]) -> None:
        for key in keys:
            self._remove(self._description(key))
            self._remove(self._path(task_id, f"{key}.json"))
            self._remove(self._path(task_id, key))

    def delete(self, task_ids: Collection[str]) -> None:
        """Remove all files of some tasks. Most have none, so each shelf is asked just once."""
        for shelf in {task_id[:_SHELF_DIGITS] for task_id in task_ids}:
            for task_id in self._names_in(shelf).intersection(task_ids):
                self.discard(task_id, self.keys(task_id))
                self._remove(self._path(task_id))

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        """The file system and our root in it. An app that makes no file never imports fsspec."""
        import fsspec

        if self._is_folder:
            _close_shelves(self._address)
            return fsspec.filesystem("file"), Path(self._address).as_posix()
        # fsspec runs S3 and its like on an asyncio loop of its own.
        keep_loops_apart()
        # Cloudflare R2 refuses an upload whose blocks differ in size.
        is_s3 = self._address.startswith(("s3://", "s3a://"))
        options = {"fixed_upload_size": True} if is_s3 else {}
        # Other processes write here too, so no listing may be remembered.
        system, root = fsspec.url_to_fs(self._address, use_listings_cache=False, **options)
        return system, root.rstrip("/")

    @property
    def _system(self) -> Any:
        return self._opened[0]

    def _path(self, task_id: str, name: str = "") -> str:
        with _failures():
            return f"{self._opened[1]}/{_folder_of(task_id)}/{name}".rstrip("/")

    def _description(self, key: str) -> str:
        with _failures():
            return f"{self._opened[1]}/links/{key[:2]}/{key}.json"

    def _names_in(self, folder: str) -> set[str]:
        with _failures(), suppress(FileNotFoundError, NotADirectoryError):
            if self._is_folder:
                return set(os.listdir(Path(self._address, folder)))
            paths = self._system.ls(f"{self._opened[1]}/{folder}", detail=False)
            return {path.rstrip("/").rpartition("/")[2] for path in paths}
        return set()

    def _remove(self, path: str) -> None:
        with _failures(), suppress(FileNotFoundError):
            if self._is_folder:
                # Not by rm, which would take brackets in the folder's name for a pattern.
                _off_the_hub(lambda: _remove_from_disk(path))
            elif self._system.async_impl:
                # Not by rm, which on S3 is a bulk delete whose refusals s3fs drops.
                self._system.rm_file(path)
            else:
                self._system.rm(path, recursive=True)

    def _create(self, path: str, block: int) -> Any:
        folder = path.rpartition("/")[0]
        if self._is_folder:
            # The umask and the root's own mode decide on the group. Other users get nothing.
            root = Path(self._address)
            root.mkdir(0o700, parents=True, exist_ok=True)
            for each in (Path(folder).parent, Path(folder)):
                each.mkdir(0o770, exist_ok=True)
            return open(path, "wb", opener=partial(os.open, mode=0o660))
        # An object store has no folders, and would make a missing bucket of this.
        if not self._system.async_impl:
            self._system.makedirs(folder, exist_ok=True)
        return self._system.open(path, "wb", block_size=block)

    @contextmanager
    def _writing(self, path: str, block: int) -> Iterator[Any]:
        with _failures():
            file = self._create(path, block)
        try:
            yield file
            with _failures():
                if self._is_folder:
                    file.flush()
                    _off_the_hub(lambda: os.fsync(file.fileno()))
                file.close()
        except BaseException:
            with suppress(Exception):
                file.close()
            with suppress(FileStoreError):
                self._remove(path)
            raise


def _folder_of(task_id: str) -> str:
    return f"{task_id[:_SHELF_DIGITS]}/{task_id}"


def _close_shelves(root: str) -> None:
    """Stored format 2 left them open to every user of the machine."""
    for shelf in Path(root).glob("*"):
        # One that another user made is for that user's process to close.
        with suppress(OSError):
            if _is_shelf(shelf.name) and (mode := shelf.stat().st_mode) & 0o007:
                shelf.chmod(mode & ~0o007)


def _off_the_hub(work: Callable[[], None]) -> None:
    """Syncing or deleting gigabytes takes seconds, for which it would stop every greenlet."""
    sys.modules["gevent"].get_hub().threadpool.apply(work) if under_gevent() else work()


def _remove_from_disk(path: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)


@contextmanager
def _failures() -> Iterator[None]:
    """Each file system raises errors of its own kinds."""
    try:
        yield
    except FileStoreError:
        raise
    except Exception as error:
        problem = f"The files at A2A_FILES_URL failed: {type(error).__name__}: {error}"
        raise FileStoreError(problem) from error
