"""What a chunk costs, and how soon an event reaches another process."""

import time
from functools import partial
from statistics import median

from . import script
from .figures import compare, take_turns
from .wire import COMPLETED, Line, chunk_in, events_in, expect, saying


def stream_milliseconds(server, chunks, verb="count"):
    with Line(server) as line:
        body = line.read("SendStreamingMessage", saying(f"{verb} {chunks}"))
    events = list(events_in(body.splitlines()))
    texts = list(filter(None, map(chunk_in, events)))
    expect(texts, list(map(script.chunk, range(chunks))), "the chunks")
    expect(events[-1]["statusUpdate"]["status"]["state"], COMPLETED, "the last state")
    return line.seconds * 1000


def stream(rig):
    ours, sdk, chunks = rig.ours(), rig.sdk(), rig.sizes.chunks
    runs = [(sdk, chunks), (ours, chunks), (ours, 8 * chunks), (ours, 10 * chunks)]
    measures = [partial(stream_milliseconds, *run) for run in runs]
    take_turns(1, *measures[:2])
    theirs, short, eightfold, tenfold = take_turns(2 * rig.sizes.rounds - 1, *measures)

    def rates(times):
        return [chunks * 1000 / each for each in times]

    work = f"Stream of {chunks:,} chunks"
    yield compare(work, "chunks/s", rates(short), "SDK in memory", rates(theirs), ("≥", 5))
    yield compare(
        f"Cost of a chunk among {10 * chunks:,}",
        "µs",
        [each * 100 / chunks for each in tenfold],
        f"among {chunks:,}",
        [each * 1000 / chunks for each in short],
        ("≤", 1.2),
    )
    yield compare(f"Stream of {8 * chunks:,} chunks", "ms", eightfold, f"of {chunks:,}", short)


def delay_milliseconds(producer, relay, ticks):
    """From the agent's stamp in one process to a subscriber of the other."""
    request = {**saying(f"tick {ticks}"), "configuration": {"returnImmediately": True}}
    with Line(producer) as line:
        task = line.call("SendMessage", request)["task"]
    delays = []
    with Line(relay) as line:
        events = events_in(line.open("SubscribeToTask", {"id": task["id"]}))
        missed = sum(len(each["parts"]) for each in next(events)["task"].get("artifacts", []))
        expect(missed, 0, "ticks before the subscription")
        for event in events:
            if stamp := chunk_in(event):
                delays.append((time.monotonic() - float(stamp)) * 1000)
    expect(len(delays), ticks, "the number of ticks")
    return median(delays)


def delay(rig):
    def pair(start):
        database = rig.database("sqlite")
        servers = start(database), start(database)
        for server in servers:
            with Line(server) as line:
                line.echo("warm")
        return partial(delay_milliseconds, *servers, rig.sizes.ticks)

    pairs = pair(rig.ours), pair(partial(rig.sdk, cluster=True))
    ours, sdk = take_turns(min(3, rig.sizes.rounds), *pairs)
    work = "Delay of an event to another process"
    yield compare(work, "ms", ours, "SDK in cluster mode", sdk, ("≤", 0.1))
