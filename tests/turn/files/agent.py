"""An agent that returns files, for tests in this process and in others."""

import asyncio
import io
import random
import time
from pathlib import Path

from flask import Flask

from a2a_flask import Agent, Bearer, InputRequired

FILING = "tests.turn.files.agent:create_app()"


def content(size):
    return random.Random(size).randbytes(size)


def parts_of(task):
    return [part for artifact in task.artifacts for part in artifact.parts if part.url]


def stored(folder):
    """The contents of the files in a store's folder, without their descriptions."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and not path.suffix]
    return sorted(path.read_bytes() for path in paths)


class Trickle(io.RawIOBase):
    """A source that cannot seek, and that goes on until a file appears."""

    def __init__(self, until):
        self._until = until

    def read(self, size):
        time.sleep(0.01)
        return b"" if self._until.exists() else b"drop"


def make(turn, size):
    return turn.file(io.BytesIO(content(size)), name="made.bin")


async def make_in_coroutine(turn, size):
    await asyncio.sleep(0)
    return make(turn, size)


def act(turn):
    match turn.text.split():
        case ["make", size]:
            return make(turn, int(size))
        case ["await", size]:
            return make_in_coroutine(turn, int(size))
        case ["run", size]:
            return [make(turn, int(size)), asyncio.run(asyncio.sleep(0, "ran"))]
        case ["ask", size]:
            return InputRequired(make(turn, int(size)))
    return turn.text


def filing_agent(handler=act, *, guarded=False, **options):
    agent = Agent("Filing", "Returns files.")
    agent.handler(**options)(handler)
    if guarded:
        agent.authenticate(Bearer())(lambda token: token)
    return agent


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(filing_agent().blueprint, url_prefix="/filing")
    return app
