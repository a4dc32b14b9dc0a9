"""The same agent on a2a-sdk. ``BENCH_*`` variables choose its store."""

import asyncio
import os
from contextlib import asynccontextmanager

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.cluster import DatabaseTaskEventStream, VersionedDatabaseTaskStore
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette

from . import script

DRIVERS = {"sqlite": "aiosqlite", "mysql": "aiomysql", "postgresql": "asyncpg"}


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        match context.get_user_input().split():
            case ["count", chunks]:
                for number in range(int(chunks)):
                    await add_chunk(updater, script.chunk(number), number, int(chunks))
            case ["tick", count]:
                for number, pause in enumerate(script.tick_pauses(int(count))):
                    await asyncio.sleep(pause)
                    await add_chunk(updater, script.stamp(), number, int(count))
            case ["pace", start, count]:
                for number, (pause, text) in enumerate(script.beats(start, count)):
                    await asyncio.sleep(pause)
                    await add_chunk(updater, text, number, int(count))
            case ["ask"]:
                await updater.requires_input(updater.new_agent_message([Part(text="Which day?")]))
                return
            case _:
                await updater.add_artifact(list(context.message.parts))
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def add_chunk(updater, text, number, count):
    await updater.add_artifact(
        [Part(text=text)], "answer", append=number > 0, last_chunk=number == count - 1
    )


def engine_for(url):
    scheme, rest = url.split(":", 1)
    url = f"{scheme}+{DRIVERS[scheme]}:{rest}"
    if scheme != "sqlite":
        # Beyond the pool's size, SQLAlchemy would open a connection for each use.
        return create_async_engine(url, pool_size=32)
    # With several connections, writers sleep in SQLite's busy handler rather than queue.
    engine = create_async_engine(url, pool_size=1, max_overflow=0, connect_args={"timeout": 30})

    @event.listens_for(engine.sync_engine, "connect")
    def use_wal(connection, _):
        connection.cursor().execute("PRAGMA journal_mode = WAL")

    return engine


def create_app():
    url, stream = os.environ["BENCH_DATABASE"], None
    if url == "memory://":
        store = InMemoryTaskStore(use_copying=False)
    elif os.environ["BENCH_CLUSTER"]:
        engine = engine_for(url)
        store, stream = VersionedDatabaseTaskStore(engine), DatabaseTaskEventStream(engine)
    else:
        store = DatabaseTaskStore(engine_for(url))

    @asynccontextmanager
    async def lifespan(app):
        if url != "memory://":
            await store.initialize()
        yield

    interface = AgentInterface(
        url=os.environ["BENCH_URL"], protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = AgentCard(
        name="Bench",
        description="Does as it is told.",
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="act", name="Act", description="Acts.", tags=["bench"])],
    )
    handler = DefaultRequestHandler(Executor(), store, card, event_stream=stream)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
    return Starlette(routes=routes, lifespan=lifespan)
