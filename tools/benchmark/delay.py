"""A proxy on loopback that makes a database seem far away.

Its arguments are its own port, the database's host and port, and the round trip in seconds.
"""

import asyncio
import sys
import threading
import time
from queue import SimpleQueue


class Side(asyncio.Protocol):
    """Hands on what it receives, half a round trip later."""

    other = None

    def __init__(self, later):
        self._later = later

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._later(self.other.transport.write, data)

    def connection_lost(self, error):
        if self.other:
            self._later(self.other.transport.close)


async def main(port, host, target, round_trip):
    loop, calls, connecting = asyncio.get_running_loop(), SimpleQueue(), set()

    def later(*call):
        calls.put((time.perf_counter() + round_trip / 2, call))

    def keep_time():  # the loop's own timers are rounded up to a millisecond
        while True:
            due, call = calls.get()
            time.sleep(max(due - time.perf_counter(), 0))
            loop.call_soon_threadsafe(*call)

    async def connect(near):
        far = Side(later)
        far.other, near.other = near, far
        await loop.create_connection(lambda: far, host, target)
        near.transport.resume_reading()

    class Near(Side):
        def connection_made(self, transport):
            super().connection_made(transport)
            transport.pause_reading()
            connecting.add(task := loop.create_task(connect(self)))
            task.add_done_callback(connecting.discard)

    threading.Thread(target=keep_time, daemon=True).start()
    server = await loop.create_server(lambda: Near(later), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    port, host, target, round_trip = sys.argv[1:]
    asyncio.run(main(int(port), host, int(target), float(round_trip)))
