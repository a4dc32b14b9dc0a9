"""What an ended task owes: canceling its open children and delegations, and undoing its steps.

An undo's function and a remote agent's client exist only in the handler. So that is replayed,
with no output and no new step, until it has shown them all. It enters a step only for the client of
a delegation that is still open in it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final
from urllib.parse import urlencode

from ..client.client import Client
from ..log import notes
from ..protocol import operations as op
from ..protocol.errors import A2AError, TaskNotCancelableError, TaskNotFoundError
from ..protocol.requests import CancelTaskRequest
from ..store.base import StoreError
from .attempt import Attempt
from .failures import StepFailed
from .journal.frames import Frame
from .steps import OwnStep

#: How the ``identity`` of a test's client begins. Nothing may be sent to the address in it.
IN_PROCESS: Final = "in-process:"


class _Undo(OwnStep):
    """It is named after the record that it undoes. One that raises is left for the next try."""

    kind = notes.UNDO

    def _call(self) -> object:
        self._journal.reopen_failures(self.call.key)
        return super()._call()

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
    for key in (*debts.undos, *debts.remote_tasks):
        journal.seek(key)
    stray = replay() if journal.sought else None
    undelivered = _cancel_each(attempt, debts.remote_tasks)
    frame = Frame(journal.top, "cleanup", "cleanup")
    frame.only_replays = False
    with frame.entered():
        for key in debts.undos:
            if key not in attempt.undos:
                name = journal.records[key].name
                why = (
                    "The handler's replay did not come to it with an undo. If a deploy has changed "
                    "the handler up to that step, put the old code back until this is done."
                )
                raise StepFailed(name, "MisuseError", why) from (
                    stray if isinstance(stray, BaseException) else None
                )
            _Undo(attempt, key, attempt.undos[key]).run()
    if undelivered:
        raise undelivered


def cancel_abandoned(attempt: Attempt) -> None:
    """Cancel what a run has delegated inside steps, if no later run will go on with it.

    What this misses is left to the cleanup, which must call the step again to get its client.
    """
    if not attempt.clients:
        return
    claim, records = attempt.claim, attempt.journal.records
    steps = {
        key: step
        for key in list(attempt.clients)
        if key in records and (step := records.get(records[key].within))
    }
    has_ended = False
    if steps and claim.stopped.is_set():
        with suppress(StoreError):
            row = attempt.log.store.task(claim.row.id)
            has_ended = row is None or row.state.ended
    abandoned = {key for key, step in steps.items() if has_ended or step.ended}
    open_tasks = attempt.debts().remote_tasks
    _cancel_each(attempt, {key: open_tasks[key] for key in abandoned & open_tasks.keys()})


def _cancel_each(attempt: Attempt, tasks: dict[str, tuple[str, str]]) -> A2AError | None:
    """Cancel tasks on other servers. Return the error of one that is still owed, if any is."""
    clients, undelivered = attempt.clients, None
    own_clients = {task_id: clients[key] for key, (_, task_id) in tasks.items() if key in clients}
    for agent, task_id in dict.fromkeys(tasks.values()):
        try:
            if client := own_clients.get(task_id) or clients.get(agent):
                with suppress(TaskNotFoundError):
                    _cancel(client, task_id)
            else:
                _cancel_as_a_stranger(agent, task_id)
            attempt.journal.defer_note(notes.remote_end(task_id), notes.CANCELED_BY_US)
        except A2AError as error:
            undelivered = error
    return undelivered


def _cancel_as_a_stranger(agent: str, task_id: str) -> None:
    """An agent hides a task from those without its credential, so "not found" settles nothing."""
    url, _, tenant = agent.partition(" ")
    try:
        if url.startswith(IN_PROCESS):
            raise A2AError("Only a client from testing.connect can reach this agent.")
        with Client(f"{url}?{urlencode({'tenant': tenant})}" if tenant else url) as stranger:
            _cancel(stranger, task_id)
    except A2AError as error:
        error.add_note(
            f"The handler's replay came to no client of {url}, so the cancel of its task {task_id} "
            "had no credential. Put the handler's call to that agent back until this is done."
        )
        raise


def _cancel(client: Client, task_id: str) -> None:
    with suppress(TaskNotCancelableError):
        client._connection.call_once(op.CANCEL, CancelTaskRequest(id=task_id), {})
