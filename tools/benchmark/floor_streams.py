"""The least that any server on this stack must do to store a chunk before it is seen.

It has no handler's side, fences, checks or subscribers: only a log, a group commit and a wake-up.
"""

import sqlite3
import time
import uuid

import gevent
from flask import Flask, Response, request
from gevent.event import Event
from gevent.threadpool import ThreadPool

from a2a_flask.log.writer import LONGEST_GAP_SECONDS

from .flask_agent import paced

EVENT = (
    b'{"jsonrpc":"2.0","id":1,"result":{"artifactUpdate":{"taskId":"%b","contextId":"%b",'
    b'"artifact":{"artifactId":"0123456789ab-1-1","parts":[{"text":"%b"}]},"append":true}}}'
)


class Stream:
    def __init__(self, start, count, queue):
        self.id, self.left = uuid.uuid4().hex.encode(), int(count)
        self.committed, self.woken = [], Event()
        gevent.spawn_raw(self.produce, paced(start, count), queue)

    def produce(self, texts, queue):
        for seq, text in enumerate(texts):
            queue.append((self, seq, EVENT % (self.id, self.id, text.encode())))

    def __iter__(self):
        yield b": open\n"
        while self.left:
            self.woken.wait()
            self.woken.clear()
            frames, self.committed = self.committed, []
            self.left -= len(frames)
            yield b"".join(frames)


def write(path, queue):
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE events (task, seq, body, PRIMARY KEY (task, seq))"
    )
    thread = ThreadPool(1)
    while True:
        began, group = time.monotonic(), queue[:]
        queue.clear()
        if group:
            rows = [(stream.id, seq, body) for stream, seq, body in group]
            database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
            thread.apply(database.commit)
        for stream, seq, body in group:
            stream.committed.append(b"id: %d\ndata: %b\n\n" % (seq, body))
            stream.woken.set()
        time.sleep(max(began + LONGEST_GAP_SECONDS - time.monotonic(), 0))


def create_app():
    app, queue = Flask(__name__), []
    app.config.from_prefixed_env()
    gevent.spawn(write, app.config["DATABASE"], queue)

    @app.post("/")
    def stream():
        _, start, count = request.get_json()["params"]["message"]["parts"][0]["text"].split()
        return Response(iter(Stream(start, count, queue)), content_type="text/event-stream")

    return app
