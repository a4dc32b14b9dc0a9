"""The memory that a process gives to large requests, and to the turns that they start."""

import threading
from collections.abc import Callable
from typing import Final

#: A message that takes no more memory than this never waits for it.
LIGHT_BYTES: Final = 1024 * 1024


def memory_for(text: bytes) -> int:
    """Estimate what a send of this JSON takes: a few copies of its text, and of its values."""
    values = len(text) - len(text.translate(None, b"[{,:"))
    return 4 * len(text) + 100 * values


def weight_of(text: bytes) -> int:
    """The same, or 0 if that is light."""
    return memory if (memory := memory_for(text)) > LIGHT_BYTES else 0


class Budget:
    """A number of bytes to lend. A loan that does not fit waits, and smaller ones pass it."""

    def __init__(self, total: int) -> None:
        self._free = total
        # The largest of requests fits too, and leaves room for ordinary ones.
        self._largest_loan = total * 3 // 4
        self._changed = threading.Condition()

    def borrow(self, size: int, timeout: float) -> "Loan | None":
        """Return a loan, or None if there is no room for it in time."""
        size = min(size, self._largest_loan)
        with self._changed:
            if not self._changed.wait_for(lambda: size <= self._free, timeout):
                return None
            self._free -= size
        return Loan(lambda: self._take_back(size))

    def _take_back(self, size: int) -> None:
        with self._changed:
            self._free += size
            self._changed.notify_all()


class Loan:
    """Goes back to its budget when the last of its holders releases it."""

    def __init__(self, repay: Callable[[], None]) -> None:
        self._repay = repay
        self._holders = 1
        self._lock = threading.Lock()

    def share(self) -> None:
        """Add a holder."""
        with self._lock:
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._repay()
