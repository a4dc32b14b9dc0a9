"""What one very large request or result costs its worker, and the worker's other callers."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from . import script
from .figures import compare, take_turns
from .wire import Line, answer_of, envelope, expect, result_in, saying


def pairs(rig):
    data = [[1, 2]] * rig.sizes.pairs
    text = json.dumps(data, separators=(",", ":"))
    body = envelope("SendMessage", saying("data", {"data": "@"}))
    body = body.replace('"@"', text).encode()

    def send(server):
        with Line(server) as line:
            reply = line.post(body).read()
        expect(reply.count(text.encode()), 2, "copies of the data in the history and the answer")

    def ours(server):
        before = server.cpu_seconds()
        send(server)
        server.settle()
        return server.cpu_seconds() - before

    def parse():
        before = time.process_time()
        parsed = json.loads(body)
        seconds = time.process_time() - before
        del parsed
        return seconds

    server = rig.ours()
    resting = server.resident_bytes()
    sends, parses = take_turns(min(5, rig.sizes.rounds), partial(ours, server), parse)
    work = f"CPU time to echo {len(data):,} pairs"
    yield compare(work, "s", sends, "json.loads", parses, ("≤", 4))
    one = server.peak_bytes() - resting
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, [server] * 8))
    eight = server.peak_bytes() - resting
    work = "Peak memory of eight such sends at once"
    yield compare(work, "MiB", [eight / 2**20], "of one", [one / 2**20])


def longest_wait(server, kind, size):
    """The seconds of the slowest of the small sends that are made beside the large one."""

    def large():
        with Line(server) as line:
            return line.read("SendMessage", saying(f"make {kind} {size}"))

    waits = []
    with ThreadPoolExecutor(1) as pool, Line(server) as line:
        reply = pool.submit(large)
        while not (waits and reply.done()):
            line.echo("hi")
            waits.append(line.seconds)
            time.sleep(0.005)
    (part,) = answer_of(result_in(reply.result())["task"])
    expect(part.get("text") or part["data"], script.large(kind, size), "the result")
    return max(waits)


def dump_and_write(folder, kind, size):
    value, path = script.large(kind, size), folder / "large.json"
    started = time.perf_counter()
    with path.open("w") as file:
        file.write(json.dumps(value))
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    path.unlink()
    return seconds


def large_result(rig):
    size = rig.sizes.result_megabytes * 1_000_000
    for kind in "text", "records":
        server = rig.ours()
        longest_wait(server, kind, size)  # the agent makes its result only once
        measures = partial(longest_wait, server), partial(dump_and_write, rig.folder)
        measures = [partial(measure, kind, size) for measure in measures]
        waits, floors = take_turns(min(3, rig.sizes.rounds), *measures)
        work = f"Others' longest wait as a handler returns {size // 10**6} MB of {kind}"
        yield compare(work, "s", waits, "json.dumps and a write", floors, ("≤", 2))
