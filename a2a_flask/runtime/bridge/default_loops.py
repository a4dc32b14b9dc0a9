"""Each thread's default loop: the one that ``asyncio.get_event_loop()`` returns.

A framework's ``run_sync`` makes one, and leaves it open for its next call. A turn's thread ends
with the turn, so every turn leaves a loop and its file descriptors behind. The loop cannot be
closed, since the app may hold it too. Nor can a later turn have it: Pydantic AI replaces a
client's connections only when it sees a new loop. So it goes to the garbage collector.
"""

import gc
import itertools
import sys
from contextlib import suppress
from typing import Any, Final

from greenlet import getcurrent

from ...concurrency import under_gevent

_LOOPS_A_COLLECTION: Final = 50

_left = itertools.count(1)


def policy() -> Any:
    """Return what keeps the default loops, in ``_local``. None until asyncio is imported."""
    # The last name that the import defines: another thread may be in the middle of it.
    if not hasattr(sys.modules.get("asyncio"), "SelectorEventLoop"):
        return None
    events: Any = sys.modules["asyncio.events"]
    return (getattr(events, "_get_event_loop_policy", None) or events.get_event_loop_policy)()


class LeftLoopSweep:
    """Sees to it that a default loop which is set in the block does not stay open for ever."""

    def __enter__(self) -> None:
        self._before = _default_loop()

    def __exit__(self, *_: object) -> None:
        loop = _default_loop()
        if loop is None or loop is self._before or loop.is_closed() or loop.is_running():
            return
        if under_gevent() and (selector := getattr(loop, "_selector", None)):
            # The hub holds a loop by its watchers. New ones start only if the loop runs again.
            for key in list(selector.get_map().values()):
                selector.unregister(key.fd)
                with suppress(ValueError):  # its socket has been closed
                    selector.register(key.fileobj, key.events, key.data)
        # Left to itself, the collector may come only after the descriptors have run out.
        if next(_left) % _LOOPS_A_COLLECTION == 0:
            gc.collect()


def _default_loop() -> Any:
    """Unlike ``get_event_loop()``, this makes none."""
    # gevent notes on a greenlet each thread-local that it uses, and a first use is costly.
    if not vars(getcurrent()) and under_gevent():
        return None
    return getattr(getattr(policy(), "_local", None), "_loop", None)
