"""An agent whose turns stand still where a test wants to break something.

A turn notes each of its runs in a file, and waits at a gate until the test makes another file.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

from flask import Flask, current_app

from a2a_flask import Agent
from tests.support import scripted
from tests.support.waiting import eventually

FRAGILE = "tests.support.fragile:create_app()"
FOR_EVER = 600


class Run(NamedTuple):
    attempt: int
    pid: int


class Stage:
    """The folder that a test shares with its agent's processes."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def mark(self, name):
        (self.folder / f"{name}.mark").touch()

    def is_marked(self, name):
        return (self.folder / f"{name}.mark").exists()

    def reached(self, name):
        eventually(lambda: self.is_marked(name), 60, f"the mark {name!r}")

    def note_run(self, turn):
        with (self.folder / f"{turn.task.id}.runs").open("a") as runs:
            runs.write(f"{turn.attempt} {os.getpid()}\n")

    def runs(self, task):
        path = self.folder / f"{task.id}.runs"
        lines = path.read_text().splitlines() if path.exists() else []
        return [Run(*map(int, line.split())) for line in lines]

    def attempts(self, task):
        return [run.attempt for run in self.runs(task)]

    def pid_running(self, task, attempt=1):
        """Waits for that attempt to start."""
        eventually(lambda: attempt in self.attempts(task), 60, f"attempt {attempt} to start")
        return next(run.pid for run in self.runs(task) if run.attempt == attempt)

    def tasks_run(self):
        return {path.stem for path in self.folder.glob("*.runs")}


def wait_for_gate(turn, stage, gate):
    while not stage.is_marked(gate):
        turn.sleep(0.02)


def hold(turn, stage, gate="go"):
    wait_for_gate(turn, stage, gate)
    return f"attempt {turn.attempt}"


def halves(turn, stage):
    yield "first "
    wait_for_gate(turn, stage, "go")
    yield "second"


def recite(turn, stage, *versions):
    """Each attempt says its own version letter by letter. All but the last then stand still."""
    yield from versions[turn.attempt - 1]
    if turn.attempt < len(versions):
        turn.sleep(FOR_EVER)


def build(turn, stage):
    if not turn.memory.get("founded"):
        turn.artifact(f"laid in attempt {turn.attempt}", name="foundation")
        turn.memory["founded"] = True
        turn.checkpoint()
    walls = turn.memory["walls"] = turn.memory.get("walls", 0) + 1
    turn.artifact(f"{walls} built in attempt {turn.attempt}", name="walls")
    if turn.attempt == 1:
        turn.artifact("left standing", name="scaffold")
    with turn.open_artifact("roof") as roof:
        roof.write(f"begun in attempt {turn.attempt}")
        if turn.attempt == 1:
            turn.sleep(FOR_EVER)
        roof.write(" and finished")


def midway(turn, stage):
    """Its checkpoint comes while an artifact is half written. Only the third attempt ends."""
    if turn.attempt == 1:
        half = turn.open_artifact()
        half.write("half")
        turn.artifact("whole")
        turn.checkpoint()
        half.close()
    turn.artifact(f"attempt {turn.attempt}")
    if turn.attempt < 3:
        turn.sleep(FOR_EVER)


def deaf(turn, stage):
    """Hears of no cancellation, and writes once its gate opens."""
    try:
        while not stage.is_marked(f"go-{turn.attempt}"):
            time.sleep(0.02)
        turn.artifact(f"attempt {turn.attempt}")
        turn.checkpoint()
        stage.mark(f"saved-{turn.attempt}")
    finally:
        stage.mark(f"left-{turn.attempt}")


def nap(turn, stage):
    try:
        turn.sleep(FOR_EVER)
    finally:
        stage.mark("woken")


def burn(turn, stage):
    while not stage.is_marked("go"):
        sum(range(20_000))
    return f"attempt {turn.attempt}"


def flood(turn, stage, chunks, size):
    wait_for_gate(turn, stage, "go")
    for _ in range(int(chunks)):
        yield "x" * int(size)


def effect(turn, stage):
    wait_for_gate(turn, stage, "go")
    with (stage.folder / "effects").open("a") as effects:
        effects.write(f"{os.getpid()}\n")
    return "done"


COMMANDS = {
    f.__name__: f for f in (hold, halves, recite, build, midway, deaf, nap, burn, flood, effect)
}


def act(turn):
    stage = Stage(current_app.config["STAGE"])
    stage.note_run(turn)
    command, *arguments = turn.text.split()
    if command in COMMANDS:
        return COMMANDS[command](turn, stage, *arguments)
    return scripted.act(turn)


def fragile_agent(name="Fragile", **options):
    agent = Agent(name, "Stands still when it is told to.")
    agent.handler(**options)(act)
    return agent


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    retries, concurrency = app.config.get("RETRIES", 0), app.config.get("CONCURRENCY")
    app.register_blueprint(fragile_agent(retries=retries, concurrency=concurrency).blueprint)
    app.register_blueprint(fragile_agent("Heavy", queue="heavy").blueprint, url_prefix="/heavy")
    return app
