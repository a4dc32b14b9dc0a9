"""What work costs in round trips, with the database 10 ms away."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from uuid import uuid4

from a2a_flask.store.records import Phase
from tests.support.own_servers import pgbouncer
from tests.support.waiting import eventually

from . import workflow_agent
from .figures import Figure, rounded
from .load import SENDS, replies_per_second
from .rig import NAMES
from .wire import Line, answer_of, expect, saying
from .workflows import TEN_STEPS, Flows

ROUND_TRIP = 0.01
KINDS = {**{k: name for k, name in NAMES.items() if k != "sqlite"}, "pgbouncer": "PgBouncer"}
CROWD, WAKES, STEPS = 50, 190, 50


def round_trips(kind, rig):
    url = rig.database("postgres" if kind == "pgbouncer" else kind)
    if kind == "pgbouncer":
        url = rig.enter_context(pgbouncer(url, pool_size=20))
    far, sizes = rig.far_away(url, ROUND_TRIP), rig.sizes
    flows = Flows(rig, url, far)
    server = flows.server

    def lone(text, answer, **headers):
        with Line(server, **headers) as line:
            (part,) = answer_of(line.call("SendMessage", saying(text))["task"])
        expect(part["text"], answer, "the answer")
        return line.seconds

    def lone_send():
        keyed = ({"Idempotency-Key": uuid4().hex} for _ in range(sizes.ticks))
        return median(lone("hi", "hi", **key) for key in keyed)

    def lone_step():
        return (lone(f"steps {STEPS + 1}", str(STEPS + 1)) - lone("steps 1", "1")) / STEPS

    def crowd(load):
        seconds = 1 / replies_per_second(server.url, load, CROWD, sizes.load_seconds)
        server.settle()
        return seconds

    def wake():
        with ThreadPoolExecutor(WAKES) as pool:
            task_ids = list(pool.map(flows.start, ["park"] * WAKES))
            eventually(lambda: count(Phase.PARKED) == WAKES)
            ended, began = count(Phase.ENDED), time.perf_counter()
            list(pool.map(flows.wake, task_ids))
        while count(Phase.ENDED) < ended + WAKES:
            time.sleep(0.02)
        return (time.perf_counter() - began) / WAKES

    def count(phase):
        return flows.store.count_in_phase(workflow_agent.NAME, phase)

    slack = 1 if NAMES.get(kind, "PostgreSQL") == "PostgreSQL" else 2
    for work, measure, bar in [
        (f"A wake, to its task's end, among {WAKES}", wake, 1),
        ("A lone blocking send, with a key", lone_send, 5),
        (f"A send among {CROWD} at once", lambda: crowd(SENDS), 0.8),
        ("A lone step", lone_step, 1.6),
        (f"A step among {CROWD} tasks at once", lambda: crowd(TEN_STEPS) / 10, 0.25),
    ]:
        measure()  # it opens the connections
        seconds = median(measure() for _ in range(min(3, sizes.rounds)))
        shown, trips = f"{rounded(seconds * 1000)} ms", seconds / ROUND_TRIP
        beside = "a round trip", f"{ROUND_TRIP * 1000:g} ms"
        yield Figure(
            f"{work}, on a distant {KINDS[kind]}", shown, *beside, trips, ("≤", bar * slack)
        )
