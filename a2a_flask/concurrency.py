"""Greenlets under gevent, threads elsewhere. ``threading``'s locks and events serve both."""

import sys
import threading
from collections.abc import Callable


def under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def spawn(work: Callable[[], object], name: str) -> None:
    """Run ``work`` in the background. It must handle its own errors."""
    if under_gevent():
        # A patched Thread works too, at several times the cost.
        sys.modules["gevent"].spawn_raw(work)
    else:
        threading.Thread(target=work, name=f"a2a-{name}", daemon=True).start()
