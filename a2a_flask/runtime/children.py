"""The runtime's side of children: taking in their messages, and canceling them."""

from collections.abc import Mapping
from contextlib import closing, suppress

from ..log.log import Log
from ..log.notes import Envelope
from ..protocol.errors import TaskNotCancelableError, TaskNotFoundError, UnavailableError
from ..protocol.messages import Message
from ..store.base import PAGE, StoreError
from ..store.records import OPEN_STATES, Scope, Search, TaskRow
from .intake import Intake, Submission
from .tasks import Tasks


class Children:
    """Turns call this, and it starts turns. So it is made first, and connected last."""

    _intake: Intake
    _tasks: Tasks

    def __init__(self, log: Log, prefixes: Mapping[str, str]) -> None:
        self._store = log.store
        self._prefixes = prefixes

    def connect(self, intake: Intake, tasks: Tasks) -> None:
        self._intake, self._tasks = intake, tasks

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
            with closing(self._intake.submit(submission)) as accepted:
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
