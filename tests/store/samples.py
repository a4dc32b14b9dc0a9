"""Records for the store's tests, and threads that start together."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from a2a_flask.protocol.messages import new_id
from a2a_flask.protocol.states import TaskState
from a2a_flask.store.records import Change, Entry, Phase, Receipt, Scope, TaskRow, Webhook, digest

ALICE = Scope("agent", "", "alice")


def fence():
    return secrets.token_hex(8)


def new_row(**fields):
    row = TaskRow(new_id(), ALICE, "context", TaskState.SUBMITTED, Phase.WAITING, 1000, 1, fence())
    return row._replace(**fields)


def status(body=b"status"):
    return Entry(0, TaskState.WORKING, body)


def chunk(body=b"chunk"):
    return Entry(0, TaskState.UNSPECIFIED, body)


def stalling_entry(action):
    """An entry that calls ``action`` when it is read, in the middle of its transaction."""

    pending = [action]

    class Body(bytes):
        def __len__(self):
            if pending:
                pending.pop()()
            return super().__len__()

    return chunk(Body(b"stalled"))


def creation(row, **extras):
    return Change(row, None, 0, [status(b"first")], **extras)


def create(store, **fields):
    row = new_row(**fields)
    assert store.commit([creation(row)]) == [1]
    return row


def append(store, row, *entries, notes=None, **fields):
    """Returns the row afterwards."""
    after = row._replace(seq=row.seq + len(entries), **fields)
    change = Change(after, row.fence, row.seq, list(entries), notes or {})
    assert store.commit([change]) == [after.seq]
    return after


def receipt_for(row, key="key"):
    return Receipt(row.scope.key_for("idempotency", key), digest("content"), row.id, row.seq)


def webhook_for(row, name="hook", **fields):
    agent, origin = digest(row.scope.agent), digest("origin")
    return Webhook(row.id, digest(name), agent, origin, b"\x00\xff", fence(), 0)._replace(**fields)


def bodies(store, task_id, **options):
    return [entry.body for entry in store.log(store.task(task_id), **options)]


def race(*calls):
    """The result of each call, all started at the same moment."""
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))
