"""The runtime's side of children: taking in their messages, and canceling them."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from ..log.notes import Envelope
from ..log.subscription import Subscription
from ..protocol.errors import TaskNotCancelableError, TaskNotFoundError, UnavailableError
from ..protocol.messages import Message
from ..store.base import PAGE, Store, StoreError
from ..store.records import OPEN_STATES, Scope, Search, TaskRow
from .intake import Submission
from .tasks import Tasks


class Children:
    """What turns ask of the runtime for their children."""

    def __init__(
        self,
        store: Store,
        prefixes: Mapping[str, str],
        tasks: Tasks,
        take_in: Callable[[Submission], Subscription],
    ) -> None:
        self._store = store
        self._prefixes = prefixes
        self._tasks = tasks
        self._take_in = take_in

    def submit(
        self, parent: TaskRow, agent: str, message: Message, key: str, envelope: Envelope
    ) -> str:
        if message.task_id:
            agent = self._tasks.find(None, message.task_id).scope.agent
        if agent not in self._prefixes:
            raise ValueError(f"The agent {agent!r} is not registered on this app.")
        if envelope.address:
            root = envelope.address.removesuffix(self._prefixes[parent.scope.agent])
            envelope.address = root + self._prefixes[agent]
        scope = Scope(agent, parent.scope.tenant, parent.scope.caller)
        submission = Submission(scope, message, envelope, key, is_own=True, parent=parent.id)
        try:
            with closing(self._take_in(submission)) as accepted:
                return accepted.task_id
        except UnavailableError as error:  # as an outage, which the turn waits out
            raise StoreError(error.message) from error

    def cancel_children(self, parent: TaskRow) -> None:
        searches = [Search(parent.scope, state=state, parent=parent.id) for state in OPEN_STATES]
        # Until a whole round finds none, since a child may move from one list to another.
        while rows := [
            row for each in searches * 2 for row in self._store.search(each, None, PAGE)
        ]:
            for task_id in {row.id for row in rows}:
                with suppress(TaskNotCancelableError, TaskNotFoundError):
                    self._tasks.cancel(None, task_id)
