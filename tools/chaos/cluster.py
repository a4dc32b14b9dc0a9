"""The processes of one set-up, and the faults that befall them."""

import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial

import psutil

from tests.support.celery_app import CELERY_APP, CeleryWorker, celery_config
from tests.support.databases import raw_connection
from tests.support.servers import Gunicorn
from tests.support.waiting import eventually
from tools.chaos import growth, services

#: What starts each set-up's database server.
SETUPS = {
    "sqlite": None,
    "mysql": services.mysql,
    "postgres": services.postgres,
    "redis": services.redis_store,
    "celery": services.postgres,
}
FACTORY = "tools.chaos.app:create_app"
LEASE = 2
#: An idle Celery worker wakes every second, and one that lost its broker within a few.
HUNG_SECONDS = 20


class Cluster:
    """Two gunicorn servers on one database, and for ``celery`` two Celery workers as well."""

    def __init__(self, stack, folder, setup, seed, workers):
        self._server = SETUPS[setup] and SETUPS[setup](stack)
        self.database = self._server.url if self._server else f"sqlite:///{folder}/a2a.db"
        self.witness = folder / "witness.jsonl"
        self.faults = Counter()
        self.celery_restarts = Counter()
        self._last_woke = {}
        self._stack, self._folder, self._workers = stack, folder, workers
        self._random = random.Random(f"{seed} faults")
        self._deck = []
        self._remedies, self._failed_remedies = [], []
        self._config = {
            "A2A_DATABASE_URL": self.database,
            "A2A_LEASE_SECONDS": LEASE,
            # Shorter than many turns, so that a TERM releases some.
            "A2A_DRAIN_SECONDS": 0.2,
            # The checker reads every log whole, however long the run has taken.
            "A2A_RESUME_SECONDS": 7 * 24 * 3600,
            "A2A_PUSH_ALLOW": ["127.0.0.1"],
            "A2A_METRICS_PATH": "/metrics",
            "FACTORY": FACTORY,
            "WITNESS": str(self.witness),
        }
        self._celery, self._broker = [], None
        if setup == "celery":
            self._broker = services.redis_broker(stack)
            self._config |= celery_config(self._broker.url)
            # kombu can raise when the subscription for this is cut, which ends the worker.
            self._config["CELERY"]["worker_enable_remote_control"] = False
            self._celery = [self._start_celery() for _ in range(2)]
        app = CELERY_APP if self._celery else f"{FACTORY}()"
        self.servers = [
            stack.enter_context(Gunicorn(folder, self._config, app, workers)) for _ in range(2)
        ]
        stack.callback(self.await_remedies)
        for process in self.servers + self._celery:
            process.ready()
        #: These are frozen and cut off like any other, but never ended, so that growth would show.
        self._veterans = {"gunicorn worker": eventually(self.servers[0].children)[0]}
        if self._celery:
            self._veterans["Celery child"] = eventually(self._celery[0].children)[0]
        self.samples = {name: [] for name in self._veterans}

    def strike(self):
        """Inflict the next fault. One that lasts is undone later, so faults overlap."""
        if not self._deck:
            self._deck = [self.kill, self.term, self.stop]
            self._deck += [self.cut, self.database_crash] if self._server else [self.lock]
            self._deck += [self.broker_crash] if self._broker else []
            self._random.shuffle(self._deck)
        fault = self._deck.pop()
        # Its own generator, so that how much chance one fault takes cannot alter the next.
        fault(random.Random(self._random.random()))
        self.faults[fault.__name__] += 1

    def measure(self):
        for name, pid in self._veterans.items():
            with suppress(psutil.NoSuchProcess):  # with its Celery worker
                self.samples[name].append(growth.sample(pid))

    def supervise(self):
        """Restart Celery's own main process, which can die or hang when its broker goes away."""
        if self._failed_remedies:
            raise self._failed_remedies[0]
        for place, worker in enumerate(self._celery):
            died = worker.process.poll() is not None
            if died or self._hangs(worker):
                worker.kill()
                self._celery[place] = self._start_celery()
                self.celery_restarts["died" if died else "hung"] += 1

    def await_remedies(self):
        for timer in self._remedies:
            timer.join()

    def kill(self, chance):
        if self._celery and chance.random() < 0.25:
            self._replace_celery().kill()
        else:
            self._signal_one(chance, self.servers + self._celery, signal.SIGKILL)

    def term(self, chance):
        if self._celery and chance.random() < 0.5:
            self._replace_celery().signal(signal.SIGTERM)
        else:
            self._signal_one(chance, self.servers, signal.SIGTERM)

    def stop(self, chance):
        """For less than a lease, or for long enough to be taken for dead."""
        seconds = chance.choice([0.5, 2, 2.5]) * LEASE
        pid = self._signal_one(chance, self.servers + self._celery, signal.SIGSTOP)
        self._later(seconds, lambda: _send(pid, signal.SIGCONT))

    def cut(self, chance):
        self._later(0, self._server.cut)

    def database_crash(self, chance):
        self._later(0, partial(self._server.restart, chance.choice([0, 0, 1.25]) * LEASE))

    def broker_crash(self, chance):
        self._later(0, partial(self._broker.restart, chance.choice([0, 0, 1.25]) * LEASE))

    def lock(self, chance):
        """SQLite has no connection to cut, so another writer keeps the file's lock instead."""
        seconds = chance.choice([0.25, 1.25]) * LEASE

        def hold():
            with closing(raw_connection(self.database)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                threading.Event().wait(seconds)

        self._later(0, hold)

    def _hangs(self, worker):
        wakings = psutil.Process(worker.process.pid).num_ctx_switches().voluntary
        before, since = self._last_woke.get(worker, (None, None))
        if wakings != before:
            self._last_woke[worker] = wakings, (since := time.monotonic())
        return time.monotonic() - since > HUNG_SECONDS

    def _signal_one(self, chance, parents, number):
        def signaled():
            spared = () if number is signal.SIGSTOP else self._veterans.values()
            with suppress(psutil.NoSuchProcess):
                children = [pid for pid in chance.choice(parents).children() if pid not in spared]
                return children and _send(chance.choice(children), number)

        return eventually(signaled)

    def _later(self, seconds, action):
        def remedy():
            try:
                action()
            except Exception as error:
                self._failed_remedies.append(error)

        self._remedies.append(timer := threading.Timer(seconds, remedy))
        timer.start()

    def _start_celery(self):
        # Imported before the fork, or each child would spend its first second on that.
        preload = ["--include", "a2a_flask.store.sql.store"]
        worker = CeleryWorker(self._folder, self._config, 3 * self._workers, preload)
        return self._stack.enter_context(worker)

    def _replace_celery(self):
        self._celery.append(self._start_celery())
        return self._celery.pop(1)


def _send(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)
        return pid
