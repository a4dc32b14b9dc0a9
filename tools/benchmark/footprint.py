"""A worker's memory and idle CPU, and what a large file costs it."""

import base64
import random
import resource
import time
from functools import partial
from statistics import median

from . import script
from .figures import Figure, compare, rounded, take_turns
from .load import SENDS
from .rig import Unavailable
from .throughput import best_rate
from .wire import Line, answer_of, events_in, expect, saying

MEGABYTE = 1_000_000


class Audience:
    """Idle subscriptions, spread evenly over paused tasks."""

    def __init__(self, rig, server, tasks):
        self._rig, self._server, self._streams = rig, server, []
        with Line(server) as line:
            asked = [line.call("SendMessage", saying("ask"))["task"] for _ in range(tasks)]
        self._task_ids = [task["id"] for task in asked]
        self._resident = server.resident_bytes()

    def grow(self, per_task):
        for task_id in self._task_ids * per_task:
            line = self._rig.enter_context(Line(self._server))
            events = events_in(line.open("SubscribeToTask", {"id": task_id}))
            expect(next(events)["task"]["id"], task_id, "the subscribed task")
            self._streams.append(events)

    def kibibytes_each(self):
        return (self._server.resident_bytes() - self._resident) / len(self._streams) / 1024

    def dismiss(self):
        """Proves that every subscription was still live."""
        with Line(self._server) as line:
            for task_id in self._task_ids:
                line.call("CancelTask", {"id": task_id})
        for events in self._streams:
            (update,) = next(events, {"closed": {"status": {}}}).values()
            expect(update["status"].get("state"), "TASK_STATE_CANCELED", "a subscriber's news")


def subscriptions(rig):
    tasks = rig.sizes.paused_tasks
    crowd, room = 10 * tasks, 13 * tasks + 200
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < room:
        raise Unavailable(f"it needs {room} open files, and the limit is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, room), hard))

    sdk = Audience(rig, rig.sdk(), tasks)
    sdk.grow(2)
    theirs = sdk.kibibytes_each()
    sdk.dismiss()

    server = rig.ours(arguments=["--worker-connections", str(room)], A2A_MAX_STREAMS=crowd)
    ours = Audience(rig, server, tasks)
    ours.grow(2)
    work = "Memory of an idle subscription"
    yield compare(work, "KiB", [ours.kibibytes_each()], "SDK in memory", [theirs], ("≤", 1))
    ours.grow(8)
    resident = server.resident_bytes()
    measures = [partial(best_rate, rig.sizes, each, SENDS) for each in (server, rig.ours())]
    crowded, alone = take_turns(min(3, rig.sizes.rounds), *measures)
    ours.dismiss()
    work = f"SendMessage with {crowd:,} subscriptions held"
    yield compare(work, "/s", crowded, "with none", alone)
    yield Figure(f"Worker that holds {crowd:,} subscriptions", f"{resident / 2**20:.0f} MiB")


def idle(rig):
    servers = {"Idle worker": rig.ours(), "Idle worker with a subscription": rig.ours()}
    audiences = [Audience(rig, server, 1) for server in servers.values()]
    audiences[1].grow(1)
    seconds = rig.sizes.idle_seconds
    time.sleep(seconds / 5)
    before = [server.cpu_seconds() for server in servers.values()]
    time.sleep(seconds)
    for (work, server), start in zip(servers.items(), before, strict=True):
        percent = (server.cpu_seconds() - start) / seconds * 100
        yield Figure(work, f"{percent:.2f}% of a core", "1%", "", percent, ("<", 1))
    audiences[1].dismiss()


def send_file(server, command, size):
    """The seconds that it took."""
    raw = random.Random(size).randbytes(size)
    part = {"raw": base64.b64encode(raw).decode(), "mediaType": "application/octet-stream"}
    with Line(server) as line:
        task = line.call("SendMessage", saying(command, part))["task"]
    answer = [{"text": script.checksum(raw)}] if command == "read" else [{"text": command}, part]
    expect(answer_of(task), answer, "the answer to a file")
    return line.seconds


def peak_growth(rig, command, size):
    """In a fresh worker, whose peak so far is its size at rest."""
    server = rig.ours()
    send_file(server, command, 100)
    before = server.resident_bytes()
    send_file(server, command, size)
    return server.peak_bytes() - before


def file_part(rig):
    size = 5 * MEGABYTE
    for command, verb in (("read", "reads"), ("echo", "echoes")):
        growth = median(peak_growth(rig, command, size) for _ in range(min(3, rig.sizes.rounds)))
        work = f"Peak memory of an agent that {verb} a 5 MB file"
        megabytes = f"{rounded(growth / MEGABYTE)} MB"
        yield Figure(work, megabytes, "the file", "5 MB", growth / size, ("<", 6))

    def per_megabyte(server, megabytes):
        return send_file(server, "echo", megabytes * MEGABYTE) * 1000 / megabytes

    server = rig.ours()
    measures = [partial(per_megabyte, server, megabytes) for megabytes in (5, 1)]
    large, small = take_turns(2 * rig.sizes.rounds - 1, *measures)
    yield compare("Time to echo a 5 MB file", "ms/MB", large, "a 1 MB file", small, ("≤", 1.5))
