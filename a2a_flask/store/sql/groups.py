"""Requests that come while all connections are in use go together, in one round trip."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Final, Generic, TypeVar

from ...hosting.concurrency import brief_lock, new_event
from ..base import StoreError

T = TypeVar("T")
R = TypeVar("R")

_LARGEST_GROUP: Final = 128
_WAIT_SECONDS: Final = 10
_CUT_SHORT: Final = StoreError("A query was cut short.")


class _Member(Generic[T]):
    __slots__ = ("error", "is_done", "leads", "request", "result", "told")

    result: Any
    told: threading.Event

    def __init__(self, request: T) -> None:
        self.request = request
        self.leads = self.is_done = False
        self.error: StoreError | None = None


class Groups(Generic[T, R]):
    """Has ``serve`` answer each request. A few callers at a time call it, for all who wait.

    :param repeatable: Whether a request may be served again, if its leader was cut short.
    """

    def __init__(
        self, serve: Callable[[list[T]], Sequence[R]], at_once: int, *, repeatable: bool
    ) -> None:
        self._repeatable = repeatable
        self._served = 0
        self._serve = serve
        self._vacancies = at_once
        self._lock = brief_lock()
        self._waiting: deque[_Member[T]] = deque()

    def ask(self, request: T) -> R:
        member = _Member(request)
        with self._lock:
            if self._vacancies:
                self._vacancies, member.leads = self._vacancies - 1, True
            else:
                member.told = new_event()
                self._waiting.append(member)
        try:
            if not member.leads:
                self._wait(member)
            if member.leads:
                self._lead(member)
        finally:
            self._leave(member)
        if member.error is _CUT_SHORT and self._repeatable:
            return self.ask(request)
        if member.error:
            raise type(member.error)(*member.error.args)
        result: R = member.result
        return result

    def _wait(self, member: _Member[T]) -> None:
        """A queue that moves is no outage, however long it is."""
        seen = self._served
        while not member.told.wait(_WAIT_SECONDS):
            with self._lock:
                if seen == (seen := self._served) and member in self._waiting:
                    self._waiting.remove(member)
                    raise StoreError("All database connections are busy.")

    def _lead(self, leader: _Member[T]) -> None:
        with self._lock:
            count = min(len(self._waiting), _LARGEST_GROUP - 1)
            others = [self._waiting.popleft() for _ in range(count)]
        try:
            results = self._serve([each.request for each in (leader, *others)])
        except BaseException as error:
            # A timeout or a kill of the leader's own is none of theirs, but may have cut the work.
            cause = error if isinstance(error, StoreError) else _CUT_SHORT
            for each in others:
                each.error = cause
            raise
        else:
            self._served += 1
            for each, result in zip((leader, *others), results, strict=True):
                each.result = result
        finally:
            for each in others:
                each.is_done = True
                each.told.set()

    def _leave(self, member: _Member[T]) -> None:
        with self._lock:
            if not member.leads:
                if not member.is_done and member in self._waiting:
                    self._waiting.remove(member)
            elif self._waiting:
                successor = self._waiting.popleft()
                successor.leads = True
                successor.told.set()
            else:
                self._vacancies += 1
