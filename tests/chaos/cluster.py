"""The processes of one set-up, and the faults that befall them."""

import os
import random
import signal
import threading
from collections import Counter
from contextlib import closing, suppress

from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.databases import fresh_database, raw_connection
from tests.support.proxy import through
from tests.support.servers import SCRIPTED, Gunicorn
from tests.support.waiting import eventually

#: Each set-up's kind of database.
SETUPS = {
    "sqlite": "sqlite",
    "mysql": "mysql",
    "postgres": "postgres",
    "redis": "redis",
    "celery": "postgres",
}
LEASE = 2


class Cluster:
    """Two gunicorn servers on one database, and for ``celery`` two Celery workers as well."""

    def __init__(self, stack, folder, setup, seed, workers):
        self.database = stack.enter_context(fresh_database(SETUPS[setup], folder))
        self.faults = Counter()
        self._stack, self._folder, self._workers = stack, folder, workers
        self._random = random.Random(f"{seed} faults")
        self._deck = []
        self._remedies = []
        self._proxy, url = (None, self.database)
        if setup != "sqlite":
            self._proxy, url = through(stack, self.database)
        self._config = {
            "A2A_DATABASE_URL": url,
            "A2A_LEASE_SECONDS": LEASE,
            # Shorter than many turns, so that a TERM releases some.
            "A2A_DRAIN_SECONDS": 0.2,
            "A2A_PUSH_ALLOW": ["127.0.0.1"],
            "RETRIES": 1,
        }
        self._celery = []
        if setup == "celery":
            self._config |= celery_config(stack.enter_context(Broker(folder)).ready().url)
            self._celery = [self._start_celery() for _ in range(2)]
        app = CELERY_APP if self._celery else SCRIPTED
        self.servers = [
            stack.enter_context(Gunicorn(folder, self._config, app, workers)) for _ in range(2)
        ]
        stack.callback(self.await_remedies)
        for process in self.servers + self._celery:
            process.ready()

    def strike(self):
        """Inflict the next fault. One that lasts is undone later, so faults overlap."""
        if not self._deck:
            self._deck = [self.kill, self.term, self.stop, self.cut if self._proxy else self.lock]
            self._random.shuffle(self._deck)
        fault = self._deck.pop()
        # Its own generator, so that how much chance one fault takes cannot alter the next.
        fault(random.Random(self._random.random()))
        self.faults[fault.__name__] += 1

    def await_remedies(self):
        for timer in self._remedies:
            timer.join()

    def kill(self, chance):
        if self._celery and chance.random() < 0.25:
            self._replace_celery(chance).kill()
        else:
            self._signal_one(chance, self.servers + self._celery, signal.SIGKILL)

    def term(self, chance):
        if self._celery and chance.random() < 0.5:
            self._replace_celery(chance).signal(signal.SIGTERM)
        else:
            self._signal_one(chance, self.servers, signal.SIGTERM)

    def stop(self, chance):
        """For less than a lease, or for long enough to be taken for dead."""
        seconds = chance.choice([0.5, 2, 2.5]) * LEASE
        pid = self._signal_one(chance, self.servers + self._celery, signal.SIGSTOP)
        self._later(seconds, lambda: _send(pid, signal.SIGCONT))

    def cut(self, chance):
        self._proxy.down()
        self._later(chance.choice([0, 0, 0.25, 1.25]) * LEASE, self._proxy.up)

    def lock(self, chance):
        """SQLite has no connection to cut, so another writer keeps the file's lock instead."""
        seconds = chance.choice([0.25, 1.25]) * LEASE

        def hold():
            with closing(raw_connection(self.database)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                threading.Event().wait(seconds)

        self._later(0, hold)

    def _signal_one(self, chance, parents, number):
        def signaled():
            children = chance.choice(parents).children()
            return children and _send(chance.choice(children), number)

        return eventually(signaled)

    def _later(self, seconds, action):
        self._remedies.append(timer := threading.Timer(seconds, action))
        timer.start()

    def _start_celery(self):
        # Imported before the fork, or each child would spend its first second on that.
        preload = ["--include", "a2a_flask.store.sql.store"]
        worker = CeleryWorker(self._folder, self._config, 3 * self._workers, preload)
        return self._stack.enter_context(worker)

    def _replace_celery(self, chance):
        self._celery.append(self._start_celery())
        return self._celery.pop(chance.randrange(2))


def _send(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)
        return pid
