"""What the clients do. Each request goes to a server picked at random."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import requests

from a2a_flask import Client, TaskState
from a2a_flask.protocol.errors import TaskNotCancelableError, UnsupportedOperationError
from tests.support.scripted import counted
from tests.support.waiting import eventually
from tools.chaos.app import RACE_SECONDS
from tools.chaos.history import Job

BINDINGS = ["JSONRPC", "HTTP+JSON"]


class Errand:
    """One job, decided by the seed and its number."""

    def __init__(self, seed, number, cards, receiver_urls):
        self.job = Job(f"job-{number}")
        self._random = random.Random(f"{seed} {number}")
        self._cards = cards
        self._opening = {"context_id": self.job.context_id}
        if self._random.random() < 0.25:
            self.job.has_webhook = True
            self._opening["webhook"] = f"{self._random.choice(receiver_urls)}/{number}"

    def run(self):
        kinds = [self.send, self.stream, self.subscribe, self.reply, self.cancel, self.twins]
        kinds += [self.workflow, self.family] * 2
        try:
            self._random.choice(kinds)()
        except Exception as error:
            self.job.errors.append(repr(error))
        return self.job

    def send(self):
        self._ask("send", self._count(), **self._opening)

    def stream(self):
        self._follow("stream", self._count(), **self._opening)

    def subscribe(self):
        task = self._ask("send", self._count(), wait=False, **self._opening)
        with suppress(UnsupportedOperationError):  # it has ended already
            self._follow("subscribe", task)
        self._ask("get_task", task)

    def reply(self):
        task = self._ask("send", "ask", **self._opening)
        if task.state is TaskState.INPUT_REQUIRED and self._random.random() < 0.8:
            self.job.answer, self.job.keys = "answered Friday", 2
            self._twice("Friday", task=task)

    def cancel(self):
        """It races with the turn's chunks, with its end, or with nothing in a paused task."""
        text = "ask" if self._random.random() < 0.2 else self._count()
        self._send_and_cancel(text, 0.2)

    def twins(self):
        self._twice(self._count(), **self._opening)

    def workflow(self):
        """Two wakes race for one wait, maybe before it is reached, and one with a timeout."""
        text = self._count(["flow", "async-flow"])
        task = self._ask("send", text, wait=False, **self._opening)
        time.sleep(self._random.uniform(0, 0.2))
        with ThreadPoolExecutor(2) as pool:
            rival = pool.submit(self._wake, task, "go", "one")
            waiting = pool.submit(self._ask, "wait", task)
            self._wake(task, "go", "other")
            rival.result()
            time.sleep(self._random.uniform(0, 3 * RACE_SECONDS))
            self._wake(task, "race", "in time")
            task = waiting.result()
        if task.state is TaskState.INPUT_REQUIRED:
            self.job.keys = 2
            self._follow("stream", "Yes", task=task)

    def family(self):
        """A parent of up to 12 children, which three times in four has steps to undo."""
        hears_by = self._random.choice(["join", "wait_any"])
        ending = self._random.choice(["completes", "fails", "deserts", "is canceled"])
        text = f"{self._count(['family', 'async-family'])} {hears_by}"
        if ending == "is canceled":
            self._send_and_cancel(f"{text} completes", 0.5)
        else:
            self._follow("stream", f"{text} {ending}", **self._opening)

    def _send_and_cancel(self, text, longest_delay):
        task = self._ask("send", text, wait=False, **self._opening)
        time.sleep(self._random.uniform(0, longest_delay))
        with suppress(TaskNotCancelableError):
            self._ask("cancel", task)
            self.job.cancel_acknowledged = True
        self._ask("get_task", task)

    def _wake(self, task, name, value):
        def answered():
            url = self._random.choice(self._cards).supported_interfaces[0].url.rstrip("/")
            with suppress(requests.RequestException), _session() as session:
                reply = session.post(f"{url}/wake/{task.id}/{name}", json=value, timeout=90)
                if reply.status_code != 503:
                    assert reply.ok, reply.text
                    return reply.json()
            time.sleep(0.25)
            return None

        if eventually(answered, 90)["woken"]:
            self.job.wakes.append((name, value))

    def _count(self, commands=("count", "async-count")):
        chunks = self._random.randint(1, 12)
        self.job.answer = counted(chunks)
        return f"{self._random.choice(commands)} {chunks} {self._random.choice([0, 0.01, 0.05])}"

    def _twice(self, text, **options):
        """A send and a stream at once, under one idempotency key."""
        options["idempotency_key"] = f"{self.job.context_id} {text}"
        with ThreadPoolExecutor(1) as pool:
            twin = pool.submit(partial(self._ask, "send", text, **options))
            self._follow("stream", text, **options)
            twin.result()

    def _ask(self, method, *arguments, **options):
        with self._client() as client:
            task = getattr(client, method)(*arguments, **options)
        self.job.sightings.append([task])
        return task

    def _follow(self, method, *arguments, **options):
        self.job.sightings.append(seen := [])
        with self._client() as client, getattr(client, method)(*arguments, **options) as stream:
            for event in stream:
                seen.append(event)
        if not (stream.task.state.ended or stream.task.state.paused):
            self.job.errors.append(f"A stream ended quietly at {stream.task.state}")

    @contextmanager
    def _client(self):
        card, binding = self._random.choice(self._cards), self._random.choice(BINDINGS)
        with (
            _session() as session,
            Client(card, binding=binding, timeout=(10, 90), session=session) as client,
        ):
            yield client


def _session():
    """One that spends no time on looking for proxies in the environment."""
    session = requests.Session()
    session.trust_env = False
    return session
