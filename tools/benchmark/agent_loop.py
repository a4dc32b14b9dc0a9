"""Prints the CPU milliseconds of a Pydantic AI run of ten tool calls, on an instant model.

Its arguments are ``bare``, ``ours`` or ``dbos``, an SQLite file, and for how many seconds to run.
Each way makes the model calls and the tool calls durable, if it makes anything so.
"""

import asyncio
import sqlite3
import sys
import time
from contextlib import closing

import pydantic_ai as ai
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

CALLS = 10
ANSWER = "All done."


def respond(messages, info):
    done = len(messages) // 2
    part = ai.ToolCallPart("add", {"before": done}) if done < CALLS else ai.TextPart(ANSWER)
    return ai.ModelResponse([part])


async def respond_at_once(messages, info):
    return respond(messages, info)


async def stream(messages, info):
    (part,) = respond(messages, info).parts
    is_text = isinstance(part, ai.TextPart)
    yield part.content if is_text else {0: DeltaToolCall("add", part.args_as_json_str())}


async def add(before: int) -> int:
    return before + 1


def make_agent(tool=add, **options):
    model = FunctionModel(respond_at_once, stream_function=stream)
    return ai.Agent(model, name="loop", tools=[tool], **options)


def bare(path):
    agent, runner = make_agent(), asyncio.Runner()
    return lambda: runner.run(agent.run("Go")).output


def ours(path):
    from flask import Flask

    from a2a_flask import Agent
    from a2a_flask.frameworks import from_pydantic_ai
    from a2a_flask.testing import connect

    agent, app = Agent("Loop", "Calls tools."), Flask("loop")
    agent.handler(from_pydantic_ai(make_agent()))
    app.config["A2A_DATABASE_URL"] = f"sqlite:///{path}"
    app.register_blueprint(agent.blueprint)
    app.app_context().push()
    connect(app).send("Go")
    return lambda: agent.tasks.wait(agent.tasks.submit("Go").id).text


def dbos(path):
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    config = {"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"}
    DBOS(config={**config, "enable_otlp": False})
    agent = make_agent(DBOS.step()(add), capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def run():
        return (await agent.run("Go")).output

    DBOS.launch()
    runner = asyncio.Runner()
    return lambda: runner.run(run())


def main(way, path, seconds):
    loop = {"bare": bare, "ours": ours, "dbos": dbos}[way](path)
    for _ in range(3):
        loop()
    deadline, started, runs = time.perf_counter() + float(seconds), time.process_time(), 0
    while time.perf_counter() < deadline:
        assert loop() == ANSWER
        runs += 1
    print((time.process_time() - started) / runs * 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
