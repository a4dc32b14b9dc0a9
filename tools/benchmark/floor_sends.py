"""The least that a server on this stack must do to answer a send, or to run ten steps, durably.

The tables are ours. A send is stored before its work begins and again when that ends, and each
step before the next. Nothing is checked, and there is no turn, subscription or codec.
"""

import json
import sqlite3
import time
import uuid
from contextlib import closing

import gevent
from flask import Flask, request
from gevent.event import Event
from gevent.threadpool import ThreadPool

from a2a_flask.store import open_store
from a2a_flask.store.address import Address

KEY = "0" * 32
INSERT_TASK = (
    "INSERT INTO a2a_tasks (id, context_key, updated, agent_key, scope_key, agent, tenant, caller,"
    " context_id, state, phase, turn, attempt, seq, due, fence, owner)"
    f" VALUES (?, ?, ?, '{KEY}', '{KEY}', '', '', '', '', 2, 1, 1, 1, 2, 0, '', '')"
)
END_TASK = "UPDATE a2a_tasks SET state = 3, phase = 3, seq = 4, updated = ? WHERE id = ?"
HOLD_TASK = "UPDATE a2a_tasks SET seq = 2 WHERE id = ? AND fence = ''"
INSERT_EVENT = "INSERT INTO a2a_events (task_id, seq, piece, state, body) VALUES (?, ?, 0, 0, ?)"
INSERT_NOTE = "INSERT INTO a2a_notes (task_id, name, piece, body) VALUES (?, ?, 0, ?)"


class GroupCommit:
    def __init__(self, path):
        with closing(open_store(Address("sqlite", path), 30)) as store:
            store.migrate()
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = FULL")
        self._queue, self._poked = [], Event()
        gevent.spawn(self._write)

    def commit(self, *statements):
        self._queue.append((statements, done := Event()))
        self._poked.set()
        done.wait()

    def _write(self):
        thread = ThreadPool(1)
        while self._poked.wait():
            self._poked.clear()
            group, self._queue = self._queue, []
            for statements, _ in group:
                for statement in statements:
                    self._database.execute(*statement)
            thread.apply(self._database.commit)
            for _, done in group:
                done.set()
            time.sleep(0)


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    commit = GroupCommit(app.config["DATABASE"]).commit

    @app.post("/")
    def send():
        asked = request.get_json()
        message = asked["params"]["message"]
        task_id, context_id = f"{time.time_ns():x}", uuid.uuid4().hex
        ids = {"taskId": task_id, "contextId": context_id}

        def event(seq, **content):
            return INSERT_EVENT, (task_id, seq, json.dumps({**ids, **content}))

        commit(
            (INSERT_TASK, (task_id, context_id, time.time_ns())),
            event(1, history=[message]),
            event(2, status={"state": "TASK_STATE_WORKING"}),
        )
        text = message["parts"][0]["text"]
        if text.startswith("ten "):
            for total in range(1, 11):
                record = (task_id, f"step-{total}", json.dumps({"name": "add", "value": total}))
                commit((HOLD_TASK, (task_id,)), (INSERT_NOTE, record))
            text = text.replace("ten", str(total))
        status = {"state": "TASK_STATE_COMPLETED"}
        artifact = {"artifactId": "1", "parts": [{"text": text}]}
        commit(
            (END_TASK, (time.time_ns(), task_id)),
            event(3, artifact=artifact),
            event(4, status=status),
        )
        task = {"id": task_id, "status": status, "artifacts": [artifact], "history": [message]}
        reply = {"jsonrpc": "2.0", "id": asked["id"], "result": {"task": task}}
        return json.dumps(reply, separators=(",", ":")), {"Content-Type": "application/json"}

    return app
