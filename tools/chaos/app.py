"""The scripted agent, with async handlers too, and workflows whose runs are witnessed."""

import asyncio
import json
import os
from pathlib import Path

from flask import Flask, current_app, request

from a2a_flask import Agent
from a2a_flask.protocol.errors import UnavailableError
from tests.support.scripted import act

#: A wake races with this wait's timeout.
RACE_SECONDS = 0.3


class Witness:
    """Notes in a file, which no fault touches, what one run of a handler did and was given."""

    def __init__(self, turn):
        self._path = Path(current_app.config["WITNESS"])
        self._context_id = turn.task.context_id
        #: Where the run's start is in the task's log, so a later run has a higher one.
        self.run = turn._attempt.start[0].seq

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


def flow(turn, chunks, pause):
    witness = Witness(turn)

    def step(name):
        def work():
            witness.note("ran", name, witness.run)
            turn.sleep(pause)
            return witness.run

        witness.note("returned", name, turn.step(name, work))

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


SCRIPTS = {"flow": flow, "async-flow": async_flow, "async-count": async_count}


def handle(turn):
    command, *arguments = turn.text.split()
    if command in SCRIPTS:
        return SCRIPTS[command](turn, int(arguments[0]), float(arguments[1]))
    return act(turn)


def create_app(**config):
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.config.update(config)
    agent = Agent("Scripted", "Does as it is told.")
    agent.handler(retries=1)(handle)
    app.register_blueprint(agent.blueprint)

    @app.post("/wake/<task_id>/<name>")
    def wake(task_id, name):
        try:
            return {"woken": agent.tasks.wake(task_id, name, request.json)}
        except UnavailableError:
            return {}, 503

    return app
