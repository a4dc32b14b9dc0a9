"""``turn.memory``, and what a step did to it, which a run that skips the step does again."""

from typing import Any, Final

import msgspec
from msgspec import Raw

from ...hosting.concurrency import brief_lock
from . import values
from .frames import Frame
from .identity import digest_of

#: The keys that were set, with their values, and those that were deleted; and their encoding.
Changes = tuple[Raw, str]

_split: Final = msgspec.json.Decoder(list[tuple[Any, Raw]]).decode


class Memory:
    """One run's memory. A change to it counts as made by whoever last asked for it."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        #: By the record of each running step that may hold the memory, the keys that it changed.
        self._changed: dict[str, set[str]] = {}
        self._user: Frame | None = None
        self._snapshot = b"[]"
        self._lock = brief_lock()

    def use(self, frame: Frame) -> dict[str, Any]:
        """Return the memory, for code that runs in this frame."""
        with self._lock:
            is_watched = bool(self._changed)
            for each in frame.lineage:
                each.uses_memory = True
                each.calls_depend_on_memory |= each is not frame
                if each.key:
                    self._changed.setdefault(each.key, set())
            if self._changed and not is_watched:
                self._snapshot = self._encoded()
            elif self._changed and frame is not self._user:
                self._credit()
            self._user = frame
        return self.content

    def enter(self, frame: Frame) -> None:
        """Watch a step from its start, if its function may be holding the memory already."""
        if frame.parent and frame.parent.uses_memory:
            self.use(frame)

    def changes(self, step_key: str) -> Changes | None:
        """Return what a step has changed so far."""
        with self._lock:
            if step_key not in self._changed:
                return None
            self._credit(step_key)
            keys, now = set(self._changed[step_key]), self.content.copy()
        if not keys:
            return None
        changed = {key: value for key, value in now.items() if key in keys}
        text, encoding = values.dump([changed, list(keys - now.keys())], lambda: None)
        return Raw(text), encoding

    def forget(self, step_key: str) -> None:
        with self._lock:
            self._changed.pop(step_key, None)

    def _credit(self, otherwise: str = "") -> None:
        """Note the changes since the last look. A user that has left makes none."""
        before, self._snapshot = self._snapshot, self._encoded()
        if before != self._snapshot:
            old, new = dict(_split(before)), dict(_split(self._snapshot))
            keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
            user = self._user
            makers = [each.key for each in user.lineage] if user else []
            if user is None or (user.is_left and user.key not in self._changed):
                makers.append(otherwise)
            for maker in self._changed.keys() & makers:
                self._changed[maker] |= keys

    def _encoded(self) -> bytes:
        return msgspec.json.encode(list(self.content.items()), enc_hook=digest_of)

    def apply(self, frame: Frame, changes: Changes) -> None:
        content = self.use(frame)
        changed, deleted = values.load(bytes(changes[0]), changes[1], lambda: None)
        for key in deleted:
            content.pop(key, None)
        for key, value in changed.items():
            # In place, since the handler may be holding the list or dict that the step filled.
            old = content.get(key)
            if isinstance(old, list) and isinstance(value, list):
                old[:] = value
            elif isinstance(old, dict) and isinstance(value, dict):
                old.clear()
                old.update(value)
            else:
                content[key] = value
