"""What waiting costs, how soon a wait ends, and how fast steps and children are."""

import importlib.util
import json
import operator
import random
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from statistics import median

from msgspec.structs import replace

from a2a_flask.log import notes
from a2a_flask.log.snapshots import read_task
from a2a_flask.protocol.messages import new_id
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.records import Change, Phase, Timer
from a2a_flask.testing import shutdown
from tests.support.servers import ROOT
from tests.support.waiting import eventually

from . import workflow_agent
from .figures import Figure, compare, rounded, take_turns
from .load import REQUEST_ID, Load, replies_per_second
from .rig import Unavailable
from .throughput import FEWER_ROUNDS, best_rate
from .wire import Line, answer_of, envelope, expect, saying

TEN_STEPS = Load(
    [(envelope("SendMessage", saying("ten hi-@", message_id="m-@"), REQUEST_ID), "10 hi-@")]
)
HANDFUL = 5
DBOS = "DBOS on SQLite in WAL mode"
#: How many children its queue runs at once, and the seconds between its polls and the parent's.
#: With the defaults, no limit and one second, it would mostly wait.
DBOS_QUEUES = [(None, 0.01), (None, 0.1), (8, 0.01), (32, 0.05)]


class Flows:
    """One worker. This process has its store and ``agent.tasks``, and runs no turn."""

    def __init__(self, rig, url=None, far=None):
        """The worker and ``agent.tasks`` reach the database by the URL ``far``, if given."""
        url = url or rig.database("sqlite")
        self.server = rig.gunicorn(
            f"{workflow_agent.__name__}:create_app()", {"A2A_DATABASE_URL": far or url}
        )
        self.store = rig.enter_context(closing(open_store(Address.parse(url), 30)))
        self._app = workflow_agent.create_app(A2A_DATABASE_URL=far or url)
        rig.callback(shutdown, self._app)

    def start(self, text):
        request = {**saying(text), "configuration": {"returnImmediately": True}}
        with Line(self.server) as line:
            return line.call("SendMessage", request)["task"]["id"]

    def park(self, text):
        return self._in_phase(self.start(text), Phase.PARKED).id

    def wake(self, task_id):
        with self._app.app_context():
            expect(workflow_agent.agent.tasks.wake(task_id, "go"), True, "the wake")

    def resumed_at(self, task_id):
        return float(read_task(self.store, self._in_phase(task_id, Phase.ENDED)).text)

    def copy(self, task_id, count, due=None):
        """Store copies of a parked task, with their timers at ``due``. Return their ids."""
        row, kept = self.store.task(task_id), self.store.notes(task_id)
        log, workflow = list(self.store.log(row)), notes.read(notes.Workflow, kept[notes.WORKFLOW])
        workflow = replace(workflow, until=due or workflow.until)
        kept[notes.WORKFLOW] = notes.write(workflow)
        timer = Timer(workflow.until, workflow.awaits)

        def change(copy_id):
            ids = task_id.encode(), copy_id.encode()
            entries = [entry._replace(body=entry.body.replace(*ids)) for entry in log]
            copy = row._replace(id=copy_id, context_id=copy_id)
            return Change(copy, None, 0, entries, kept, timer=timer)

        copies = [new_id() for _ in range(count)]
        for start in range(0, count, 1000):
            self.store.commit(list(map(change, copies[start : start + 1000])))
        return copies

    def send_milliseconds(self, calls):
        with Line(self.server) as line:
            return [line.echo("hi") and line.seconds * 1000 for _ in range(calls)]

    def fan_out(self, count):
        """Return the seconds that a parent of so many children took, and how often it ran."""
        with Line(self.server) as line:
            (answer,) = answer_of(line.call("SendMessage", saying(f"parent {count}"))["task"])
        total, runs = map(int, answer["text"].split())
        expect(total, sum(range(count)), "the sum of the children's answers")
        return line.seconds, runs

    def _in_phase(self, task_id, phase):
        return eventually(lambda: (row := self.store.task(task_id)).phase is phase and row)


def parked(rig):
    sizes, sides = rig.sizes, (Flows(rig), Flows(rig))
    full, empty = sides
    template, only = (side.park("park") for side in sides)
    empty.wake(only)
    copies = full.copy(template, sizes.parked_tasks)
    work, bar = f"with {len(copies):,} parked tasks", ("≤", 1.2)

    sends = [lambda side=side: median(side.send_milliseconds(sizes.calls)) for side in sides]
    crowded, alone = take_turns(sizes.rounds, *sends)
    yield compare(f"A lone SendMessage {work}", "ms", crowded, "with none", alone, bar)

    time.sleep(1)
    before = [side.server.precise_cpu_seconds() for side in sides]
    time.sleep(sizes.idle_seconds)
    crowded, alone = (
        [(side.server.precise_cpu_seconds() - start) / sizes.idle_seconds * 100]
        for side, start in zip(sides, before, strict=True)
    )
    yield compare(f"Idle worker {work}", "% of a core", crowded, "with none", alone, bar)
    crowded, alone = ([side.server.resident_bytes() / 2**20] for side in sides)
    yield compare(f"Memory of a worker {work}", "MiB", crowded, "with none", alone, bar)

    # Proves that the copies were really waiting.
    for task_id in random.sample(copies, 10):
        full.wake(task_id)
        full.resumed_at(task_id)


def resuming(rig):
    flows, pauses, delays = Flows(rig), random.Random(0), []
    for _ in range(rig.sizes.ticks):
        task_id = flows.park("park")
        # Or each wake would come at the same point between two polls.
        time.sleep(pauses.uniform(0, 0.25))
        called = time.time()
        flows.wake(task_id)
        delays.append((flows.resumed_at(task_id) - called) * 1000)
    yield _delay("From a wake in another process to its handler, median", median(delays))

    delays = []
    for _ in range(rig.sizes.ticks):
        due = time.time() + pauses.uniform(0.1, 0.35)
        delays.append((flows.resumed_at(flows.start(f"alarm {due}")) - due) * 1000)
    expect([delay for delay in delays if delay < 0], [], "the timers that were early")
    yield _delay("From a timer's due time to its handler, median", median(delays))


def _delay(work, milliseconds, limit=100):
    ours = f"{rounded(milliseconds)} ms"
    return Figure(work, ours, f"{limit:,} ms", "", milliseconds / limit, ("<", 1))


def timers(rig):
    flows, count = Flows(rig), rig.sizes.due_timers
    template = flows.park(f"alarm {time.time() + 86_400}")
    flows.send_milliseconds(20)
    due = time.time() + 1 + count / 2500
    copies = flows.copy(template, count, round(due * 1000) + 1)
    expect(time.time() < due, True, "whether all were stored before they were due")
    time.sleep(due - time.time())

    sends, agent_id = [], flows.store.task(template).scope.agent
    while flows.store.due_timers(agent_id, 1) or not sends:
        expect(time.time() < due + 600, True, "whether the timers are being run")
        sends += flows.send_milliseconds(5)
    resumed = list(map(flows.resumed_at, copies))
    expect(min(resumed) >= due, True, "whether no timer was early")
    yield Figure(f"{count:,} timers due at once, all run in", f"{rounded(max(resumed) - due)} s")
    yield Figure("Another caller's SendMessage meanwhile, median", f"{rounded(median(sends))} ms")
    yield _delay("Another caller's SendMessage meanwhile, slowest", max(sends), 1000)


def long_handler(rig):
    server, most = Flows(rig).server, rig.sizes.steps

    def microseconds_a_step(steps):
        """A question after the last step makes the handler run again, over all of them."""
        with Line(server) as line:
            asked, first_run = line.call("SendMessage", saying(f"replay {steps}")), line.seconds
            reply = saying("yes")
            reply["message"]["taskId"] = asked["task"]["id"]
            answer = answer_of(line.call("SendMessage", reply)["task"])
        expect(answer, [{"text": str(steps)}], "the count of steps")
        return (first_run + line.seconds) / steps * 1e6

    long, short = take_turns(
        min(FEWER_ROUNDS, rig.sizes.rounds),
        partial(microseconds_a_step, most),
        lambda: median(microseconds_a_step(100) for _ in range(9)),
    )
    work = f"A step in a handler of {most:,}, replay included"
    yield compare(work, "µs", long, "in one of 100", short, ("≤", 1.5))


def chat(rig):
    server, late = Flows(rig).server, rig.sizes.chat_rounds
    early = late // 10
    around = min(10, early)

    def milliseconds_a_round(form):
        spent = []
        with Line(server) as line:
            task_id = line.call("SendMessage", saying(f"chat {form}"))["task"]["id"]
            for number in range(late + around + 1):
                spent.append(server.precise_cpu_seconds())
                reply = {**saying(f"round {number}"), "configuration": {"historyLength": 1}}
                reply["message"]["taskId"] = task_id
                answers = line.call("SendMessage", reply)["task"]["artifacts"]
                last = [{"text": workflow_agent.answer_to(f"round {number}")}]
                expect((len(answers), answers[-1]["parts"]), (number + 1, last), "the answers")
        return [[(spent[n + around] - spent[n - around]) / around * 500] for n in (late, early)]

    for form, shown in ("whole", "one artifact"), ("chunks", "20 chunks"):
        long, short = milliseconds_a_round(form)
        work = f"Round {late} of a chat in one task, answered with {shown}"
        yield compare(work, "ms of CPU", long, f"round {early}", short, ("≤", 3))


def _dbos(rig):
    """Return a function that measures some work of ``dbos_workflows``, in a new database."""
    if not importlib.util.find_spec("dbos"):
        raise Unavailable("dbos is not installed")

    def rate(work, *arguments):
        path = rig.folder / f"dbos-{new_id()}.db"
        command = [sys.executable, "-m", "tools.benchmark.dbos_workflows", path, work]
        return float(subprocess.check_output([*command, *map(json.dumps, arguments)], cwd=ROOT))

    return rate


def steps(rig):
    their_rate, server, sizes = _dbos(rig), Flows(rig).server, rig.sizes

    def dbos(threads):
        return 10 * their_rate("steps", threads, sizes.load_seconds)

    def ours_alone():
        return 10 * replies_per_second(server.url, TEN_STEPS, 1, sizes.load_seconds)

    bare = rig.floor_of_sends()
    ours, floor, lone, their_lone, their_crowd = take_turns(
        min(FEWER_ROUNDS, sizes.rounds),
        lambda: 10 * best_rate(sizes, server, TEN_STEPS),
        lambda: 10 * best_rate(sizes, bare, TEN_STEPS),
        ours_alone,
        partial(dbos, 1),
        lambda: max(map(dbos, sizes.connections)),
    )
    theirs = list(map(max, their_lone, their_crowd))
    yield compare("Steps, in tasks of ten", "/s", ours, DBOS, theirs, ("≥", 10))
    yield compare("The floor of steps, in tasks of ten", "/s", floor, DBOS, theirs)
    yield compare("Steps, one task of ten at a time", "/s", lone, DBOS, their_lone)


def fan_out(rig):
    flows, many, runs = Flows(rig), rig.sizes.children, []
    few = many // 10

    def milliseconds_a_child(count):
        seconds, times_run = flows.fan_out(count)
        if count == many:
            runs.append(times_run)
        return seconds / count * 1000

    flows.fan_out(few)
    large, small = take_turns(
        min(FEWER_ROUNDS, rig.sizes.rounds),
        partial(milliseconds_a_child, many),
        lambda: median(milliseconds_a_child(few) for _ in range(5)),
    )
    work, most = f"Runs of a parent of {many:,} children, at most", max(runs)
    yield Figure(work, str(most), str(HANDFUL), "", most / HANDFUL, ("≤", 1))
    yield compare(f"A child among {many:,}", "ms", large, f"among {few:,}", small, ("≤", 1.5))


def children(rig):
    their_rate, flows, count = _dbos(rig), Flows(rig), rig.sizes.children
    flows.fan_out(10)
    ours, theirs = take_turns(
        min(FEWER_ROUNDS, rig.sizes.rounds),
        lambda: count / flows.fan_out(count)[0],
        lambda: max(their_rate("children", count, *queue) for queue in DBOS_QUEUES),
    )
    yield compare(f"Children, of a parent of {count:,}", "/s", ours, DBOS, theirs, ("≥", 3))


def agent_loop(rig):
    if not all(map(importlib.util.find_spec, ("dbos", "pydantic_ai"))):
        raise Unavailable("dbos or pydantic-ai is not installed")

    def milliseconds(way):
        command = [sys.executable, "-m", "tools.benchmark.agent_loop", way]
        arguments = [rig.folder / f"{way}-{new_id()}.db", str(rig.sizes.load_seconds)]
        return float(subprocess.check_output([*command, *arguments], cwd=ROOT))

    ways = (partial(milliseconds, way) for way in ("bare", "ours", "dbos"))
    bare, *totals = take_turns(min(FEWER_ROUNDS, rig.sizes.rounds), *ways)
    ours, theirs = (list(map(operator.sub, each, bare)) for each in totals)
    work = "CPU of a Pydantic AI loop of ten tool calls"
    yield compare(work, "ms", totals[0], "the bare framework", bare)
    yield compare("CPU that durability adds to that loop", "ms", ours, DBOS, theirs, ("≤", 0.5))
