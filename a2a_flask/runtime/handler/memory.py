"""``turn.memory``, and what a step did to it, which a run that skips the step does again."""

from typing import Any

from msgspec import Raw

from . import values
from .frames import Frame
from .identity import digest_of

#: The keys that were set, with their values, and those that were deleted; and their encoding.
Changes = tuple[Raw, str]


class Memory:
    """One run's memory. Only a step that may have a hold of it is watched."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        self._before: dict[str, dict[str, str]] = {}

    def use(self, frame: Frame) -> dict[str, Any]:
        """Return the memory, for code that runs in this frame."""
        for each in frame.lineage:
            each.uses_memory = True
            each.calls_depend_on_memory |= each is not frame
            if each.key and each.key not in self._before:
                self._before[each.key] = {
                    key: digest_of(v) for key, v in self.content.copy().items()
                }
        return self.content

    def changes(self, step_key: str) -> Changes | None:
        """Return what has changed since a step first used the memory."""
        if (before := self._before.get(step_key)) is None:
            return None
        now = self.content.copy()
        changed = {key: value for key, value in now.items() if before.get(key) != digest_of(value)}
        deleted = list(before.keys() - now.keys())
        if not (changed or deleted):
            return None
        text, encoding = values.dump([changed, deleted], lambda: None)
        return Raw(text), encoding

    def forget(self, step_key: str) -> None:
        self._before.pop(step_key, None)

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
