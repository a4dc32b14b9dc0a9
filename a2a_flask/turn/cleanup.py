"""What an ended task owes: canceling its open children and delegations, and undoing its steps.

An undo's function and a remote agent's client exist only in the handler. So that is replayed,
with no output and no new step, until it has shown them all.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

from ..client.client import Client
from ..hosting.calls import blocking
from ..log import notes
from ..protocol import operations as op
from ..protocol.errors import A2AError, TaskNotCancelableError, TaskNotFoundError
from ..protocol.requests import CancelTaskRequest
from .attempt import Attempt
from .journal.frames import Frame
from .journal.identity import Inputs
from .steps import Step, StepFailed


class _Undo(Step):
    """It is named after the record that it undoes. One that raises is left for the next try."""

    kind = notes.UNDO

    def _inputs(self) -> Inputs:
        return {}

    def _lasting(self, inputs: Inputs) -> Inputs:
        return inputs

    def _save(self) -> None:
        if self._error:
            name = self._journal.records[self._name].name
            raise StepFailed(name, type(self._error).__name__) from self._error
        self._value = None
        super()._save()


def clean_up(attempt: Attempt, replay: Callable[[], object]) -> None:
    """Do all that the task owes, or raise. What is done stays done."""
    journal, debts = attempt.journal, attempt.debts()
    attempt.claim.patiently(partial(attempt.family.cancel_children, attempt.claim.row))
    journal.sought = {*debts.undos, *debts.remote_tasks}
    stray = replay() if journal.sought else None
    undelivered = None
    for agent, task_id in dict.fromkeys(debts.remote_tasks.values()):
        try:
            blocking(partial(_cancel, attempt.clients.get(agent), agent, task_id))
            journal.defer_note(notes.remote_end(task_id), notes.CANCELED_BY_US)
        except A2AError as error:
            undelivered = error
    with Frame(journal.top, "cleanup", "cleanup").entered():
        for key in debts.undos:
            if key not in attempt.undos:
                name = journal.records[key].name
                why = "The handler's replay did not come to it with an undo."
                raise StepFailed(name, "MisuseError", why) from (
                    stray if isinstance(stray, BaseException) else None
                )
            _Undo(attempt, key, attempt.undos[key]).run()
    if undelivered:
        raise undelivered


def cancel_from_within_steps(attempt: Attempt) -> None:
    """Cancel now what was delegated inside a step: a replay would not come to its client."""
    journal = attempt.journal
    for key, (agent, task_id) in attempt.debts().remote_tasks.items() if attempt.clients else ():
        if key in journal.records and journal.records[key].within and agent in attempt.clients:
            with suppress(A2AError):  # the cleanup tries again
                _cancel(attempt.clients[agent], agent, task_id)
                journal.defer_note(notes.remote_end(task_id), notes.CANCELED_BY_US)


def _cancel(client: Client | None, agent: str, task_id: str) -> None:
    """With no client from the handler, as after a deploy, try with no credential."""
    if client is None:
        url, _, tenant = agent.partition(" ")
        with Client(f"{url}?{urlencode({'tenant': tenant})}" if tenant else url) as stranger:
            return _cancel(stranger, agent, task_id)
    with suppress(TaskNotCancelableError, TaskNotFoundError):
        client._connection.call_once(op.CANCEL, CancelTaskRequest(id=task_id), {})
    return None
