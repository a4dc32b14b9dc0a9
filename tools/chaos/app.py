"""The scripted agent, with async handlers too, and workflows whose runs are witnessed."""

import asyncio
import json
import os
import time
from functools import partial
from pathlib import Path

from flask import Flask, current_app, request

from a2a_flask import Agent, Failed, TaskState
from a2a_flask.protocol.errors import UnavailableError
from tests.support.scripted import act
from tools.chaos.checker import RETRIES

#: A wake races with this wait's timeout.
RACE_SECONDS = 0.3


class Witness:
    """Notes in a file, which no fault touches, what one run of a handler did and was given."""

    def __init__(self, turn):
        self._path = Path(current_app.config["WITNESS"])
        self._context_id = turn.task.context_id
        self._attempt = turn._attempt

    @property
    def run(self):
        """Where the run's start is in the task's log, so a later run has a higher one."""
        return self._attempt.start[0].seq

    def note(self, kind, name, value):
        line = json.dumps([self._context_id, kind, name, value]) + "\n"
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, line.encode())
        os.close(descriptor)
        return value

    def wait_for(self, turn, name, timeout=None):
        try:
            self.note("received", name, turn.wait_for(name, timeout=timeout))
        except TimeoutError:
            self.note("received", name, None)

    def work(self, name, pause):
        self.note("ran", name, self.run)
        self._attempt.claim.sleep(pause)
        return self.run

    def undo(self, name, pause, value):
        """A cleanup has no number. So one that has thawed, and lost its task, notes nothing."""
        called, row = time.monotonic(), self._attempt.claim.row
        if self._attempt.log.store.task(row.id).fence == row.fence:
            self.note("undid", "steps", [called, row.fence, name, value])
        self._attempt.claim.sleep(pause)


def flow(turn, chunks, pause):
    witness = Witness(turn)

    def step(name):
        witness.note("returned", name, turn.step(name, witness.work, name, pause))

    def words():
        for number in range(1, chunks):
            yield f"{number} "
            turn.sleep(pause)

    step("first")
    turn.artifact("0 ")
    witness.wait_for(turn, "go")
    turn.step("words", words)
    turn.wait_until(pause)
    step("second")
    witness.wait_for(turn, "race", RACE_SECONDS)
    turn.ask("Sure?")
    step("last")


async def async_flow(turn, chunks, pause):
    witness = Witness(turn)

    async def step(name):
        async def work():
            witness.note("ran", name, witness.run)
            await asyncio.sleep(pause)
            return witness.run

        witness.note("returned", name, await turn.astep(name, work))

    await asyncio.gather(step("first"), step("second"))
    witness.wait_for(turn, "go")
    await turn.astep("words", lambda: async_count(turn, chunks, pause))
    witness.wait_for(turn, "race", RACE_SECONDS)
    turn.ask("Sure?")
    await step("last")


async def async_count(turn, chunks, pause):
    turn.progress("counting")
    for number in range(chunks):
        yield f"{number} "
        await asyncio.sleep(pause)


def family(turn, size, pause, hears_by, ending):
    """Three steps with an undo, and children between them. Each child gives a word."""
    witness = Witness(turn)

    def book(name):
        undo = partial(witness.undo, name, pause)
        witness.note("returned", name, turn.step(name, witness.work, name, pause, undo=undo))

    def ends(children):
        if hears_by == "join":
            yield from zip(children, turn.join(children), strict=True)
        while hears_by == "wait_any" and children:
            child, task = turn.wait_any(children)
            children.remove(child)
            yield child, task

    book("book 1")
    # Only the parent's cleanup can end the children that it deserts.
    work = "never" if ending == "deserts" else pause
    children = [turn.spawn(f"{number} {work}", skill="word") for number in range(size)]
    for number, child in enumerate(children):
        witness.note("spawned", str(number), child.id)
    book("book 2")
    if ending == "deserts":
        return Failed("It leaves its children.")
    tasks = {}
    for place, (child, task) in enumerate(ends(list(children))):
        tasks[child] = task
        turn.step("commit what was heard", str, place)
        witness.note("heard", str(place), [child.id, task.id, task.state.name])
    book("book 3")
    if ending == "fails" or any(task.state is not TaskState.COMPLETED for task in tasks.values()):
        return Failed("It takes all back.")
    return "".join(tasks[child].text for child in children)


async def async_family(turn, *arguments):
    return family(turn, *arguments)


def word(turn):
    number, pause = turn.text.split()
    if pause == "never":
        turn.wait_for("nobody")
    turn.sleep(float(pause) * (int(number) % 4))
    return f"{number} "


SCRIPTS = {
    "flow": flow,
    "async-flow": async_flow,
    "async-count": async_count,
    "family": family,
    "async-family": async_family,
}


def handle(turn):
    command, *arguments = turn.text.split()
    if command in SCRIPTS:
        return SCRIPTS[command](turn, int(arguments[0]), float(arguments[1]), *arguments[2:])
    return act(turn)


def create_app(**config):
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(config)
    agent = Agent("Scripted", "Does as it is told.")
    agent.handler(retries=RETRIES)(handle)
    agent.skill(public=False, retries=RETRIES)(word)
    app.register_blueprint(agent.blueprint)

    @app.post("/wake/<task_id>/<name>")
    def wake(task_id, name):
        try:
            return {"woken": agent.tasks.wake(task_id, name, request.json)}
        except UnavailableError:
            return {}, 503

    return app
