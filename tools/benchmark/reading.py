"""Reading back what took many events to write, and one small task among many."""

import random
import uuid
import zlib
from functools import partial
from statistics import mean, median

from . import script
from .figures import compare, take_turns
from .fill import SLOTS, Population, fill
from .load import REQUEST_ID, Load
from .throughput import best_rate
from .wire import COMPLETED, Line, answer_of, envelope, events_in, expect, saying

#: Fresh tasks, or timed turns, in each round.
SAMPLES = 10
#: About as many as wrk's command line holds. Each round picks new ones.
PICKS = 8000


def serve(rig):
    return rig.gunicorn(
        "tools.benchmark.reading_agent:create_app()", {"A2A_DATABASE_URL": rig.database("sqlite")}
    )


def send(line, text, history=None, **fields):
    request = saying(text)
    request["message"].update(fields)
    request["configuration"] = {"historyLength": history}
    return line.call("SendMessage", request)["task"]


def streamed(rig):
    """Each task is read once, as soon as its stream has ended."""
    chunks = rig.sizes.long_answer

    def first_read(line, how):
        lines = line.read("SendStreamingMessage", saying(f"{how} {chunks}")).split(b"\n", 9)
        task = line.call("GetTask", {"id": next(events_in(lines))["task"]["id"]})
        text = "".join(part["text"] for part in answer_of(task))
        expect(text, script.counted(chunks), "the answer")
        return line.seconds * 1000

    def measure(server, how, samples):
        with Line(server) as line:
            return median(first_read(line, how) for _ in range(samples))

    ours = serve(rig)
    entrants = (ours, "count", SAMPLES), (ours, "whole", SAMPLES), (rig.sdk(), "count", 1)
    measures = [partial(measure, *entrant) for entrant in entrants]
    in_chunks, whole, sdk = take_turns(rig.sizes.rounds, *measures)
    figure = partial(compare, f"GetTask, just streamed in {chunks:,} chunks", "ms", in_chunks)
    yield figure("the same text sent whole", whole, ("≤", 1.5))
    yield figure("SDK in memory", sdk, ("≤", 0.5))


class Anonymous(Population):
    def caller(self, slot):
        return ""


def random_task(rig):
    url, picks = rig.database("sqlite"), random.Random(0)
    ours, sdk, population = rig.ours(url), rig.sdk(), Anonymous(rig.sizes.random_store, callers=1)
    fill(url, ours, population)
    with Line(sdk) as line:
        only = line.echo("stored")
    floor = rig.gunicorn("tools.benchmark.reading_agent:create_floor()", {"TASK": only})

    def any_id():
        return population.task_id(picks.randrange(population.batches), picks.randrange(SLOTS))

    def rate(server, pick):
        ids = [pick() for _ in range(PICKS)]
        cases = [(envelope("GetTask", {"id": each}, REQUEST_ID), each) for each in ids]
        return best_rate(rig.sizes, server, Load(cases, section="history"))

    entrants = (ours, any_id), (sdk, lambda: only["id"]), (floor, any_id)
    rates = take_turns(rig.sizes.rounds, *(partial(rate, *entrant) for entrant in entrants))
    figure = partial(compare, f"GetTask at random from {population.tasks:,}", "/s", rates[0])
    yield figure("SDK in memory, on one task", rates[1], ("≥", 1))
    yield figure("bare Flask with no store", rates[2])
    yield compare("GetTask by bare Flask with no store", "/s", rates[2], "SDK in memory", rates[1])


def late_turn(rig):
    """The mean of some turns in a row, so that it includes those which write a snapshot."""
    server, late = serve(rig), rig.sizes.late_turn

    def measure(last):
        times, task = [], {}
        with Line(server) as line:
            for number in range(1, last + SAMPLES + 1):
                task = send(line, f"turn {number}", history=1, taskId=task.get("id"))
                said = [message["parts"] for message in task["history"]]
                expect(said, [[{"text": f"And after {number}?"}]], "the history")
                times.append(line.seconds * 1000)
        return mean(times[-2 * SAMPLES :])

    turns = take_turns(rig.sizes.rounds, partial(measure, late), partial(measure, late // 10))
    work = f"Turn {late} of one task"
    yield compare(work, "ms", turns[0], f"turn {late // 10}", turns[1], ("≤", 1.5))


def many_long_tasks(rig):
    server, count, events = serve(rig), rig.sizes.long_tasks, rig.sizes.chunks

    def context_of(text):
        context = str(uuid.uuid4())
        with Line(server) as line:
            return context, [send(line, text, contextId=context)["id"] for _ in range(count)]

    def page(context, ids):
        times = []
        with Line(server) as line:
            for _ in range(SAMPLES):
                tasks = line.call("ListTasks", {"contextId": context})["tasks"]
                listed = [(task["id"], task["status"]["state"]) for task in reversed(tasks)]
                expect(listed, [(each, COMPLETED) for each in ids], "the page")
                times.append(line.seconds * 1000)
        return median(times)

    def recall(context, _):
        """Timed by the handler. It also reads the few small tasks of the earlier rounds."""
        with Line(server) as line:
            (part,) = answer_of(send(line, f"recall {count}", contextId=context))
        answer = zlib.crc32(script.counted(events).encode())
        expect(part["data"]["answers"], [answer] * count, "the conversation")
        return part["data"]["seconds"] * 1000

    def sides(measure, *texts):
        measures = [partial(measure, *context_of(text)) for text in texts]
        return take_turns(rig.sizes.rounds, *measures)

    noted, plain = sides(page, f"report {events}", "report 0")
    work = f"ListTasks, {count} tasks of {events:,} progress notes"
    yield compare(work, "ms", noted, "with no notes", plain, ("≤", 1.5))
    in_chunks, whole = sides(recall, f"count {events}", f"whole {events}")
    work = f"conversation() over {count} answers of {events:,} chunks"
    yield compare(work, "ms", in_chunks, "sent whole", whole, ("≤", 1.5))
