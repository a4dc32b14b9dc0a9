"""Asking the store on behalf of callers who cannot wait long, and may be many."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Final, Generic, TypeVar

from ...hosting.concurrency import brief_lock, in_background
from ...runtime.runtime import Runtime

T = TypeVar("T")

#: A silent connection holds a question for up to a minute, while a new one may work.
_ASK_AGAIN_SECONDS: Final = 5


class Inquiry(Generic[T]):
    """One question. Whoever asks it while it is under way shares the answer."""

    def __init__(self, question: Callable[[Runtime], T]) -> None:
        self._question = question
        self._lock = brief_lock()
        self._answer: Future[T] | None = None
        self._stale_at = 0.0

    def ask(self, runtime: Runtime, seconds: float) -> T:
        """Return the answer. Raises ``TimeoutError``, or what the question raised."""
        with self._lock:
            answer, now = self._answer, time.monotonic()
            if answer is None or answer.done() or now > self._stale_at:
                answer = self._answer = in_background(lambda: self._question(runtime), "inquiry")
                self._stale_at = now + _ASK_AGAIN_SECONDS
        return answer.result(seconds)
