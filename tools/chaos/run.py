"""One chaos run: jobs and faults in rounds, a wait for calm, then the history."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from a2a_flask import Client
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.records import NEVER, OWING_PHASES, Phase
from tests.support.servers import serving
from tests.support.waiting import eventually
from tools.chaos.clients import Errand
from tools.chaos.cluster import LEASE, Cluster
from tools.chaos.history import History, read_witness, stored_tasks
from tools.chaos.receivers import Receiver

AGENT = "Scripted"
CLIENTS = 64
SECONDS_BETWEEN_FAULTS = 1.2
STALLED_SECONDS = 120


class Run(NamedTuple):
    history: History
    #: How many there were of each kind.
    faults: dict[str, int]
    posts: dict[str, int]
    #: By worker, its size at even intervals among the jobs.
    samples: dict[str, list[dict[str, float]]]
    #: By cause, how often a Celery worker had to be started again.
    celery_restarts: dict[str, int]


def run(folder, setup, seed, tasks, faults, workers=2):
    with ExitStack() as stack:
        access_log = logging.getLogger("werkzeug")
        stack.callback(access_log.setLevel, access_log.level)
        access_log.setLevel(logging.ERROR)
        receiver = Receiver(seed, hang_seconds=LEASE)
        receiver_urls = [stack.enter_context(serving(receiver)) for _ in range(2)]
        cluster = Cluster(stack, folder, setup, seed, workers)
        cards = [stack.enter_context(Client(server.url)).card for server in cluster.servers]
        errands = [Errand(seed, number, cards, receiver_urls) for number in range(tasks)]
        jobs = _work_through(errands, cluster, faults)
        cluster.await_remedies()

        store = stack.enter_context(closing(open_store(Address.parse(cluster.database), LEASE)))
        # The checker says what is still owed if calm never comes.
        with suppress(AssertionError):
            eventually(lambda: not _owed(store), 60)
        tasks, witnessed = stored_tasks(store, AGENT), read_witness(cluster.witness)
        history = History(jobs, tasks, dict(receiver.deliveries), witnessed)
        return Run(
            history, cluster.faults, receiver.posts, cluster.samples, cluster.celery_restarts
        )


def _work_through(errands, cluster, faults):
    """Faults are spread among the jobs, not over time, so each strikes while work is under way."""
    free_clients = threading.Semaphore(CLIENTS)
    futures = []
    pool = ThreadPoolExecutor(CLIENTS)
    try:
        for started, errand in enumerate(errands, 1):
            _supervise_until(lambda: free_clients.acquire(timeout=1), cluster)
            futures.append(pool.submit(errand.run))
            futures[-1].add_done_callback(lambda _: free_clients.release())
            time.sleep(SECONDS_BETWEEN_FAULTS * faults / len(errands))
            if started % max(len(errands) // 200, 1) == 0:
                cluster.measure()
            while cluster.faults.total() < min(started * (faults + 1) // len(errands), faults):
                cluster.strike()
        _supervise_until(lambda: not wait(futures, timeout=1).not_done, cluster)
    finally:
        # The clients of a stalled run end only when its servers do.
        pool.shutdown(wait=False)
    return [future.result() for future in futures]


def _supervise_until(done, cluster):
    def supervised():
        cluster.supervise()
        return done()

    eventually(supervised, STALLED_SECONDS, "the clients of a run that has stalled")


def _owed(store):
    # A recovered turn moves from running to waiting and back, so one look at each could miss it.
    phases = (Phase.RUNNING, Phase.WAITING, Phase.PARKED, *OWING_PHASES) * 2
    turns = any(store.in_phase(AGENT, phase, None, 1) for phase in phases)
    return turns or store.webhooks.due(AGENT, NEVER, (), 1)
