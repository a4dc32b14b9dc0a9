"""What async handlers cost: a crowd of turns that wait on a model, and a chunk."""

import resource
import socket
import time
from contextlib import suppress
from functools import partial

from tests.support.waiting import eventually

from .figures import Figure, compare, take_turns
from .streams import stream_milliseconds
from .wire import COMPLETED, Line, expect, saying


def waiting_turns(rig, count):
    """The fake model is a socket that answers no turn until all of them are waiting on it."""
    soft, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, max(soft, 2 * count + 1024)), most))
    server = rig.ours(A2A_MAX_RUNNING=count)
    model = rig.enter_context(socket.create_server(("127.0.0.1", 0), backlog=count))
    model.settimeout(20)
    request = saying(f"consult {model.getsockname()[1]}")
    request["configuration"] = {"returnImmediately": True}

    def begin(turns):
        with Line(server) as line:
            task_ids = [line.call("SendMessage", request)["task"]["id"] for _ in range(turns)]
        waiting = []
        with suppress(TimeoutError):
            while len(waiting) < turns:
                waiting.append(rig.enter_context(model.accept()[0]))
        return task_ids, waiting

    def finish(task_ids, waiting):
        for connection in waiting:
            connection.sendall(connection.recv(100))
        with Line(server) as line:
            for task_id in task_ids:
                task = eventually(partial(if_completed, line, task_id))
                expect(task["artifacts"][0]["parts"][0]["text"], task_id, "the answer")

    finish(*begin(1))
    before = server.resident_bytes()
    task_ids, waiting = begin(count)
    work = "Async turns that wait on a model at once, in one worker"
    yield Figure(work, f"{len(waiting):,}", "sent", f"{count:,}", len(waiting) / count, ("≥", 1))
    kilobytes = (server.resident_bytes() - before) / count / 1024
    server.settle()
    cpu = server.cpu_seconds()
    time.sleep(rig.sizes.load_seconds)
    busy = (server.cpu_seconds() - cpu) / rig.sizes.load_seconds
    finish(task_ids, waiting)
    yield Figure("Memory of a waiting async turn", f"{kilobytes:.0f} KiB")
    yield Figure(f"Worker with {count:,} waiting async turns", f"{busy:.1%} of a core")


def if_completed(line, task_id):
    task = line.call("GetTask", {"id": task_id})
    return task if task["status"]["state"] == COMPLETED else None


def chunks(rig):
    server, count = rig.ours(), 10 * rig.sizes.chunks

    def cpu_microseconds(verb):
        before = server.cpu_seconds()
        for _ in range(3):
            stream_milliseconds(server, count, verb)
        return (server.cpu_seconds() - before) * 1e6 / (3 * count)

    measures = [partial(cpu_microseconds, verb) for verb in ("yield-async", "yield")]
    take_turns(1, *measures)
    ours, plain = take_turns(rig.sizes.rounds, *measures)
    yield compare(
        "CPU for an async generator's chunk", "µs", ours, "a plain one's", plain, ("≤", 1.3)
    )


def async_handlers(rig):
    yield from waiting_turns(rig, rig.sizes.async_turns)
    yield from chunks(rig)
