"""Replies a second, under load from wrk."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import requests

from tests.support.celery_app import CELERY_APP, CeleryWorker, celery_config

from .figures import compare, take_turns
from .load import ECHOES, REQUEST_ID, SENDS, Load, replies_per_second
from .rig import NAMES, Rig
from .wire import Line, WrongReply, envelope

#: For the rows that have no bar.
FEWER_ROUNDS = 3


def best_rate(sizes, server, load):
    rates = []
    for connections in sizes.connections:
        rates.append(replies_per_second(server.url, load, connections, sizes.load_seconds))
        server.settle()
    if not any(rates):
        raise WrongReply(f"no reply in {sizes.load_seconds} s")
    return max(rates)


def race(rig, *entrants, rounds=FEWER_ROUNDS):
    """The rates of each pair of a server and its load."""
    for server, load in entrants:
        if load is not ECHOES:
            with Line(server) as line:
                for _ in range(20):
                    line.echo("warm")
    measures = [partial(best_rate, rig.sizes, *entrant) for entrant in entrants]
    return take_turns(min(rounds, rig.sizes.rounds), *measures)


def send(rig):
    servers = [rig.ours(), rig.sdk(), rig.sdk(rig.database("sqlite")), rig.floor_of_sends()]
    entrants = [*((server, SENDS) for server in servers), (rig.bare_flask(), ECHOES)]
    ours, in_memory, on_sqlite, floor, bare = race(rig, *entrants, rounds=rig.sizes.rounds)
    figure = partial(compare, "Blocking SendMessage", "/s", ours)
    yield figure("SDK in memory", in_memory, ("≥", 2.5))
    yield figure("SDK on SQLite", on_sqlite, ("≥", 15))
    yield figure("bare Flask", bare, ("≥", 0.4))
    for beside, rates in (("SDK in memory", in_memory), ("bare Flask", bare)):
        yield compare("The floor of a send", "/s", floor, beside, rates)


def get_task(rig):
    def reads(server):
        texts = [f"hi-{number}" for number in range(50)]
        with Line(server) as line:
            ids = [line.echo(text)["id"] for text in texts]
        bodies = [envelope("GetTask", {"id": task_id}, REQUEST_ID) for task_id in ids]
        return server, Load(list(zip(bodies, texts, strict=True)))

    ours, sdk = race(rig, reads(rig.ours()), reads(rig.sdk(rig.database("sqlite"))))
    yield compare("GetTask", "/s", ours, "SDK on SQLite", sdk, ("≥", 3))


def send_on(kind, rig):
    """One worker beside the SDK's one, and two beside one."""
    name = NAMES[kind]
    servers = [rig.ours(rig.database(kind)), rig.ours(rig.database(kind), workers=2)]
    if kind in ("mysql", "postgres"):
        beside = f"SDK on {name}"
        servers.append(rig.sdk(rig.database(kind)))
    elif kind == "redis":
        beside = "ours on SQLite"  # the SDK has no Redis store
        servers.append(rig.ours())
    one, two, *others = race(rig, *((server, SENDS) for server in servers))
    for other in others:
        yield compare(f"SendMessage on {name}", "/s", one, beside, other)
    yield compare(f"SendMessage on {name}, two workers", "/s", two, "one worker", one)


def celery(rig):
    """One web worker and two Celery processes, beside one web worker that runs its own turns."""
    config = {
        "A2A_DATABASE_URL": rig.database("sqlite"),
        "FACTORY": "tools.benchmark.flask_agent:create_app",
        **celery_config(rig.redis(durable=False)),
    }
    rig.enter_context(CeleryWorker(rig.folder, config, arguments=["--loglevel", "WARNING"]))
    servers = rig.gunicorn(CELERY_APP, config), rig.ours()
    queued, local = race(rig, *((server, SENDS) for server in servers))
    yield compare("SendMessage, turns on Celery", "/s", queued, "local turns", local)

    def milliseconds(server):
        with Line(server) as line:
            return median(line.echo("hi") and line.seconds for _ in range(20)) * 1000

    queued, local = take_turns(rig.sizes.rounds, *(partial(milliseconds, s) for s in servers))
    yield compare("A lone SendMessage, turn on Celery", "ms", queued, "local turn", local)


def metrics(rig):
    """A worker's CPU time for a send with metrics on and scraped, beside that with them off.

    Both are loaded at once, since the difference is smaller than the drift between two rounds.
    """

    def microseconds(server, scraped):
        before = server.cpu_seconds()
        rate = replies_per_second(server.url, SENDS, max(rig.sizes.connections), seconds)
        if scraped:
            requests.get(f"{server.url}/metrics", timeout=60).raise_for_status()
        server.settle()
        return (server.cpu_seconds() - before) / (rate * seconds) * 1e6

    def one_round(scraped_first):
        # New workers each round: two of one kind also differ a little, for as long as they live.
        with Rig(rig.sizes) as fresh, ThreadPoolExecutor(2) as pool:
            order = [scraped_first, not scraped_first]
            servers = [fresh.ours(A2A_METRICS_PATH="/metrics" if on else None) for on in order]
            for server in servers:
                server.workers[0].cpu_affinity([0])
                replies_per_second(server.url, SENDS, 4, 1)
            return dict(zip(order, pool.map(microseconds, servers, order), strict=True))

    seconds = 3 * rig.sizes.load_seconds
    rounds = [one_round(bool(number % 2)) for number in range(rig.sizes.rounds)]
    on, off = ([costs[scraped] for costs in rounds] for scraped in (True, False))
    yield compare("CPU time of a send, with metrics", "µs", on, "without", off, ("<", 1.03))
