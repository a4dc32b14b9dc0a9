"""Background work that repeats, and never dies silently."""

import logging
import os
from collections.abc import Callable
from typing import Final

from greenlet import GreenletExit

from .hosting.concurrency import new_event, spawn, under_gevent
from .store.base import StoreError

logger = logging.getLogger("a2a_flask")

_EXITS: Final = (GreenletExit, KeyboardInterrupt, SystemExit)


class Loop:
    """Calls ``step`` every ``interval`` seconds, and sooner when poked or after a failure."""

    def __init__(self, name: str, step: Callable[[], object], interval: float) -> None:
        self.name = name
        self._step = step
        self._interval = interval
        self._poked = new_event()
        #: From its start until its thread or greenlet ends, for whatever reason.
        self.running = False
        self.stopped = False
        self.failing = False

    def start(self) -> None:
        self.running = True
        spawn(self._run, self.name)

    def poke(self) -> None:
        self._poked.set()

    def stop(self) -> None:
        self.stopped = True
        self._poked.set()

    def report(self, error: StoreError) -> None:
        """Log an outage once, however long it lasts."""
        if not self.failing and not self.stopped:
            logger.warning("The store is failing (%s): %s", self.name, error)
        self.failing = True

    def _run(self) -> None:
        try:
            self._repeat()
        finally:
            self.running = False

    def _repeat(self) -> None:
        # Greenlets, unlike threads, live on in a forked child.
        pid = os.getpid()
        while not self.stopped and os.getpid() == pid:
            self._poked.clear()
            pause = self._interval
            try:
                self._step()
            except StoreError as error:
                self.report(error)
                pause = min(pause, 1.0) or 0.25
            except BaseException as error:
                # Under gevent these come from a signal handler or the hub, to end the process.
                if under_gevent() and isinstance(error, _EXITS):
                    raise
                logger.exception("The %s loop raised, and goes on", self.name)
                pause = max(pause, 1.0)
            else:
                if self.failing:
                    logger.warning("The store is back (%s)", self.name)
                self.failing = False
            if pause and not self.stopped:
                self._poked.wait(pause)
