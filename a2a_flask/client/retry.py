"""When a call is tried again, and after how long."""

import random
import threading
import time
from collections.abc import Callable
from typing import Final, TypeVar

from ..protocol import errors
from ..protocol.errors import A2AError, DeadlineError, TransportError

T = TypeVar("T")

_FIRST_PAUSE: Final = 0.05
_MAX_PAUSE: Final = 5
_LONGEST_TIMEOUT: Final = 1_000_000


def checked_timeout(seconds: float | None) -> float | None:
    """None for no limit. Sockets and locks refuse a very long one, infinity included."""
    if seconds is not None and not seconds >= 0:
        raise ValueError("A timeout must not be negative.")
    return None if seconds is None or seconds > _LONGEST_TIMEOUT else seconds


def is_passing(error: A2AError) -> bool:
    """Whether the same call may well succeed later. A timeout is the caller's own limit."""
    if isinstance(error, TransportError):
        return not (error.permanent or isinstance(error, DeadlineError))
    return isinstance(error, errors.UnavailableError | errors.RateLimitedError)


def may_have_run(error: A2AError) -> bool:
    """False only if the agent surely did not take the message."""
    if isinstance(error, TransportError):
        return error.maybe_delivered
    if errors.MAYBE_ACCEPTED in error.metadata:
        return True
    if isinstance(error, errors.UnavailableError):
        # A proxy's 503 can come after delivery. One that names a time is a considered refusal.
        return error.retry_after is None
    return error.http_status >= 500 and not isinstance(error, errors.UntrustedAgentError)


class Backoff:
    """Pauses that double up to a cap, within a budget of time that starts at the first."""

    def __init__(self, budget: float, interrupted: threading.Event | None = None) -> None:
        self._budget = budget
        self._interrupted = interrupted
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE

    def wait(self, retry_after: float | None = None) -> bool:
        """False, at once, if the next try would come too late."""
        now = time.monotonic()
        self._deadline = self._deadline or now + self._budget
        pause = max(self._pause * random.uniform(0.5, 1), retry_after or 0)
        self._pause = min(self._pause * 2, _MAX_PAUSE)
        if now + (retry_after or 0) >= self._deadline:
            return False
        return not (self._interrupted or threading.Event()).wait(min(pause, self._deadline - now))


def with_retries(
    attempt: Callable[[], T], budget: float, *, repeatable: bool, has_fallback: bool = False
) -> T:
    """A call that is not repeatable is tried again only if it surely did not run.

    With a fallback at hand, an agent that has surely not taken the call is not waited for.
    """
    backoff, in_doubt = Backoff(budget), False
    while True:
        try:
            return attempt()
        except A2AError as error:
            in_doubt = in_doubt or may_have_run(error)
            worth_it = repeatable if in_doubt else not has_fallback
            if not (is_passing(error) and worth_it and backoff.wait(error.retry_after)):
                if in_doubt and not may_have_run(error):
                    mark_doubtful(error)
                raise


def mark_doubtful(error: A2AError) -> None:
    """The last try did no harm, but an earlier one may have run."""
    if isinstance(error, TransportError):
        error.maybe_delivered = True
    else:
        error.metadata[errors.MAYBE_ACCEPTED] = "true"
