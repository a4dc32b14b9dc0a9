"""A Celery worker's side of a wake-up: running the turn, whatever signals and the broker do."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from multiprocessing import current_process
from typing import Any

from celery import current_task, shared_task
from celery.signals import worker_init, worker_process_shutdown
from celery.worker import state
from celery.worker.request import Request

from ..hosting.concurrency import spawn
from ..hosting.forks import as_prefork_child
from ..protocol.errors import TaskNotFoundError
from ..settings import Settings
from ..store.base import Store, StoreError
from ..turn.attempt import Attempt
from .celery_runner import STORE_HEADER, TASK_NAME, time_limit, whereabouts
from .runtime import Runtime
from .supervisor import NoRoomError, Supervisor

logger = logging.getLogger("a2a_flask")


class WrongStoreError(Exception):
    """This worker's store is not that of the servers, so it can run none of their turns."""


class WakeUp(Request):  # type: ignore[misc]
    """A wake-up in the worker's main process, which stops a turn by QUIT: TERM would not."""

    def __init__(self, *args: Any, **options: Any) -> None:
        # A failed ack must raise, so that the worker reconnects. If it is only logged, a message
        # from Redis keeps its place among the prefetched, and a busy worker never reads again.
        super().__init__(*args, **options | {"connection_errors": ()})

    def cancel(self, pool: Any, signal: Any = None, **options: Any) -> None:
        super().cancel(pool, _heeded(signal), **options)

    def terminate(self, pool: Any, signal: Any = None) -> None:
        super().terminate(pool, _heeded(signal))

    def on_failure(self, exc_info: Any, *args: Any, **options: Any) -> None:
        if exc_info.type is WrongStoreError:
            state.should_stop = 1  # the worker's exit status, after a warm shutdown
        super().on_failure(exc_info, *args, **options)


def _heeded(wanted: Any) -> Any:
    return signal.SIGQUIT if wanted in (None, signal.SIGTERM, "TERM", "SIGTERM") else wanted


def register(run_turn: Callable[[str], None]) -> None:
    """Make ``run_turn`` the task that answers wake-ups, in every Celery app."""
    # Acknowledged as it starts, whatever the app sets: the store sees to a turn that is lost.
    shared_task(name=TASK_NAME, ignore_result=True, acks_late=False, Request=WakeUp)(run_turn)
    worker_init.connect(_outlive_consumer_timeouts)


def _outlive_consumer_timeouts(sender: Any, **_: object) -> None:
    """RabbitMQ closes the channel when a prefetched message waits too long behind a turn."""
    sender.app.conf.broker_channel_error_retry = True


def at_child_exit(stop: Callable[[], None]) -> None:
    """Call ``stop`` as a prefork child ends, which it does without running ``atexit``."""
    worker_process_shutdown.connect(lambda **_: stop(), weak=False)


def refuse_another_store(store: Store, settings: Settings, task_id: str) -> None:
    """Only a wake-up can show this: a worker may start before any server has used the store."""
    ours = whereabouts(settings)
    theirs = current_task.request.get(STORE_HEADER) if current_task else None
    with suppress(StoreError):
        if theirs in (None, ours) or store.task(task_id):
            return
        problem = (
            f"Task {task_id} was stored in {theirs}, and is not in this worker's {ours}. Give the "
            "servers and workers one A2A_DATABASE_URL: on several machines, not a SQLite file."
        )
        if not store.agents():
            raise WrongStoreError(problem)
        # One store can have two addresses, and the task may have been purged from it.
        logger.error("%s", problem)


def run_waiting_turn(runtime: Runtime, task_id: str) -> None:
    """Answer a wake-up. It may start another turn than it names, whose wake-up then starts this."""
    # Celery ends a prefork child at the time limit, and the handler with it.
    is_prefork = current_process().daemon
    with as_prefork_child() if is_prefork else nullcontext():
        try:
            row = runtime.store.task(task_id)
            is_ours = row and row.scope.agent in runtime.supervisor.routers
            if row and is_ours and (attempt := runtime.dispatcher.claim_for_wake_up(row)):
                limit = None if is_prefork else time_limit(runtime.settings)
                _run_aside(runtime.supervisor, attempt, limit)
                runtime.dispatcher.pass_on(attempt.claim.row)
        except (StoreError, NoRoomError, TaskNotFoundError) as error:
            logger.warning("Task %s: left for the next wake-up: %r", task_id, error)


def _run_aside(supervisor: Supervisor, attempt: Attempt, limit: float | None) -> None:
    """Celery stops a process by raising in this thread, which is no error of the handler's."""
    ended = threading.Event()

    def run() -> None:
        try:
            supervisor.run(attempt)
        finally:
            ended.set()

    try:
        spawn(run, "turn")
        if not ended.wait(limit):
            logger.warning(
                "Task %s: its handler hangs on, and only a prefork pool can end it. Its place in "
                "the pool goes to the next turn.",
                attempt.claim.row.id,
            )
    except BaseException:
        supervisor.release([attempt.claim])
        raise
