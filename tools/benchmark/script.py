"""What the benchmark's agent says, whichever library serves it."""

import random
import time
import zlib
from functools import cache

CHUNKS_A_SECOND = 30


def chunk(number):
    return f"{number} "


def counted(chunks):
    return "".join(map(chunk, range(chunks)))


def tick_pauses(count):
    """Irregular, so that the ticks keep no step with a poll. The first lets a client join."""
    pauses = random.Random(count)
    return [0.7, *(pauses.uniform(0.03, 0.13) for _ in range(count - 1))]


def beats(start, count):
    """For each chunk of a model that keeps its pace: the seconds to wait for it, and its text.

    The text is the time at which it was due, so a delay includes any lateness in asking for it.
    """
    for number in range(int(count)):
        due = float(start) + number / CHUNKS_A_SECOND
        yield max(due - time.monotonic(), 0), f"{due:.4f} "


def stamp():
    """A clock that all processes of a machine share."""
    return repr(time.monotonic())


def checksum(raw):
    return f"{len(raw)} bytes, {zlib.crc32(raw)}"


@cache
def large(kind, size):
    """A result of about this many bytes of JSON. Making it is no part of what is measured."""
    if kind == "text":
        return "Fifty bytes of a long report, and a line's end.\n " * (size // 50)
    text = "A row of a table, about as long as the rest of it."
    return [{"id": n, "score": n / 8, "tags": ["a"], "text": text} for n in range(size // 100)]
