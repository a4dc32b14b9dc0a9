"""Webhook receivers on loopback that refuse some posts and hang on others."""

import json
import random
import threading
import time
from collections import Counter, defaultdict

from werkzeug import Request, Response

from a2a_flask.protocol.codec import load
from a2a_flask.protocol.messages import StreamResponse
from a2a_flask.protocol.operations import DELIVERY_HEADER
from tools.chaos.history import Delivery

MOODS = {"accepted": 90, "refused": 9, "hung": 1}


class Receiver:
    """A WSGI app. A post on which it hangs is not accepted."""

    def __init__(self, seed, hang_seconds):
        self.deliveries = defaultdict(list)
        self.posts = Counter()
        self._seed = seed
        self._hang_seconds = hang_seconds
        self._tries = Counter()
        self._lock = threading.Lock()

    @Request.application
    def __call__(self, request):
        task_id, _, seq = request.headers[DELIVERY_HEADER].rpartition(":")
        event = load(StreamResponse, json.loads(request.get_data())).event
        with self._lock:
            # The path names the job, so each job meets the same moods in every run.
            self._tries[request.path] += 1
            chance = random.Random(f"{self._seed} {request.path} {self._tries[request.path]}")
            (mood,) = chance.choices(list(MOODS), MOODS.values())
            self.posts[mood] += 1
            if mood == "accepted":
                self.deliveries[task_id].append(Delivery(int(seq), event))
        if mood == "hung":
            time.sleep(self._hang_seconds)
        return Response(status=204 if mood == "accepted" else 503)
