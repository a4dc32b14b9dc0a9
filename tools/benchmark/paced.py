"""Many streams at once, each at the pace of a model."""

import random
import selectors
import socket
import time
from contextlib import ExitStack
from functools import partial
from statistics import median, quantiles
from typing import NamedTuple

from . import script
from .figures import Figure, compare, rounded, take_turns
from .wire import HEADERS, chunk_in, envelope, events_in, expect, saying

#: For each stream, the time that it gets to open before the first chunk of any is due.
OPENING_SECONDS = 0.004
FLOOR = "tools.benchmark.floor_streams:create_app()"


class Reading(NamedTuple):
    microseconds_a_chunk: float
    #: From when a chunk was due until a client had it, in milliseconds.
    p99_delay: float


def listen(server, streams, seconds, path="/"):
    """Only notes what arrives and when, and parses it afterwards, so that the client keeps up."""
    count, phases = seconds * script.CHUNKS_A_SECOND, random.Random(streams)
    opened = time.monotonic() + 0.5 + streams * OPENING_SECONDS
    starts = [opened + phases.random() / script.CHUNKS_A_SECOND for _ in range(streams)]
    arrivals = {start: [] for start in starts}
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for start, received in arrivals.items():
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(_request(path, f"pace {start!r} {count}"))
            selector.register(connection, selectors.EVENT_READ, received)
        # The CPU time is that of the steady middle, without the streams' opening and ending.
        marks, samples = [opened + seconds * 0.1, opened + seconds * 0.9], []
        while selector.get_map():
            for key, _ in selector.select(0.01):
                if data := key.fileobj.recv(65536):
                    key.data.append((time.monotonic(), data))
                else:
                    selector.unregister(key.fileobj)
            if marks and time.monotonic() >= marks[0]:
                samples.append((time.monotonic(), server.precise_cpu_seconds()))
                del marks[0]
            expect(time.monotonic() < opened + 30 * seconds, True, "the streams' end in time")
            time.sleep(0.001)
    server.settle()

    times, delays = [], []
    for start, received in arrivals.items():
        chunks = list(_chunks(received))
        expected = [text for _, text in script.beats(start, count)]
        expect([text for _, text in chunks], expected, "the chunks")
        times += [when for when, _ in chunks]
        delays += [(when - float(text)) * 1000 for when, text in chunks]
    (began, before), (ended, after) = samples
    cost = (after - before) / sum(began <= when < ended for when in times) * 1e6
    return Reading(cost, quantiles(delays, n=100)[-1])


def _request(path, text):
    body = envelope("SendStreamingMessage", saying(text))
    headers = {**HEADERS, "Host": "localhost", "Connection": "close", "Content-Length": len(body)}
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", body]).encode()


def _chunks(received):
    """Each chunk's time of arrival and text. No server here splits an event's line in framing."""
    unread = b""
    for when, data in received:
        *lines, unread = (unread + data).split(b"\n")
        yield from ((when, text) for text in map(chunk_in, events_in(lines)) if text)


def cost(rig):
    streams, seconds = rig.sizes.paced_streams, rig.sizes.paced_seconds
    entrants = (rig.ours(), "/"), (rig.sdk(), "/"), (rig.bare_flask(), "/stream")
    measures = [partial(listen, server, streams, seconds, path) for server, path in entrants]
    ours, sdk, bare = (
        [reading.microseconds_a_chunk for reading in readings]
        for readings in take_turns(min(5, rig.sizes.rounds), *measures)
    )
    figure = partial(compare, f"CPU for each chunk of {streams} paced streams", "µs", ours)
    yield figure("SDK in memory", sdk, ("≤", 0.33))
    yield figure("a bare Flask generator", bare, ("≤", 2))


def crowd(rig):
    streams, seconds = rig.sizes.crowd_streams, rig.sizes.paced_seconds
    servers = rig.ours(), rig.gunicorn(FLOOR, {"DATABASE": str(rig.folder / "floor.db")})
    measures = [partial(listen, server, streams, seconds) for server in servers]
    ours, floor = take_turns(min(3, rig.sizes.rounds), *measures)
    our_costs, our_delays = zip(*ours, strict=True)
    costs, delays = zip(*floor, strict=True)
    work, delay = f"p99 delay of a chunk among {streams} paced streams", median(our_delays)
    yield Figure(work, f"{rounded(delay)} ms", "100 ms", "", delay / 100, ("<", 1))
    yield compare(work, "ms", our_delays, "a bare group commit", delays)
    work = f"CPU for each chunk of {streams} paced streams"
    yield compare(work, "µs", our_costs, "a bare group commit", costs)
