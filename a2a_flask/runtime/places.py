"""A process's places for turns, and who may have the next one."""

from collections.abc import Callable, Collection
from typing import Final

from ..hosting.concurrency import brief_lock
from ..log.claim import Claim
from ..store.records import Kind, TaskRow
from .budget import Budget, Loan

_SHARE: Final = 9
#: How many may run together. So the one that kills its process takes fewer with it each time.
_SUSPECTS_AT_ONCE: Final = {Kind.SUSPECT: 25, Kind.PRIME_SUSPECT: 1}


def is_within_share(held: int, free: int) -> bool:
    """Whether one party may have more. Alone it gets nine tenths, and a crowd shares evenly."""
    return held < _SHARE * free


class Place:
    """One turn's place and memory, from before it is loaded until after its last write."""

    def __init__(self, row: TaskRow, loan: Loan | None, leave: Callable[["Place"], bool]) -> None:
        self.row = row
        self.party = row.scope, row.kind
        self.claim: Claim | None = None
        self._loan = loan
        self._leave = leave

    @property
    def is_lent(self) -> bool:
        """Whether its turn only waits for another task, which may need the place."""
        return bool(self.claim and self.claim.waits_for_tasks)

    @property
    def is_suspect(self) -> bool:
        """A step clears its turn of suspicion, since the count of attempts starts again."""
        row = self.claim.row if self.claim else self.row
        return self.party[1] in _SUSPECTS_AT_ONCE and row.attempt > 1

    def release(self) -> None:
        if self._leave(self) and self._loan:
            self._loan.release()


class Places:
    """Shares the places among parties. A party is one caller's turns of one kind, at one agent."""

    def __init__(self, most: int, budget: Budget, agents: Collection[str]) -> None:
        self._most = most
        self._budget = budget
        self._agents = agents
        self._lock = brief_lock()
        self._taken: set[Place] = set()

    @property
    def free(self) -> int:
        with self._lock:
            return self._most - len(self._in_use())

    def take(self, row: TaskRow, loan: Loan | None = None) -> Place | None:
        """Return a place for a turn that is ready, or None if it must wait.

        :param loan: The memory that its request has borrowed, which it then shares.
        """
        if row.weight and loan:
            loan.share()
        else:
            loan = self._budget.borrow(row.weight, timeout=0) if row.weight else None
        place = Place(row, loan, self._leave)
        with self._lock:
            # Requests that wait for their turns may hold the whole budget, so one needs no loan.
            has_memory = not row.weight or loan or not any(p.row.weight for p in self._in_use())
            if has_memory and self._admits(place):
                self._taken.add(place)
                return place
        if loan:
            loan.release()
        return None

    def _in_use(self) -> list[Place]:
        return [place for place in self._taken if not place.is_lent]

    def _admits(self, place: Place) -> bool:
        if len(self._taken) < self._most // 2 and not place.is_suspect:
            return True
        others = self._in_use()
        if place.is_suspect:
            suspects = [other for other in others if other.is_suspect]
            if any(len(suspects) >= _SUSPECTS_AT_ONCE[p.party[1]] for p in (place, *suspects)):
                return False
        (scope, kind), free = place.party, self._most - len(others)
        # Anonymous callers are all one, so nobody could use what is kept back from them.
        if kind is Kind.NEW and not scope.caller and len(self._agents) == 1:
            return free > 0
        return is_within_share(sum(other.party == place.party for other in others), free)

    def _leave(self, place: Place) -> bool:
        with self._lock:
            was_taken = place in self._taken
            self._taken.discard(place)
        return was_taken
