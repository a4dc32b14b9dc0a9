"""MCP servers, connected for as long as any run of this process uses them."""

import asyncio
import contextvars
from contextlib import ExitStack

from agents.mcp import MCPServer


class _Connection:
    """It has a task of its own, since the task that connects must also be the one to clean up."""

    def __init__(self, server: MCPServer, previous: "_Connection | None") -> None:
        self.users = 0
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.unused = asyncio.Event()
        # With no context, it belongs to no turn and holds no caller's data.
        self.task = asyncio.create_task(self._hold(server, previous), context=contextvars.Context())

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self.unused.set()

    async def _hold(self, server: MCPServer, previous: "_Connection | None") -> None:
        try:
            if previous:
                await asyncio.wait([previous.task])
                del previous
            await server.connect()  # type: ignore[no-untyped-call]
            self.ready.set_result(None)
            await self.unused.wait()
        except Exception as error:
            self.ready.set_exception(error)
        finally:
            self.unused.set()
            if not self.ready.done():
                self.ready.set_exception(ConnectionError("An MCP server could not be reached."))
            try:
                await server.cleanup()  # type: ignore[no-untyped-call]
            finally:
                if _connections.get(id(server)) is self:
                    del _connections[id(server)]


_connections: dict[int, _Connection] = {}


async def connect(server: MCPServer, until: ExitStack) -> None:
    connection = _connections.get(id(server))
    if connection is None and getattr(server, "session", None):
        return  # Its owner has connected it.
    if connection is None or connection.unused.is_set():
        connection = _connections[id(server)] = _Connection(server, connection)
    connection.users += 1
    until.callback(connection.release)
    await asyncio.shield(connection.ready)
