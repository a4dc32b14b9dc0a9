"""Reads from a store of a million tasks, beside the same reads from ten thousand."""

import random
import sys
import time
from functools import partial
from statistics import median

from .figures import compare, take_turns
from .fill import SLOTS, TEXT, Population, fill
from .rig import NAMES, Rig
from .wire import Line, answer_of, expect

PAGE_SIZE = 50


class FilledStore:
    """Each measure is in milliseconds, and picks its tasks and callers at random."""

    def __init__(self, rig, kind, population):
        # Only reads are measured, so Redis need not write the fill to disk.
        is_redis = kind == "redis"
        url = f"{rig.redis(durable=False)}?accept_loss=true" if is_redis else rig.database(kind)
        self._server = rig.ours(url, CALLERS=True)
        self._population = population
        self._random = random.Random(0)
        started = time.monotonic()
        fill(url, self._server, population)
        if kind == "sqlite":
            _read_into_cache(url.removeprefix("sqlite:///"))
        seconds = time.monotonic() - started
        print(f"  filled {population.tasks:,} tasks in {seconds:.0f} s", file=sys.stderr)

    def get_task(self, calls):
        population, times = self._population, []
        with Line(self._server) as line:
            for _ in range(calls):
                slot = self._random.randrange(SLOTS)
                task_id = population.task_id(self._random.randrange(population.batches), slot)
                task = line.call("GetTask", {"id": task_id}, population.caller(slot))
                expect((task["id"], answer_of(task)), (task_id, [{"text": TEXT}]), "the task")
                times.append(line.seconds * 1000)
        return median(times)

    def pages(self, count):
        population, times, token = self._population, [], ""
        number = self._random.randrange(population.callers)
        ids = population.newest_ids(number, count * PAGE_SIZE)
        with Line(self._server) as line:
            for start in range(0, len(ids), PAGE_SIZE):
                request = {"pageSize": PAGE_SIZE, "pageToken": token}
                page = line.call("ListTasks", request, population.caller(number))
                listed = [task["id"] for task in page["tasks"]]
                expect(listed, ids[start : start + PAGE_SIZE], "the page")
                expect(page["totalSize"], population.tasks // population.callers, "totalSize")
                times.append(line.seconds * 1000)
                token = page["nextPageToken"]
        return times


def _read_into_cache(path):
    """The small store is all in the page cache, so the large one must be too."""
    with open(path, "rb") as file:
        while file.read(1 << 24):
            pass


def million(kind, rig):
    sizes, name = rig.sizes, NAMES[kind]
    counts = sizes.large_store, sizes.small_store
    stored, beside = f"{counts[0] * SLOTS:,} on {name}", f"{counts[1] * SLOTS:,} tasks"

    with Rig(sizes) as inner:
        stores = [FilledStore(inner, kind, Population(count, callers=count)) for count in counts]
        reads = [partial(store.get_task, sizes.calls) for store in stores]
        large, small = take_turns(sizes.rounds, *reads)
        yield compare(f"GetTask, {stored}", "ms", large, beside, small, ("≤", 2))
        walks = [partial(store.pages, SLOTS // PAGE_SIZE) for store in stores]
        walked = take_turns(2 * sizes.rounds - 1, *walks)
    for which, index in (("first", 0), ("last", -1)):
        large, small = ([times[index] for times in side] for side in walked)
        yield compare(f"ListTasks, {which} page, {stored}", "ms", large, beside, small, ("≤", 2))

    # A second million in Redis would take as much memory again.
    if kind != "redis":
        stores = [FilledStore(rig, kind, Population(count, callers=1)) for count in counts]
        walked = take_turns(sizes.rounds, *(partial(store.pages, 2) for store in stores))
        for which, index in (("first", 0), ("second", 1)):
            large, small = ([times[index] for times in side] for side in walked)
            work = f"ListTasks, {which} page, one caller owns {stored}"
            yield compare(work, "ms", large, beside, small, ("≤", 2))
